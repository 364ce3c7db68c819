"""Semantic segmentation for JAX.

Each name is imported on first use, so that `jaxseg --help` answers before JAX loads.
"""

import importlib
from typing import Any

_HOMES = {
    "Config": "jaxseg.config",
    "Predictor": "jaxseg.inference",
    "Run": "jaxseg.runs",
    "clean": "jaxseg.workflows.cleaning",
    "cluster": "jaxseg.workflows.clustering",
    "convert": "jaxseg.data.conversion",
    "inspect": "jaxseg.reports.inspection",
    "write_tfrecord": "jaxseg.data.conversion",
    "evaluate": "jaxseg.evaluation",
    "load": "jaxseg.workflows.predicting",
    "load_config": "jaxseg.config",
    "predict": "jaxseg.workflows.predicting",
    "score": "jaxseg.evaluation",
    "plan": "jaxseg.training.planning",
    "sweep": "jaxseg.workflows.sweeps",
    "train": "jaxseg.training",
    "tune": "jaxseg.evaluation.tuning",
    "UserError": "jaxseg.errors",
    "build": "jaxseg.models",
    "export": "jaxseg.interop",
    "import_run": "jaxseg.interop",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxseg' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
