"""k-means with k-means++ starts.

The restarts run together on a small weighted sample, the best few go on with a larger one, and
only the winner meets every point, a block at a time. So memory never grows as points times K, and
one compilation serves pictures of every size.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxseg.errors import UserError, unknown

Distance = Literal["euclidean", "cosine"]
Points = Float[np.ndarray, "points features"]

_ROUGH_RESTARTS = 2
_BLOCK = 2**16
_SAMPLE_PER_CLUSTER = 512
_REPAIRS = 2
_MAX_ITERATIONS = 200
_TOLERANCE = 2e-5
"""Lloyd's algorithm stops when an iteration lowers the inertia by less than this share."""


@dataclass(frozen=True)
class Clusters:
    """Numbered from the largest down. Fewer than asked for if the points have fewer values."""

    centres: Float[np.ndarray, "clusters features"]
    labels: Int[np.ndarray, " points"]
    inertia: float
    """The sum over all points of the squared distance to the centre, or of 1 - cosine."""


def kmeans(
    points: Points, k: int, *, distance: Distance = "euclidean", restarts: int = 10, seed: int = 0
) -> Clusters:
    """The best of `restarts` runs of k-means. The same seed gives the same result."""
    points = np.asarray(points, np.float32)
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise UserError("k-means needs a table of finite numbers, with a row for each point.")
    if min(k, restarts) < 1:
        raise UserError(f"k and restarts must be at least 1, not {k} and {restarts}.")
    if distance not in get_args(Distance):
        raise unknown("distance", distance, get_args(Distance))
    cosine = distance == "cosine"
    generator = np.random.default_rng(seed)
    size = _SAMPLE_PER_CLUSTER * max(k, 16)
    chance = _chance(points, cosine)
    sample = _sample(points, chance, size, cosine, generator)
    blank = np.full((restarts, k, points.shape[1]), np.inf, np.float32)
    found = _ranked(*_fit(*sample, k, blank, _draw(generator, blank), cosine))
    finalists = found[:2]
    # Restarts alone can all miss the best minimum, so redraw a few of the best one's centres.
    for _ in range(_REPAIRS):
        kept = np.stack([generator.permutation(found[0]) for _ in range(restarts)])
        kept[:, max(0, k - 2) :] = np.inf
        found = _ranked(*_fit(*sample, k, kept, _draw(generator, kept), cosine))
        finalists.append(found[0])
    sample = _sample(points, chance, max(_BLOCK, 2 * size), cosine, generator)
    results = [_lloyd(*sample, k, start, cosine) for start in finalists]
    centres = _ranked(*zip(*results, strict=True))[0]
    labels, inertia = assign(points, centres, cosine)
    sizes = np.bincount(labels, minlength=k)
    order = np.argsort(-sizes, kind="stable")
    numbers = np.argsort(order).astype(np.int32)
    return Clusters(centres[order[: np.count_nonzero(sizes)]], numbers[labels], inertia)


def rough_size(slots: int) -> int:
    """The number of points that `rough_kmeans` looks at."""
    return 32 * max(slots, 16)


def rough_kmeans(
    points: Points, k: int, slots: int, distance: Distance, generator: np.random.Generator
) -> tuple[Float[np.ndarray, "k features"], float]:
    """Centres and inertia from a small sample. Every `k` up to `slots` shares one compilation."""
    points, cosine = np.asarray(points, np.float32), distance == "cosine"
    sample = _sample(points, _chance(points, cosine), rough_size(slots), cosine, generator)
    blank = np.full((_ROUGH_RESTARTS, slots, points.shape[1]), np.inf, np.float32)
    centres, inertias = jax.device_get(_fit(*sample, k, blank, _draw(generator, blank), cosine))
    return centres[inertias.argmin(), :k], float(inertias.min())


