"""Mask, score and picture files."""

import io

import numpy as np
import tifffile
from etils import epath
from jaxtyping import Float, Integer
from PIL import Image

from jaxseg.data.pictures import IGNORE_COLOUR, Colours, Picture
from jaxseg.files import write_atomically


def write_mask(
    path: epath.PathLike, mask: Integer[np.ndarray, "height width"], colours: Colours
) -> None:
    """Writes class ids as a palette PNG or a TIFF, by the suffix. `colours` has a row for each id.

    Negative ids become no-data: 255, or 65535 in the 16-bit file that over 255 ids need.
    """
    dtype = np.uint8 if len(colours) <= 255 else np.uint16
    ids = np.maximum(mask, -1, dtype=np.int32).astype(dtype)
    buffer = io.BytesIO()
    if epath.Path(path).suffix == ".png":
        image = Image.fromarray(ids)
        if dtype == np.uint8:
            image.putpalette(colours.tobytes() + bytes(IGNORE_COLOUR) * (256 - len(colours)))
        image.save(buffer, "png", compress_level=2)
    else:
        gdal_no_data = (42113, "s", 0, str(np.iinfo(dtype).max), True)
        tifffile.imwrite(buffer, ids, compression="zlib", extratags=[gdal_no_data])
    write_atomically(path, buffer.getvalue())


def write_score(path: epath.PathLike, score: Float[np.ndarray, "height width"]) -> None:
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, score.astype(np.float32, copy=False))
    write_atomically(path, buffer.getvalue())


def write_photo(path: epath.PathLike, picture: Picture) -> None:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "jpeg", quality=90)
    write_atomically(path, buffer.getvalue())
