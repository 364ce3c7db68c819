"""Class names, and perhaps their ids and colours, from a list beside the data."""

import contextlib
import csv
import os
import posixpath
import re
import unicodedata
from typing import Any, NamedTuple

from etils import epath

from jaxseg.data.catalogue import ClassList
from jaxseg.data.example import IGNORE
from jaxseg.data.formats import folders
from jaxseg.data.formats.listing import Tree, read_json, read_lines
from jaxseg.data.labels import LabelMap
from jaxseg.data.marks import Colour, colour_keys
from jaxseg.data.problems import MAX_CLASSES, FileError, blame
from jaxseg.files import write_atomically, write_json

_SUPERVISELY = "obj_class_to_machine_color.json"
CLASS_FILES = (
    *("classes.txt", "class_names.txt", "labels.txt", "labelmap.txt", "label_names.txt"),
    *("label_colors.txt", "classes.csv", "_classes.csv", "class_dict.csv", "label_class_dict.csv"),
    *("class_dict_seg.csv", "labels_class_dict.csv", "classes.json", "id2label.json"),
    _SUPERVISELY,
)
_COLUMNS = {
    "name": ("name", "class", "label", "classname", "classnames", "labelname", "category", "title"),
    "id": ("id", "idx", "index", "value", "pixelvalue", "classid", "labelid"),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
    "anomaly": ("anomaly",),
    "colour": ("colour", "color", "hex", "rgb"),
}
_GAP = r"[\s,;:=]+"
_COLOUR = r"[(\[]?(?P<colour>#[0-9a-fA-F]{6}|\d{1,3}(?:[\s,;]+\d{1,3}){2})[)\]]?"
_ID, _NAME = r"(?P<id>-?\d+)", r"(?P<name>.*?[^\d\s,;:=].*?)"
_LINES = [
    re.compile(_GAP.join(fields) + r"[\s,;:]*")
    for fields in (
        (_ID, _NAME, _COLOUR),
        (_NAME, _ID, _COLOUR),
        (_NAME, _COLOUR),
        (_COLOUR, _NAME),
        (_ID + r"[.)]?", _NAME),
    )
] + [
    re.compile(rf"{_NAME}:{_COLOUR}:[^:]*:[^:]*"),  # CVAT's, with parts and actions.
    re.compile(rf"{_NAME}\s*[\t,;:=]\s*{_ID}"),
]
_NAME_THEN_ID = re.compile(rf"{_NAME} +{_ID}")


class _Row(NamedTuple):
    name: str
    id: int | None = None
    colour: Colour | None = None
    anomaly: bool = False


def find_class_list(tree: Tree) -> ClassList:
    """The list nearest the root. For a folder such as `val`, the one in the folder above."""
    found = [
        (folder.count("/") + bool(folder), CLASS_FILES.index(name.lower()), tree.path(folder, name))
        for folder, name in tree.files(*CLASS_FILES)
        if name.lower() in CLASS_FILES
    ]
    if found:
        depth, rank, _ = min(found)
        first, *others = [file for *order, file in sorted(found) if order == [depth, rank]]
        classes = read_class_list(first)
        if other := next((file for file in others if read_class_list(file) != classes), None):
            raise FileError(other, f"lists other classes than {first}. Keep one list for all.")
        return classes
    if tree.single and (beside := _list_in(tree.root)).names:
        return beside
    return ClassList() if folders.place_of(tree.name).group else list_above(tree)


def list_above(tree: Tree) -> ClassList:
    root = tree.root if "://" in tree.root else os.path.abspath(tree.root)
    return _list_in(posixpath.dirname(root))


def _list_in(folder: str) -> ClassList:
    files = (f"{folder}/{name}" for name in CLASS_FILES)
    return next((read_class_list(file) for file in files if epath.Path(file).exists()), ClassList())


