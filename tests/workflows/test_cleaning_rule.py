"""The flagging rule, on made-up predictions whose masks are known to be good or spoiled."""

import cv2
import numpy as np
import pytest

from jaxseg.workflows.cleaning.evidence import weigh
from jaxseg.workflows.cleaning.verdicts import judge

SIZE = (96, 128)


def field(rng, classes, cells):
    return cv2.resize(rng.normal(size=(cells, cells, classes)), SIZE[::-1], interpolation=2)


def scene(rng, classes=2, noise=0.4, contrast=4, bias=0):
    """A mask, and the probabilities of a model that sees it through smooth noise."""
    truth = field(rng, classes, 8)
    logits = contrast * (truth + noise * field(rng, classes, 10))
    logits[..., 0] += bias
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    return truth.argmax(-1).astype(np.int16), chances.astype(np.float32)


def half_erased(mask, rng):
    return np.where(np.arange(SIZE[1]) < SIZE[1] // 2, mask, 0).astype(np.int16)


SPOILERS = [
    ("inverted", lambda mask, rng: mask.max() - mask),
    ("empty", lambda mask, rng: np.zeros_like(mask)),
    ("empty", lambda mask, rng: np.full_like(mask, -1)),
    ("misplaced", lambda mask, rng: np.roll(mask, (6, -9), (0, 1))),
    ("misplaced", lambda mask, rng: mask[::-1]),
    ("misplaced", lambda mask, rng: scene(rng, mask.max() + 1)[0]),
    ("inconsistent", half_erased),
]


@pytest.mark.parametrize(("classes", "noise"), [(2, 0.3), (2, 0.6), (6, 0.4)])
def test_spoiled_masks_are_flagged_with_their_reason_and_good_ones_are_not(classes, noise):
    rng = np.random.default_rng(classes)
    scenes = [scene(rng, classes, noise) for _ in range(45)]
    for index, (_, spoil) in enumerate(SPOILERS):
        scenes[index] = spoil(scenes[index][0], rng), scenes[index][1]
    verdicts = judge([weigh(*each) for each in scenes])
    spoiled, good = verdicts[: len(SPOILERS)], verdicts[len(SPOILERS) :]
    assert all(verdict.score > 1 for verdict in spoiled)
    assert [verdict.reason for verdict in spoiled] == [reason for reason, _ in SPOILERS]
    assert sum(verdict.score > 1 for verdict in good) <= 1


def test_the_move_that_repairs_a_mask_is_named():
    mask, chances = scene(np.random.default_rng(0), noise=0)
    assert "x = +9, y = -6" in weigh(np.roll(mask, (6, -9), (0, 1)), chances).shifted.description
    assert weigh(mask[:, ::-1], chances).turned.description == "flipped left to right"


def test_a_copied_mask_is_flagged_where_it_fits_worse_even_if_it_nearly_fits():
    rng = np.random.default_rng(4)
    scenes = [scene(rng) for _ in range(20)]
    mask, chances = scenes[0]
    scenes[1] = mask, 0.55 * chances + 0.45 * scenes[1][1]
    original, copy, *_ = judge([weigh(*each) for each in scenes])
    assert original.score < 1 < copy.score and "same mask" in copy.detail


def test_agreement_is_the_correlation_over_labelled_pixels():
    mask, chances = scene(np.random.default_rng(1))
    mask[:30] = -1
    expected = np.corrcoef(mask[30:].ravel(), chances[30:, :, 1].ravel())[0, 1]
    assert weigh(mask, chances).agreement == pytest.approx(expected, abs=1e-4)


def test_hard_images_and_rightly_empty_masks_are_kept():
    rng = np.random.default_rng(2)
    hard = scene(rng, contrast=0.3, bias=1.5)
    clear = np.zeros(SIZE, np.int16), scene(rng, bias=25)[1]
    evidence = [weigh(*each) for each in (hard, clear, *(scene(rng) for _ in range(20)))]
    assert evidence[0].errors > 0.3
    assert all(verdict.score < 1 for verdict in judge(evidence)[:2])


def test_models_that_learned_nothing_flag_nothing_and_say_so(caplog):
    rng = np.random.default_rng(3)
    verdicts = judge([weigh(scene(rng)[0], scene(rng)[1]) for _ in range(12)])
    assert not any(verdict.score > 1 for verdict in verdicts)
    assert "learned too little" in caplog.text
