"""Prediction from files to files."""

import collections
import contextlib
import functools
import json
import math
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np
from etils import epath
from tqdm import tqdm

from jaxseg import anomaly as anomalies
from jaxseg import data, postprocess, sharding
from jaxseg.data.formats.listing import IMAGE_SUFFIXES, list_tree
from jaxseg.data.parallel import read_ahead
from jaxseg.data.problems import FileError
from jaxseg.data.recent import forget_recent
from jaxseg.data.survey import digest_of
from jaxseg.errors import UserError
from jaxseg.files import has_tiff_suffix
from jaxseg.inference import rasters, video
from jaxseg.inference.finishing import Prediction, Request
from jaxseg.inference.ledger import Ledger, Order
from jaxseg.inference.polygons import check_format, write_labelme_classes
from jaxseg.inference.predictor import Predictor
from jaxseg.inference.products import Predicted, Products
from jaxseg.inference.rasters import Raster
from jaxseg.inference.sheets import Scene, Sheet

# Past these, an image is done alone with its maps on disk: if it needs tiles, and if it does not.
_MOST_TILED_PIXELS, _MOST_PIXELS = 2**22, 2**26


@dataclass(frozen=True)
class Written:
    images: int
    """The images and videos that have their outputs now."""
    kept: int
    """Those among them that an earlier call had finished."""
    unreadable: list[str]
    """A message for each input that has none."""


def predict_with(
    predictor: Predictor,
    *,
    input: epath.PathLike,
    out: epath.PathLike,
    anomaly: str | Sequence[str] = (),
    false_alarms: float | None = None,
    overlays: bool = True,
    probabilities: bool = False,
    polygons: str | None = None,
    no_data_as: str | int | None = None,
) -> Written:
    """Writes masks for an image, a video, or a folder of them. Called again, it does what is left.

    Args:
        predictor: From `jaxseg.load`.
        input: A file, or a folder whose subfolders are kept in `out`.
        out: The folder to write in. Only earlier predictions in it are ever replaced.
        anomaly: Anomaly scores to write maps of.
        false_alarms: Marks as unknown what the first score puts above this share of known pixels.
        overlays: Whether to write pictures to look at.
        probabilities: Whether to write each class's probability.
        polygons: `geojson` or `labelme`, to write the mask as that too.
        no_data_as: The name or id of a class, for mask files to hold in place of no-data.
    """
    schema = predictor.schema
    if polygons is not None:
        check_format(polygons)
    if no_data_as is not None:
        ids = schema.output_ids
        no_data_as = ids[postprocess.place_of(str(no_data_as), schema.classes, ids)]
    images, videos = _find(input, schema)
    request = predictor.request(anomaly, probabilities, false_alarms)
    products = Products(schema, request, overlays, polygons, no_data_as, _digest(request.scorer))
    job = _Job(predictor, products, Ledger(out, _identity(predictor, request)), images, videos)
    left = sharding.on_leader(lambda: job.ledger.claim(input, job.orders))
    if polygons == "labelme" and sharding.is_leader():
        unknown = request.alarm is not None
        write_labelme_classes(job.ledger.folder / "labelme", schema, unknown=unknown)
    host, hosts = sharding.host_share()
    mine = left[host::hosts]
    for _ in tqdm(job.run(mine), "predict", len(mine), disable=host > 0 or not mine, unit="file"):
        pass
    gathered = sharding.gather_bytes(json.dumps(list(map(str, job.unreadable))).encode())
    messages = sorted(message for content in gathered for message in json.loads(content))
    return Written(len(job.orders) - len(messages), len(job.orders) - len(left), messages)


