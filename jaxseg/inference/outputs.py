"""Mask, score and picture files."""

import functools
import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import tifffile
from etils import epath
from jaxtyping import Integer
from PIL import Image

from jaxseg.data.example import Schema
from jaxseg.data.pictures import ANOMALY_COLOUR, IGNORE_COLOUR, Picture, palette
from jaxseg.data.problems import blame
from jaxseg.data.tiff import GDAL_NO_DATA
from jaxseg.files import write_atomically
from jaxseg.inference import sheets
from jaxseg.inference.sheets import Plane

ANOMALY_FOLDER = "anomaly"

Mask = Integer[np.ndarray, "height width"]
File = str | IO[bytes]
Tags = Sequence[tuple[Any, ...]]
"""TIFF tags, as `tifffile` takes them."""

_SCORE_PREFIX = "jaxseg anomaly score: "
_TIFF_TILE = 512
_MOST_BYTES_IN_TIFF = 2**32 - 2**28


def id_count(schema: Schema) -> int:
    """Mask files use the data's own ids, among which held-out classes keep their places."""
    return max(len(schema.labels.get("classes", ())), len(schema.classes))


def id_type(count: int) -> type[np.unsignedinteger]:
    """The largest value of the type means no data."""
    return np.uint8 if count <= 255 else np.uint16


def file_ids(
    mask: Mask, schema: Schema, *, unknown: bool = False, no_data_as: int | None = None
) -> Mask:
    """Turns a prediction's mask into what a file holds. Unknown is one past the data's ids."""
    count = id_count(schema)
    ids = [*schema.output_ids, count, -1 if no_data_as is None else no_data_as]
    return np.array(ids).astype(id_type(count + unknown)).take(mask)


def save_prediction(
    file: str,
    mask: Plane,
    schema: Schema,
    *,
    is_png: bool,
    unknown: bool,
    no_data_as: int | None,
    place: Tags,
) -> None:
    """A palette PNG, or a TIFF that `place` puts on the ground."""
    count = id_count(schema)
    dtype = id_type(count + unknown)
    to_ids = functools.partial(file_ids, schema=schema, unknown=unknown, no_data_as=no_data_as)
    if not is_png:
        _save_tiff(file, mask, dtype, to_ids, place, compression="zlib")
        return
    size = mask.shape[0], mask.shape[1]
    image = Image.fromarray(sheets.assemble(lambda it: to_ids(mask[it]), size, 2 * _TIFF_TILE))
    if dtype == np.uint8:
        colours = np.full((256, 3), IGNORE_COLOUR, np.uint8)
        colours[:count], colours[count : count + unknown] = 0, ANOMALY_COLOUR
        colours[list(schema.output_ids)] = palette(schema)
        image.putpalette(colours.tobytes())
    image.save(file, "png", compress_level=2)


def is_like_ours(file: str) -> bool:
    """Whether a mask file has a palette or a no-data value, as those written here have."""
    with blame(file, "a mask"), epath.Path(file).open("rb") as stream:
        if file.lower().endswith(".png"):
            return Image.open(stream).mode == "P"
        return tifffile.TiffFile(stream).pages.first.tags.valueof(GDAL_NO_DATA) in ("255", "65535")


def save_score(file: File, score: Plane, name: str, place: Tags = ()) -> None:
    _save_tiff(file, score, np.float32, np.asarray, place, description=_SCORE_PREFIX + name)


def score_name(file: str) -> str | None:
    """The name that `save_score` put in this file, if it wrote it."""
    if file.endswith(".npy"):
        return None
    with blame(file, "an anomaly map"), epath.Path(file).open("rb") as stream:
        description = tifffile.TiffFile(stream).pages.first.description
    return (
        description.removeprefix(_SCORE_PREFIX) if description.startswith(_SCORE_PREFIX) else None
    )


def save_probabilities(file: File, probabilities: Plane, place: Tags = ()) -> None:
    """One float32 band for each class that the model predicts."""
    _save_tiff(file, probabilities, np.float32, np.asarray, place, planarconfig="contig")


def save_photo(file: File, picture: Picture) -> None:
    Image.fromarray(picture).save(file, "jpeg", quality=90)


def write_photo(path: epath.PathLike, picture: Picture) -> None:
    buffer = io.BytesIO()
    save_photo(buffer, picture)
    write_atomically(path, buffer.getvalue())


def _save_tiff(
    file: File,
    plane: Plane,
    dtype: Any,
    convert: Callable[[np.ndarray], np.ndarray],
    place: Tags,
    **options: Any,
) -> None:
    """Tile by tile, so that the plane need not be in memory."""
    height, width = (min(side + -side % 16, _TIFF_TILE) for side in plane.shape[:2])

    def tiles() -> Iterator[np.ndarray]:
        for block in sheets.blocks(plane.shape, _TIFF_TILE):
            yield convert(plane[block]).astype(dtype, copy=False)

    no_data = "nan" if dtype == np.float32 else str(np.iinfo(dtype).max)
    tifffile.imwrite(
        file,
        tiles(),
        shape=plane.shape,
        dtype=dtype,
        tile=(height, width),
        photometric="minisblack",
        bigtiff=math.prod(plane.shape) * np.dtype(dtype).itemsize > _MOST_BYTES_IN_TIFF,
        extratags=[*place, (GDAL_NO_DATA, "s", 0, no_data, True)],
        metadata=None,
        maxworkers=1,
        **options,
    )
