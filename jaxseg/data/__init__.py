"""Data sets in every format, as one example type.

Each name is imported on first use, so that importing this package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxseg.data.evaluation import EvaluationData, open_for_evaluation
    from jaxseg.data.example import ANOMALY, IGNORE, KNOWN, Example, Schema, Split
    from jaxseg.data.inputs import find_images, read_image, read_mask_values
    from jaxseg.data.resizing import resize_image, resize_mask, working_size
    from jaxseg.data.training import TrainingData, prepare_training

_MODULES = {
    "evaluation": ("EvaluationData", "open_for_evaluation"),
    "example": ("ANOMALY", "IGNORE", "KNOWN", "Example", "Schema", "Split"),
    "inputs": ("find_images", "read_image", "read_mask_values"),
    "resizing": ("resize_image", "resize_mask", "working_size"),
    "training": ("TrainingData", "prepare_training"),
}

__all__ = [
    "ANOMALY",
    "IGNORE",
    "KNOWN",
    "EvaluationData",
    "Example",
    "Schema",
    "Split",
    "TrainingData",
    "find_images",
    "open_for_evaluation",
    "prepare_training",
    "read_image",
    "read_mask_values",
    "resize_image",
    "resize_mask",
    "working_size",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
