"""Networks whose answers can be worked out by hand, and inputs for them."""

import contextlib

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from PIL import Image

from jaxseg.config import Config
from jaxseg.data import Schema
from jaxseg.runs import Run


class Filter(nnx.Module):
    """One convolution, padded with zeros."""

    size_multiple = 1

    def __init__(self, kernel):
        self.kernel = nnx.Param(jnp.asarray(np.float32(kernel)))

    def __call__(self, images):
        layout = ("NHWC", "HWIO", "NHWC")
        kernel = self.kernel[...]
        return jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, layout)


def lopsided(seed=0, classes=3):
    """Its answer changes under every flip."""
    return Filter(np.random.default_rng(seed).normal(0, 0.3, (5, 5, 3, classes)))


def brightest(order=(0, 1, 2)):
    """Class `i` is the pixels whose brightest band is `order[i]`."""
    return Filter(np.eye(3)[None, None, :, list(order)])


def schema(**changes):
    fields = {"classes": ("background", "green", "blue"), "mean": (128,) * 3, "std": (32,) * 3}
    return Schema(**fields | changes)


def save_run(path, model, **changes):
    return Run.from_model(path, Config(), schema(**changes), model).path


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def blobs(size, seed=0):
    """Smooth colours, none of them black."""
    coarse = noise((size[0] // 12 + 2, size[1] // 12 + 2), seed)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC).clip(1)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def compilations():
    found = []

    def note(event, seconds, **details):
        found.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
