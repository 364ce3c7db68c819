"""metrics.jsonl, and the same figures as TensorBoard events."""

import json
import time
from typing import Any

from etils import epath

from jaxseg.errors import UserError
from jaxseg.files import is_remote, matching, write_atomically

_FILE = "metrics.jsonl"
# An object store cannot append, and refuses to replace a file more than once a second.
_FLUSH_SECONDS = 15


def read_log(run: epath.Path) -> list[dict[str, Any]]:
    """Training lines have `loss`; validation lines have `miou`."""
    content = (run / _FILE).read_bytes() if (run / _FILE).exists() else b""
    try:
        # What follows the last newline was cut short by a kill.
        return [json.loads(line) for line in content.split(b"\n")[:-1] if line]
    except ValueError as error:
        raise UserError(f"{run / _FILE} is damaged. Delete it, or its bad line.") from error


class Log:
    """Continues a run's log after `step`. Later lines are dropped, as those steps run again."""

    def __init__(self, run: epath.Path, step: int) -> None:
        # Not SummaryWriter: when the disk is full its thread dies, and the next write hangs.
        from tensorboardX.event_file_writer import EventsWriter

        self._path, folder = run / _FILE, run / "tensorboard"
        self._lines = [line for line in read_log(run) if line["step"] <= step]
        write_atomically(self._path, _as_text(self._lines))
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in matching(folder, "events.out.tfevents.*"):
            earlier.unlink()
        self._events = EventsWriter(str(folder / "events"))
        for line in self._lines:
            self._add_event(**line)
        self._flushed = time.monotonic()

    def write(self, step: int, **figures: float) -> None:
        line = {"step": step, **figures, "time": round(time.time(), 3)}
        self._lines.append(line)
        if not is_remote(self._path):
            with self._path.open("a") as file:
                file.write(_as_text([line]))
        self._add_event(**line)
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if is_remote(self._path):
            self._path.write_text(_as_text(self._lines))
        self._events.flush()
        self._flushed = time.monotonic()

    def close(self) -> None:
        self._events.close()

    def _add_event(self, step: float, time: float = 0, **figures: float) -> None:
        from tensorboardX.proto.event_pb2 import Event

        section = "train" if "loss" in figures else "validation"
        event = Event(step=step, wall_time=time)
        for name, value in figures.items():
            event.summary.value.add(tag=f"{section}/{name}", simple_value=value)
        self._events.write_event(event)


def _as_text(lines: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(line) + "\n" for line in lines)
