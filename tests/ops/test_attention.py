import jax
import numpy as np
import pytest

from jaxseg import ops


@pytest.mark.parametrize(("most_at_once", "has_bias"), [(99, False), (99, True), (0, True)])
def test_the_cpus_attention_equals_jaxs(monkeypatch, most_at_once, has_bias):
    monkeypatch.setattr("jaxseg.ops.attention._MOST_WEIGHTS_AT_ONCE", most_at_once)
    rng = np.random.default_rng(0)
    shapes = (2, 7, 12), (2, 7, 12), (2, 5, 12), (2, 5, 12), (1, 3, 7, 5)
    cotangent, *arrays, bias = (2 * rng.standard_normal(shape, np.float32) for shape in shapes)

    def plain(query, key, value, bias):
        split = (x.reshape(*x.shape[:2], 3, 4) for x in (query, key, value))
        return jax.nn.dot_product_attention(*split, bias).reshape(query.shape)

    def value_and_gradients(attend):
        def run(*arrays):
            value, backward = jax.vjp(attend, *arrays)
            return value, backward(cotangent)

        return jax.tree.leaves(jax.jit(run)(*arrays, 100 + bias if has_bias else None))

    found = value_and_gradients(lambda *arrays: ops.attend(*arrays[:3], 3, arrays[3]))
    for actual, expected in zip(found, value_and_gradients(plain), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-4)
