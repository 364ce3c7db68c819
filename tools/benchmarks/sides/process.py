"""Timing a whole command. This process stays small, since a child inherits its peak memory."""

import resource
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload


def timed(_: Workload, command: list[str], folder: Path) -> dict[str, Any]:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {"seconds": seconds, "gigabytes": peak / 1e9, "printed": done.stdout}
