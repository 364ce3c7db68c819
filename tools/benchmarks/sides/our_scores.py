"""jaxseg's anomaly scores. The bank is random, which takes as long to search as a fitted one."""

from pathlib import Path

import jax
import numpy as np

import jaxseg
from benchmarks.anomalies import BANK, FRAME, GRID
from benchmarks.timing import median_seconds
from benchmarks.workloads import Workload
from jaxseg.anomaly import neighbours
from jaxseg.anomaly.scores import LOGIT_SCORES
from jaxseg.runs import SideFiles


def seconds(_: Workload, folder: Path) -> dict[str, float]:
    rng, predictor = np.random.default_rng(0), jaxseg.load(folder / "run")
    image = rng.integers(0, 256, (*FRAME, 3), np.uint8)
    bank = rng.standard_normal(BANK, np.float32)
    fitted = {"features": bank, "cell": FRAME[1] / GRID[1], "mean": 0.0, "std": 1.0}
    SideFiles.of(predictor.runs).write("bank", {}, fitted)
    arrays = jax.device_put((rng.standard_normal((*GRID, BANK[-1]), np.float32), bank))
    search = jax.jit(neighbours.distance)
    return {
        "logits": median_seconds(lambda: predictor.predict(image, anomaly=list(LOGIT_SCORES))),
        "knn": median_seconds(lambda: predictor.predict(image, anomaly="knn")),
        "search": median_seconds(lambda: np.asarray(search(*arrays))),
    }
