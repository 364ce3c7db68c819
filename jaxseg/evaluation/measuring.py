"""Scoring a model on labelled images, at the labels' own size."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from jaxseg import anomaly, data
from jaxseg.config import DataConfig
from jaxseg.evaluation import fitting
from jaxseg.evaluation.fit_data import data_config
from jaxseg.evaluation.metrics import Evaluation
from jaxseg.evaluation.passes import Outcome, assess
from jaxseg.files import absolute
from jaxseg.inference import Prediction, Predictor, load
from jaxseg.runs import open_runs

logger = logging.getLogger(__name__)


def evaluate(
    *runs: epath.PathLike,
    data: Any = None,
    anomaly: str | Sequence[str] = (),
    false_alarms: float | None = None,
    track: str = "obstacle",
    fit_data: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Scores one run, or several as an ensemble. Returns what `jaxseg evaluate --json` prints.

    Args:
        runs: Run folders.
        data: A path, a `DataConfig`, or your own arrays or Grain source. By default the run's.
        anomaly: Anomaly scores, or `all`. By default `max_logit`, where the data has anomalies.
        false_alarms: Also reports on each score's threshold for this rate on validation data.
        track: Which least region sizes of SegmentMeIfYouCan apply: `obstacle` or `anomaly`.
        fit_data: The training data, if scores need fitting and it has moved.
        settings: Those of `jaxseg.load`, such as `tta` and `model`.
    """
    predictor, (config, source) = load(*runs, **settings), data_config(data)
    chosen = open_data(runs, config, source)
    fitting.attach(predictor, fit_data, scored=config)
    scores = scores_for(anomaly, has_anomalies=chosen.has_anomalies or false_alarms is not None)
    options: dict[str, Any] = {"track": track, "false_alarms": false_alarms}
    evaluation = measure(predictor, chosen.examples, scores, label=chosen.split_name, **options)
    return evaluation.summary() | {"split": chosen.split_name}


def open_data(
    runs: Sequence[epath.PathLike], given: Any, source: Any = None
) -> data.EvaluationData:
    """The split to score these runs on. `given` is a path or a `DataConfig`."""
    opened, (config, _) = open_runs(*runs), data_config(given)
    stored = opened[0].config.data
    if source is None and (not config.path or str(absolute(config.path)) == stored.path):
        config = _over(stored, config)
    trained_on = frozenset().union(*(run.trained_on() for run in opened))
    return data.open_for_evaluation(config, opened[0].schema, trained_on=trained_on, source=source)


def _over(stored: DataConfig, given: DataConfig) -> DataConfig:
    """The run's own data needs the options that found its files, but not those for its labels."""
    finding = ("path", "images", "masks", "label_property", "image_feature", "mask_feature")
    tolerance = ("allow_unlabelled", "skip_problems", "mirror")
    kept: Mapping[str, Any] = {
        name: getattr(given, name) or getattr(stored, name) for name in finding + tolerance
    }
    return dataclasses.replace(given, **kept)


def scores_for(asked: str | Sequence[str], *, has_anomalies: bool) -> tuple[str, ...]:
    names = anomaly.check_names(asked)
    if names and not has_anomalies:
        logger.warning(
            "The labels mark no anomalies, so there is nothing to test %s on. To hold classes "
            "out, train with --config.data.anomaly_classes.",
            ", ".join(names),
        )
    return (names or ("max_logit",)) if has_anomalies else ()


def measure(
    predictor: Predictor,
    examples: data.Split,
    scores: Sequence[str],
    *,
    label: str | None,
    track: str = "obstacle",
    false_alarms: float | None = None,
) -> Evaluation:
    """Each host scores its share, and all get the total. `label` names the progress bar."""
    request = predictor.request(scores)
    names = request.scorer.names
    alarms = {}
    if false_alarms is not None:
        alarms = {name: predictor.alarm(name, false_alarms).threshold for name in names}

    def visit(indices: Sequence[int], use: Callable[[Outcome], Any]) -> Iterator[Any]:
        def finish(index: int, example: data.Example, prediction: Prediction) -> Any:
            assert example.mask is not None
            return use(Outcome(index, example.mask, prediction.mask, prediction.scores))

        return predictor.map(examples, finish, indices=indices, request=request)

    classes = predictor.schema.classes
    return assess(visit, len(examples), classes, names, label=label, track=track, alarms=alarms)
