"""A run folder: self-contained, movable, and free of anything that executes when loaded."""

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from etils import epath
from flax import nnx
from jax.typing import DTypeLike

from jaxseg import models
from jaxseg.config import Config, flatten, override
from jaxseg.data import Schema
from jaxseg.errors import UserError
from jaxseg.files import write_json
from jaxseg.runs.checkpoints import Checkpoints, Progress

FORMAT_VERSION = 1

_CONFIG = "config.json"
_ENSEMBLE = "ensemble.json"
_RESULTS = "results.json"
_TRAINED_ON = "trained_on.json"
_REPLACED = ("checkpoints", "metrics.jsonl", "tensorboard", _RESULTS, "report.html")


@dataclass(frozen=True)
class _Folder(os.PathLike):
    path: epath.Path

    def __fspath__(self) -> str:
        return str(self.path)

    def results(self) -> dict[str, Any]:
        """The evaluation that ended training, as `evaluate` gives it, and its `split`."""
        return json.loads((self.path / _RESULTS).read_text())

    def has_results(self) -> bool:
        return (self.path / _RESULTS).exists()

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.path / _RESULTS, results)


@dataclass(frozen=True)
class Run(_Folder):
    config: Config
    """With every open choice settled."""
    schema: Schema
    fingerprint: str | None = None
    """Of the data that it trained on; None for an imported model."""
    usual_sizes: tuple[tuple[int, int], ...] = ()
    """Its images' commonest working sizes, which prediction pads least."""

    @staticmethod
    def is_trained(path: epath.Path) -> bool:
        """Whether the folder holds a checkpoint. Until it does, its settings may be replaced."""
        return bool(Checkpoints(path / "checkpoints").steps())

    @staticmethod
    def check_folder(path: epath.Path) -> None:
        """Refuses a folder in which a run would replace or delete what is not its own."""
        if (path / _ENSEMBLE).exists():
            raise UserError(f"{path} already holds an ensemble. Pass another --workdir.")
        _check_ours(path, _CONFIG)

    @classmethod
    def open(cls, path: epath.PathLike) -> Self:
        path = epath.Path(os.fspath(path))
        if (path / _ENSEMBLE).exists():
            raise UserError(f"{path} is an ensemble. Name one of the runs in its subfolders.")
        if not (path / _CONFIG).exists():
            raise UserError(f"{path} is not a run folder: it has no {_CONFIG}.")
        stored = _read_versioned(path / _CONFIG)
        try:
            config = override(Config(), _dotted(stored["config"]))
            schema = Schema(**{name: _frozen(value) for name, value in stored["data"].items()})
            return cls(path, config, schema, stored["fingerprint"], _frozen(stored["usual_sizes"]))
        except (KeyError, TypeError, AttributeError, UserError) as error:
            raise UserError(f"{path / _CONFIG} is damaged: {error}") from error

    @classmethod
    def from_model(
        cls, path: epath.PathLike, config: Config, schema: Schema, model: nnx.Module
    ) -> Self:
        """Stores a model that was trained elsewhere as an ordinary run."""
        run = cls(epath.Path(path), config, schema)
        if cls.is_trained(run.path):
            raise UserError(f"{path} already holds a run. Pass another --workdir.")
        run.write()
        checkpoints = run.checkpoints
        checkpoints.save(Progress(), model=models.to_arrays(model))
        checkpoints.wait()
        return run

    def write(self, trained_on: Sequence[str] = ()) -> None:
        self.check_folder(self.path)
        (self.path / _RESULTS).unlink(missing_ok=True)
        write_json(self.path / _TRAINED_ON, list(trained_on))
        stored = {
            "format_version": FORMAT_VERSION,
            "config": dataclasses.asdict(self.config),
            "data": dataclasses.asdict(self.schema),
            "fingerprint": self.fingerprint,
            "usual_sizes": self.usual_sizes,
        }
        write_json(self.path / _CONFIG, stored)

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    def trained_on(self) -> frozenset[str]:
        """Digests of the training images, so that evaluation can leave them out."""
        return frozenset(json.loads((self.path / _TRAINED_ON).read_text()))

    def load_model(
        self, model: nnx.Module | None = None, dtype: DTypeLike = jnp.float32
    ) -> nnx.Module:
        """The best checkpoint, in evaluation mode. `model` is copied, not changed."""
        if model is not None:
            model = nnx.clone(model)
        else:
            classes, bands = len(self.schema.classes), self.schema.bands
            model = models.from_config(
                self.config.model, classes, bands, dtype=dtype, abstract=True
            )
        models.load_arrays(model, self.checkpoints.read(self.checkpoints.best().step, "model"))
        model.eval()
        return model


@dataclass(frozen=True)
class Ensemble(_Folder):
    """A folder that stands for the runs in its subfolders."""

    members: tuple[str, ...]

    def write(self) -> None:
        if (self.path / _CONFIG).exists():
            raise UserError(f"{self.path} already holds a single run. Pass another --workdir.")
        _check_ours(self.path, _ENSEMBLE)
        write_json(
            self.path / _ENSEMBLE, {"format_version": FORMAT_VERSION, "members": self.members}
        )


def open_runs(*paths: epath.PathLike) -> list[Run]:
    """The runs at these paths, with each ensemble folder replaced by its members."""
    if not paths:
        raise UserError("Name at least one run folder.")
    runs = []
    for path in (epath.Path(os.fspath(path)) for path in paths):
        if (path / _ENSEMBLE).exists():
            runs += [Run.open(path / name) for name in _read_versioned(path / _ENSEMBLE)["members"]]
        else:
            runs.append(Run.open(path))
    return runs


def _check_ours(folder: epath.Path, marker: str) -> None:
    if (folder / marker).exists():
        _read_versioned(folder / marker)
    elif taken := [name for name in _REPLACED if (folder / name).exists()]:
        raise UserError(f"{folder} is no run, but holds {taken[0]}. Pass another --workdir.")


def _read_versioned(path: epath.Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or jaxseg did not write it.") from error
    if is_newer:
        raise UserError(f"{path} has format {stored['format_version']}. Upgrade jaxseg to read it.")
    return stored


def _dotted(config: dict[str, Any]) -> dict[str, Any]:
    sections = {name.split(".")[0] for name in flatten(Config()) if "." in name}
    plain = {name: value for name, value in config.items() if name not in sections}
    return plain | {
        f"{section}.{name}": value
        for section in sections & config.keys()
        for name, value in config[section].items()
    }


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
