"""The split to score, with its labels turned into a run's classes."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from jaxseg.config import DataConfig
from jaxseg.data import checks
from jaxseg.data.cache import Cache
from jaxseg.data.catalogue import SPLITS, UNSPLIT, Catalogue, ClassList, Item
from jaxseg.data.checks import Entry
from jaxseg.data.example import ANOMALY, KNOWN, Schema
from jaxseg.data.formats import open_catalogue
from jaxseg.data.labels import LabelMap
from jaxseg.data.marks import key_text, parse_key
from jaxseg.data.meaning import decide, marks_only_anomalies
from jaxseg.data.parallel import Hosts, in_threads
from jaxseg.data.pixels import Layout
from jaxseg.data.problems import stop_or_warn
from jaxseg.data.splits import WHOLE_BLOCK, ItemSplit, cut, size_of, whole_of
from jaxseg.data.survey import Reader, Task, survey
from jaxseg.data.tally import Tally
from jaxseg.errors import UserError, unknown

logger = logging.getLogger(__name__)

_ANOMALY_SET = re.compile(r"anomal|obstacle|lost.?and.?found|fishyscapes|\bood\b", re.IGNORECASE)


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
    has_anomaly_maps: bool = False,
) -> EvaluationData:
    """Takes test, else validation, else every image whose digest is not in `trained_on`.

    With no schema, the classes are the data's own, and its bands and statistics are placeholders.
    """
    catalogue = open_catalogue(config, source)
    asked = {"val": "validation"}.get(split or "", split or config.split)
    name, items = _choose(catalogue, asked, config)
    exclude = frozenset(
        trained_on if name == "validation" or (asked, name) == ("auto", UNSPLIT) else ()
    )
    reader = Reader.of(config)
    if schema is not None:
        reader = replace(reader, layout=Layout(tuple(schema.bands), schema.dtype))
        if schema.resize is None:
            items = _cut(items, schema.block if exclude and name == UNSPLIT else WHOLE_BLOCK)
    reader, entries = _examine(name, items, reader, config, whole=bool(exclude))
    if schema is not None and (again := _as_the_run_read(reader, entries, schema, config)):
        reader, entries = _examine(name, items, again, config, whole=bool(exclude))
    files = {file for item in items for file in (item.file, item.label_file)}
    others = {file for item in catalogue.items() for file in (item.file, item.label_file)} - files
    # A fault in a split that is not being scored does not stand in the way.
    problems = [each for each in catalogue.problems if each.file not in others or name == UNSPLIT]
    if not config.skip_problems:
        stop_or_warn(
            [p for p in (*problems, *checks.sound(entries, None)[1]) if p.fatal], skip=False
        )

    # For two classes, or for masks alone, two values may well be those classes.
    is_unlike_classes = has_anomaly_maps if schema is None else len(schema.classes) > 2
    if is_unlike_classes and _is_named_anomaly_set(catalogue, checks.tally_of(entries), config):
        config = replace(config, mask_encoding="anomalies")
    if schema is None:
        tally = _tally_of_all_splits(catalogue, entries, reader)
        labels = decide(tally, catalogue.classes, config).holding_out(config)
        schema, targets = _placeholder_schema(labels), labels.targets()
    else:
        tally, sizes = checks.tally_of(entries), {entry.facts.size for entry in entries}
        if set(tally.keys) <= {0, 255}:  # Too few values to tell what they mean.
            tally = _tally_of_all_splits(catalogue, entries, reader)
        labels, targets = _match(catalogue, tally, sizes, schema, config)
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
    where = "" if asked in ("auto", UNSPLIT) else f" in a {asked} split"
    raise UserError(f"{config.path or 'The data'} has no labelled images{where}.")


def _cut(items: list[Item], block: int) -> list[Item]:
    sizes = in_threads(size_of, items, "Measuring")
    return [
        part for item, size in zip(items, sizes, strict=True) for part in cut(item, size, block)
    ]


def _examine(
    name: str, items: list[Item], reader: Reader, config: DataConfig, *, whole: bool
) -> tuple[Reader, list[Entry]]:
    """Reads only the masks, unless images are needed now to recognise or to skip them."""
    tasks = [Task(item) for item in items]
    if whole or config.skip_problems:
        reader, facts = survey(replace(reader, cache=Cache(config.cache_gb)), tasks, Hosts())
    else:
        facts = list(in_threads(reader.examine_mask, tasks, "Reading masks"))
    return reader, [Entry(name, *each) for each in zip(tasks, facts, strict=True)]


def _as_the_run_read(
    reader: Reader, entries: list[Entry], schema: Schema, config: DataConfig
) -> Reader | None:
    """A reader with the run's options for faulty masks, if these masks have the same fault."""
    reading, tally = LabelMap.of(schema).reading, checks.tally_of(entries)
    if reading.get("snap_to") and not config.snap_to and (tally.lossy_file or tally.blended_keys()):
        return replace(reader, snap_to=tuple(map(parse_key, reading["snap_to"])))
    if reading.get("by_colour") and config.mask_encoding == "auto" and tally.palette:
        return replace(reader, by_colour=True)
    return None


def _tally_of_all_splits(catalogue: Catalogue, entries: list[Entry], reader: Reader) -> Tally:
    """Training decides from every split's masks, so class ids agree with it only if this does."""
    if not catalogue.classes.values:
        seen = {whole_of(entry.task.item) for entry in entries}
        rest = [Task(item) for item in catalogue.labelled() if item not in seen]
        facts = in_threads(reader.examine_mask, rest, "Reading masks")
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


