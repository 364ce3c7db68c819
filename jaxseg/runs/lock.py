"""Keeping a second job out of a run folder that is in use."""

import contextlib
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from jaxseg.errors import UserError
from jaxseg.files import is_remote

_BEAT_SECONDS = 5.0


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    """Creates `folder`, and removes it again if the job put nothing there."""
    created = (
        [] if is_remote(folder) else [it for it in (folder, *folder.parents) if not it.exists()]
    )
    folder.mkdir(parents=True, exist_ok=True)
    with (_lease if is_remote(folder) else _file_lock)(folder / ".lock"):
        try:
            yield
        finally:
            if created and len(list(folder.iterdir())) == 1:
                (folder / ".lock").unlink()
                with contextlib.suppress(OSError):  # Another job may be using a parent.
                    for path in created:
                        os.rmdir(path)


@contextlib.contextmanager
def _file_lock(path: epath.Path) -> Iterator[None]:
    """The system drops the lock when its holder dies, so a killed job can resume at once."""
    with open(path, "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(path) from None
        yield


@contextlib.contextmanager
def _lease(path: epath.Path) -> Iterator[None]:
    """An object store has no locks, so a live job shows itself by changing a file."""
    if path.exists():
        seen = path.read_text()
        time.sleep(3 * _BEAT_SECONDS)
        if path.exists() and path.read_text() != seen:
            raise _in_use(path)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):  # The next beat tries again.
                path.write_text(uuid.uuid4().hex)

    path.write_text(uuid.uuid4().hex)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        path.unlink(missing_ok=True)


def _in_use(lock: epath.Path) -> UserError:
    return UserError(
        f"Another job is training in {lock.parent}. Wait for it, or pass another --workdir."
    )
