"""Ranges for numeric settings."""

import dataclasses
import math
from typing import Any

from jaxseg.errors import UserError


def bounded(
    default: Any, least: float = -math.inf, most: float = math.inf, *, above: float = -math.inf
) -> Any:
    """A dataclass field whose numbers must lie in a range."""
    return dataclasses.field(default=default, metadata={"range": (least, most, above)})


def check_range(field: dataclasses.Field, name: str, value: Any) -> None:
    least, most, above = field.metadata.get("range", (-math.inf, math.inf, -math.inf))
    for number in value if isinstance(value, tuple) else (value,):
        if not isinstance(number, int | float):
            continue
        rules = {
            "finite": math.isfinite(number),
            f"at least {least}": number >= least,
            f"above {above}": number > above,
            f"at most {most}": number <= most,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UserError(f"{name} must be {rule}, not {number}.")
