"""Reading PyTorch weights, and the one rule that converts their layouts."""

import pickle
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from etils import epath
from flax import nnx

from jaxseg.errors import UserError
from jaxseg.models.arrays import Arrays, check_shapes, load_arrays, shapes, to_arrays
from jaxseg.models.layers import Conv, ConvTranspose, Linear
from jaxseg.models.renaming import Names

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""What a hub repository or a saved folder calls its weights, in order of preference."""

_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_TORCH_AXES: dict[type, Any] = {Conv: (3, 2, 0, 1), ConvTranspose: (2, 3, 0, 1), Linear: (1, 0)}
_BOOKKEEPING = ("num_batches_tracked", "relative_position_index", "attn_mask")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_PLAIN_DATA = re.compile(
    r"argparse\.Namespace|pathlib\.(_local\.)?\w*Path|[\w.]*lightning[\w.]*\.AttributeDict"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
    r"|collections\.defaultdict|builtins\.(dict|list|int|float)|typing\.Any|omegaconf\.[\w.]+"
)


def torch_shapes(module: nnx.Module, names: Names) -> dict[str, tuple[int, ...]]:
    """The shape that each named tensor has in PyTorch."""
    ours = shapes(module)
    theirs: dict[str, tuple[int, ...]] = {}
    for path, axes in _torch_axes(module).items():
        first, *rest = (ours[path][axis] for axis in axes)
        theirs |= dict.fromkeys(names[path], (first // len(names[path]), *rest))
    return theirs


def to_torch(module: nnx.Module, names: Names) -> Arrays:
    arrays = to_arrays(module)
    tensors: Arrays = {}
    for path, axes in _torch_axes(module).items():
        parts = np.split(np.array(arrays[path].transpose(axes), order="C"), len(names[path]))
        tensors |= dict(zip(names[path], parts, strict=True))
    return tensors


def load_torch(module: nnx.Module, tensors: Arrays, names: Names, source: str) -> None:
    """Sets every variable. Errors name a tensor as its own file does."""
    check_shapes(torch_shapes(module, names), {k: v.shape for k, v in tensors.items()}, source)
    arrays = {
        path: np.concatenate([tensors[name] for name in names[path]]).transpose(np.argsort(axes))
        for path, axes in _torch_axes(module).items()
    }
    if broken := [names[path][0] for path, array in arrays.items() if not np.isfinite(array).all()]:
        raise UserError(f"{source} has NaN or infinite values in {broken[0]}.")
    load_arrays(module, arrays)


def _torch_axes(module: nnx.Module) -> dict[str, tuple[int, ...]]:
    axes = {path: tuple(range(len(shape))) for path, shape in shapes(module).items()}
    for path, layer in nnx.iter_graph(module):
        if type(layer) in _TORCH_AXES:
            axes[".".join([*map(str, path), "weight"])] = _TORCH_AXES[type(layer)]
    return axes


def read_tensors(path: epath.Path) -> Arrays:
    """The floating-point tensors of a safetensors or `torch.save` file. It never runs code.

    Names follow the nesting of a checkpoint, less the wrappers of DataParallel and torch.compile.
    """
    if path.is_dir():
        path = next((path / n for n in WEIGHT_FILES if (path / n).exists()), path / WEIGHT_FILES[0])
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    tensors = _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)
    return {_WRAPPERS.sub("", k): v for k, v in tensors.items() if not k.endswith(_BOOKKEEPING)}


def _read_safetensors(path: epath.Path) -> Arrays:
    try:
        views = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is not a whole safetensors file: {error}.") from error
    return {
        name: np.frombuffer(view["data"], _FLOATS[view["dtype"]]).reshape(view["shape"])
        for name, view in sorted(views, key=lambda item: item[0])
        if view["dtype"] in _FLOATS
    }


class _Inert(dict):
    """Stands in for the settings that trainers save beside weights, and does nothing."""

    def __init__(self, *args: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        pass


def _read_pickle(path: epath.Path) -> Arrays:
    try:
        import torch
    except ImportError as error:
        raise UserError(f"Reading {path} needs jaxseg's `torch` extra.") from error

    def flatten(value: Any, name: str) -> Arrays:
        if isinstance(value, Mapping):
            children = (flatten(child, f"{name}.{key}") for key, child in value.items())
            return {key: tensor for child in children for key, tensor in child.items()}
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return {name[1:]: value.detach().float().numpy()} if is_float else {}

    objects: list[str] = []
    try:
        with path.open("rb") as file:
            if zipfile.is_zipfile(file):
                file.seek(0)
                objects = torch.serialization.get_unsafe_globals_in_checkpoint(file)
            file.seek(0)
            stand_ins = [(_Inert, name) for name in objects if _PLAIN_DATA.fullmatch(name)]
            with torch.serialization.safe_globals(stand_ins):
                return flatten(torch.load(file, map_location="cpu", weights_only=True), "")
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, LookupError) as error:
        code = sorted(name for name in objects if not _PLAIN_DATA.fullmatch(name))
        cause = f"holds Python objects ({code[0]}), which could run code" if code else None
        raise UserError(
            f"{path} {cause or 'is not a whole PyTorch file of plain tensors'}. "
            "Save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
