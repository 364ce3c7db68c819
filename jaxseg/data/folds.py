"""Choosing validation images and cross-validation folds, without parting related images."""

import collections
import csv
import posixpath
import re
import unicodedata
from collections.abc import Container, Sequence

import xxhash
from etils import epath

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import Item
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, one_spelling, read_lines
from jaxseg.data.problems import FileError, blame
from jaxseg.data.splits import whole_of
from jaxseg.errors import UserError, unknown
from jaxseg.files import path_endings

BY_FOLDER = "folder"
PSEUDO_FOLDER = "pseudo"
"""Images in this subfolder have a model's labels, so they are never chosen for validation."""

_USUAL_FOLDS = 5
_MOST_TITLE_LINES = 8

Rows = list[dict[str, str]]


def validation_indices(items: Sequence[Item], config: DataConfig, seed: int) -> set[int]:
    """The items in `config.fold`, or else those to set aside as `config.validation_share`."""
    if config.fold is None and not config.validation_share:
        return set()
    places = [place for place, item in enumerate(items) if not is_pseudo_labelled(item)]
    groups = groups_of([items[place] for place in places], config)
    if config.fold is None:
        return {places[index] for index in set_aside(groups, config.validation_share, seed)}
    count = config.folds or _USUAL_FOLDS
    if config.fold >= count:
        raise UserError(f"data.fold is {config.fold}, but {count} folds go from 0 to {count - 1}.")
    dealt = zip(places, deal(groups, count, seed), strict=True)
    return {place for place, fold in dealt if fold == config.fold}


def is_pseudo_labelled(item: Item) -> bool:
    return PSEUDO_FOLDER in item.name.split("/")[:-1]


def set_aside(groups: Sequence[str], share: float, seed: int) -> set[int]:
    """Chosen by a hash of each group's name, so adding images hardly changes the choice."""
    sizes = collections.Counter(groups)
    wanted, chosen = max(round(share * len(groups)), share > 0), set[str]()
    for group in sorted(sizes, key=lambda group: _rank(group, seed))[:-1]:
        if sizes[group] < 2 * wanted:
            chosen.add(group)
            wanted -= sizes[group]
    if share and not chosen and len(sizes) > 1:
        chosen = {min(sizes, key=lambda group: (sizes[group], _rank(group, seed)))}
    return {index for index, group in enumerate(groups) if group in chosen}


def deal(groups: Sequence[str], count: int, seed: int) -> list[int]:
    """Each image's fold. The largest groups go first, each to the fold with the fewest images."""
    sizes = collections.Counter(groups)
    if len(sizes) < count:
        raise UserError(
            f"{count} folds need {count} images or groups of images, but there are {len(sizes)}. "
            "Lower data.folds, or add images."
        )
    totals, folds = [0] * count, {}
    for group in sorted(sizes, key=lambda group: (-sizes[group], _rank(group, seed))):
        folds[group] = fold = totals.index(min(totals))
        totals[fold] += sizes[group]
    return [folds[group] for group in groups]


def _rank(group: str, seed: int) -> int:
    return xxhash.xxh3_64_intdigest(ascii((seed, group)).encode())


def groups_of(items: Sequence[Item], config: DataConfig) -> list[str]:
    """Each item's value of `config.group_by`. With none, or pseudo-labels, it is its own group."""
    if config.group_by is None:
        return [item.name for item in items]
    names = [whole_of(item).name for item in items if not is_pseudo_labelled(item)]
    if config.group_by == BY_FOLDER and not config.metadata:
        groups = [posixpath.dirname(name) for name in names]
    else:
        groups = _look_up(names, config.group_by, _tables(config, config.group_by))
    if len(set(groups)) == 1:
        raise UserError(f"data.group_by: every image has the {config.group_by} {groups[0]!r}.")
    found = iter(groups)
    return [item.name if is_pseudo_labelled(item) else next(found) for item in items]


def _tables(config: DataConfig, column: str) -> dict[str, Rows]:
    """The tables that have this column: the one that is named, or those beside the data."""
    root = epath.Path(config.path or ".").expanduser()
    root = root if root.is_dir() else root.parent
    if config.metadata:
        given = epath.Path(config.metadata).expanduser()
        files = [given if given.exists() else root / config.metadata]
    else:
        found = root.iterdir() if config.path else ()
        files = sorted(f for f in found if f.suffix.lower() == ".csv" and f.name[0] != ".")
    tables = {str(file): _read_table(str(file), column) for file in files}
    columns = [name for rows in tables.values() for row in rows[:1] for name in row]
    if not columns:
        raise UserError(
            f"data.group_by={column} needs a CSV table with a row for each image. Put it in "
            f"{root}, or name it with --config.data.metadata=FILE."
        )
    if column not in columns:
        raise unknown("column for data.group_by:", column, dict.fromkeys(columns))
    return {file: rows for file, rows in tables.items() if rows and column in rows[0]}


def _read_table(file: str, column: str) -> Rows:
    """Its header is the first line that has `column`, in any letter case, or else the first."""
    lines = [line for line in read_lines(file) if line.strip(",;\t ")]
    if not lines:
        return []
    wanted = _caseless(column)
    tops = [re.split(r"[,;\t]", _caseless(line)) for line in lines[:_MOST_TITLE_LINES]]
    has_column = [wanted in (cell.strip('" ') for cell in cells) for cells in tops]
    lines = lines[has_column.index(True) :] if any(has_column) else lines
    with blame(file, "a CSV table"):
        header, *rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
    names, blank = [name.strip() for name in header], [""] * len(header)
    if column not in names:
        names = [column if _caseless(name) == wanted else name for name in names]
    return [dict(zip(names, map(str.strip, row + blank), strict=False)) for row in rows]


def _look_up(names: Sequence[str], column: str, tables: dict[str, Rows]) -> list[str]:
    """Finds each image in whichever column of a table names the most images."""
    names = [one_spelling(name) for name in names]
    known = {spelling for name in names for spelling in (name, posixpath.basename(name))}
    values = collections.defaultdict[str, set[str]](set)
    # `North` and `north` in two folds would be a leak. The first spelling stays as it is written,
    # since its hash decides the split that a run resumes with.
    spellings: dict[str, str] = {}
    for rows in tables.values():
        keys = {key: [image_in(one_spelling(row[key]), known) for row in rows] for key in rows[0]}
        images = max(keys.values(), key=lambda found: len(set(found) - {None}))
        for image, row in zip(images, rows, strict=True):
            if image is not None and row[column]:
                values[image].add(spellings.setdefault(_caseless(row[column]), row[column]))
    groups = []
    for name in names:
        found = values.get(name) or values.get(posixpath.basename(name), set())
        if len(found) != 1:
            fault = f"more than one {column}" if found else f"no {column}"
            raise FileError(" or ".join(tables), f"has {fault} for the image {name!r}.")
        groups.append(min(found))
    return groups


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def image_in(cell: str, known: Container[str]) -> str | None:
    """A table may give an image's name, its file's name or a path that ends in either."""
    stem, suffix = posixpath.splitext(cell)
    path = (stem if suffix.lower() in IMAGE_SUFFIXES else cell).replace("\\", "/")
    return next((ending for ending in path_endings(path) if ending in known), None)
