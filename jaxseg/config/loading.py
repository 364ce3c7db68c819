"""Finding and running config files."""

import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from jaxseg.config.fields import override
from jaxseg.config.model import check_names
from jaxseg.config.whole import Config
from jaxseg.errors import UserError, unknown

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the shipped configs inside the package; a checkout holds them beside it.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str | Path) -> Any:
    """The result of `get_config()` in a Python file, or in the shipped config of this name."""
    path = _find(Path(name))
    try:
        return runpy.run_path(str(path))["get_config"]()
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, KeyError) and error.args == ("get_config",):
            raise UserError(f"{path} must define get_config().") from None
        raise UserError(f"{path} failed with {type(error).__name__}: {error}") from error


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    shipped = {file.stem: file for file in sorted(_SHIPPED.glob("*.py"))}
    if path.parent not in (Path(), Path("configs")):
        raise UserError(f"There is no config file {path}.")
    if path.stem not in shipped:
        raise unknown("config", path.stem, shipped)
    return shipped[path.stem]


def checked(config: Any, changes: Mapping[str, Any] = {}) -> Config | dict[str, Config]:
    """A config, or a mapping of names to configs, with `changes` made and all fields checked."""
    if isinstance(config, Config):
        # Steps win over epochs, but not over epochs that are asked for later.
        config = override(config, {"train.steps": None} if "train.epochs" in changes else {})
        config = override(config, changes)
        check_names(config.model)
        return config
    is_ensemble = isinstance(config, Mapping) and all(
        isinstance(c, Config) for c in config.values()
    )
    if not (is_ensemble and config):
        raise UserError("A config must be a Config, or a dict of names to Configs for an ensemble.")
    for name in config:
        if not re.fullmatch(r"\w[\w.+=-]*", str(name)):
            raise UserError(f"{name!r} names a subfolder, so use only letters, digits and _.+=-")
    return {str(name): cast(Config, checked(member, changes)) for name, member in config.items()}
