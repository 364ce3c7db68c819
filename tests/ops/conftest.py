import jax
import numpy as np
import pytest

from jaxseg.ops import backend


@pytest.fixture
def agrees_with_torch(monkeypatch):
    """Checks the value and every gradient, in the CPU's form and in the plain one.

    The PyTorch function gets and gives NCHW images; other arrays reach it as they are.
    """
    torch = pytest.importorskip("torch")

    def check(ours, theirs, *shapes, images=1, draw=None, tolerance=2e-5):
        rng = np.random.default_rng(0)
        arrays = [np.float32((draw or rng.standard_normal)(shape)) for shape in shapes]
        leaves = [torch.tensor(np.float64(array), requires_grad=True) for array in arrays]
        inputs = [leaf.permute(0, 3, 1, 2) for leaf in leaves[:images]] + leaves[images:]
        y = theirs(*inputs).permute(0, 2, 3, 1)
        dy = rng.standard_normal(y.shape, np.float32)
        expected = [y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(dy))]

        def value_and_gradients(dy, *arrays):
            y, backward = jax.vjp(ours, *arrays)
            return y, *backward(dy)

        for name in ("cpu", "gpu"):
            with monkeypatch.context() as patch, jax.numpy_rank_promotion("raise"):
                patch.setattr(backend.jax, "default_backend", lambda name=name: name)
                found = jax.jit(lambda *arrays: value_and_gradients(*arrays))(dy, *arrays)
            for actual, wanted in zip(found, expected, strict=True):
                assert actual.dtype == np.float32
                limit = tolerance * float(wanted.abs().max())
                np.testing.assert_allclose(actual, wanted, rtol=0, atol=limit, err_msg=name)

    return check
