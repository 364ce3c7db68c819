"""The split to score, with its labels turned into a run's classes."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from jaxseg.config import DataConfig
from jaxseg.data import checks
from jaxseg.data.cache import Cache
from jaxseg.data.catalogue import SPLITS, UNSPLIT, Catalogue, Item
from jaxseg.data.checks import Entry
from jaxseg.data.example import ANOMALY, Schema
from jaxseg.data.formats import open_catalogue
from jaxseg.data.labels import LabelMap
from jaxseg.data.marks import parse_key
from jaxseg.data.matching import match
from jaxseg.data.meaning import decide
from jaxseg.data.parallel import Hosts, in_threads
from jaxseg.data.pixels import Layout
from jaxseg.data.problems import Problem, stop_if_fatal, stop_or_warn
from jaxseg.data.splits import WHOLE_BLOCK, ItemSplit, cut, size_of, spread, whole_of
from jaxseg.data.survey import Reader, Task, survey
from jaxseg.data.tally import Tally
from jaxseg.errors import UserError, unknown

logger = logging.getLogger(__name__)

_OTHERS_SAMPLED = 256


@dataclass(frozen=True)
class EvaluationData:
    schema: Schema
    split_name: str
    examples: ItemSplit
    """At label size."""
    has_anomalies: bool
    has_classes: bool
    """False for a set that marks only anomalies."""


def open_for_evaluation(
    config: DataConfig,
    schema: Schema | None,
    *,
    trained_on: Collection[str] = (),
    split: str | None = None,
    source: Any = None,
) -> EvaluationData:
    """Takes test, else validation, else every image whose digest is not in `trained_on`.

    With no schema, the classes are the data's own, and its bands and statistics are placeholders.
    """
    catalogue = open_catalogue(config, source)
    asked = {"val": "validation"}.get(split or "", split or config.split)
    name, items = _choose(catalogue, asked, config)
    must_be_new = name == "validation" or (asked, name) == ("auto", UNSPLIT)
    must_be_new |= name == "test" and catalogue.has_loose_lists
    exclude = frozenset(trained_on if must_be_new else ())
    reader = Reader.of(config)
    if schema is not None:
        reader = replace(reader, layout=Layout(tuple(schema.bands), schema.dtype))
        if schema.resize is None:
            items = _cut(items, schema.block if exclude and name == UNSPLIT else WHOLE_BLOCK)
    reader, entries = _examine(name, items, reader, config, whole=bool(exclude))
    if schema is not None and (again := _as_the_run_read(reader, entries, schema, config)):
        reader, entries = _examine(name, items, again, config, whole=bool(exclude))
    problems = _problems_of(catalogue, items)
    stop_if_fatal([*problems, *checks.unreadable(entries)], skip=config.skip_problems)

    tally = checks.tally_of(entries)
    if schema is None:
        tally = _tally_of_all_splits(catalogue, entries, reader)
        labels = decide(tally, catalogue.classes, config).holding_out(config)
        schema, targets = _placeholder_schema(labels), labels.targets()
    else:
        # So few values leave their meaning open, which the other splits may settle.
        if set(tally.keys) <= {0, 255} or (tally.second_value and len(schema.classes) > 2):
            tally = _tally_of_all_splits(catalogue, entries, reader, most=_OTHERS_SAMPLED)
        sizes = {entry.facts.size for entry in entries}
        labels, targets = match(catalogue.classes, tally, sizes, schema, config)
    entries, faults = checks.sound(entries, targets)
    stop_or_warn([*problems, *faults], skip=config.skip_problems)
    entries = _unseen(entries, exclude, name, config)
    logger.info("Labels: %s.", labels.describe())
    counts = +checks.count_labels(entries, targets)
    examples = checks.serve(entries, reader, targets)
    return EvaluationData(schema, name, examples, ANOMALY in counts, max(counts, default=-1) >= 0)


def _choose(catalogue: Catalogue, asked: str, config: DataConfig) -> tuple[str, list[Item]]:
    if asked not in ("auto", UNSPLIT, *SPLITS):
        raise unknown("split", asked, ("auto", UNSPLIT, *SPLITS))
    for name in ("test", "validation", UNSPLIT) if asked == "auto" else (asked,):
        chosen = {UNSPLIT: (), "train": (UNSPLIT, "train")}.get(name, (name,))
        if items := catalogue.labelled(*chosen):
            return name, items
    stop_or_warn(catalogue.problems, skip=False)
    if catalogue.labelled():
        raise UserError(f"{config.path or 'The data'} has no labelled images in a {asked} split.")
    raise UserError(f"{config.path or 'The data'} {catalogue.why_unlabelled()}")


def _problems_of(catalogue: Catalogue, items: list[Item]) -> list[Problem]:
    """A fault in a split that is not being scored does not stand in the way."""
    scored = set(map(whole_of, items))
    splits = [each for each in catalogue.splits.values() if scored.isdisjoint(each)]
    others = {file for split in splits for item in split for file in (item.file, item.label_file)}
    others -= {file for item in scored for file in (item.file, item.label_file)}
    return [problem for problem in catalogue.problems if problem.file not in others]


def _cut(items: list[Item], block: int) -> list[Item]:
    sizes = in_threads(size_of, items, "Measuring")
    return [
        part for item, size in zip(items, sizes, strict=True) for part in cut(item, size, block)
    ]


def _examine(
    name: str, items: list[Item], reader: Reader, config: DataConfig, *, whole: bool
) -> tuple[Reader, list[Entry]]:
    """Reads only the masks, unless images are needed now: to recognise or skip, or for no-data."""
    tasks = [Task(item) for item in items]
    if whole or config.skip_problems or any(item.may_lack_data for item in items):
        reader, facts = survey(replace(reader, cache=Cache(config.cache_gb)), tasks, Hosts())
    else:
        facts = list(in_threads(reader.examine_mask, tasks, "Reading masks"))
    return reader, [Entry(name, *each) for each in zip(tasks, facts, strict=True)]


def _as_the_run_read(
    reader: Reader, entries: list[Entry], schema: Schema, config: DataConfig
) -> Reader | None:
    """A reader with the run's options for faulty masks, if these masks have the same fault."""
    reading, tally = LabelMap.of(schema).reading, checks.tally_of(entries)
    if reading.snap_to and not config.snap_to and (tally.lossy_file or tally.blended_keys()):
        return replace(reader, snap_to=tuple(map(parse_key, reading.snap_to)))
    if reading.mask_encoding == "colours" and config.mask_encoding == "auto" and tally.palette:
        return replace(reader, by_colour=True)
    return None


