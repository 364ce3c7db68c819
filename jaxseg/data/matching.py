"""What the masks of a data set that is being scored mean in terms of a run's classes."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import ClassList
from jaxseg.data.example import IGNORE, KNOWN, Schema
from jaxseg.data.formats.shapes import is_background
from jaxseg.data.labels import LabelMap
from jaxseg.data.marks import key_text
from jaxseg.data.meaning import decide, marks_only_anomalies
from jaxseg.data.tally import Tally
from jaxseg.errors import UserError

logger = logging.getLogger(__name__)

_FEW_CLASSES = 4
"""A folder may well show only two of this many classes. Two of more is suspicious."""


def match(
    stated: ClassList,
    tally: Tally,
    sizes: Collection[tuple[int, int]],
    schema: Schema,
    config: DataConfig,
) -> tuple[LabelMap, dict[int, int]]:
    """Returns the mapping, and each mask value's label. `sizes` are those of the data's images.

    Masks like the run's own take its stored mapping. Any others are matched by class name.
    """
    stored = LabelMap.of(schema)
    names = tuple(config.classes) or stated.names
    has_options = bool(config.mask_values) or config.mask_encoding not in ("auto", "colours")
    if not (names or has_options):
        _refuse_anomaly_set(tally, sizes, stored, config)
    has_own_options = has_options and not stored.reading.had_options(config)
    if not has_own_options and _is_like(stored, stated, names, tally):
        labels = stored.holding_out(config)
        return labels, labels.targets(schema.classes)
    if not names and not marks_only_anomalies(tally, config):
        stated = _classes_of_the_run(stored, schema, config)
    labels = _renamed(decide(tally, stated, config), stored, config)
    return labels, labels.targets(schema.classes, _label_of_foreign(labels, tally, schema, config))


def _is_like(stored: LabelMap, stated: ClassList, names: tuple[str, ...], tally: Tally) -> bool:
    if stated.values or not _covers(stored, tally):
        return False
    # The run may have ignored 255, but beside nothing but 0 it is the second of two classes.
    if len(stored.classes) == 2 and set(tally.keys) <= {0, 255} and stored.values.get(255) != 1:
        return False
    if stated.names and stored.reading.stated_values:
        return False  # Such as Cityscapes' train ids, for a run that read its label ids.
    return names in ((), stored.classes, stored.classes[1:])


def _covers(stored: LabelMap, tally: Tally) -> bool:
    return stored.values.keys() >= set(tally.keys) and not tally.lossy_file


def _refuse_anomaly_set(
    tally: Tally, sizes: Collection[tuple[int, int]], stored: LabelMap, config: DataConfig
) -> None:
    """Two values and no class names may be a folder that lacks classes, or a set of anomalies."""
    if (second := tally.second_value) is None:
        return
    if len(stored.classes) == 2:
        are_classes = _covers(stored, tally) or second in (1, 255)
    else:
        same_camera = any(size in sizes for size in stored.reading.sizes)
        are_classes = _covers(stored, tally) and same_camera and len(stored.classes) <= _FEW_CLASSES
    if not are_classes:
        as_classes = "binary" if len(stored.classes) == 2 else "ids"
        raise UserError(
            f"The masks of {config.path or 'the data'} hold only 0 and {key_text(second)}, and "
            "name no classes. If they mark anomalies, pass --config.data.mask_encoding=anomalies; "
            f"if they are the run's classes, pass --config.data.mask_encoding={as_classes}."
        )


def _classes_of_the_run(stored: LabelMap, schema: Schema, config: DataConfig) -> ClassList:
    """With no names of its own, the data can only have the run's classes."""
    same_values = config.mask_encoding == "auto" and not stored.drawn and len(stored.classes) > 2
    colours = tuple(schema.colours) if len(schema.colours) == len(stored.classes) else ()
    return ClassList(stored.classes, stored.values if same_values else {}, colours)


def _renamed(labels: LabelMap, stored: LabelMap, config: DataConfig) -> LabelMap:
    """The data's classes as the run spells them, holding out what either holds out."""
    classes = _as_the_run_names(labels.classes, stored)
    # The config may name a class as either spells it, or one that only the run has.
    known = {name: name for name in stored.classes}
    known |= zip(labels.classes, classes, strict=True)
    held_out = replace(labels, classes=tuple(known)).holding_out(config)
    return replace(
        labels,
        classes=classes,
        anomalies=(*stored.anomalies, *(known[name] for name in held_out.anomalies)),
        ignored=(*stored.ignored, *(known[name] for name in held_out.ignored)),
    )


def _as_the_run_names(names: tuple[str, ...], stored: LabelMap) -> tuple[str, ...]:
    spelling = {_plain(name): name for name in stored.classes}
    names = tuple(
        name if name in stored.classes else spelling.get(_plain(name), name) for name in names
    )
    lacking, same_count = set(stored.classes) - set(names), len(names) == len(stored.classes)
    if lacking and same_count and not stored.named:
        return stored.classes
    # What is not drawn of (clear, cloud) is clear, but what is not road need not be sky.
    first = stored.classes[0]
    if lacking == {first} and names and names[0] not in stored.classes:
        is_rest = is_background(names[0]) or (same_count and is_background(first))
        return (first, *names[1:]) if is_rest else names
    return names


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _label_of_foreign(labels: LabelMap, tally: Tally, schema: Schema, config: DataConfig) -> int:
    """The label of the data's classes that the run lacks."""
    places = {labels.values.get(key, IGNORE) for key in tally.keys}
    present = {labels.classes[place] for place in places if place >= 0}
    foreign = sorted(present - {*schema.classes, *labels.anomalies, *labels.ignored})
    if not foreign:
        return IGNORE
    if not present.isdisjoint(schema.classes):
        logger.warning(
            "The run has no class named %s, so those pixels are not scored. To score them as "
            "unknown objects, list them in --config.data.anomaly_classes.",
            ", ".join(foreign),
        )
        return IGNORE
    if not present.isdisjoint(labels.anomalies):
        return KNOWN
    raise UserError(
        f"No class of {config.path or 'the data'} ({', '.join(foreign[:8])}) is among the "
        f"run's ({', '.join(schema.classes[:12])}). Rename them with data.classes, "
        "or if masks mark only anomalies, pass --config.data.mask_encoding=anomalies."
    )
