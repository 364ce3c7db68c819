"""Decides, once for a whole data set, what its mask values mean, or says why it cannot."""

import collections
from collections.abc import Sequence
from dataclasses import replace

from jaxseg.config import DataConfig
from jaxseg.data import standard_classes
from jaxseg.data.catalogue import ClassList
from jaxseg.data.example import ANOMALY, IGNORE, KNOWN
from jaxseg.data.labels import LabelMap
from jaxseg.data.marks import COLOUR, colour_keys, colour_of, key_text, list_keys, parse_key
from jaxseg.data.problems import MAX_CLASSES, FileError
from jaxseg.data.tally import Tally
from jaxseg.errors import UserError

_OPTION = "--config.data."


def decide(tally: Tally, stated: ClassList, config: DataConfig) -> LabelMap:
    """Raises a `FileError` that names the option to pass, where the meaning is ambiguous."""
    # The readers of shapes have applied the options that name classes already.
    given_values = {} if stated.drawn else config.mask_values
    explicit = {parse_key(text): name for text, name in given_values.items()}
    keys = [key for key in tally.keys if key not in explicit]
    if marks_only_anomalies(tally, config):
        ignored = {key: IGNORE for key, name in explicit.items() if name == "ignore"}
        return LabelMap(
            (), _anomaly_values([key for key in tally.keys if key not in ignored]) | ignored
        )
    if stated.drawn:
        labels = _stated(stated, keys)
    else:
        if config.classes:
            same_count = len(config.classes) == len(stated.names)
            stated = replace(stated if same_count else ClassList(), names=tuple(config.classes))
        given = tuple(dict.fromkeys(name for name in explicit.values() if name != "ignore"))
        if explicit and not stated.names and not keys:
            labels = LabelMap(given, {})
        elif given and not stated.names and keys == [0]:
            labels = LabelMap(("background",), {0: 0})
        else:
            labels = _infer(tally, keys, stated, config.mask_encoding)
    labels = _with_explicit(labels, explicit)
    if len(set(labels.classes)) < len(labels.classes):
        twice = collections.Counter(labels.classes).most_common(1)[0][0]
        raise UserError(f"The class name {twice!r} is given twice. Each class needs its own.")
    if len(labels.classes) > MAX_CLASSES:
        raise UserError(
            f"The data has {len(labels.classes):,} classes; the limit is {MAX_CLASSES:,}."
        )
    return labels


def marks_only_anomalies(tally: Tally, config: DataConfig) -> bool:
    others = {key_text(key) for key in tally.keys} - config.mask_values.keys() - {"0", "255"}
    by_value = {*config.mask_values.values()} - {"ignore"} == {"anomaly"} and not others
    return by_value or config.mask_encoding == "anomalies"


def _infer(tally: Tally, keys: list[int], stated: ClassList, encoding: str) -> LabelMap:
    names = stated.names
    if tally.lossy_file or encoding not in ("ids", "distinct"):
        _refuse_blended(tally, keys, stated)
    if encoding == "binary":
        return _two_classes(names, {key: int(key != 0) for key in [0, *keys]})
    if encoding == "ids":
        return _ids(keys, stated, tally)
    if encoding == "distinct":
        return _in_order(keys, names, tally)
    if tally.palette_clash:
        raise FileError(
            tally.palette_clash,
            f"colours a palette index unlike other masks. Pass {_OPTION}mask_encoding="
            "colours if the colours tell the classes, or =ids if the indices do.",
        )
    coloured = encoding == "colours" or any(key >= COLOUR for key in keys)
    if stated.values and not coloured:
        return _stated(stated, keys)
    if coloured:
        return _colours(keys, stated, tally)
    void = _void(tally, keys, len(names))
    labels = _numbers([key for key in keys if key not in void], stated, tally)
    return replace(labels, values=labels.values | dict.fromkeys(void, IGNORE))


def _void(tally: Tally, keys: list[int], named: int) -> set[int]:
    """No-data values, unless the class list or a lack of other values shows them to be classes."""
    void = tally.no_data & set(keys)
    others = len(keys) - len(void)
    return {key for key in void if others >= 2 and not (key < named and max(keys) < named)}


