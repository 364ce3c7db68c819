"""The networks to time, their data, and running one side's job in a process of its own."""

import dataclasses
import functools
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.timing import Options
from benchmarks.turns import Call, take_turns

CLASSES = 13
SCALE = (0.5, 2.0)
ROUNDS = 7
FILES = 32


@dataclasses.dataclass(frozen=True)
class Workload:
    encoder: str
    decoder: str = "unet"
    smp_encoder: str | None = None
    """smp's own name for the encoder. Without one, the peer is the model that `export` writes."""
    gpu: bool = False
    compile: bool = False
    side: int = 256

    def __str__(self) -> str:
        return f"{self.decoder} on {self.encoder}"

    @property
    def convention(self) -> str:
        return "smp" if self.smp_encoder else "auto"

    @property
    def batch(self) -> int:
        return 16 if self.gpu else 4

    @property
    def steps_per_round(self) -> int:
        return 40 if self.gpu else 2

    @property
    def peer_name(self) -> str:
        return "smp, compiled" if self.compile else "smp"


UNET = Workload("resnet34", "unet", "resnet34")
DEEPLAB = Workload("resnet50", "deeplabv3plus", "resnet50")
HEADLINE = (
    UNET,
    Workload("efficientnet_b1", "unet", "efficientnet-b1"),
    Workload("resnext50_32x4d", "unet", "resnext50_32x4d"),
    DEEPLAB,
)


def select(workloads: Iterable[Workload], options: Options) -> list[Workload]:
    """Those that `--only` names, sized for this machine."""
    gpu = not options.cpu and shutil.which("nvidia-smi") is not None
    side = options.side or (512 if gpu else 256)
    return [
        dataclasses.replace(workload, gpu=gpu, compile=gpu or options.compile, side=side)
        for workload in workloads
        if re.search(options.only, str(workload))
    ]


def run(job: str, workload: Workload, *arguments: Any, cache: Path | None = None) -> Any:
    """Calls `job`, such as "peer.train", in a new process, which compiles into `cache` if given."""
    return race(workload, (job, *arguments), cache=cache)[0]


def race(workload: Workload, *calls: Call, cache: Path | None = None) -> list[Any]:
    """As `run`, for several jobs. On a CPU their rounds alternate; a GPU is theirs in turn."""
    calls = tuple((job, workload, *arguments) for job, *arguments in calls)
    environment = _environment(workload.gpu, cache)
    if workload.gpu:
        return [take_turns([call], environment)[0] for call in calls]
    return take_turns(calls, environment)


def _environment(gpu: bool, cache: Path | None = None) -> dict[str, str]:
    # One GPU, since the peer uses no more.
    environment = {"JAX_PLATFORMS": "cuda" if gpu else "cpu", "TQDM_DISABLE": "1"}
    environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if cache:
        environment |= dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"), str(cache))
    return environment


@functools.cache
def floor_seconds(workload: Workload) -> dict[str, float]:
    """The least time for a train "step" and for predicting one "image"."""
    flop_rate, bandwidth = rates(workload.gpu)
    work = run("floor.work", workload).items()
    return {name: max(flops / flop_rate, moved / bandwidth) for name, (flops, moved) in work}


@functools.cache
def rates(gpu: bool) -> tuple[float, float]:
    """This machine's FLOPs and bytes a second."""
    return take_turns([("floor.rates", gpu)], _environment(gpu))[0]


def peak_resident_bytes() -> int:
    # Not `getrusage`, whose peak a process inherits from its parent.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def write_pairs(folder: Path, width: int, height: int) -> Path:
    """PNG images and masks of random regions, with grain so that they decode like photos."""
    import cv2
    import numpy as np

    rng = np.random.default_rng(0)
    colours = rng.uniform(30, 225, (CLASSES, 3))
    for number in range(FILES):
        regions = rng.integers(0, CLASSES, (9, 16), np.uint8)
        mask = cv2.resize(regions, (width, height), interpolation=cv2.INTER_NEAREST)
        image = (colours[mask] + rng.normal(0, 4, (height, width, 3))).astype(np.uint8)
        for role, pixels in (("images", image), ("masks", mask)):
            (folder / role).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / role / f"{number}.png"), pixels)
    return folder
