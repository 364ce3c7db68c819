import numpy as np
import pytest
from scipy import ndimage
from sklearn import metrics as sklearn

from jaxseg.data import ANOMALY, IGNORE, KNOWN
from jaxseg.evaluation import curves, passes, regions
from jaxseg.evaluation.curves import Ranking, Separation
from jaxseg.evaluation.metrics import ImageResult, Tally, confusion_matrix, measure_image
from jaxseg.evaluation.passes import Outcome, assess

FIGURES = ("auroc", "aupr", "fpr95")


def summary(outcomes, classes=("a", "b"), visited=None, **options):
    def visit(indices, use):
        if visited is not None:
            visited.append(len(indices))
        return (use(outcomes[index]) for index in reversed(indices))

    return assess(visit, len(outcomes), classes, list(outcomes[0].scores), **options).summary()


def reference(is_anomaly, score):
    ranks = np.unique(score, return_inverse=True)[1]  # scikit-learn refuses infinities.
    fpr, tpr, _ = sklearn.roc_curve(is_anomaly, ranks, drop_intermediate=False)
    aupr = sklearn.average_precision_score(is_anomaly, ranks)
    return sklearn.auc(fpr, tpr), aupr, fpr[np.searchsorted(tpr, 0.95)]


@pytest.mark.parametrize("classes", [2, 252, 253, 300])
def test_confusion(classes):
    truth, predicted = np.random.default_rng(classes).integers(-3, classes, (2, 90, 70), np.int16)
    scored = truth >= 0
    columns = np.where(predicted < 0, classes, predicted)[scored]
    expected = sklearn.confusion_matrix(truth[scored], columns, labels=range(classes + 1))
    np.testing.assert_array_equal(confusion_matrix(truth, predicted, classes), expected[:-1])


def test_counts_stay_exact_past_float32_and_past_32_bits():
    side = 4099
    confusion = confusion_matrix(*np.ones((2, side, side), np.int16), 2)
    tally = Tally(("a", "b"), 300)
    for index in range(300):
        tally.add(ImageResult(index, confusion, {}, {}))
    assert tally.evaluation().confusion[1, 1] == 300 * side**2 > 2**32


def test_iou_is_pooled_and_leaves_out_classes_that_never_occur():
    rng = np.random.default_rng(0)
    truths = [rng.choice([IGNORE, ANOMALY, 0, 3], (size, 9)) for size in (3, 40, 7)]
    masks = [rng.choice([0, 1, 3], truth.shape) for truth in truths]
    outcomes = [Outcome(i, *pair, {}) for i, pair in enumerate(zip(truths, masks, strict=True))]
    found = summary(outcomes, "abcd")
    truth, mask = np.concatenate(truths), np.concatenate(masks)
    pixels = truth[truth >= 0], mask[truth >= 0]
    assert (found["images"], list(found["iou"])) == (3, ["a", "b", "d"])
    assert found["miou"] == pytest.approx(sklearn.jaccard_score(*pixels, average="macro"))
    assert found["pixel_accuracy"] == pytest.approx(sklearn.accuracy_score(*pixels))


RANGES = {
    "plain": lambda x: x,
    "far from zero": lambda x: 1e6 + x,
    "tiny": lambda x: 1e-30 * x,
    "heavy tails": lambda x: np.sinh(12 * x),
    "outliers": lambda x: np.where(abs(x) > 3.5, x * np.inf, x),
    "saturated": lambda x: np.tanh(9 * x),
    "few values": np.round,
    "constant": np.zeros_like,
    "inverted": np.negative,
}


@pytest.mark.parametrize("name", RANGES)
def test_curves_match_scikit_learn(name, monkeypatch):
    monkeypatch.setattr(curves, "_MOST_WAITING", 30_000)
    rng, outcomes = np.random.default_rng(1), []
    for index, share in enumerate((0.002, 0, 0.2, 0.01)):
        truth = np.where(rng.random((200, 300)) < share, ANOMALY, rng.choice([0, KNOWN]))
        truth[:5] = IGNORE
        score = RANGES[name](rng.normal(0.1 * index + 2.0 * (truth == ANOMALY)).clip(-6, 6))
        score[:5] = np.nan
        outcomes.append(Outcome(index, truth, None, {"s": score.astype(np.float32)}))
    found = summary(outcomes)["anomaly"]["s"]
    pixels = [(it.truth[5:].ravel() == ANOMALY, it.scores["s"][5:].ravel()) for it in outcomes]
    pooled = reference(*map(np.concatenate, zip(*pixels, strict=True)))
    each = np.mean([reference(*it) for it in pixels if it[0].any()], axis=0)
    assert [found[key] for key in FIGURES] == pytest.approx(pooled, abs=3e-4)
    assert [found["per_image"][key] for key in FIGURES] == pytest.approx(each, abs=1e-9)


