"""Anomaly scores. Higher means less like anything the model was trained on."""

from jaxseg.anomaly.heat import encoder_map
from jaxseg.anomaly.regions import Alarm, check_rate, list_regions
from jaxseg.anomaly.scores import Evidence, Scorer, check_names, unfitted

__all__ = [
    "Alarm",
    "Evidence",
    "Scorer",
    "check_names",
    "check_rate",
    "encoder_map",
    "list_regions",
    "unfitted",
]
