"""The one jitted function of prediction: stored pixels in, only the requested maps out."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Num

from jaxseg.anomaly import LOGIT_SCORES
from jaxseg.inference.views import View

Logits = Float[Array, "batch height width classes"]


class Member(NamedTuple):
    """The numbers of one model of an ensemble."""

    state: nnx.State
    mean: Float[ArrayLike, " bands"]
    std: Float[ArrayLike, " bands"]


class Plan(NamedTuple):
    """All that shapes the compiled program."""

    graphs: tuple[nnx.GraphDef, ...]
    views: tuple[View, ...]
    mask: bool
    probabilities: bool
    scores: tuple[str, ...]


@functools.partial(jax.jit, static_argnames="plan")
def forward(
    members: Sequence[Member], images: Num[Array, "batch height width bands"], *, plan: Plan
) -> dict[str, Array]:
    """Masks come from the mean probabilities over models and views, scores from the mean logits."""
    passes = [
        logits
        for graph, member in zip(plan.graphs, members, strict=True)
        for logits in _logits_of_views(graph, member, images, plan.views)
    ]
    logits = sum(passes[1:], passes[0]) / len(passes)
    probabilities = sum(map(jax.nn.softmax, passes), jnp.zeros(())) / len(passes)
    maps = {name: LOGIT_SCORES[name](logits) for name in plan.scores}
    if plan.mask:
        ids = (logits if len(passes) == 1 else probabilities).argmax(axis=-1)
        maps["mask"] = ids.astype(jnp.int8 if logits.shape[-1] <= 128 else jnp.int16)
    if plan.probabilities:
        # Classes first, so that the host reads each class as one plane.
        maps["probabilities"] = probabilities.transpose(0, 3, 1, 2)
    return maps


def _logits_of_views(
    graph: nnx.GraphDef, member: Member, images: Array, views: Sequence[View]
) -> Iterator[Logits]:
    normalised = (images.astype(jnp.float32) - member.mean) / member.std

    def run(shown: Array) -> Logits:
        logits = nnx.merge(graph, member.state)(shown)
        # A single output is the second class's logit. Centred, the pair's maximum is a confidence.
        return jnp.concatenate([-logits, logits], -1) / 2 if logits.shape[-1] == 1 else logits

    for transposed in sorted({view.transposed for view in views}):
        alike = [view for view in views if view.transposed == transposed]
        if len(alike) == 1:
            yield alike[0].undo(run(alike[0].show(normalised)))
        else:
            outputs = jax.vmap(run)(jnp.stack([view.show(normalised) for view in alike]))
            yield from (view.undo(output) for view, output in zip(alike, outputs, strict=True))
