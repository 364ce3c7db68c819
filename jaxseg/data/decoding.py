"""From a file, or a file's bytes, to pixels or marks. The content tells the format."""

import contextlib
import functools
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

import cv2
import imagecodecs
import numpy as np
from etils import epath
from PIL import Image, UnidentifiedImageError

from jaxseg.data import tiff
from jaxseg.data.marks import Marks, colour_keys, to_marks
from jaxseg.data.pixels import Header, Layout, Pixels, upright, without_no_data
from jaxseg.data.problems import MAX_PIXELS, FileError, blame, check_size
from jaxseg.files import has_tiff_suffix

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
_EXIF_ORIENTATION = 274
_LARGE_FILE_BYTES = 2**20
_QUICK_DECODERS: dict[str | None, tuple[Callable[[bytes], np.ndarray], bytes]] = {
    "PNG": (imagecodecs.png_decode, b"IEND\xaeB`\x82"),
    "JPEG": (imagecodecs.jpeg8_decode, b"\xff\xd9"),
}
"""With a whole file's last bytes. They give Pillow's pixels, in one call that frees the GIL."""

# Pillow's own limit is below the 200 megapixels of some phones. Ours is checked before decoding.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, append=True)
# It logs flaws that leave the pixels as they are, such as a bad colour profile.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)


def read_header(file: str, content: bytes | None = None) -> Header:
    with _opened(file, content) as stream:
        if _is_tiff(stream):
            return _tiff_tags(file, stream).header
        return _header(_picture(stream, file))


def read_tiff_tags(file: str) -> tiff.Tags | None:
    with _opened(file, None) as stream:
        return _tiff_tags(file, stream) if _is_tiff(stream) else None


