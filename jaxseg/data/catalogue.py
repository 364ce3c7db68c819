"""What every format gives: a list of items in splits, none of them decoded yet."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jaxseg.data.marks import Colour, Marks
from jaxseg.data.pixels import Header, Layout, Pixels, Window
from jaxseg.data.problems import FileError, Problem
from jaxseg.data.recent import read_once
from jaxseg.files import has_tiff_suffix

SPLITS = ("train", "validation", "test")
UNSPLIT = "all"


class Pair(NamedTuple):
    pixels: Pixels
    marks: Marks | None


class Item(abc.ABC):
    """One image and its labels, if it has any."""

    __slots__ = ()
    name: str

    @property
    @abc.abstractmethod
    def file(self) -> str:
        """What messages call the image."""

    @property
    def label_file(self) -> str | None:
        """What messages call its labels. None if it is unlabelled."""
        return self.file

    @property
    def paths(self) -> tuple[str, ...]:
        """The image's own files, where it has any."""
        return ()

    @property
    def is_tiff(self) -> bool:
        return bool(self.paths) and has_tiff_suffix(self.paths[0])

    @property
    def may_lack_data(self) -> bool:
        """Whether the image may have no-data, under which its mask's values mean nothing."""
        return self.is_tiff or not self.paths

    @abc.abstractmethod
    def header(self) -> Header: ...

    @abc.abstractmethod
    def read(self, layout: Layout) -> Pair: ...

    def renamed(self, name: str) -> "Item":
        return self if name == self.name else replace(self, name=name)  # type: ignore[type-var]

    def encoded(self) -> bytes | None:
        """The bytes of the image's file, where it is one file."""
        return None

    def read_marks(self) -> Marks | None:
        """The labels alone, which is quicker in most formats."""
        return self.read(Layout()).marks

    def read_window(self, layout: Layout, window: Window) -> Pair:
        pixels, marks = read_once(self.read, layout)
        return Pair(pixels.crop(window), marks and marks.crop(window))


def check_same_size(file: str, marks: Marks, size: tuple[int, int]) -> Marks:
    if marks.indices.shape != size:
        height, width = marks.indices.shape
        sizes = f"{width}×{height}, but its image is {size[1]}×{size[0]}"
        raise FileError(file, f"has another size than its image: the mask is {sizes}.")
    return marks


@dataclass(frozen=True)
class ClassList:
    """The classes that a format or a file states."""

    names: tuple[str, ...] = ()
    values: dict[int, int] = field(default_factory=dict)
    """The place in `names`, or IGNORE, of each mask value, where that is stated too."""
    colours: tuple[Colour, ...] = ()
    anomalies: tuple[str, ...] = ()
    drawn: bool = False
    """Whether labels are shapes with names, so that their values mean nothing elsewhere."""
    file: str = field(default="", compare=False)


@dataclass
class Catalogue:
    format: str
    splits: dict[str, list[Item]]
    """By a name in `SPLITS`, or `UNSPLIT`. Unlabelled items are among them."""
    classes: ClassList = field(default_factory=ClassList)
    problems: list[Problem] = field(default_factory=list)
    advice: str = "Point at them with --config.data.images=FOLDER --config.data.masks=FOLDER."
    """What to do if no labels were found."""
    has_loose_lists: bool = False
    """Whether a split's list spells a name unlike its file. Version 0.1.0 may train on those."""

    def labelled(self, *splits: str) -> list[Item]:
        return [item for item in self.items(*splits) if item.label_file is not None]

    def unlabelled(self) -> list[Item]:
        return [item for item in self.items() if item.label_file is None]

    def why_unlabelled(self) -> str:
        """The end of a sentence about a data set in which no image has labels."""
        found = "no labelled images" if self.items() else "no images"
        return f"has {found} that jaxseg can find. {self.advice}"

    def items(self, *splits: str) -> Sequence[Item]:
        chosen = splits or (UNSPLIT, *SPLITS)
        return [item for split in chosen for item in self.splits.get(split, ())]
