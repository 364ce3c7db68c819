import numpy as np
import pytest

from jaxseg import Run
from jaxseg.config import Config, override
from jaxseg.data import Schema
from jaxseg.training import defaults, start


def settled(classes, **changes):
    schema = Schema(classes=tuple("abcdefg"[:classes]), mean=(0.0,) * 3, std=(1.0,) * 3)
    config = override(Config(), {"model.encoder": "resnet18", "model.weights": "none"} | changes)
    return defaults.with_budget(config, schema, [(64, 64)], devices=1, accelerated=False), schema


@pytest.mark.parametrize(
    ("steps", "base", "rate"),
    [(10, None, 5e-3), (1200, None, 2.5e-3), (10**6, None, 5e-4), (1875, "run", 5e-4)],
)
def test_the_rate_falls_with_the_budget_and_in_fine_tuning(steps, base, rate):
    config, _ = settled(3, **{"train.steps": steps, "train.init_from": base})
    assert config.train.learning_rate == pytest.approx(rate)


def test_only_many_classes_are_balanced():
    assert [settled(n)[0].train.class_weights for n in (2, 3)] == ["equal", "balanced"]


@pytest.mark.parametrize("single_logit", [False, True])
def test_the_first_guess_is_the_square_root_of_each_share(tmp_path, single_logit):
    config, schema = settled(2, **{"model.single_logit": single_logit})
    pixels = np.array([990_000, 9_900])
    model = start.starting_model(Run(tmp_path, config, schema), None, pixels, abstract=False)
    bias = np.asarray(model.segmentation_head[0].bias[...])
    assert np.exp(bias[0] if single_logit else bias[1] - bias[0]) == pytest.approx(0.1, rel=1e-3)
