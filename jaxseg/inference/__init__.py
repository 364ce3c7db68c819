"""One predictor for validation, evaluation, prediction and pseudo-labels.

Each name is imported on first use, so that writing a mask file needs neither Flax nor Orbax.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxseg.inference.finishing import Prediction
    from jaxseg.inference.folders import predict_with
    from jaxseg.inference.loading import load
    from jaxseg.inference.predictor import Predictor

_HOMES = {
    "Prediction": "finishing",
    "Predictor": "predictor",
    "load": "loading",
    "predict_with": "folders",
}

__all__ = ["Prediction", "Predictor", "load", "predict_with"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
