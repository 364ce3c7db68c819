"""Finding the images that anomaly scores and thresholds are fitted on."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxseg import data, sharding
from jaxseg.config import DataConfig, override
from jaxseg.data.formats import open_catalogue
from jaxseg.errors import UserError
from jaxseg.runs import Run

_HINT = "Pass the data set that it trained on as --fit-data PATH."

logger = logging.getLogger(__name__)


def data_config(given: Any) -> tuple[DataConfig, Any]:
    """Splits what a user passes as data into settings and, if it is in memory, a source."""
    if isinstance(given, DataConfig):
        return override(given, {}), None
    if isinstance(given, epath.PathLikeCls):
        return DataConfig(path=str(given)), None
    return DataConfig(), given


def find_training_data(
    run: Run, given: Any = None, scored: DataConfig | None = None
) -> data.TrainingData:
    """`given`, or else the run's own data. If that is gone, `scored` may turn out to be it."""
    if isinstance(given, data.TrainingData):
        return given
    if given is not None:
        return _prepare(run, *data_config(given))
    stored = run.config.data.path
    for path in (stored, str(run.path / "scenes")):
        if path and (path.startswith("tfds:") or epath.Path(path).exists()):
            return _prepare(run, DataConfig(path=path), None)
    if scored and scored.path and (found := _as_training_data(run, scored)):
        return found
    reason = f"{stored} no longer exists" if stored else "it has no path to its training data"
    raise UserError(f"Cannot fit anomaly scores for {run.path}: {reason}.\n{_HINT}")


def spread(examples: data.Split) -> Sequence[int]:
    """The images to fit on: as many as these devices get through in about a minute."""
    count = min(len(examples), 512 if sharding.on_accelerator() else 48)
    return np.linspace(0, len(examples) - 1, count).round().astype(int).tolist()


def _as_training_data(run: Run, scored: DataConfig) -> data.TrainingData | None:
    """Never the images that are being scored, whose labels no score may depend on."""
    if run.fingerprint is None:
        catalogue = open_catalogue(scored, None)
        has_both = catalogue.labelled("train") and catalogue.labelled("validation", "test")
        is_apart = has_both and scored.split not in ("train", "all")
        return _prepare(run, scored, None) if is_apart else None
    try:
        found = _prepare(run, scored, None)
    except UserError:
        return None
    return found if found.fingerprint == run.fingerprint else None


def _prepare(run: Run, config: DataConfig, source: Any) -> data.TrainingData:
    logger.info("Reading %s to fit anomaly scores.", config.path or "your data")
    if run.fingerprint is not None:  # The settings that read and split it for training.
        config = dataclasses.replace(run.config.data, path=config.path)
    config = dataclasses.replace(config, resize=run.schema.resize or "none")
    found = data.prepare_training(
        config, longest_side=0, source=source, trained_on=run.trained_on()
    )
    ours, theirs = run.schema, found.schema
    is_named = run.fingerprint is not None
    if (
        (ours.classes != theirs.classes if is_named else len(ours.classes) != len(theirs.classes))
        or len(ours.bands) != len(theirs.bands)
        or ours.dtype != theirs.dtype
    ):
        raise UserError(
            f"Cannot fit anomaly scores on {config.path or 'your data'}: its classes or bands are "
            f"not those of {run.path}.\n{_HINT}"
        )
    return found
