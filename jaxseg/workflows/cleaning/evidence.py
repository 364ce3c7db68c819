"""How one mask compares with what a model that never saw it predicts.

Correlation does most of the work, because it survives a poor model: on a hard image the model's
threshold is wrong, but its probabilities still rise where a good mask says that they should.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int16
from scipy import fft
from scipy.optimize import linear_sum_assignment

from jaxseg import data
from jaxseg.data.survey import digest_of

_SIDE = 128
"""Maps are compared at this size, so the widths below are shares of the image."""
_GRAIN, _OUTLINE, _NEIGHBOURHOOD, _SHAPE = 3, 11, 13, 31
_FOLLOWED = 0.3
"""The local correlation from which a mask counts as following a predicted outline."""
_MOST_CLASSES = 16

Planes = Float[np.ndarray, "classes height width"]

_TURNS: dict[str, Callable[[Planes], Planes]] = {
    "flipped left to right": lambda planes: planes[:, :, ::-1],
    "flipped top to bottom": lambda planes: planes[:, ::-1],
    "turned half way round": lambda planes: planes[:, ::-1, ::-1],
    "turned to the left": lambda planes: np.rot90(planes, 1, (1, 2)),
    "turned to the right": lambda planes: np.rot90(planes, 3, (1, 2)),
    "transposed": lambda planes: planes.swapaxes(1, 2),
    "transposed the other way": lambda planes: planes[:, ::-1, ::-1].swapaxes(1, 2),
}


class Move(NamedTuple):
    """The best way of its kind to move a mask."""

    shape_fit: float
    description: str


class Evidence(NamedTuple):
    commonest: int
    """The mask's commonest class."""
    variety: float
    """The share of labelled pixels that have another."""
    errors: float
    """The share of labelled pixels that the model gives another class."""
    deep_errors: float
    """The same, for those far from the mask's outlines."""
    agreement: float
    """The correlation of the mask with the probabilities."""
    renamed_agreement: float
    """The same, with the mask's classes exchanged as suits best."""
    outlines: float
    """The strength of the outlines that the model sees."""
    missed_outlines: float
    """The part of it that the mask does not follow."""
    shape_fit: float
    """The correlation without the broad layout, which unrelated images may share."""
    shifted: Move
    turned: Move
    digest: str


def weigh(
    mask: Int16[np.ndarray, "height width"],
    probabilities: Float[np.ndarray, "height width classes"],
) -> Evidence | None:
    """None if the mask labels no pixel."""
    labelled, predicted = mask >= 0, probabilities.argmax(-1)
    counts = np.bincount(mask[labelled], minlength=probabilities.shape[-1])
    if not counts.any():
        return None
    seen = counts + np.bincount(predicted[labelled], minlength=len(counts))
    classes = np.argsort(-seen, kind="stable")[:_MOST_CLASSES]
    truth = _shrunk([mask == each for each in classes])
    chances = _shrunk([probabilities[..., each] for each in classes])
    weight, wrong = _shrunk([labelled, labelled & (predicted != mask)])
    truth += chances * (1 - weight)  # So that an ignored area has no outline of its own.
    deep = (_blurred(truth, _OUTLINE).max(0) > 0.95) * weight
    outlines, shapes = (
        (_finer_than(truth, width) * weight, _finer_than(chances, width) * weight)
        for width in (_OUTLINE, _SHAPE)
    )
    return Evidence(
        int(counts.argmax()),
        float(1 - counts.max() / counts.sum()),
        float(wrong.sum() / weight.sum()),
        float((wrong * deep).sum() / max(deep.sum(), 1)),
        *_agreements(truth, chances, weight),
        *_missed(*outlines),
        _cosine(*shapes),
        _best_shift(*shapes, scale=max(mask.shape) / _SIDE),
        _best_turn(*shapes),
        digest_of(mask),
    )


def _shrunk(planes: list[np.ndarray]) -> Planes:
    size = data.working_size(planes[0].shape, _SIDE)
    return np.stack([data.resize_image(it[..., None].astype("f4"), size)[..., 0] for it in planes])


def _blurred(planes: Planes, width: int) -> Planes:
    return np.stack([cv2.blur(cv2.blur(it, (width, width)), (width, width)) for it in planes])


def _finer_than(planes: Planes, width: int) -> Planes:
    return _blurred(planes, _GRAIN) - _blurred(planes, width)


def _norms(first: Planes, second: Planes) -> float:
    return float(np.sqrt(np.square(first).sum() * np.square(second).sum())) + 1e-3


def _cosine(first: Planes, second: Planes) -> float:
    return float((first * second).sum()) / _norms(first, second)


def _agreements(truth: Planes, chances: Planes, weight: np.ndarray) -> tuple[float, float]:
    truth, chances = (
        (it - (it * weight).sum((1, 2), keepdims=True) / weight.sum()) * weight
        for it in (truth, chances)
    )
    pairs = np.einsum("ahw,bhw->ab", truth, chances) / _norms(truth, chances)
    return float(pairs.trace()), float(pairs[linear_sum_assignment(pairs, maximize=True)].sum())


def _missed(drawn: Planes, found: Planes) -> tuple[float, float]:
    products = np.stack([drawn * found, drawn * drawn, found * found]).sum(1)
    both, first, second = _blurred(products, _NEIGHBOURHOOD)
    followed = np.clip(both / np.sqrt(abs(first * second) + 1e-9) / _FOLLOWED, 0, 1)
    return float(products[2].mean()), float((products[2] * (1 - followed)).mean())


def _best_shift(drawn: Planes, found: Planes, *, scale: float) -> Move:
    shape = drawn.shape[1:]
    spectrum = (fft.rfft2(found) * fft.rfft2(drawn).conj()).sum(0)
    by_shift = fft.irfft2(spectrum, shape) / _norms(drawn, found)
    peak = np.unravel_index(by_shift.argmax(), shape)
    down, right = (
        round(fft.fftfreq(n, 1 / n)[at] * scale) for at, n in zip(peak, shape, strict=True)
    )
    return Move(float(by_shift[peak]), f"shifted by about x = {right:+}, y = {down:+} pixels")


def _best_turn(drawn: Planes, found: Planes) -> Move:
    turned = ((turn(drawn), name) for name, turn in _TURNS.items())
    return max(Move(_cosine(it, found), name) for it, name in turned if it.shape == found.shape)
