"""Metrics over a data set."""

from jaxseg.evaluation.measuring import evaluate, measure
from jaxseg.evaluation.metrics import Evaluation
from jaxseg.evaluation.scoring import score

__all__ = ["Evaluation", "evaluate", "measure", "score"]
