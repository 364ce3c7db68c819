"""Whether a command may continue the run that a folder already holds."""

from jaxseg import sharding
from jaxseg.config import Config, TrainConfig, flatten, override
from jaxseg.errors import UserError
from jaxseg.runs import Run
from jaxseg.training.start import left_to_base

_OPEN = (None, "auto")
_NONE_MEANS_OFF = ("augment.outliers", "data.fold", "data.group_by", "train.patience")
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
    adopted = {
        name: stored[name]
        for name, value in asked.items()
        if value in _OPEN and name not in _NONE_MEANS_OFF
    }
    if run.config.train.init_from:
        adopted |= {name: stored[name] for name in left_to_base(config)}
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


def check_devices(run: Run, train: TrainConfig, devices: int) -> None:
    """The batch decides which examples each step sees, so a run keeps it for life."""
    sharding.check_height_shards(train.height_shards, devices)
    if (train.batch_size or 0) // train.accumulate % (devices // train.height_shards):
        raise UserError(
            f"{run.path} trains on batches of {train.batch_size}, which {devices} devices cannot "
            "share evenly.\nResume it on fewer, or split each crop with "
            "--config.train.height_shards."
        )


def check_budget(run: Run, step: int) -> None:
    if step > (run.config.train.steps or 0):
        raise UserError(
            f"{run.path} is already at step {step}, past train.steps={run.config.train.steps}. "
            "Pass a new --workdir for a shorter run."
        )


def check_same_data(run: Run, fingerprint: str) -> None:
    if fingerprint != run.fingerprint:
        raise UserError(
            f"The images or labels have changed since {run.path} was trained, or they are now "
            "split another way for validation.\nPass a new --workdir, and add "
            f"--config.train.init_from={run.path} to start from its weights."
        )
