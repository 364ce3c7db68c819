"""A whole training job: read the data, train or resume, evaluate, and write the report."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from etils import epath
from flax import nnx

from jaxseg import data, sharding
from jaxseg.config import Config, override
from jaxseg.config.loading import checked
from jaxseg.data import TrainingData, scenes
from jaxseg.errors import UserError
from jaxseg.evaluation import Evaluation
from jaxseg.ops.runtime import start_runtime
from jaxseg.runs import Ensemble, Run
from jaxseg.runs.checkpoints import Progress
from jaxseg.runs.lock import exclusive
from jaxseg.training import defaults, memory, resume, start
from jaxseg.training.conclusion import check_conclusion, conclude
from jaxseg.training.loop import Trainer, class_weights, is_finished
from jaxseg.training.state import from_checkpoint, initial_state

_USUAL_SIZES = 3

logger = logging.getLogger(__name__)


def train(
    config: Config | Mapping[str, Config],
    workdir: epath.PathLike,
    *,
    source: Any = None,
    model: nnx.Module | None = None,
    report: bool = True,
) -> Run | Ensemble:
    """Trains into `workdir`, or resumes the run there, then evaluates it and writes its report.

    Args:
        config: A mapping of names to configs trains each into a subfolder, as an ensemble.
        workdir: The run folder.
        source: Your own arrays or Grain source, in place of `config.data.path`.
        model: A network from `jaxseg.build` with a module of your own. It is not changed.
        report: False skips the closing evaluation and the report.
    """
    config, path = checked(config), epath.Path(os.fspath(workdir))
    with open_job(path, source, model) as job:
        if isinstance(config, Config):
            trained: Run | Ensemble = job.train(config, path)
        else:
            trained = Ensemble(path, tuple(config))
            sharding.on_leader(trained.write)
            for name, member in config.items():
                logger.info("Training %s.", name)
                run = job.train(member, path / name)
                if report:
                    job.conclude(run)
        if report:
            job.conclude(trained)
    return trained


@contextlib.contextmanager
def open_job(folder: epath.Path, source: Any, own: nnx.Module | None) -> Iterator["Job"]:
    start_runtime()
    with contextlib.ExitStack() as locks:
        yield Job(folder, source, own, locks)


class Job:
    """Trains runs in or below one folder. Those that share their data read it once."""

    def __init__(
        self, folder: epath.Path, source: Any, own: nnx.Module | None, locks: contextlib.ExitStack
    ) -> None:
        self._folder, self._source, self._own, self._locks = folder, source, own, locks
        self._read: tuple[list[Any], TrainingData] | None = None
        self._latest: tuple[Run, Evaluation | None] | None = None
        self._lock(folder)

    def train(self, config: Config, path: epath.Path) -> Run:
        check_conclusion(config)
        if path != self._folder:
            self._lock(path)
        sharding.on_leader(lambda: Run.check_folder(path))
        earlier = Run.open(path) if sharding.on_leader(lambda: Run.is_trained(path)) else None
        config = override(config, {"data.path": self._locate(config.data.path)})
        if earlier is None or self._own is not None:
            config.model = start.choose_model(config, self._own)
        if earlier:
            config = resume.continued(config, earlier)
            resume.check_devices(earlier, config.train, jax.device_count())
        prepared = self._data(config)
        run = _settle(config, path, prepared, earlier)
        progress = Progress()
        if earlier:
            progress = run.checkpoints.progress(sharding.on_leader(run.checkpoints.recover))
            resume.check_budget(run, progress.step)
        if is_finished(run.config.train, progress):
            if run != earlier:  # Such as other scores to report, or data that has moved.
                sharding.on_leader(lambda: run.write(prepared.trained_on))
            logger.info("%s is already trained, to step %d.", path, progress.step)
            self._latest = run, None
            return run
        with memory.explained(run.config.train):
            trainer = self._trainer(run, prepared, progress)
            trainer.fit()
        self._latest = run, trainer.best_validation
        return run

    def conclude(self, trained: Run | Ensemble) -> None:
        """Evaluates the latest run, or the ensemble that it completes, and writes the report."""
        assert self._latest and self._read
        run, validation = self._latest
        conclude(
            trained, run.config, self._read[1], self._own, validation if trained is run else None
        )

    def _trainer(self, run: Run, prepared: TrainingData, progress: Progress) -> Trainer:
        model = start.starting_model(
            run, self._own, prepared.class_pixels, abstract=progress.step > 0
        )
        state = initial_state(model, run.config.train)
        if progress.step:
            parts = (run.checkpoints.read(progress.step, part) for part in ("model", "training"))
            state = from_checkpoint(state, *parts)
        sharding.on_leader(lambda: run.write(prepared.trained_on))
        _announce(run, prepared, progress.step)
        return Trainer(run, prepared, model, state, progress)

    def _lock(self, path: epath.Path) -> None:
        sharding.on_leader(lambda: self._locks.enter_context(exclusive(path)))

    def _locate(self, path: str | None) -> str | None:
        """A path that means the same from any working directory."""
        if self._source is not None:
            return None
        if path is None:
            raise UserError("There is no data to train on. Pass --data PATH or --config FILE.")
        if path == scenes.PATH:
            folder = self._folder / "scenes"
            logger.info("The data is synthetic: street scenes drawn into %s.", folder)
            sharding.on_leader(lambda: scenes.write_scenes(folder))
            path = str(folder)
        return os.path.realpath(path) if os.path.exists(path) else path

    def _data(self, config: Config) -> TrainingData:
        longest_side = defaults.longest_side(config, sharding.on_accelerator())
        key = (config.data, longest_side if config.data.resize == "auto" else None)
        if self._read is None or key not in self._read[0]:
            self._read = None  # Frees the last set's memory first.
            prepared = data.prepare_training(
                config.data,
                longest_side=longest_side,
                source=self._source,
                share=sharding.host_share(),
                gather=sharding.gather_bytes,
            )
            # A resumed run asks for the same data by its settled resolution.
            settled = dataclasses.replace(config.data, resize=prepared.schema.resize or "none")
            self._read = [key, (settled, None)], prepared
        return self._read[1]


def _settle(config: Config, path: epath.Path, prepared: TrainingData, earlier: Run | None) -> Run:
    if earlier:
        resume.check_same_data(earlier, prepared.fingerprint)
    schema = earlier.schema if earlier else start.with_normalisation(prepared.schema, config)
    sizes = [(int(height), int(width)) for height, width in prepared.train.sizes]
    config = defaults.with_budget(
        config, schema, sizes, devices=jax.device_count(), accelerated=sharding.on_accelerator()
    )
    config.data.resize = schema.resize or "none"
    if config.train.init_from and len(schema.classes) != 2:
        config.model.single_logit = False
    class_weights(config.train, prepared.class_pixels)
    usual = tuple(size for size, _ in collections.Counter(sizes).most_common(_USUAL_SIZES))
    return Run(path, config, schema, prepared.fingerprint, usual)


def _announce(run: Run, prepared: TrainingData, step: int) -> None:
    model, train = run.config.model, run.config.train
    logger.info(
        "%s on %s (weights: %s), %d classes, %d training and %d validation images.",
        *(model.decoder, model.encoder, train.init_from or model.weights, len(run.schema.classes)),
        *(len(prepared.train), len(prepared.validation)),
    )
    logger.info(
        "%s %d steps of %d crops of %d pixels, on %d %s device(s).",
        f"Resuming at step {step} of" if step else "Training for",
        *(train.steps, train.batch_size, train.crop, jax.device_count(), jax.default_backend()),
    )
