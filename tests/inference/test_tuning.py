import json
import shutil

import numpy as np
import pytest

import jaxseg
from jaxseg.errors import UserError
from jaxseg.evaluation.tuning import Sample, search
from jaxseg.runs import SideFiles, open_runs
from tests.inference import nets


def box(seed):
    mask = np.zeros((64, 64), np.int16)
    mask[10 + seed : 40 + seed, 12:50] = 1
    return mask


def sample(truth, chance):
    probabilities = np.float16(np.stack([1 - chance, chance], -1))
    return Sample(truth, probabilities.argmax(-1).astype(np.int16), probabilities)


def test_a_timid_model_gets_a_lower_threshold():
    steps, before, after = search([sample(box(i), 0.1 + 0.25 * box(i)) for i in range(4)])
    assert [step.name for step in steps] == ["threshold"]
    assert before < 0.5 and after == 1


def test_a_step_that_helps_one_half_only_is_not_kept():
    samples = [sample(box(i), 0.05 + 0.9 * box(i)) for i in range(4)]
    samples[0] = sample(box(0), 0.1 + 0.25 * box(0))
    steps, before, after = search(samples)
    assert (steps, before) == ([], after)


@pytest.fixture
def specked(tmp_path):
    """Green boxes, with unlabelled green specks in validation and none in test."""
    for split, seeds in (("val", range(4)), ("test", range(4, 6))):
        for seed in seeds:
            shown = box(seed)
            shown[55::4, ::4] = split == "val"
            image = np.eye(3, dtype=np.uint8)[shown] * 250
            nets.save(tmp_path / f"data/{split}/images/{seed}.png", image)
            nets.save(tmp_path / f"data/{split}/masks/{seed}.png", np.uint8(box(seed)))
    (tmp_path / "data/classes.txt").write_text("\n".join(nets.schema().classes))
    return tmp_path / "data"


def test_tuned_steps_are_stored_and_applied(command, colour_runs, specked, tmp_path):
    run = shutil.copytree(colour_runs[0], tmp_path / "run")

    def miou(*words):
        words = "--data", specked, "--config.data.split=validation", "--json", *words
        return json.loads(command("evaluate", run, *words)[1])["miou"]

    found = json.loads(command("tune", run, "--data", specked, "--json")[1])
    assert found["images"] == 4 and found["before"] < found["after"] - 0.01
    assert miou() == miou("--postprocess", found["steps"]) == pytest.approx(found["after"])
    assert miou("--postprocess", "none") == miou("--tta", "hflip") == found["before"]
    command("predict", run, "--input", specked / "val/images", "--out", tmp_path / "out")
    assert not nets.read(tmp_path / "out/0.png")[55:].any()
    other = shutil.copytree(colour_runs[1], tmp_path / "other")
    shutil.copytree(run / "fitted", other / "fitted")
    assert jaxseg.load(run).steps and not jaxseg.load(other).steps


def test_the_test_split_is_never_tuned_on(command, colour_runs, specked):
    shutil.rmtree(specked / "val")
    status, _, errors = command("tune", colour_runs[0], "--data", specked)
    assert status == 2 and "only a test split" in errors


def test_side_files_keep_arrays_and_name_damage(colour_runs, tmp_path):
    runs = open_runs(*(shutil.copytree(run, tmp_path / run.name) for run in colour_runs))
    path = SideFiles.of(runs, tta="d4").write("kind", {"a": 1}, {"b": np.arange(3)})
    found = SideFiles.of(runs[::-1], tta="d4").read("kind")
    assert (found.values, found.arrays["b"].tolist()) == ({"a": 1}, [0, 1, 2])
    assert SideFiles.of(runs[:1], tta="d4").read("kind") is None
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        SideFiles.of(runs, tta="d4").read("kind")
