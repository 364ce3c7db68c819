"""Augmentation: a few numbers per example drawn on the host, and applied inside the train step.

The numbers are data to the step, so changing a range compiles nothing again.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Num

from jaxseg.config import AugmentConfig
from jaxseg.data.example import IGNORE, OUTLIER, Schema
from jaxseg.data.outliers import Stock

_LUMA = np.array([0.299, 0.587, 0.114])
_RGB_TO_YIQ = np.array([_LUMA, (0.596, -0.274, -0.322), (0.211, -0.523, 0.312)])

Images = Float[Array, "batch crop crop bands"]
Masks = Int[Array, "batch crop crop"]


class Outliers(NamedTuple):
    """One object for each example. Where there is to be none, its outline is empty."""

    pixels: Num[ArrayLike, "batch side side bands"]
    outlines: Bool[ArrayLike, "batch side side"]
    affine: Float[ArrayLike, "batch 2 3"]


class Augmentation(NamedTuple):
    size: Int[ArrayLike, "batch 2"]
    """The height and width of each image on its padded canvas."""
    affine: Float[ArrayLike, "batch 2 3"]
    """From an offset (y, x, 1) to the crop's centre, to a place in the image."""
    colour: Float[ArrayLike, "batch bands bands"]
    """Applied to each pixel."""
    colour_of_mean: Float[ArrayLike, "batch bands bands"]
    """Applied to the crop's mean pixel, and added."""
    pasted: Bool[ArrayLike, "batch classes"] | None
    """The classes that each example takes from the one before it."""
    outliers: Outliers | None = None


def draw(
    config: AugmentConfig,
    rng: np.random.Generator,
    sizes: Int[np.ndarray, "batch 2"],
    crop: int,
    schema: Schema,
    stock: Stock | None = None,
) -> Augmentation:
    affine = _draw_windows(config, rng, sizes, crop)
    colour, colour_of_mean = _draw_colours(config, rng, len(sizes), schema.bands)
    pasted = None
    if config.copy_paste:
        pasted = _draw_pasted(config.copy_paste, rng, len(sizes), len(schema.classes))
    return Augmentation(
        sizes.astype(np.int32),
        affine.astype(np.float32),
        colour.astype(np.float32),
        colour_of_mean.astype(np.float32),
        pasted,
        _draw_outliers(config, rng, len(sizes), crop, stock) if stock else None,
    )


def _draw_windows(
    config: AugmentConfig, rng: np.random.Generator, sizes: Int[np.ndarray, "batch 2"], crop: int
) -> Float[np.ndarray, "batch 2 3"]:
    count = len(sizes)
    # A window stays inside its frame, but a frame smaller than the crop is padded, not enlarged:
    # the model must train at the scale at which it will predict.
    largest = np.minimum(max(config.scale), np.maximum(sizes.min(1) / crop, 1))
    smallest = np.minimum(min(config.scale), largest)
    side = np.round(crop * np.exp(rng.uniform(np.log(smallest), np.log(largest))))[:, None]
    room = sizes - side
    # Whole-pixel corners keep an unscaled window sharp.
    corner = np.floor(rng.random((count, 2)) * (abs(room) + 1)) + np.minimum(room, 0)
    corner += np.round(side * config.shift * rng.uniform(-1, 1, (count, 2)))
    may_flip = np.array([bool(config.vertical_flip), config.horizontal_flip])
    signs = np.where((rng.random((count, 2)) < 0.5) & may_flip, -1, 1)
    turn = _rotations(np.radians(config.rotation) * rng.uniform(-1, 1, count))
    linear = turn * (signs * side / crop)[:, None, :]
    return np.concatenate([linear, (corner + side / 2)[..., None]], axis=-1)


def _draw_colours(
    config: AugmentConfig, rng: np.random.Generator, count: int, bands: tuple[str, ...]
) -> tuple[Float[np.ndarray, "batch bands bands"], Float[np.ndarray, "batch bands bands"]]:
    jitter = np.array(config.colour or (0, 0, 0, 0)) * rng.uniform(-1, 1, (count, 4))
    brightness, contrast, saturation, _ = (1 + jitter).T[..., None, None]
    tint = to_grey = np.eye(len(bands))
    if bands == ("red", "green", "blue"):
        # Saturation scales the chroma plane and hue turns it; both leave grey alone.
        in_yiq = np.tile(np.eye(3), (count, 1, 1))
        in_yiq[:, 1:, 1:] = saturation * _rotations(2 * np.pi * jitter[:, 3])
        tint, to_grey = np.linalg.solve(_RGB_TO_YIQ, in_yiq @ _RGB_TO_YIQ), np.tile(_LUMA, (3, 1))
    return brightness * contrast * tint, brightness * (1 - contrast) * to_grey


def _draw_pasted(
    chance: float, rng: np.random.Generator, count: int, classes: int
) -> Bool[np.ndarray, "batch classes"]:
    pasted = rng.random((count, classes)) < 0.5
    pasted[np.arange(count), rng.integers(1, classes, count)] = True
    pasted[:, 0] = False  # Usually the background.
    return pasted & (rng.random((count, 1)) < chance)


