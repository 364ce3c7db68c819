"""What is fitted after training, stored beside the checkpoints that it was fitted to.

A side file is `fitted/<kind>-<digest>.npz` in the first run's folder: plain arrays, and JSON under
the name `record`. The digest covers every member's weights and the prediction settings, so a file
is never read back for another checkpoint, ensemble or TTA mode.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath

from jaxseg.errors import UserError
from jaxseg.files import write_atomically
from jaxseg.runs.run import Run

FORMAT_VERSION = 1

_RECORD = "record"


class Fitted(NamedTuple):
    values: dict[str, Any]
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True)
class SideFiles:
    """The side files of one run or ensemble, under one choice of prediction settings."""

    folders: tuple[epath.Path, ...]
    fitted_to: dict[str, Any]

    @classmethod
    def of(
        cls, runs: Sequence[Run], weights: Sequence[float] | None = None, **settings: Any
    ) -> Self:
        """`settings` are JSON, such as `tta="flips"`. The runs may come in any order."""
        members = []
        for run, weight in zip(runs, weights or [1] * len(runs), strict=True):
            best = run.checkpoints.best()
            members.append([best.checksums["model"], best.step, round(float(weight), 6)])
        folders = tuple(run.path / "fitted" for run in runs)
        return cls(folders, {"members": sorted(members), **settings})

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.fitted_to, sort_keys=True).encode()).hexdigest()[:16]

    def read(self, kind: str) -> Fitted | None:
        paths = (self._path(folder, kind) for folder in self.folders)
        path = next((path for path in paths if path.exists()), None)
        if path is None:
            return None
        try:
            with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as stored:
                arrays = dict(stored)
            record = json.loads(arrays.pop(_RECORD).item())
            is_newer, values = record["format_version"] > FORMAT_VERSION, record["values"]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged. Delete it and fit it again.") from error
        if is_newer:
            raise UserError(f"{path} has a newer format. Upgrade jaxseg to read it.")
        return Fitted(values, arrays)

    def write(
        self, kind: str, values: dict[str, Any], arrays: Mapping[str, np.ndarray] | None = None
    ) -> epath.Path:
        record = {"format_version": FORMAT_VERSION, "fitted_to": self.fitted_to, "values": values}
        contents = {**(arrays or {}), _RECORD: np.array(json.dumps(record, allow_nan=False))}
        buffer = io.BytesIO()
        np.savez(buffer, **contents)  # type: ignore[arg-type]
        path = self._path(self.folders[0], kind)
        write_atomically(path, buffer.getvalue())
        for folder in self.folders[1:]:
            if (other := self._path(folder, kind)).resolve() != path.resolve():
                other.unlink(missing_ok=True)
        return path

    def _path(self, folder: epath.Path, kind: str) -> epath.Path:
        return folder / f"{kind}-{self.digest}.npz"
