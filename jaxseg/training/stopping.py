"""Turning SIGTERM and Ctrl-C into a request that the loop answers after saving."""

import logging
import signal
import threading
from typing import Any, Self

from jaxseg import sharding

logger = logging.getLogger(__name__)


class StopRequest:
    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        if number == self.received == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise KeyboardInterrupt
        self.received = number

    def honour(self, step: int) -> None:
        """Waits for all hosts. If any got a signal, all end as that signal would end them."""
        received = sharding.gather_bytes(bytes([self.received or 0]))
        if not (number := max(received)[0]):
            return
        logger.info("Stopped and saved at step %d. The same command resumes.", step)
        if number == signal.SIGINT and len(received) == 1:
            raise KeyboardInterrupt
        raise SystemExit(128 + number)
