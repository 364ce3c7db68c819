"""Mistakes that the user can fix."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Names a file or field and the fix. The command line prints it and exits with status 2."""


def is_out_of_memory(error: Exception) -> bool:
    """Of the host or of a device. XLA has no exception class for it."""
    said = "" if isinstance(error, UserError) else str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in said or "resource_exhausted" in said


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name outside `valid`, with the nearest valid one or else the whole list."""
    valid = list(valid)
    nearest = difflib.get_close_matches(name, valid, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(valid)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
