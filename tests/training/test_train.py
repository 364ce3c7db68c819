import json
import os
import shutil
import signal
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from etils import epath
from flax import nnx
from PIL import Image

import jaxseg
from jaxseg import UserError, models, sharding
from jaxseg.config import Config, ModelConfig
from jaxseg.data import Schema
from jaxseg.runs.lock import exclusive
from jaxseg.training import defaults, job, loop, memory, resume, start
from jaxseg.training.monitor import Monitor
from tests import tiny


def same_weights(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_a_run_learns_and_holds_what_it_should(shapes, tmp_path):
    run = tiny.train(shapes, tmp_path / "run", report=True, steps=60, validate_every=10)
    assert run.results()["miou"] > 0.8
    assert run.results()["miou"] == max(score for _, score in tiny.logged(run.path, "miou"))
    assert [step for step, _ in tiny.logged(run.path)] == list(range(1, 61))
    assert all(speed > 0 for _, speed in tiny.logged(run.path, "images_per_second"))
    assert set(run.checkpoints.steps()) == {run.checkpoints.best().step, 50, 60}
    assert list((tmp_path / "run").rglob("events.out.tfevents.*"))
    assert "data:image/png" in (run.path / "report.html").read_text()

    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    again = jaxseg.evaluate(moved, data=shapes, model=tiny.network())
    assert again["miou"] == pytest.approx(json.loads((moved / "results.json").read_text())["miou"])
    with pytest.raises(UserError, match="model="):
        jaxseg.load(moved)


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "average_decay": 0.5}])
def test_a_signal_saves_and_the_resumed_run_equals_an_unbroken_one(
    shapes, tmp_path, monkeypatch, options
):
    options |= {"steps": 12, "log_every": 4}
    whole = tiny.train(shapes, tmp_path / "whole", **options)
    step_done = Monitor.step_done

    def interrupt(self, *figures):
        step_done(self, *figures)
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Monitor, "step_done", interrupt)
        tiny.train(shapes, tmp_path / "broken", **options)
    assert jaxseg.Run.open(tmp_path / "broken").checkpoints.steps() == [2]
    broken = tiny.train(shapes, tmp_path / "broken", device_data_gb=0, **options)
    assert tiny.logged(broken.path) == tiny.logged(whole.path)
    assert same_weights(tiny.weights(broken), tiny.weights(whole))


