"""`load` and `predict` with anomaly scores and thresholds that are fitted on first use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from etils import epath

from jaxseg import inference
from jaxseg.evaluation import fitting

if TYPE_CHECKING:
    from jaxseg.inference.folders import Written


def load(*runs: epath.PathLike, fit_data: Any = None, **settings: Any) -> inference.Predictor:
    """The best checkpoint of one run, or of several as an ensemble.

    Args:
        runs: Run folders, or the folder of an ensemble.
        fit_data: The training data, for anomaly scores that are not fitted yet: a path, a
            `DataConfig`, or your own arrays. By default it is read from where the run found it.
        settings: `model`, the network of a run that trained a module of your own, and `tta`,
            `scales`, `weights`, `postprocess`, `resize`, `tile` and `height_shards`, as
            `jaxseg.inference.settings.Settings` describes them.
    """
    predictor = inference.load(*runs, **settings)
    fitting.attach(predictor, fit_data)
    return predictor


def predict(
    *runs: epath.PathLike,
    input: epath.PathLike,
    out: epath.PathLike,
    anomaly: str | Sequence[str] = (),
    false_alarms: float | None = None,
    overlays: bool = True,
    probabilities: bool = False,
    polygons: str | None = None,
    no_data_as: str | int | None = None,
    **settings: Any,
) -> "Written":
    """Writes masks for an image, a video, or a folder of them.

    `settings` are those of `load`. `jaxseg.inference.predict_with` describes the rest.
    """
    return inference.predict_with(
        load(*runs, **settings),
        input=input,
        out=out,
        anomaly=anomaly,
        false_alarms=false_alarms,
        overlays=overlays,
        probabilities=probabilities,
        polygons=polygons,
        no_data_as=no_data_as,
    )
