"""From maps at a working resolution to the image's own size, a block at a time.

A mask is resampled as probabilities, so that its edges stay smooth. That is done where the maps
are, so only the mask leaves a device. Coordinates are data, so all sizes share one program.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxseg.inference import sheets
from jaxseg.inference.canvas import Size
from jaxseg.inference.network import id_type
from jaxseg.inference.sheets import Allocate, Plane

_SMALL_BLOCK, _BLOCK = 256, 1024


class Source(NamedTuple):
    """One image's maps from the models of one working resolution."""

    maps: dict[str, Any]
    size: Size
    share: float
    row: int | None = None
    """For maps that are still a batch on a device, the image's place in it."""


class _Taps(NamedTuple):
    before: Int[np.ndarray, " pixels"]
    after: Int[np.ndarray, " pixels"]
    fraction: Float[np.ndarray, " pixels"]


def resample(
    sources: Sequence[Source], size: Size, outputs: tuple[str, ...], allocate: Allocate
) -> dict[str, Plane]:
    """Bilinear, with the sources' probabilities averaged by their shares."""
    on_device = all(source.row is not None for source in sources)
    sources = [_own_shard(source) if on_device else _to_host(source) for source in sources]
    side = _SMALL_BLOCK if max(size) <= 2 * _SMALL_BLOCK else _BLOCK
    planes: dict[str, Plane] = {}
    for block in sheets.blocks(size, side):
        taps = [
            tuple(map(functools.partial(_taps, side), block, source.size, size))
            for source in sources
        ]
        shares = [np.float32(source.share) for source in sources]
        if on_device:
            batches, rows = [it.maps for it in sources], [it.row for it in sources]
            maps = jax.device_get(_combine_rows(batches, rows, taps, shares, outputs))
        else:
            windows = list(map(_window, sources, taps))
            maps = _combine([it[0] for it in windows], [it[1] for it in windows], shares, outputs)
        own = sheets.whole(sheets.size_of(block))
        sheets.store(planes, {name: it[own] for name, it in maps.items()}, block, size, allocate)
    return planes


def with_mask(maps: dict[str, Any], outputs: tuple[str, ...]) -> dict[str, Any]:
    """Adds the likeliest class, and drops the probabilities unless they are wanted."""
    probabilities = maps["probabilities"]
    mask = probabilities.argmax(axis=-1).astype(id_type(probabilities.shape[-1]))
    kept = {name: it for name, it in maps.items() if name != "probabilities" or name in outputs}
    return kept | {"mask": mask}


def row_of(maps: dict[str, jax.Array], row: int) -> dict[str, np.ndarray]:
    """Waits for a batch, and gives one image's maps on the host."""
    return {name: np.asarray(batch)[row] for name, batch in maps.items()}


def _combine(
    sources: Sequence[dict[str, Any]],
    taps: Sequence[tuple[_Taps, ...]],
    shares: Sequence[Any],
    outputs: tuple[str, ...],
) -> dict[str, Any]:
    """For NumPy and JAX arrays alike. Scores are the first source's."""
    resampled = [
        {name: _interpolate(_interpolate(it, 1, columns), 0, rows) for name, it in maps.items()}
        for maps, (rows, columns) in zip(sources, taps, strict=True)
    ]
    votes = (share * maps["probabilities"] for share, maps in zip(shares, resampled, strict=True))
    probabilities = functools.reduce(operator.add, votes)
    return with_mask(resampled[0] | {"probabilities": probabilities}, outputs)


@functools.partial(jax.jit, static_argnums=4)
def _combine_rows(batches: Any, rows: Any, taps: Any, shares: Any, outputs: Any) -> dict[str, Any]:
    sources = [
        jax.tree.map(operator.itemgetter(row), maps)
        for maps, row in zip(batches, rows, strict=True)
    ]
    return _combine(sources, taps, shares, outputs)


def _interpolate(values: Any, axis: int, taps: _Taps) -> Any:
    before, after = (values.take(at, axis, mode="clip") for at in taps[:2])
    return before + (after - before) * taps.fraction.reshape(-1, *[1] * (values.ndim - axis - 1))


def _taps(count: int, part: slice, old: int, new: int) -> _Taps:
    at = ((part.start + np.arange(count) + 0.5) * old / new - 0.5).clip(0, old - 1)
    before = at.astype(np.int32)
    return _Taps(before, np.minimum(before + 1, old - 1), (at - before).astype(np.float32))


def _window(source: Source, taps: tuple[_Taps, ...]) -> tuple[dict[str, Any], tuple[_Taps, ...]]:
    """The part of a source that the taps touch, and the taps counted from its corner."""
    rows, columns = (slice(it.before[0], it.after[-1] + 1) for it in taps)
    moved = (_Taps(it.before - it.before[0], it.after - it.before[0], it.fraction) for it in taps)
    return {name: plane[rows, columns] for name, plane in source.maps.items()}, tuple(moved)


def _own_shard(source: Source) -> Source:
    """The part of the batch on the device that holds the image, so that no other takes part."""
    assert source.row is not None
    maps = {}
    for name, batch in source.maps.items():
        shards = batch.addressable_shards
        first = source.row - source.row % len(shards[0].data)
        maps[name] = next(shard.data for shard in shards if (shard.index[0].start or 0) == first)
    return source._replace(maps=maps, row=source.row - first)


def _to_host(source: Source) -> Source:
    if source.row is None:
        return source
    return source._replace(maps=row_of(source.maps, source.row), row=None)
