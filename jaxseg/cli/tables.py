"""Evaluation results as text."""

import json
from collections.abc import Callable, Mapping
from typing import Any

_CURVE = {"auroc": "AUROC", "aupr": "AUPR", "fpr95": "FPR95"}
_REGIONS = {"siou": "sIoU", "ppv": "PPV", "f1": "F1"}
_ALARM = {"threshold": "above", "false_alarms": "false", "found": "found"}
_CELL = 8

Groups = Mapping[str, tuple[str | None, Mapping[str, str]]]
"""For each heading, the key under which a score has those figures, and their names."""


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
    ranking: Groups = {
        "pooled": (None, _CURVE),
        "mean over images": ("per_image", _CURVE),
        "regions": ("regions", _REGIONS),
    }
    alarm: Groups = {"pixels": ("calibrated", _ALARM), "regions": ("calibrated", _REGIONS)}
    for title, groups in (("Anomalies", ranking), ("Calibrated", alarm)):
        lines += _table(title, results["anomaly"], groups, width)
    return [line.rstrip() for line in lines]


def _table(title: str, scores: dict[str, Any], groups: Groups, width: int) -> list[str]:
    parts = [part for part, _ in groups.values() if part]
    rows = {name: found for name, found in scores.items() if all(part in found for part in parts)}
    if not rows:
        return []
    lines = ["", " " * width, f"{title:<{width}}", *(f"  {name:<{width - 2}}" for name in rows)]
    for heading, (part, names) in groups.items():
        cells = [[heading], list(names.values())] + [
            [_number((found[part] if part else found)[key]) for key in names]
            for found in rows.values()
        ]
        for row, texts in enumerate(cells, 1):
            lines[row] += "".join(f"{it} ".ljust(_CELL) for it in texts).ljust(
                _CELL * len(names) + 2
            )
    return lines


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
