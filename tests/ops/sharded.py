"""Run by test_backends.py on four devices: prints how a small network fares on each mesh."""

import json

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxseg import ops, sharding
from jaxseg.ops import convolution, pooling

jax.config.update("jax_num_cpu_devices", 4)
convolution.SMALL = convolution.SMALL_PRODUCT = pooling.SMALL = 0

KERNELS = {
    "stem": (3, 3, 3, 40),
    "pointwise": (1, 1, 40, 32),
    "winograd": (3, 3, 32, 32),
    "depthwise": (3, 3, 1, 32),
    "grouped": (3, 3, 4, 32),
    "enlarged": (3, 3, 32, 8),
    "thin": (3, 3, 8, 2),
}


def loss(kernels, x):
    x = ops.max_pool(ops.conv(x, kernels["stem"], stride=2))
    for name, groups in (("pointwise", 1), ("winograd", 1), ("depthwise", 32), ("grouped", 8)):
        x = ops.conv(x, kernels[name], groups=groups)
    x = ops.batch_norm(x, np.ones(32, "f"), np.zeros(32, "f"))[0]
    return (ops.conv(ops.upsample_conv(x, None, kernels["enlarged"]), kernels["thin"]) ** 2).mean()


rng = np.random.default_rng(0)
kernels = {name: rng.standard_normal(shape, np.float32) for name, shape in KERNELS.items()}
images = rng.standard_normal((4, 32, 32, 3), np.float32)
results = []
for height_shards in (1, 2):
    mesh = sharding.make_mesh(height_shards)
    arguments = (
        jax.device_put(kernels, NamedSharding(mesh, PartitionSpec())),
        jax.device_put(images, sharding.by_batch_and_height(mesh)),
    )
    lowered = jax.jit(jax.grad(loss)).lower(*arguments)
    compiled = lowered.compile()
    text, gradients = compiled.as_text(), jax.device_get(compiled(*arguments))
    results.append(
        {
            "fast": "stablehlo.gather" in lowered.as_text(),
            "gathers": text.count(" all-gather(") + text.count(" all-to-all("),
            "gradient": np.concatenate([it.ravel() for it in gradients.values()]).tolist(),
        }
    )
print(json.dumps(results))
