import numpy as np
import pytest

import jaxseg
from jaxseg import data
from jaxseg.errors import UserError

LAYOUTS = [
    ("images/{n}.jpg", "masks/{n}.png"),
    ("Image/{n}.JPG", "LABEL/{n}.PNG"),
    ("original/{n}.bmp", "labels/{n}_mask.tif"),
    ("{split}/img/{n}.png", "{split}/ann/{n}.png"),
    ("img_dir/{split}/{n}.png", "ann_dir/{split}/{n}.png"),
    ("images/{split}/{n}.png", "annotations/{split}/{n}.png"),
    ("{split}_images/{n}.png", "{split}_masks/{n}_L.png"),
    ("{split}/{n}.png", "{split}annot/{n}.png"),
    ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
    ("{split}/{n}.jpg", "{split}/{n}.png"),
    ("{n}.jpg", "masks/{n}.jpg.png"),
    ("images/img_{n}.png", "masks/mask_{n}.png"),
    ("images/site{n}/0.png", "masks/site{n}/0.png"),
    ("images/y/{n}.png", "masks/y/{n}.png"),
    ("{split}/x/{n}.png", "{split}/y/{n}.png"),
    ("images/{n}.png", "masks/{n}_drivable_id.png"),
    ("images/{n}-left.png", "masks/{n}-left-road.png"),
    ("case{n}/image.png", "case{n}/mask.png"),
    ("Kvasir-SEG/images/{n}.png", "Kvasir-SEG/masks/{n}.png"),
    ("X_{split}_Input/{n}.png", "X_{split}_GroundTruth/{n}_segmentation.png"),
    ("images/{n}.v1.2.png", "masks/{n}.v1.2.png"),
]


def fill(shop, image, mask):
    """Each pair's width is its own, and its mask's height of ones tells which it is."""
    for n, split in enumerate(["train", "train", "val"]):
        shop.write(image.format(n=n, split=split), shop.image((8, 8 + n)))
        ones = np.repeat(np.arange(8)[:, None] <= n, 8 + n, axis=1).astype(np.uint8)
        shop.write(mask.format(n=n, split=split), ones)


def assert_paired(shop, has_splits, **settings):
    examples = list(shop.read(**settings).examples)
    assert sorted((e.image.shape[1] - 8, e.mask[:, 0].sum() - 1) for e in examples) == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]
    found = jaxseg.inspect(config=shop.config(**settings))
    assert found.problems == []
    assert found.splits == ({"train": 2, "validation": 1} if has_splits else {"all": 3})


@pytest.mark.parametrize(("image", "mask"), LAYOUTS)
def test_usual_layouts_pair_without_options(shop, image, mask):
    fill(shop, image, mask)
    for folder in {path.parent for path in shop.root.rglob("*.*")}:
        for stray in (".DS_Store", "._0.png", "Thumbs.db", "../__MACOSX/images/0.png"):
            if folder != shop.root or ".." not in stray:
                shop.write(folder / stray, b"stray")
    assert_paired(shop, "{split}" in image)


def test_options_reach_any_other_arrangement(shop):
    fill(shop, "{split}/shots/{n}-left.png", "drawn/{split}/v2-{n}.png")
    assert_paired(shop, True, images="{split}/shots/*-left.png", masks="drawn/{split}/v2-*.png")


def test_masks_may_lie_outside_the_data(shop, tmp_path):
    fill(shop, "{n}.png", "../elsewhere/{n}.png")
    assert_paired(shop, False, masks="../elsewhere")
    assert_paired(shop, False, masks=str(tmp_path / "elsewhere"))


def test_two_mask_folders_name_the_option_that_chooses(shop):
    fill(shop, "images/{n}.png", "masks/{n}.png")
    fill(shop, "images/{n}.png", "labels/{n}.png")
    with pytest.raises(UserError, match=r"data\.masks"):
        shop.train()
    assert_paired(shop, False, masks="labels")


def test_a_missing_mask_stops_training_and_is_never_background(shop):
    shop.pairs(*[shop.stripes([0, 1])] * 3)
    (shop.root / "masks/1.png").unlink()
    with pytest.raises(UserError, match=r"images/1\.png.*mask is missing"):
        shop.train()
    prepared = shop.train(allow_unlabelled=True)
    assert sorted([*prepared.train.names, *prepared.validation.names]) == ["0", "2"]
    assert prepared.unlabelled[0].mask is None


