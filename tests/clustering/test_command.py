import json
import shutil

import numpy as np
import pytest
from PIL import Image

import jaxseg
from jaxseg.main import main

QUICK = ["--k", "6", "--max-k", "6"]
CLASSES = ["--classes", "background,<i>rover,shadow"]


@pytest.fixture
def folder(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxseg.sharding.enable_compilation_cache", lambda: None)
    (tmp_path / "in/deep").mkdir(parents=True)
    Image.fromarray(scene()[0]).save("in/a.png")
    Image.fromarray(scene(shadow=False)[0]).save("in/deep/b.tif")
    return tmp_path


def test_a_folder_gives_masks_cut_outs_a_report_and_training_data(folder, scene, capsys):
    (folder / "in/broken.png").write_text("no picture")
    assert main(["cluster", "in", "--out", "in/out", *QUICK, *CLASSES]) == 2
    assert "broken.png" in capsys.readouterr().err
    image, truth = scene()
    mask = Image.open("in/out/a.png")
    assert mask.mode == "P"
    assert (np.array(mask) == truth).mean() > 0.98
    assert np.array(Image.open("in/out/deep/b.png")).max() == 1
    rover = np.array(mask)[..., None] == 1
    expected = np.dstack([image, np.full_like(truth, 255)]) * rover
    np.testing.assert_array_equal(Image.open("in/out/cutouts/a.png"), expected)
    page = (folder / "in/out/report.html").read_text()
    for figure in ("Gap statistic", "2-D, before", "3-D, after", "HSI, stretch", "&lt;i&gt;rover"):
        assert figure in page
    assert "<i>" not in page

    assert main(["inspect", "in/out/dataset", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["problems"]) == (2, [])
    assert list(found["classes"]) == CLASSES[1].split(",")

    again = jaxseg.cluster("in", out="in/out", k=6, max_k=6, classes=CLASSES[1])
    assert [path.name for path in again.masks] == ["a.png", "b.png"]


def test_auto_says_when_it_reaches_the_top_of_its_range(folder, capsys):
    noise = np.random.default_rng(0).integers(0, 3, (60, 1, 3))
    bands = (2 ** np.arange(8) * 1.9).repeat(np.arange(11, 3, -1))[:, None, None] + noise
    Image.fromarray(bands.astype(np.uint8).repeat(40, 1)).save("bands.png")
    words = ["--k", "auto", "--max-k", "2", "--position", "0", "--space", "rgb"]
    assert main(["cluster", "bands.png", "--out", "out", *words]) == 0
    printed = capsys.readouterr()
    assert "K = 2" in printed.out
    assert "top of the range" in printed.err


def test_labels_are_never_overwritten(folder, capsys):
    points = ["--points", "background=150,60", "rover=55,5:55,80"]
    assert main(["cluster", "in/a.png", "--out", "out", *QUICK, *points]) == 0
    assert main(["cluster", "in/deep/b.tif", "--out", "out", *QUICK, *CLASSES]) == 2
    assert "classes background,rover" in capsys.readouterr().err
    shutil.copy("in/a.png", "out/dataset/masks/a.png")
    for out in ("out", "in"):
        assert main(["cluster", "in/a.png", "--out", out, *QUICK, *points]) == 2
        assert "another --out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--k 0", "at least 1"),
        ("--space lab", "hsv"),
        ("--classes sky,road,car", "give points"),
        ("--classes a,a", "different names"),
        ("--merge rover", "rover=3,5"),
        ("--points rover=1", "Cannot read"),
        ("--merge rover=1", "one at a time"),
        ("--postprocess threshold:0.5", "no probabilities"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(folder, capsys, words, message):
    assert main(["cluster", "in", "--out", "out", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "out").exists()
