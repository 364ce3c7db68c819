"""From a data set as the user has it to checked, decoded splits that are ready to train on."""

import collections
import json
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash
from jaxtyping import Int

from jaxseg.config import DataConfig
from jaxseg.data import checks, folds
from jaxseg.data.cache import Cache
from jaxseg.data.catalogue import UNSPLIT, Catalogue, Item
from jaxseg.data.checks import Entry
from jaxseg.data.example import Schema, Split
from jaxseg.data.formats import open_catalogue
from jaxseg.data.labels import LabelMap, Reading
from jaxseg.data.meaning import decide
from jaxseg.data.parallel import Hosts
from jaxseg.data.pixels import Header, describe_bands
from jaxseg.data.problems import Problem, abridged, stop_if_fatal, stop_or_warn
from jaxseg.data.resizing import choose_resize
from jaxseg.data.splits import WHOLE_BLOCK, ItemSplit, cut, header_of, spread, whole_of
from jaxseg.data.survey import Facts, Reader, Task, pooled_moments, survey
from jaxseg.errors import UserError

logger = logging.getLogger(__name__)

BLOCK = 1024
_HEADERS_SAMPLED = 512
_ENOUGH_IMAGES = 5
"""With fewer images than this, validation takes blocks of them rather than whole ones."""


@dataclass(frozen=True)
class TrainingData:
    schema: Schema
    train: Split
    """At the working resolution."""
    validation: Split
    """At label size. Empty only when nothing can be spared."""
    test: ItemSplit | None
    unlabelled: ItemSplit | None
    class_pixels: Int[np.ndarray, " classes"]
    fingerprint: str
    """Changes with the training and validation images and labels, and with nothing else."""
    trained_on: list[str]
    """Digests of the training images, by which evaluation later leaves them out."""


def prepare_training(
    config: DataConfig,
    *,
    longest_side: int,
    source: Any = None,
    share: tuple[int, int] = (0, 1),
    gather: Callable[[bytes], list[bytes]] | None = None,
    trained_on: Collection[str] = (),
) -> TrainingData:
    """Checks every labelled file, decoding each once, and keeps the result for all epochs.

    `longest_side` caps an automatic working resolution. `source` takes the place of `config.path`:
    a pair of arrays, a sequence of pairs, or a dict of those by split. With several hosts, each
    reads its `share` (index, count) of the files, and `gather` exchanges what they found.
    `trained_on` has the digests of a finished run's training images, to keep out of validation.
    """
    if isinstance(source, TrainingData):  # Workflows read once, and train on several parts.
        return source
    if not 0 <= config.validation_share < 1:
        raise UserError(f"data.validation_share is {config.validation_share}; use 0 to below 1.")
    hosts = Hosts(*share, gather)
    catalogue = open_catalogue(config, source)
    stop_if_fatal(catalogue.problems, skip=config.skip_problems)
    plan, resize, block = _plan(catalogue, config, longest_side, hosts)
    reader = Reader.of(config, Cache(config.cache_gb))
    reader, facts = survey(reader, [task for _, task in plan], hosts)
    entries = [Entry(*planned, each) for planned, each in zip(plan, facts, strict=True)]
    stop_if_fatal(checks.unreadable(entries), skip=config.skip_problems)

    labels = decide(checks.tally_of(entries), catalogue.classes, config).holding_out(config)
    targets = labels.targets()
    entries, problems = checks.sound(entries, targets)
    train, validation, test, repeated = _without_duplicates(entries)
    stop_or_warn([*catalogue.problems, *problems, *repeated], skip=config.skip_problems)
    pixels = checks.class_pixels(train, targets, len(labels.predicted))
    _check_trainable(labels, pixels, config)
    if not validation:
        train, validation = _spare(train, reader, config, hosts)
        pixels = checks.class_pixels(train, targets, len(labels.predicted))
    if any(entry.facts.digest in trained_on for entry in validation):  # It was split another way.
        unseen = [it.task.item for it in (*train, *validation) if it.facts.digest not in trained_on]
        validation = _as_validation(unseen, reader, hosts) or validation

    labels = replace(labels, reading=_reading(train, catalogue, config))
    schema = _schema(train, labels, reader, resize, block)
    _log(catalogue, schema, labels, train, validation, test)
    unlabelled = [Task(item) for item in catalogue.unlabelled()]
    return TrainingData(
        schema=schema,
        train=checks.serve(train, reader, targets),
        validation=checks.serve(validation, reader, targets),
        test=checks.serve(test, reader, targets) if test else None,
        unlabelled=ItemSplit(unlabelled, replace(reader, cache=None)) if unlabelled else None,
        class_pixels=pixels,
        fingerprint=_fingerprint(train, validation, labels),
        trained_on=sorted({entry.facts.digest for entry in train}),
    )


