"""Optimisers and learning-rate schedules.

Rates reach the train step as data, so one compiled step serves every schedule and budget.
"""

from collections.abc import Mapping

import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float

from jaxseg.config import TrainConfig

Parameters = Mapping[str, Array]


def make_optimizer(
    config: TrainConfig,
    learning_rate: ArrayLike = 0.0,
    encoder_rate: ArrayLike = 1.0,
    weight_decay: ArrayLike = 0.0,
) -> optax.GradientTransformation:
    """The state of the result starts as zeros, and is the same whatever the rates are."""

    def decay(updates: Parameters, parameters: Parameters) -> Parameters:
        return {
            name: update + weight_decay * parameters[name] if update.ndim > 1 else update
            for name, update in updates.items()
        }

    def descend(updates: Parameters, _: Parameters) -> Parameters:
        rates = {True: -learning_rate * encoder_rate, False: -learning_rate}  # type: ignore[operator]
        return {name: rates[name.startswith("encoder.")] * it for name, it in updates.items()}

    stages = [optax.stateless(decay), _direction(config), optax.stateless(descend)]
    if config.optimizer == "adamw":  # Its decay is not rescaled; the others add it to the gradient.
        stages[:2] = stages[1], stages[0]
    optimizer = optax.chain(*stages)
    if config.accumulate > 1:
        return optax.MultiSteps(optimizer, config.accumulate).gradient_transformation()
    return optimizer


def _direction(config: TrainConfig) -> optax.GradientTransformation:
    if config.optimizer == "sgd":
        return optax.trace(config.momentum)
    return optax.scale_by_radam() if config.optimizer == "radam" else optax.scale_by_adam()


def learning_rates(
    config: TrainConfig, steps: int, steps_per_epoch: float
) -> Float[np.ndarray, " steps"]:
    peak, warmup = config.learning_rate, int(config.warmup * steps)
    rest = max(steps - warmup, 1)
    stair = max(round(config.decay_epochs * steps_per_epoch), 1)
    decay = {
        "cosine": optax.cosine_decay_schedule(peak, rest),
        "polynomial": optax.polynomial_schedule(peak, 0.0, config.decay_power, rest),
        "step": optax.exponential_decay(peak, stair, config.decay_factor, staircase=True),
        "constant": optax.constant_schedule(peak),
    }[config.schedule]
    rise = optax.linear_schedule(peak / (warmup + 1), peak, max(warmup, 1))
    schedule = optax.join_schedules([rise, decay], [warmup])
    return np.asarray(jax.jit(schedule)(np.arange(steps)), np.float32)