def test_voc_follows_its_lists(shop):
    for name in "abcd":
        shop.write(f"VOC2012/JPEGImages/{name}.jpg", shop.image())
    for name in "abc":
        shop.write(f"VOC2012/SegmentationClass/{name}.png", shop.stripes([0, 255, 15]))
        shop.write(f"VOC2012/SegmentationObject/{name}.png", shop.stripes([0, 1]))
    for split, names in {"train": "a\r\nb\r\n", "val": "c\na\n", "trainval": "a\nb\nc\n"}.items():
        shop.write(f"VOC2012/ImageSets/Segmentation/{split}.txt", names)
    prepared = shop.train(resize="none")
    assert (prepared.train.names, prepared.validation.names) == (["a", "b"], ["c"])
    assert prepared.unlabelled.names == ["d"]
    assert prepared.schema.classes[15] == "person"
    np.testing.assert_array_equal(prepared.train[0].mask, shop.stripes([0, -1, 15], dtype=int))


def test_split_lists_find_names_however_they_are_spelt(shop):
    for name in ("cafe\u0301", "a b", "c"):  # The accent is as macOS stores it.
        shop.write(f"images/{name}.png", shop.image())
        shop.write(f"masks/{name}.png", shop.stripes([0, 1]))
    shop.write("val.txt", 'caf\xe9.png\n"a\xa0b"\n')
    assert shop.train().validation.names == ["cafe\u0301", "a b"]


def test_a_run_that_missed_a_name_in_the_test_list_is_not_scored_on_that_image(shop):
    shop.pairs(*[shop.stripes([0, 1])] * 4)
    shop.write("val.txt", "3\n")
    shop.write("test.txt", "0\n")
    run = shop.train()
    shop.write("test.txt", '0\n"1"\n')
    read = data.open_for_evaluation(shop.config(), run.schema, trained_on=run.trained_on)
    assert read.examples.names == ["0"]


def test_inspect_names_every_problem_file(shop, tmp_path):
    shop.pairs(*[shop.stripes([0, 1])] * 7, folder="train")
    shop.pairs(shop.stripes([0, 1]), folder="val")
    shop.write("classes.txt", "soil\n<b>crop\n")
    shop.write("train/images/0.png", b"not a picture")
    shop.write("train/images/1.png", shop.png(shop.image())[:200])
    (shop.root / "train/masks/2.png").unlink()
    shop.write("train/masks/3.png", shop.stripes([0, 1], (5, 5)))
    shop.write("train/masks/4.png", shop.stripes([0, 1, 7]))
    shop.write("train/masks/9.png", shop.stripes([0, 1]))
    shop.write("val/images/0.png", (shop.root / "train/images/5.png").read_bytes())
    found = jaxseg.inspect(shop.root, sheet=tmp_path / "sheet.html")
    reasons = {each.file.removeprefix(f"{shop.root}/"): each.reason for each in found.problems}
    expected = {
        "train/images/0.png": "unreadable",
        "train/images/1.png": "truncated",
        "train/images/2.png": "unpaired",
        "train/masks/3.png": "another size",
        "train/masks/4.png": "unknown labels",
        "train/masks/9.png": "unpaired",
        "val/images/0.png": "duplicate",
    }
    assert reasons.keys() == expected.keys()
    assert all(word in reasons[file] for file, word in expected.items())
    assert "&lt;b&gt;crop" in (tmp_path / "sheet.html").read_text()
    prepared = shop.train(skip_problems=True)
    assert sorted([*prepared.train.names, *prepared.validation.names]) == ["5", "6"]


def test_find_images_keeps_subfolders_and_survives_a_bad_file(shop):
    for name in ("a/x.jpg", "a/x.png", "b/x.png"):
        shop.write(name, shop.image())
    shop.write("bad.png", b"")
    images = data.find_images(shop.root)
    assert images.names == ["bad", "a/x.jpg", "a/x.png", "b/x"]
    assert images.sizes == [(0, 0), *[(12, 16)] * 3]
    with pytest.raises(UserError, match=r"bad\.png"):
        images[0]
    assert images[3].image.shape == (12, 16, 3)
    for name in ("b/x.heic", "b/y.heic"):
        shop.write(name, b"\0\0\0\x18ftypheic")
    assert data.find_images(shop.root / "b").names == ["x", "y"]


def test_a_repeated_name_never_takes_another_folders_mask(shop):
    for name in ("images/a/0.png", "images/c/0.png"):
        shop.write(name, shop.image())
    for name in ("masks/b/0.png", "masks/c/0.png"):
        shop.write(name, shop.stripes([0, 1]))
    assert shop.read(allow_unlabelled=True).examples.names == ["c/0"]


def test_only_the_scored_split_must_have_all_its_masks(shop):
    for split in ("val", "test"):
        shop.pairs(*[shop.stripes([0, 1])] * 2, folder=split)
    (shop.root / "test/masks/1.png").unlink()
    assert len(shop.read(split="validation").examples) == 2
    with pytest.raises(UserError, match=r"test/images/1\.png.*mask is missing"):
        shop.read(split="test")
