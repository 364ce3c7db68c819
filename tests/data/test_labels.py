import re

import cv2
import numpy as np
import pytest
from PIL import Image

import jaxseg
from jaxseg.data import ANOMALY, IGNORE, KNOWN
from jaxseg.data.formats.class_lists import read_class_list
from jaxseg.errors import UserError

RED, GREEN = (200, 0, 0), (0, 200, 0)


def runs(mask):
    """The labels of a striped mask, from left to right."""
    return mask[0][np.flatnonzero(np.diff(mask[0], prepend=-99))].tolist()


def palette_image(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(np.ravel(colours).tolist())
    return picture


@pytest.mark.parametrize(
    ("values", "names", "labels", "count"),
    [
        ([0, 1, 2], "", [0, 1, 2], 3),
        ([0, 255], "", [0, 1], 2),
        ([0, 2], "", [0, 1], 2),
        ([0, 1, 255], "", [0, 1, IGNORE], 2),
        ([1, 2, 3], "", [0, 1, 2], 3),
        ([0, 1, 3], "", [0, 1, 3], 4),
        ([0, 255], "crack", [0, 1], 2),
        ([0, 2], "a b", [0, 1], 2),
        ([0, 255], "a b c", [0, IGNORE], 3),
        ([1, 3], "a b c", [0, 2], 3),
        ([0, 128, 255], "a b c", [0, 1, 2], 3),
        ([(0, 0, 0), (1, 1, 1)], "", [0, 1], 2),
        ([(0, 0, 0), GREEN, RED], "", [0, 1, 2], 3),
        ([(0, 0, 0), (0, 128, 0), (224, 224, 192)], "a b c", [0, 2, IGNORE], 3),
        ([(9, 9, 9, 0), (*RED, 255)], "", [0, 1], 2),
    ],
)
def test_what_mask_values_mean(shop, values, names, labels, count):
    shop.pairs(shop.stripes(values))
    if names:
        shop.write("classes.txt", names.replace(" ", "\n"))
    read = shop.read()
    assert (runs(read.examples[0].mask), len(read.schema.classes)) == (labels, count)


def test_one_bit_palette_and_sixteen_bit_masks(shop):
    shop.pairs(shop.stripes([0, 1]).astype(bool), folder="bit")
    shop.pairs(palette_image(shop.stripes([2, 0, 1]), [RED, GREEN, RED]), folder="palette")
    shop.pairs(shop.stripes([*range(300), 65535], (2, 301), np.uint16), folder="deep")
    assert runs(shop.read("bit").examples[0].mask) == [0, 1]
    assert runs(shop.read("palette").examples[0].mask) == [2, 0, 1]
    assert runs(shop.read("deep").examples[0].mask) == [*range(300), IGNORE]


def test_the_mapping_is_decided_for_the_whole_set(shop):
    shop.pairs(shop.stripes([0, 255]), shop.stripes([0, 1, 2, 255]))
    assert runs(shop.read().examples[0].mask) == [0, IGNORE]


@pytest.mark.parametrize("classes", [(), ("clear", "cloud")])
def test_a_stray_value_does_not_turn_255_into_ignore(shop, classes):
    shop.pairs(*[shop.stripes([0, 255])] * 3, shop.stripes([0, 7, 255]))
    with pytest.raises(UserError, match=r"masks/3\.png.*7"):
        shop.read(classes=classes)


def follow_the_error(shop, **arguments):
    """Reads with the first option that the error names."""
    with pytest.raises(UserError) as error:
        shop.read(**arguments)
    name, value = re.search(r"--config\.data\.(\w+)=([\w#,]+)", str(error.value)).groups()
    return shop.read(**arguments, **{name: tuple(value.split(",")) if "," in value else value})


def test_ambiguous_values_name_the_option_that_settles_them(shop):
    shop.pairs(shop.stripes([0, 128, 255]), folder="levels")
    assert runs(follow_the_error(shop, folder="levels").examples[0].mask) == [0, 1, 2]
    named = shop.read("levels", mask_values={"0": "soil", "128": "ignore", "255": "crop"})
    assert (named.schema.classes, runs(named.examples[0].mask)) == (("soil", "crop"), [0, -1, 1])
    shop.pairs(shop.stripes([0, 1]), shop.stripes([0, 255]), folder="mixed")
    assert runs(follow_the_error(shop, folder="mixed").examples[1].mask) == [0, 1]
    swapped = [palette_image(shop.stripes([0, 1]), order) for order in ([RED, GREEN], [GREEN, RED])]
    shop.pairs(*swapped, folder="palettes")
    assert [runs(e.mask) for e in follow_the_error(shop, folder="palettes").examples] == [
        [1, 0],
        [0, 1],
    ]


@pytest.mark.parametrize("colour", [(255, 255, 255), RED])
@pytest.mark.parametrize(("suffix", "line"), [(".jpg", cv2.LINE_8), (".png", cv2.LINE_AA)])
def test_blended_masks_are_refused_then_snapped(shop, colour, suffix, line):
    disc = cv2.circle(np.zeros((128, 128, 3), np.uint8), (60, 60), 40, colour, -1, line)
    shop.pairs(disc, suffix=suffix)
    mask = follow_the_error(shop).examples[0].mask
    assert (mask == (disc[..., 0] > colour[0] / 2)).mean() > 0.99


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffsoil\r\n4 wheeler \r\n\r\n"),
        ("classes.txt", "1: 4 wheeler\n0: soil"),
        ("classes.txt", "soil\t0\n4 wheeler\t1"),
        ("classes.txt", "4 wheeler 1\nsoil 0"),
        ("classes.txt", "soil, 4 wheeler"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsoil:0,0,0::\n4 wheeler:9,8,7::"),
        ("class_dict.csv", "name;r;g;b\nsoil;0;0;0\n4 wheeler;9;8;7"),
        ("_classes.csv", "Pixel Value, Class\n0, soil\n1, 4 wheeler"),
        ("classes.json", '{"0": "soil", "1": "4 wheeler"}'),
    ],
)
def test_class_lists_as_people_save_them(shop, name, text):
    assert read_class_list(str(shop.write(name, text))).names == ("soil", "4 wheeler")