def test_a_signal_during_the_last_validation_is_not_lost(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(Monitor, "validated", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        tiny.train(shapes, tmp_path)
    assert jaxseg.Run.open(tmp_path).checkpoints.steps() == [6]


def test_a_damaged_latest_checkpoint_costs_only_its_steps(shapes, tmp_path, caplog):
    run = tiny.train(shapes, tmp_path, checkpoint_every=2)
    losses, weights = tiny.logged(tmp_path), tiny.weights(run)
    for file in (tmp_path / "checkpoints/6/model").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(UserError, match=r"checkpoints/6 is damaged(.|\n)*step 4"):
        jaxseg.load(run, model=tiny.network())
    tiny.train(shapes, tmp_path, checkpoint_every=2)
    assert (tmp_path / "checkpoints/6.damaged").is_dir()
    assert tiny.logged(tmp_path) == losses
    assert same_weights(tiny.weights(run), weights)


def test_a_finished_run_can_be_lengthened_but_not_changed(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    run = tiny.train(data, tmp_path / "run")
    before = (run.path / "metrics.jsonl").read_text()
    tiny.train(shapes, run, crop=None)
    assert (run.path / "metrics.jsonl").read_text() == before
    tiny.train(data, run, steps=8)
    assert (run.path / "metrics.jsonl").read_text().startswith(before)
    assert tiny.logged(run.path)[-1][0] == 8
    with pytest.raises(UserError, match=r"train.learning_rate was 0.02, now 0.1"):
        tiny.train(data, run, learning_rate=0.1)
    with pytest.raises(UserError, match="already at step 8"):
        tiny.train(data, run, steps=7)
    mask = data / "train/masks/0.png"
    Image.open(mask).rotate(180).save(mask)
    with pytest.raises(UserError, match="images or labels have changed"):
        tiny.train(data, run, steps=8)


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "learning_rates", lambda *_: np.float32([0.01] * 2 + [np.inf] * 4))
    with pytest.raises(UserError, match="non-finite"):
        tiny.train(shapes, tmp_path, checkpoint_every=2)
    assert jaxseg.Run.open(tmp_path).checkpoints.steps() == [2]
    assert all(np.isfinite(values).all() for values in tiny.weights(tmp_path).values())
    assert all(np.isfinite(loss) for _, loss in tiny.logged(tmp_path))


def test_batches_of_only_ignored_pixels_train(tmp_path):
    pairs = [tiny.draw(np.random.default_rng(seed), (32, 32)) for seed in range(5)]
    images, masks = map(np.stack, zip(*pairs, strict=True))
    masks[:3] = 255
    source = {"train": (images[:4], masks[:4]), "validation": (images[4:], masks[4:])}
    config = tiny.config(None, batch_size=1, steps=8)
    jaxseg.train(config, tmp_path, source=source, model=tiny.network(), report=False)
    losses = np.array([loss for _, loss in tiny.logged(tmp_path)])
    assert (losses == 0).sum() == 6
    assert np.isfinite(losses).all()


def test_early_stopping(shapes, tmp_path):
    still = {"learning_rate": 1e-12, "freeze_batch_norm": True, "init_from": tmp_path / "base"}
    tiny.train(shapes, tmp_path / "base")
    run = tiny.train(shapes, tmp_path / "run", steps=50, validate_every=2, patience=2, **still)
    assert tiny.logged(run.path)[-1][0] == 6
    tiny.train(shapes, run, steps=10, patience=None, **still)
    assert tiny.logged(run.path)[-1][0] == 10


def test_a_frozen_encoder_keeps_its_weights_and_statistics(shapes, tmp_path):
    before = models.to_arrays(tiny.network())
    after = tiny.weights(tiny.train(shapes, tmp_path, freeze_batch_norm=True, encoder_rate=0))
    for name in before:
        assert np.array_equal(before[name], after[name]) == name.startswith("encoder."), name


def test_the_averaged_model_is_the_moving_average_of_the_steps(shapes, tmp_path):
    plain = tiny.train(shapes, tmp_path / "plain", steps=2, checkpoint_every=1)
    first, second = tiny.weights(plain, 1), tiny.weights(plain, 2)
    averaged = tiny.weights(tiny.train(shapes, tmp_path / "averaged", steps=2, average_decay=0.05))
    for name, values in averaged.items():
        np.testing.assert_allclose(values, 0.05 * first[name] + 0.95 * second[name], atol=1e-5)


def test_fine_tuning_keeps_the_classes_that_it_knows_by_name(shapes, tmp_path):
    base = tiny.train(shapes, tmp_path / "base")
    changes = {"data.classes": ("blue", "new", "ground"), "learning_rate": 1e-12, "steps": 1}
    tuned = tiny.train(shapes, tmp_path / "tuned", init_from=base, **changes)
    old, new = tiny.weights(base), tiny.weights(tuned)
    head, fresh = "segmentation_head.0.weight", models.to_arrays(tiny.network())
    np.testing.assert_allclose(new[head][..., [0, 2]], old[head][..., [2, 0]], atol=1e-8)
    np.testing.assert_allclose(new[head][..., 1], fresh[head][..., 1], atol=1e-8)
    np.testing.assert_allclose(
        new["encoder.stem.0.weight"], old["encoder.stem.0.weight"], atol=1e-8
    )


def test_fine_tuning_takes_the_network_of_its_base_and_refuses_another(tmp_path):
    theirs = ModelConfig(encoder="efficientnet_b0", convention="smp", single_logit=True)
    schema = Schema(classes=("a", "b"), mean=(), std=())
    jaxseg.Run(epath.Path(tmp_path), Config(model=theirs), schema).write()
    config = tiny.config(None, init_from=tmp_path, **{"model.encoder": "efficientnet_b0"})
    assert start.choose_model(config, None) == theirs
    config.model = ModelConfig(decoder="fpn")
    with pytest.raises(UserError, match=r"model\.decoder is fpn"):
        start.choose_model(config, None)


def test_a_model_with_one_logit_fine_tunes_to_more_classes(shapes, tmp_path, monkeypatch):
    small = ModelConfig(encoder="mobilenetv3_small", weights="none", single_logit=True)
    schema = Schema(classes=("a", "b"), mean=(0,) * 3, std=(1,) * 3)
    base = models.from_config(small, 2)
    jaxseg.Run.from_model(tmp_path / "base", Config(model=small), schema, base)
    trainer = mock.Mock()
    monkeypatch.setattr(job, "Trainer", trainer)
    jaxseg.train(tiny.config(shapes, init_from=tmp_path / "base"), tmp_path / "new", report=False)
    model = trainer.call_args.args[2]
    assert model.num_classes == 3
    assert same_weights(models.to_arrays(base.decoder), models.to_arrays(model.decoder))


def test_an_ensemble_is_not_said_to_be_validated_on_a_members_training_images(shapes, tmp_path):
    members = {fold: tiny.config(shapes, **{"data.fold": fold}) for fold in (0, 1)}
    assert jaxseg.train(members, tmp_path, model=tiny.network()).results()["split"] == "training"
    assert jaxseg.Run.open(tmp_path / "0").results()["split"] == "validation"


def test_an_ensemble_trains_into_subfolders(shapes, tmp_path):
    members = {"a": tiny.config(shapes), "b": tiny.config(shapes, learning_rate=0.01)}
    ensemble = jaxseg.train(members, tmp_path, model=tiny.network())
    expected = jaxseg.evaluate(tmp_path / "a", tmp_path / "b", model=tiny.network())
    assert ensemble.results() == expected == jaxseg.evaluate(tmp_path, model=tiny.network())
    with pytest.raises(UserError, match="already holds an ensemble"):
        tiny.train(shapes, tmp_path)


def test_a_live_run_folder_is_refused(shapes, tmp_path):
    with exclusive(tmp_path), pytest.raises(UserError, match="Another job"):
        tiny.train(shapes, tmp_path)


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "checkpoints/100/weights"])
def test_another_programs_files_are_not_replaced(shapes, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=name.split("/")[0]):
        tiny.train(shapes, tmp_path)
    assert (tmp_path / name).read_text() == "{}"


