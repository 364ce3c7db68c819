"""How much memory training may use, and what to tell a user when it is not enough."""

import contextlib
from collections.abc import Iterator

import jax
import psutil

from jaxseg import sharding
from jaxseg.config import TrainConfig
from jaxseg.errors import UserError, is_out_of_memory

_HOST_DATA_BYTES = 2e9
_SHARE_OF_SPARE_MEMORY = 0.6
_SETTLING_SECONDS_A_BYTE, _MOST_SETTLING_SECONDS = 1.5e-11, 0.01


def device_data_bytes(train: TrainConfig, step: jax.stages.Compiled) -> float:
    """The largest training set that stays on the devices, beside what `step` needs."""
    if train.device_data_gb is not None:
        return train.device_data_gb * 1e9
    on_device = _HOST_DATA_BYTES
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        on_device = _SHARE_OF_SPARE_MEMORY * (limit - _bytes_needed(step))
    # The set is put together in the host's memory first.
    return min(on_device, psutil.virtual_memory().available / 2)


def check_room(step: jax.stages.Compiled) -> None:
    """On a CPU the system kills a process that takes too much, and leaves it no last word."""
    needed = _bytes_needed(step) * jax.local_device_count()
    if not sharding.on_accelerator() and needed > psutil.virtual_memory().total:
        raise MemoryError(f"the step needs {needed / 1e9:.0f} GB")


def settling_seconds(step: jax.stages.Compiled) -> float:
    """How long to wait after a step: about a hundredth of its time on a CPU.

    XLA frees the scratch space just after it reports the result. A step that starts sooner takes
    a second such space, which then stays in the process.
    """
    analysis = step.memory_analysis()
    if sharding.on_accelerator() or not analysis:
        return 0
    return min(analysis.temp_size_in_bytes * _SETTLING_SECONDS_A_BYTE, _MOST_SETTLING_SECONDS)


def _bytes_needed(step: jax.stages.Compiled) -> int:
    """On each device."""
    analysis = step.memory_analysis()
    return analysis.temp_size_in_bytes + analysis.argument_size_in_bytes if analysis else 0


@contextlib.contextmanager
def explained(train: TrainConfig) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"Out of memory with a batch of {train.batch_size} and a crop of {train.crop}. Lower "
            "--config.train.batch_size or --config.train.crop, or keep both with\n"
            "--config.train.accumulate=2, --config.train.remat=true, "
            "--config.train.device_data_gb=0 or, on several devices, "
            "--config.train.height_shards=2."
        ) from error
