"""A whole training job: read the data, train or resume, evaluate, and write the report."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

import jax
from etils import epath
from flax import nnx

from jaxseg import data, sharding
from jaxseg.config import Config, override
from jaxseg.config.loading import checked
from jaxseg.data import TrainingData, scenes
from jaxseg.errors import UserError
from jaxseg.ops.runtime import start_runtime
from jaxseg.runs import Ensemble, Run
from jaxseg.runs.checkpoints import Progress
from jaxseg.runs.lock import exclusive
from jaxseg.training import defaults, resume, start
from jaxseg.training.conclusion import conclude
from jaxseg.training.loop import Trainer, class_weights, is_finished
from jaxseg.training.state import TrainState, from_checkpoint, initial_state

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
    start_runtime()
    read = _Reader(source, path / "scenes")
    with contextlib.ExitStack() as held:
        sharding.on_leader(lambda: held.enter_context(exclusive(path)))
        if isinstance(config, Config):
            return _train_one(config, path, read, model, report)
        ensemble = Ensemble(path, tuple(config))
        sharding.on_leader(ensemble.write)
        for name, member in config.items():
            logger.info("Training %s.", name)
            sharding.on_leader(lambda name=name: held.enter_context(exclusive(path / name)))  # type: ignore[misc]
            last = _train_one(member, path / name, read, model, report)
        if report:
            conclude(ensemble, last.config, read(last.config), model)
        return ensemble


class _Reader:
    """Reads a config's data, once for all the members of an ensemble that share it."""

    def __init__(self, source: Any, scenes_folder: epath.Path) -> None:
        self._source, self._scenes_folder = source, scenes_folder
        self._last: tuple[list[Any], TrainingData] | None = None

    def locate(self, path: str | None) -> str | None:
        """A path that means the same from any working directory."""
        if self._source is not None:
            return None
        if path is None:
            raise UserError("There is no data to train on. Pass --data PATH or --config FILE.")
        if path == scenes.PATH:
            logger.info("The data is synthetic: street scenes drawn into %s.", self._scenes_folder)
            sharding.on_leader(lambda: scenes.write_scenes(self._scenes_folder))
            path = str(self._scenes_folder)
        return str(epath.Path(path).resolve()) if os.path.exists(path) else path

    def __call__(self, config: Config) -> TrainingData:
        if self._last is None or (config.data, config.seed) not in self._last[0]:
            self._last = None
            prepared = data.prepare_training(
                config.data,
                seed=config.seed,
                longest_side=defaults.longest_side(config, sharding.on_accelerator()),
                source=self._source,
                share=sharding.host_share(),
                gather=sharding.gather_bytes,
            )
            settled = dataclasses.replace(config.data, resize=prepared.schema.resize or "none")
            self._last = [(config.data, config.seed), (settled, config.seed)], prepared
        return self._last[1]


def _train_one(
    config: Config, path: epath.Path, read: _Reader, own: nnx.Module | None, report: bool
) -> Run:
    has_checkpoint = sharding.on_leader(lambda: Run.is_trained(path))
    earlier = Run.open(path) if has_checkpoint else None
    config = override(config, {"data.path": read.locate(config.data.path)})
    if earlier is None or own is not None:
        config.model = start.choose_model(config, own)
    if earlier:
        config = resume.continued(config, earlier)
    prepared = read(config)
    run = _settle(config, path, prepared, earlier)
    model = start.starting_model(run, own, abstract=earlier is not None)
    state, progress = initial_state(model, run.config.train), Progress()
    if earlier:
        state, progress = _restore(earlier, state)
    best_validation = None
    if earlier and is_finished(run.config.train, progress):
        logger.info("%s is already trained, to step %d.", path, progress.step)
        run = dataclasses.replace(run, config=override(run.config, {"train.steps": progress.step}))
    else:
        sharding.on_leader(lambda: run.write(prepared.trained_on))
        _announce(run, prepared, progress.step)
        trainer = Trainer(run, prepared, model, state, progress)
        del state, model
        trainer.fit()
        best_validation = trainer.best_validation
        del trainer
    if report:
        conclude(run, run.config, prepared, own, best_validation)
    return run


def _settle(config: Config, path: epath.Path, prepared: TrainingData, earlier: Run | None) -> Run:
    if earlier:
        resume.check_same_data(earlier, prepared.fingerprint)
    schema = earlier.schema if earlier else start.with_normalisation(prepared.schema, config)
    sizes = [(int(height), int(width)) for height, width in prepared.train.sizes]
    config = defaults.with_budget(
        config, schema, sizes, devices=jax.device_count(), accelerated=sharding.on_accelerator()
    )
    config.data.resize = schema.resize or "none"
    class_weights(config.train, prepared.class_pixels)
    usual = tuple(size for size, _ in collections.Counter(sizes).most_common(_USUAL_SIZES))
    return Run(path, config, schema, prepared.fingerprint, usual)


def _restore(run: Run, like: TrainState) -> tuple[TrainState, Progress]:
    checkpoints = run.checkpoints
    step = sharding.on_leader(checkpoints.recover)
    parts = checkpoints.read(step, "model"), checkpoints.read(step, "training")
    return from_checkpoint(like, *parts), checkpoints.progress(step)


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
