"""metrics.jsonl and TensorBoard events."""

import json
from typing import Any

from etils import epath

from jaxseg.files import is_remote, write_atomically

_FILE = "metrics.jsonl"


def read_log(run: epath.Path) -> list[dict[str, Any]]:
    """Training lines have `loss`; validation lines have `miou`."""
    text = (run / _FILE).read_text() if (run / _FILE).exists() else ""
    # What follows the last newline was cut short by a kill.
    return [json.loads(line) for line in text.split("\n")[:-1] if line]


class Log:
    """Continues a run's log after `step`. Later lines are dropped, as those steps run again."""

    def __init__(self, run: epath.Path, step: int) -> None:
        from tensorboardX import SummaryWriter

        self._path = run / _FILE
        self._lines = [json.dumps(line) + "\n" for line in read_log(run) if line["step"] <= step]
        write_atomically(self._path, "".join(self._lines))
        self._events = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1, flush_secs=10)

    def write(self, section: str, step: int, **figures: float) -> None:
        self._lines.append(json.dumps({"step": step} | figures) + "\n")
        if is_remote(self._path):  # An object store cannot append.
            self._path.write_text("".join(self._lines))
        else:
            with self._path.open("a") as file:
                file.write(self._lines[-1])
        for name, value in figures.items():
            self._events.add_scalar(f"{section}/{name}", value, step)

    def close(self) -> None:
        self._events.close()
