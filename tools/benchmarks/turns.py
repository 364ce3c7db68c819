"""Jobs in processes of their own, which take turns so that a noisy machine slows all alike."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

Call = tuple[Any, ...]
"""A function in `sides`, such as "peer.train", and then its arguments."""

_SETTLING_SECONDS = 0.05
"""Idle thread pools spin for a moment before they sleep."""
_referee: Connection | None = None


def take_turns(calls: Sequence[Call], environment: dict[str, str]) -> list[Any]:
    """Their results. One runs at a time, until it calls `pass_turn` or returns."""
    context, players, results = multiprocessing.get_context("spawn"), [], {}
    try:
        for call in calls:
            ours, theirs = context.Pipe()
            process = context.Process(target=_play, args=(theirs, environment, *call))
            process.start()
            theirs.close()  # So that a job's failure ends the wait for it.
            players.append((ours, process))
        while len(results) < len(calls):
            for number, (pipe, process) in enumerate(players):
                if number not in results:
                    pipe.send(None)
                    if outcome := pipe.recv():
                        (results[number],) = outcome
                        process.join()
                    time.sleep(_SETTLING_SECONDS)
    finally:
        for _, process in players:
            process.kill()
    return [results[number] for number in range(len(calls))]


def pass_turn() -> None:
    if _referee:
        _referee.send(())
        _referee.recv()


def _play(referee: Connection, environment: dict[str, str], job: str, *arguments: Any) -> None:
    global _referee
    _referee = referee
    referee.recv()
    os.environ.update(environment)
    side, name = job.split(".")
    referee.send((getattr(importlib.import_module(f"benchmarks.sides.{side}"), name)(*arguments),))
