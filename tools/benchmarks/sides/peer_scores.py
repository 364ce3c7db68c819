"""As `our_scores`, in PyTorch."""

from pathlib import Path

import torch
from pytorch_ood import detector
from sklearn.neighbors import NearestNeighbors
from torch import Tensor
from torch.nn.functional import interpolate, normalize
from transformers import Dinov2Model

from benchmarks.anomalies import BANK, FRAME, GRID
from benchmarks.sides.script import DEVICE, DTYPE, load, logits_of
from benchmarks.timing import median_seconds
from benchmarks.workloads import Workload

_DETECTORS = detector.MaxLogit, detector.MaxSoftmax, detector.EnergyBased, detector.Entropy
_PATCH = 14


@torch.inference_mode()
def seconds(_: Workload, folder: Path) -> dict[str, float]:
    model = load(folder / "smp")
    dinov2 = Dinov2Model.from_pretrained("facebook/dinov2-small").to(DEVICE, DTYPE).eval()
    image = torch.randint(256, (1, *FRAME, 3), dtype=torch.uint8)
    bank = torch.randn(BANK, device=DEVICE)
    queries = torch.randn(GRID[0] * GRID[1], BANK[-1], device=DEVICE)

    def logit_scores() -> list[Tensor]:
        logits = logits_of(model, image).float()
        return [logits.argmax(1).byte().cpu(), *(it.score(logits).cpu() for it in _DETECTORS)]

    def by_parts(features: Tensor) -> Tensor:
        return 1 - torch.stack([(features @ part.T).amax(1) for part in bank]).mean(0)

    def knn() -> list[Tensor]:
        pixels = (image.to(DEVICE).permute(0, 3, 1, 2).to(DTYPE) - 128) / 64
        pixels = interpolate(pixels, [side * _PATCH for side in GRID], mode="bilinear")
        features = normalize(dinov2(pixels).last_hidden_state[0, 1:].float())
        score = interpolate(by_parts(features).reshape(1, 1, *GRID), FRAME, mode="bilinear")
        return [logits_of(model, image).argmax(1).byte().cpu(), score.cpu()]

    index = NearestNeighbors(n_neighbors=len(bank), algorithm="brute").fit(bank.flatten(0, 1).cpu())
    searches = (
        lambda: by_parts(queries).cpu(),
        lambda: (queries @ bank.flatten(0, 1).T).topk(len(bank)).values.mean(1).cpu(),
        lambda: index.kneighbors(queries.cpu()),
    )
    return {
        "logits": median_seconds(logit_scores),
        "knn": median_seconds(knn),
        "search": min(map(median_seconds, searches)),
    }
