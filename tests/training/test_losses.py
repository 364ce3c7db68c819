import jax
import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from torch.nn import functional

from jaxseg.training.losses import LossSettings, total_loss

WEIGHTS = np.float32([0.5, 2, 1, 3])


def ours(terms, logits, labels, weights=None, smoothing=0.0, gamma=2.0):
    weights = np.ones(max(logits.shape[-1], 2), np.float32) if weights is None else weights
    settings = LossSettings(weights, smoothing, gamma)
    return jax.jit(jax.value_and_grad(lambda z: total_loss(terms, z, labels, settings)))(logits)


def focal(logits, labels):
    losses = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses)[labels >= 0].mean()


def binary(logits, labels):
    logits, labels = logits.movedim(1, -1)[labels >= 0], labels[labels >= 0]
    target = labels[:, None] if logits.shape[1] == 1 else functional.one_hot(labels)
    return functional.binary_cross_entropy_with_logits(logits, target.float())


def entropy(**options):
    return torch.nn.CrossEntropyLoss(ignore_index=-1, **options)


dice = smp.losses.DiceLoss("multiclass", ignore_index=-1)


@pytest.mark.parametrize(
    ("terms", "outputs", "options", "reference"),
    [
        (["cross_entropy"], 4, {}, entropy()),
        (
            ["cross_entropy"],
            4,
            {"weights": WEIGHTS, "smoothing": 0.1},
            entropy(weight=torch.tensor(WEIGHTS), label_smoothing=0.1),
        ),
        (["focal"], 4, {}, focal),
        (["dice"], 4, {}, dice),
        (["binary_cross_entropy"], 4, {}, binary),
        (["binary_cross_entropy"], 1, {}, binary),
        (["focal", "dice"], 4, {}, lambda z, y: focal(z, y) + dice(z, y)),
    ],
)
def test_value_and_gradient_match_pytorch(terms, outputs, options, reference):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (2, 7, 5, outputs)).astype(np.float32)
    labels = rng.integers(-2, max(outputs, 2), (2, 7, 5))
    theirs = torch.tensor(logits, requires_grad=True)
    expected = reference(theirs.movedim(-1, 1).contiguous(), torch.tensor(labels).clamp(min=-1))
    expected.backward()
    loss, gradient = ours(terms, logits, labels, **options)
    np.testing.assert_allclose(loss, expected.item(), rtol=1e-5)
    np.testing.assert_allclose(gradient, theirs.grad, atol=1e-6)
    assert not np.asarray(gradient)[labels < 0].any()


def test_a_batch_of_ignored_pixels_costs_nothing():
    terms = ["cross_entropy", "binary_cross_entropy", "dice", "focal"]
    logits = np.float32(np.random.default_rng(0).normal(0, 50, (1, 4, 4, 3)))
    loss, gradient = ours(terms, logits, np.full((1, 4, 4), -1), gamma=0.5)
    assert loss == 0
    assert not np.any(gradient)
