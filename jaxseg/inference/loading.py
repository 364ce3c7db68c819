"""From run folders to a predictor."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from etils import epath
from flax import nnx

from jaxseg import postprocess, sharding
from jaxseg.errors import UserError
from jaxseg.inference.predictor import Predictor
from jaxseg.inference.settings import Settings
from jaxseg.ops.runtime import start_runtime
from jaxseg.runs import Run, SideFiles, open_runs

TUNED_STEPS = "postprocess"
"""The kind of side file that `tune` writes."""

logger = logging.getLogger(__name__)


def load(*runs: epath.PathLike, model: nnx.Module | None = None, **settings: Any) -> Predictor:
    """The best checkpoint of one run, or of several as an ensemble.

    Args:
        runs: Run folders, or the folder of an ensemble.
        model: The network of a run that trained a module of your own.
        settings: `tta`, `scales`, `weights`, `postprocess`, `resize`, `tile` and `height_shards`,
            as `jaxseg.inference.settings.Settings` describes them.
    """
    chosen = Settings(**settings)
    start_runtime()
    opened = open_runs(*runs)
    _check_alike(opened)
    # One order, finest first, so that what was fitted holds however the runs are listed.
    weighted = sorted(zip(opened, chosen.shares(len(opened)), strict=True), key=_rank)
    opened, shares = [run for run, _ in weighted], [share for _, share in weighted]
    members = [
        (run.load_model(model, sharding.compute_type(run.config.train.precision)), run.schema)
        for run in opened
    ]
    usual_sizes = {size for run in opened for size in run.usual_sizes}
    predictor = Predictor(members, usual_sizes=usual_sizes, **settings | {"weights": shares})
    predictor.runs, predictor.side_files = opened, SideFiles.of(opened, shares, **chosen.identity())
    if chosen.postprocess is None and (tuned := predictor.side_files.read(TUNED_STEPS)):
        predictor.steps, schema = postprocess.parse(tuned.values["steps"]), predictor.schema
        if predictor.steps:
            named = postprocess.to_text(predictor.steps, schema.classes, schema.output_ids)
            logger.info("Post-processing as tuned: %s", named)
    return predictor


def _rank(weighted: tuple[Run, float]) -> tuple[float, int, float]:
    run, share = weighted
    return -(run.schema.resize or math.inf), run.checkpoints.best().checksums["model"], share


def _check_alike(runs: Sequence[Run]) -> None:
    first = runs[0]
    words = {
        "classes": "classes",
        "output_ids": "class ids",
        "bands": "bands",
        "dtype": "pixel type",
    }
    for run in runs[1:]:
        for field, word in words.items():
            ours, theirs = getattr(first.schema, field), getattr(run.schema, field)
            if ours != theirs:
                raise UserError(
                    f"{first.path} and {run.path} cannot be an ensemble. "
                    f"They differ in {word}: {ours} and {theirs}."
                )