def test_a_pool_of_billions_of_pixels_stays_small_and_right(monkeypatch):
    monkeypatch.setattr(curves, "_MOST_WAITING", 200_000)
    monkeypatch.setattr(curves, "_POOLED_ERROR", 1e-4)
    rng, pools = np.random.default_rng(2), (curves.Pool(), curves.Pool())
    scores = np.sort(rng.normal([[[2]], [[0]]], size=(2, 30, 50_000)).astype(np.float32))
    for pool, images, weight in zip(pools, scores, (30, 3000), strict=True):
        for image in images:
            pool.add(Ranking(image, np.full(len(image), weight)))
    separation = Separation(*(pool.ranking() for pool in pools))
    assert separation.known.pixels() > 2**32 and len(separation.known.scores) < 400_000
    is_anomaly = np.repeat([True, False], scores[0].size)
    weights = np.where(is_anomaly, 30, 3000)
    aupr = sklearn.average_precision_score(is_anomaly, scores.ravel(), sample_weight=weights)
    assert separation.figures()["aupr"] == pytest.approx(aupr, abs=3e-4)


def test_hosts_add_up_to_the_whole(monkeypatch):
    rng = np.random.default_rng(3)
    whole, *shares = (Tally("ab", 5, ["s"]) for _ in range(4))
    for index in range(5):
        truth, mask = rng.integers(-2, 2, (20, 20)), rng.integers(2, size=(20, 20))
        result = measure_image(index, truth, mask, {"s": rng.random((20, 20), np.float32)}, 2)
        whole.add(result)
        shares[index % 2].add(result)  # The third host has no image.
    contents = [share._to_bytes() for share in shares]
    monkeypatch.setattr("jaxseg.sharding.host_share", lambda: (2, 3))
    monkeypatch.setattr("jaxseg.sharding.gather_bytes", lambda _: contents)
    assert shares[2].evaluation(all_hosts=True).summary() == whole.evaluation().summary()


def region_reference(outcomes, threshold, track):
    """The definitions of Chan et al. (2021), one region at a time."""
    sious, ppvs = [], []
    for _, truth, _, scores in outcomes:

        def parts(mask):
            labels, count = ndimage.label(mask, np.ones((3, 3)))
            return [labels == number for number in range(1, count + 1)]

        true = [it for it in parts(truth == ANOMALY) if it.sum() >= track.least_true]
        anomalous = np.any([np.zeros(truth.shape), *true], axis=0)
        scored = (truth != IGNORE) & (anomalous | (truth != ANOMALY))
        flagged = parts((scores["s"] >= threshold) & (truth != IGNORE))
        flagged = [it & scored for it in flagged if it.sum() >= track.least_flagged]
        for k in true:
            touching = np.any([k & False, *(it for it in flagged if (it & k).any())], axis=0)
            sious.append((k & touching).sum() / ((k | touching) & ~(anomalous & ~k)).sum())
        ppvs += [(it & anomalous).sum() / it.sum() for it in flagged if it.any()]
    f1 = []
    for level in np.linspace(0.25, 0.75, 11):
        hits, false = sum(it >= level for it in sious), sum(it < level for it in ppvs)
        f1.append(2 * hits / (2 * hits + len(sious) - hits + false))
    return {"siou": np.mean(sious), "ppv": np.mean(ppvs), "f1": np.mean(f1)}


@pytest.mark.parametrize(("seed", "kept"), [(0, 10**9), (1, 3 * 900), (2, 0)])
def test_regions_match_their_definitions_however_little_is_kept(seed, kept, monkeypatch):
    monkeypatch.setattr(passes, "KEPT_SCORES", kept)
    rng, outcomes, visited = np.random.default_rng(seed), [], []
    for index in range(3):
        objects, gaps, noise = ndimage.gaussian_filter(rng.normal(size=(3, 80, 90)), (0, 3, 3))
        truth = np.where(gaps > 0.15, IGNORE, np.where(objects > 0.1, ANOMALY, 0))
        outcomes.append(Outcome(index, truth, None, {"s": np.float32(objects + noise)}))
    found = summary(outcomes, visited=visited, alarms={"s": 0.05})["anomaly"]["s"]
    truth = np.array([it.truth for it in outcomes])
    score = np.array([it.scores["s"] for it in outcomes])[truth != IGNORE]
    is_anomaly = truth[truth != IGNORE] == ANOMALY
    precision, recall, thresholds = sklearn.precision_recall_curve(is_anomaly, score)
    best = thresholds[np.argmax(precision * recall / (precision + recall + 1e-12))]
    for purpose, threshold in (("regions", best), ("calibrated", 0.05)):
        expected = region_reference(outcomes, threshold, regions.TRACKS["obstacle"])
        expected["found"] = np.mean(score[is_anomaly] >= threshold)
        expected["false_alarms"] = np.mean(score[~is_anomaly] >= threshold)
        assert {key: found[purpose][key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert len(visited) == (1 if kept > truth.size else 2)
