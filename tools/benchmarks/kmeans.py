"""k-means with K = 14 and 10 restarts on a full picture, against scikit-learn.

Uses the picture that JAXSEG_BENCHMARK_PICTURE names, or else draws one.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, median_seconds, seconds

# The peer starts from finished features and writes nothing; ours is the whole command.
_PEER = """
import sys, time, numpy
from sklearn.cluster import KMeans
points = numpy.load(sys.argv[1])
start = time.perf_counter()
model = KMeans(14, n_init=10, random_state=0).fit(points)
fitting = time.perf_counter() - start
squares = (points.astype(float) - model.cluster_centers_[model.labels_]) ** 2
print(fitting, squares.sum())
"""


def rows() -> Iterator[Row]:
    import numpy as np

    from jaxseg.clustering import features, kmeans
    from jaxseg.data import read_image

    with tempfile.TemporaryDirectory() as folder:
        picture = os.environ.get("JAXSEG_BENCHMARK_PICTURE") or _draw(Path(folder, "picture.png"))
        image = read_image(picture).image
        valid = np.ones(image.shape[:2], bool)
        colours = features.blur(features.to_unit_range(image, valid), valid, 7)
        points = features.to_points(colours, valid, "hsv", 0.5)
        np.save(f"{folder}/points.npy", np.ascontiguousarray(points))

        peer_cold, printed = _cold(folder, "-c", _PEER, f"{folder}/points.npy")
        peer_fit, peer_inertia = map(float, printed.split())
        work = f"k-means, K = 14, 10 restarts, {image.shape[1]}x{image.shape[0]}"
        euclidean = median_seconds(lambda: kmeans(points, 14))
        yield Row(work, euclidean, peer_fit, "scikit-learn")
        cosine = median_seconds(lambda: kmeans(points, 14, distance="cosine"))
        yield Row(f"{work}, cosine", cosine, euclidean, "jaxseg, Euclidean")
        inertia = 100 * kmeans(points, 14).inertia / peer_inertia
        yield Row("inertia over all pixels", inertia, 100, "scikit-learn", unit="%")
        command = ["-m", "jaxseg.main", "cluster", str(picture), "--out", f"{folder}/out"]
        ours_cold, _ = _cold(folder, *command, "--classes", "background,rover,shadow")
        yield Row(
            "jaxseg cluster with its report, cold start", ours_cold, peer_cold, "scikit-learn"
        )


def _cold(folder: str, *words: str) -> tuple[float, str]:
    """The time and output of a new Python process with an empty compilation cache."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    printed = []

    def run() -> None:
        printed.append(
            subprocess.check_output([sys.executable, *words], env=environment, text=True)
        )

    return seconds(run), printed[0]


def _draw(path: Path) -> Path:
    """Patchy red ground with a patchy grey disc on it."""
    import cv2
    import numpy as np

    generator = np.random.default_rng(0)
    patches = sum(
        cv2.resize(generator.normal(size=(n, n, 4)), (1400, 1100), interpolation=cv2.INTER_CUBIC)
        for n in (6, 24, 96)
    )
    disc = np.hypot(*np.mgrid[-400:700, -300:1100])[..., None] < 480
    base = np.where(disc, (55, 60, 70), (105, 140, 195))
    image = base * np.exp(0.1 * patches[..., :1] + 0.01 * patches[..., 1:])
    cv2.imwrite(str(path), image.clip(0, 255).astype(np.uint8))
    return path
