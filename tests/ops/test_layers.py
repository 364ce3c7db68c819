from functools import partial

import jax
import numpy as np
import pytest

from jaxseg import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional


def test_max_pool_sends_ties_where_torch_does(agrees_with_torch):
    few_values = partial(np.random.default_rng(0).integers, -3, 0)
    theirs = partial(F.max_pool2d, kernel_size=3, stride=2, padding=1)
    agrees_with_torch(ops.max_pool, theirs, (2, 33, 30, 16), draw=few_values)


def test_silu(agrees_with_torch):
    wide = partial(np.random.default_rng(0).uniform, -30, 30)
    agrees_with_torch(ops.silu, F.silu, (2, 7, 6, 3), draw=wide)


def test_avg_pool(agrees_with_torch):
    theirs = partial(F.avg_pool2d, kernel_size=3, stride=1, padding=1)
    agrees_with_torch(ops.avg_pool, theirs, (2, 7, 6, 3))


@pytest.mark.parametrize("size", [(20, 24), (3, 11), (1, 6)])
@pytest.mark.parametrize(
    ("method", "align_corners"),
    [("nearest", None), ("bilinear", False), ("bilinear", True), ("bicubic", False)],
)
def test_resize(agrees_with_torch, size, method, align_corners):
    agrees_with_torch(
        partial(ops.resize, size=size, method=method, align_corners=bool(align_corners)),
        partial(F.interpolate, size=size, mode=method, align_corners=align_corners),
        (2, 5, 6, 3),
    )


@pytest.mark.parametrize("shape", [(2, 33, 31, 16), (3, 1, 1, 4)])
def test_batch_norm(agrees_with_torch, shape):
    agrees_with_torch(
        lambda x, scale, bias: ops.batch_norm(x, scale, bias)[0],
        lambda x, scale, bias: F.batch_norm(x, None, None, scale, bias, training=True),
        shape,
        shape[3:],
        shape[3:],
    )


def test_batch_norm_moments_survive_a_large_mean():
    x = np.random.default_rng(0).normal(1000, 1, (2, 33, 31, 16)).astype(np.float32)
    _, mean, variance = jax.jit(ops.batch_norm)(x, x[0, 0, 0], x[0, 0, 0])
    np.testing.assert_allclose(mean, np.float64(x).mean((0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(variance, np.float64(x).var((0, 1, 2)), rtol=1e-4)
