"""The run folder and its checkpoints."""

from jaxseg.runs.run import Ensemble, Run, open_runs
from jaxseg.runs.side_files import SideFiles

__all__ = ["Ensemble", "Run", "SideFiles", "open_runs"]
