"""The mapping from mask values to classes: applied to masks, printed, and stored with a run."""

import collections
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Int16

from jaxseg.config import DataConfig
from jaxseg.data.example import ANOMALY, IGNORE, KNOWN, Schema
from jaxseg.data.marks import Colour, Marks, key_text, list_keys, parse_key
from jaxseg.data.problems import FileError, abridged
from jaxseg.errors import UserError, unknown

_VERSION = 1
_SPECIAL = {IGNORE: "ignored", ANOMALY: "anomaly", KNOWN: "no anomaly"}


@dataclass(frozen=True)
class Reading:
    """How a run's masks were read, by which evaluation recognises others like them."""

    mask_encoding: str = "auto"
    mask_values: dict[str, str] = field(default_factory=dict)
    snap_to: tuple[str, ...] = ()
    stated_values: bool = False
    """Whether the format or a class list gave each class's value."""
    sizes: tuple[tuple[int, int], ...] = ()
    """The usual heights and widths of the training images."""

    def had_options(self, config: DataConfig) -> bool:
        return (config.mask_encoding, config.mask_values) == (self.mask_encoding, self.mask_values)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Reading":
        return cls(
            mask_encoding=stored["mask_encoding"],
            mask_values=stored["mask_values"],
            snap_to=tuple(stored["snap_to"]),
            stated_values=stored["stated_values"],
            sizes=tuple((height, width) for height, width in stored["sizes"]),
        )


@dataclass(frozen=True)
class LabelMap:
    classes: tuple[str, ...]
    """All the data's classes in id order, with those that are held out."""
    values: dict[int, int]
    """The place in `classes`, or IGNORE, ANOMALY or KNOWN, of each mask value's key."""
    colours: tuple[Colour, ...] = ()
    anomalies: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    named: bool = True
    """False when the class names were made up from the values."""
    drawn: bool = False
    """Whether labels are shapes with names, so that their values mean nothing elsewhere."""
    reading: Reading = Reading()

    @property
    def predicted(self) -> tuple[str, ...]:
        held_out = {*self.anomalies, *self.ignored}
        return tuple(name for name in self.classes if name not in held_out)

    @property
    def predicted_colours(self) -> tuple[Colour, ...]:
        colours = dict(zip(self.classes, self.colours, strict=False))
        return tuple(colours[name] for name in self.predicted) if colours else ()

    def holding_out(self, config: DataConfig) -> "LabelMap":
        """Adds the config's anomaly classes and ignored classes."""
        for option in ("anomaly_classes", "ignore_classes"):
            for name in getattr(config, option):
                if name not in self.classes:
                    raise unknown(f"class in data.{option}:", name, self.classes)
        return replace(
            self,
            anomalies=tuple(dict.fromkeys((*self.anomalies, *config.anomaly_classes))),
            ignored=tuple(dict.fromkeys((*self.ignored, *config.ignore_classes))),
        )

    def targets(
        self, classes: Collection[str] | None = None, other: int = IGNORE
    ) -> dict[int, int]:
        """The label of each mask value, as an id among `classes`: by default, those predicted."""
        ids = {name: i for i, name in enumerate(self.predicted if classes is None else classes)}
        ids |= dict.fromkeys(self.ignored, IGNORE) | dict.fromkeys(self.anomalies, ANOMALY)
        return {
            key: place if place < 0 else ids.get(self.classes[place], other)
            for key, place in self.values.items()
        }

    def with_ids(self) -> "LabelMap":
        """Gives the two labels of a set that marks only anomalies ids of their own."""
        if self.classes or not self.values:
            return self
        ids = {KNOWN: 0, ANOMALY: 1, IGNORE: IGNORE}
        values = {key: ids[place] for key, place in self.values.items()}
        return LabelMap(("known", "anomaly"), values, anomalies=("anomaly",))

    def describe(self, most: int = 40) -> str:
        def meaning(place: int) -> str:
            if place < 0:
                return _SPECIAL[place]
            name = self.classes[place]
            if name in self.anomalies:
                return f"{name} (anomaly)"
            return f"{name} (ignored)" if name in self.ignored else name

        keys = collections.defaultdict(list)
        for key, place in sorted(self.values.items()):
            keys[place].append(key_text(key))
        entries = [
            meaning(place) if self.drawn else f"{'/'.join(keys[place])} = {meaning(place)}"
            for place in sorted(keys, key=lambda place: (place in (IGNORE, ANOMALY), place))
            if place >= 0 or not self.drawn
        ]
        return abridged(entries, most)

    def to_json(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "classes": list(self.classes),
            "values": {key_text(key): place for key, place in sorted(self.values.items())},
            "anomalies": list(self.anomalies),
            "ignored": list(self.ignored),
            "named": self.named,
            "drawn": self.drawn,
            "reading": json.loads(json.dumps(asdict(self.reading))),  # Tuples become lists.
        }

    @classmethod
    def of(cls, schema: Schema) -> "LabelMap":
        """The mapping that a run stored. For an imported model, values are its class ids."""
        stored = schema.labels
        if "values" not in stored:
            ids = {255: IGNORE} | {index: index for index in range(len(schema.classes))}
            return cls(tuple(schema.classes), ids, named=False, drawn=True)
        if stored["version"] > _VERSION:
            raise UserError("This run's label mapping is from a later jaxseg. Upgrade to read it.")
        return cls(
            classes=tuple(stored["classes"]),
            values={parse_key(text): place for text, place in stored["values"].items()},
            anomalies=tuple(stored["anomalies"]),
            ignored=tuple(stored["ignored"]),
            named=stored["named"],
            drawn=stored["drawn"],
            reading=Reading.from_json(stored["reading"]),
        )


def to_labels(
    marks: Marks, targets: dict[int, int], file: str, valid: Bool[np.ndarray, "h w"] | None = None
) -> Int16[np.ndarray, "h w"]:
    """Looks each pixel up in `targets`. Negative values are ignored unless listed."""
    missing = np.iinfo(np.int16).min
    table = [targets.get(key, IGNORE if key < 0 else missing) for key in marks.keys.tolist()]
    labels = marks.paint(np.array(table, np.int16))
    if valid is not None:  # Whatever a mask holds where the image has no data is no label.
        np.copyto(labels, IGNORE, where=~valid)
    if labels.min() == missing:
        keys = np.unique(marks.keys[marks.indices[labels == missing]])
        raise FileError(file, unknown_labels(keys.tolist(), targets))
    return labels


def unknown_labels(keys: list[int], known: Collection[int]) -> str:
    first = min(keys)
    advice = f"Correct the mask, or pass --config.data.mask_values={key_text(first)}=ignore."
    if first == 0:
        advice += " If it is the background, write 0=background instead."
    elif len(keys) == 1 and 0 in known and first - 1 in known and first < 255:
        advice += " If the class list leaves out the background, add that as its first line."
    listed = list_keys(sorted(keys))
    return f"has unknown labels, outside the classes: {listed}. {advice}"
