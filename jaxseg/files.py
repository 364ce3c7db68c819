"""Writing files so that a reader never sees half of one."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from etils import epath


def write_atomically(path: epath.PathLike, content: bytes | str) -> None:
    """Writes `content` beside `path`, then renames it into place. Creates missing folders."""
    path = epath.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.PathLike, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxseg"


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)