def _plan(
    catalogue: Catalogue, config: DataConfig, longest_side: int, hosts: Hosts
) -> tuple[list[tuple[str, Task]], int | None, int]:
    """Chooses the working resolution, the blocks and the validation images from headers alone."""
    train, validation, test = _training_splits(catalogue, config)
    if config.fold is not None:
        validation, test = [], []
    sample = spread(train, _HEADERS_SAMPLED)
    headers = dict(zip(sample, _headers(sample, hosts), strict=True))
    resize = choose_resize(config, [each for each in headers.values() if each], longest_side)
    block = BLOCK
    if resize is None:
        longest = max((max(each.size) for each in headers.values() if each), default=0)
        if len(train) == 1 and not validation and config.validation_share:
            block = min(BLOCK, max(64, -(-longest // 4)))
        # A record's header costs a whole read, so records are measured only if some are large.
        rest = [*train, *validation, *test]
        rest = [item for item in rest if item not in headers and (item.paths or longest > BLOCK)]
        headers |= zip(rest, _headers(rest, hosts), strict=True)

    def blocks(items: list[Item], side: int) -> list[Item]:
        if resize is not None:
            return items
        sizes = (header.size if (header := headers.get(item)) else (0, 0) for item in items)
        return [
            part for item, size in zip(items, sizes, strict=True) for part in cut(item, size, side)
        ]

    validation, test = blocks(validation, WHOLE_BLOCK), blocks(test, WHOLE_BLOCK)
    if not validation:
        train = train if len(train) >= _ENOUGH_IMAGES else blocks(train, block)
        aside = folds.validation_indices(train, config, config.split_seed)
        validation = blocks([train[index] for index in sorted(aside)], block)
        train = [item for index, item in enumerate(train) if index not in aside]
    plan = [("train", Task(item, resize)) for item in blocks(train, block)]
    plan += [("validation", Task(item)) for item in validation]
    return plan + [("test", Task(item)) for item in test], resize, block


def _training_splits(catalogue: Catalogue, config: DataConfig) -> list[list[Item]]:
    splits = [
        catalogue.labelled(UNSPLIT, "train"),
        *map(catalogue.labelled, ("validation", "test")),
    ]
    if splits[0]:
        return splits
    where = config.path or "The data"
    if not any(splits):
        stop_or_warn(catalogue.problems, skip=True)
        raise UserError(f"{where} {catalogue.why_unlabelled()}")
    if all(splits[1:]):
        raise UserError(f"{where} has validation and test splits, but no labelled train split.")
    logger.warning(
        "%s has no train split. Training uses its only split, which is then no test.", where
    )
    return [splits[1] or splits[2], [], []]


def _headers(items: Sequence[Item], hosts: Hosts) -> list[Header | None]:
    def revive(fields: list[Any] | None) -> Header | None:
        return Header(tuple(fields[0]), *fields[1:]) if fields else None

    return hosts.map(header_of, items, "Measuring", revive)


def _without_duplicates(
    entries: Sequence[Entry],
) -> tuple[list[Entry], list[Entry], list[Entry], list[Problem]]:
    repeated = checks.duplicates(entries)
    dropped = {id(entry) for entry, _ in repeated if entry.split == "validation"}
    train, validation, test = (
        [entry for entry in entries if entry.split == split and id(entry) not in dropped]
        for split in ("train", "validation", "test")
    )
    problems = [
        problem._replace(reason=f"{problem.reason} Left out of validation.")
        if id(entry) in dropped
        else problem
        for entry, problem in repeated
    ]
    return train, validation, test, problems


def _spare(
    train: list[Entry], reader: Reader, config: DataConfig, hosts: Hosts
) -> tuple[list[Entry], list[Entry]]:
    """Sets images aside after all, when those meant for validation were of no use."""
    distinct = list({entry.facts.digest: entry for entry in train}.values())
    items = [entry.task.item for entry in distinct]
    aside = folds.validation_indices(items, config, config.split_seed)
    validation = _as_validation([items[index] for index in sorted(aside)], reader, hosts)
    digests = {entry.facts.digest for entry in validation}
    return [entry for entry in train if entry.facts.digest not in digests], validation


def _as_validation(items: Sequence[Item], reader: Reader, hosts: Hosts) -> list[Entry]:
    tasks = [Task(item) for item in items]
    facts = hosts.map(reader.examine, tasks, "Reading", Facts.revive)
    return [Entry("validation", *each) for each in zip(tasks, facts, strict=True)]


def _check_trainable(labels: LabelMap, pixels: np.ndarray, config: DataConfig) -> None:
    where = config.path or "the data"
    if len(labels.predicted) < 2:
        raise UserError(
            f"Training needs two classes or more, but {where} has: {labels.describe()}."
        )
    if not pixels.any():
        raise UserError(
            f"No training pixel of {where} has a class. Masks hold: {labels.describe()}."
        )
    if absent := [name for name, count in zip(labels.predicted, pixels, strict=True) if not count]:
        logger.warning("No training image shows: %s.", abridged(absent, 8))


def _reading(train: Sequence[Entry], catalogue: Catalogue, config: DataConfig) -> Reading:
    sizes = collections.Counter(entry.facts.size for entry in train).most_common(8)
    return Reading(
        mask_encoding=config.mask_encoding,
        mask_values=config.mask_values,
        snap_to=config.snap_to,
        stated_values=bool(catalogue.classes.values),
        sizes=tuple(size for size, _ in sizes),
    )


def _schema(
    train: Sequence[Entry], labels: LabelMap, reader: Reader, resize: int | None, block: int
) -> Schema:
    mean, std = pooled_moments([entry.facts for entry in train])
    return Schema(
        classes=labels.predicted,
        bands=reader.layout.bands,
        dtype=str(reader.layout.dtype),
        mean=mean,
        std=std,
        resize=resize,
        colours=labels.predicted_colours,
        labels=labels.to_json(),
        block=block,
    )


def _fingerprint(train: Sequence[Entry], validation: Sequence[Entry], labels: LabelMap) -> str:
    masked = [(entry, mask) for entry in (*train, *validation) if (mask := entry.facts.mask)]
    content = [[entry.split, entry.facts.digest, mask.digest] for entry, mask in masked]
    used = sorted({key for _, mask in masked for key in mask.keys})
    meaning = [labels.classes, [labels.values.get(key) for key in used]]
    return xxhash.xxh3_128_hexdigest(json.dumps([content, meaning]).encode())


def _log(catalogue: Catalogue, schema: Schema, labels: LabelMap, *splits: Sequence[Entry]) -> None:
    train, validation, test = (len(split) for split in splits)
    cut_up = any(whole_of(entry.task.item) is not entry.task.item for entry in splits[0])
    logger.info(
        "Data (%s): %d training, %d validation and %d test %s; %s; %s.",
        *(catalogue.format, train, validation, test, "blocks" if cut_up else "images"),
        describe_bands(schema.bands, schema.dtype),
        f"longer side scaled to {schema.resize}" if schema.resize else "pixels kept",
    )
    logger.info("Labels: %s.", labels.describe())
