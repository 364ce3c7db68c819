"""Segmentation by k-means, from files to files."""

import hashlib
import io
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from PIL import Image
from tqdm import tqdm

from jaxseg import data, sharding
from jaxseg.clustering import ClusterConfig, Segmentation, merging, segmenting
from jaxseg.config import override
from jaxseg.data import pictures
from jaxseg.data.encoding import encode_mask
from jaxseg.errors import UserError
from jaxseg.files import absolute, write_atomically, write_json
from jaxseg.inference import outputs
from jaxseg.reports import clustering as report

_RECORD = ".jaxseg-clusters.json"
_PICTURES_IN_REPORT = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clustered:
    masks: list[epath.Path] = field(default_factory=list)
    settings: list[ClusterConfig] = field(default_factory=list)
    """For each mask, with every `auto` spelt out."""
    failed: list[str] = field(default_factory=list)
    """A message for each input that has no mask."""


class _Input(NamedTuple):
    name: str
    files: tuple[epath.Path, ...]
    split: data.Split
    place: int


def cluster(
    *images: epath.PathLike,
    out: epath.PathLike,
    merge: merging.Lists | None = None,
    points: merging.Strokes | None = None,
    scribbles: epath.PathLike | None = None,
    **settings: Any,
) -> Clustered:
    """Segments image files or folders, and writes masks, cut-outs, a data set and a report.

    `settings` are the fields of `ClusterConfig`. `jaxseg.clustering.segment` does this for arrays.
    """
    config = segmenting.check(override(ClusterConfig(), settings), merge, points, bool(scribbles))
    out = epath.Path(out)
    inputs = _find_inputs(images, out)
    if (merge or points or scribbles) and len(inputs) > 1:
        raise UserError("Cluster numbers and marks belong to one picture. Give one at a time.")
    marks = data.read_mask_values(scribbles) if scribbles else None
    record = _claim(out, inputs, config.classes)
    sharding.enable_compilation_cache()
    done, sections = Clustered(), list[dict[str, Any]]()
    for source in tqdm(inputs, "cluster", unit="image", disable=len(inputs) == 1):
        in_report = len(sections) < _PICTURES_IN_REPORT
        try:
            example = source.split[source.place]
            result = segmenting.segment(
                example.image,
                config,
                valid=example.valid,
                merge=merge,
                points=points,
                scribbles=marks,
                with_gap=in_report,
            )
        except UserError as error:
            named = source.files[0].name in str(error)
            done.failed.append(str(error) if named else f"{source.files[0]}: {error}")
            continue
        if config.k == "auto" and result.gap and result.gap.at_limit:
            logger.warning(
                "%s: the gap is still rising at K = %d, which is only the top of the range "
                "searched. Raise --max-k to look further.",
                source.name,
                result.gap.k,
            )
        _write_labels(out, source, result, record)
        shown = pictures.preview(example.image)
        numbered = _write_pictures(out, source.name, shown, result)
        done.masks.append(out / f"{source.name}.png")
        done.settings.append(result.config)
        if in_report:
            sections.append(report.describe(source.name, shown, numbered, result))
    if not done.masks:
        raise UserError(done.failed[0])
    report.write_report(out / "report.html", sections, len(done.masks))
    return done


def _find_inputs(images: Sequence[epath.PathLike], out: epath.Path) -> list[_Input]:
    found: dict[str, _Input] = {}
    for path in map(epath.Path, images):
        if absolute(path) == absolute(out):
            raise UserError(f"Masks would mix with the pictures in {out}. Pass another --out.")
        holds_out = absolute(out).is_relative_to(absolute(path))
        split = data.find_images(path)
        for place, (name, files) in enumerate(zip(split.names, split.paths, strict=True)):
            source = _Input(name, tuple(map(absolute, files)), split, place)
            if holds_out and source.files[0].is_relative_to(absolute(out)):
                continue
            other = found.setdefault(name.casefold(), source)
            if other.files != source.files:
                raise UserError(
                    f"{other.files[0]} and {files[0]} would share the mask {name}.png. "
                    "Pass the folder that holds both."
                )
    if not found:
        raise UserError(f"Give at least one image that is not in {out}.")
    return list(found.values())


def _label_files(source: _Input, has_classes: bool) -> list[str]:
    return [f"{source.name}.png"] + [f"dataset/masks/{source.name}.png"] * has_classes


def _digest(path: epath.Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _claim(out: epath.Path, inputs: Sequence[_Input], classes: Sequence[str]) -> dict[str, Any]:
    """Only masks that are still as this command wrote them may be replaced. Returns its record."""
    is_ours = (out / _RECORD).exists()
    blank = {"format_version": 1, "masks": {}}
    record: dict[str, Any] = json.loads((out / _RECORD).read_text()) if is_ours else blank
    digests = record["masks"]
    names = {name for source in inputs for name in _label_files(source, bool(classes))}
    taken = [n for n in names if (out / n).exists() and _digest(out / n) != digests.get(n)]
    if not is_ours:
        others = ("report.html", "dataset", "cutouts", "clusters", "overlays")
        taken += [name for name in others if (out / name).exists()]
    if taken:
        raise UserError(
            f"{out / min(taken)} was made or changed by something else. Pass another --out."
        )
    kept = [n for n in digests.keys() - names if n.startswith("dataset/") and (out / n).exists()]
    if classes and kept and record["classes"] != list(classes):
        raise UserError(
            f"{out} holds masks of the classes {','.join(record['classes'])}. "
            "Use the same classes, or pass another --out."
        )
    return record | ({"classes": list(classes)} if classes else {})


def _write_labels(
    out: epath.Path, source: _Input, result: Segmentation, record: dict[str, Any]
) -> None:
    """The mask and, with classes, the pair that `jaxseg train --data OUT/dataset` reads."""
    classes = result.config.classes
    mask = encode_mask(result.mask, len(classes) or int(result.config.k))
    try:
        for name in _label_files(source, bool(classes)):
            write_atomically(out / name, mask)
            record["masks"][name] = _digest(out / name)
    finally:
        write_json(out / _RECORD, record)
    if classes:
        write_atomically(out / "dataset/classes.txt", "".join(f"{name}\n" for name in classes))
        for file in source.files:
            ending = file.suffix if len(source.files) == 1 else f"/{file.name}"
            write_atomically(out / f"dataset/images/{source.name}{ending}", file.read_bytes())


def _write_pictures(
    out: epath.Path, name: str, shown: pictures.Picture, result: Segmentation
) -> pictures.Picture:
    """Returns the numbered picture."""
    colours = pictures.distinct_colours(int(np.max(result.mask)) + 1)
    outputs.write_photo(out / f"overlays/{name}.jpg", pictures.overlay(shown, result.mask, colours))
    buffer = io.BytesIO()
    Image.fromarray(report.cut_out(shown, result)).save(buffer, "png", compress_level=1)
    write_atomically(out / f"cutouts/{name}.png", buffer.getvalue())
    numbered = report.numbered(shown, result)
    outputs.write_photo(out / f"clusters/{name}.jpg", numbered)
    return numbered
