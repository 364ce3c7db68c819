"""Mask, score and picture files."""

import io

import numpy as np
import tifffile
from etils import epath
from jaxtyping import Float, Integer
from PIL import Image

from jaxseg.data.example import Schema
from jaxseg.data.pictures import IGNORE_COLOUR, Colours, Picture, palette
from jaxseg.data.problems import blame
from jaxseg.files import write_atomically

ANOMALY_FOLDER = "anomaly"

Mask = Integer[np.ndarray, "height width"]

_GDAL_NO_DATA = 42113
_SCORE_PREFIX = "jaxseg anomaly score: "


def id_count(schema: Schema) -> int:
    """Mask files use the data's own ids, among which held-out classes keep their places."""
    return max(len(schema.labels.get("classes", ())), len(schema.classes))


def id_type(count: int) -> type[np.unsignedinteger]:
    """The largest value of the type means no data."""
    return np.uint8 if count <= 255 else np.uint16


def file_ids(mask: Mask, schema: Schema) -> Mask:
    """Turns indices into the schema's classes, or `IGNORE`, into what a mask file holds."""
    return np.array([*schema.output_ids, -1]).astype(id_type(id_count(schema))).take(mask)


def write_prediction(path: epath.PathLike, mask: Mask, schema: Schema) -> None:
    colours = np.zeros((id_count(schema), 3), np.uint8)
    colours[list(schema.output_ids)] = palette(schema)
    write_mask(path, file_ids(mask, schema), colours)


def write_mask(
    path: epath.PathLike, mask: Integer[np.ndarray, "height width"], colours: Colours
) -> None:
    """Writes class ids as a palette PNG or a TIFF, by the suffix. `colours` has a row for each id.

    Negative ids become no-data: 255, or 65535 in the 16-bit file that over 255 ids need.
    """
    dtype = id_type(len(colours))
    ids = mask if mask.dtype == dtype else np.maximum(mask, -1, dtype=np.int32).astype(dtype)
    buffer = io.BytesIO()
    if epath.Path(path).suffix == ".png":
        image = Image.fromarray(ids)
        if dtype == np.uint8:
            image.putpalette(colours.tobytes() + bytes(IGNORE_COLOUR) * (256 - len(colours)))
        image.save(buffer, "png", compress_level=2)
    else:
        gdal_no_data = (_GDAL_NO_DATA, "s", 0, str(np.iinfo(dtype).max), True)
        tifffile.imwrite(buffer, ids, compression="zlib", extratags=[gdal_no_data])
    write_atomically(path, buffer.getvalue())


def declares_no_data(file: str) -> bool:
    """Whether 255 in this mask file is no class, as it is in those that `write_mask` writes."""
    with epath.Path(file).open("rb") as stream:
        if file.lower().endswith(".png"):
            return Image.open(stream).mode == "P"
        return _GDAL_NO_DATA in tifffile.TiffFile(stream).pages.first.tags


def write_score(path: epath.PathLike, score: Float[np.ndarray, "height width"], name: str) -> None:
    buffer = io.BytesIO()
    values = score.astype(np.float32, copy=False)
    tifffile.imwrite(buffer, values, description=_SCORE_PREFIX + name, metadata=None)
    write_atomically(path, buffer.getvalue())


def score_name(file: str) -> str | None:
    """The name that `write_score` put in this file, if it wrote it."""
    if file.endswith(".npy"):
        return None
    with blame(file, "an anomaly map"), epath.Path(file).open("rb") as stream:
        description = tifffile.TiffFile(stream).pages.first.description
    return (
        description.removeprefix(_SCORE_PREFIX) if description.startswith(_SCORE_PREFIX) else None
    )


def write_photo(path: epath.PathLike, picture: Picture) -> None:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "jpeg", quality=90)
    write_atomically(path, buffer.getvalue())
