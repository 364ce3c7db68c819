"""The run folder and its checkpoints."""

from jaxseg.runs.run import Ensemble, Run, open_runs

__all__ = ["Ensemble", "Run", "open_runs"]