def write_class_list(folder: epath.Path, labels: LabelMap) -> None:
    """Writes classes.txt, or classes.json where a plain list would not say all or read the same."""
    names = labels.classes
    plain = all(re.fullmatch(r"[^\W\d][\w/.-]*( [^\W\d][\w/.-]*)*", name) for name in names)
    # Beside two classes, a 255 could be taken for the second unless the list rules that out.
    # A run that read the original's values would take a plain list's masks for the same.
    same_ids = all(key == place or place < 0 for key, place in labels.values.items())
    if plain and same_ids and not labels.anomalies and len(names) > 2:
        write_atomically(folder / "classes.txt", "".join(f"{name}\n" for name in names))
    else:
        write_json(folder / "classes.json", classes_to_json(labels))


def classes_to_json(labels: LabelMap) -> dict[str, Any]:
    rows = [
        {"id": index, "name": name}
        | ({"colour": labels.colours[index]} if labels.colours else {})
        | ({"anomaly": True} if name in labels.anomalies else {})
        for index, name in enumerate(labels.classes)
    ]
    if labels.values:
        rows.append({"id": 255 if len(rows) <= 255 else 65535, "name": "ignore"})
    return {"version": 1, "classes": rows}


def classes_from_json(content: Any, file: str) -> ClassList:
    return _class_list(_json_rows(content), file)


def read_class_list(file: str) -> ClassList:
    with blame(file, "a list of classes"):
        rows = _json_rows(read_json(file)) if file.lower().endswith(".json") else _text_rows(file)
        if file.endswith(_SUPERVISELY) and all(row.colour != (0, 0, 0) for row in rows):
            rows.insert(0, _Row("_background_", colour=(0, 0, 0)))
        return _class_list(rows, file)


def _class_list(rows: list[_Row], file: str) -> ClassList:
    if rows and rows[0] == _Row("__ignore__"):  # labelme's own list starts at -1.
        rows = rows[1:]
    if len(rows) > MAX_CLASSES + 1:
        raise FileError(file, f"lists {len(rows):,} classes; the limit is {MAX_CLASSES:,}.")
    numbered = [row for row in rows if row.id is not None]
    if numbered and len(numbered) < len(rows):
        raise FileError(file, f"gives an id for {numbered[0].name!r}, but not for every class.")
    if len({row.id for row in numbered}) < len(numbered):
        raise FileError(file, "gives the same id to two classes.")
    void = [row for row in numbered if _is_void(row)]
    rows = sorted((row for row in rows if row not in void), key=lambda row: row.id or 0)
    places = {name: place for place, name in enumerate(dict.fromkeys(row.name for row in rows))}
    if len(places) < len(rows) and not numbered:
        twice = next(row.name for index, row in enumerate(rows) if places[row.name] != index)
        raise FileError(file, f"lists {twice!r} twice. Each line names the class of one id.")
    colours = {row.name: row.colour for row in rows if row.colour}
    values = {row.id: places[row.name] for row in rows if row.id is not None}
    if list(values.items()) == list(enumerate(range(len(places)))) and not void:
        values = {}  # The same as a plain list, so 0/255 masks still fit two classes.
    values |= {row.id: IGNORE for row in void if row.id is not None}
    complete = len(colours) == len(places) == len(set(colour_keys(list(colours.values()))))
    anomalies = tuple(row.name for row in rows if row.anomaly)
    return ClassList(
        tuple(places), values, tuple(colours.values()) if complete else (), anomalies, file=file
    )


def _is_void(row: _Row) -> bool:
    name = row.name.strip("_").lower()
    unused = row.id in (255, 65535) and name in ("void", "unlabeled", "unlabelled", "nodata")
    return name in ("ignore", "ignored") or unused or (row.id or 0) < 0


