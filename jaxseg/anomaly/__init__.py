"""Anomaly scores. Higher means less like anything the model was trained on."""

from jaxseg.anomaly.heat import encoder_map
from jaxseg.anomaly.regions import Alarm, list_regions
from jaxseg.anomaly.scores import LOGIT_SCORES, Evidence, Scorer, check_names, unfitted

__all__ = [
    "LOGIT_SCORES",
    "Alarm",
    "Evidence",
    "Scorer",
    "check_names",
    "encoder_map",
    "list_regions",
    "unfitted",
]
