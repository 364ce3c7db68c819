"""What formats that hold named shapes share: their class list, and a canvas to draw on."""

import posixpath
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxseg.config import DataConfig
from jaxseg.data.catalogue import ClassList
from jaxseg.data.example import IGNORE
from jaxseg.data.formats.folders import place_of
from jaxseg.data.formats.listing import one_spelling
from jaxseg.data.marks import Marks
from jaxseg.data.pixels import Header
from jaxseg.data.problems import MAX_CLASSES, FileError, Problem
from jaxseg.errors import UserError

_IGNORED = ("__ignore__", "_ignore_", "ignore")


@dataclass(frozen=True, eq=False)
class Legend:
    """The value that each label is drawn with. Zero is the background."""

    classes: ClassList
    values: dict[str, int]

    def value(self, label: str, file: str) -> int:
        if label not in self.values:
            raise FileError(
                file,
                f"has the unknown label {label!r}. Add it to the class list, or rename it: "
                f"--config.data.mask_values='{label}=ignore'.",
            )
        return self.values[label]

    def canvas(self, size: tuple[int, int]) -> np.ndarray:
        return np.zeros(size, np.min_scalar_type(len(self.classes.names)))

    def marks(self, canvas: np.ndarray) -> Marks:
        keys = np.arange(len(self.classes.names) + 1)
        return Marks(np.ascontiguousarray(canvas, np.min_scalar_type(keys[-1])), keys)


def drawn_size(stated: tuple[int, int] | None, header: Header, file: str) -> tuple[int, int]:
    """The height and width that shapes were drawn at: the image's, before or after EXIF's turn."""
    height, width = size = stated or header.size
    if size not in (header.size, header.size[::-1]):
        sizes = f"{width}×{height}, but the image is {header.size[1]}×{header.size[0]}"
        raise FileError(file, f"was drawn at another size than its image: {sizes}.")
    return size


def label_of(value: object) -> str:
    """One spelling for an accent. Spaces stay, since runs store their classes' names and order."""
    if value is None or not str(value).strip():
        raise ValueError("a label is empty")
    return unicodedata.normalize("NFC", str(value))


def make_legend(
    used: dict[str, str], listed: Sequence[str], config: DataConfig
) -> tuple[Legend, list[Problem]]:
    """`used` gives a file that has each label. Classes are in the order listed, or else sorted."""
    renamed = {label: config.mask_values.get(label, label.strip()) for label in used}
    names = config.classes or [
        config.mask_values.get(name, name.strip()) for name in listed or sorted(used)
    ]
    names = [name for name in dict.fromkeys(names) if name not in _IGNORED]
    background = next((name for name in names if is_background(name)), None)
    if background is None:
        # A list whose first class is never drawn may mean that class as the background.
        undrawn = config.classes and names and names[0] not in renamed.values()
        background = names[0] if undrawn else "_background_"
    names = [background, *(name for name in names if name != background)]
    if len(names) > MAX_CLASSES:
        raise UserError(f"The data has {len(names):,} classes; the limit is {MAX_CLASSES:,}.")
    places = {name: place for place, name in enumerate(names)} | dict.fromkeys(_IGNORED, len(names))
    values = {
        label: places.get(name, 0)
        for label, name in renamed.items()
        if name in places or is_background(name)
    }
    meaning = {place: place for place in range(len(names))} | {len(names): IGNORE}
    legend = Legend(ClassList(tuple(names), meaning, drawn=True), values)
    files = {name: used[label] for label, name in renamed.items()}
    return legend, case_clashes([*names, *files], files, fatal=True) + _space_clashes(files)


def _space_clashes(files: dict[str, str]) -> list[Problem]:
    return [
        Problem(
            file,
            f"has the label {name!r}, which a no-break space makes another class than {other!r}. "
            f"Correct it, or pass --config.data.mask_values='{name}={other}'.",
            fatal=False,
        )
        for name, file in files.items()
        if (other := one_spelling(name)) != name and other in files
    ]


def case_clashes(names: Sequence[str], files: dict[str, str], *, fatal: bool) -> list[Problem]:
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        spellings.setdefault(name.casefold(), []).append(name)
    advice = " Correct it, or pass --config.data.mask_values='{name}={other}'." if fatal else ""
    return [
        Problem(
            files[name],
            f"has the label {name!r}, which differs only in case from {other!r}."
            + advice.format(name=name, other=other),
            fatal,
        )
        for variants in spellings.values()
        for name, other in zip(variants, [*variants[1:], variants[0]], strict=True)
        if name != other and name in files
    ]


def is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def item_name(relative: str) -> str:
    """An image's name from its path: no suffix, role or split, and no way out of a folder."""
    folder, _, file = relative.replace("\\", "/").rpartition("/")
    parts = [part for part in place_of(folder).group.split("/") if part.strip(".")]
    return "/".join([*parts, posixpath.splitext(file)[0]])
