"""The one train step, for every model and every number of devices."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, UInt32

from jaxseg import ops, sharding
from jaxseg.config import Config, TrainConfig
from jaxseg.data import Schema
from jaxseg.data.augment import augment
from jaxseg.data.batches import Batch
from jaxseg.models.arrays import variables
from jaxseg.models.segmenter import call_with
from jaxseg.training.losses import LossSettings, outlier_loss, total_loss
from jaxseg.training.optimizers import OptimizerSettings, make_optimizer
from jaxseg.training.state import TrainState


class Constants(NamedTuple):
    """Numbers that hold for a whole run. As arguments, they compile nothing when they change."""

    mean: Float[ArrayLike, " bands"]
    std: Float[ArrayLike, " bands"]
    optimizer: OptimizerSettings
    loss: LossSettings

    @classmethod
    def of(cls, config: Config, schema: Schema, class_weights: np.ndarray) -> "Constants":
        train = config.train
        floats = functools.partial(np.array, dtype=np.float32)
        optimizer = map(floats, (train.encoder_rate, train.weight_decay, train.momentum))
        loss = map(
            floats, (class_weights, train.label_smoothing, train.focal_gamma, train.outlier_weight)
        )
        return cls(
            floats(schema.mean),
            floats(schema.std),
            OptimizerSettings(*optimizer),
            LossSettings(*loss),
        )


class Controls(NamedTuple):
    """Numbers that change with each step."""

    learning_rate: Float[ArrayLike, ""]
    average_rate: Float[ArrayLike, ""]
    dropout_seed: UInt32[ArrayLike, " 2"]


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    stop: Bool[Array, ""]
    """Whether any host wants to stop. It travels with the step, so all learn it at the same one."""


class Recipe(NamedTuple):
    """All that shapes the compiled step, besides the shapes of its arguments."""

    graph: nnx.GraphDef
    variables: Any
    """The tree structure of the model's state."""
    crop: int
    loss: tuple[str, ...]
    optimizer: str
    accumulate: int
    mesh: Mesh | AbstractMesh


def make_step(model: nnx.Module, config: TrainConfig, mesh: Mesh | AbstractMesh) -> Any:
    """`train_step` jitted, without its first two arguments. It overwrites its state."""
    assert config.crop is not None
    graph, state = nnx.split(model)
    leaves, structure = jax.tree.flatten(state)
    recipe = Recipe(
        graph, structure, config.crop, config.loss, config.optimizer, config.accumulate, mesh
    )
    # Whatever a user's module holds besides parameters and statistics is a constant of the program.
    trained = {id(variable.get_value()) for variable in variables(model).values()}
    fixed = tuple(0 if id(leaf) in trained else leaf for leaf in leaves)
    is_shareable = all(isinstance(leaf, int) for leaf in fixed)
    return (_jitted if is_shareable else _jitted.__wrapped__)(recipe, fixed)


@functools.lru_cache(maxsize=8)
def _jitted(recipe: Recipe, fixed: tuple[Any, ...]) -> Any:
    everywhere, by_batch = sharding.replicated(recipe.mesh), sharding.by_batch(recipe.mesh)
    flags = sharding.by_device(recipe.mesh)
    return jax.jit(
        functools.partial(train_step, recipe, fixed),
        in_shardings=(everywhere, by_batch, everywhere, everywhere, flags),
        out_shardings=everywhere,
        donate_argnums=0,
        compiler_options=ops.compiler_options(),
    )


def _assemble(
    recipe: Recipe, fixed: tuple[Any, ...], values: dict[str, Array], key: PRNGKeyArray
) -> nnx.Module:
    model = nnx.merge(recipe.graph, jax.tree.unflatten(recipe.variables, fixed), copy=True)
    for name, variable in variables(model).items():
        variable.set_value(values[name])
    streams = (node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.RngKey))
    for number, stream in enumerate(streams):  # Such as an nnx.Dropout's, in a user's module.
        stream.set_value(jax.random.fold_in(key, number))
    return model


def train_step(
    recipe: Recipe,
    fixed: tuple[Any, ...],
    state: TrainState,
    batch: Batch,
    constants: Constants,
    controls: Controls,
    stop: Bool[Array, " devices"],
) -> tuple[TrainState, Outcome]:
    crops = augment(*batch, crop=recipe.crop, mean=constants.mean, std=constants.std)
    images, labels = jax.lax.with_sharding_constraint(
        crops, sharding.by_batch_and_height(recipe.mesh)
    )
    key = jax.random.wrap_key_data(jnp.asarray(controls.dropout_seed), impl="threefry2x32")

    def loss_and_statistics(parameters: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        model = _assemble(recipe, fixed, parameters | state.statistics, key)
        logits = call_with(model, images, key=key).astype(jnp.float32)
        after = variables(model)
        statistics = {name: after[name].get_value() for name in state.statistics}
        loss = total_loss(recipe.loss, logits, labels, constants.loss)
        if batch.augmentation.outliers is not None:
            loss += outlier_loss(logits, labels, constants.loss)
        return loss, statistics

    differentiate = jax.value_and_grad(loss_and_statistics, has_aux=True)
    (loss, statistics), gradients = differentiate(state.parameters)
    optimizer = make_optimizer(
        recipe.optimizer, recipe.accumulate, controls.learning_rate, constants.optimizer
    )
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.parameters)
    parameters: Any = optax.apply_updates(state.parameters, updates)
    average: Any = state.average
    if average is not None:
        average = optax.incremental_update(parameters | statistics, average, controls.average_rate)
    return TrainState(parameters, statistics, optimizer_state, average), Outcome(loss, stop.any())