def _match(
    catalogue: Catalogue,
    tally: Tally,
    sizes: Collection[tuple[int, int]],
    schema: Schema,
    config: DataConfig,
) -> tuple[LabelMap, dict[int, int]]:
    """Uses the run's own mapping for data like its own, and class names for any other."""
    stored, stated = LabelMap.of(schema), catalogue.classes
    names = tuple(config.classes) or stated.names
    explicit = bool(config.mask_values) or config.mask_encoding not in ("auto", "colours")
    covered = stored.values.keys() >= set(tally.keys) and not tally.lossy_file
    if not (names or explicit or "train" in catalogue.splits):
        _refuse_anomaly_set(tally, sizes, stored, config, covered)
    # The run may have ignored 255, but beside nothing but 0 it is the second of two classes.
    binary = (
        len(stored.classes) == 2 and set(tally.keys) <= {0, 255} and stored.values.get(255) != 1
    )
    alike = names in ((), stored.classes, stored.classes[1:]) and not (stated.values or explicit)
    if alike and covered and not binary:
        labels = stored.holding_out(config)
        return labels, labels.targets(schema.classes)
    if not names and not marks_only_anomalies(tally, config):
        # With no names of its own, the data can only have the run's classes.
        same_values = (
            not stored.drawn and len(stored.classes) > 2 and config.mask_encoding == "auto"
        )
        colours = tuple(schema.colours) * (len(schema.colours) == len(stored.classes))
        stated = ClassList(stored.classes, stored.values if same_values else {}, colours)
    return _by_name(decide(tally, stated, config), stored, tally, schema, config)


def _by_name(
    labels: LabelMap, stored: LabelMap, tally: Tally, schema: Schema, config: DataConfig
) -> tuple[LabelMap, dict[int, int]]:
    own = [
        name
        for name in config.anomaly_classes
        if name not in stored.classes or name in labels.classes
    ]
    labels = labels.holding_out(replace(config, anomaly_classes=tuple(own)))
    spelling = {_plain(name): name for name in stored.classes} | {
        name: name for name in stored.classes
    }
    renamed = {
        name: spelling.get(name) or spelling.get(_plain(name), name) for name in labels.classes
    }
    if (
        not stored.named
        and len(labels.classes) == len(stored.classes)
        and not (set(renamed.values()) >= set(stored.classes))
    ):
        renamed = dict(zip(labels.classes, stored.classes, strict=True))
    labels = replace(
        labels,
        classes=tuple(renamed.values()),
        anomalies=(*stored.anomalies, *(renamed[name] for name in labels.anomalies)),
        ignored=(*stored.ignored, *(renamed[name] for name in labels.ignored)),
    )
    present = {
        labels.classes[place] for key in tally.keys if (place := labels.values.get(key, -1)) >= 0
    }
    foreign = sorted(present - {*schema.classes, *labels.anomalies, *labels.ignored})
    if present.isdisjoint(schema.classes) and foreign:
        if present.isdisjoint(labels.anomalies):
            raise UserError(
                f"No class of {config.path or 'the data'} ({', '.join(foreign[:8])}) is among the "
                f"run's ({', '.join(schema.classes[:12])}). Rename them with data.classes, "
                "or if masks mark only anomalies, pass --config.data.mask_encoding=anomalies."
            )
        return labels, labels.targets(schema.classes, other=KNOWN)
    if foreign:
        logger.warning(
            "The run has no class named %s, so those pixels are not scored. To score them as "
            "unknown objects, list them in --config.data.anomaly_classes.",
            ", ".join(foreign),
        )
    return labels, labels.targets(schema.classes)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _is_named_anomaly_set(catalogue: Catalogue, tally: Tally, config: DataConfig) -> bool:
    is_told = config.classes or catalogue.classes.names or config.mask_values
    is_open = not (is_told or config.mask_encoding != "auto" or "train" in catalogue.splits)
    return is_open and _second_value(tally) is not None and _is_named_so(config)


def _second_value(tally: Tally) -> int | None:
    """Of masks that hold only 0 and one other value, and perhaps 255 for what is ignored."""
    keys = [key for key in tally.keys if key != 255 or len(tally.keys) == 2]
    return keys[1] if len(keys) == 2 and keys[0] == 0 else None


def _is_named_so(config: DataConfig) -> bool:
    return bool(_ANOMALY_SET.search(str(config.path).rstrip("/").rpartition("/")[2]))


def _refuse_anomaly_set(
    tally: Tally,
    sizes: Collection[tuple[int, int]],
    stored: LabelMap,
    config: DataConfig,
    covered: bool,
) -> None:
    """Two values and no class names may be a folder that lacks classes, or a set of anomalies."""
    if (second := _second_value(tally)) is None:
        return
    same_size = any(tuple(size) in sizes for size in stored.reading.get("sizes", ()))
    named_so, count = _is_named_so(config), len(stored.classes)
    if covered and same_size and (count == 2 or (count <= 4 and not named_so)):
        return
    if count == 2 and not named_so and (covered or second in (1, 255)):
        return
    raise UserError(
        f"The masks of {config.path or 'the data'} hold only 0 and {key_text(second)}, and name "
        "no classes. If they mark anomalies, pass --config.data.mask_encoding=anomalies; if they "
        "are the run's class ids, pass --config.data.mask_encoding=ids."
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
