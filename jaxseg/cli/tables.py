"""Evaluation results as text."""

import json
from collections.abc import Callable
from typing import Any

_ANOMALY_FIGURES = ("auroc", "aupr", "fpr95")


def print_results(get: Callable[[], dict[str, Any]], as_json: bool) -> None:
    """Prints on the leading host alone."""
    from jaxseg import sharding

    if sharding.is_leader():
        print(json.dumps(get()) if as_json else "\n".join(_lines(get())))


def _lines(results: dict[str, Any]) -> list[str]:
    width = max(map(len, ["pixel accuracy", *results["iou"], *results["anomaly"]])) + 4
    lines = [f"{results['images']} {results['split']} images"]
    if results["miou"] is not None:
        figures = {"mIoU": results["miou"], "pixel accuracy": results["pixel_accuracy"]}
        lines += [f"{name:<{width}}{value:.4f}" for name, value in figures.items()]
        lines += ["", "IoU by class"]
        lines += [f"  {name:<{width - 2}}{value:.4f}" for name, value in results["iou"].items()]
    if results["anomaly"]:
        heads = "".join(f"{name.upper():<8}" for name in _ANOMALY_FIGURES)
        lines += [
            "",
            f"{'':<{width}}{'pooled':<26}mean over images",
            f"{'Anomalies':<{width}}{heads}  {heads}",
        ]
    for name, pooled in results["anomaly"].items():
        cells = "  ".join(
            "".join(_cell(figures[key]) for key in _ANOMALY_FIGURES)
            for figures in (pooled, pooled["per_image"])
        )
        lines.append(f"  {name:<{width - 2}}{cells}")
    return [line.rstrip() for line in lines]


def _cell(value: float | None) -> str:
    return f"{'-' if value is None else format(value, '.4f'):<8}"
