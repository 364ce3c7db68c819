"""The pictures and the page that explain a clustering.

The plots are SVG from the template: importing and running Matplotlib takes longer than k-means.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from etils import epath
from jaxtyping import Float, Int, UInt8

from jaxseg.clustering import GapCurve, Segmentation, features
from jaxseg.clustering.segmenting import try_settings
from jaxseg.data import pictures, working_size
from jaxseg.data.pictures import Picture
from jaxseg.reports.page import PICTURE_SIDE, write_page

_NUMBERED_SIDE = 900
_SCATTER_POINTS = 900
_GRID: dict[str, dict[str, Any]] = {
    "colour only": {"position": 0},
    "with position": {},
    "stretch": {"stretch": True, "position": 0},
    "stretch, position": {"stretch": True},
    "cosine, position": {"distance": "cosine"},
}
# Each takes a point of the unit cube, with a 1 appended, to x and y in a square of side 200.
_FLAT = np.array([[200, 0], [0, -200], [0, 0], [0, 200]])
_OBLIQUE = np.array([[130, 20], [70, -50], [0, -130], [0, 180]])


def cut_out(shown: Picture, result: Segmentation) -> UInt8[np.ndarray, "height width 4"]:
    """The object on a transparent ground. Nothing else of the picture is left in the file."""
    return cv2.cvtColor(shown, cv2.COLOR_RGB2RGBA) * result.foreground[..., None]


def numbered(shown: Picture, result: Segmentation) -> Picture:
    """The clusters in colour, each with its number at its innermost point."""
    clusters = _resized(result.clusters, _NUMBERED_SIDE, cv2.INTER_NEAREST)
    colours = pictures.distinct_colours(int(result.config.k))
    picture = pictures.overlay(_resized(shown, _NUMBERED_SIDE), clusters, colours)
    for number in np.unique(clusters[clusters >= 0]):
        inside = np.pad(clusters == number, 1).view(np.uint8)
        x, y = cv2.minMaxLoc(cv2.distanceTransform(inside, cv2.DIST_L2, 3))[3]
        width = 16 * len(str(number))
        left = max(0, min(x - width // 2, picture.shape[1] - width - 4))
        bottom = max(20, min(y + 8, picture.shape[0] - 4))
        cv2.rectangle(
            picture, (left - 3, bottom - 21), (left + width + 3, bottom + 5), (0,) * 3, -1
        )
        cv2.putText(picture, str(number), (left, bottom), 0, 0.75, (255,) * 3, 2, cv2.LINE_AA)
    return picture


def describe(name: str, shown: Picture, numbers: Picture, result: Segmentation) -> dict[str, Any]:
    """What the page shows of one picture. It holds nothing of full size."""
    valid, config = result.clusters >= 0, result.config
    colours = pictures.distinct_colours(len(config.classes) or int(config.k))
    small = _resized(shown, PICTURE_SIDE)
    mask = _resized(result.mask, PICTURE_SIDE, cv2.INTER_NEAREST)
    foreground = _resized(result.foreground.view(np.uint8), PICTURE_SIDE, cv2.INTER_NEAREST)
    return {
        "name": name,
        "config": config,
        "size": valid.shape[::-1],
        "image": small,
        "numbered": numbers,
        "overlay": pictures.overlay(small, mask, colours),
        "cut_out": np.where(foreground[..., None], small, np.uint8(255)),
        "clusters": _cluster_table(result),
        "gap": result.gap and _gap_plot(result.gap),
        "scatters": _scatters(features.some_pixels(result.colours, valid, _SCATTER_POINTS)),
        "grid": _grid(result),
    }


def write_report(path: epath.PathLike, sections: Sequence[dict[str, Any]], total: int) -> None:
    write_page(path, "clustering.html", sections=sections, total=total, columns=list(_GRID))


def _resized(picture: np.ndarray, side: int, method: int = cv2.INTER_AREA) -> np.ndarray:
    return cv2.resize(picture, working_size(picture.shape[:2], side)[::-1], interpolation=method)


def _cluster_table(result: Segmentation) -> list[dict[str, Any]]:
    valid, classes, k = result.clusters >= 0, result.config.classes, int(result.config.k)
    width = len(classes) or k
    codes = result.clusters[valid] * width + result.mask[valid]
    counts = np.bincount(codes, minlength=k * width).reshape(k, width)
    return [
        {
            "colour": colour.tobytes().hex(),
            "share": row.sum() / len(codes),
            "classes": [(name, n / row.sum()) for name, n in zip(classes, row, strict=False)],
        }
        for colour, row in zip(pictures.distinct_colours(k), counts, strict=True)
    ]


def _gap_plot(curve: GapCurve) -> dict[str, Any]:
    """Positions in a plot 400 wide and 200 high."""
    low, high = (curve.gaps - curve.errors).min(), (curve.gaps + curve.errors).max()
    span = max(high - low, 0.1)
    xs = np.linspace(10, 390, len(curve.gaps))
    ys, errors = 195 - 190 * (curve.gaps - low) / span, 190 * curve.errors / span
    return {
        "curve": curve,
        "points": np.column_stack([xs, ys, errors]).round(1).tolist(),
        "ticks": [(195 - 190 * share, low + share * span) for share in (0, 0.25, 0.5, 0.75, 1)],
    }


def _scatters(sample: Float[np.ndarray, "pixels bands"]) -> list[dict[str, Any]]:
    bands = sample.shape[1]
    shown = [min(band, bands - 1) for band in range(3)]
    axes = ["red", "green", "blue"] if bands == 3 else [f"band {band + 1}" for band in shown]
    stretched = features.stretch(sample[None], np.ones((1, len(sample)), bool))[0]
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    edges = np.array([(a, b) for a in corners for b in corners if sorted(b - a) == [0, 0, 1]])

    def plot(title: str, view: np.ndarray, points: np.ndarray) -> dict[str, Any]:
        def project(points: np.ndarray) -> list[Any]:
            return (points @ view[:3] + view[3]).round(1).tolist()

        fills = [colour.tobytes().hex() for colour in (points * 255).astype(np.uint8)]
        labels = project(np.array([[0.5, -0.1, -0.06], [-0.09, 0.5, 0], [-0.1, 0, 0.5]]))
        if view is _OBLIQUE:
            labels[1] = project(np.array([1.13, 0.5, 0]))
        return {
            "title": title,
            "dots": list(zip(project(points), fills, strict=True)),
            "edges": project(edges),
            "labels": list(zip(labels, axes[: 2 if view is _FLAT else 3], strict=False)),
        }

    return [
        plot(f"{kind}, {when} the stretch", view, points[:, shown])
        for kind, view in (("2-D", _FLAT), ("3-D", _OBLIQUE))
        for when, points in (("before", sample), ("after", stretched))
    ]


def _grid(result: Segmentation) -> dict[str, list[Picture]]:
    spaces = ("rgb", "hsv", "hsi") if result.colours.shape[-1] == 3 else ("rgb",)
    plain = {"stretch": False, "distance": "euclidean", "position": result.config.position or 0.5}
    variants = [plain | each | {"space": space} for space in spaces for each in _GRID.values()]
    colours = pictures.distinct_colours(int(result.config.k))
    painted = (pictures.paint(_by_size(each), colours) for each in try_settings(result, variants))
    return {space: [next(painted) for _ in _GRID] for space in spaces}


def _by_size(clusters: Int[np.ndarray, "height width"]) -> Int[np.ndarray, "height width"]:
    ranks = np.argsort(np.argsort(-np.bincount(clusters[clusters >= 0])))
    return np.where(clusters >= 0, ranks[clusters], -1)
