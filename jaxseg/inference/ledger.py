"""An output folder's record of what `predict` wrote in it, and from which model and input.

A file is replaced only if it is on record and still has the recorded content, so inputs, labels
and corrected predictions are safe. Files go on record before they are renamed into place.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash
from etils import epath

from jaxseg.data.parallel import read_ahead
from jaxseg.errors import UserError
from jaxseg.files import is_remote, write_json

FORMAT_VERSION = 1

_MARKER = ".jaxseg-predictions.json"
"""Tells whatever lists a folder above this one that it holds no data."""
_RECORDS = ".jaxseg-records"


class Order(NamedTuple):
    """The files wanted for one input."""

    name: str
    sources: Sequence[str]
    files: Mapping[str, str]
    """Each one's path in the folder, and what besides the model decides its content."""


class Ledger:
    def __init__(self, folder: epath.PathLike, model: str) -> None:
        """`model` stands for the weights and every setting that changes a mask."""
        self.folder, self._model = epath.Path(folder).expanduser(), model
        self._records = self.folder / _RECORDS
        self.scratch = None if is_remote(folder) else os.fspath(self._records)
        """A local folder for temporary files, on the output's disk if that is local."""

    def claim(self, root: epath.PathLike, orders: Sequence[Order]) -> list[int]:
        """Deletes the orders' outdated files, and says which orders have work left.

        If anything is in the way that is not ours to replace, nothing is touched.
        """
        is_ours = self._check_folder(root)
        _check_distinct(self.folder, orders)
        stale = list(read_ahead(self._stale_files, orders))
        if any(stale):
            inputs = {_real(source) for order in orders for source in order.sources}
            for path in (path for paths in stale for path in paths if _real(path) in inputs):
                raise UserError(f"{path} is an input and would be replaced. Pass another --out.")
        self._records.mkdir(parents=True, exist_ok=True)
        if is_ours:
            write_json(self.folder / _MARKER, {"format_version": FORMAT_VERSION})
        for path in (path for paths in stale for path in paths):
            path.unlink()
        return [i for i, files in enumerate(read_ahead(self.missing, orders)) if files]

    def missing(self, order: Order) -> list[str]:
        return [file for file in order.files if not (self.folder / file).exists()]

    @contextlib.contextmanager
    def writing(self, order: Order) -> Iterator[Callable[..., str]]:
        """Gives each file a local path to be written at. At the end, all are moved into place."""
        staged: dict[str, str] = {}
        with contextlib.ExitStack() as stack:
            scratch = self.scratch or stack.enter_context(tempfile.TemporaryDirectory())
            os.makedirs(scratch, exist_ok=True)

            def stage(file: str, suffix: str = "") -> str:
                # The same name each time, so that a killed job's leavings are overwritten, and
                # no suffix unless the writer needs one, so that nothing takes them for masks.
                staged[file] = os.path.join(scratch, f"partial-{_key(file)}{suffix}")
                stack.callback(epath.Path(staged[file]).unlink, missing_ok=True)
                return staged[file]

            yield stage
            self._commit(order, staged)

    def _commit(self, order: Order, staged: Mapping[str, str]) -> None:
        record, stamp = self._record(order), self._stamp(order)
        files = record["files"] if record["stamp"] == stamp else {}
        files |= {file: [order.files[file], _digest(path)] for file, path in staged.items()}
        record = {"format_version": FORMAT_VERSION, "stamp": stamp, "files": files}
        write_json(self._records / _key(order.name), record)
        for file, path in staged.items():
            target = self.folder / file
            target.parent.mkdir(parents=True, exist_ok=True)
            if self.scratch:
                os.replace(path, target)
            else:  # An object appears whole or not at all.
                with open(path, "rb") as source, target.open("wb") as stream:
                    shutil.copyfileobj(source, stream)

    def _check_folder(self, root: epath.PathLike) -> bool:
        """Returns whether the folder holds nothing but predictions."""
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"{self.folder} is a file. Pass a folder as --out.")
        is_empty = not self.folder.exists() or all(
            path.name.startswith(".") for path in self.folder.iterdir()
        )
        is_ours = is_empty or (self.folder / _MARKER).exists()
        out, above = _real(self.folder), _real(epath.Path(root).expanduser())
        if out == above or (not is_ours and out.startswith(above.rstrip("/") + "/")):
            raise UserError(
                f"{self.folder} holds input files, and masks would be mixed with them. "
                f"Pass a new folder as --out, such as {self.folder / 'predictions'}."
            )
        return is_ours

    def _stale_files(self, order: Order) -> list[epath.Path]:
        record = self._record(order)
        is_current = record["stamp"] == self._stamp(order)
        stale = []
        for file in dict.fromkeys([*order.files, *record["files"]]):
            path, (recipe, digest) = self.folder / file, record["files"].get(file, (None, None))
            if ".." in file.split("/") or file.startswith("/") or not path.exists():
                continue
            # A power cut can leave a renamed file empty.
            is_empty = digest is not None and not path.stat().length
            if digest and is_current and recipe == order.files.get(file, recipe) and not is_empty:
                continue
            if is_empty or (digest and digest == _digest(path)):
                stale.append(path)
            elif file in order.files:
                why = "has been edited since it was predicted" if digest else "is no prediction"
                raise UserError(f"{path} exists and {why}. Move it, or pass another --out.")
        return stale

    def _record(self, order: Order) -> dict[str, Any]:
        try:
            record = json.loads((self._records / _key(order.name)).read_bytes())
        except (FileNotFoundError, ValueError):
            return {"stamp": None, "files": {}}
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"A newer jaxseg wrote {self.folder}. Upgrade, or pass another --out.")
        return record

    def _stamp(self, order: Order) -> str:
        return _key(repr([self._model, *map(_version, order.sources)]))


def _check_distinct(folder: epath.Path, orders: Sequence[Order]) -> None:
    owners: dict[str, Order] = {}
    for order in orders:
        for file in order.files:
            if (owner := owners.setdefault(file.casefold(), order)) is not order:
                raise UserError(
                    f"{owner.sources[0]} and {order.sources[0]} would both write {folder / file}. "
                    "Rename one of them, or its folder."
                )


def _version(file: str) -> tuple[Any, ...]:
    """Changes when the file does. Unpacked files often agree in all but their folder."""
    try:
        if is_remote(file):
            return file, (status := epath.Path(file).stat()).length, status.mtime
        return os.path.realpath(file), (local := os.stat(file)).st_size, local.st_mtime_ns
    except OSError:  # Reading it will name the fault.
        return ()


def _real(path: epath.PathLike) -> str:
    return os.fspath(path) if is_remote(path) else os.path.realpath(path)


def _key(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode(text))


def _digest(path: epath.PathLike) -> str:
    digest = xxhash.xxh3_128()
    with epath.Path(path).open("rb") as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()
