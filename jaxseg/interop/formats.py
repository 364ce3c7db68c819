"""Writing a twin in each format, and running what was written as its users will."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import segmentation_models_pytorch as smp
import torch
from safetensors.torch import save_file
from torch import nn

Size = tuple[int, int] | None


def save_weights(network: nn.Module, path: Path) -> None:
    save_file(network.state_dict(), path, metadata={"format": "pt"})


def run_smp(folder: Path, images: np.ndarray) -> np.ndarray:
    with _quiet():
        return _run(smp.from_pretrained(str(folder)).eval(), images)


def save_program(network: nn.Module, bands: int, size: Size, path: Path) -> None:
    with _quiet():
        torch.export.save(torch.export.export(network.eval(), **_inputs(bands, size)), path)


def run_program(path: Path, images: np.ndarray) -> np.ndarray:
    with _quiet():
        return _run(torch.export.load(path).module(), images)


def save_onnx(
    network: nn.Module, bands: int, size: Size, metadata: dict[str, str], path: Path
) -> None:
    with _quiet():
        program = torch.onnx.export(
            network.eval(),
            **_inputs(bands, size),
            input_names=["images"],
            output_names=["logits"],
            dynamo=True,
            verbose=False,
        )
        program.model.metadata_props.update(metadata)
        program.save(path, external_data=False)


def run_onnx(path: Path, images: np.ndarray) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"images": images})[0]


def _inputs(bands: int, size: Size) -> dict[str, Any]:
    """An example to trace, large enough that no free axis shrinks to 1 and is taken as fixed."""
    free = dict.fromkeys((0,) if size else (0, 2, 3), torch.export.Dim.DYNAMIC)
    return {"args": (torch.zeros(2, bands, *(size or (277, 341))),), "dynamic_shapes": (free,)}


def _run(network: nn.Module, images: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return network(torch.from_numpy(images)).numpy()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters and smp chatter, on standard output too, about nothing that a user can fix."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
            yield
    finally:
        logging.disable(before)
