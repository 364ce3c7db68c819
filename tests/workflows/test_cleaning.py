import json
import shutil

import numpy as np
import pytest
from PIL import Image

import jaxseg
from jaxseg.config import DataConfig
from jaxseg.data import prepare_training
from jaxseg.errors import UserError
from jaxseg.main import main
from jaxseg.workflows.cleaning import steps
from tests import tiny

SPOILED = {"train/1": "inverted", "train/<b>2": "empty", "train/3": "misplaced", "val/0": "empty"}


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def stems(folder):
    return {path.stem for path in folder.glob("*.png")}


def clean(folder, out="out", changes=None, **options):
    config = tiny.config(folder / "boxes", **{"steps": 60} | (changes or {}))
    return jaxseg.clean(None, folder / out, config=config, model=tiny.network(2), **options)


@pytest.fixture(scope="module")
def cleaned(tmp_path_factory):
    """Red boxes with masks of 0 and 255, some spoiled: the folder, true masks and the result."""
    folder, rng, truths = tmp_path_factory.mktemp("cleaning"), np.random.default_rng(0), {}
    names = [f"train/{n}" for n in range(18)] + ["train/<b>2", "train/new", "test/0"]
    for key in names + [f"val/{n}" for n in range(4)]:
        image, mask = rng.integers(60, 140, (40, 40, 3), np.uint8), np.zeros((40, 40), np.uint8)
        top, left = rng.integers(0, 22, 2)
        box = np.s_[top : top + 18, left : left + 18]
        image[box], mask[box] = (230, 30, 30), 255
        spoiled = {"inverted": ~mask, "empty": 0 * mask, "misplaced": np.roll(mask, 12, 1)}
        split, name = key.split("/")
        save(folder / "boxes" / split / "images" / f"{name}.png", image)
        if name != "new":
            drawn = spoiled.get(SPOILED.get(key), mask)
            save(folder / "boxes" / split / "masks" / f"{name}.png", drawn)
        truths[key] = mask // 255
    (folder / "boxes" / "classes.txt").write_text("ground\nbox\n")
    before = contents(folder / "boxes")
    result = clean(folder)
    assert contents(folder / "boxes") == before
    return folder, truths, result


@pytest.fixture
def copy(cleaned, tmp_path):
    return shutil.copytree(cleaned[0], tmp_path / "copy")


def test_the_spoiled_masks_are_listed_and_shown(cleaned):
    folder, _, result = cleaned
    listed = json.loads((folder / "out" / "flagged.json").read_text())
    assert listed == result.flagged
    found = {f"{it['split'].removesuffix('idation')}/{it['image']}": it["reason"] for it in listed}
    assert found == SPOILED
    assert [it["score"] for it in listed] == sorted((it["score"] for it in listed), reverse=True)
    page = (folder / "out" / "review.html").read_text()
    assert "&lt;b&gt;2" in page and "4 of 23" in page


def test_the_new_set_keeps_good_masks_and_repairs_the_rest(cleaned):
    folder, truths, result = cleaned
    new = folder / "out" / "data"
    assert stems(new / "train/masks/pseudo") == {"1", "<b>2", "3", "new"}
    assert result.pseudo_labelled == 4
    assert stems(new / "val/masks") == {"1", "2", "3"} and stems(new / "test/masks") == {"0"}
    for file in new.glob("*/masks/**/*.png"):
        mask = np.array(Image.open(file))
        truth = truths[f"{file.relative_to(new).parts[0]}/{file.stem}"]
        if file.parent.name == "pseudo":
            sure = mask != 255
            assert 0.8 < sure.mean() < 1 and (mask == truth)[sure].mean() > 0.98
        else:
            assert np.array_equal(mask, truth)


@pytest.mark.parametrize("path", ["out", "out/data"])
@pytest.mark.parametrize("fold", [None, 0, 1])
def test_pseudo_labels_never_enter_validation(cleaned, path, fold):
    config = DataConfig(path=str(cleaned[0] / path), fold=fold, folds=2)
    read = prepare_training(config, longest_side=64)
    assert read.schema.classes == ("ground", "box")
    assert sum("pseudo/" in name for name in read.train.names) == 4
    assert len(read.validation) and not any("pseudo" in name for name in read.validation.names)


def test_a_run_on_the_new_set_scores_alike_on_the_original_masks(cleaned, tmp_path):
    """255 means ignore in the one, and a box in the other."""
    folder, model = cleaned[0], tiny.network(2)
    run = jaxseg.train(tiny.config(folder / "out/data"), tmp_path, model=model, report=False)
    new, old = (jaxseg.evaluate(run, data=folder / it, model=model) for it in ("out/data", "boxes"))
    assert new["iou"] == old["iou"]


