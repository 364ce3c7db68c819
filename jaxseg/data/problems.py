"""What can be wrong with a file, and the limits past which one is refused."""

import contextlib
import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxseg.errors import UserError

logger = logging.getLogger(__name__)

MAX_PIXELS = 2**28
"""In an image that is decoded whole. Rasters that are read in windows may have more."""
MAX_RASTER_PIXELS = 2**38
MAX_IMAGE_BYTES = 2**31
MAX_BANDS = 1024
MAX_CLASSES = 4096
MAX_JSON_BYTES = 2**30
MAX_RECORD_BYTES = 2**30

_PROBLEMS_LOGGED = 10


class Problem(NamedTuple):
    file: str
    reason: str
    fatal: bool = True
    """Whether training stops for it."""


class FileError(UserError):
    """A fault of one file, which `inspect` lists and goes on from."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(file, reason)
        self.problem = Problem(file, reason)

    def __str__(self) -> str:
        return f"{self.problem.file}: {self.problem.reason}"


@contextlib.contextmanager
def blame(file: str, kind: str) -> Iterator[None]:
    """Turns whatever a decoder raises on a damaged file into an error that names the file."""
    try:
        yield
    except (UserError, ImportError):
        raise
    except FileNotFoundError as error:
        raise FileError(file, "does not exist.") from error
    except Exception as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        cause = cause[:200].rstrip(".") or type(error).__name__
        raise FileError(file, f"is unreadable as {kind} ({cause}).") from error


def check_size(file: str, size: tuple[int, int], bands: int = 1, itemsize: int = 1) -> None:
    """Refuses an image that is past the limits, from its header alone."""
    height, width = size
    if min(height, width, bands) < 1:
        raise FileError(file, f"has no pixels: it is {width}×{height} with {bands} bands.")
    if bands > MAX_BANDS:
        raise FileError(file, f"has {bands:,} bands; the limit is {MAX_BANDS:,}.")
    if math.prod(size) > MAX_PIXELS or math.prod(size) * bands * itemsize > MAX_IMAGE_BYTES:
        raise FileError(
            file,
            f"is {width}×{height}, past the limit of {MAX_PIXELS:,} pixels or 2 GiB for an image "
            "decoded whole. Larger ones are read in windows from TIFF, with the `geo` extra.",
        )


def abridged(texts: Sequence[str], most: int) -> str:
    shown = ", ".join(texts[:most])
    return f"{shown} and {len(texts) - most:,} more" if len(texts) > most else shown


def stop_if_fatal(problems: Sequence[Problem], *, skip: bool) -> None:
    """Raises for the first fatal problem, unless told to `skip`."""
    fatal = [problem for problem in problems if problem.fatal]
    if fatal and not skip:
        advice = "To leave such files out, pass --config.data.skip_problems=true."
        if len(fatal) > 1:
            advice = f"{len(fatal) - 1:,} more problems: `jaxseg inspect` lists them. {advice}"
        raise UserError(f"{fatal[0].file}: {fatal[0].reason}\n{advice}")


def stop_or_warn(problems: Sequence[Problem], *, skip: bool) -> None:
    stop_if_fatal(problems, skip=skip)
    for problem in problems[:_PROBLEMS_LOGGED]:
        logger.warning("%s: %s%s", problem.file, problem.reason, " Left out." * problem.fatal)
    if len(problems) > _PROBLEMS_LOGGED:
        logger.warning("%d more: `jaxseg inspect` lists them.", len(problems) - _PROBLEMS_LOGGED)