class _Job:
    """Orders are numbered: first the images, then the videos."""

    def __init__(
        self,
        predictor: Predictor,
        products: Products,
        ledger: Ledger,
        images: Any,
        videos: dict[str, str],
    ) -> None:
        self._predictor, self._products, self._images = predictor, products, images
        self.ledger, self._videos = ledger, list(videos)
        self._rasters: dict[int, Raster] = {}
        self.unreadable: list[UserError] = []
        self.orders = []
        for item in images.items if images else ():
            recipes = {file: it.recipe for file, it in products.of(item.name, item.paths).items()}
            self.orders.append(Order(item.name, item.paths, recipes))
        for name, file in videos.items():
            self.orders.append(
                Order(f"{name}/", [file], dict.fromkeys(video.painters(name, products), ""))
            )

    def run(self, numbers: Sequence[int]) -> Iterator[None]:
        """Yields as each is written."""
        count = len(self._images)
        together, alone = self._sort([it for it in numbers if it < count])

        def write(number: int, example: data.Example, prediction: Prediction) -> None:
            with self._noting_faults():
                self._write(number, Scene.of(example), prediction)

        yield from self._predictor.map(
            self._images,
            write,
            indices=together,
            request=self._products.request,
            on_unreadable=self.unreadable.append,
        )
        for number in alone + [it for it in numbers if it >= count]:
            with self._noting_faults():
                (self._write_large if number < count else self._write_video)(number)
            yield

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self.unreadable.append(error)

    def _sort(self, numbers: Sequence[int]) -> tuple[list[int], list[int]]:
        """From headers: which images go in batches, and which go alone."""

        def describe(number: int) -> None:
            with self._noting_faults():
                self._rasters[number] = rasters.describe(self._images.items[number])

        def is_large(raster: Raster) -> bool:
            limit = _MOST_TILED_PIXELS if self._has_windows(raster) else _MOST_PIXELS
            return math.prod(raster.size) > limit

        list(read_ahead(describe, numbers))
        large = {number for number, raster in self._rasters.items() if is_large(raster)}
        return sorted(self._rasters.keys() - large), sorted(large)

    def _has_windows(self, raster: Raster) -> bool:
        """Whether the predictor reads it a part at a time."""
        return self._predictor.needs_tiles(raster) or self._predictor.is_map(raster)

    def _write(self, number: int, scene: Scene, prediction: Prediction) -> None:
        order, raster = self.orders[number], self._rasters[number]
        products = self._products.of(order.name, raster.item.paths)
        done = Predicted(raster, scene, prediction)
        with self.ledger.writing(order) as stage:
            for file in self.ledger.missing(order):
                products[file].save(stage(file), done)

    def _write_large(self, number: int) -> None:
        raster, predictor = self._rasters[number], self._predictor
        if self._has_windows(raster) and has_tiff_suffix(raster.reference):
            scene = raster.scene(predictor.schema, predictor.is_map(raster))
        else:
            scene = Scene.of(self._images[number], predictor.is_map(raster))
        on_disk = functools.partial(Sheet, folder=self.ledger.scratch)
        with tqdm(desc=raster.item.name, unit="tile", leave=False, delay=1) as bar:

            def advance(tiles: int) -> None:
                bar.total = tiles
                bar.update()

            prediction = predictor.predict_scene(scene, self._products.request, on_disk, advance)
        self._write(number, scene, prediction)
        forget_recent()

    def _write_video(self, number: int) -> None:
        order = self.orders[number]
        painters = video.painters(self._videos[number - len(self._images)], self._products)
        with self.ledger.writing(order) as stage:
            files = {stage(file, ".mp4"): painters[file] for file in self.ledger.missing(order)}
            video.convert(order.sources[0], files, self._predictor, self._products)


def _find(path: epath.PathLike, schema: data.Schema) -> tuple[Any, dict[str, str]]:
    """The images, and each video's file by the name of its outputs."""
    tree = list_tree(path)
    found = {posixpath.join(*each): tree.path(*each) for each in tree.files(*video.SUFFIXES)}
    stems = {name: posixpath.splitext(name)[0] for name in found}
    uses = collections.Counter(stem.casefold() for stem in stems.values())
    videos = {
        name if uses[stem.casefold()] > 1 else stem: found[name] for name, stem in stems.items()
    }
    if videos and not any(tree.files(*IMAGE_SUFFIXES)):
        return (), videos
    return data.find_images(path, schema), videos


def _identity(predictor: Predictor, request: Request) -> str:
    """All that decides an image's mask. Models from no run folder are never taken for others."""
    weights = predictor.side_files.digest if predictor.side_files else uuid.uuid4().hex
    settings, steps = predictor.settings, postprocess.to_text(request.steps)
    # The same weights may have been imported with other classes or another normalisation.
    schemas = [asdict(run.schema) for run in predictor.runs]
    return json.dumps([weights, schemas, settings.resize, settings.tile, steps, request.alarm])


def _digest(scorer: anomalies.Scorer) -> str:
    return digest_of(*map(np.asarray, jax.tree.leaves(scorer)))
