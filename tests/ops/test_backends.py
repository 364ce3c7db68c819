import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxseg import ops


def grouped_loss(kernel, x):
    return (ops.conv(x, kernel, groups=4) ** 2).sum()


@pytest.mark.parametrize(("platform", "plain"), [("cpu", False), ("tpu", True), ("cuda", True)])
def test_only_a_cpu_gets_its_forms(platform, plain):
    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((3, 3, 2, 8), (2, 5, 5, 8)))
    exported = jax.export.export(jax.jit(jax.grad(grouped_loss)), platforms=[platform])(*shapes)
    assert ("stablehlo.convolution" in exported.mlir_module()) == plain
    assert ("stablehlo.gather" in exported.mlir_module()) != plain


def test_vmap_equals_a_loop():
    rng = np.random.default_rng(0)
    kernels, images = (rng.random(shape, "f") for shape in ((2, 3, 3, 2, 8), (2, 1, 5, 6, 8)))
    gradient = jax.jit(jax.grad(grouped_loss), compiler_options=ops.compiler_options())
    expected = [gradient(*pair) for pair in zip(kernels, images, strict=True)]
    mapped = jax.jit(jax.vmap(jax.grad(grouped_loss)))(kernels, images)
    np.testing.assert_allclose(mapped, expected, rtol=1e-5)


def test_bfloat16_stays_bfloat16():
    def layers(x, kernel):
        y, mean, _ = ops.batch_norm(ops.conv(x, kernel), kernel[0, 0, 0], kernel[0, 0, 1])
        return ops.resize(ops.avg_pool(ops.max_pool(ops.silu(y))), (9, 9)), mean

    x, kernel = np.zeros((2, 8, 8, 4), jnp.bfloat16), np.zeros((3, 3, 4, 4), np.float32)
    y, mean = jax.eval_shape(layers, x, kernel)
    assert (y.dtype, mean.dtype) == (jnp.bfloat16, jnp.float32)


def test_no_mesh_gathers_activations():
    script = Path(__file__).with_name("sharded.py")
    output = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, check=True).stdout
    by_batch, by_height = json.loads(output)
    assert by_batch["fast"]
    assert not by_height["fast"]
    assert by_batch["gathers"] == by_height["gathers"] == 0
    limit = 1e-4 * np.abs(by_height["gradient"]).max()
    np.testing.assert_allclose(by_batch["gradient"], by_height["gradient"], rtol=0, atol=limit)
