"""One predictor for validation, evaluation, prediction and pseudo-labels."""

from jaxseg.inference.folders import predict
from jaxseg.inference.predictor import Prediction, Predictor, load

__all__ = ["Prediction", "Predictor", "load", "predict"]