def test_a_class_list_with_colours_names_colour_masks(shop):
    shop.pairs(shop.stripes([GREEN, RED]))
    shop.write("classes.txt", "rust\nleaf")
    with pytest.raises(UserError, match="which colour is which"):
        shop.read()
    shop.write("classes.txt", "rust 200 0 0\nleaf 0 200 0")
    assert runs(shop.read().examples[0].mask) == [1, 0]


def test_a_held_out_class_keeps_the_other_ids_in_mask_files(shop):
    shop.pairs(shop.stripes([0, 1, 2]))
    prepared = shop.train(classes=("a", "b", "c"), anomaly_classes=("b",))
    assert (prepared.schema.classes, prepared.schema.output_ids) == (("a", "c"), (0, 2))
    assert runs(prepared.train[0].mask) == runs(shop.read(schema=prepared.schema).examples[0].mask)
    assert runs(prepared.train[0].mask) == [0, ANOMALY, 1]


def test_evaluation_reuses_the_mapping_where_classes_are_lacking(shop):
    shop.pairs(shop.stripes([10, 20, 30]), folder="a")
    shop.pairs(shop.stripes([30, 20]), folder="b")
    shop.pairs(shop.stripes([30, 40]), folder="c")
    schema = shop.train("a").schema
    assert runs(shop.read("b", schema).examples[0].mask) == [2, 1]
    with pytest.raises(UserError, match=r"unknown labels.*40"):
        shop.read("c", schema)


def test_another_set_is_matched_by_name(shop):
    shop.pairs(shop.stripes([0, 1, 2]), folder="a")
    shop.write("a/classes.txt", "sky\nroad\ncar")
    shop.pairs(shop.stripes([0, 1, 2]), folder="b")
    shop.write("b/classes.txt", "Car\nboat\nsky")
    assert runs(shop.read("b", shop.train("a").schema).examples[0].mask) == [2, IGNORE, 0]


