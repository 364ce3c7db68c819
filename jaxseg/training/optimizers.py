"""Optimisers and learning-rate schedules.

Rates reach the train step as data, so one compiled step serves every schedule and budget.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxseg.config import TrainConfig

Parameters = Any
"""Arrays by dotted path."""


class OptimizerSettings(NamedTuple):
    encoder_rate: Any = 1.0
    weight_decay: Any = 0.0
    momentum: Any = 0.9


def make_optimizer(
    name: str, accumulate: int, learning_rate: Any, settings: OptimizerSettings
) -> optax.GradientTransformation:
    """The state of the result starts as zeros, and has one structure whatever the numbers are."""

    def decay(updates: Parameters, parameters: Parameters) -> Parameters:
        return {
            path: update + settings.weight_decay * parameters[path] * _is_kernel(path, update)
            for path, update in updates.items()
        }

    def descend(updates: Parameters, _: Parameters) -> Parameters:
        rates = {True: -learning_rate * settings.encoder_rate, False: -learning_rate}
        return {path: rates[path.startswith("encoder.")] * it for path, it in updates.items()}

    directions = {"sgd": optax.trace(settings.momentum), "radam": optax.scale_by_radam()}
    stages = [optax.stateless(decay), directions.get(name, optax.scale_by_adam())]
    if name == "adamw":  # Its decay is not rescaled; the others add theirs to the gradient.
        stages.reverse()
    optimizer = optax.chain(*stages, optax.stateless(descend))
    if accumulate > 1:
        return optax.MultiSteps(optimizer, accumulate).gradient_transformation()
    return optimizer


def _is_kernel(path: str, values: Array) -> bool:
    return values.ndim > 1 and path.endswith(("weight", "kernel"))


def learning_rates(
    config: TrainConfig, steps: int, steps_per_epoch: float
) -> Float[np.ndarray, " steps"]:
    assert config.learning_rate is not None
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
