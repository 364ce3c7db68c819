"""An image of any size, as overlapping tiles whose maps fade into each other."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from jaxseg.data.parallel import work_behind
from jaxseg.inference.canvas import Span
from jaxseg.inference.sheets import Block, shifted

Maps = dict[str, np.ndarray]

# A file stored in strips is decoded across its whole width for any window, so ask it less often.
_TILES_READ_AT_ONCE = 4


def cut(
    read: Callable[[Block], np.ndarray], rows: Sequence[Span], columns: Sequence[Span]
) -> Iterator[np.ndarray]:
    """The tiles' pixels, row by row, read a little ahead."""

    def read_run(row: Span, run: Sequence[Span]) -> list[np.ndarray]:
        left = run[0].seen.start
        pixels = read((row.seen, slice(left, run[-1].seen.stop)))
        return [pixels[:, shifted(column.seen, left)] for column in run]

    runs = (
        [functools.partial(read_run, row, columns[first : first + _TILES_READ_AT_ONCE])]
        for row in rows
        for first in range(0, len(columns), _TILES_READ_AT_ONCE)
    )
    for tiles in work_behind(runs, backlog=2):
        yield from tiles


def sparing_blanks(
    run: Callable[[Iterator[np.ndarray]], Iterable[Maps]], tiles: Iterable[np.ndarray]
) -> Iterator[Maps]:
    """`run(tiles)`, but a tile of one colour takes the maps of the last such, if they are alike.

    Much of a satellite scene can be empty border.
    """
    kinds: collections.deque[Literal["full", "blank", "repeat"]] = collections.deque()

    def distinct() -> Iterator[np.ndarray]:
        last = None
        for tile in tiles:
            colour = _only_colour(tile)
            kinds.append("full" if colour is None else "repeat" if colour == last else "blank")
            last = colour or last
            if kinds[-1] != "repeat":
                yield tile

    blank: Maps = {}
    for maps in run(distinct()):
        while (kind := kinds.popleft()) == "repeat":
            yield blank
        blank = maps if kind == "blank" else blank
        yield maps
    yield from [blank] * len(kinds)


def blend(
    tiles: Iterable[Maps], rows: Sequence[Span], columns: Sequence[Span]
) -> Iterator[tuple[Block, Maps]]:
    """Blocks that cover the image once. Only the strips that later tiles need are held."""
    beside: Maps = {}
    above: list[Maps] = [{} for _ in columns]
    for index, maps in enumerate(tiles):
        row, place = rows[index // len(columns)], index % len(columns)
        column = columns[place]
        done = {}
        for name, values in maps.items():
            values = values[_used(row), _used(column)].copy()
            values, beside[name] = _fade(values.swapaxes(0, 1), beside.get(name), column)
            done[name], above[place][name] = _fade(
                values.swapaxes(0, 1), above[place].get(name), row
            )
        yield (row.kept, column.kept), done


def _only_colour(tile: np.ndarray) -> bytes | None:
    """The one pixel that fills the tile, if one does."""
    is_blank = (tile[0] == tile[0, 0]).all() and (tile == tile[0]).all()
    return tile[0, 0].tobytes() if is_blank else None


def _used(span: Span) -> slice:
    return shifted(slice(span.kept.start, span.kept.stop + span.fade_out), span.seen.start)


def _fade(
    values: np.ndarray, before: np.ndarray | None, span: Span
) -> tuple[np.ndarray, np.ndarray]:
    """Blends along the first axis, in place. Returns the final part and the next tile's strip."""
    if span.fade_in:
        ramp = (np.arange(span.fade_in, dtype=np.float32) + 0.5) / span.fade_in
        ramp = ramp.reshape(-1, *[1] * (values.ndim - 1))
        values[: span.fade_in] = ramp * values[: span.fade_in] + (1 - ramp) * before
    kept = len(values) - span.fade_out
    return values[:kept], values[kept:].copy()
