"""Scores that need only the logits."""

from collections.abc import Callable, Sequence

from jaxtyping import Array, Float

from jaxseg.errors import unknown

Logits = Float[Array, "batch height width classes"]
Score = Float[Array, "batch height width"]


def max_logit(logits: Logits) -> Score:
    return -logits.max(axis=-1)


LOGIT_SCORES: dict[str, Callable[[Logits], Score]] = {"max_logit": max_logit}


def check_names(names: str | Sequence[str]) -> tuple[str, ...]:
    names = names.split(",") if isinstance(names, str) else names
    for name in names:
        if name not in LOGIT_SCORES:
            raise unknown("anomaly score", name, LOGIT_SCORES)
    return tuple(dict.fromkeys(names))