def assign(
    points: Points, centres: Float[np.ndarray, "clusters features"], cosine: bool
) -> tuple[Int[np.ndarray, " points"], float]:
    """Each point's nearest centre, and the inertia."""
    labels, inertia = np.empty(len(points), np.int32), 0.0
    for start in range(0, len(points), _BLOCK):
        part = points[start : start + _BLOCK]
        block = np.zeros((points.shape[1], _BLOCK), np.float32)
        block[:, : len(part)] = part.T
        nearest, squares = (np.asarray(a)[: len(part)] for a in _assign(block, centres, cosine))
        labels[start : start + _BLOCK] = nearest
        inertia += float(squares.sum())
    # Between unit vectors, the squared distance is 2 (1 - cosine).
    return labels, inertia / 2 if cosine else inertia


def unit(points: Points) -> Points:
    """Scales each point to length 1. Zero stays zero."""
    return points / np.maximum(np.sqrt(np.einsum("nd,nd->n", points, points)), 1e-12)[:, None]


def _draw(
    generator: np.random.Generator, given: Float[np.ndarray, "restarts slots features"]
) -> Float[np.ndarray, "restarts slots candidates"]:
    """The random numbers for `_fit`. Drawn on the host, they need no compiling."""
    restarts, slots, _ = given.shape
    return generator.random((restarts, slots, 2 + int(np.log(slots))), np.float32)


def _ranked(centres: Any, inertias: Any) -> list[Float[np.ndarray, "clusters features"]]:
    return list(np.asarray(centres)[np.argsort(np.asarray(inertias), kind="stable")])