def test_255_beside_zero_is_a_class_even_for_a_run_that_ignored_it(shop):
    shop.pairs(shop.stripes([0, 1, 255]), folder="a")
    shop.pairs(shop.stripes([0, 255]), folder="b")
    assert runs(shop.read("b", shop.train("a").schema).examples[0].mask) == [0, 1]


def test_an_anomaly_only_set_is_never_scored_as_classes(shop):
    shop.pairs(shop.stripes([0, 1, 2, 3, 4]), folder="a")
    shop.pairs(shop.stripes([0, 2]), folder="b")
    read = follow_the_error(shop, folder="b", schema=shop.train("a").schema)
    assert runs(read.examples[0].mask) == [KNOWN, ANOMALY]
    assert read.has_anomalies and not read.has_classes


@pytest.mark.parametrize("folder", ["road_anomaly", "road_anomaly/train"])
def test_no_folder_name_makes_a_set_one_of_anomalies(shop, folder):
    shop.pairs(shop.stripes([0, 1, 2, 3, 4]), folder="a")
    shop.pairs(shop.stripes([0, 2]), folder=folder)
    with pytest.raises(UserError, match="mask_encoding=anomalies"):
        shop.read("road_anomaly", shop.train("a").schema)


def test_a_runs_own_options_reuse_its_mapping(shop):
    shop.pairs(shop.stripes([0, 128, 255]), folder="train")
    shop.pairs(shop.stripes([0, 128]), folder="test")
    schema = shop.train(mask_encoding="distinct").schema
    read = shop.read("test", schema, mask_encoding="distinct")
    assert runs(read.examples[0].mask) == [0, 1]


def test_train_ids_are_not_read_as_the_label_ids_that_the_run_saw(shop):
    shop.write("a/leftImg8bit/x_leftImg8bit.png", shop.image())
    shop.write("a/gtFine/x_gtFine_labelIds.png", shop.stripes([7, 8, 23]))
    schema = shop.train("a").schema
    shop.pairs(shop.stripes([0, 1, 7]), folder="b")
    shop.write("b/classes.txt", "\n".join(schema.classes))
    assert runs(shop.read("b", schema).examples[0].mask) == [0, 1, 7]


def test_a_converted_set_scores_as_the_original(shop):
    shop.pairs(shop.stripes([1, 2, 3]), folder="a/train")
    shop.pairs(shop.stripes([2, 3]), folder="a/val")
    jaxseg.convert(shop.root / "a", "folder", shop.root / "b")
    read = shop.read("b", shop.train("a").schema, split="validation")
    assert runs(read.examples[0].mask) == [1, 2]


def test_a_list_that_lacks_the_background_is_told_so(shop):
    shop.pairs(shop.stripes([0, 1, 2]))
    with pytest.raises(UserError, match="leaves out the background"):
        shop.read(classes=("cat", "dog"))
    assert runs(shop.read(classes=("bg", "cat", "dog")).examples[0].mask) == [0, 1, 2]


def test_naming_one_of_two_values(shop):
    shop.pairs(shop.stripes([0, 255]))
    assert shop.read(mask_values={"255": "cloud"}).schema.classes == ("background", "cloud")


def test_numbered_names_stay_whole_and_case_clashes_name_the_list(shop):
    shop.pairs(shop.stripes([0, 1]))
    listed = shop.write("classes.txt", "zone 2\nzone 1\nZone 1")
    found = jaxseg.inspect(shop.root)
    assert list(found.classes) == ["zone 2", "zone 1", "Zone 1"]
    assert {problem.file for problem in found.problems} == {str(listed)}


def test_trimmed_palettes_do_not_merge_classes(shop):
    shop.pairs(*(palette_image(shop.stripes([0, 1]), [(0, 0, 0), each]) for each in (GREEN, RED)))
    assert [runs(each.mask) for each in follow_the_error(shop).examples] == [[0, 1], [0, 2]]
