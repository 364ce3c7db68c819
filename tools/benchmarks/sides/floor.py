"""The floor: the larger of FLOPs over the matrix rate and bytes over the bandwidth."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.sides.peer import network
from benchmarks.timing import seconds as stopwatch
from benchmarks.workloads import Workload


def seconds(workload: Workload) -> dict[str, float]:
    flops, activations, weights = _count(workload)
    flop_rate, bandwidth = _rates(workload.gpu)
    value_bytes = 2 if workload.gpu else 4
    # Each layer's output is written and read once, and so is its gradient; the backward pass reads
    # it again. A step touches each float32 weight ten times, Adam's moments included.
    step_bytes = 5 * workload.batch * activations * value_bytes + 10 * weights * 4
    image_bytes = (2 * activations + weights) * value_bytes
    return {
        "step": max(3 * workload.batch * flops / flop_rate, step_bytes / bandwidth),
        "image": max(flops / flop_rate, image_bytes / bandwidth),
    }


def _count(workload: Workload) -> tuple[int, int, int]:
    """For one image: FLOPs of direct convolution, the outputs of its layers, and the weights."""
    model, outputs = network(workload).eval(), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
            layer.register_forward_hook(lambda _, __, output: outputs.append(output.numel()))
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, 3, workload.side, workload.side))
    return counter.get_total_flops(), sum(outputs), sum(p.numel() for p in model.parameters())


def _rates(gpu: bool) -> tuple[float, float]:
    """FLOPs and bytes a second, at the best of several large products and copies."""
    options = {"device": "cuda", "dtype": torch.bfloat16} if gpu else {}
    side = 16384 if gpu else 2048
    matrix, source = torch.randn(side, side, **options), torch.randn(16 * side**2, **options)
    target = torch.empty_like(source)
    product = min(stopwatch(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(10))
    if not gpu:  # On some CPUs, NumPy's BLAS is far ahead of PyTorch's.
        product = min(
            product, *(stopwatch(lambda: matrix.numpy() @ matrix.numpy()) for _ in range(10))
        )
    copy = min(stopwatch(lambda: target.copy_(source)[0].item()) for _ in range(10))
    return 2 * side**3 / product, 2 * source.nbytes / copy
