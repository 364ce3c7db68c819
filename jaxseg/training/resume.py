"""Whether a command may continue the run that a folder already holds."""

from jaxseg.config import Config, flatten, override
from jaxseg.errors import UserError
from jaxseg.runs import Run

_OPEN = (None, "auto")
# These leave the steps already taken as they would have been, or only lengthen the run.
_MAY_CHANGE = (
    "data.path",
    "data.cache_gb",
    "evaluate.",
    "train.checkpoint_every",
    "train.device_data_gb",
    "train.epochs",
    "train.height_shards",
    "train.least_batch_size",
    "train.log_every",
    "train.patience",
    "train.precision",
    "train.remat",
    "train.steps",
    "train.validate_every",
)


def continued(config: Config, run: Run) -> Config:
    """`config`, with what it leaves open settled as `run` settled it."""
    if run.fingerprint is None:
        raise UserError(
            f"{run.path} holds an imported model. To fine-tune it, pass a new --workdir and "
            f"--config.train.init_from={run.path}."
        )
    stored, asked = flatten(run.config), flatten(config)
    inherits_model = config.train.init_from and config.model.encoder == "auto"
    adopted = {
        name: stored[name]
        for name, value in asked.items()
        if value in _OPEN or (inherits_model and name.startswith("model."))
    }
    if config.train.epochs not in (None, run.config.train.epochs):
        adopted.pop("train.steps", None)
    differences = [
        f"{name} was {stored[name]}, now {value}"
        for name, value in (asked | adopted).items()
        if value != stored[name] and not name.startswith(_MAY_CHANGE)
    ]
    if differences:
        raise UserError(
            f"{run.path} was trained with other settings: {'; '.join(differences)}.\n"
            "Set them back to resume it, or pass a new --workdir."
        )
    return override(config, adopted)


def check_same_data(run: Run, fingerprint: str) -> None:
    if fingerprint != run.fingerprint:
        raise UserError(
            f"The images or labels have changed since {run.path} was trained.\nPass a new "
            f"--workdir, and add --config.train.init_from={run.path} to start from its weights."
        )
