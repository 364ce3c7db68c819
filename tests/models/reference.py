"""Running a jaxseg network and its PyTorch original side by side."""

import jax
import numpy as np
import torch
from flax import nnx

# Compiling costs far more than running these tiny inputs.
QUICK = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def images(height, width, bands=3, batch=1, seed=0):
    return np.random.default_rng(seed).standard_normal((batch, height, width, bands), np.float32)


def to_nchw(x):
    return torch.from_numpy(x).permute(0, 3, 1, 2).contiguous()


def to_nhwc(x):
    return x.detach().permute(0, 2, 3, 1).numpy()


def apply(model, *inputs):
    graph, state = nnx.split(model)
    call = jax.jit(lambda state, *x: nnx.merge(graph, state)(*x), compiler_options=QUICK)
    return jax.device_get(call(state, *inputs))


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return abs(ours - theirs).max() / abs(theirs).max()


@torch.no_grad()
def as_if_trained(network, bands=3, size=64):
    """Moves every vector off its initial value, and fits batch norm so that signal gets through."""
    torch.manual_seed(0)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1 and name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif parameter.ndim == 1:
            parameter.uniform_(0.3, 0.9)
        elif "bias_table" in name:
            parameter.normal_()
    network.eval()
    if norms:
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.train().momentum = 1.0
        network(torch.randn(4, bands, size, size))
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.eval().momentum = momentum
            norm.running_var.add_(0.1 * norm.running_var.mean() + norm.running_mean**2 / 10)
    return network
