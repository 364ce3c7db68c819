"""The training loop. It runs a few steps ahead of their results, so accelerators never wait."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxseg import models, sharding
from jaxseg.config import TrainConfig
from jaxseg.data import TrainingData
from jaxseg.data.batches import Batch, Batches
from jaxseg.data.outliers import make_stock
from jaxseg.errors import UserError
from jaxseg.evaluation import Evaluation, measure
from jaxseg.inference import Predictor
from jaxseg.runs import Run
from jaxseg.runs.checkpoints import Arrays, Progress
from jaxseg.training import memory
from jaxseg.training.monitor import Diverged, Monitor
from jaxseg.training.optimizers import learning_rates
from jaxseg.training.state import TrainState, to_checkpoint
from jaxseg.training.step import Constants, Controls, Outcome, make_step
from jaxseg.training.stopping import StopRequest

logger = logging.getLogger(__name__)


class Trainer:
    """Takes a run from `progress` to its last step."""

    def __init__(
        self, run: Run, data: TrainingData, model: nnx.Module, state: TrainState, progress: Progress
    ) -> None:
        self._run, self._data, self._model, self._progress = run, data, model, progress
        self._train = train = run.config.train
        assert train.steps and train.batch_size and train.crop
        self._steps, self._checkpoints = train.steps, run.checkpoints
        mesh = sharding.make_mesh(train.height_shards)
        source, splits = run.config.augment.outliers, (data.train, data.validation, data.test)
        self._batches = Batches(
            data.train,
            run.schema,
            run.config.augment,
            mesh,
            size=train.batch_size // train.accumulate,
            crop=train.crop,
            seed=run.config.seed,
            outliers=make_stock(source, run.schema, run.config.seed, splits) if source else None,
        )
        self._state = sharding.place_all(state, sharding.replicated(mesh))
        constants = Constants.of(run.config, run.schema, class_weights(train, data.class_pixels))
        self._constants = sharding.place_all(constants, sharding.replicated(mesh))
        self._stop_flags = [
            sharding.place_all(np.full(mesh.size, flag), sharding.by_device(mesh))
            for flag in (False, True)
        ]
        self._rates = learning_rates(train, train.steps, len(data.train) / train.batch_size)
        self._step = self._compile(make_step(model, train, mesh))
        models.drop_arrays(model)  # The state has its own copy.
        self._batches.keep_on_devices(memory.device_data_bytes(train, self._step))
        self._settling = memory.settling_seconds(self._step)
        self._stop = StopRequest()
        self.best_validation: Evaluation | None = None

    def fit(self) -> None:
        progress, parts = self._progress, self._train.accumulate
        with (
            self._stop,
            contextlib.closing(Monitor(self._run, progress)) as monitor,
            contextlib.closing(
                self._batches.between(progress.step * parts, self._steps * parts)
            ) as batches,
            contextlib.ExitStack() as cleanup,
        ):
            cleanup.callback(self._checkpoints.wait)
            stopping = False
            while not (stopping or is_finished(self._train, progress)):
                stopping = self._run_until(self._next_checkpoint(), batches, monitor)
                self._checkpoint(monitor)
        self._stop.honour(progress.step)  # No host goes on before the last checkpoint is whole.
        if progress.step < self._steps:
            logger.info("Stopped early at step %d: validation no longer improves.", progress.step)

    def _next_checkpoint(self) -> int:
        periods = (self._train.checkpoint_every, self._train.validate_every)
        due = ((self._progress.step // every + 1) * every for every in periods if every)
        return min(self._steps, *due)

    def _run_until(self, last: int, batches: Iterator[Batch], monitor: Monitor) -> bool:
        """Returns True if a host asked to stop, which may end the steps before `last`."""
        # On a CPU, a second step in flight would take scratch space of its own.
        lead = 3 if sharding.on_accelerator() else 0
        running: collections.deque[list[Outcome]] = collections.deque()
        first = upcoming = self._progress.step
        stopping = False
        while running or (upcoming < last and not stopping):
            if upcoming < last and not stopping and len(running) <= lead:
                running.append(self._launch(upcoming, batches, monitor))
                if upcoming == first:
                    monitor.restart_clock()
                upcoming += 1
                continue
            outcomes = jax.device_get(running.popleft())
            time.sleep(self._settling)
            stopping |= any(outcome.stop for outcome in outcomes)
            loss = float(np.mean([outcome.loss for outcome in outcomes]))
            monitor.step_done(loss, float(self._rates[self._progress.step]))
        return stopping

    def _launch(self, step: int, batches: Iterator[Batch], monitor: Monitor) -> list[Outcome]:
        outcomes = []
        for part in range(self._train.accumulate):
            asked = time.perf_counter()
            batch = next(batches)
            monitor.seconds_waited += time.perf_counter() - asked
            controls = self._controls(step, part)
            stop = self._stop_flags[self._stop.received is not None]
            self._state, outcome = self._step(self._state, batch, self._constants, controls, stop)
            outcomes.append(outcome)
        return outcomes

    def _controls(self, step: int, part: int) -> Controls:
        # The average follows closely at first, or it would long remember the untrained start.
        average_rate = 1 - min(self._train.average_decay, step / (step + 9))
        return Controls(
            self._rates[step],
            np.float32(average_rate if part == self._train.accumulate - 1 else 0),
            np.array([self._run.config.seed, step * self._train.accumulate + part], np.uint32),
        )

    def _compile(self, step: Any) -> jax.stages.Compiled:
        arguments = (self._batches.shapes(), self._constants, self._controls(0, 0))
        compiled = step.lower(self._state, *arguments, self._stop_flags[False]).compile()
        memory.check_room(compiled)
        sharding.gather_bytes(b"")  # A host that compiled sooner would time out in the step.
        return compiled

    def _checkpoint(self, monitor: Monitor) -> None:
        progress = self._progress
        model, training = to_checkpoint(self._state)
        if not all(np.isfinite(values).all() for values in model.values()):
            raise Diverged(f"The weights are not finite at step {progress.step}.")
        progress.score = None
        if progress.step == self._steps or progress.step % (self._train.validate_every or 1) == 0:
            self._validate(model, monitor)
        monitor.flush()
        if sharding.is_leader():
            self._checkpoints.save(progress, model=model, training=training)

    def _validate(self, arrays: Arrays, monitor: Monitor) -> None:
        if not len(self._data.validation):
            return
        model, progress = nnx.clone(self._model), self._progress
        models.load_arrays(model, arrays)
        predictor = Predictor([(model, self._run.schema)], usual_sizes=self._run.usual_sizes)
        evaluation = measure(predictor, self._data.validation, scores=(), label=None)
        summary = evaluation.summary()
        if (score := summary["miou"]) is None:
            return
        monitor.validated(score, summary["pixel_accuracy"])
        progress.score = score
        progress.validations_since_best += 1
        if progress.best_score is None or score > progress.best_score:
            progress.validations_since_best = 0
        if progress.best_score is None or score >= progress.best_score:
            progress.best_score, self.best_validation = score, evaluation


def is_finished(train: TrainConfig, progress: Progress) -> bool:
    is_stale = train.patience is not None and progress.validations_since_best >= train.patience
    return is_stale or progress.step >= (train.steps or 0)


def class_weights(train: TrainConfig, class_pixels: np.ndarray) -> np.ndarray:
    if train.class_weights == "balanced":
        return np.sqrt(class_pixels.sum() / np.maximum(class_pixels, 1)) * (class_pixels > 0)
    if train.class_weights == "equal":
        return np.ones(len(class_pixels))
    if len(train.class_weights) != len(class_pixels):
        raise UserError(
            f"train.class_weights has {len(train.class_weights)} numbers, "
            f"but there are {len(class_pixels)} classes."
        )
    return np.array(train.class_weights)
