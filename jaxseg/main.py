"""The `jaxseg` command."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from jaxseg import cli
from jaxseg.errors import UserError, is_out_of_memory

_OUT_OF_MEMORY = (
    "error: Out of memory. To evaluate or predict with less, lower --tile or --resize, or split "
    "images over\nseveral devices with --height-shards. To read data with less, lower "
    "--config.data.cache_gb."
)


def main(argv: Sequence[str] | None = None) -> int:
    _set_up_logs()
    try:
        return cli.run(list(sys.argv[1:] if argv is None else argv))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _leave(2)
    except KeyboardInterrupt:
        return _leave(128 + signal.SIGINT)
    except Exception as error:
        if is_out_of_memory(error):
            print(_OUT_OF_MEMORY, file=sys.stderr)
            return _leave(2)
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


def _leave(status: int) -> int:
    """A normal exit waits for all other hosts, and they may be waiting for this one."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
