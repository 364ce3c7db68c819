"""The models of an ensemble that share a working resolution, and so one jitted call."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Num

from jaxseg import anomaly, data, sharding
from jaxseg.inference import canvas, network, pipeline, sheets, tiles
from jaxseg.inference.canvas import Framing, Size
from jaxseg.inference.network import Member, Plan
from jaxseg.inference.resampling import with_mask
from jaxseg.inference.sheets import Allocate, Block, Plane

Image = Num[np.ndarray, "height width bands"]

_ACCELERATOR_BATCH_PIXELS = 32 * 512 * 512
_LARGEST_BATCH = 64
BATCHES_IN_FLIGHT = 3


class Placement(NamedTuple):
    size: Size
    """The image's, at the working resolution."""
    canvas: Size
    frame: Size | None
    """None if the network's maps need no resampling; else the shape that they are padded to."""

    @property
    def is_tiled(self) -> bool:
        return not canvas.fits(self.size, self.canvas)

    @property
    def program(self) -> tuple[Any, ...]:
        """Images that agree in this can share a batch."""
        return self.canvas, self.frame, self.size == self.canvas, self.is_tiled


@dataclass(frozen=True)
class Team:
    members: Sequence[Member]
    plan: Plan
    framing: Framing
    mean: Sequence[float]
    share: float
    """Its part of the whole ensemble's weight."""

    def keeping_pixels(self) -> "Team":
        return dataclasses.replace(self, framing=dataclasses.replace(self.framing, resize=None))

    def place(self, size: Size) -> Placement:
        resize = self.framing.resize
        working = data.working_size(size, resize)
        shape = self.framing.canvas(working, resized=working != size)
        # An unusual size is resampled even if it is the working size, which saves a program.
        is_direct = working == size and (
            resize is None or shape == size or not canvas.fits(size, shape)
        )
        if is_direct and self.share == 1:
            return Placement(working, shape, None)
        side = max(canvas.round_up(resize or 0), *shape)
        return Placement(working, shape, (side, side))

    def working_image(self, example: data.Example, size: Size) -> Image:
        """Pixels without data take the mean value, as in training."""
        image = example.image
        if example.valid is not None:
            image = np.where(
                example.valid[..., None], image, np.array(self.mean).astype(image.dtype)
            )
        return data.resize_image(image, size)

    def batch_size(self, shape: Size) -> int:
        """A CPU is fastest with one image at a time, which stays in its cache."""
        shards = self.plan.mesh.shape["batch"]
        if not sharding.on_accelerator():
            return shards
        pixels = math.prod(shape) * len(self.plan.views) * max(self.plan.scales) ** 2
        return shards * int(np.clip(_ACCELERATOR_BATCH_PIXELS // pixels, 1, _LARGEST_BATCH))

    def launch(
        self,
        images: Sequence[Image],
        shape: Size,
        batch_size: int,
        scorer: anomaly.Scorer,
        outputs: tuple[str, ...],
        frame: Size | None = None,
    ) -> dict[str, Any]:
        """Starts the network on images that fit the canvas `shape`, and does not wait for it."""
        batch = np.zeros((batch_size, *shape, images[0].shape[-1]), images[0].dtype)
        sizes = np.full((batch_size, 2), shape, np.int32)
        for row, image in enumerate(images):
            batch[row][sheets.whole(image.shape)], sizes[row] = image, image.shape[:2]
        inputs = batch, None if (sizes == shape).all() else sizes
        placed = jax.device_put(inputs, sharding.by_batch(self.plan.mesh))
        plan = self.plan._replace(outputs=outputs, frame=frame)
        return network.compiled()(self.members, scorer, *placed, plan=plan)

    def sweep(
        self,
        read: Callable[[Block], Image],
        placement: Placement,
        scorer: anomaly.Scorer,
        outputs: tuple[str, ...],
        allocate: Allocate,
        on_tile: Callable[[int], object],
    ) -> dict[str, Plane]:
        """The maps of an image that needs tiles. After each, `on_tile` gets their number."""
        rows, columns = map(canvas.spans, placement.size, placement.canvas)
        count = len(rows) * len(columns)
        batches = self._launch_tiles(
            tiles.cut(read, rows, columns), count, placement.canvas, scorer
        )
        blended = tiles.blend(pipeline.work_behind(batches, backlog=1), rows, columns)
        planes: dict[str, Plane] = {}

        def decide(done: tuple[Block, tiles.Maps]) -> tuple[Block, tiles.Maps]:
            return done[0], with_mask(done[1], outputs) if "mask" in outputs else done[1]

        decisions = ([functools.partial(decide, done)] for done in blended)
        for block, maps in pipeline.work_behind(decisions, BATCHES_IN_FLIGHT):
            sheets.store(planes, maps, block, placement.size, allocate)
            on_tile(count)
        return planes

    def _launch_tiles(
        self, images: Iterator[Image], count: int, shape: Size, scorer: anomaly.Scorer
    ) -> Iterator[list[Callable[[], tiles.Maps]]]:
        size = self.batch_size(shape)
        if count < size:
            shards = self.plan.mesh.shape["batch"]
            size = min(size, shards << ((count - 1) // shards).bit_length())
        while batch := list(itertools.islice(images, size)):
            maps = self.launch(batch, shape, size, scorer, ("probabilities",))
            jax.copy_to_host_async(maps)
            yield [functools.partial(row_of, maps, row) for row in range(len(batch))]


def row_of(maps: dict[str, jax.Array], row: int) -> tiles.Maps:
    return {name: np.asarray(batch)[row] for name, batch in maps.items()}
