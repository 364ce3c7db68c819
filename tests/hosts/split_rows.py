"""A script: layers and a real network give the same with rows split over four devices as whole."""

import jax
import numpy as np
from flax import nnx

import jaxseg
from jaxseg import ops, sharding

mesh = sharding.make_mesh(4)
rng = np.random.default_rng(0)
kernels = [np.float32(rng.normal(size=(3, 3, inputs, 4))) for inputs in (4, 1)]


def layers(x):
    x = ops.conv(x, kernels[0], dilation=2)
    x = ops.conv(x, kernels[1], dilation=6, groups=4) + ops.conv(x, kernels[0], dilation=12)
    x = ops.resize(x, (16, 12), method="nearest")
    return ops.resize(ops.resize(x, (32, 9), method="bicubic"), (128, 20), align_corners=True)


def with_gradient(function):
    def both(x):
        y, backward = jax.vjp(function, x)
        return y, backward(np.float32(np.random.default_rng(1).normal(size=y.shape)))[0]

    return both


model = jaxseg.build("resnet18", "deeplabv3plus", 3, weights="none", atrous_rates=(1, 3, 12))
model.eval()
graph, state = nnx.split(model)
cases = {
    (2, 8, 6, 4): lambda _, x: with_gradient(layers)(x),
    (1, 128, 32, 3): lambda state, x: [nnx.merge(graph, state)(x)],
}
for shape, function in cases.items():
    x = np.float32(rng.normal(size=shape))
    split = jax.jit(function)(state, jax.device_put(x, sharding.by_batch_and_height(mesh)))
    for found, whole in zip(split, jax.jit(function)(state, x), strict=True):
        np.testing.assert_allclose(found, whole, atol=1e-4 * np.abs(whole).max())
