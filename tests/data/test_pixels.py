import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from jaxseg import data
from jaxseg.data.marks import to_marks
from jaxseg.errors import UserError


@pytest.mark.parametrize("bands", [1, 3])
def test_sixteen_bit_png_keeps_every_bit(shop, bands):
    image = shop.image(bands=bands, dtype=np.uint16)
    path = shop.write("a.png", imagecodecs.png_encode(image.squeeze()))
    np.testing.assert_array_equal(data.read_image(path).image, image)


def test_grey_rgba_and_cmyk_photos_train_together(shop):
    shop.pairs(*[shop.stripes([0, 1])] * 4)
    pictures = [Image.fromarray(shop.image()).convert(mode) for mode in ("L", "RGBA", "CMYK", "P")]
    for index, picture in enumerate(pictures):
        kind = "tiff" if picture.mode == "CMYK" else "png"
        shop.write(f"images/{index}.png", picture, format=kind)
    for example, picture in zip(shop.train(validation_share=0).train, pictures, strict=True):
        np.testing.assert_array_equal(example.image, picture.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_keeps_image_and_mask_lined_up(shop, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = shop.image()
    expected = np.asarray(
        ImageOps.exif_transpose(Image.open(shop.write("images/a.png", stored, exif=exif)))
    )
    for drawn_on in [expected, stored][: 1 + (orientation >= 5)]:
        shop.write("masks/a.png", (drawn_on[..., 0] > 128).astype(np.uint8))
        example = shop.read().examples[0]
        np.testing.assert_array_equal(example.image, expected)
        np.testing.assert_array_equal(example.mask, expected[..., 0] > 128)


@pytest.mark.parametrize(
    ("bands", "options"),
    [(4, {}), (7, {}), (7, {"planarconfig": "contig"}), (5, {"planarconfig": "separate"})],
)
def test_tiff_bands_however_they_are_stored(shop, bands, options):
    image = shop.image(bands=bands, dtype=np.uint16)
    planar = options.get("planarconfig") == "separate"
    tifffile.imwrite(shop.root / "a.tif", image.transpose(2, 0, 1) if planar else image, **options)
    np.testing.assert_array_equal(data.read_image(shop.root / "a.tif").image, image)


def test_no_data_is_ignored_and_left_out_of_the_statistics(shop):
    image = shop.random.normal(500, 20, (12, 16, 2)).astype(np.float32)
    image[0, :, 1], image[1] = np.nan, -9999
    shop.write("masks/a.png", shop.stripes([0, 1]))
    tags = [(42113, "s", 0, "-9999", True)]
    tifffile.imwrite(shop.write("images/a.tif", b""), image, planarconfig="contig", extratags=tags)
    prepared = shop.train()
    example = prepared.train[0]
    assert np.isfinite(example.image).all()
    assert (example.mask[:2] == data.IGNORE).all() and (example.mask[2:] >= 0).all()
    assert prepared.class_pixels.tolist() == [80, 80]
    np.testing.assert_allclose(prepared.schema.mean, image[2:].mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(prepared.schema.std, image[2:].std((0, 1)), rtol=1e-4)


def test_input_that_does_not_match_the_run_is_refused(shop):
    for band in ("B08", "B02", "B03", "B04"):
        tifffile.imwrite(
            shop.write(f"train_features/a/{band}.tif", b""),
            shop.image(bands=1, dtype=np.uint16)[..., 0],
        )
    shop.write("train_labels/a.tif", shop.stripes([0, 1]))
    schema = shop.train().schema
    assert (schema.bands, schema.dtype) == (("blue", "green", "red", "nir"), "uint16")
    assert data.read_image(shop.root / "train_features/a", schema).image.shape == (12, 16, 4)
    with pytest.raises(UserError, match=r"photo\.png: has 3 bands.*4 bands"):
        data.read_image(shop.write("photo.png", shop.image()), schema)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_shrinking_averages_any_number_of_bands(shop, dtype):
    image = shop.image((12, 18), bands=7).astype(dtype)
    resized = data.resize_image(image, data.working_size((12, 18), 6))
    assert resized.dtype == dtype
    np.testing.assert_allclose(resized, image.reshape(4, 3, 6, 3, 7).mean((1, 3)), atol=0.51)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_input_past_the_limits_is_refused_before_it_is_allocated(shop):
    png = bytearray(shop.png(shop.image()))
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    shop.write("pixels/a.png", bytes(png))
    shape = {"shape": (300, 300, 5000), "dtype": "u1", "planarconfig": "contig"}
    tifffile.imwrite(shop.write("bands/a.tif", b""), **shape)
    with shop.write("json/a.json", b"").open("wb") as sparse:
        sparse.truncate(2**31)
    script = """
import resource, struct, sys, psutil, jaxseg
from jaxseg.data.formats.record_files import _checksum
from jaxseg.reports.inspection import inspect
length = struct.pack("<Q", 2**40)
open("a.tfrecord", "wb").write(length + struct.pack("<I", _checksum(length)))
cap = psutil.Process().memory_info().vms + 2**28
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in ("pixels", "bands", "json", "a.tfrecord"):
    print(any("limit" in each.reason for each in inspect(path).problems))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=shop.root, capture_output=True, text=True
    )
    assert result.stdout.split() == ["True"] * 4, result.stderr


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("kind", ["jp2", "ppm"])
def test_other_deep_formats_keep_every_bit(shop, kind, bands):
    image = shop.image((40, 48), bands, np.uint16) // 2
    if kind == "jp2":  # Sentinel-2's have 15 bits.
        content = imagecodecs.jpeg2k_encode(image.squeeze(), reversible=True, bitspersample=15)
    else:
        content = (
            f"P{6 if bands == 3 else 5} 48 40 32767\n".encode() + image.astype(">u2").tobytes()
        )
    np.testing.assert_array_equal(data.read_image(shop.write(f"a.{kind}", content)).image, image)


def test_a_fourth_band_is_not_dropped_to_fit_a_run(shop):
    shop.pairs(shop.stripes([0, 1]))
    tifffile.imwrite(shop.root / "nir.tif", shop.image(bands=4))  # Which tags it as alpha.
    with pytest.raises(UserError, match="has 4 bands"):
        data.read_image(shop.root / "nir.tif", shop.train().schema)


def test_nan_in_one_band_file_is_no_data(shop):
    bands = np.ones((2, 4, 4), np.float32)
    bands[1, 0] = np.nan
    for name, band in zip(("B02", "B03"), bands, strict=True):
        tifffile.imwrite(shop.write(f"a/{name}.tif", b""), band)
    np.testing.assert_array_equal(data.read_image(shop.root / "a").valid, np.isfinite(bands[1]))


def test_what_masks_hold_under_no_data_counts_nowhere(shop):
    for split in ("train", "test"):
        image = shop.image().astype(np.float32)
        image[:, :4] = np.nan
        tifffile.imwrite(shop.write(f"{split}/images/a.tif", b""), image, photometric="rgb")
        shop.write(f"{split}/masks/a.png", shop.stripes([0, 1, 2, 3]))
    for schema in (shop.train().schema, None):
        mask = shop.read(schema=schema, split="test").examples[0].mask
        np.testing.assert_array_equal(mask, shop.stripes([-1, 0, 1, 2], dtype=int))


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, kind, {}) for mode in ("L", "RGB") for kind in ("png", "jpeg")),
        ("RGBA", "png", {}),
        ("RGB", "png", {"icc_profile": b"junk"}),
        ("RGB", "jpeg", {"progressive": True, "subsampling": 1}),
        ("RGB", "jpeg", {"keep_rgb": True}),
    ],
)
def test_photos_decode_as_in_pillow_and_never_when_truncated(shop, caplog, mode, kind, options):
    picture = Image.fromarray(shop.image((41, 67))).convert(mode)
    path = shop.write(f"a.{kind}", picture, **options)
    expected = np.atleast_3d(Image.open(path))[..., :3]
    np.testing.assert_array_equal(data.read_image(path).image, expected)
    assert not caplog.records
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match="truncated"):
        data.read_image(path)


def test_a_wrong_checksum_does_not_lose_a_png_whose_pixels_are_whole(shop):
    image = shop.image()
    content = bytearray(shop.png(image))
    content[-13] ^= 1  # The last byte before the closing chunk.
    np.testing.assert_array_equal(data.read_image(shop.write("a.png", content)).image, image)


def test_counts_stay_exact_past_the_whole_numbers_of_float32():
    values = np.zeros((4101, 4101), np.uint8)
    values[-1] = 1
    assert to_marks(values, "a").histogram()[:2].tolist() == [4100 * 4101, 4101]
    assert to_marks(values, "a").histogram(values == 0)[:2].tolist() == [4100 * 4101, 0]
