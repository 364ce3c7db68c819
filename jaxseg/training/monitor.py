"""The progress bar and the log lines of a training run."""

import math
import time

import jax
import numpy as np
from tqdm import tqdm

from jaxseg import sharding
from jaxseg.errors import UserError
from jaxseg.runs import Run
from jaxseg.runs.checkpoints import Progress
from jaxseg.runs.log import Log


class Diverged(UserError):
    def __init__(self, symptom: str) -> None:
        super().__init__(
            f"{symptom} Training stopped on a non-finite value; the checkpoints before it are "
            "intact.\nLower --config.train.learning_rate, in a new --workdir."
        )


class Monitor:
    """Counts finished steps into `progress`. Only the leading host shows and writes anything."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self._train, self._progress = run.config.train, progress
        self._log = Log(run.path, progress.step) if sharding.is_leader() else None
        self._bar = tqdm(
            desc="train",
            total=self._train.steps,
            initial=progress.step,
            unit="step",
            mininterval=1,
            disable=self._log is None,
        )
        self._shown: dict[str, str] = {}
        self.restart_clock()

    def restart_clock(self) -> None:
        """Keeps compilation and validation out of the speed."""
        self._since, self._timed_from = time.perf_counter(), self._progress.step
        self.seconds_waited = 0.0

    def step_done(self, loss: float, learning_rate: float) -> None:
        progress = self._progress
        if not math.isfinite(loss):
            raise Diverged(f"The loss is {loss} at step {progress.step + 1}.")
        progress.step += 1
        progress.unlogged_losses.append(loss)
        self._bar.update()
        if progress.step % self._train.log_every and progress.step != self._train.steps:
            return
        seconds = time.perf_counter() - self._since
        images = (progress.step - self._timed_from) * (self._train.batch_size or 0)
        loss = float(np.mean(progress.unlogged_losses))
        self._write(
            loss=loss,
            images_per_second=images / seconds,
            processes=jax.process_count(),
            learning_rate=learning_rate,
            input_wait=self.seconds_waited / seconds,
        )
        self._show(loss=loss)
        progress.unlogged_losses.clear()
        self.restart_clock()

    def validated(self, miou: float, pixel_accuracy: float) -> None:
        self._write(miou=miou, pixel_accuracy=pixel_accuracy)
        self._show(miou=miou)

    def flush(self) -> None:
        """Before a checkpoint, so that the log of a resumed run has no gap."""
        if self._log:
            self._log.flush()

    def close(self) -> None:
        self._bar.close()

    def _write(self, **figures: float) -> None:
        if self._log:
            self._log.write(self._progress.step, **figures)

    def _show(self, **figures: float) -> None:
        self._shown |= {name: f"{value:.3f}" for name, value in figures.items()}
        self._bar.set_postfix(self._shown, refresh=False)
