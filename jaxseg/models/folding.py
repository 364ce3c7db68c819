"""Folding batch norm into the convolution before it, for prediction."""

from functools import reduce
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

from jaxseg.models.layers import Apply, BatchNorm, Conv

Model = TypeVar("Model", bound=nnx.Module)


def fold_batch_norm(model: Model) -> Model:
    """A copy for prediction alone, which gives the same logits in fewer passes."""
    model = nnx.clone(model)
    model.eval()
    for path, norm in list(nnx.iter_graph(model)):
        if isinstance(norm, BatchNorm) and norm.after is not None:
            parent: Any = reduce(getattr, map(str, path[:-1]), model)
            _fold(reduce(getattr, norm.after.split("."), parent), norm)
            setattr(parent, str(path[-1]), Apply(norm.activation))
    return model


def _fold(conv: Conv, norm: BatchNorm) -> None:
    # On the host: in JAX, each new shape would be compiled.
    def host(variable: nnx.Variable) -> np.ndarray:
        return np.asarray(variable.get_value())

    gain = host(norm.weight) / np.sqrt(host(norm.running_var) + norm.epsilon)
    offset = (0 if conv.bias is None else host(conv.bias)) - host(norm.running_mean)
    conv.weight = nnx.Param(jax.device_put(host(conv.weight) * gain))
    conv.bias = nnx.Param(jax.device_put(offset * gain + host(norm.bias)))
