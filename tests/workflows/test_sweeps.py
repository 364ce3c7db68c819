import csv
import itertools

import jax
import numpy as np
import pytest

import jaxseg
from jaxseg.config import flatten, load_config
from jaxseg.training import job
from tests import tiny


def test_a_sweep_resumes_compiles_one_step_and_compares(shapes, tmp_path, monkeypatch, caplog):
    variants = {
        "plain": tiny.config(shapes, crop=28),
        "turned": tiny.config(shapes, crop=28, steps=4, **{"augment.rotation": 20}),
    }
    started, fit = itertools.count(), job.Trainer.fit

    def fit_unless_third(trainer):
        if next(started) == 2:
            raise KeyboardInterrupt
        fit(trainer)

    monkeypatch.setattr(job.Trainer, "fit", fit_unless_third)
    with jax.log_compiles():
        with pytest.raises(KeyboardInterrupt):
            jaxseg.sweep(variants, tmp_path, seeds=2, model=tiny.network())
        table = jaxseg.sweep(variants, tmp_path, seeds=2, model=tiny.network())
    assert next(started) == 5
    assert sum(line.startswith("Compiling jit(train_step)") for line in caplog.messages) == 1

    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["variant"] for row in rows] == list(variants)
    for row in rows:
        runs = [tmp_path / row["variant"] / f"seed{seed}" for seed in (0, 1)]
        scores = [jaxseg.evaluate(run, model=tiny.network())["miou"] for run in runs]
        assert table[row["variant"]]["miou"]["values"] == pytest.approx(scores)
        assert float(row["miou_mean"]) == pytest.approx(np.mean(scores))
        assert float(row["miou_spread"]) == pytest.approx(np.std(scores, ddof=1))
    assert "turned/seed0/report.html" in (tmp_path / "report.html").read_text()


def test_a_variant_that_diverges_leaves_a_gap_and_new_scores_are_measured(shapes, tmp_path):
    def sweep(**changes):
        rates = {1e30: "sgd", 0.02: "adam"}
        variants = {
            f"rate{rate}": tiny.config(shapes, learning_rate=rate, optimizer=name, **changes)
            for rate, name in rates.items()
        }
        return list(jaxseg.sweep(variants, tmp_path, seeds=1, model=tiny.network()).values())

    diverged, plain = sweep()
    assert diverged == {}
    flipped = jaxseg.evaluate(tmp_path / "rate0.02/seed0", tta="hflip", model=tiny.network())
    assert sweep(**{"evaluate.tta": "hflip"})[1]["miou"]["mean"] == flipped["miou"]
    assert flipped["miou"] != plain["miou"]["mean"]


def test_each_variant_of_the_augmentation_ablation_adds_one_thing():
    variants = map(flatten, load_config("augmentation_ablation").values())
    added = [[k for k in a if a[k] != b[k]] for a, b in itertools.pairwise(variants)]
    assert added == [[f"augment.{it}"] for it in ("scale", "rotation", "horizontal_flip", "colour")]
