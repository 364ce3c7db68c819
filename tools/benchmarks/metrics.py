"""Anomaly evaluation from logits on, against PyTorch with scikit-learn on the same pixels.

The frames are drawn, with StreetHazards' size, classes and share of anomalous pixels. The peer
gives the confusion matrix, AUROC, AUPR and FPR95; ours gives the region figures besides.
"""

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchmarks.timing import Row, median_seconds, seconds

_FRAMES, _REPEATS, _CLASSES, _SIZE = 6, 250, 13, (720, 1280)
_FIGURES = ("auroc", "aupr", "fpr95")
_PEER = "PyTorch + scikit-learn"


def rows() -> Iterator[Row]:
    import jax
    import numpy as np
    import torch

    from jaxseg.anomaly.logits import max_logit
    from jaxseg.ops.runtime import start_runtime

    start_runtime()
    truths, logits = zip(*map(_draw, range(_FRAMES)), strict=True)
    on_device = jax.device_put(logits)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = [torch.tensor(it).permute(2, 0, 1).contiguous().to(device) for it in logits]
    reduce = jax.jit(lambda z: (z.argmax(-1).astype("int8"), max_logit(z)))

    def maps(index: int) -> Any:
        return jax.device_get(reduce(on_device[index]))

    ours = median_seconds(lambda: _ours(truths, maps, _FRAMES), rounds=3)
    pixels, expected = [], []
    reducing = seconds(lambda: pixels.extend(_peer_pixels(truths, tensors)))
    pooled = seconds(lambda: expected.extend(_peer_figures(pixels)))
    each = seconds(lambda: [_peer_figures([frame]) for frame in pixels])
    work = f"anomaly metrics, {_FRAMES} frames of 1280x720"
    yield Row(work, ours, reducing + pooled + each, _PEER)
    yield Row(f"{work}, the peer pooled only", ours, reducing + pooled, _PEER)

    # Repeating the frames leaves the true figures as they were.
    ready, found = list(map(maps, range(_FRAMES))), {}
    tracemalloc.start()
    whole = seconds(lambda: found.update(_ours(truths, ready.__getitem__, _FRAMES * _REPEATS)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    error = np.abs(np.subtract([found[name] for name in _FIGURES], expected)).max()
    yield Row("anomaly metrics from score maps, 1.4 billion pixels", whole)
    yield Row("its peak memory", peak / 1e6, unit="MB")
    yield Row("its largest difference from scikit-learn", error * 1e6, unit="millionths")


def _draw(seed: int) -> tuple[Any, Any]:
    import cv2
    import numpy as np

    from jaxseg.data import ANOMALY

    rng = np.random.default_rng(seed)
    logits = cv2.resize(3 * rng.standard_normal((18, 32, _CLASSES), np.float32), _SIZE[::-1])
    truth = logits.argmax(-1).astype(np.int16)
    cv2.circle(truth, rng.integers(100, 600, 2).tolist(), 55, (ANOMALY,), -1)
    logits[truth == ANOMALY] *= 0.4
    return truth, logits + 0.05 * rng.standard_normal(logits.shape, np.float32)


def _ours(truths: Sequence[Any], maps: Callable[[int], Any], frames: int) -> dict[str, Any]:
    from jaxseg.data.parallel import read_ahead
    from jaxseg.evaluation.passes import Outcome, assess

    def outcome(number: int) -> Outcome:
        mask, score = maps(number % _FRAMES)
        return Outcome(number, truths[number % _FRAMES], mask, {"max_logit": score})

    def visit(numbers: Sequence[int], use: Callable[[Outcome], Any]) -> Iterator[Any]:
        return read_ahead(lambda number: use(outcome(number)), numbers)

    classes = list(map(str, range(_CLASSES)))
    return assess(visit, frames, classes, ["max_logit"]).summary()["anomaly"]["max_logit"]


def _peer_pixels(truths: Sequence[Any], logits: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    import torch

    for truth, frame in zip(truths, logits, strict=True):
        labels = torch.tensor(truth).to(frame.device)
        top, mask = frame.max(0)
        torch.bincount((labels * _CLASSES + mask)[labels >= 0], minlength=_CLASSES**2).cpu()
        yield (truth < 0).ravel(), (-top).cpu().numpy().ravel()


def _peer_figures(frames: Sequence[tuple[Any, Any]]) -> tuple[float, float, float]:
    import numpy as np
    from sklearn import metrics

    is_anomaly, score = map(np.concatenate, zip(*frames, strict=True))
    fpr, tpr, _ = metrics.roc_curve(is_anomaly, score, drop_intermediate=False)
    aupr = metrics.average_precision_score(is_anomaly, score)
    return metrics.auc(fpr, tpr), aupr, fpr[np.searchsorted(tpr, 0.95)]