def _tiff_tags(file: str, stream: IO[bytes]) -> tiff.Tags:
    """Each window of a raster asks again, and a large one lists thousands of strips."""
    if isinstance(stream, io.BufferedReader):
        stat = os.fstat(stream.fileno())
        if stat.st_size >= _LARGE_FILE_BYTES:
            return _remembered_tags(file, (stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return tiff.read_tags(stream)


@functools.lru_cache(maxsize=64)
def _remembered_tags(file: str, version: tuple[int, ...]) -> tiff.Tags:
    with open_binary(file) as stream:
        return tiff.read_tags(stream)


def read_pixels(file: str, layout: Layout, content: bytes | None = None) -> Pixels:
    with _opened(file, content) as stream:
        if _is_tiff(stream):
            return tiff.to_pixels(*tiff.read_values(stream, file), layout)
        picture = _picture(stream, file)
        header = _header(picture)
        values = _picture_values(picture, stream)
    values = values.reshape(*values.shape[:2], -1)
    if values.shape[-1] in (2, 4) and values.shape[-1] != len(layout.bands):
        values = _without_last_band(values)
    values, valid = without_no_data(upright(values, header.orientation))
    return Pixels(values, header, valid)


def read_marks(file: str, content: bytes | None = None) -> Marks:
    with _opened(file, content) as stream:
        if _is_tiff(stream):
            tags, values, _ = tiff.read_values(stream, file)
            return tiff_marks(tags, values, file)
        picture = _picture(stream, file)
        orientation = _header(picture).orientation
        values = _deep_values(picture, stream) if _is_deep(picture) else np.asarray(picture)
        marks = to_marks(upright(values, orientation), file)
        if picture.mode == "P":
            colours = colour_keys(picture.getpalette() or [0, 0, 0])
            compact = len(colours) == int(values.max()) + 1
            marks = replace(marks, palette=np.resize(colours, 256), compact=compact)
        return replace(marks, lossy=picture.format in ("JPEG", "MPO"))


def tiff_marks(tags: tiff.Tags, values: np.ndarray, file: str) -> Marks:
    marks = replace(to_marks(values, file), lossy=tags.lossy)
    if tags.colour_map is not None and values.dtype == np.uint8:
        marks = replace(marks, palette=colour_keys(np.resize(tags.colour_map, (256, 3))))
    if tags.no_data is not None and tags.no_data.is_integer() and abs(tags.no_data) < 2**32:
        marks = replace(marks, no_data=int(tags.no_data))
    return marks


def open_binary(file: str) -> IO[bytes]:
    # Building an epath costs as much as reading a small local file.
    return epath.Path(file).open("rb") if "://" in file else open(file, "rb")


@contextlib.contextmanager
def _opened(file: str, content: bytes | None) -> Iterator[IO[bytes]]:
    with blame(file, "an image"):
        if content is None and "://" in file and not has_tiff_suffix(file):
            content = epath.Path(file).read_bytes()  # One request, rather than one for each chunk.
        with open_binary(file) if content is None else io.BytesIO(content) as stream:
            yield stream


def _is_tiff(stream: IO[bytes]) -> bool:
    signature = stream.read(4)
    stream.seek(0)
    return signature in tiff.SIGNATURES


def _picture(stream: IO[bytes], file: str) -> Image.Image:
    try:
        picture = Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        reason = "is unreadable: it is empty, damaged, or no PNG, JPEG, TIFF or the like."
        raise FileError(file, reason) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise FileError(file, f"is past the limit of {MAX_PIXELS:,} pixels.") from None
    check_size(file, (picture.height, picture.width), len(picture.getbands()))
    return picture


def _header(picture: Image.Image) -> Header:
    # The PNG plug-in's own `getexif` decodes the image, to look for a tag behind the pixels.
    orientation = Image.Image.getexif(picture).get(_EXIF_ORIENTATION, 1)
    orientation = orientation if orientation in range(1, 9) else 1
    size = picture.size if orientation >= 5 else picture.size[::-1]
    deep = picture.mode.startswith(("I", "F")) or _is_deep(picture)
    return Header((size[0], size[1]), not deep, int(orientation))


def _is_deep(picture: Image.Image) -> bool:
    """Whether it has over 8 bits, which Pillow would cut from colours or stretch to 16."""
    arguments = [tile.args for tile in getattr(picture, "tile", ())]
    if picture.format == "PPM":
        return any(isinstance(each, tuple) and each[-1] > 255 for each in arguments)
    return picture.format == "PNG" and any(";16" in str(each) for each in arguments)


def _deep_values(picture: Image.Image, stream: IO[bytes]) -> np.ndarray:
    stream.seek(0)
    if picture.format == "PNG":
        return imagecodecs.png_decode(stream.read())
    if picture.format == "JPEG2000":
        return imagecodecs.jpeg2k_decode(stream.read())
    values = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is truncated")
    return values[..., ::-1] if values.ndim == 3 else values


def _picture_values(picture: Image.Image, stream: IO[bytes]) -> np.ndarray:
    if _is_deep(picture) or picture.format == "JPEG2000":  # Pillow does not tell the latter's bits.
        return _deep_values(picture, stream)
    is_plain = picture.mode in ("L", "RGB", "RGBA") and "transparency" not in picture.info
    if is_plain and picture.format in _QUICK_DECODERS:
        decode, ending = _QUICK_DECODERS[picture.format]
        stream.seek(0)
        # Pillow judges a flawed file: libjpeg would fill the rest of a truncated one with grey,
        # and libpng refuses whole pixels for a wrong checksum.
        if (content := stream.read()).endswith(ending):
            with contextlib.suppress(RuntimeError, ValueError):
                return decode(content)
    if picture.mode in ("P", "PA", "CMYK", "YCbCr"):
        picture.info.pop("transparency", None)
        picture = picture.convert("RGB")
    return np.asarray(picture)


def _without_last_band(values: np.ndarray) -> np.ndarray:
    if values.shape[-1] == 4:
        return cv2.cvtColor(values, cv2.COLOR_RGBA2RGB)  # Ten times quicker than a strided copy.
    return values[..., :1]
