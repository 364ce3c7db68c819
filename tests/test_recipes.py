"""The shipped cloud and lane configs, end to end with a tiny network in place of their own."""

import json

import jax
import numpy as np
import pytest
import tifffile
from flax import nnx
from PIL import Image

import jaxseg
from jaxseg import models
from jaxseg.config import load_config
from jaxseg.config.loading import checked
from jaxseg.training.optimizers import learning_rates
from tests import tiny

BRIEFLY = {"train.crop": 32, "train.batch_size": 4, "train.steps": 30, "train.learning_rate": 0.03}


def parameters(config):
    model = models.from_config(config.model, 2, 3, abstract=True)
    return sum(np.prod(each.shape) for each in jax.tree.leaves(nnx.state(model, nnx.Param)))


def write_cloud_cover(folder):
    rng, masks = np.random.default_rng(0), {}
    (folder / "train_labels").mkdir(parents=True)
    for split, chip in [("train", f"chip{n}") for n in range(8)] + [("test", "unseen")]:
        masks[chip] = mask = (tiny.draw(rng, (32, 32))[1] > 0).astype(np.uint8)
        (folder / f"{split}_features" / chip).mkdir(parents=True)
        for band in ("B02", "B03", "B04", "B08"):
            values = rng.integers(500, 1500, mask.shape, np.uint16) + np.uint16(4000) * mask
            tifffile.imwrite(folder / f"{split}_features" / chip / f"{band}.tif", values)
        if split == "train":
            tifffile.imwrite(folder / "train_labels" / f"{chip}.tif", mask)
    rows = "".join(f"chip{n},place{n // 2},2020-01-0{n + 1}\n" for n in range(8))
    (folder / "train_metadata.csv").write_text("chip_id,location,datetime\n" + rows)
    return masks


def test_clouds_go_from_the_competitions_files_to_a_submission(tmp_path):
    masks, data = write_cloud_cover(tmp_path / "data"), tmp_path / "data"
    model = jaxseg.build(tiny.Encoder, tiny.Decoder, 2, bands=4)
    config = checked(load_config("clouds"), BRIEFLY | {"data.group_by": "location"})
    (tmp_path / "cleaned").mkdir()
    (tmp_path / "cleaned" / "flagged.json").write_text('["chip0"]')
    cleaned = jaxseg.clean(data, tmp_path / "cleaned", config=config, model=model)
    config = checked(config, {"data.path": cleaned.data})
    run = jaxseg.train(config, tmp_path / "run", model=model)
    assert run.members == ("resnet34", "efficientnet_b1", "resnext50_32x4d")
    assert run.results()["iou"]["cloud"] > 0.6

    out = tmp_path / "predictions"
    options = {"tta": "flips", "overlays": False, "model": model}
    jaxseg.predict(run, input=data / "test_features", out=out, **options)
    assert [path.name for path in out.glob("[!.]*")] == ["unseen.tif"]
    submitted = tifffile.imread(out / "unseen.tif")
    assert submitted.dtype == np.uint8 and set(np.unique(submitted)) == {0, 1}
    assert (submitted == masks["unseen"]).mean() > 0.85


@pytest.mark.parametrize("kind", ["tfrecord", "labelme"])
def test_lanes_train_from_records_and_from_labelme(tmp_path, kind):
    pairs, data = [], tmp_path / "data"
    data.mkdir()
    for index in range(6):
        image, mask = (
            np.full((36, 64, 3), (40, 110 + index, 40), np.uint8),
            np.zeros((36, 64), "u1"),
        )
        left = 4 + 8 * index
        image[:, left : left + 12], mask[:, left : left + 12] = 240, 1
        pairs.append((image, mask))
        line = {"label": "lane", "shape_type": "rectangle", "points": [[left, 0], [left + 11, 35]]}
        if kind == "labelme":
            Image.fromarray(image).save(data / f"{index}.png")
            drawn = {"imagePath": f"{index}.png", "imageHeight": 36, "imageWidth": 64}
            (data / f"{index}.json").write_text(json.dumps(drawn | {"shapes": [line]}))
    if kind == "tfrecord":
        jaxseg.write_tfrecord(pairs, data / "train.tfrecords", classes=("grass", "lane"))
    changes = BRIEFLY | {"data.path": data, "data.resize": 32, "train.decay_epochs": 20}
    config = checked(load_config("lanes"), changes)
    run = jaxseg.train(config, tmp_path / "run", model=tiny.network(1))
    assert run.results()["iou"]["lane"] > 0.7
    assert tiny.logged(tmp_path / "run", "pixel_accuracy") and (run.path / "report.html").exists()


def test_the_lane_recipe_is_the_published_one():
    config = checked(load_config("lanes"))
    assert parameters(config) == 38_273_601
    by_epoch = learning_rates(config.train, 25 * 75, steps_per_epoch=75)[::75]
    assert by_epoch == pytest.approx([1e-3 * 0.8 ** (epoch // 2) for epoch in range(25)], rel=1e-5)


def test_the_small_lane_model_is_under_ten_megabytes():
    assert 4 * parameters(checked(load_config("lanes_small"))) < 10e6
