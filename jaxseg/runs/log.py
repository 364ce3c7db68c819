"""metrics.jsonl, and the same figures as TensorBoard events."""

import json
import time
from typing import Any

from etils import epath

from jaxseg.data.formats.record_files import framed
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
        self._is_remote, folder = is_remote(run), run / "tensorboard"
        self._lines = [line for line in read_log(run) if line["step"] <= step]
        for earlier in matching(folder, "events.out.tfevents.*"):
            earlier.unlink()
        # TensorBoard reads a file once, and a later one by its name.
        events = folder / f"events.out.tfevents.{time.time():.0f}.jaxseg"
        self._encoders = {run / _FILE: _as_json, events: _as_event}
        self._rewrite()

    def write(self, step: int, **figures: float) -> None:
        line = {"step": step, **figures, "time": round(time.time(), 3)}
        self._lines.append(line)
        if not self._is_remote:
            for path, encode in self._encoders.items():
                with path.open("ab") as file:
                    file.write(encode(line))
        elif time.monotonic() - self._rewritten > _FLUSH_SECONDS:
            self._rewrite()

    def flush(self) -> None:
        if self._is_remote:
            self._rewrite()

    def _rewrite(self) -> None:
        for path, encode in self._encoders.items():
            write_atomically(path, b"".join(map(encode, self._lines)))
        self._rewritten = time.monotonic()


def _as_json(line: dict[str, Any]) -> bytes:
    return json.dumps(line).encode() + b"\n"


def _as_event(line: dict[str, Any]) -> bytes:
    # Not tensorboardX, whose import loads PyTorch: two seconds and 280 MB.
    from tensorboard.compat.proto.event_pb2 import Event

    figures, section = dict(line), "train" if "loss" in line else "validation"
    event = Event(step=figures.pop("step"), wall_time=figures.pop("time", 0))
    for name, value in figures.items():
        event.summary.value.add(tag=f"{section}/{name}", simple_value=value)
    return framed(event.SerializeToString())
