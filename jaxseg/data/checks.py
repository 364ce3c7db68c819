"""What `inspect`, training, evaluation and `convert` all conclude from a survey."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxseg.data.example import ANOMALY, IGNORE
from jaxseg.data.labels import unknown_labels
from jaxseg.data.problems import Problem
from jaxseg.data.splits import Block, ItemSplit
from jaxseg.data.survey import Facts, Reader, Task
from jaxseg.data.tally import Tally


class Entry(NamedTuple):
    split: str
    task: Task
    facts: Facts

    @property
    def label_file(self) -> str:
        return self.task.item.label_file or self.task.item.file


def tally_of(entries: Iterable[Entry]) -> Tally:
    return Tally.of((entry.label_file, entry.facts.mask) for entry in entries if entry.facts.mask)


def unreadable(entries: Iterable[Entry]) -> list[Problem]:
    """The problems that show before the masks' meaning is known."""
    return list(dict.fromkeys(entry.facts.problem for entry in entries if entry.facts.problem))


def sound(
    entries: Sequence[Entry], targets: dict[int, int] | None
) -> tuple[list[Entry], list[Problem]]:
    """Parts the entries that can be used from the problems of the rest."""
    kept, problems = [], []
    for entry in entries:
        keys = entry.facts.mask.keys if entry.facts.mask and targets is not None else ()
        if entry.facts.problem:
            problems.append(entry.facts.problem)
        elif unknown := [key for key in keys if key >= 0 and key not in (targets or ())]:
            problems.append(Problem(entry.label_file, unknown_labels(unknown, targets or ())))
        elif not _is_empty_block(entry, targets):
            kept.append(entry)
    return kept, list(dict.fromkeys(problems))


def _is_empty_block(entry: Entry, targets: dict[int, int] | None) -> bool:
    if not isinstance(entry.task.item, Block) or entry.facts.mask is None or targets is None:
        return False
    return all(targets.get(key, IGNORE) == IGNORE for key in entry.facts.mask.keys)


def duplicates(entries: Sequence[Entry]) -> list[tuple[Entry, Problem]]:
    """The entries whose image is also in another split. Validation's copy is always among them."""
    first: dict[str, Entry] = {}
    found = []
    for entry in sorted(entries, key=lambda entry: entry.split == "validation"):
        original = first.setdefault(entry.facts.digest, entry)
        if original.split != entry.split:
            reason = (
                f"is a duplicate: the same image is in the {entry.split} split and, as "
                f"{original.task.item.file}, in the {original.split} split."
            )
            found.append((entry, Problem(entry.task.item.file, reason, fatal=False)))
    return found


def count_labels(entries: Iterable[Entry], targets: dict[int, int]) -> collections.Counter[int]:
    """The number of pixels with each label, at the size at which the entries are served."""
    counts: collections.Counter[int] = collections.Counter()
    for entry in entries:
        if mask := entry.facts.mask:
            for key, count in zip(mask.keys, mask.kept, strict=True):
                counts[targets.get(key, IGNORE)] += count
    return counts


def class_pixels(entries: Iterable[Entry], targets: dict[int, int], classes: int) -> np.ndarray:
    counts = count_labels(entries, targets)
    return np.array([counts[index] for index in range(classes)], np.int64)


def serve(entries: Sequence[Entry], reader: Reader, targets: dict[int, int]) -> ItemSplit:
    sizes = [entry.facts.size for entry in entries]
    has_anomalies = count_labels(entries, targets)[ANOMALY] > 0
    return ItemSplit([entry.task for entry in entries], reader, targets, sizes, has_anomalies)
