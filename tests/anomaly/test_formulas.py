"""Each score against a direct statement of its formula, and against pytorch-ood."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import ndimage, special

from jaxseg.anomaly import Evidence, Scorer, check_names, list_regions, unfitted
from jaxseg.anomaly.neighbours import Bank, Extractor
from jaxseg.anomaly.scores import NAMES
from jaxseg.data import ANOMALY, IGNORE
from jaxseg.errors import UserError
from jaxseg.evaluation.statistics import fit_statistics
from tests.anomaly.patches import Patches

CLASSES, HEIGHT, WIDTH = 4, 48, 64
RNG = np.random.default_rng(0)


def enlarged(maps, factor):
    return ndimage.zoom(maps, factor, order=1, mode="nearest", grid_mode=True)


def scene():
    """Smooth logits, features at stride 4, and labels that are constant over each cell."""
    logits = enlarged(3 * RNG.normal(size=(1, 3, 4, CLASSES)), (1, 16, 16, 1))
    logits += RNG.normal(0, 0.05, logits.shape)
    cells = RNG.integers(CLASSES, size=(HEIGHT // 4, WIDTH // 4))
    features = RNG.normal(size=(1, *cells.shape, 5)) * (1, 2, 1, 2, 1) + cells[..., None]
    images = RNG.integers(256, size=(1, HEIGHT, WIDTH, 3)).astype(np.uint8)
    evidence = Evidence(images, np.float32(logits), [np.float32(features)])
    return evidence, np.kron(cells, np.ones((4, 4), int))


SEEN = [scene() for _ in range(3)]
TEST = scene()[0]
FIT_LOGITS = np.concatenate([it.logits for it, _ in SEEN]).astype(float)
FIT_FEATURES = np.concatenate([it.features[0] for it, _ in SEEN]).reshape(-1, 5).astype(float)
FIT_CLASSES = np.concatenate([labels[::4, ::4].ravel() for _, labels in SEEN])
KNOWN = RNG.normal(size=(3, 7, 3)).astype(np.float32)
KNOWN /= np.linalg.norm(KNOWN, axis=-1, keepdims=True)


def extractor(cell=4.0):
    graph, state = nnx.split(Patches())
    return Extractor(state, np.full(3, 128.0), np.full(3, 60.0), graph, (0, 1, 2), "float32", cell)


@pytest.fixture(scope="module")
def ours():
    scorer = Scorer(NAMES, fit_statistics(SEEN, len(SEEN)), Bank(extractor(), KNOWN, 0.2, 0.1))
    return jax.device_get(jax.jit(Scorer.__call__)(scorer, TEST))


def mean_of_nine(x):
    return ndimage.uniform_filter(x, 3, mode="nearest", axes=(1, 2))


def sml(z):
    tops = [FIT_LOGITS.max(-1)[FIT_LOGITS.argmax(-1) == it] for it in range(CLASSES)]
    mean, std = np.array([(it.mean(), it.std()) for it in tops]).T[:, z.argmax(-1)]
    return -(z.max(-1) - mean) / std


def sml_smooth(z):
    score, classes = sml(z)[0], z.argmax(-1)[0]
    highest = ndimage.grey_dilation(classes, footprint=ndimage.generate_binary_structure(2, 1))
    reach = ndimage.distance_transform_cdt(highest == ndimage.grey_erosion(classes, 3), "taxicab")
    for width in (3, 2, 1, 0):
        outside = np.pad(np.where(reach > width, score, np.nan), 1, "edge")
        for y, x in np.argwhere(reach <= width):
            if np.isfinite(near := outside[y : y + 3, x : x + 3]).any():
                score[y, x] = np.nanmean(near)
    kernel, (y, x) = np.zeros((37, 37)), np.mgrid[-3:4, -3:4]
    kernel[::6, ::6] = np.exp(-(x**2 + y**2) / 2)
    return ndimage.convolve(score, kernel / kernel.sum(), mode="nearest")[None]


def least_distance(features):
    means = np.stack([FIT_FEATURES[it == FIT_CLASSES].mean(0) for it in range(CLASSES)])
    covariance = np.cov((FIT_FEATURES - means[FIT_CLASSES]).T, bias=True)
    precision = np.linalg.inv(covariance + 1e-3 * covariance.diagonal().mean() * np.eye(5))
    offsets = features[..., None, :] - means
    return np.sqrt(((offsets @ precision) * offsets).sum(-1).min(-1))


def mahalanobis(_):
    return enlarged(least_distance(TEST.features[0]), (1, 4, 4))


def heat(z):
    def from_logits(z):
        p = special.softmax(z, -1)
        return -special.logsumexp(z, -1), special.rel_entr(p, mean_of_nine(p)).sum(-1)

    p = special.softmax(z, -1)
    spread = mean_of_nine(((p - 1 / CLASSES) ** 2).sum(-1))
    weights = 1 / special.entr(p).sum(-1), 1 / spread, np.ones_like(spread)
    known = *from_logits(FIT_LOGITS), least_distance(FIT_FEATURES)
    terms = *from_logits(z), mahalanobis(z)
    standard = [(term - it.mean()) / it.std() for term, it in zip(terms, known, strict=True)]
    return np.average(standard, 0, np.array(weights))


def patch_features(images):
    means = (images.reshape(1, len(images[0]) // 4, 4, -1, 4, 3).mean((2, 4)) - 128) / 60
    return means / np.linalg.norm(means, axis=-1, keepdims=True)


def knn(_):
    distances = 1 - np.einsum("bhwc,pnc->bhwpn", patch_features(TEST.images), KNOWN)
    return enlarged(distances.min(-1).mean(-1), (1, 4, 4))


def hybrid(z):
    tops = FIT_LOGITS.max(-1)
    return (knn(z) - 0.2) / 0.1 - 0.5 * (z.max(-1) - tops.mean()) / tops.std()


FORMULAS = {
    "max_logit": lambda z: -z.max(-1),
    "msp": lambda z: -special.softmax(z, -1).max(-1),
    "energy": lambda z: -special.logsumexp(z, -1),
    "entropy": lambda z: special.entr(special.softmax(z, -1)).sum(-1),
} | {it.__name__: it for it in (sml, sml_smooth, mahalanobis, heat, knn, hybrid)}


@pytest.mark.parametrize("name", NAMES)
def test_formula(ours, name):
    np.testing.assert_allclose(ours[name], FORMULAS[name](TEST.logits.astype(float)), atol=3e-4)


def test_pytorch_ood_agrees(ours):
    torch = pytest.importorskip("torch")
    theirs = pytest.importorskip("pytorch_ood.detector")
    logits = torch.tensor(TEST.logits).permute(0, 3, 1, 2)
    detectors = {"max_logit": "MaxLogit", "msp": "MaxSoftmax", "energy": "EnergyBased"}
    for name, detector in (detectors | {"entropy": "Entropy"}).items():
        np.testing.assert_allclose(ours[name], getattr(theirs, detector).score(logits), atol=1e-5)
    fitted = theirs.Mahalanobis(None).fit_features(
        torch.tensor(FIT_FEATURES).float(), torch.tensor(FIT_CLASSES)
    )
    # Theirs is half the squared distance, under a covariance that is a sum rather than a mean.
    halves = fitted.predict_features(torch.tensor(TEST.features[0]).reshape(-1, 5)).numpy()
    cells = np.sqrt(2 * len(FIT_FEATURES) * halves).reshape(1, HEIGHT // 4, WIDTH // 4)
    np.testing.assert_allclose(ours["mahalanobis"], enlarged(cells, (1, 4, 4)), rtol=2e-3)


@pytest.mark.parametrize("label", [ANOMALY, IGNORE])
def test_statistics_do_not_depend_on_pixels_that_have_no_class(label):
    def fitted(value):
        evidence, labels = SEEN[0]
        logits, features, labels = evidence.logits.copy(), evidence.features[0].copy(), +labels
        labels[8:24, 8:24], logits[:, 9:23, 9:23], features[:, 2:6, 2:6] = label, value, value
        return fit_statistics([(Evidence(None, logits, [features]), labels)], 1)

    jax.tree.map(np.testing.assert_array_equal, fitted(0), fitted(50))


def test_a_long_image_goes_through_the_extractor_in_windows():
    images = RNG.integers(256, size=(1, 392, 780, 3)).astype(np.uint8)
    found = jax.jit(Extractor.__call__)(extractor(), images)
    np.testing.assert_allclose(found, patch_features(images), atol=1e-3)


def test_names():
    assert check_names("msp,all,msp") == ("msp", "all")
    with pytest.raises(UserError, match="Did you mean 'energy'"):
        check_names("enrgy")
    with pytest.raises(UserError, match=r"jaxseg\.load"):
        unfitted("sml")


def test_regions_have_box_area_and_score():
    score = np.zeros((6, 8), np.float32)
    score[0, :2], score[3:5, 4:7], score[5, 7] = 1, 2, 9
    assert list_regions(score > 0, score) == [
        {"box": [4, 3, 4, 3], "area": 7, "score": 3, "peak": 9},
        {"box": [0, 0, 2, 1], "area": 2, "score": 1, "peak": 1},
    ]
    assert list_regions(score > 9, score) == []