def _draw_outliers(
    config: AugmentConfig, rng: np.random.Generator, count: int, crop: int, stock: Stock
) -> Outliers:
    chosen, side = rng.integers(len(stock.pixels), size=count), stock.pixels.shape[1]
    wanted = rng.random((count, 1, 1)) < config.outlier_chance
    low, high = np.log(sorted(config.outlier_size))
    length = crop * np.exp(rng.uniform(low, high, (count, 1, 1)))
    signs = np.stack([np.ones(count), rng.choice((-1, 1), count)], axis=1)[:, None]
    linear = _rotations(rng.uniform(-0.4, 0.4, count)) * signs * side / length
    centre = crop * rng.uniform(-0.45, 0.45, (count, 2, 1))
    affine = np.concatenate([linear, side / 2 - linear @ centre], axis=-1).astype(np.float32)
    return Outliers(stock.pixels[chosen], stock.outlines[chosen] & wanted, affine)


def _rotations(angles: Float[np.ndarray, " batch"]) -> Float[np.ndarray, "batch 2 2"]:
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(-1, 2, 2)


def augment(
    images: Num[Array, "batch height width bands"],
    masks: Int[Array, "batch height width"],
    drawn: Augmentation,
    *,
    crop: int,
    mean: Float[ArrayLike, " bands"],
    std: Float[ArrayLike, " bands"],
) -> tuple[Images, Masks]:
    """Normalised crops and their labels. What lies outside a frame is 0 and `IGNORE`."""

    def one(image: Array, mask: Array, drawn: Augmentation) -> tuple[Array, Array]:
        pixels, labels, inside = _resample(image, mask, drawn.size, drawn.affine, crop)
        if drawn.outliers is not None:
            picture, outline, affine = map(jnp.asarray, drawn.outliers)
            foreign, within, near = _resample(picture, outline, outline.shape, affine, crop)
            covered = near & (within > 0)
            pixels = jnp.where(covered[..., None], foreign, pixels)
            labels = jnp.where(covered, OUTLIER, labels)
        pixels = _recolour(pixels, drawn)
        if image.dtype == jnp.uint8:
            pixels = pixels.clip(0, 255)
        pixels = jnp.where(inside[..., None], (pixels - mean) / std, 0)
        return pixels, jnp.where(inside, labels, IGNORE)

    pixels, labels = jax.vmap(one)(images, masks, drawn)
    if drawn.pasted is None:
        return pixels, labels
    donor_pixels, donor_labels = jnp.roll(pixels, 1, axis=0), jnp.roll(labels, 1, axis=0)
    taken = jax.vmap(lambda chosen, ids: chosen[ids] & (ids >= 0))(drawn.pasted, donor_labels)
    return jnp.where(taken[..., None], donor_pixels, pixels), jnp.where(taken, donor_labels, labels)


def _resample(
    image: Num[Array, "height width bands"],
    mask: Int[Array, "height width"],
    size: Int[ArrayLike, " 2"] | tuple[int, ...],
    affine: Float[ArrayLike, "2 3"],
    crop: int,
) -> tuple[Float[Array, "crop crop bands"], Int[Array, "crop crop"], Bool[Array, "crop crop"]]:
    height, width = jnp.asarray(size)
    offsets = jnp.arange(crop, dtype=jnp.float32) - (crop - 1) / 2
    # Written out, as a matrix product would round to bfloat16 on a TPU.
    y, x = (a * offsets[:, None] + b * offsets[None, :] + c for a, b, c in jnp.asarray(affine))

    def at(source: Array, rows: Array, columns: Array) -> Array:
        rows = rows.astype(jnp.int32).clip(0, height - 1)
        columns = columns.astype(jnp.int32).clip(0, width - 1)
        return source.at[rows, columns].get(mode="promise_in_bounds")

    top, left = jnp.floor(y - 0.5), jnp.floor(x - 0.5)
    down, right = (y - 0.5 - top)[..., None], (x - 0.5 - left)[..., None]

    def along(rows: Array) -> Array:
        return at(image, rows, left) * (1 - right) + at(image, rows, left + 1) * right

    pixels = along(top) * (1 - down) + along(top + 1) * down
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return pixels, at(mask, y, x).astype(jnp.int32), inside


def _recolour(
    pixels: Float[Array, "crop crop bands"], drawn: Augmentation
) -> Float[Array, "crop crop bands"]:
    offset = (pixels.mean((0, 1)) * drawn.colour_of_mean).sum(-1)
    if pixels.shape[-1] != 3:  # Only RGB has its bands mixed.
        return pixels * jnp.diagonal(drawn.colour) + offset
    # Written out, as three bands are too few for a matrix product to pay.
    columns = jnp.unstack(jnp.asarray(drawn.colour), axis=1)
    return sum((pixels[..., band, None] * it for band, it in enumerate(columns)), offset)
