import numpy as np
import pytest

import jaxseg
from jaxseg import data
from jaxseg.data import decoding, geo, inspection
from jaxseg.data.encoding import encode_image
from jaxseg.data.pixels import Layout, Window
from jaxseg.errors import UserError

rasterio = pytest.importorskip("rasterio")
shapely = pytest.importorskip("shapely")
pyogrio = pytest.importorskip("pyogrio")

CRS, WEST, NORTH = "EPSG:32633", 500_000, 5_000_000


def raster(shop, name, values, metres=10, west=WEST, **options):
    values = np.atleast_3d(values)
    height, width, count = values.shape
    transform = rasterio.Affine(metres, 0, west, 0, -metres, NORTH)
    shape = {"height": height, "width": width, "count": count, "dtype": values.dtype}
    (shop.root / name).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        shop.root / name, "w", crs=CRS, transform=transform, **shape, **options
    ) as file:
        file.write(values.transpose(2, 0, 1))


def box(top, left, bottom, right):
    return shapely.box(WEST + 10 * left, NORTH - 10 * bottom, WEST + 10 * right, NORTH - 10 * top)


def geojson(shapes, properties):
    from rasterio.warp import transform_geom

    features = [
        {"type": "Feature", "properties": each, "geometry": transform_geom(CRS, "EPSG:4326", shape)}
        for shape, each in zip(shapes, properties, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


@pytest.mark.parametrize("kind", ["geojson", "gpkg"])
def test_polygons_are_burnt_onto_the_raster(shop, kind):
    raster(shop, "scene.tif", shop.image((20, 30), 5, np.uint16))
    raster(shop, "far.tif", shop.image((20, 30), 5, np.uint16), west=WEST + 9000)
    shapes, names = [box(2, 3, 12, 13) - box(4, 5, 6, 7), box(15, 20, 19, 29)], ["water", "forest"]
    if kind == "geojson":
        shop.write(
            "labels.geojson", geojson(shapes, [{"class": name, "area": 1} for name in names])
        )
    else:
        columns = [np.array(names, object)]
        path = shop.root / "labels.gpkg"
        pyogrio.raw.write(
            path, shapely.to_wkb(shapes), columns, ["class"], crs=CRS, geometry_type="Polygon"
        )
    expected = np.zeros((20, 30))
    expected[2:12, 3:13], expected[4:6, 5:7], expected[15:19, 20:29] = 2, 0, 1
    prepared = shop.train()
    assert prepared.schema.classes == ("_background_", "forest", "water")
    np.testing.assert_array_equal(prepared.train[0].mask, expected)
    assert prepared.unlabelled.names == ["far"]
    shop.assert_survives_conversion()


def test_an_unclear_class_property_names_its_option(shop):
    raster(shop, "images/a.tif", shop.image((20, 30)))
    shop.write("labels/a.geojson", geojson([box(0, 0, 5, 5)], [{"crop": "rye", "owner": "x"}]))
    with pytest.raises(UserError, match="label_property"):
        shop.read()
    assert shop.read(label_property="crop").schema.classes == ("_background_", "rye")
    assert shop.read(label_property="all-one-class").examples[0].mask.sum() == 25


def test_labels_on_another_grid(shop):
    raster(shop, "images/a.tif", shop.image((20, 30)))
    coarse = shop.random.integers(0, 3, (10, 10)).astype(np.uint8)
    raster(shop, "masks/a.tif", coarse, metres=20, west=WEST + 40, nodata=0)
    expected = np.full((20, 30), data.IGNORE)
    expected[:, 4:24] = np.kron(coarse, np.ones((2, 2)))
    np.testing.assert_array_equal(shop.read(classes=("a", "b", "c")).examples[0].mask, expected)
    shop.assert_survives_conversion(classes=("a", "b", "c"))


def test_bands_at_mixed_resolutions(shop):
    fine = shop.image((20, 20), 1, np.uint16)
    raster(shop, "a/B04.tif", fine)
    raster(shop, "a/B11.tif", shop.stripes([100, 900], (10, 10), np.uint16), metres=20)
    image = data.read_image(shop.root / "a").image
    np.testing.assert_array_equal(image[..., :1], fine)
    assert (image[:, :9, 1] == 100).all() and (image[:, 11:, 1] == 900).all()


@pytest.mark.parametrize("labels", ["masks/a.tif", "masks/a.png", "masks/a.geojson"])
def test_one_large_raster_is_validated_on_separate_blocks(shop, labels):
    image, mask = shop.image((300, 400), 4, np.uint16), np.zeros((300, 400), np.uint8)
    image[:100, :100], mask[50:250, 120:330] = 0, 1
    raster(shop, "images/a.tif", image, nodata=0, tiled=True)
    if labels.endswith("tif"):
        raster(shop, labels, mask)
    else:
        shop.write(
            labels, mask if labels.endswith("png") else geojson([box(50, 120, 250, 330)], [{}])
        )
    prepared = shop.train()
    uses = np.zeros((300, 400))
    for example in [*prepared.train, *prepared.validation]:
        top, left = map(int, example.name.partition("@")[2].split("_"))
        window = np.s_[top : top + 100, left : left + 100]
        uses[window] += 1
        np.testing.assert_array_equal(example.image, image[window])
        np.testing.assert_array_equal(example.mask, mask[window])
    np.testing.assert_array_equal(uses, image[..., 0] > 0)
    read = data.open_for_evaluation(shop.config(), prepared.schema, trained_on=prepared.trained_on)
    assert read.examples.names == prepared.validation.names != []


@pytest.mark.parametrize(
    ("ids", "listed"),
    [((0, 1), "water\nforest"), ((1, 2), "water\nforest"), (("1", "2"), "1 water\n2 forest")],
)
def test_polygon_ids_are_named_by_the_class_list(shop, ids, listed):
    raster(shop, "scene.tif", shop.image((20, 30)))
    shapes = [box(0, 0, 5, 5), box(10, 10, 15, 15)]
    shop.write("labels.geojson", geojson(shapes, [{"class": each} for each in ids]))
    shop.write("classes.txt", listed)
    read = shop.read()
    labels = read.examples[0].mask[[2, 12], [2, 12]]
    assert [read.schema.classes[label] for label in labels] == ["water", "forest"]


def test_polygon_ids_that_fit_a_list_in_two_ways_are_refused(shop):
    raster(shop, "scene.tif", shop.image((20, 30)))
    shop.write("labels.geojson", geojson([box(0, 0, 5, 5)], [{"class": 1}]))
    with pytest.raises(UserError, match="whether 'water' is 0 or 1"):
        shop.read(classes=("water", "forest"))


@pytest.mark.parametrize("block", [4096, 8])
def test_convert_keeps_stacked_bands_and_blocks_in_place(shop, monkeypatch, block):
    monkeypatch.setattr(inspection, "WHOLE_BLOCK", block)
    fine = shop.image((16, 24), 1, np.uint16)
    raster(shop, "a/images/x/B01.tif", shop.image((8, 12), 1, np.uint16), metres=20)
    raster(shop, "a/images/x/B04.tif", fine)
    raster(shop, "a/masks/x.tif", shop.stripes([0, 1], (16, 24)))
    jaxseg.convert(shop.root / "a", "folder", shop.root / "b")
    written = sorted((shop.root / "b/images").iterdir())
    assert len(written) == (6 if block == 8 else 1)
    for file in written:
        with rasterio.open(file) as part, rasterio.open(shop.root / "a/images/x/B04.tif") as whole:
            assert (part.crs, part.res) == (whole.crs, whole.res)
            ground = whole.read(1, window=whole.window(*part.bounds))
            np.testing.assert_array_equal(part.read(2), ground)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_windows_share_the_decoding_of_strips_until_the_file_changes(shop, monkeypatch, interleave):
    reads, read = [], geo._read
    monkeypatch.setattr(geo, "_read", lambda *given: reads.append(given[1]) or read(*given))
    file, windows = f"{shop.root}/a.tif", [Window(t, n, 8, 10) for t in (0, 8) for n in (0, 9, 20)]
    for image in (shop.image((16, 30)), shop.image((16, 30))):
        raster(shop, "a.tif", image, compress="deflate", interleave=interleave)
        for window in windows:
            np.testing.assert_array_equal(geo.read_window(file, window)[0], image[window.slices])
    assert reads == [Window(0, 0, 8, 30), Window(8, 0, 8, 30)] * 2


def test_a_part_of_a_rotated_raster_keeps_its_place(shop):
    transform = rasterio.Affine(8, 6, WEST, 6, -8, NORTH)
    shape = {"height": 9, "width": 9, "count": 1, "dtype": "uint8"}
    crs = "+proj=laea +lat_0=50.5 +lon_0=7.25 +ellps=GRS80"
    with rasterio.open(shop.root / "a.tif", "w", crs=crs, transform=transform, **shape) as file:
        file.write(np.ones((1, 9, 9), np.uint8))
    pixels = decoding.read_pixels(f"{shop.root}/a.tif", Layout()).crop(Window(2, 3, 4, 4))
    with rasterio.open(shop.write("b.tif", encode_image(pixels)[0])) as part:
        assert part.transform == transform @ transform.translation(3, 2)
        assert part.crs.to_dict()["lon_0"] == 7.25


def test_one_file_of_polygons_labels_only_images_that_have_a_place(shop):
    for name in "ab":
        shop.write(f"{name}.tif", shop.image((20, 30)))
    shop.write("a.tfw", "\n".join(map(str, (10, 0, 0, -10, WEST + 5, NORTH - 5))))
    shapes = [box(0, 0, 5, 5), shapely.box(0, 0, 9, 9)]
    features = [{"geometry": each.__geo_interface__} for each in shapes]
    shop.write("labels.geojson", {"type": "FeatureCollection", "features": features})
    examples = shop.read().examples
    assert (examples.names, examples[0].mask.sum()) == (["a"], 25)
