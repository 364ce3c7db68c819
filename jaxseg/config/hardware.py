"""Accelerators, by their makers' published figures."""

import re
from typing import NamedTuple

from jaxseg.errors import UserError, unknown


class Chip(NamedTuple):
    flops: float
    """Dense bfloat16, a second."""
    memory: float
    bandwidth: float
    """Of its memory, in bytes a second."""
    link: float
    """To other chips, in bytes a second each way."""
    counted_as: int = 1
    """The name of a v4 or v5p slice counts cores, of which a chip has two."""


CHIPS = {
    "v4": Chip(275e12, 32e9, 1200e9, 270e9, 2),
    "v5e": Chip(197e12, 16e9, 819e9, 200e9),
    "v5litepod": Chip(197e12, 16e9, 819e9, 200e9),
    "v5p": Chip(459e12, 95e9, 2765e9, 600e9, 2),
    "v6e": Chip(918e12, 32e9, 1638e9, 400e9),
    "a100": Chip(312e12, 80e9, 2039e9, 300e9),
    "h100": Chip(989e12, 80e9, 3350e9, 450e9),
}


def parse_slice(name: str) -> tuple[Chip, int]:
    """The chip and the number of devices of a name such as `v5e-256` or `h100-8`."""
    match = re.fullmatch(r"(\w+)-([1-9]\d*)", name.lower())
    if not match:
        raise UserError(
            f"--slice takes a chip and a count, such as v5e-256 or h100-8, not {name!r}."
        )
    if match[1] not in CHIPS:
        raise unknown("chip", match[1], CHIPS)
    chip = CHIPS[match[1]]
    return chip, max(int(match[2]) // chip.counted_as, 1)
