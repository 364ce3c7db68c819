"""Anomaly scores. Higher means less like anything the model was trained on."""

from jaxseg.anomaly.scores import LOGIT_SCORES, check_names

__all__ = ["LOGIT_SCORES", "check_names"]
