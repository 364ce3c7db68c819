"""segmentation_models.pytorch at its best on a GPU, and channels-last float32 on the CPU."""

import itertools
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import segmentation_models_pytorch as smp
import torch
import ttach
from torch import Tensor

from benchmarks.timing import median_seconds
from benchmarks.workloads import CLASSES, ROUNDS, SCALE, Workload, peak_resident_bytes

Batch = tuple[Tensor, Tensor]
torch.backends.cudnn.benchmark = True


class Crops(torch.utils.data.Dataset):
    """jaxseg's augmentation: a window of random scale inside the frame, resized and flipped."""

    def __init__(self, folder: Path, side: int) -> None:
        self.files, self.side = sorted((folder / "images").iterdir()), side

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> Batch:
        cv2.setNumThreads(0)
        file = self.files[index % len(self.files)]
        image = cv2.imread(str(file))
        mask = cv2.imread(str(file.parents[1] / "masks" / file.name), cv2.IMREAD_GRAYSCALE)
        window = min(round(self.side * random.uniform(*SCALE)), *mask.shape)
        top, left = (random.randint(0, length - window) for length in mask.shape)
        crop, size = (slice(top, top + window), slice(left, left + window)), (self.side,) * 2
        pair = cv2.resize(image[crop], size), cv2.resize(mask[crop], size, None, 0, 0, 0)
        flip = random.random() < 0.5
        return tuple(torch.from_numpy(cv2.flip(it, 1) if flip else it) for it in pair)


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[str, Tensor]:
        return self.files[index].name, torch.from_numpy(cv2.imread(str(self.files[index])))


def network(workload: Workload) -> torch.nn.Module:
    if workload.smp_encoder:
        return smp.create_model(workload.decoder, workload.smp_encoder, None, classes=CLASSES)
    from jaxseg.config import ModelConfig
    from jaxseg.interop.twin import twin

    return twin(ModelConfig(encoder=workload.encoder, decoder=workload.decoder), CLASSES)


def train(workload: Workload, data: Path | None) -> dict[str, float]:
    """As `ours.train`. With no `data`, every step takes one batch that is on the device."""
    step, save = _trainer(workload)
    batches, waits = _batches(workload, data), []

    def one_round() -> None:
        for _ in range(workload.steps_per_round):
            asked = time.perf_counter()
            batch = next(batches)
            waits.append(time.perf_counter() - asked)
            loss = step(*batch)
        loss.item()

    seconds = median_seconds(one_round, ROUNDS) / workload.steps_per_round
    save()
    timed = waits[workload.steps_per_round :]
    return {
        "seconds": seconds,
        "waiting": sum(timed) / len(timed) / seconds,
        "bytes": torch.cuda.max_memory_allocated() if workload.gpu else peak_resident_bytes(),
    }


def first_step(workload: Workload, data: Path) -> float:
    step, _ = _trainer(workload)
    step(*next(_batches(workload, data))).item()
    return time.time()


def predict(workload: Workload) -> float:
    dtype = torch.bfloat16 if workload.gpu else torch.float32
    model = _placed(workload).to(dtype).eval()
    label = _compiled(workload, lambda x: model(_normalised(x).to(dtype)).argmax(1).byte())
    image = torch.randint(256, (1, workload.side, workload.side, 3), dtype=torch.uint8)

    @torch.inference_mode()
    def mask() -> object:
        torch.compiler.cudagraph_mark_step_begin()
        return label(image.to(_device(workload))).cpu().numpy()

    return median_seconds(mask, 2 * ROUNDS, 3 * workload.steps_per_round)


def ensemble(workload: Workload, members: list[Workload], files: Path) -> float:
    dtype = torch.bfloat16 if workload.gpu else torch.float32
    networks = [_placed(member).to(dtype).eval() for member in members]

    def mean_probabilities(images: Tensor) -> Tensor:
        return sum(it(images).float().softmax(1) for it in networks) / len(networks)

    vote = _compiled(workload, mean_probabilities)
    loader = torch.utils.data.DataLoader(
        Photos(files),
        workload.batch,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=workload.gpu,
        multiprocessing_context="fork",
        persistent_workers=True,
    )

    def one_view(images: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        chances = vote(images.contiguous(memory_format=torch.channels_last))
        return chances.clone() if workload.gpu else chances  # A CUDA graph reuses its output.

    @torch.inference_mode()
    def one_round() -> None:
        flips = ttach.Compose([ttach.HorizontalFlip(), ttach.VerticalFlip()])
        model = ttach.SegmentationTTAWrapper(one_view, flips)
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as writers:
            for names, images in loader:
                shown = _normalised(images.to(_device(workload), non_blocking=True)).to(dtype)
                masks = model(shown).argmax(1).byte().cpu().numpy()
                for name, mask in zip(names, masks, strict=True):
                    writers.submit(cv2.imwrite, f"{folder}/{name}", mask)

    return median_seconds(one_round, ROUNDS)


def _trainer(workload: Workload) -> tuple[Callable[[Tensor, Tensor], Tensor], Callable[[], None]]:
    model = _placed(workload)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def plain_loss(images: Tensor, masks: Tensor) -> Tensor:
        with torch.autocast(_device(workload), torch.bfloat16, enabled=workload.gpu):
            return torch.nn.functional.cross_entropy(model(_normalised(images)), masks.long())

    loss_of = _compiled(workload, plain_loss)

    def step(*batch: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = loss_of(*(it.to(_device(workload), non_blocking=True) for it in batch))
        loss.backward()
        optimizer.step()
        return loss.detach()

    def save() -> None:
        with tempfile.TemporaryFile() as file:
            torch.save([model.state_dict(), optimizer.state_dict()], file)

    return step, save


def _batches(workload: Workload, data: Path | None) -> Iterator[Batch]:
    if data is None:
        shape = (workload.batch, workload.side, workload.side)
        options = {"dtype": torch.uint8, "device": _device(workload)}
        images = torch.randint(256, (*shape, 3), **options)
        return itertools.repeat((images, torch.randint(CLASSES, shape, **options)))
    loader = torch.utils.data.DataLoader(
        Crops(data, workload.side),
        workload.batch,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=workload.gpu,
        multiprocessing_context="fork",
    )
    return iter(loader)


def _device(workload: Workload) -> str:
    return "cuda" if workload.gpu else "cpu"


def _placed(workload: Workload) -> torch.nn.Module:
    return network(workload).to(_device(workload), memory_format=torch.channels_last)


def _compiled(workload: Workload, function: Any) -> Any:
    mode = "reduce-overhead" if workload.gpu else "default"
    return torch.compile(function, mode=mode) if workload.compile else function


def _normalised(images: Tensor) -> Tensor:
    return (images.permute(0, 3, 1, 2).float() - 128) / 64