class Plain(nnx.Module):
    def __init__(self, classes):
        self.conv = nnx.Conv(3, classes, (1, 1), rngs=nnx.Rngs(0))

    def __call__(self, images):
        return self.conv(images)


def test_any_flax_module_with_a_logit_for_each_class_trains(shapes, tmp_path):
    with pytest.raises(UserError, match="its 3 classes"):
        jaxseg.train(tiny.config(shapes), tmp_path, model=Plain(4))
    run = jaxseg.train(tiny.config(shapes, steps=60, learning_rate=0.2), tmp_path, model=Plain(3))
    assert run.results()["miou"] > 0.9


def test_devices_that_cannot_share_the_work_are_told_why(shapes, tmp_path):
    with pytest.raises(UserError, match="height_shards is 2"):
        tiny.train(shapes, tmp_path, height_shards=2)
    run = tiny.train(shapes, tmp_path)
    with pytest.raises(UserError, match="batches of 4, which 3 devices"):
        resume.check_devices(run, run.config.train, 3)


def test_a_step_too_large_for_memory_names_the_options_that_help(shapes, tmp_path):
    with pytest.raises(UserError, match=r"Out of memory(.|\n)*train.remat"):
        tiny.train(shapes, tmp_path, crop=1024, batch_size=32768)
    full = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm")
    with pytest.raises(UserError, match="batch_size"), memory.explained(Config().train):
        raise full


def test_a_device_keeps_only_as_much_data_as_the_step_leaves_room_for(monkeypatch):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 1000})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    needs = SimpleNamespace(temp_size_in_bytes=700, argument_size_in_bytes=200)
    step = SimpleNamespace(memory_analysis=lambda: needs)
    assert 0 < memory.device_data_bytes(Config().train, step) < 100


@pytest.mark.parametrize(("capability", "expected"), [("7.5", "float32"), ("10.0", "bfloat16")])
def test_only_a_gpu_that_has_bfloat16_uses_it(monkeypatch, capability, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    gpu = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    assert sharding.compute_type("auto") == expected


def test_named_weights_choose_the_encoder():
    config = Config(model=ModelConfig(weights="timm/resnet50.a1_in1k"))
    assert start.choose_model(config, None).encoder == "resnet50"


def test_defaults_suit_the_data_and_the_devices():
    def settled(config, sizes, devices=1):
        schema = Schema(classes=("a", "b"), mean=(), std=())
        return defaults.with_budget(config, schema, sizes, devices=devices, accelerated=devices > 1)

    assert settled(Config(), [(100, 150)]).train.crop == 96
    assert settled(Config(), [(720, 1280)], devices=24).train.batch_size == 24
    assert settled(tiny.config(None, steps=None, epochs=3), [(64, 64)] * 10).train.steps == 8
    with pytest.raises(UserError, match="batch_size=6"):
        settled(tiny.config(None), [(64, 64)], devices=3)
