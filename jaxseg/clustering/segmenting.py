"""From an array of pixels to clusters, and from those to classes."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Num

from jaxseg import postprocess
from jaxseg.clustering import automatic, features, merging
from jaxseg.clustering.gap import GapCurve, gap_statistic
from jaxseg.clustering.lloyd import assign, kmeans, rough_kmeans
from jaxseg.config import override
from jaxseg.config.clustering import ClusterConfig
from jaxseg.errors import UserError

_NO_DATA = 255
_THUMBNAIL_SIDE = 200


@dataclass(frozen=True)
class Segmentation:
    """In `mask` and `clusters`, a pixel with no data is -1."""

    mask: Int[np.ndarray, "height width"]
    """Class ids, or cluster numbers if there are no classes."""
    clusters: Int[np.ndarray, "height width"]
    foreground: Bool[np.ndarray, "height width"]
    """The object: what is neither background nor shadow."""
    colours: features.Colours
    """The pixels from 0 to 1, after the blur."""
    config: ClusterConfig
    """The settings, with each `auto` spelt out."""
    gap: GapCurve | None
    """None unless K was chosen by it, or `with_gap` asked for it."""


def segment(
    image: Num[np.ndarray, "height width *bands"],
    config: ClusterConfig | None = None,
    *,
    valid: features.Valid | None = None,
    merge: merging.Lists | None = None,
    points: merging.Strokes | None = None,
    scribbles: merging.Numbers | None = None,
    with_gap: bool = False,
) -> Segmentation:
    """Clusters `image`. The clusters become `config.classes` by the lists of numbers in `merge`,
    by the marks in `points` and `scribbles`, or with none of those, automatically."""
    config = check(config or ClusterConfig(), merge, points, scribbles is not None)
    image = np.atleast_3d(image)
    valid = np.isfinite(image).all(-1) & (True if valid is None else valid)
    if not valid.any():
        raise UserError("The picture has no pixels with data.")
    sharp = features.to_unit_range(image, valid)
    config = _resolve(config, sharp, valid)
    colours = features.blur(sharp, valid, float(config.blur))
    rows = _to_points(colours, valid, config)
    shared: dict[str, Any] = {"distance": config.distance, "seed": config.seed}
    # Compiling takes one core, so a gap curve that is only for show is made beside the rest.
    with ThreadPoolExecutor(1) as pool:
        gap = None
        if with_gap or config.k == "auto":
            gap = pool.submit(gap_statistic, rows, config.max_k, **shared)
            config.k = gap.result().k if config.k == "auto" else config.k
        found = kmeans(rows, int(config.k), restarts=config.restarts, **shared)
        config.k = len(found.centres)
        clusters = np.full(valid.shape, -1, np.int32)
        clusters[valid] = found.labels
        classes = config.classes or ("background", "object")
        if merge:
            mask = merging.by_lists(clusters, merge, classes)
        elif points or scribbles is not None:
            marks = merging.draw_marks(valid.shape, points or {}, scribbles, classes)
            mask = merging.by_marks(clusters, found.centres, marks, classes)
        else:
            mask = _ids_of_roles(classes)[automatic.find_roles(clusters, sharp, valid)]
    steps = postprocess.parse(config.postprocess, classes)
    mask = postprocess.apply(steps, np.where(valid, mask, _NO_DATA), nodata=_NO_DATA)
    foreground = np.isin(mask, [i for i, name in enumerate(classes) if i and not _is_shadow(name)])
    mask = np.where(valid, mask.astype(np.int32), -1) if config.classes else clusters
    return Segmentation(mask, clusters, foreground, colours, config, gap.result() if gap else None)


def check(
    config: ClusterConfig,
    merge: merging.Lists | None = None,
    points: merging.Strokes | None = None,
    has_scribbles: bool = False,
) -> ClusterConfig:
    """A checked copy of `config`, with the classes of `merge` or `points` if it names none."""
    config = override(config, {})
    if merge and (points or has_scribbles):
        raise UserError("Give either lists of clusters (merge) or marks (points, scribbles).")
    if not config.classes and (named := merge or points):
        first = ["background"] if merge or "background" in named else []
        config.classes = tuple(dict.fromkeys([*first, *named]))
    classes = config.classes
    if (classes or has_scribbles) and not 2 <= len(set(classes)) == len(classes) <= _NO_DATA:
        raise UserError("classes needs 2 to 255 different names, such as background,rover,shadow.")
    if classes and not (merge or points or has_scribbles):
        _ids_of_roles(classes)
    if config.postprocess != "auto":
        steps = postprocess.parse(config.postprocess, classes)
        if postprocess.needs_probabilities(steps):
            raise UserError("postprocess cannot hold threshold: clusters have no probabilities.")
    return config


def try_settings(
    result: Segmentation, variants: Iterable[Mapping[str, Any]]
) -> Iterator[Int[np.ndarray, "height width"]]:
    """A quick look at the clusters of a thumbnail, for each change of settings."""
    colours, valid = features.shrink(result.colours, result.clusters >= 0, _THUMBNAIL_SIDE)
    generator = np.random.default_rng(result.config.seed)
    for changes in variants:
        config = dataclasses.replace(result.config, **changes)
        rows, k = _to_points(colours, valid, config), int(config.k)
        centres, _ = rough_kmeans(rows, k, max(k, config.max_k), config.distance, generator)
        clusters = np.full(valid.shape, -1)
        clusters[valid] = assign(rows, centres, config.distance == "cosine")[0]
        yield clusters


def _resolve(
    config: ClusterConfig, colours: features.Colours, valid: features.Valid
) -> ClusterConfig:
    bands, side = colours.shape[-1], max(valid.shape)
    if config.space == "auto":
        config.space = "hsv" if bands == 3 else "rgb"
    if config.space != "rgb" and bands != 3:
        raise UserError(f"space {config.space} needs three bands, not {bands}. Use rgb.")
    limit = config.max_k if config.k == "auto" else config.k
    if count := features.count_colours(colours, valid, limit):
        # Each colour gets a cluster. Blur and position would only make up more.
        config.k, config.blur, config.position = count, 0.0, 0.0
    if config.blur == "auto":
        config.blur = round(7 * side / 1300, 2)
    if config.postprocess == "auto":
        config.postprocess = f"fill_holes:{valid.size // 50},open:{side // 260}"
    return config


def _to_points(
    colours: features.Colours, valid: features.Valid, config: ClusterConfig
) -> np.ndarray:
    assert config.space != "auto"
    colours = features.stretch(colours, valid) if config.stretch else colours
    return features.to_points(colours, valid, config.space, config.position)


def _is_shadow(name: str) -> bool:
    return "shadow" in name.lower() or name.lower() == "shade"


def _ids_of_roles(classes: Sequence[str]) -> Int[np.ndarray, " 3"]:
    """The class ids of ground, object and shadow. A role with no class is background."""
    shadows = [i for i, name in enumerate(classes) if i and _is_shadow(name)]
    objects = [i for i in range(1, len(classes)) if i not in shadows]
    if len(shadows) > 1 or len(objects) > 1 or "background" in classes[1:]:
        raise UserError(
            "Automatic classes are the background, then one object and one named shadow, as in "
            "background,rover,shadow. For others, give points, scribbles or merge."
        )
    return np.array([0, *(objects or [0]), *(shadows or [0])], np.uint8)