def _text_rows(file: str) -> list[_Row]:
    lines = [line.strip() for line in read_lines(file)]
    lines = [line for line in lines if line.strip(",;\t ") and not re.match(r"#( |$)|sep=.$", line)]
    if (rows := _table_rows(lines, file)) is not None:
        return rows
    # A form counts only if every line has it, so that a name such as `4 wheeler` stays whole.
    for form in _LINES:
        if lines and all(matches := [form.fullmatch(line) for line in lines]):
            return [_row(match.groupdict()) for match in matches if match]
    # `road 0` and `car 1` give ids, but `class 1` and `class 2` are names.
    matches = [_NAME_THEN_ID.fullmatch(line) for line in lines]
    if 1 < len(lines) == len({match["name"] for match in matches if match}):
        return [_row(match.groupdict()) for match in matches if match]
    if len(lines) == 1:
        lines = next(csv.reader(lines, skipinitialspace=True))
    if sum(any(form.fullmatch(line) for form in _LINES) for line in lines) > max(1, len(lines) / 2):
        odd = next((line for line in lines if not any(f.fullmatch(line) for f in _LINES)), lines[0])
        raise FileError(file, f"has ids or colours, but the line {odd!r} is unlike the others.")
    return [_row({"name": line.rstrip(",;")}) for line in lines]


def _table_rows(lines: list[str], file: str) -> list[_Row] | None:
    """The rows below a header, which may come after a title. None if there is no header."""
    is_csv = file.lower().endswith(".csv")
    for start, line in enumerate(lines[:5]):
        for delimiter in [each for each in ",;\t|" if each in line] or [","]:
            header, *table = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            columns = _columns(header)
            if "name" in columns and (len(columns) > 1 or is_csv):
                return [_table_row(cells, columns, len(header)) for cells in table]
            if len(columns) > 1:
                raise FileError(file, "has no column of class names. Head one `name`.")
    return None


def _table_row(cells: list[str], columns: dict[str, int], width: int) -> _Row:
    if len(cells) <= max(columns.values()) or any(cells[width:]):
        raise ValueError(f"the row {cells} does not have the header's {width} columns")
    return _row({key: cells[at] for key, at in columns.items()})


def _columns(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]+", "", cell.lower()) for cell in header]
    return {
        key: plain.index(spelling)
        for key, spellings in _COLUMNS.items()
        for spelling in reversed(spellings)
        if spelling in plain
    }


def _json_rows(content: Any) -> list[_Row]:
    if isinstance(content, dict):
        content = content.get("classes") or content.get("id2label") or content
    if isinstance(content, dict):
        if all(isinstance(value, str) for value in content.values()):
            return [_row({"id": key, "name": value}) for key, value in content.items()]
        return [
            _row({"name": key, "colour" if isinstance(value, list) else "id": value})
            for key, value in content.items()
        ]
    return [
        _row({key: list(each.values())[at] for key, at in _columns(list(each)).items()})
        if isinstance(each, dict)
        else _row({"name": each})
        for each in content
    ]


def _row(fields: dict[str, Any]) -> _Row:
    colour = fields.get("colour") or [
        fields[key] for key in ("red", "green", "blue") if key in fields
    ]
    if isinstance(colour, str):
        is_hex = colour.startswith("#")
        colour = list(bytes.fromhex(colour[1:])) if is_hex else re.findall(r"\d+", colour)
    channels = [_whole(channel) for channel in colour]
    if channels and (len(channels) != 3 or not all(0 <= channel < 256 for channel in channels)):
        raise ValueError(f"the colour of {fields['name']!r} is not three numbers from 0 to 255")
    if not (name := str(fields["name"] or "").strip().strip('"').strip()):
        raise ValueError("a class has no name")
    identifier = _whole(fields["id"]) if "id" in fields else None
    colour = (channels[0], channels[1], channels[2]) if channels else None
    name = unicodedata.normalize("NFC", name)
    return _Row(name, identifier, colour, fields.get("anomaly") is True)


def _whole(value: Any) -> int:
    with contextlib.suppress(ValueError):
        if float(value).is_integer():
            return int(float(value))
    raise ValueError(f"{value!r} is no whole number")
