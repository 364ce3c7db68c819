from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from jaxseg import ops
from jaxseg.ops import convolution
from jaxseg.ops.windows import make_window

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def fast_forms_at_any_size(monkeypatch):
    monkeypatch.setattr(convolution, "SMALL", 0)
    monkeypatch.setattr(convolution, "SMALL_PRODUCT", 0)


def torch_conv(x, kernel, stride=1, dilation=1, groups=1, padding=None):
    weight = kernel.permute(3, 2, 0, 1)
    if padding is None:
        same = [dilation * (size - 1) // 2 for size in kernel.shape[:2]]
        return F.conv2d(x, weight, None, stride, same, dilation, groups)
    return F.conv2d(F.pad(x, (*padding[1], *padding[0])), weight, None, stride, 0, dilation, groups)


@pytest.mark.parametrize(
    ("form", "image", "kernel", "options"),
    [
        ("POINTWISE", (2, 7, 9, 12), (1, 1, 12, 5), {}),
        ("POINTWISE", (2, 7, 10, 5), (1, 1, 5, 12), {"stride": 2}),
        ("DENSE", (2, 37, 30, 6), (3, 3, 6, 40), {"stride": 2}),
        ("DENSE", (1, 53, 41, 3), (7, 7, 3, 40), {"stride": 2}),
        ("DIRECT", (2, 37, 30, 3), (3, 3, 3, 32), {"stride": 2}),
        ("UNFOLDED", (1, 13, 11, 3), (4, 4, 3, 40), {"stride": 4, "padding": ((0, 0), (0, 0))}),
        ("UNFOLDED", (2, 2, 3, 40), (3, 3, 40, 48), {}),
        ("THIN", (2, 7, 12, 16), (3, 3, 16, 2), {}),
        ("THIN", (2, 32, 9, 5), (3, 3, 5, 13), {}),
        ("WINOGRAD", (2, 17, 19, 32), (3, 3, 32, 40), {}),
        ("WINOGRAD", (2, 15, 22, 40), (3, 3, 40, 32), {"dilation": 3}),
        ("GROUPED", (2, 7, 9, 32), (3, 3, 4, 32), {"groups": 8}),
        ("GROUPED", (2, 7, 10, 9), (3, 3, 3, 6), {"groups": 3, "stride": 2}),
        ("GROUPED", (1, 7, 6, 4), (3, 3, 1, 8), {"groups": 4, "dilation": 2}),
        ("GROUPED", (1, 4, 4, 256), (3, 3, 8, 256), {"groups": 32, "stride": 2}),
        ("NARROW", (2, 19, 7, 32), (3, 3, 2, 32), {"groups": 16}),
        ("NARROW", (1, 3, 5, 48), (3, 3, 3, 48), {"groups": 16, "dilation": 2}),
        ("DEPTHWISE", (2, 11, 9, 6), (3, 3, 1, 6), {"groups": 6}),
        ("DEPTHWISE", (2, 7, 15, 6), (3, 3, 1, 6), {"groups": 6, "dilation": 12}),
        ("DEPTHWISE", (2, 7, 10, 6), (2, 2, 1, 6), {"groups": 6, "stride": 2}),
        (
            "DEPTHWISE",
            (2, 19, 8, 6),
            (5, 5, 1, 6),
            {"groups": 6, "stride": 2, "padding": ((1, 2), (2, 1))},
        ),
    ],
)
def test_conv(agrees_with_torch, form, image, kernel, options):
    window = make_window(kernel, **{key: options[key] for key in options.keys() - {"groups"}})
    chosen = convolution._cpu_form(window, np.empty(image), np.empty(kernel))
    assert chosen is getattr(convolution, form)
    agrees_with_torch(partial(ops.conv, **options), partial(torch_conv, **options), image, kernel)


@pytest.mark.parametrize(("size", "padding", "extra"), [(2, 0, 0), (3, 1, 1), (4, 1, 0)])
def test_conv_transpose(agrees_with_torch, size, padding, extra):
    def theirs(x, kernel):
        return F.conv_transpose2d(x, kernel.permute(2, 3, 0, 1), None, 2, padding, extra)

    agrees_with_torch(ops.conv_transpose, theirs, (2, 5, 6, 4), (size, size, 4, 3))


@pytest.mark.parametrize("size", [(9, 12), (5, 6)])
def test_upsample_conv_with_a_skip(agrees_with_torch, size):
    def theirs(x, skip, kernel):
        return torch_conv(torch.cat([F.interpolate(x, size), skip], 1), kernel)

    shapes = (2, 5, 6, 4), (2, *size, 3), (3, 3, 7, 5)
    agrees_with_torch(ops.upsample_conv, theirs, *shapes, images=2)


def test_upsample_conv_without_a_skip(agrees_with_torch):
    agrees_with_torch(
        lambda x, kernel: ops.upsample_conv(x, None, kernel),
        lambda x, kernel: torch_conv(F.interpolate(x, scale_factor=2), kernel),
        (2, 5, 3, 4),
        (3, 3, 4, 5),
    )


def test_grouped_on_several_devices(agrees_with_torch, monkeypatch):
    monkeypatch.setattr(convolution, "on_several_devices", lambda x: True)
    monkeypatch.setattr(convolution, "MATRIX_UNIT", 4)
    options = {"groups": 4, "stride": 2, "dilation": 2}
    shapes = (2, 7, 10, 8), (3, 3, 2, 12)
    agrees_with_torch(partial(ops.conv, **options), partial(torch_conv, **options), *shapes)


def test_a_kernel_for_other_channels_is_refused():
    with pytest.raises(ValueError, match="do not fit"):
        ops.conv(jnp.zeros((1, 4, 4, 8)), jnp.zeros((3, 3, 4, 8)))
