"""The files that `predict` makes of one image."""

import functools
import math
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxseg import anomaly
from jaxseg.data import pictures
from jaxseg.data.example import ANOMALY, Schema
from jaxseg.data.pictures import Picture
from jaxseg.files import has_tiff_suffix
from jaxseg.inference import outputs, polygons, sheets
from jaxseg.inference.finishing import Prediction, Request
from jaxseg.inference.rasters import Raster
from jaxseg.inference.sheets import Block, Plane, Scene

_LONGEST_PICTURE = 2048


@dataclass(frozen=True)
class Predicted:
    raster: Raster
    scene: Scene
    prediction: Prediction

    @functools.cached_property
    def place(self) -> outputs.Tags:
        return self.raster.place()


class Product(NamedTuple):
    save: Callable[[str, Predicted], None]
    recipe: str = ""
    """What besides the model and the input decides the content."""


@dataclass(frozen=True)
class Products:
    schema: Schema
    request: Request
    overlays: bool
    polygons: str | None
    no_data_as: int | None
    """The id that mask files hold where the image has no data, if it is a class's."""
    fit: str
    """A digest of what was fitted for the anomaly scores."""

    def of(self, name: str, sources: tuple[str, ...]) -> dict[str, Product]:
        """By their paths in the output folder. The mask is last, so it is renamed last."""
        found = {}
        for place, score in enumerate(self.request.scorer.names):
            folder, recipe = outputs.ANOMALY_FOLDER + f"_{score}" * (place > 0), score + self.fit
            found[f"{folder}/{name}.tif"] = Product(functools.partial(_score, score), recipe)
            if self.overlays:
                save = functools.partial(_heat_map, score)
                found[f"overlays_{score}/{name}.jpg"] = Product(save, recipe)
        if self.request.alarm is not None:
            found[f"regions/{name}.json"] = Product(self._regions)
        if self.request.probabilities:
            found[f"probabilities/{name}.tif"] = Product(_probabilities)
        if self.polygons == "geojson":
            found[f"geojson/{name}.geojson"] = Product(self._geojson)
        if self.polygons == "labelme":
            is_one_file = len(sources) == 1
            image = name + (posixpath.splitext(sources[0])[1] if is_one_file else ".jpg")
            found[f"labelme/{image}"] = Product(_copy if is_one_file else self._preview)
            save = functools.partial(self._labelme, posixpath.basename(image))
            found[f"labelme/{name}.json"] = Product(save)
        if self.overlays:
            found[f"overlays/{name}.jpg"] = Product(self._overlay)
        is_png = not has_tiff_suffix(sources[0])
        recipe = "" if self.no_data_as is None else f"no data as {self.no_data_as}"
        save = functools.partial(self._mask, is_png)
        found[name + (".png" if is_png else ".tif")] = Product(save, recipe)
        return found

    def overlay(self, image: np.ndarray, mask: np.ndarray) -> Picture:
        shown = pictures.preview(image, self.schema.bands)
        return pictures.overlay(shown, mask, pictures.palette(self.schema))

    def _mask(self, is_png: bool, file: str, done: Predicted) -> None:
        outputs.save_prediction(
            file,
            done.prediction.mask,
            self.schema,
            is_png=is_png,
            unknown=self.request.alarm is not None,
            no_data_as=self.no_data_as,
            place=done.place,
        )

    def _overlay(self, file: str, done: Predicted) -> None:
        image = _reduced(lambda block: done.scene.read(block).image, done.scene.size)
        mask = _reduced(done.prediction.mask.__getitem__, done.scene.size)
        outputs.save_photo(file, self.overlay(image, mask))

    def _preview(self, file: str, done: Predicted) -> None:
        image = done.scene.read(sheets.whole(done.scene.size)).image
        outputs.save_photo(file, pictures.preview(image, self.schema.bands))

    def _geojson(self, file: str, done: Predicted) -> None:
        polygons.save_geojson(file, done.prediction.mask, self.schema, done.raster)

    def _labelme(self, image: str, file: str, done: Predicted) -> None:
        polygons.save_labelme(file, done.prediction.mask, self.schema, image)

    def _regions(self, file: str, done: Predicted) -> None:
        alarm = self.request.alarm
        assert alarm is not None
        found = _regions(done.prediction.mask, done.prediction.scores[alarm.score])
        ranked = sorted(found, key=lambda region: -region["score"])
        polygons.save_list(file, alarm._asdict(), "regions", ranked)


def _score(name: str, file: str, done: Predicted) -> None:
    outputs.save_score(file, done.prediction.scores[name], name, done.place)


def _heat_map(name: str, file: str, done: Predicted) -> None:
    score = _reduced(done.prediction.scores[name].__getitem__, done.scene.size)
    outputs.save_photo(file, pictures.heat_map(score))


def _probabilities(file: str, done: Predicted) -> None:
    assert done.prediction.probabilities is not None
    outputs.save_probabilities(file, done.prediction.probabilities, done.place)


def _copy(file: str, done: Predicted) -> None:
    epath.Path(done.raster.reference).copy(file, overwrite=True)


def _regions(mask: Plane, score: Plane) -> Iterator[dict[str, Any]]:
    for block in sheets.blocks(mask.shape, polygons.BLOCK):
        for region in anomaly.list_regions(mask[block] == ANOMALY, score[block]):
            left, top, *size = region["box"]
            yield region | {"box": [left + block[1].start, top + block[0].start, *size]}


def _reduced(read: Callable[[Block], np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """Every n-th row and column, for a picture that is quick to write and to open."""
    step = math.ceil(max(size) / _LONGEST_PICTURE)
    small = math.ceil(size[0] / step), math.ceil(size[1] / step)

    def read_part(part: Block) -> np.ndarray:
        rows, columns = (slice(it.start * step, (it.stop - 1) * step + 1) for it in part)
        return read((rows, columns))[::step, ::step]

    return sheets.assemble(read_part, small, max(_LONGEST_PICTURE // step, 1))
