"""jaxseg, through the calls that users make."""

import json
import statistics
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jaxseg
from benchmarks.timing import median_seconds
from benchmarks.turns import pass_turn
from benchmarks.workloads import CLASSES, ROUNDS, SCALE, Workload, peak_resident_bytes
from jaxseg import models
from jaxseg.config import AugmentConfig, Config, DataConfig, ModelConfig, TrainConfig
from jaxseg.data import Schema
from jaxseg.inference import predict_with
from jaxseg.ops.runtime import start_runtime
from jaxseg.training.monitor import Monitor


def train(workload: Workload, data: Path) -> dict[str, float]:
    """Seconds a step, the share of them spent waiting for input, and peak bytes."""
    restart_clock = Monitor.restart_clock

    def between_rounds(monitor: Monitor) -> None:
        pass_turn()
        restart_clock(monitor)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Monitor, "restart_clock", between_rounds),
    ):
        log = _train(workload, data, folder, (ROUNDS + 2) * workload.steps_per_round)
        lines = [json.loads(line) for line in log.read_text().splitlines()]
    # The first round warms up, and the last drains the queue of steps.
    rounds = [line for line in lines if "images_per_second" in line][1:-1]
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {
        "seconds": workload.batch / statistics.median(r["images_per_second"] for r in rounds),
        "waiting": statistics.mean(r["input_wait"] for r in rounds),
        "bytes": on_device if workload.gpu else peak_resident_bytes(),
    }


def first_step(workload: Workload, data: Path) -> float:
    """The time of day at which the first step was done."""
    with tempfile.TemporaryDirectory() as folder:
        return _train(workload, data, folder, 1).stat().st_mtime


def predict(workload: Workload) -> float:
    """Seconds from one uint8 image to its mask, both on the host."""
    start_runtime()
    image = np.random.default_rng(0).integers(0, 256, (workload.side, workload.side, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        predictor = jaxseg.load(_untrained_run(workload, folder))
        return median_seconds(lambda: predictor(image), 2 * ROUNDS, 3 * workload.steps_per_round)


def ensemble(_: Workload, members: list[Workload], files: Path) -> float:
    """Seconds from a folder of images to a folder of masks, with `flips`."""
    start_runtime()
    with tempfile.TemporaryDirectory() as folder:
        runs = [_untrained_run(member, f"{folder}/{member.encoder}") for member in members]
        predictor = jaxseg.load(*runs, tta="flips")

        def one_round() -> None:
            predict_with(predictor, input=files, out=tempfile.mkdtemp(dir=folder), overlays=False)

        return median_seconds(one_round, ROUNDS)


def _untrained_run(workload: Workload, folder: str) -> jaxseg.Run:
    config = Config(model=models.resolve(_model(workload)))
    schema = Schema(classes=tuple(map(str, range(CLASSES))), mean=(128.0,) * 3, std=(64.0,) * 3)
    return jaxseg.Run.from_model(folder, config, schema, models.from_config(config.model, CLASSES))


def _model(workload: Workload) -> ModelConfig:
    names = {name: getattr(workload, name) for name in ("encoder", "decoder", "convention")}
    return ModelConfig(**names, weights="none")


def _train(workload: Workload, data: Path, folder: str, steps: int) -> Path:
    config = Config(
        data=DataConfig(path=str(data), resize="none", validation_share=0),
        model=_model(workload),
        train=TrainConfig(
            steps=steps,
            batch_size=workload.batch,
            crop=workload.side,
            loss=("cross_entropy",),
            class_weights="equal",
            learning_rate=1e-4,
            log_every=workload.steps_per_round,
            checkpoint_every=steps,
            validate_every=steps,
        ),
        augment=AugmentConfig(scale=SCALE, colour=(0, 0, 0, 0)),
    )
    jaxseg.train(config, folder, report=False)
    return Path(folder, "metrics.jsonl")