def _numbers(keys: list[int], stated: ClassList, tally: Tally) -> LabelMap:
    """Masks of plain numbers, whose highest possible one may be a class or may mean ignore."""
    top = 65535 if 65535 in keys else 255
    small = [key for key in keys if key != top]
    labels = _listed_greys(keys, stated)
    if len(stated.names) <= 2:
        labels = labels or _binary(small, top, top in keys, stated.names, tally)
    if stated.names:
        labels = labels or _by_place_in_list(keys, small, top, stated, tally)
    if labels:
        return labels
    largest = max(small, default=0)
    far_apart = largest >= 32 and 4 * len(small) < largest < 255
    if top in keys and (far_apart or _are_strays(small, top, tally)):
        example = ",".join(f"{key}={'ignore' if key == top else 'NAME'}" for key in keys[:8])
        raise FileError(
            tally.first_file[largest],
            f"masks hold {list_keys(keys)}, which is ambiguous: {top} may be a class or mean "
            f"ignore. Pass {_OPTION}mask_encoding=distinct to make each a class, or "
            f"{_OPTION}mask_values={example}.",
        )
    few_gaps = 0 in small and len(small) > 2 and largest < 2 * len(small)
    if not stated.names and (largest <= 1 or few_gaps):
        return _ids(keys, stated, tally)
    labels = _in_order(keys if largest > top else small, stated.names, tally)
    return replace(labels, values={top: IGNORE} | labels.values)


def _are_strays(small: list[int], top: int, tally: Tally) -> bool:
    """A stray value in a few 0/255 masks must not turn their second class into "ignore"."""
    return 1 not in small and 2 * sum(tally.files[key] for key in small if key) < tally.files[top]


def _binary(
    small: list[int], top: int, has_top: bool, names: tuple[str, ...], tally: Tally
) -> LabelMap | None:
    if has_top and (small in ([], [0]) or (names and _are_strays(small, top, tally))):
        return _two_classes(names, {0: 0, top: 1})
    if has_top and top == 255 and small == [0, 1] and not tally.one_beside_255:
        raise FileError(
            tally.first_file[255],
            f"uses 255 where other masks use 1. Pass {_OPTION}mask_encoding=binary if both mean "
            "the object, or =ids if 255 means ignore.",
        )
    if len(names) == 1 and len(small) <= 2 and 0 in small:  # The list names only the object.
        return _two_classes(names, {top: IGNORE, 0: 0, max(small[-1], 1): 1})
    return None


def _by_place_in_list(
    keys: list[int], small: list[int], top: int, stated: ClassList, tally: Tally
) -> LabelMap | None:
    """None if the values fit the list only once `top` is left out."""
    count, largest = len(stated.names), max(small, default=0)
    if largest == count and 0 not in small:
        from_one = {top: IGNORE} | {index + 1: index for index in range(count)}
        return LabelMap(stated.names, from_one, stated.colours)
    within = sum(key < count for key in small)
    if largest < count or within > 1 or count not in (len(keys), len(small)):
        return _ids(keys, stated, tally)  # Any values past the list are unknown labels.
    return _in_order(keys, stated.names, tally) if len(keys) == count else None


def _listed_greys(keys: list[int], stated: ClassList) -> LabelMap | None:
    """Grey masks read by a class list's colours, if those are all grey or ids do not fit."""
    listed = {key: place for place, key in enumerate(colour_keys(stated.colours).tolist())}
    if not listed or not set(keys) <= listed.keys():
        return None
    if max(listed) < COLOUR or max(keys, default=0) >= len(stated.names):
        return LabelMap(stated.names, listed, stated.colours)
    return None


def _ids(keys: list[int], stated: ClassList, tally: Tally) -> LabelMap:
    real = [key for key in keys if key not in (255, 65535) and key < COLOUR]
    count = len(stated.names) or max([*real, 1]) + 1
    if count > MAX_CLASSES and not stated.names:
        raise FileError(
            tally.first_file[count - 1], f"has the id {count - 1}; the limit is {MAX_CLASSES - 1}."
        )
    void = {key: IGNORE for key in (255, 65535) if key in keys or key == 255}
    values = void | {index: index for index in range(count)}
    if stated.names:
        return LabelMap(stated.names, values, stated.colours)
    shown = tuple(colour_of(tally.palette[i]) for i in range(count) if i in tally.palette)
    useful = len(set(shown)) == count and any(key >= COLOUR for key in tally.palette.values())
    return LabelMap(_made_up(range(count)), values, shown if useful else (), named=False)


def _two_classes(names: tuple[str, ...], values: dict[int, int]) -> LabelMap:
    if len(names) > 2:
        raise UserError(f"Binary masks have two classes, but {len(names)} are named.")
    usual = ("background", "foreground")
    classes = usual if names in ((), usual[:1]) else (usual[0], *names)[-2:]
    return LabelMap(classes, values, named=bool(names))


def _in_order(keys: list[int], names: tuple[str, ...], tally: Tally) -> LabelMap:
    if len(keys) > MAX_CLASSES:
        reason = f"masks hold {len(keys):,} different values; the limit is {MAX_CLASSES:,} classes."
        raise FileError(tally.first_file[keys[-1]], reason)
    if names and len(names) != len(keys):
        raise UserError(
            f"Masks hold {len(keys)} values ({list_keys(keys)}), but {len(names)} classes are "
            f"named. Pair them with {_OPTION}mask_values=VALUE=NAME,…"
        )
    coloured = any(key >= COLOUR for key in keys)
    return LabelMap(
        names or _made_up(keys),
        {key: place for place, key in enumerate(keys)},
        tuple(map(colour_of, keys)) if coloured else (),
        named=bool(names),
    )


