"""Devices and hosts: joining them, laying work over them, and passing bytes between them."""

import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jaxseg.errors import UserError
from jaxseg.files import cache_folder

Tree = TypeVar("Tree")

AXES = ("batch", "height")
AXIS_TYPES = (AxisType.Auto, AxisType.Auto)
HOST_TIMEOUT_SECONDS = 30
"""How long a host may be silent before the others give up."""


def enable_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless JAX already has a folder for that."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def join_hosts() -> None:
    """Joins the other hosts, if a launcher says that there are some.

    JAX is never left to find out for itself: it would ask a cloud's metadata server.
    """
    address, cluster = os.environ.get("JAXSEG_COORDINATOR"), os.environ.get("JAXSEG_CLUSTER")
    if not (address or cluster) or jax.distributed.is_initialized():
        return
    # That service swallows SIGTERM, which must stop a job that has not begun to train.
    jax.config.update("jax_enable_preemption_service", False)
    _keep_standard_output_for_results()
    if address:
        jax.distributed.initialize(
            address,
            *_place_among_hosts(),
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=HOST_TIMEOUT_SECONDS,
        )
    else:
        jax.distributed.initialize(
            cluster_detection_method=cluster, heartbeat_timeout_seconds=HOST_TIMEOUT_SECONDS
        )
    if not is_leader():
        logging.getLogger("jaxseg").setLevel(logging.ERROR)
    gather_bytes(b"")  # Opens the links while all hosts are at the same point.


def _keep_standard_output_for_results() -> None:
    """Gloo reports each new link there, from C++. This sends that to standard error."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)


def _place_among_hosts() -> tuple[int, int]:
    count, index = (os.environ.get(name, "") for name in ("JAXSEG_PROCESSES", "JAXSEG_PROCESS_ID"))
    if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise UserError(
            "JAXSEG_COORDINATOR needs JAXSEG_PROCESSES, and a JAXSEG_PROCESS_ID counted from 0."
        )
    return int(count), int(index)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def compute_type(precision: str) -> str:
    """What `train.precision` means on these devices."""
    if precision != "auto":
        return precision
    # GPUs before Ampere, such as the T4, have no bfloat16, and cannot compile attention in it.
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    is_old = capability.startswith(("5.", "6.", "7."))
    return "bfloat16" if on_accelerator() and not is_old else "float32"


def is_leader() -> bool:
    """Whether this is the one process that writes logs, checkpoints and reports."""
    return jax.process_index() == 0


def host_share() -> tuple[int, int]:
    """This host's index and the number of hosts."""
    return jax.process_index(), jax.process_count()


def make_mesh(height_shards: int = 1, *, local: bool = False) -> Mesh:
    """A mesh of all devices, or of this host's, with a batch axis and a height axis."""
    devices = jax.local_devices() if local else jax.devices()
    check_height_shards(height_shards, len(devices))
    # Neighbours on one host share an image, so its rows cross the fastest links.
    devices = sorted(devices, key=lambda device: (device.process_index, device.id))
    return Mesh(np.reshape(devices, (-1, height_shards)), AXES, axis_types=AXIS_TYPES)


def check_height_shards(height_shards: int, devices: int) -> None:
    if devices % height_shards:
        raise UserError(
            f"height_shards is {height_shards}, but must divide the number of devices, {devices}."
        )


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("batch"))


def by_batch_and_height(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*AXES))


def by_device(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXES))


def place_all(tree: Tree, sharding: NamedSharding) -> Tree:
    """Copies arrays that every host holds whole onto the devices, with no traffic between hosts."""

    def place(values: np.ndarray) -> jax.Array:
        array = np.array(values)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, tree)


def gather_bytes(content: bytes) -> list[bytes]:
    """Every host's `content`, in host order. All hosts must call it, so it is also a barrier."""
    if jax.process_count() == 1:
        return [content]
    lengths = multihost_utils.process_allgather(np.int32(len(content)))
    # A power of two keeps the compiled sizes few.
    padded = content.ljust(1 << int(lengths.max()).bit_length(), b"\0")
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def on_leader(work: Callable[[], Tree]) -> Tree:
    """Runs `work` on one host. Every host gets its JSON result, or learns why it could not."""
    if jax.process_count() == 1:
        return work()
    try:
        outcome: dict[str, Any] = {"result": work() if is_leader() else None}
    except (UserError, OSError) as error:
        outcome = {"error": str(error)}
    outcome = json.loads(gather_bytes(json.dumps(outcome).encode())[0])
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]
