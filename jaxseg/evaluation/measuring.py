"""Scoring a model on labelled images, at the labels' own size."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from flax import nnx
from tqdm import tqdm

from jaxseg import anomaly, data, sharding
from jaxseg.config import DataConfig, override
from jaxseg.evaluation.metrics import Evaluation, ImageResult, Tally, measure_image
from jaxseg.inference import Prediction, Predictor, load
from jaxseg.ops.runtime import start_runtime
from jaxseg.runs import open_runs


def evaluate(
    *runs: epath.PathLike,
    data: Any = None,
    tta: str = "none",
    anomaly: str | Sequence[str] = (),
    model: nnx.Module | None = None,
) -> dict[str, Any]:
    """Scores one run, or several as an ensemble. Returns what `jaxseg evaluate --json` prints.

    Args:
        runs: Run folders.
        data: A path, a `DataConfig`, or your own arrays or Grain source. By default the run's.
        tta: The views to average over.
        anomaly: Anomaly scores. By default `max_logit`, where the data has anomalies.
        model: The network of a run that trained a module of your own.
    """
    start_runtime()
    chosen = open_data(runs, data)
    predictor = load(*runs, tta=tta, model=model)
    scores = scores_for(anomaly, has_anomalies=chosen.has_anomalies)
    evaluation = measure(predictor, chosen.examples, scores, label=chosen.split_name)
    return evaluation.summary() | {"split": chosen.split_name}


def open_data(runs: Sequence[epath.PathLike], given: Any) -> data.EvaluationData:
    opened = open_runs(*runs)
    config, source = data_config(given)
    stored = opened[0].config.data
    if source is None and (
        not config.path or str(epath.Path(config.path).resolve()) == stored.path
    ):
        config = _over(stored, config)
    trained_on = frozenset().union(*(run.trained_on() for run in opened))
    return data.open_for_evaluation(config, opened[0].schema, trained_on=trained_on, source=source)


def data_config(given: Any) -> tuple[DataConfig, Any]:
    """Splits what a user passes as `data` into settings and, if it is in memory, a source."""
    if isinstance(given, DataConfig):
        return override(given, {}), None
    if isinstance(given, epath.PathLikeCls):
        return DataConfig(path=str(given)), None
    return DataConfig(), given


def _over(stored: DataConfig, given: DataConfig) -> DataConfig:
    """The run's own data needs the options that found its files, but not those for its labels."""
    finding = ("path", "images", "masks", "label_property", "image_feature", "mask_feature")
    tolerance = ("allow_unlabelled", "skip_problems", "mirror")
    kept: Mapping[str, Any] = {
        name: getattr(given, name) or getattr(stored, name) for name in finding + tolerance
    }
    return dataclasses.replace(given, **kept)


def scores_for(asked: str | Sequence[str], *, has_anomalies: bool) -> tuple[str, ...]:
    return anomaly.check_names(asked) or (("max_logit",) if has_anomalies else ())


def measure(
    predictor: Predictor, examples: data.Split, scores: Sequence[str], *, label: str | None
) -> Evaluation:
    """Each host scores its share, and all get the total. `label` names the progress bar."""
    classes = predictor.schema.classes
    host, hosts = sharding.host_share()
    mine = range(host, len(examples), hosts)

    def finish(index: int, example: data.Example, prediction: Prediction) -> ImageResult:
        assert example.mask is not None
        return measure_image(index, example.mask, prediction.mask, prediction.scores, len(classes))

    tally = Tally(classes, len(examples), scores)
    results = predictor.map(examples, finish, indices=mine, scores=scores)
    for result in tqdm(results, label, len(mine), disable=not label or host > 0, unit="image"):
        tally.add(result)
    return tally.evaluation(all_hosts=True)
