"""What a data set holds, and what is wrong with it."""

import collections
from dataclasses import dataclass
from typing import Any

from jaxseg.config import DataConfig
from jaxseg.data import checks
from jaxseg.data.catalogue import SPLITS, UNSPLIT, Catalogue
from jaxseg.data.checks import Entry
from jaxseg.data.example import IGNORE
from jaxseg.data.formats import open_catalogue
from jaxseg.data.labels import LabelMap
from jaxseg.data.meaning import decide
from jaxseg.data.parallel import Hosts, in_threads
from jaxseg.data.problems import FileError, Problem
from jaxseg.data.splits import WHOLE_BLOCK, Block, ItemSplit, cut, size_of, spread, whole_of
from jaxseg.data.survey import Reader, Task, survey
from jaxseg.errors import UserError

_SAMPLES = 24


@dataclass(frozen=True)
class Inspection:
    format: str
    splits: dict[str, int]
    """The number of labelled images in each."""
    unlabelled: int
    sizes: dict[tuple[int, int], int]
    """The number of images of each height and width, most common first."""
    bands: tuple[str, ...]
    dtype: str | None
    labels: LabelMap | None
    """None if the masks' meaning is ambiguous. The first problem then says how to settle it."""
    classes: dict[str, int]
    """The pixels of each class, in id order."""
    ignored: int
    problems: list[Problem]
    samples: ItemSplit
    """Examples from all over the data set, with ids that count every class in `classes`."""

    @property
    def images(self) -> int:
        return sum(self.splits.values()) + self.unlabelled

    def to_json(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "images": self.images,
            "splits": self.splits,
            "unlabelled": self.unlabelled,
            "sizes": {f"{width}x{height}": count for (height, width), count in self.sizes.items()},
            "bands": len(self.bands),
            "band_names": list(self.bands),
            "dtype": self.dtype,
            "classes": self.classes,
            "ignored": self.ignored,
            "labels": self.labels and self.labels.describe(most=2**20),
            "problems": [problem._asdict() for problem in self.problems],
        }


def examine(catalogue: Catalogue, config: DataConfig) -> tuple[Reader, list[Entry]]:
    """Surveys every image, labelled or not, keeping none. Very large rasters are read in blocks."""
    listed = [(split, item) for split in (UNSPLIT, *SPLITS) for item in catalogue.items(split)]
    rasters = [item for _, item in listed if item.is_tiff]
    sizes = dict(zip(rasters, in_threads(size_of, rasters, "Measuring"), strict=True))
    plan = [
        (split, Task(part))
        for split, item in listed
        for part in cut(item, sizes.get(item, (0, 0)), WHOLE_BLOCK)
    ]
    reader, facts = survey(Reader.of(config), [task for _, task in plan], Hosts())
    return reader, [Entry(*planned, each) for planned, each in zip(plan, facts, strict=True)]


def inspect_data(config: DataConfig, source: Any = None) -> Inspection:
    catalogue = open_catalogue(config, source)
    if not catalogue.items() and not catalogue.problems:
        raise UserError(f"{config.path or 'The data'} {catalogue.why_unlabelled()}")
    reader, entries = examine(catalogue, config)
    labels, problems = _labels(catalogue, entries, config)
    counted = labels.with_ids() if labels else LabelMap((), {})
    shown, targets = counted.classes, counted.values
    kept, faults = checks.sound(entries, targets if labels else None)
    problems += [*catalogue.problems, *faults, *(each for _, each in checks.duplicates(kept))]
    counts = checks.count_labels(entries, targets)
    labelled = [entry for entry in kept if entry.facts.mask and labels]
    sizes = {whole_of(entry.task.item): entry for entry in entries if not entry.facts.problem}
    splits = {split: len(catalogue.labelled(split)) for split in (UNSPLIT, *SPLITS)}
    return Inspection(
        format=catalogue.format,
        splits={split: count for split, count in splits.items() if count},
        unlabelled=len(catalogue.unlabelled()),
        sizes=dict(collections.Counter(map(_whole_size, sizes.values())).most_common()),
        bands=reader.layout.bands,
        dtype=reader.layout.dtype,
        labels=labels,
        classes={name: counts[index] for index, name in enumerate(shown)},
        ignored=counts[IGNORE] if labels else 0,
        problems=problems,
        samples=checks.serve(spread(labelled, _SAMPLES), reader, targets),
    )


def _labels(
    catalogue: Catalogue, entries: list[Entry], config: DataConfig
) -> tuple[LabelMap | None, list[Problem]]:
    if not any(entry.facts.mask for entry in entries):
        if catalogue.labelled() or any(each.fatal for each in catalogue.problems):
            return LabelMap((), {}), []
        return LabelMap((), {}), [Problem(config.path or "data", catalogue.why_unlabelled())]
    try:
        return decide(checks.tally_of(entries), catalogue.classes, config).holding_out(config), []
    except FileError as error:
        return None, [error.problem]


def _whole_size(entry: Entry) -> tuple[int, int]:
    item = entry.task.item
    return size_of(item.whole) if isinstance(item, Block) else entry.facts.size
