"""The `jaxseg` command."""

import atexit
import contextlib
import gc
import hashlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from jaxseg import cli
from jaxseg.errors import UserError, is_out_of_memory

_OUT_OF_MEMORY = (
    "Out of memory. To evaluate or predict with less, lower --tile or --resize, or split "
    "images over\nseveral devices with --height-shards. To read data with less, lower "
    "--config.data.cache_gb."
)
_WAIT_FOR_HOSTS_MS = 3000


def main(argv: Sequence[str] | None = None) -> int:
    _set_up_logs()
    _collect_garbage_less()
    try:
        return cli.run(list(sys.argv[1:] if argv is None else argv))
    except (UserError, OSError) as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return _leave(128 + signal.SIGINT)
    except Exception as error:
        if is_out_of_memory(error):
            return _fail(_OUT_OF_MEMORY)
        traceback.print_exc()
        return _leave(1)


def _set_up_logs() -> None:
    logger = logging.getLogger("jaxseg")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    # When a read or write fails, Orbax logs a traceback before it raises, and each transfer that
    # it abandoned prints another. They would bury the message about the disk or the checkpoint.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_abandoned


def _unless_abandoned(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _collect_garbage_less() -> None:
    """Searching all of JAX's objects for cycles, as it loads and at exit, takes half a second."""
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _fail(message: str) -> int:
    if not (_has_joined_hosts() and _leader_says_it(message)):
        print(f"error: {message}", file=sys.stderr)
    return _leave(2)


def _leader_says_it(message: str) -> bool:
    """Whether every host has this error, and this is not the one that leads."""
    from orbax.checkpoint import multihost

    from jaxseg import sharding

    name = hashlib.sha256(message.encode(errors="replace")).hexdigest()
    with contextlib.suppress(RuntimeError):  # Some host did not come.
        multihost.get_barrier_sync_fn()(key=name, timeout_ms=_WAIT_FOR_HOSTS_MS)
        return not sharding.is_leader()
    return False


def _has_joined_hosts() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _leave(status: int) -> int:
    """A normal exit waits for all other hosts, and they may be waiting for this one."""
    if _has_joined_hosts():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
