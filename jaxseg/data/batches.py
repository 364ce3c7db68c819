"""Training batches. Each is a function of the seed and its number, on any number of hosts."""

import contextlib
import functools
import math
from collections.abc import Generator
from typing import NamedTuple

import grain
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, Num

from jaxseg import sharding
from jaxseg.config import AugmentConfig
from jaxseg.data import augment
from jaxseg.data.example import Schema, Split
from jaxseg.data.outliers import Stock

_PREFETCHED_BATCHES = 4


class Batch(NamedTuple):
    images: Num[Array, "batch height width bands"]
    """As stored, each in the top left corner of a canvas that fits the largest."""
    masks: Int[Array, "batch height width"]
    augmentation: augment.Augmentation


def mask_type(schema: Schema) -> type[np.integer]:
    return np.int8 if len(schema.classes) <= 128 else np.int16


class Batches:
    """Streams a set from the host, until `keep_on_devices` finds room for it."""

    def __init__(
        self,
        examples: Split,
        schema: Schema,
        config: AugmentConfig,
        mesh: Mesh,
        *,
        size: int,
        crop: int,
        seed: int,
        outliers: Stock | None = None,
    ) -> None:
        self._examples, self._schema, self._config = examples, schema, config
        self._size, self._crop, self._seed, self._outliers = size, crop, seed, outliers
        self._mesh, self._sharding = mesh, sharding.by_batch(mesh)
        self._sizes = np.array(examples.sizes)
        self._canvas = tuple(int(side) for side in self._sizes.max(axis=0))
        self.resident = False

    def keep_on_devices(self, most_bytes: float) -> None:
        """Copies the set to each device, if it is no larger and there is one host."""
        schema, count = self._schema, len(self._examples)
        image_bytes = len(schema.bands) * np.dtype(schema.dtype).itemsize
        total_bytes = count * math.prod(self._canvas) * (image_bytes + mask_type(schema)().nbytes)
        if jax.process_count() == 1 and total_bytes <= most_bytes:
            everything = self._load(np.arange(count))
            self._stored = jax.device_put(everything, sharding.replicated(self._mesh))
            self._take = jax.jit(_take, out_shardings=self._sharding)
            self.resident = True

    def shapes(self) -> Batch:
        """A batch to compile for. It reads no image."""
        sizes = np.tile(self._canvas, (self._size, 1))
        rng = np.random.default_rng(0)
        drawn = augment.draw(self._config, rng, sizes, self._crop, self._schema, self._outliers)
        shapes = jax.tree.map(
            lambda it: jax.ShapeDtypeStruct((self._size, *it.shape[1:]), it.dtype),
            (*self._load(np.arange(0)), drawn),
        )
        return Batch(*shapes)

    def between(self, first: int, stop: int) -> Generator[Batch, None, None]:
        """The batches with these numbers, prepared ahead in threads."""
        options = grain.ReadOptions(_PREFETCHED_BATCHES, _PREFETCHED_BATCHES)
        prepared = grain.MapDataset.range(first, stop).map(self._prepare).to_iter_dataset(options)
        with contextlib.closing(iter(prepared)) as ahead:
            for pixels, drawn in ahead:
                images, masks = self._take(self._stored, pixels) if self.resident else pixels
                yield Batch(images, masks, drawn)

    def _prepare(self, number: int) -> tuple:
        """This host's rows of the batch, on its devices: their pixels, or where to find them."""
        positions = range(number * self._size, (number + 1) * self._size)
        places = (divmod(position, len(self._sizes)) for position in positions)
        indices = np.array(
            [_order(self._seed, e, len(self._sizes))[i] for e, i in places], np.int32
        )
        rng = np.random.default_rng((self._seed, 1, number))
        drawn = augment.draw(
            self._config, rng, self._sizes[indices], self._crop, self._schema, self._outliers
        )
        shards = self._sharding.addressable_devices_indices_map(indices.shape).values()
        mine = np.unique(np.concatenate([np.arange(self._size)[shard] for shard in shards]))
        pixels = indices if self.resident else self._load(indices[mine])
        local = (pixels, jax.tree.map(lambda values: values[mine], drawn))
        return jax.tree.map(self._place, local)

    def _place(self, rows: np.ndarray) -> jax.Array:
        shape = (self._size, *rows.shape[1:])
        return jax.make_array_from_process_local_data(self._sharding, rows, shape)

    def _load(self, indices: Int[np.ndarray, " count"]) -> tuple[np.ndarray, np.ndarray]:
        shape = (len(indices), *self._canvas)
        images = np.zeros((*shape, len(self._schema.bands)), self._schema.dtype)
        masks = np.zeros(shape, mask_type(self._schema))
        for row, index in enumerate(indices):
            example = self._examples[int(index)]
            height, width, _ = example.image.shape
            images[row, :height, :width] = example.filled(self._schema.mean)
            masks[row, :height, :width] = example.mask
        return images, masks


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> Int[np.ndarray, " count"]:
    return np.random.default_rng((seed, 0, epoch)).permutation(count)


def _take(stored: tuple[Array, Array], indices: Int[Array, " batch"]) -> tuple[Array, Array]:
    return stored[0][indices], stored[1][indices]
