"""Images of any size in; masks, probabilities and anomaly maps of the same size out."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import numpy as np
from etils import epath
from flax import nnx

from jaxseg import anomaly, data, models, postprocess, sharding
from jaxseg.data import Example, Schema
from jaxseg.data.formats.arrays import pixels_from
from jaxseg.data.parallel import read_ahead, work_behind
from jaxseg.data.pixels import Layout, conform
from jaxseg.data.splits import ItemSplit
from jaxseg.errors import UserError
from jaxseg.inference import rasters, sheets
from jaxseg.inference.canvas import Framing, Size
from jaxseg.inference.finishing import Prediction, Request, finish_image
from jaxseg.inference.network import Architecture, Member, Plan
from jaxseg.inference.outputs import file_ids
from jaxseg.inference.pipeline import grouped, launched
from jaxseg.inference.resampling import Source
from jaxseg.inference.settings import Settings
from jaxseg.inference.sheets import Allocate, Block, Scene
from jaxseg.inference.team import BATCHES_IN_FLIGHT, Image, Placement, Team
from jaxseg.inference.views import views_of

if TYPE_CHECKING:
    from jaxseg.runs import Run, SideFiles

Result = TypeVar("Result")
Finish = Callable[[int, Example, Prediction], Result]


class _Input(NamedTuple):
    number: int
    example: Example
    is_map: bool
    placements: list[Placement]
    images: list[Image]
    """One for each team. None at all if the image needs tiles."""


class Predictor:
    """One model or an ensemble, on this host's devices. `jaxseg.load` makes one from runs."""

    def __init__(
        self,
        members: Sequence[tuple[nnx.Module, Schema]],
        *,
        usual_sizes: Collection[Size] = (),
        **settings: Any,
    ) -> None:
        """`usual_sizes` are working sizes to run without padding. See `Settings` for the rest."""
        self.schema, self.settings = members[0][1], Settings(**settings)
        self.steps = postprocess.parse(
            self.settings.postprocess or "", self.schema.classes, self.schema.output_ids
        )
        self.runs: list[Run] = []
        self.side_files: SideFiles | None = None
        self.scorer: Callable[[Sequence[str]], anomaly.Scorer] = anomaly.unfitted
        self.alarm: Callable[[str, float], anomaly.Alarm] = _no_alarm
        self.mesh = sharding.make_mesh(self.settings.height_shards, local=True)
        weighted = zip(members, self.settings.shares(len(members)), strict=True)
        by_resolution: dict[int | None, list[tuple[nnx.Module, Schema, float]]] = {}
        for (model, schema), share in weighted:
            resize = self.settings.resolution(schema.resize)
            by_resolution.setdefault(resize, []).append((model, schema, share))
        self._teams = [
            self._team(alike, Framing(resize, usual_sizes, self.settings.tile), len(by_resolution))
            for resize, alike in by_resolution.items()
        ]

    def __call__(self, images: Any) -> Any:
        """Masks as `predict` writes them: for one image, an array of images, or a list of them.

        An image is a file's path, or an array [height, width, bands] of values as a file stores.
        """
        is_list = isinstance(images, list | tuple)
        if not is_list and np.ndim(images) != 4:
            return file_ids(self.predict(images).mask, self.schema)
        results = self.stream(images, lambda i, _, it: (i, file_ids(it.mask, self.schema)))
        masks = [mask for _, mask in sorted(results, key=operator.itemgetter(0))]
        return masks if is_list else np.stack(masks)

    def predict(
        self,
        image: Any,
        *,
        anomaly: str | Sequence[str] = (),
        probabilities: bool = False,
        false_alarms: float | None = None,
    ) -> Prediction:
        """One image's mask, with the named anomaly maps and the class probabilities on request.

        With `false_alarms`, pixels past the first score's threshold for that rate are `ANOMALY`.
        """
        request = self.request(anomaly, probabilities, false_alarms)
        return self.predict_scene(Scene.of(*self._open(image)), request)

    def map(
        self,
        examples: Sequence[Example] | data.Split,
        finish: Finish[Result],
        *,
        indices: Sequence[int] | None = None,
        scores: str | Sequence[str] = (),
        probabilities: bool = False,
        request: Request | None = None,
        on_unreadable: Callable[[UserError], None] | None = None,
    ) -> Iterator[Result]:
        """Yields `finish(index, example, prediction)`, called in threads, in no fixed order.

        A `request` stands in for `scores` and `probabilities`.
        """

        def read(number: int) -> _Input | UserError:
            try:
                example = examples[number]
                return self._prepare(number, example, self._holds_map(examples, number, example))
            except UserError as error:
                return error

        def readable() -> Iterator[_Input]:
            for item in read_ahead(read, numbers):
                if isinstance(item, _Input):
                    yield item
                elif on_unreadable:
                    on_unreadable(item)
                else:
                    raise item

        numbers = range(len(examples)) if indices is None else indices
        return self._run(readable(), finish, request or self.request(scores, probabilities))

    def stream(
        self,
        frames: Iterable[Any],
        finish: Finish[Result],
        request: Request | None = None,
        name: str = "An image",
    ) -> Iterator[Result]:
        """Like `map`, for any iterable of images. Frames of one size come back in order."""
        inputs = read_ahead(
            lambda it: self._prepare(it[0], *self._open(it[1], name)), enumerate(frames)
        )
        return self._run(inputs, finish, request or self.request())

    def request(
        self,
        scores: str | Sequence[str] = (),
        probabilities: bool = False,
        false_alarms: float | None = None,
    ) -> Request:
        """Fits whatever these outputs need, if that has not been done."""
        names = anomaly.check_names(scores)
        if false_alarms is None:
            return Request(self.scorer(names), probabilities, self.steps, None)
        anomaly.check_rate(false_alarms)
        scorer = self.scorer(names or ("max_logit",))
        return Request(scorer, probabilities, self.steps, self.alarm(scorer.names[0], false_alarms))

    def predict_scene(
        self,
        scene: Scene,
        request: Request,
        allocate: Allocate = np.empty,
        on_tile: Callable[[int], object] = lambda tiles: None,
    ) -> Prediction:
        """One image of any size. The prediction's arrays come from `allocate`."""
        valid = allocate(scene.size, bool)

        def read(block: Block) -> Example:
            part = scene.read(block)
            valid[block] = True if part.valid is None else part.valid
            return part

        sources, shards = [], self.mesh.shape["batch"]
        for team, scorer in zip(self._teams, self._scorers(request), strict=True):
            placement = team.place(scene.size, scene.is_map)
            outputs = placement.outputs(request.outputs)
            pixels: Callable[[Block], Image]
            if scene.is_map or placement.size == scene.size:
                watched = dataclasses.replace(scene, read=read)
                pixels = functools.partial(team.working_window, watched, placement.size)
            else:
                image = team.working_image(read(sheets.whole(scene.size)), placement.size)
                pixels = image.__getitem__
            if placement.is_tiled:
                maps, row = team.sweep(pixels, placement, scorer, outputs, allocate, on_tile), None
            else:
                images = [pixels(sheets.whole(placement.size))]
                maps, row = team.launch(images, placement, shards, scorer, outputs), 0
            sources.append(Source(maps, placement.size, team.share, row))
        return finish_image(sources, scene.size, valid, request, allocate)

    def evidence(self, example: Example) -> tuple[anomaly.Evidence, Size]:
        """What scores are computed from, for fitting them, and the corner that the image fills.

        Of an image that needs tiles, that is the first tile's.
        """
        team = self._teams[0]
        placement = team.place(example.image.shape[:2])
        image = team.working_image(example, placement.size)[sheets.whole(placement.canvas)]
        has_features = all(it.has_features for it in team.plan.architectures)
        outputs = ("images", "logits", *["features"] * has_features)
        placement, shards = placement._replace(frame=None), self.mesh.shape["batch"]
        maps = team.launch([image], placement, shards, anomaly.Scorer(), outputs)
        return anomaly.Evidence(**jax.tree.map(lambda it: it[:1], maps)), image.shape[:2]

    def is_map(self, raster: rasters.Raster) -> bool:
        """Whether it is scaled as the training images were, not to the working resolution."""
        return self._scales_maps and raster.is_map(self.schema)

    def needs_tiles(self, raster: rasters.Raster) -> bool:
        return any(team.place(raster.size, self.is_map(raster)).is_tiled for team in self._teams)

    @property
    def _scales_maps(self) -> bool:
        return self.settings.resize == "auto" and any(it.framing.resize for it in self._teams)

    def _holds_map(self, examples: object, number: int, example: Example) -> bool:
        if not (self._scales_maps and isinstance(examples, ItemSplit) and examples.paths[number]):
            return False
        raster = rasters.describe(examples.items[number])
        # A training split serves its images at the working resolution already.
        return raster.size == example.image.shape[:2] and self.is_map(raster)

    def _team(
        self, members: Sequence[tuple[nnx.Module, Schema, float]], framing: Framing, teams: int
    ) -> Team:
        total = sum(share for *_, share in members)
        architectures, numbers = [], []
        for model, schema, share in members:
            graph, state = nnx.split(models.fold_batch_norm(model))
            arrays, tree = jax.tree.flatten(state)
            architectures.append(Architecture(graph, tree, hasattr(model, "logits_and_features")))
            mean, std = np.array([schema.mean, schema.std], np.float32)
            numbers.append(Member(arrays, mean, std, np.float32(share / total)))
        views, scales = views_of(self.settings.tta), tuple(self.settings.scales)
        plan = Plan(tuple(architectures), views, scales, self.mesh)
        placed = jax.device_put(numbers, sharding.replicated(self.mesh))
        first = members[0][1]
        for_maps = dataclasses.replace(framing, resize=None, zoom=rasters.training_zoom(first))
        return Team(placed, plan, framing, for_maps, first.mean, total if teams > 1 else 1)

    def _open(self, image: Any, name: str = "The image") -> tuple[Example, bool]:
        """Its pixels, and whether it is a map."""
        if isinstance(image, Example):
            return image, False
        if isinstance(image, epath.PathLikeCls):
            example = data.read_image(image, self.schema)
            return example, self._holds_map(data.find_images(image), 0, example)
        layout = Layout(self.schema.bands, self.schema.dtype)
        pixels = conform(pixels_from(image, layout, name), layout, name)
        return Example("image", pixels.values, valid=pixels.valid), False

    def _prepare(self, number: int, example: Example, is_map: bool) -> _Input:
        placements = [team.place(example.image.shape[:2], is_map) for team in self._teams]
        if any(placement.is_tiled for placement in placements):
            return _Input(number, example, is_map, placements, [])
        pairs = zip(self._teams, placements, strict=True)
        images = [team.working_image(example, placement.size) for team, placement in pairs]
        return _Input(number, example, is_map, placements, images)

    def _scorers(self, request: Request) -> Iterator[anomaly.Scorer]:
        """Scores are those of the first team, to which they were fitted."""
        return itertools.chain([request.scorer], [anomaly.Scorer()] * (len(self._teams) - 1))

    def _batch_size(self, item: _Input) -> int:
        pairs = zip(self._teams, item.placements, strict=True)
        return (
            min(team.batch_size(it.frame or it.canvas) for team, it in pairs) if item.images else 1
        )

    def _run(
        self, inputs: Iterable[_Input], finish: Finish[Result], request: Request
    ) -> Iterator[Result]:
        def complete(item: _Input, maps: Sequence[dict[str, Any]], row: int) -> Result:
            parts = zip(maps, item.placements, self._teams, strict=True)
            sources = [Source(batch, it.size, team.share, row) for batch, it, team in parts]
            size, valid = item.example.image.shape[:2], item.example.valid
            return finish(item.number, item.example, finish_image(sources, size, valid, request))

        def jobs(batch: list[_Input], maps: list[dict[str, Any]]) -> list[Callable[[], Result]]:
            first = batch[0]
            if not first.images:
                prediction = self.predict_scene(Scene.of(first.example, first.is_map), request)
                return [functools.partial(finish, first.number, first.example, prediction)]
            return [functools.partial(complete, item, maps, row) for row, item in enumerate(batch)]

        batches = grouped(
            inputs,
            key=lambda item: tuple(placement.program for placement in item.placements),
            size=self._batch_size,
            nbytes=lambda item: item.example.image.nbytes,
        )
        started = launched(functools.partial(self._launch, request), batches, self._pixels)
        return work_behind(itertools.starmap(jobs, started), BATCHES_IN_FLIGHT)

    def _pixels(self, batch: list[_Input]) -> float:
        pairs = zip(self._teams, batch[0].placements, strict=True)
        return max(team.pixels(it.canvas) for team, it in pairs) if batch[0].images else math.inf

    def _launch(self, request: Request, batch: list[_Input]) -> list[dict[str, Any]]:
        """Each team's maps. An image that needs tiles has none yet."""
        if not batch[0].images:
            return []
        size, found = self._batch_size(batch[0]), []
        parts = zip(self._teams, batch[0].placements, self._scorers(request), strict=True)
        for index, (team, placement, scorer) in enumerate(parts):
            images = [item.images[index] for item in batch]
            outputs = placement.outputs(request.outputs)
            maps = team.launch(images, placement, size, scorer, outputs)
            found.append(maps if placement.frame else jax.copy_to_host_async(maps))
        return found


def _no_alarm(score: str, false_alarms: float) -> anomaly.Alarm:
    raise UserError("A threshold is fitted to a run's data: get the predictor from jaxseg.load.")