def test_it_goes_on_from_an_edited_list_and_corrected_masks(copy, cleaned):
    save(copy / "boxes/train/masks/3.png", cleaned[1]["train/3"] * 255)
    edited = [{"image": "1", "split": "train"}, "train/images/7.png"]
    (copy / "out/flagged.json").write_text(json.dumps(edited), encoding="utf-8-sig")
    clean(copy)
    assert stems(copy / "out/data/train/masks/pseudo") == {"1", "7", "new"}
    assert stems(copy / "out/data/val/masks") == {"0", "1", "2", "3"}
    assert np.array_equal(Image.open(copy / "out/data/train/masks/3.png"), cleaned[1]["train/3"])
    assert len(list((copy / "out/runs").glob("fold*"))) == 3


def test_with_no_validation_split_it_sets_whole_good_groups_aside(copy):
    shutil.rmtree(copy / "boxes/val")
    places = {name: f"=site{ord(name[-1]) % 4}" for name in stems(copy / "boxes/train/masks")}
    rows = "".join(f"{name},{place}\n" for name, place in places.items())
    (copy / "boxes/sites.csv").write_text("chip,site\n" + rows)
    (copy / "other").mkdir()
    (copy / "other/flagged.json").write_text('["0", "1", "2", "3"]')
    clean(copy, "other", {"data.group_by": "site", "data.validation_share": 0.2, "steps": 2})
    new = copy / "other/data"
    [aside] = {places[name] for name in stems(new / "val/masks")}
    assert stems(new / "val/masks").isdisjoint("0123")
    assert aside not in {places.get(file.stem) for file in (new / "train/masks").rglob("*.png")}
    assert ",=" not in (new / "metadata.csv").read_text()
    config = DataConfig(path=str(new), fold=0, folds=3, group_by="site")
    names = prepare_training(config, longest_side=64).validation.names
    assert len({places[name] for name in names}) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["missing"]', "'missing'"),
        ('["1"]', '"split"'),
        ('[{"name": "1"}]', '"image"'),
        ('{"image": "1"}', "must be a list"),
        ('["7",]', "JSON"),
    ],
)
def test_a_faulty_list_is_named(copy, text, message):
    (copy / "out/flagged.json").write_text(text)
    with pytest.raises(UserError, match=f"flagged.json.*{message}"):
        clean(copy)


def test_a_list_for_other_data_is_refused(copy):
    save(copy / "boxes/train/masks/9.png", np.zeros((40, 40), np.uint8))
    with pytest.raises(UserError, match="have changed"):
        clean(copy)


def test_edits_to_the_new_set_are_not_overwritten(copy):
    save(copy / "out/data/train/masks/pseudo/3.png", np.ones((40, 40), np.uint8))
    before = contents(copy / "out/data")
    with pytest.raises(UserError, match="would be replaced"):
        clean(copy)
    assert contents(copy / "out/data") == before


@pytest.mark.parametrize(("data", "out"), [("a", "a"), ("a", "a/b"), ("a/data", "a")])
def test_the_output_may_not_overlap_the_data(tmp_path, data, out):
    with pytest.raises(UserError, match="overlaps"):
        jaxseg.clean(tmp_path / data, tmp_path / out)


def test_the_command_prints_the_list(copy, capsys):
    (copy / "other").mkdir()
    (copy / "other/flagged.json").write_text('["7"]')
    words = ["clean", "--data", str(copy / "boxes"), "--out", str(copy / "other"), "--flag-only"]
    assert not main([*words, "--json"])
    assert json.loads(capsys.readouterr().out)["flagged"] == [{"image": "7"}]
    assert not main(words)
    assert capsys.readouterr().out.startswith("1 of 23 masks are flagged.")
    assert not (copy / "other/data").exists()


def test_a_second_opinion_clears_masks_that_a_fold_model_got_wrong(cleaned, monkeypatch):
    folder, *_ = cleaned
    examine, rounds = steps.examine, []

    def wrong_at_first(members, judges):
        rounds.append(verdicts := examine(members, judges))
        return [verdicts[0]._replace(score=9.0), *verdicts[1:]] if len(rounds) == 1 else verdicts

    monkeypatch.setattr(steps, "examine", wrong_at_first)
    flagged = clean(folder, "second", flag_only=True).flagged
    assert len(rounds) == 2
    assert {f"{it['split'].removesuffix('idation')}/{it['image']}" for it in flagged} == set(
        SPOILED
    )
