"""Exact conversion to and from PyTorch, and on to ONNX."""

from jaxseg.interop.exporting import Exported, export
from jaxseg.interop.importing import import_run

__all__ = ["Exported", "export", "import_run"]