def _chance(points: Points, cosine: bool) -> Float[np.ndarray, " points"]:
    """How likely each point is to be sampled. Half goes by squared distance from the mean, so
    that a small, vivid object is not missed (Bachem, Lucic and Krause 2018)."""
    rough = points[:: len(points) // _BLOCK + 1]
    mean = (unit(rough) if cosine else rough).mean(0)
    squares = np.empty(len(points), np.float32)
    for start in range(0, len(points), _BLOCK):
        block = np.asfortranarray(points[start : start + _BLOCK])
        offsets = (unit(block) if cosine else block) - mean
        squares[start : start + _BLOCK] = np.einsum("nd,nd->n", offsets, offsets)
    return squares + (squares.mean() + 1e-12)


def _sample(
    points: Points,
    chance: Float[np.ndarray, " points"],
    size: int,
    cosine: bool,
    generator: np.random.Generator,
) -> tuple[Float[np.ndarray, "features size"], Float[np.ndarray, " size"]]:
    """Exactly `size` points, with weights that make their inertia an estimate of the whole."""
    if len(points) <= size:
        chosen, weights = np.arange(size) % len(points), np.arange(size) < len(points)
    else:
        total = np.cumsum(chance, dtype=np.float64)
        step = total[-1] / size
        # One draw from each stretch spreads the sample evenly over the picture.
        chosen = np.searchsorted(total, (np.arange(size) + generator.random(size)) * step)
        weights = step / chance[chosen]
    return (unit(points[chosen]) if cosine else points[chosen]).T, weights.astype(np.float32)


@jax.jit
def _fit(
    points: Float[Array, "features points"],
    weights: Float[Array, " points"],
    k: Int[Array, ""],
    given: Float[Array, "restarts slots features"],
    draws: Float[Array, "restarts slots candidates"],
    cosine: Bool[Array, ""],
) -> tuple[Float[Array, "restarts slots features"], Float[Array, " restarts"]]:
    """Each restart's centres and inertia. It starts from the `given` centres, and draws those
    that are infinite. Only `k` slots are used, so that every `k` can share one compilation."""
    first_blank = jnp.isfinite(given[0, :, 0]).sum()

    def restart(given: Array, draws: Array) -> tuple[Array, Array]:
        centres = _start(points, weights, first_blank, k, given, draws)
        return _lloyd(points, weights, k, centres, cosine)

    return jax.vmap(restart)(given, draws)


def _start(
    points: Float[Array, "features points"],
    weights: Float[Array, " points"],
    first_blank: Int[Array, ""],
    k: Int[Array, ""],
    centres: Float[Array, "slots features"],
    draws: Float[Array, "slots candidates"],
) -> Float[Array, "slots features"]:
    """Greedy k-means++: of a few points drawn by squared distance, keep the one that helps most."""

    def add(slot: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centres, closest = state
        total = jnp.cumsum(jnp.where(slot == 0, weights, weights * closest))
        uniform = jnp.where(slot == 0, draws[0, 0], draws[slot])
        drawn = jnp.searchsorted(total, uniform * total[-1], method="compare_all")
        candidates = points.T[drawn]
        closer = jnp.minimum(closest, _squared_distances(points, candidates))
        best = jnp.argmin(jnp.sum(closer * weights, axis=1))
        return centres.at[slot].set(candidates[best]), closer[best]

    closest = _squared_distances(points, centres).min(0)
    return jax.lax.fori_loop(first_blank, k, add, (centres, closest))[0]


@jax.jit
def _lloyd(
    points: Float[Array, "features points"],
    weights: Float[Array, " points"],
    k: Int[Array, ""],
    centres: Float[Array, "slots features"],
    cosine: Bool[Array, ""],
) -> tuple[Float[Array, "slots features"], Float[Array, ""]]:
    slots = jnp.arange(len(centres))
    weighted = jnp.concatenate([points * weights, weights[None]])

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        centres, inertia, _, iteration = state
        labels, squares = _nearest(points, centres)
        members = (labels == slots[:, None]).astype(points.dtype)
        sums = jnp.einsum("kn,dn->kd", members, weighted, precision="highest")
        sums, sizes = sums[:, :-1], sums[:, -1:]
        divisor = jnp.where(cosine, jnp.linalg.norm(sums, axis=1, keepdims=True), sizes)
        centres = jnp.where(divisor > 0, sums / jnp.maximum(divisor, 1e-30), centres)
        # One empty cluster an iteration moves to the point that is served worst.
        empty = (sizes[:, 0] == 0) & (slots < k)
        moves = empty & (slots == jnp.argmax(empty))
        centres = jnp.where(moves[:, None], points[:, jnp.argmax(squares * weights)], centres)
        return centres, jnp.sum(squares * weights), inertia, iteration + 1

    def improving(state: tuple[Array, ...]) -> Array:
        _, inertia, previous, iteration = state
        falling = inertia < previous * (1 - _TOLERANCE)
        return (iteration == 0) | (falling & (iteration < _MAX_ITERATIONS))

    unknown = jnp.array(jnp.inf, points.dtype)
    state: tuple[Array, ...] = (centres, unknown, unknown, jnp.array(0))
    centres, inertia, *_ = jax.lax.while_loop(improving, improve, state)
    return centres, inertia


@jax.jit
def _assign(
    points: Float[Array, "features points"],
    centres: Float[Array, "clusters features"],
    cosine: Bool[Array, ""],
) -> tuple[Int[Array, " points"], Float[Array, " points"]]:
    lengths = jnp.sqrt(sum(feature**2 for feature in points))
    return _nearest(points / jnp.where(cosine & (lengths > 0), lengths, 1), centres)


def _nearest(
    points: Float[Array, "features points"], centres: Float[Array, "clusters features"]
) -> tuple[Int[Array, " points"], Float[Array, " points"]]:
    """`argmin` is slow on a CPU. Positive floats sort as their bits do, so the cluster's number
    rides in the lowest bits of its distance, and a plain minimum finds both."""
    low_bits = 2 ** (len(centres) - 1).bit_length() - 1
    bits = _squared_distances(points, centres).view(jnp.int32)
    best = jnp.min((bits & ~low_bits) | jnp.arange(len(centres), dtype=jnp.int32)[:, None], axis=0)
    return best & low_bits, (best & ~low_bits).view(jnp.float32)


def _squared_distances(
    points: Float[Array, "features points"], centres: Float[Array, "clusters features"]
) -> Float[Array, "clusters points"]:
    # Written out, the sum fuses into one pass, and a point on its centre is at exactly 0.
    first, *rest = ((points[d] - centres[:, d, None]) ** 2 for d in range(len(points)))
    return sum(rest, first)
