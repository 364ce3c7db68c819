"""A network's variables as a flat mapping. Checkpoints store these names, so they never change.

The names are smp's and timm's. Only the layouts differ: a convolution's `weight` is
(rows, columns, inputs, outputs) and a linear layer's is (inputs, outputs).
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxseg.errors import UserError

Arrays = dict[str, np.ndarray]


def variables(module: nnx.Module) -> dict[str, nnx.Variable]:
    """The module's own parameters and running statistics, by dotted path."""
    return {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(module)
        if isinstance(node, nnx.Param | nnx.BatchStat)
    }


def shapes(module: nnx.Module) -> dict[str, tuple[int, ...]]:
    return {path: tuple(v.get_value().shape) for path, v in variables(module).items()}


def to_arrays(module: nnx.Module) -> Arrays:
    """Parameters and running statistics on the host, by dotted path."""
    return jax.device_get({path: v.get_value() for path, v in variables(module).items()})


def load_arrays(module: nnx.Module, arrays: Mapping[str, Any], source: str = "The file") -> None:
    """Sets every variable in place. A missing, extra or misshapen array is a UserError."""
    check_shapes(shapes(module), {path: array.shape for path, array in arrays.items()}, source)
    for path, variable in variables(module).items():
        variable.set_value(jax.device_put(np.asarray(arrays[path], variable.get_value().dtype)))


def drop_arrays(module: nnx.Module) -> None:
    """Keeps only each variable's shape and type, until `load_arrays` fills it again."""
    for variable in variables(module).values():
        value = variable.get_value()
        variable.set_value(jax.ShapeDtypeStruct(value.shape, value.dtype))


def check_shapes(
    expected: Mapping[str, tuple[int, ...]], found: Mapping[str, tuple[int, ...]], source: str
) -> None:
    problems = {
        "missing": [name for name in expected if name not in found],
        "extra": [name for name in found if name not in expected],
        "misshapen": [
            f"{name} is {tuple(found[name])}, not {shape}"
            for name, shape in expected.items()
            if name in found and tuple(found[name]) != shape
        ],
    }
    parts = [
        f"{kind}: {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")
        for kind, names in problems.items()
        if names
    ]
    if parts:
        raise UserError(f"{source} does not fit the network. Tensors {'; '.join(parts)}.")
