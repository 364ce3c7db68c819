"""The models of an ensemble that share a working resolution, and so one jitted call."""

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
from jaxseg.data.parallel import work_behind
from jaxseg.inference import canvas, network, sheets, tiles
from jaxseg.inference.canvas import Framing, Size
from jaxseg.inference.network import Member, Plan
from jaxseg.inference.pipeline import launched
from jaxseg.inference.resampling import row_of, with_mask
from jaxseg.inference.sheets import Allocate, Block, Plane, Scene

Image = Num[np.ndarray, "height width bands"]

_ACCELERATOR_BATCH_PIXELS = 32 * 512 * 512
_LARGEST_BATCH = 64
_SIDE_READ_AT_ONCE = 2048
BATCHES_IN_FLIGHT = 3


class Placement(NamedTuple):
    size: Size
    """The image's, at the working resolution."""
    canvas: Size
    is_padded: bool
    """Whether the program takes each image's size as data."""
    frame: Size | None = None
    """None if the network's maps need no resampling; else the shape that they are padded to."""

    @property
    def is_tiled(self) -> bool:
        return not canvas.fits(self.size, self.canvas)

    @property
    def program(self) -> tuple[Any, ...]:
        """Images that agree in this can share a batch."""
        return self.canvas, self.is_padded, self.frame, self.is_tiled

    def outputs(self, wanted: tuple[str, ...]) -> tuple[str, ...]:
        """What to ask of the network, for these maps at the image's own size."""
        return ("probabilities",) if self.frame else wanted


@dataclass(frozen=True)
class Team:
    members: Sequence[Member]
    plan: Plan
    framing: Framing
    map_framing: Framing
    """For rasters that are larger or smaller pieces of ground than the training images."""
    mean: Sequence[float]
    share: float
    """Its part of the whole ensemble's weight."""

    def place(self, size: Size, is_map: bool = False) -> Placement:
        framing = self.map_framing if is_map else self.framing
        resize, working = framing.resize, framing.working_size(size)
        shape = framing.canvas(working, resized=working != size)
        # A resized image that happens to fill its canvas, or an unusual one that happens to have
        # the working size, is treated like the others. Each exception would be one more program.
        fills = shape == working and (working == size or working in framing.usual_sizes)
        is_direct = working == size and (resize is None or fills or not canvas.fits(size, shape))
        if is_direct and self.share == 1:
            return Placement(working, shape, not fills)
        side = max(canvas.round_up(resize or 0), *shape)
        return Placement(working, shape, not fills, (side, side))

    def working_image(self, example: data.Example, size: Size) -> Image:
        return data.resize_image(example.filled(self.mean), size)

    def working_window(self, scene: Scene, size: Size, block: Block) -> Image:
        """A block of the scene at a working size. A few megapixels of it are read at a time."""
        height, width = sheets.size_of(block)
        if size == scene.size:
            return self.working_image(scene.read(block), (height, width))

        def read(piece: Block) -> Image:
            part = sheets.moved(piece, block[0].start, block[1].start)
            stored = scene.read(sheets.scaled(part, size, scene.size))
            return self.working_image(stored, sheets.size_of(piece))

        side = math.ceil(_SIDE_READ_AT_ONCE * max(size) / max(scene.size))
        return sheets.assemble(read, (height, width), side)

    def batch_size(self, shape: Size) -> int:
        """A CPU is fastest with one image at a time, which stays in its cache."""
        shards = self.plan.mesh.shape["batch"]
        if not sharding.on_accelerator():
            return shards
        pixels = self.pixels(shape) * len(self.plan.views)
        return shards * int(np.clip(_ACCELERATOR_BATCH_PIXELS // pixels, 1, _LARGEST_BATCH))

    def pixels(self, shape: Size) -> float:
        """Of the largest view that a model is shown of an image."""
        return math.prod(shape) * max(self.plan.scales) ** 2

    def launch(
        self,
        images: Sequence[Image],
        placement: Placement,
        batch_size: int,
        scorer: anomaly.Scorer,
        outputs: tuple[str, ...],
    ) -> dict[str, Any]:
        """Starts the network on images that fit the canvas, and does not wait for it."""
        shape = placement.canvas
        batch = np.zeros((batch_size, *shape, images[0].shape[-1]), images[0].dtype)
        sizes = np.full((batch_size, 2), shape, np.int32)
        for row, image in enumerate(images):
            batch[row][sheets.whole(image.shape)], sizes[row] = image, image.shape[:2]
        inputs = batch, sizes if placement.is_padded else None
        placed = jax.device_put(inputs, sharding.by_batch(self.plan.mesh))
        plan = self.plan._replace(outputs=outputs, frame=placement.frame)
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
        run = functools.partial(self._run_tiles, placement.canvas, scorer)
        found = tiles.sparing_blanks(run, tiles.cut(read, rows, columns))
        blended = tiles.blend(found, rows, columns)
        planes: dict[str, Plane] = {}

        def decide(done: tuple[Block, tiles.Maps]) -> tuple[Block, tiles.Maps]:
            return done[0], with_mask(done[1], outputs) if "mask" in outputs else done[1]

        decisions = ([functools.partial(decide, done)] for done in blended)
        for block, maps in work_behind(decisions, BATCHES_IN_FLIGHT):
            sheets.store(planes, maps, block, placement.size, allocate)
            on_tile(len(rows) * len(columns))
        return planes

    def _run_tiles(
        self, shape: Size, scorer: anomaly.Scorer, images: Iterator[Image]
    ) -> Iterator[tiles.Maps]:
        # A quarter of the usual batch, as many images have only a few tiles.
        size = self.batch_size((2 * shape[0], 2 * shape[1]))
        placement = Placement(shape, shape, is_padded=True)

        def launch(batch: list[Image]) -> dict[str, Any]:
            maps = self.launch(batch, placement, size, scorer, ("probabilities",))
            return jax.copy_to_host_async(maps)

        batches = iter(lambda: list(itertools.islice(images, size)), [])
        downloads = (
            [functools.partial(row_of, maps, row) for row in range(len(batch))]
            for batch, maps in launched(launch, batches, lambda _: self.pixels(shape))
        )
        return work_behind(downloads, backlog=1)