def _colours(keys: list[int], stated: ClassList, tally: Tally) -> LabelMap:
    names = stated.names
    if any(key >= COLOUR for key in stated.values):
        return _stated(stated, keys)
    if stated.colours:
        return _by_table(stated)
    distinctive = sum(key >= COLOUR for key in keys) >= 3
    for table in (standard_classes.CITYSCAPES, standard_classes.STREETHAZARDS):
        labels = _by_table(table)
        fits = labels.values.keys() >= set(keys) and len(names) in (0, len(table.names))
        if distinctive and fits:
            return replace(labels, classes=names, anomalies=()) if names else labels
    voc = colour_keys(standard_classes.VOC_COLOURS).tolist()
    count = len(names) or len(standard_classes.VOC_NAMES)
    if set(keys) <= {*voc[:count], voc[255]}:
        count = len(names) or max(voc.index(key) for key in [voc[1], *keys] if key != voc[255]) + 1
        values = {voc[255]: IGNORE} | {key: index for index, key in enumerate(voc[:count])}
        colours = standard_classes.VOC_COLOURS[:count]
        return LabelMap(names or _made_up(range(count)), values, colours, named=bool(names))
    if len(keys) == 2 and keys[0] == 0 and len(names) <= 2:
        return _two_classes(names, {0: 0, keys[1]: 1})
    if names:
        example = ",".join(f"{key_text(key)}=NAME" for key in keys[:12])
        raise FileError(
            tally.first_file[keys[-1]],
            "masks are coloured, and the class list does not say which colour is which. Write "
            f"`name red green blue` on its lines, or pass {_OPTION}mask_values={example}.",
        )
    return _in_order(keys, (), tally)


def _by_table(table: ClassList) -> LabelMap:
    values = {key: place for place, key in enumerate(colour_keys(table.colours).tolist())}
    ignored = {0: IGNORE} if table is standard_classes.CITYSCAPES else {}
    return LabelMap(table.names, ignored | values, table.colours, table.anomalies)


def _stated(stated: ClassList, keys: list[int]) -> LabelMap:
    void = {255: IGNORE} if 255 in keys and not stated.drawn else {}
    anomalies = tuple(name for name in stated.anomalies if name in stated.names)
    return LabelMap(
        stated.names, void | stated.values, stated.colours, anomalies, drawn=stated.drawn
    )


def _anomaly_values(keys: list[int]) -> dict[int, int]:
    marked = [key for key in keys if key != 0]
    values = {0: KNOWN} | dict.fromkeys(marked, ANOMALY)
    return values | ({255: IGNORE} if 255 in marked and len(marked) > 1 else {})


def _with_explicit(labels: LabelMap, explicit: dict[int, str]) -> LabelMap:
    added = [name for name in explicit.values() if name != "ignore" and name not in labels.classes]
    classes = (*labels.classes, *dict.fromkeys(added))
    values = {
        key: IGNORE if name == "ignore" else classes.index(name) for key, name in explicit.items()
    }
    colours = () if added else labels.colours
    anomalies = (*labels.anomalies, "anomaly") if "anomaly" in added else labels.anomalies
    return replace(
        labels, classes=classes, values=labels.values | values, colours=colours, anomalies=anomalies
    )


def _refuse_blended(tally: Tally, keys: list[int], stated: ClassList) -> None:
    listed = {*stated.values, *colour_keys(stated.colours).tolist(), *range(len(stated.names))}
    thin = [key for key in tally.blended_keys() if key in keys and key not in listed]
    file = tally.lossy_file if not set(keys) <= {0, 255} else None
    if file is None and len(thin) < 3:
        return
    cause = "was saved as JPEG" if file else "is antialiased or was resized smoothly"
    peaks = ",".join(map(key_text, tally.peaks()[:32]))
    reason = (
        f"{cause}, which blends labels: masks hold {len(keys):,} values. Export them as PNG with "
        f"hard edges, or list the true values: {_OPTION}snap_to={peaks}."
    )
    if file is None:
        reason += f" If each value is a class, pass {_OPTION}mask_encoding=distinct."
    raise FileError(file or tally.first_file[thin[0]], reason)


def _made_up(keys: Sequence[int]) -> tuple[str, ...]:
    if len(keys) == 2 and keys[0] == 0:
        return ("background", "foreground")
    return tuple(key_text(key) if key >= COLOUR else f"class_{key}" for key in keys)
