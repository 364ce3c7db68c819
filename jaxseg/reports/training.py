"""A run's report.html."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from jaxseg import data
from jaxseg.data import pictures
from jaxseg.evaluation import Evaluation
from jaxseg.evaluation.curves import Separation
from jaxseg.inference import Predictor
from jaxseg.reports.page import new_figure, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_IMAGES = 3
_MOST_CONFUSION_CLASSES = 30
_PANELS_IN_A_ROW = 5


def write_report(
    path: epath.Path,
    *,
    description: str,
    settings: dict[str, Any],
    log: Sequence[dict[str, Any]],
    predictor: Predictor,
    examples: data.Split,
    evaluation: Evaluation,
) -> None:
    """`evaluation` is of `predictor` on `examples`, and `description` says which those are."""
    scored = np.flatnonzero(~np.isnan(evaluation.image_miou))
    ranked = scored[np.argsort(-evaluation.image_miou[scored], kind="stable")].tolist()
    galleries = {
        "Best": ranked[:_SHOWN_IMAGES],
        "Worst": ranked[_SHOWN_IMAGES:][::-1][:_SHOWN_IMAGES],
    }
    separations = {name: it for name, it in evaluation.separations.items() if it.has_both()}
    write_page(
        path,
        "training.html",
        name=path.parent.resolve().name,
        description=description,
        summary=evaluation.summary(),
        curves=_curves(log),
        classes=_classes(evaluation, predictor.schema),
        confusion=_confusion(evaluation),
        anomaly_curves=_anomaly_curves(separations) if separations else None,
        histograms=_histograms(separations) if separations else None,
        unknown=[
            _panels(predictor, examples, index, evaluation, list(separations))
            for index in _with_anomalies(evaluation)
        ],
        galleries={
            title: [_panels(predictor, examples, index, evaluation, ()) for index in indices]
            for title, indices in galleries.items()
        },
        settings=settings,
    )


def _curves(log: Sequence[dict[str, Any]]) -> "Figure | None":
    if not log:
        return None
    figure = new_figure(10.5, 3)
    panels = {
        "Training loss": {"loss": "loss"},
        "Validation": {"miou": "mIoU", "pixel_accuracy": "pixel accuracy"},
        "Images a second": {"images_per_second": "speed"},
    }
    for axes, (title, series) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for key, label in series.items():
            lines = [line for line in log if key in line]
            steps, values = [line["step"] for line in lines], [line[key] for line in lines]
            axes.plot(steps, values, marker="." if len(lines) < 50 else "", label=label)
        axes.set(title=title, xlabel="step")
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        if len(series) > 1:
            axes.legend(loc="lower right")
        else:
            axes.set_ylim(bottom=0)
    return figure


def _anomaly_curves(separations: dict[str, Separation]) -> "Figure":
    figure = new_figure(10.5, 3.8)
    roc, precision_recall = figure.subplots(1, 2)
    for name, separation in separations.items():
        found, false_alarms, precision = separation.curves()
        roc.plot([0, *false_alarms], [0, *found], label=name)
        precision_recall.step(found, precision)
    roc.set(title="ROC", xlabel="known pixels flagged", ylabel="unknown pixels found")
    precision_recall.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    for axes in (roc, precision_recall):
        axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    return figure


def _histograms(separations: dict[str, Separation]) -> "Figure":
    columns = min(len(separations), _PANELS_IN_A_ROW)
    rows = -(-len(separations) // columns)
    figure = new_figure(min(10.5, 4.5 * columns), 2.3 * rows)
    for place, (name, separation) in enumerate(separations.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=name, yticks=[])
        ends = [ranking.exceeded_by(np.array([0.002, 0.998])) for ranking in separation]
        edges = np.histogram_bin_edges(np.nan_to_num(ends).astype(np.float64), 50)
        for ranking, label in ((separation.known, "known"), (separation.anomalous, "unknown")):
            shares = np.histogram(
                ranking.scores, edges, weights=ranking.counts() / ranking.pixels()
            )
            axes.stairs(*shares, fill=True, alpha=0.55, label=label)
    figure.axes[0].legend(fontsize="small")
    return figure


def _with_anomalies(evaluation: Evaluation) -> list[int]:
    """A good, a typical and a poor case, by the scores' mean AUPR on each image."""
    if not evaluation.image_figures:
        return []
    aupr = np.mean([figures[:, 1] for figures in evaluation.image_figures.values()], axis=0)
    ranked = np.argsort(-aupr, kind="stable")[: np.count_nonzero(~np.isnan(aupr))].tolist()
    places = (int(share * len(ranked)) for share in (0.1, 0.5, 0.9))
    return list(dict.fromkeys(ranked[place] for place in places)) if ranked else []


def _classes(evaluation: Evaluation, schema: data.Schema) -> list[dict[str, Any]]:
    iou, pixels = evaluation.summary()["iou"], evaluation.confusion.sum(1)
    return [
        {
            "name": name,
            "colour": f"#{colour.tobytes().hex()}",
            "iou": iou.get(name),
            "share": count / max(pixels.sum(), 1),
        }
        for name, colour, count in zip(
            schema.classes, pictures.palette(schema), pixels, strict=True
        )
    ]


def _confusion(evaluation: Evaluation) -> list[tuple[str, list[float]]]:
    """For the commonest classes, the share of each one's pixels that went to each."""
    pixels = evaluation.confusion.sum(1)
    shown = np.sort(np.argsort(-pixels, kind="stable")[:_MOST_CONFUSION_CLASSES])
    shares = evaluation.confusion[np.ix_(shown, shown)] / np.maximum(pixels[shown, None], 1)
    return [(evaluation.classes[i], row.tolist()) for i, row in zip(shown, shares, strict=True)]


def _panels(
    predictor: Predictor,
    examples: data.Split,
    index: int,
    evaluation: Evaluation,
    scores: Sequence[str],
) -> dict[str, Any]:
    example, colours = examples[index], pictures.palette(predictor.schema)
    assert example.mask is not None
    # With the evaluation's scores, whether shown or not, so that nothing compiles again.
    prediction = predictor.predict(example, anomaly=list(evaluation.separations))
    return {
        "name": example.name,
        "miou": evaluation.image_miou[index],
        "image": pictures.preview(example.image, predictor.schema.bands),
        "truth": pictures.paint(example.mask, colours),
        "prediction": pictures.paint(prediction.mask, colours),
        "scores": {name: pictures.heat_map(prediction.scores[name]) for name in scores},
        "has_anomalies": bool((example.mask == data.ANOMALY).any()),
    }
