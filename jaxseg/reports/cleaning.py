"""The page on which to review what `jaxseg clean` flagged."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from jaxseg import data
from jaxseg.data import Example, Schema, pictures
from jaxseg.inference import Prediction
from jaxseg.reports.page import new_figure, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_SIDE = 288
_DIFFERENCE_COLOURS = np.array([(40, 44, 52), (240, 70, 60)], np.uint8)


def panels(example: Example, prediction: Prediction, schema: Schema) -> dict[str, pictures.Picture]:
    assert example.mask is not None
    size = data.working_size(example.mask.shape, _PANEL_SIDE)
    mask, predicted = (data.resize_mask(it, size) for it in (example.mask, prediction.mask))
    colours, differs = pictures.palette(schema), (mask >= 0) & (mask != predicted)
    return {
        "image": pictures.preview(data.resize_image(example.image, size), schema.bands),
        "mask": pictures.paint(mask, colours),
        "prediction": pictures.paint(predicted, colours),
        "difference": _DIFFERENCE_COLOURS[differs.astype(np.uint8)],
    }


def write_review(
    path: epath.Path, rows: Sequence[dict[str, Any]], *, threshold: float, schema: Schema
) -> None:
    """`rows` are all the images, worst first: entries as in flagged.json, with `panels` or None."""
    flagged = [row for row in rows if row["score"] > threshold]
    colours = (f"#{colour.tobytes().hex()}" for colour in pictures.palette(schema))
    write_page(
        path,
        "cleaning.html",
        images=len(rows),
        flagged=flagged,
        near=[row for row in rows[len(flagged) :] if row["panels"]],
        reasons=collections.Counter(row["reason"] for row in flagged).most_common(),
        threshold=threshold,
        scores=_scores([row["score"] for row in rows], threshold),
        classes=list(zip(schema.classes, colours, strict=True)),
    )


def _scores(scores: Sequence[float], threshold: float) -> "Figure":
    figure = new_figure(5.5, 2)
    axes, edges = figure.subplots(), np.linspace(0, 3 * threshold, 37)
    clipped = np.minimum(scores, edges[-1])
    parts = [clipped[clipped <= threshold], clipped[clipped > threshold]]
    axes.hist(parts, edges.tolist(), stacked=True, color=["#3282e6", "#f0463c"])
    axes.axvline(threshold, color="#1c2430", linewidth=1)
    axes.set(xlabel="score (the last bar holds all higher ones)", ylabel="masks")
    return figure
