"""Paths, on a disk or in an object store, and writing so that no reader sees half a file."""

import glob
import json
import os
import uuid
from pathlib import Path
from typing import Any

from etils import epath


def write_atomically(path: epath.PathLike, content: bytes | str) -> None:
    """Writes `content` beside `path`, then renames it into place. Creates missing folders."""
    content = content.encode() if isinstance(content, str) else content
    if is_remote(path):  # An object appears whole, and needs no folder.
        epath.Path(path).write_bytes(content)
        return
    folder = Path(path).parent
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{uuid.uuid4().hex}.partial"
    try:
        partial.write_bytes(content)
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: epath.PathLike, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def absolute(path: epath.PathLike) -> epath.Path:
    """epath's own `resolve` turns gs://bucket into a folder below the working directory."""
    return epath.Path(path if is_remote(path) else os.path.realpath(path))


def matching(folder: epath.Path, pattern: str) -> list[epath.Path]:
    """epath's own `glob` also takes any brackets in the folder's name for a pattern."""
    return list(epath.Path(glob.escape(str(folder))).glob(pattern))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxseg"


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


def has_tiff_suffix(path: str) -> bool:
    return path.lower().endswith((".tif", ".tiff"))


def path_endings(path: str) -> list[str]:
    """From the whole path down to its last part."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
