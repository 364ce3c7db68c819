"""Keeping a second job out of a run folder that is in use."""

import contextlib
import fcntl
from collections.abc import Iterator

from etils import epath

from jaxseg.errors import UserError
from jaxseg.files import is_remote


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    """The system drops the lock when its holder dies, so a killed job can resume at once."""
    folder.mkdir(parents=True, exist_ok=True)
    if is_remote(folder):
        yield
        return
    with open(folder / ".lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another job is training in {folder}. Wait for it, or pass another --workdir."
            ) from None
        yield
