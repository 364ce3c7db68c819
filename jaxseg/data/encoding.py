"""Images and masks as the bytes of a file, losing nothing."""

import html
import io
import zlib
from collections.abc import Sequence

import imagecodecs
import numpy as np
import tifffile
from jaxtyping import Int
from PIL import Image

from jaxseg.data import decoding, tiff
from jaxseg.data.catalogue import Item
from jaxseg.data.marks import COLOUR, Colour, Marks, colour_of
from jaxseg.data.pictures import distinct_colours
from jaxseg.data.pixels import RGB, Layout, Pixels

_SUFFIXES = {b"\x89PNG": ".png", b"\xff\xd8\xff": ".jpg"} | dict.fromkeys(tiff.SIGNATURES, ".tif")


def image_file(item: Item, layout: Layout | None = None) -> tuple[bytes, str]:
    """The content and suffix of an item's image: its own file where that is upright and usual.

    Give a `layout` to have the bands chosen or named, which rules out a copy.
    """
    content = None if layout else item.encoded()
    if content and decoding.read_header(item.file, content).orientation == 1:
        for signature, suffix in _SUFFIXES.items():
            if content.startswith(signature):
                return content, suffix
    return encode_image(item.read(layout or Layout()).pixels)


def encode_image(pixels: Pixels) -> tuple[bytes, str]:
    values, bands = np.ascontiguousarray(pixels.values), pixels.bands
    is_picture = pixels.header.photo and values.dtype == np.uint8 and bands in (RGB, ("grey",))
    if is_picture and pixels.valid is None:
        return _png(values if bands == RGB else values[..., 0]), ".png"
    descriptions = "".join(
        f'<Item name="DESCRIPTION" sample="{band}" role="description">'
        f"{html.escape(name).encode('ascii', 'xmlcharrefreplace').decode()}</Item>"
        for band, name in enumerate(pixels.names)
    )
    tags = pixels.header.grid.tags() if pixels.header.grid else []
    if descriptions:
        metadata = f"<GDALMetadata>{descriptions}</GDALMetadata>"
        tags.append((tiff.GDAL_METADATA, "s", 0, metadata, True))
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(
            values if len(bands) > 1 else values[..., 0],
            photometric="rgb" if bands == RGB else "minisblack",
            planarconfig="contig" if len(bands) > 1 else None,
            compression="zlib",
            compressionargs={"level": 1},
            predictor=values.dtype.kind in "iu",
            metadata=None,
            extratags=tags,
        )
        if pixels.valid is not None:
            writer.write(pixels.valid, photometric="mask", subfiletype=4, metadata=None)
    return buffer.getvalue(), ".tif"


def encode_mask(
    ids: Int[np.ndarray, "height width"], classes: int, colours: Sequence[Colour] = ()
) -> bytes:
    """A PNG of class ids, in which negative ones become 255, or 65535 past 255 classes."""
    dtype = np.uint8 if classes <= 255 else np.uint16
    picture = Image.fromarray(np.maximum(ids, -1).astype(dtype))
    if dtype == np.uint8:
        palette = np.full((256, 3), 255, np.uint8)
        palette[:classes] = colours if len(colours) == classes else distinct_colours(classes)
        picture.putpalette(palette.tobytes())
    buffer = io.BytesIO()
    picture.save(buffer, "png", compress_type=zlib.Z_RLE)  # Quickest, and smallest for masks.
    return buffer.getvalue()


def encode_values(marks: Marks) -> bytes:
    """A mask's own values, whatever they mean: as PNG if it can hold them, or else as TIFF."""
    keys, buffer = marks.keys, io.BytesIO()
    if keys.max() >= COLOUR:
        colours = np.array([colour_of(key) for key in keys.tolist()], np.uint8)
        return _png(marks.paint(colours))
    if keys.min() >= 0 and keys.max() < 2**16:
        return _png(marks.paint(keys.astype(np.min_scalar_type(keys.max()))))
    tifffile.imwrite(buffer, marks.paint(keys), compression="zlib")
    return buffer.getvalue()


def _png(values: np.ndarray) -> bytes:
    return bytes(imagecodecs.png_encode(values, level=2))
