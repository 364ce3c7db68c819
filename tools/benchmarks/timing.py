"""What every benchmark shares: a row of the table, and a stopwatch."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.turns import pass_turn


@dataclass(frozen=True)
class Row:
    """One comparison. Lower is better, and all three figures are in `unit`."""

    work: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    floor: float | None = None
    unit: str = "s"


@dataclass(frozen=True)
class Options:
    """From the command line, for a `rows` that takes an argument."""

    only: str = ""
    compile: bool = False
    cpu: bool = False
    side: int | None = None


def median_seconds(work: Callable[[], object], rounds: int = 5, calls: int = 1) -> float:
    """Times `work`, which must wait for its result, after one call to warm it up."""
    work()
    timed = []
    for _ in range(rounds):
        pass_turn()
        timed += [seconds(work) for _ in range(calls)]
    return statistics.median(timed)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
