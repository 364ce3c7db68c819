"""The one train step, for every model and every number of devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, UInt32

from jaxseg import sharding
from jaxseg.config import Config, TrainConfig
from jaxseg.data import Schema
from jaxseg.data.augment import augment
from jaxseg.data.batches import Batch
from jaxseg.models.arrays import variables
from jaxseg.training.losses import LossSettings, total_loss
from jaxseg.training.optimizers import make_optimizer
from jaxseg.training.state import TrainState


class Constants(NamedTuple):
    """Numbers that hold for a whole run. As arguments, they compile nothing when they change."""

    mean: Float[ArrayLike, " bands"]
    std: Float[ArrayLike, " bands"]
    encoder_rate: Float[ArrayLike, ""]
    weight_decay: Float[ArrayLike, ""]
    loss: LossSettings

    @classmethod
    def of(cls, config: Config, schema: Schema, class_weights: np.ndarray) -> "Constants":
        train = config.train
        numbers = (schema.mean, schema.std, train.encoder_rate, train.weight_decay)
        loss = (class_weights, train.label_smoothing, train.focal_gamma)
        mean, std, encoder_rate, weight_decay = (np.array(it, np.float32) for it in numbers)
        settings = LossSettings(*(np.array(it, np.float32) for it in loss))
        return cls(mean, std, encoder_rate, weight_decay, settings)


class Controls(NamedTuple):
    """Numbers that change with each step."""

    learning_rate: Float[ArrayLike, ""]
    average_rate: Float[ArrayLike, ""]
    dropout_seed: UInt32[ArrayLike, " 2"]


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    stop: Bool[Array, ""]
    """Whether any host wants to stop. It travels with the step, so all learn it at the same one."""


Step = Callable[[TrainState, Batch, Constants, Controls, Array], tuple[TrainState, Outcome]]


def make_step(model: nnx.Module, config: TrainConfig, mesh: Mesh | AbstractMesh) -> Any:
    """A jitted `Step`. It overwrites its state; its last argument has a stop flag per device."""
    graph, state = nnx.split(model)
    leaves, structure = jax.tree.flatten(state)
    trained = {id(variable.get_value()) for variable in variables(model).values()}
    # Whatever else a user's module holds is a constant of the program.
    fixed = [0 if id(leaf) in trained else leaf for leaf in leaves]

    def assemble(values: dict[str, Array]) -> nnx.Module:
        module = nnx.merge(graph, jax.tree.unflatten(structure, fixed), copy=True)
        for name, variable in variables(module).items():
            variable.set_value(values[name])
        return module

    everywhere, by_batch = sharding.replicated(mesh), sharding.by_batch(mesh)
    return jax.jit(
        functools.partial(train_step, assemble, config, mesh),
        in_shardings=(everywhere, by_batch, everywhere, everywhere, sharding.by_device(mesh)),
        out_shardings=everywhere,
        donate_argnums=0,
    )


def train_step(
    assemble: Callable[[dict[str, Array]], nnx.Module],
    config: TrainConfig,
    mesh: Mesh | AbstractMesh,
    state: TrainState,
    batch: Batch,
    constants: Constants,
    controls: Controls,
    stop: Bool[Array, " devices"],
) -> tuple[TrainState, Outcome]:
    assert config.crop is not None
    crops = augment(*batch, crop=config.crop, mean=constants.mean, std=constants.std)
    images, labels = jax.lax.with_sharding_constraint(crops, sharding.by_batch_and_height(mesh))
    key = jax.random.wrap_key_data(jnp.asarray(controls.dropout_seed), impl="threefry2x32")

    def loss_and_statistics(parameters: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        model = assemble(parameters | state.statistics)
        logits = model(images, key).astype(jnp.float32)
        after = variables(model)
        statistics = {name: after[name].get_value() for name in state.statistics}
        return total_loss(config.loss, logits, labels, constants.loss), statistics

    differentiate = jax.value_and_grad(loss_and_statistics, has_aux=True)
    (loss, statistics), gradients = differentiate(state.parameters)
    rates = controls.learning_rate, constants.encoder_rate, constants.weight_decay
    optimizer = make_optimizer(config, *rates)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.parameters)
    parameters: Any = optax.apply_updates(state.parameters, updates)
    average: Any = state.average
    if average is not None:
        average = optax.incremental_update(parameters | statistics, average, controls.average_rate)
    return TrainState(parameters, statistics, optimizer_state, average), Outcome(loss, stop.any())
