"""What a floor is made of: a network's FLOPs and bytes, and this machine's rates for them."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.sides.peer import network
from benchmarks.timing import seconds
from benchmarks.workloads import Workload

_WINOGRAD_SAVING = 3 / 4


def work(workload: Workload) -> dict[str, tuple[float, float]]:
    """The FLOPs and bytes of a train "step" and of predicting one "image"."""
    flops, activations, weights = _count(workload)
    value_bytes = 2 if workload.gpu else 4
    # Each layer's output is written and read once, and so is its gradient; the backward pass reads
    # it again. A step touches each float32 weight ten times, Adam's moments included.
    step_bytes = 5 * workload.batch * activations * value_bytes + 10 * weights * 4
    return {
        "step": (3 * workload.batch * flops, step_bytes),
        "image": (flops, (2 * activations + weights) * value_bytes),
    }


def _count(workload: Workload) -> tuple[float, int, int]:
    """For one image: the FLOPs, the outputs of the layers, and the weights."""
    model, outputs, saved = network(workload).eval(), [], []

    def note(layer: nn.Module, _: object, output: torch.Tensor) -> None:
        outputs.append(output.numel())
        is_3x3 = isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3)
        if is_3x3 and layer.stride == (1, 1) and layer.groups == 1 and not workload.gpu:
            saved.append(_WINOGRAD_SAVING * 2 * output.numel() * layer.weight[0].numel())

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            layer.register_forward_hook(note)
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, 3, workload.side, workload.side))
    weights = sum(it.numel() for it in model.parameters())
    return counter.get_total_flops() - sum(saved), sum(outputs), weights


def rates(gpu: bool) -> tuple[float, float]:
    """FLOPs and bytes a second, at the best of many large products and copies."""
    options = {"device": "cuda", "dtype": torch.bfloat16} if gpu else {}
    side = 16384 if gpu else 2048
    matrix, source = torch.randn(side, side, **options), torch.randn(16 * side**2, **options)
    target, matrices = torch.empty_like(source), [matrix]
    if not gpu:  # Which library multiplies fastest depends on the CPU.
        import jax.numpy as jnp

        matrices += [matrix.numpy(), jnp.asarray(matrix.numpy())]
    product = min(seconds(lambda m=m: (m @ m)[0, 0].item()) for m in matrices for _ in range(20))
    copy = min(seconds(lambda: target.copy_(source)[0].item()) for _ in range(20))
    return 2 * side**3 / product, 2 * source.nbytes / copy
