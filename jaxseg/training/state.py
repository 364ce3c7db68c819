"""What one train step hands to the next, and its form in a checkpoint."""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxseg.config import TrainConfig
from jaxseg.models.arrays import check_shapes, variables
from jaxseg.runs.checkpoints import Arrays
from jaxseg.training.optimizers import OptimizerSettings, make_optimizer


class TrainState(NamedTuple):
    parameters: dict[str, Any]
    statistics: dict[str, Any]
    optimizer: Any
    average: dict[str, Any] | None
    """A moving average of the parameters and statistics, which is then the run's model."""


def initial_state(model: nnx.Module, config: TrainConfig) -> TrainState:
    """Takes the model's own values, which an abstract model gives as shapes."""
    parameters, statistics = (
        {name: it.get_value() for name, it in variables(model).items() if isinstance(it, kind)}
        for kind in (nnx.Param, nnx.BatchStat)
    )
    start = make_optimizer(config.optimizer, config.accumulate, 0.0, OptimizerSettings()).init
    shapes = jax.eval_shape(start, parameters)
    optimizer = jax.tree.map(lambda it: np.broadcast_to(np.zeros((), it.dtype), it.shape), shapes)
    average = parameters | statistics if config.average_decay else None
    return TrainState(parameters, statistics, optimizer, average)


def to_checkpoint(state: TrainState) -> tuple[Arrays, Arrays]:
    """The run's model, and whatever else training needs to go on."""
    state = jax.device_get(state)
    if state.average is not None:
        return state.average, _flat(state._replace(average=None))
    return state.parameters | state.statistics, _flat(TrainState({}, {}, state.optimizer, None))


def from_checkpoint(like: TrainState, model: Arrays, training: Arrays) -> TrainState:
    names = _flat(like)
    found = {name: training.get(name, model.get(name.split("/", 1)[1])) for name in names}
    shapes = {name: array.shape for name, array in found.items() if array is not None}
    check_shapes({name: it.shape for name, it in names.items()}, shapes, "The checkpoint")
    return jax.tree.unflatten(jax.tree.structure(like), found.values())


def _flat(state: TrainState) -> Arrays:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): values
        for path, values in jax.tree.leaves_with_path(state)
    }
