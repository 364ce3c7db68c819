import jax
import numpy as np
import optax
import pytest
import torch
from torch.optim import lr_scheduler

from jaxseg.config import TrainConfig
from jaxseg.training.optimizers import OptimizerSettings, learning_rates, make_optimizer

SHAPES = {"encoder.conv.weight": (3, 2), "decoder.conv.weight": (2, 2), "decoder.conv.bias": (2,)}


def random_arrays(rng):
    return {name: np.float32(rng.normal(size=shape)) for name, shape in SHAPES.items()}


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("adam", torch.optim.Adam, {}),
        ("adamw", torch.optim.AdamW, {}),
        ("radam", torch.optim.RAdam, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.8}),
    ],
)
def test_updates_match_pytorch(name, reference, options, accumulate):
    rng = np.random.default_rng(0)
    ours = random_arrays(rng)
    theirs = {path: torch.tensor(values, requires_grad=True) for path, values in ours.items()}
    rates = zip(theirs.values(), (0.001, 0.01, 0.01), (0.1, 0.1, 0), strict=True)
    groups = [{"params": [it], "lr": rate, "weight_decay": decay} for it, rate, decay in rates]
    peer = reference(groups, **options)
    optimizer = make_optimizer(name, accumulate, 0.01, OptimizerSettings(0.1, 0.1, 0.8))
    state = jax.tree.map(
        lambda it: np.zeros(it.shape, it.dtype), jax.eval_shape(optimizer.init, ours)
    )

    @jax.jit
    def step(parameters, state, gradients):
        updates, state = optimizer.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state

    for _ in range(9):
        parts = [random_arrays(rng) for _ in range(accumulate)]
        for gradients in parts:
            ours, state = step(ours, state, gradients)
        for path, tensor in theirs.items():
            tensor.grad = torch.tensor(np.mean([part[path] for part in parts], axis=0))
        peer.step()
    for path, tensor in theirs.items():
        np.testing.assert_allclose(ours[path], tensor.detach(), atol=2e-5)


@pytest.mark.parametrize(
    ("schedule", "reference"),
    [
        ("cosine", lambda it: lr_scheduler.CosineAnnealingLR(it, 20)),
        ("polynomial", lambda it: lr_scheduler.PolynomialLR(it, 20, 0.9)),
        ("step", lambda it: lr_scheduler.StepLR(it, 6, 0.8)),
        ("constant", lambda it: lr_scheduler.ConstantLR(it, 1.0)),
    ],
)
def test_schedules_match_pytorch(schedule, reference):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler, expected = reference(optimizer), []
    for _ in range(20):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    config = TrainConfig(schedule=schedule, learning_rate=0.1, warmup=0)
    np.testing.assert_allclose(learning_rates(config, 20, 3), expected, rtol=1e-4)


def test_warm_up_rises_evenly_from_above_zero():
    rates = learning_rates(TrainConfig(learning_rate=1, warmup=0.2), 20, 1)
    np.testing.assert_allclose(rates[:5], [0.2, 0.4, 0.6, 0.8, 1], rtol=1e-5)
    assert (np.diff(rates[4:]) < 0).all()
