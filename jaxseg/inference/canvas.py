"""The few shapes that the network is compiled for, and how an image is laid on them.

The choice depends on nothing but the image's size and the run, so neither does the image's mask.
"""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from jaxseg import data

Size = tuple[int, int]
Tile = int | Literal["auto", "none"]

STRIDE = 32
"""A network gives the same answer for a shifted image only if the shift is a multiple of this."""
SMALLEST_TILE = 4 * STRIDE

_CANVASES = (
    *((128, 128), (256, 256), (256, 512), (512, 256), (512, 512)),
    *((512, 1024), (1024, 512), (768, 768), (1024, 1024)),
)
_VIDEO_FRAMES = ((360, 480), (360, 640), (480, 640), (720, 1280), (1080, 1920), (1024, 2048))
_TILE = 768, 768
_OVERLAP = 128
"""The context that a network needs is a number of pixels, whatever the size of the tiles."""
_LONGEST_WHOLE = 2048
_SHORTER_SIDES = (9 / 16, 3 / 4, 1)


class Span(NamedTuple):
    """One tile's place along one axis, in the image's pixels."""

    seen: slice
    """What the network is shown."""
    kept: slice
    """The pixels that are final after this tile. The first `fade_in` blend with the one before."""
    fade_in: int
    fade_out: int
    """This many pixels after `kept` are handed to the next tile."""


@dataclass(frozen=True)
class Framing:
    """How the models of one working resolution see images."""

    resize: int | None
    usual_sizes: Collection[Size] = ()
    tile: Tile = "auto"
    zoom: float = 1
    """Without `resize`, the factor that images are scaled by."""

    def working_size(self, size: Size) -> Size:
        return data.working_size(size, self.resize or max(round(max(size) * self.zoom), 1))

    def canvas(self, size: Size, *, resized: bool) -> Size:
        """The padded shape for an image of this working size, or its tiles' if that is smaller."""
        if isinstance(self.tile, int) and max(size) > self.tile:
            return self.tile, self.tile
        if self.tile == "none" or size in self.usual_sizes or (not resized and self._is_snug(size)):
            return size
        if self.resize is not None and (self.resize <= _LONGEST_WHOLE or self.tile != "auto"):
            sides = [round_up(self.resize * share) for share in _SHORTER_SIDES]
            height, width = (next(side for side in sides if side >= length) for length in size)
            return height, width
        if whole := [canvas for canvas in _CANVASES if fits(size, canvas)]:
            return min(whole, key=math.prod)
        if isinstance(self.tile, int):
            height, width = (min(round_up(length, 512), self.tile) for length in size)
            return height, width
        return min(_tiles_for(size), key=lambda tile: _pixels_computed(size, tile))

    def _is_snug(self, size: Size) -> bool:
        """Whether a size that training never saw is worth a program of its own, with no padding."""
        if size in _VIDEO_FRAMES:
            return True
        if size[0] % STRIDE or size[1] % STRIDE or 2 * math.prod(size) > _LONGEST_WHOLE**2:
            return False
        # Squares are few, and so are sizes of one length. An imported model has no usual sizes,
        # and must give what its original gives.
        return size[0] == size[1] or self.resize is not None or not self.usual_sizes


def round_up(length: float, multiple: int = STRIDE) -> int:
    return math.ceil(length / multiple) * multiple


def fits(size: Size, canvas: Size) -> bool:
    return size[0] <= canvas[0] and size[1] <= canvas[1]


def spans(length: int, tile: int) -> list[Span]:
    """Evenly spaced tiles that overlap, and blend in the overlap's middle."""
    if length <= tile:
        return [Span(slice(0, length), slice(0, length), 0, 0)]
    # Each lies a multiple of the stride from both ends, so that flipped views line up too.
    seen, overlap = tile - -length % STRIDE, min(_OVERLAP, tile // 2 // STRIDE * STRIDE)
    travel, longest_step = (length - seen) // STRIDE, (seen - overlap) // STRIDE
    steps, fade = math.ceil(travel / longest_step), overlap // 2
    starts = [travel * index // steps * STRIDE for index in range(steps + 1)]
    seams = ((start + seen + after - fade) // 2 for start, after in itertools.pairwise(starts))
    return [
        Span(slice(at, at + seen), slice(first, last), fade * (first > 0), fade * (last < length))
        for at, (first, last) in zip(starts, itertools.pairwise([0, *seams, length]), strict=True)
    ]


def _tiles_for(size: Size) -> list[Size]:
    """One tile serves all large images, so memory is flat. A narrow one may go in a single row."""
    along, across = (0, 1) if size[0] > size[1] else (1, 0)
    spanning = (it for it in _CANVASES if it[across] >= size[across] and it[along] >= _TILE[along])
    return [_TILE, *spanning]


def _pixels_computed(size: Size, tile: Size) -> int:
    return math.prod(len(spans(*axis)) * axis[1] for axis in zip(size, tile, strict=True))