def _tally_of_all_splits(
    catalogue: Catalogue, entries: list[Entry], reader: Reader, most: int | None = None
) -> Tally:
    """Training decides from every split's masks, so class ids agree with it only if this does."""
    if not catalogue.classes.values:
        seen = {whole_of(entry.task.item) for entry in entries}
        rest = [Task(item) for item in catalogue.labelled() if item not in seen]
        rest = spread(rest, most) if most else rest
        facts = in_threads(replace(reader, cache=None).examine_mask, rest, "Reading masks")
        entries = entries + [Entry("", *each) for each in zip(rest, facts, strict=True)]
    return checks.tally_of(entries)


def _placeholder_schema(labels: LabelMap) -> Schema:
    return Schema(
        classes=labels.predicted,
        mean=(0.0,) * 3,
        std=(1.0,) * 3,
        colours=labels.predicted_colours,
        labels=labels.to_json(),
    )


def _unseen(
    entries: list[Entry], trained_on: frozenset[str], name: str, config: DataConfig
) -> list[Entry]:
    unseen = [entry for entry in entries if entry.facts.digest not in trained_on]
    where = config.path or "the data"
    if not entries:
        raise UserError(f"No image of {where} can be scored. `jaxseg inspect` says why.")
    if not unseen:
        raise UserError(
            f"The run trained on every {'' if name == UNSPLIT else name + ' '}image of {where}. "
            "To score it on training images, pass --config.data.split=all."
        )
    if len(unseen) < len(entries):
        logger.info("Left out %d images that the run trained on.", len(entries) - len(unseen))
    return unseen
