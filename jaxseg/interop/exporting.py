"""From a run to PyTorch or ONNX. Nothing is written until it has given the run's own logits."""

import importlib.util
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jax
import numpy as np
from etils import epath
from flax import nnx

from jaxseg import models
from jaxseg.config.model import CUSTOM, ModelConfig
from jaxseg.errors import UserError, unknown
from jaxseg.files import write_atomically, write_json
from jaxseg.interop import manifest, smp_config
from jaxseg.runs import Run

TOLERANCE = 1e-3
"""The largest error to accept, over the largest logit. Rounding alone gives about 1e-6."""

_NEEDS = {
    "torch": ("torch", "timm", "segmentation_models_pytorch"),
    "onnx": ("torch", "timm", "segmentation_models_pytorch", "onnxscript", "onnxruntime"),
}
_FOLDER_FILES = ("config.json", "model.safetensors", "model.pt2")


@dataclass(frozen=True)
class Exported:
    path: epath.Path
    loader: str
    """The Python expression that loads it."""
    error: float
    """The largest difference from the run's logits on a sample, over the largest logit."""
    size: tuple[int, int] | None
    """The one height and width that it takes, if it does not take any."""


def export(
    run: epath.PathLike,
    out: epath.PathLike,
    *,
    to: Literal["torch", "onnx"] = "torch",
    size: tuple[int, int] | None = None,
) -> Exported:
    """Writes a run's best checkpoint as a PyTorch folder or an ONNX file.

    `size` fixes the height and width of a traced graph, which are otherwise free. Swin's are
    always fixed, by default at the run's commonest working size.
    """
    if to not in _NEEDS:
        raise unknown("export format", to, _NEEDS)
    if missing := [name for name in _NEEDS[to] if importlib.util.find_spec(name) is None]:
        raise UserError(f"Export needs {missing[0]}: install jaxseg's `torch` extra.")
    if size is not None and (len(size) != 2 or min(size) < 1):
        raise UserError(f"--size needs a height and a width, such as 360,640, not {size}.")
    opened, out = Run.open(run), epath.Path(os.fspath(out))
    if CUSTOM in (opened.config.model.encoder, opened.config.model.decoder):
        raise UserError(f"{run} trained a module of your own, which has no PyTorch counterpart.")
    if size is None and opened.config.model.encoder == "swin_tiny":
        # PyTorch cannot trace its padded windows at a free size in any reasonable time.
        size = next(iter(opened.usual_sizes), (512, 512))
    with tempfile.TemporaryDirectory() as staging:
        return (_to_onnx if to == "onnx" else _to_torch)(opened, out, Path(staging), size)


def _to_torch(run: Run, out: epath.Path, staging: Path, size: tuple[int, int] | None) -> Exported:
    from jaxseg.interop import formats, twin

    taken = any((out / name).exists() for name in _FOLDER_FILES) if out.is_dir() else out.exists()
    if taken and not (out.is_dir() and (out / manifest.NAME).exists()):
        raise UserError(f"{out} holds something other than an earlier export. Pass another --out.")
    model, config, bands = _open(run)
    network = twin.filled_twin(model, config, bands)
    formats.save_weights(network, staging / "model.safetensors")
    if arguments := smp_config.to_arguments(config, model.num_classes, bands):
        write_json(staging / "config.json", arguments)
        size, images = None, _sample((64, 96), bands)
        logits = formats.run_smp(staging, images)
        loader = f"segmentation_models_pytorch.from_pretrained({str(out)!r})"
    else:
        images, padded = _sample(size, bands), twin.Padded(network, *model.padding)
        formats.save_program(padded, bands, size, staging / "model.pt2")
        logits = formats.run_program(staging / "model.pt2", images)
        loader = f"torch.export.load({str(out / 'model.pt2')!r}).module()"
    error = _compare(model, images, logits)
    write_json(out / manifest.NAME, manifest.describe(run))
    for name in _FOLDER_FILES:
        if (staging / name).exists():
            write_atomically(out / name, (staging / name).read_bytes())
        else:
            (out / name).unlink(missing_ok=True)
    return Exported(out, loader, error, size)


def _to_onnx(run: Run, out: epath.Path, staging: Path, size: tuple[int, int] | None) -> Exported:
    from jaxseg.interop import formats, twin

    out = out / "model.onnx" if out.is_dir() else out
    if out.exists() and out.suffix != ".onnx":
        raise UserError(f"{out} exists and is no .onnx file. Pass another --out.")
    model, config, bands = _open(run)
    padded = twin.Padded(twin.filled_twin(model, config, bands), *model.padding)
    metadata = {"jaxseg": json.dumps(manifest.describe(run))}
    formats.save_onnx(padded, bands, size, metadata, staging / "model.onnx")
    images = _sample(size, bands)
    error = _compare(model, images, formats.run_onnx(staging / "model.onnx", images))
    write_atomically(out, (staging / "model.onnx").read_bytes())
    return Exported(out, f"onnxruntime.InferenceSession({str(out)!r})", error, size)


def _open(run: Run) -> tuple[models.Segmenter, ModelConfig, int]:
    model = run.load_model()
    assert isinstance(model, models.Segmenter)
    return model, models.resolve(run.config.model), len(run.schema.bands)


def _sample(size: tuple[int, int] | None, bands: int) -> np.ndarray:
    """NCHW noise, whose batch and free size differ from those that graphs are traced at."""
    return np.random.default_rng(0).standard_normal((1, bands, *(size or (75, 101))), np.float32)


def _compare(model: models.Segmenter, images: np.ndarray, theirs: np.ndarray) -> float:
    graph, state = nnx.split(model)
    with jax.default_matmul_precision("highest"):
        apply = jax.jit(lambda state, x: nnx.merge(graph, state)(x))
        ours = np.asarray(apply(state, images.transpose(0, 2, 3, 1))).transpose(0, 3, 1, 2)
    error = np.inf
    if ours.shape == theirs.shape:
        error = float(abs(ours - theirs).max() / max(abs(ours).max(), 1e-30))
    if not error <= TOLERANCE:
        raise UserError(
            f"The export's logits differ from the run's by {error:.1e} of their size, more than "
            f"{TOLERANCE:.0e}, so nothing was written. Check that the run's weights are finite."
        )
    return error
