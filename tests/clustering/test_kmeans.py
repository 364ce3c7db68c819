import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from jaxseg.clustering import GapCurve, gap_statistic, kmeans, lloyd
from jaxseg.errors import UserError

K = 6  # One K and five features throughout, so that the tests share their compilations.


def blobs(count, size, spread, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.integers(count, size=size)
    points = generator.random((count, 5))[truth] + spread * generator.normal(size=(size, 5))
    return points.astype(np.float32), truth


@pytest.mark.parametrize("size", [500, 70_000])
def test_inertia_is_within_a_hundredth_of_scikit_learns(size):
    points, _ = blobs(15, size, 0.1)
    found = kmeans(points, K)
    squares = pairwise_distances(points, found.centres) ** 2
    np.testing.assert_allclose(squares[np.arange(size), found.labels], squares.min(1), atol=1e-5)
    assert found.inertia == pytest.approx(squares.min(1).sum(), rel=1e-4)
    assert found.inertia < 1.01 * KMeans(K, n_init=10, random_state=0).fit(points).inertia_
    assert (np.diff(np.bincount(found.labels)) <= 0).all()


def test_the_seed_decides_the_result():
    points = np.random.default_rng(0).random((2000, 5))
    first, again, other = (kmeans(points, K, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.labels, again.labels)
    assert not np.array_equal(first.centres, other.centres)


def test_cosine_sees_direction_and_not_length():
    points, truth = blobs(K, 900, 0.01)
    points *= np.random.default_rng(1).uniform(0.1, 9, (900, 1))
    found = kmeans(points, K, distance="cosine")
    assert adjusted_rand_score(truth, found.labels) == 1
    distances = pairwise_distances(points.astype(float), found.centres, "cosine")
    assert found.inertia == pytest.approx(distances.min(1).sum(), rel=1e-3)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("count", [1, 3])
def test_fewer_values_than_clusters(count, distance):
    truth = np.arange(50) % count
    found = kmeans((0.3 * np.eye(6, 5, k=-1))[truth], K, distance=distance)
    assert np.isfinite(found.centres).all()
    assert np.isfinite(found.inertia)
    assert adjusted_rand_score(truth, found.labels) == 1
    assert len(found.centres) == count


def test_an_empty_cluster_moves_to_where_it_is_needed():
    points, truth = blobs(K, 600, 0.001)
    start = np.stack([points[truth == i][0] for i in range(K)])
    start[0] = 100
    centres, _ = lloyd._lloyd(points.T, np.ones(600, np.float32), K, start, False)
    assert adjusted_rand_score(truth, pairwise_distances(points, centres).argmin(1)) == 1


def test_a_few_far_points_among_many_are_not_lost_to_sampling():
    points, _ = blobs(K, 300_000, 0.01)
    points[1000:1003] = 60
    labels = kmeans(points, K).labels
    assert np.flatnonzero(labels == labels[1000]).tolist() == [1000, 1001, 1002]


def test_points_that_are_not_numbers_are_refused():
    with pytest.raises(UserError, match="finite"):
        kmeans(np.full((9, 5), np.nan), K)


@pytest.mark.parametrize("count", [2, 4])
def test_the_gap_finds_the_number_of_blobs(count):
    curve = gap_statistic(blobs(count, 3000, 0.02)[0], K)
    assert (curve.k, curve.at_limit) == (count, False)


def test_the_gap_finds_no_clusters_in_uniform_points():
    points = np.random.default_rng(0).random((3000, 5)) * [8, 4, 2, 1, 0.5]
    assert gap_statistic(points, K).k == 1


def test_the_standard_error_rule_stops_before_the_largest_gap():
    gaps = np.array([0.1, 0.5, 0.55, 0.9])
    assert GapCurve(gaps, np.array([0, 0, 0.06, 0])).k == 2
    rising = GapCurve(gaps, np.array([0, 0.06, 0.04, 0]))
    assert (rising.k, rising.at_limit) == (4, True)
