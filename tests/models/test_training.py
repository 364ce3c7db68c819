"""A network in training mode."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import segmentation_models_pytorch as smp
import torch
from flax import nnx

from jaxseg import models
from jaxseg.config import ModelConfig
from jaxseg.interop.names import smp_names
from jaxseg.models.torch_weights import load_torch, to_torch, torch_shapes
from tests.models.reference import QUICK, apply, as_if_trained, error, images, to_nchw


def step(model, x, labels):
    """The loss, and a copy of the model that holds gradients and the new running statistics."""
    graph, parameters, statistics = nnx.split(model, nnx.Param, nnx.BatchStat)

    def loss(parameters, statistics):
        model = nnx.merge(graph, parameters, statistics, copy=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(model(x), labels)
        return losses.mean(), nnx.state(model, nnx.BatchStat)

    run = jax.jit(jax.value_and_grad(loss, has_aux=True), compiler_options=QUICK)
    (value, statistics), gradients = run(parameters, statistics)
    return float(value), nnx.merge(graph, gradients, statistics)


@pytest.mark.parametrize(
    ("decoder", "kind", "remat"),
    [("unet", smp.Unet, False), ("deeplabv3plus", smp.DeepLabV3Plus, True)],
)
def test_one_step_matches_pytorch_in_loss_gradients_and_running_statistics(decoder, kind, remat):
    original = as_if_trained(kind("resnet18", encoder_weights=None, classes=3)).train()
    for layer in original.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    model = models.build("resnet18", decoder, 3, dtype=np.float64, remat=remat, abstract=True)
    names = smp_names(model, models.resolve(ModelConfig(encoder="resnet18", decoder=decoder)))
    state = original.state_dict()
    load_torch(model, {k: state[k].numpy() for k in torch_shapes(model, names)}, names, "smp")
    x, labels = images(32, 64, batch=4), np.random.default_rng(0).integers(0, 3, (4, 32, 64))

    # In float32, a single ReLU that rounding switches moves every gradient before it by 1%.
    with jax.enable_x64():
        loss, result = step(model, x, labels)

    original.double()
    expected = torch.nn.functional.cross_entropy(
        original(to_nchw(x).double()), torch.tensor(labels)
    )
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    ours = to_torch(result, names)
    for name, buffer in original.named_buffers():
        if "running" in name:
            assert error(ours[name], buffer.numpy()) < 1e-4, name
    for name, parameter in original.named_parameters():
        assert error(ours[name], parameter.grad.numpy()) < 1e-4, name


def test_deeplab_trains_on_one_image_and_a_frozen_encoder_keeps_its_statistics():
    model = models.build("resnet18", "deeplabv3plus", 3, weights="none")
    model.encoder.eval()
    before = models.to_arrays(model)

    loss, result = step(model, images(32, 32), np.ones((1, 32, 32), int))

    after = models.to_arrays(result)
    assert np.isfinite(loss) and all(np.isfinite(array).all() for array in after.values())
    pooled = "decoder.aspp.0.convs.4."
    assert abs(after[pooled + "1.weight"]).max() > 0
    for name in (name for name in after if "running" in name):
        is_still = name.startswith(("encoder.", pooled))
        assert np.array_equal(after[name], before[name]) == is_still, name


def test_dropout_needs_a_key_and_follows_it():
    model = models.build("mit_b0", "fpn", 2, weights="none")
    graph, state = nnx.split(model)
    x = images(32, 32, batch=2)
    noisy = jax.jit(lambda state, key: nnx.merge(graph, state)(x, key), compiler_options=QUICK)
    first, again, other = (noisy(state, jax.random.key(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert error(other, first) > 0.01
    assert "random" not in str(jax.make_jaxpr(lambda state: nnx.merge(graph, state)(x))(state))


def test_bfloat16_stays_close_to_float32():
    x, logits = images(32, 32, batch=2), []
    for dtype in (jnp.float32, jnp.bfloat16):
        model = models.build("resnet18", "segformer", 3, weights="none", dtype=dtype)
        model.eval()
        logits.append(apply(model, x))
    assert 0 < error(*logits) < 0.1


@pytest.mark.parametrize(("encoder", "decoder"), [("resnet18", "unet"), ("mit_b0", "fpn")])
def test_remat_keeps_far_less_for_the_backward_pass(encoder, decoder):
    def kept(remat):
        graph, state = nnx.split(models.build(encoder, decoder, 2, remat=remat, abstract=True))

        def backward(state, x):
            key = jax.random.key(0)
            return jax.vjp(lambda state: nnx.merge(graph, state, copy=True)(x, key), state)[1]

        x = jax.ShapeDtypeStruct((16, 512, 512, 3), jnp.float32)
        return sum(array.size for array in jax.tree.leaves(jax.eval_shape(backward, state, x)))

    assert kept(True) < kept(False) / 3
