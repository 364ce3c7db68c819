"""The one jitted function of prediction: stored pixels in, only the requested maps out."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Num

from jaxseg import anomaly, ops, sharding
from jaxseg.errors import UserError
from jaxseg.inference.canvas import STRIDE, Size
from jaxseg.inference.views import Maps, Sizes, View, blank_margin

Images = Num[Array, "batch height width bands"]
Features = list[Float[Array, "batch rows columns channels"]]

_CPU_BATCH_PIXELS = 512 * 512
"""Up to here views share a batch, since reading the weights is much of a small image's cost."""


@dataclass(frozen=True)
class Architecture:
    """A model without its numbers. It is hashed once, as every call of `forward` looks it up."""

    graph: nnx.GraphDef
    tree: Any
    has_features: bool

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.graph, self.tree))


class Member(NamedTuple):
    """The numbers of one model of an ensemble."""

    arrays: list[Array]
    mean: Float[ArrayLike, " bands"]
    std: Float[ArrayLike, " bands"]
    share: Float[ArrayLike, ""]


class Plan(NamedTuple):
    """All that shapes the compiled program."""

    architectures: tuple[Architecture, ...]
    views: tuple[View, ...]
    scales: tuple[float, ...]
    mesh: Mesh
    outputs: tuple[str, ...] = ()
    """Of `mask`, `probabilities`, `logits`, `features` and `images`. Scores come besides."""
    frame: Size | None = None
    """A shape to pad the maps to, so that what reads them is compiled once."""


class _Votes(NamedTuple):
    logits: Maps
    probabilities: Maps


@functools.cache
def compiled() -> Callable[..., dict[str, Any]]:
    """Made on first use, because the options depend on the back end."""
    return jax.jit(forward, static_argnames="plan", compiler_options=ops.compiler_options())


def forward(
    members: Sequence[Member], scorer: anomaly.Scorer, images: Images, sizes: Sizes, *, plan: Plan
) -> dict[str, Any]:
    """Masks come from the mean probabilities over models and views, scores from the mean logits."""
    with_features = scorer.needs_features or "features" in plan.outputs
    run = functools.partial(_run_members, members, plan, with_features)
    passes = _run_views(run, images, sizes, plan.views)
    count = len(plan.views) * len(plan.scales)
    logits, probabilities = jax.tree.map(lambda total: total / count, _sum(it[0] for it in passes))
    # Softmax can round two unequal logits to one value.
    ids = (logits if count * len(members) == 1 else probabilities).argmax(axis=-1)
    evidence = anomaly.Evidence(View().show(images, sizes), logits, passes[0][1])
    offered = evidence._asdict() | {
        "mask": ids.astype(id_type(logits.shape[-1])),
        "probabilities": probabilities,
    }
    maps = {name: offered[name] for name in plan.outputs} | scorer(evidence)
    if plan.frame is not None:
        maps = {name: _padded(values, plan.frame) for name, values in maps.items()}
    return jax.lax.with_sharding_constraint(maps, sharding.by_batch(plan.mesh))


def id_type(classes: int) -> str:
    return "int8" if classes <= 128 else "int16"


def _run_views(
    run: Callable[[Images, Array], tuple[_Votes, Features]],
    images: Images,
    sizes: Sizes,
    views: Sequence[View],
) -> list[tuple[_Votes, Features]]:
    """Each view's votes, back in the image's orientation. Views of one shape run together."""
    blank = jnp.broadcast_to(blank_margin(images, sizes), (*images.shape[:3], 1))
    is_square = images.shape[1] == images.shape[2]
    passes = []
    for turned in (False, True):
        if alike := [view for view in views if (view.transposed and not is_square) == turned]:
            shown = [(view.show(images, sizes), view.turn(blank)) for view in alike]
            for view, (votes, features) in zip(alike, _run_each(run, shown), strict=True):
                passes.append((_Votes(*(view.undo(it, sizes) for it in votes)), features))
    return passes


def _run_each(run: Callable[..., Any], inputs: Sequence[tuple[Array, ...]]) -> list[Any]:
    """`[run(*each) for each in inputs]`, with the network compiled only once."""
    if len(inputs) == 1:
        return [run(*inputs[0])]
    pixels = len(inputs) * math.prod(inputs[0][0].shape[1:3])
    if pixels > _CPU_BATCH_PIXELS and not sharding.on_accelerator():
        # On a CPU, one large view at a time is as fast, and needs the memory of only one.
        stacked = [jnp.stack(parts) for parts in zip(*inputs, strict=True)]
        outputs = jax.lax.map(lambda each: run(*each), stacked)
        return [jax.tree.map(operator.itemgetter(index), outputs) for index in range(len(inputs))]
    # An image's views are neighbours in the batch, so they stay on its device.
    stacked = [jnp.stack(parts, axis=1) for parts in zip(*inputs, strict=True)]
    outputs = run(*(jax.lax.collapse(part, 0, 2) for part in stacked))
    outputs = jax.tree.map(lambda it: it.reshape(-1, len(inputs), *it.shape[1:]), outputs)
    return [
        jax.tree.map(operator.itemgetter((slice(None), index)), outputs)
        for index in range(len(inputs))
    ]


def _run_members(
    members: Sequence[Member], plan: Plan, with_features: bool, images: Images, blank: Array
) -> tuple[_Votes, Features]:
    """Weighted sums over models and scales, and each model's features at the scale nearest 1."""
    size = images.shape[1], images.shape[2]
    votes, features = [], []
    for architecture, member in zip(plan.architectures, members, strict=True):
        model = nnx.merge(architecture.graph, jax.tree.unflatten(architecture.tree, member.arrays))
        normalised = jnp.where(blank, 0, (images.astype(jnp.float32) - member.mean) / member.std)
        for place, scale in enumerate(sorted(plan.scales, key=lambda scale: abs(scale - 1))):
            height, width = (max(int(side * scale), 1) for side in size)
            shown = jax.lax.with_sharding_constraint(
                ops.resize(normalised, (height, width)), sharding.by_batch_and_height(plan.mesh)
            )
            logits, maps = _run_model(model, shown, with_features and place == 0)
            features += maps
            both = logits, jax.nn.softmax(logits)
            votes.append(_Votes._make(ops.resize(it, size) * member.share for it in both))
    return _sum(votes), features


def _run_model(model: Any, images: Images, with_features: bool) -> tuple[Maps, Features]:
    height, width = images.shape[1:3]
    features = []
    if not hasattr(model, "logits_and_features"):
        if with_features:
            raise UserError("This anomaly score needs an encoder's features; the model has none.")
        # A user's own module may need sides that halve exactly.
        multiple = getattr(model, "size_multiple", STRIDE)
        logits = model(_padded(images, (height + -height % multiple, width + -width % multiple)))
        logits = logits[:, :height, :width].astype(jnp.float32)
    elif with_features:
        logits, maps = model.logits_and_features(images)
        features = [anomaly.encoder_map(maps, model.encoder.strides)]
    else:
        logits = model(images)
    # A single output is the second class's logit. Centred, the pair's maximum is a confidence.
    pair = jnp.concatenate([-logits, logits], -1) / 2 if logits.shape[-1] == 1 else logits
    return pair, features


def _padded(maps: Array, size: Size) -> Array:
    extra = (0, size[0] - maps.shape[1]), (0, size[1] - maps.shape[2])
    return jnp.pad(maps, ((0, 0), *extra, *[(0, 0)] * (maps.ndim - 3)))


def _sum(votes: Any) -> _Votes:
    return _Votes(*(functools.reduce(jnp.add, parts) for parts in zip(*votes, strict=True)))
