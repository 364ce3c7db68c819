"""Filling a bank with DINOv2's features of known-class training pixels."""

import dataclasses
import statistics

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from tqdm import tqdm

from jaxseg import data, models, ops, sharding
from jaxseg.anomaly.neighbours import Bank, Extractor
from jaxseg.data.parallel import read_ahead
from jaxseg.errors import UserError
from jaxseg.evaluation.fit_data import spread
from jaxseg.evaluation.statistics import known_cells, no_known_pixels
from jaxseg.inference.pipeline import launched

ENCODER = "dinov2_small"

_RGB = ("red", "green", "blue")
_PARTS, _PART_SIZE = 16, 1024
_CELLS_ALONG = 52
_CELL_PIXELS = 7, 14
_LONGEST_SIDE = 1344
_PROBES = 2048


def suits(schema: data.Schema) -> bool:
    return schema.dtype == "uint8" and (set(_RGB) <= set(schema.bands) or len(schema.bands) == 1)


def load_extractor(schema: data.Schema) -> Extractor:
    if not suits(schema):
        raise UserError(
            f"The scores knn and hybrid need 8-bit colour or grey pictures, but the run takes "
            f"{schema.dtype} bands {', '.join(schema.bands)}. Use sml_smooth or mahalanobis."
        )
    weights = models.pretrained(ENCODER)
    assert weights is not None
    try:
        graph, state = nnx.split(models.build_encoder(ENCODER))
    except UserError as error:
        raise UserError(
            f"The scores knn and hybrid need {weights.source}, which cannot be downloaded. "
            "Connect to the Hugging Face hub, or copy its cache here."
        ) from error
    mean, std = (255 * np.array(it, np.float32) for it in (weights.mean, weights.std))
    bands = tuple(schema.bands.index(it) if len(schema.bands) > 1 else 0 for it in _RGB)
    return Extractor(state, mean, std, graph, bands, sharding.compute_type("auto"), _CELL_PIXELS[1])


def bank_of(extractor: Extractor, arrays: dict[str, np.ndarray]) -> Bank:
    """From what `fit_bank` returned."""
    scaled = dataclasses.replace(extractor, cell=float(arrays["cell"]))
    return Bank(scaled, arrays["features"].astype(np.float32), arrays["mean"], arrays["std"])


def fit_bank(extractor: Extractor, examples: data.Split) -> dict[str, np.ndarray]:
    # Small pictures are enlarged, or a distant object would fill no patch.
    cell = np.clip(statistics.median_low(map(max, examples.sizes)) / _CELLS_ALONG, *_CELL_PIXELS)
    extractor = dataclasses.replace(extractor, cell=float(cell))
    extract = jax.jit(Extractor.__call__, compiler_options=ops.compiler_options())
    chosen, rng, found = spread(examples), np.random.default_rng(0), []
    shape = _commonest([examples.sizes[index] for index in chosen])
    windows = read_ahead(lambda index: _window(examples[index], shape, index), chosen)
    seen = launched(lambda it: extract(extractor, it[0][None]), windows, lambda it: it[1].size)
    for (_, labels), batch in tqdm(seen, "fit knn", len(chosen), disable=not sharding.is_leader()):
        features = np.asarray(batch)[0]
        usable = features[known_cells(labels, features.shape[:2], labelled=0.999)]
        found.append(rng.permutation(usable)[: 4 * _PARTS * _PART_SIZE // len(chosen)])
    owners = np.repeat(np.arange(len(found)), list(map(len, found)))
    if not (size := min(len(owners) // _PARTS, _PART_SIZE)):
        raise no_known_pixels()
    order = rng.permutation(len(owners))[: _PARTS * size]
    features = np.concatenate(found)[order]
    usual = _distances_to_other_images(features, owners[order])
    return {
        "features": features.reshape(_PARTS, size, -1).astype(np.float16),
        "cell": np.array(cell),
        "mean": np.array(usual.mean(), np.float32),
        "std": np.array(max(usual.std(), 1e-3), np.float32),
    }


def _commonest(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    height, width = statistics.mode(map(tuple, sizes))
    return min(height, _LONGEST_SIDE), min(width, _LONGEST_SIDE)


def _window(
    example: data.Example, shape: tuple[int, int], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The image and its labels, cut or mirrored to one shape, so that one program serves all."""
    assert example.mask is not None
    spare = np.subtract(example.mask.shape, shape)
    top, left = np.random.default_rng(seed).integers(spare.clip(0) + 1)
    box = np.s_[top : top + shape[0], left : left + shape[1]]
    margins = [(0, lacking) for lacking in (-spare).clip(0)]
    image = np.pad(example.image[box], (*margins, (0, 0)), "symmetric")
    return image, np.pad(example.mask[box], margins, "symmetric")


def _distances_to_other_images(
    features: Float[np.ndarray, "cells channels"], owners: Int[np.ndarray, " cells"]
) -> Float[np.ndarray, " probes"]:
    similarity = features[:_PROBES] @ features.T
    is_alone = (owners == owners[0]).all()
    groups = np.arange(len(owners)) if is_alone else owners
    similarity[groups[:_PROBES, None] == groups] = 0
    return 1 - similarity.reshape(len(similarity), _PARTS, -1).max(-1).mean(-1)
