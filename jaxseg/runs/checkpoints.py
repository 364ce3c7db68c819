"""A run's checkpoints: named NumPy arrays saved by Orbax, the same on every topology.

`checkpoints/<step>/` holds `model/`, `training/` and `progress.json`. The last is written last and
deleted first, so a checkpoint exists exactly when it is whole.
"""

import dataclasses
import json
import logging
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
import numpy as np
from etils import epath

from jaxseg.errors import UserError
from jaxseg.files import absolute, matching, write_json

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

Arrays = dict[str, np.ndarray]

# With two, a damaged latest one costs only the steps since the one before.
_KEPT_RECENT = 2
_MARKER = "progress.json"

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Progress:
    """How far training has come."""

    step: int = 0
    score: float | None = None
    """Validation mIoU, if it was measured at this step."""
    best_score: float | None = None
    validations_since_best: int = 0
    unlogged_losses: list[float] = field(default_factory=list)
    checksums: dict[str, int] = field(default_factory=dict)


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def steps(self) -> list[int]:
        names = (marker.parent.name for marker in matching(self.folder, f"*/{_MARKER}"))
        return sorted(int(name) for name in names if name.isdecimal())

    def progress(self, step: int) -> Progress:
        try:
            return Progress(**json.loads((self.folder / str(step) / _MARKER).read_text()))
        except (ValueError, TypeError) as error:
            raise self._damaged(step, f"{_MARKER} cannot be read") from error

    def best(self) -> Progress:
        """The best on validation data; the latest if none was validated."""
        saved = [self.progress(step) for step in self.steps()]
        if not saved:
            raise UserError(f"{self.folder.parent} has no checkpoint yet. Train it first.")
        return max(saved, key=lambda it: (it.score is not None, it.score or 0, it.step))

    def read(self, step: int, part: str) -> Arrays:
        expected = self.progress(step).checksums.get(part)
        try:
            arrays = _orbax(self._absolute(step)).restore(self._absolute(step) / part)
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise self._damaged(step, f"its {part} cannot be read") from error
        if _checksum(arrays) != expected:
            raise self._damaged(step, f"its {part} fails its checksum")
        return arrays

    def recover(self) -> int:
        """The latest sound checkpoint's step. Later, damaged ones are renamed out of the way."""
        damaged: dict[int, UserError] = {}
        for step in reversed(self.steps()):
            try:
                for part in self.progress(step).checksums:
                    self.read(step, part)
            except UserError as error:
                damaged[step] = error
                continue
            for bad in damaged:
                aside = self.folder / f"{bad}.damaged"
                logger.warning("Checkpoint %d is damaged. Moving it to %s.", bad, aside)
                aside.rmtree(missing_ok=True)
                (self.folder / str(bad)).rename(aside)
            return step
        raise damaged[max(damaged)]

    def save(self, progress: Progress, **parts: Arrays) -> None:
        """Saves in the background. A failure is raised by the next `save` or `wait`."""
        self.wait()
        progress = dataclasses.replace(progress, unlogged_losses=list(progress.unlogged_losses))
        self._saving = self._saver.submit(self._write, progress, parts)

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _write(self, progress: Progress, parts: dict[str, Arrays]) -> None:
        folder = self._absolute(progress.step)
        progress.checksums = {part: _checksum(arrays) for part, arrays in parts.items()}
        whole = {str(step) for step in self.steps()}
        for other in matching(self.folder, "*"):
            if other.name.isdecimal() and other.name not in whole:  # Left by a kill.
                other.rmtree()
        try:
            for part, arrays in parts.items():
                _orbax(folder).save(folder / part, arrays)
            write_json(folder / _MARKER, dataclasses.asdict(progress))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            folder.rmtree(missing_ok=True)
            said = getattr(error, "strerror", None) or str(error)
            reason = said.split(" [")[0].splitlines()[0].rpartition(": ")[2]
            raise UserError(
                f"Could not save {folder}: {reason}.\n"
                "Earlier checkpoints are intact. Free some disk space and run the command again."
            ) from error
        for step in set(self.steps()[:-_KEPT_RECENT]) - {self.best().step}:
            (self.folder / str(step) / _MARKER).unlink()
            (self.folder / str(step)).rmtree()

    def _absolute(self, step: int) -> epath.Path:
        return absolute(self.folder / str(step))

    def _damaged(self, step: int, reason: str) -> UserError:
        others = ", ".join(str(other) for other in self.steps() if other != step)
        outcome = f"use the other checkpoints (step {others})" if others else "train from the start"
        return UserError(
            f"The checkpoint {self.folder / str(step)} is damaged: {reason}.\n"
            f"Restore that folder from a copy, or delete it to {outcome}."
        )


def _orbax(folder: epath.Path) -> "ocp.Checkpointer":
    """A checkpointer for this process alone: it waits for no other host."""
    import orbax.checkpoint as ocp

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"host{me}")
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt="[" not in str(folder),  # It finds its own files by a glob, which brackets break.
        use_compression=False,  # Weights do not compress.
        multiprocessing_options=alone,
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum
