"""Every file below a folder, listed once for all the formats to look at."""

import json
import os
import posixpath
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from etils import epath

from jaxseg.data.problems import MAX_JSON_BYTES, FileError, blame
from jaxseg.errors import UserError

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff"),
    *(".bmp", ".gif", ".webp", ".jp2", ".ppm", ".pgm"),
)
_STRAY_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")
_OUTPUT_MARKERS = ("ensemble.json", ".jaxseg-predictions.json")


@dataclass(frozen=True)
class Tree:
    """Paths are plain strings, because a million path objects take many seconds to build."""

    root: str
    folders: dict[str, list[str]]
    """The sorted file names in each folder, by its path below the root. The root's is empty."""
    single: str | None = None
    """The file's name, when the user gave one file rather than a folder."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.root if "://" in self.root else os.path.abspath(self.root))

    def path(self, folder: str, name: str) -> str:
        return f"{self.root}/{folder}/{name}" if folder else f"{self.root}/{name}"

    def files(self, *suffixes: str) -> Iterator[tuple[str, str]]:
        """The folder and name of each file that has one of the suffixes, in any letter case."""
        for folder, names in self.folders.items():
            joined = "/".join([*names, ""]).lower()  # To rule a large folder out in one search.
            if any(f"{suffix}/" in joined for suffix in suffixes):
                yield from ((folder, name) for name in names if name.lower().endswith(suffixes))


def list_tree(path: epath.PathLike) -> Tree:
    text = os.path.expanduser(os.fspath(path))
    location = epath.Path(text)
    if not location.exists():
        raise UserError(f"{text} does not exist.")
    if not location.is_dir():
        return Tree(os.fspath(location.parent), {"": [location.name]}, location.name)
    root = os.fspath(location)
    with blame(root, "a folder"):
        walk = _walk_remote(location) if "://" in root else _walk(root, "", frozenset())
        return Tree(root, dict(sorted(walk)))


def _walk(path: str, folder: str, above: frozenset[int]) -> Iterator[tuple[str, list[str]]]:
    status = os.stat(path)
    identity = hash((status.st_dev, status.st_ino))
    if identity in above:  # A link back to a folder that holds it.
        return
    names: list[str] = []
    below: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            (below if entry.is_dir() else names).append(entry.name)
    if folder and _is_output({*names, *below}):
        return
    yield folder, sorted(name for name in names if name[0] != ".")
    for name in below:
        if name[0] != "." and name not in _STRAY_FOLDERS:
            yield from _walk(f"{path}/{name}", posixpath.join(folder, name), above | {identity})


def _is_output(names: set[str]) -> bool:
    """`--data .` leaves runs and predictions inside the data, which must not change the data."""
    run = "config.json" in names and not names.isdisjoint({"checkpoints", "metrics.jsonl", ".lock"})
    return run or names == {".lock"} or not names.isdisjoint(_OUTPUT_MARKERS)


def _walk_remote(root: epath.Path) -> Iterator[tuple[str, list[str]]]:
    walk = list(root.walk())
    for path, _, names in walk:
        # fsspec's paths lack the protocol, so the root's depth is that of the first one.
        parts = path.parts[len(walk[0][0].parts) :]
        if not any(part.startswith(".") or part in _STRAY_FOLDERS for part in parts):
            yield "/".join(parts), sorted(name for name in names if name and name[0] != ".")


def read_limited(file: str, kind: str, limit: int = MAX_JSON_BYTES) -> bytes:
    with blame(file, kind):
        path = epath.Path(file)
        if (size := path.stat().length) > limit:
            raise FileError(file, f"has {size:,} bytes; the limit for {kind} is {limit:,}.")
        return path.read_bytes()


def read_json(file: str) -> Any:
    with blame(file, "JSON"):
        return json.loads(read_limited(file, "JSON"))


def one_spelling(text: str) -> str:
    """The same accents and spaces, whichever system or web page the text came from."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def read_lines(file: str) -> list[str]:
    try:
        text = read_limited(file, "a list", 2**28).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FileError(file, "is not UTF-8 text. Save it as UTF-8.")
    return text.splitlines()
