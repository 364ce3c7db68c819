"""The scores by name, with what was fitted for them, as one argument of a jitted function."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Num

from jaxseg.anomaly import heat, smoothing
from jaxseg.anomaly import logits as plain
from jaxseg.anomaly.heat import Features
from jaxseg.anomaly.logits import Logits, Score
from jaxseg.errors import UserError, unknown

ALL = "all"
LOGIT_SCORES: dict[str, Callable[[Logits], Score]] = {
    "max_logit": plain.max_logit,
    "msp": plain.msp,
    "energy": plain.energy,
}
"""Those that need nothing fitted."""
NETWORK_SCORES = ("sml", "sml_smooth", "mahalanobis", "heat")
"""Those that need `Statistics`."""
NAMES = (*LOGIT_SCORES, *NETWORK_SCORES)


class Evidence(NamedTuple):
    images: Num[Array, "batch height width bands"]
    """As stored, not normalised."""
    logits: Logits
    """The mean over views and models."""
    features: Sequence[Features] = ()
    """Each model's `encoder_map` of the plain view. Only where the scorer `needs_features`."""


class Statistics(NamedTuple):
    """Of a predictor's outputs on known pixels."""

    class_mean: Array
    class_std: Array
    """Of the max logit, for each predicted class."""
    term_mean: Array
    term_std: Array
    """Of HEAT's three terms."""
    gaussians: tuple[heat.Gaussians, ...]
    """For each model."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scorer:
    """A pytree: `names` shape the compiled program, and all that was fitted is data to it."""

    names: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    statistics: Statistics | None = None
    bank: Any = None

    @property
    def needs_features(self) -> bool:
        return not {"mahalanobis", "heat"}.isdisjoint(self.names)

    def __call__(self, evidence: Evidence) -> dict[str, Score]:
        # What two scores share is written twice, and computed once by the compiler.
        return {name: self._score(name, evidence) for name in self.names}

    def _score(self, name: str, evidence: Evidence) -> Score:
        logits, fitted = evidence.logits, self.statistics
        if name in LOGIT_SCORES:
            return LOGIT_SCORES[name](logits)
        assert fitted is not None
        if name == "sml":
            return plain.sml(logits, fitted.class_mean, fitted.class_std)
        if name == "sml_smooth":
            score = smoothing.suppress_boundaries(self._score("sml", evidence), logits.argmax(-1))
            return smoothing.dilated_smoothing(score)
        distance = heat.mahalanobis(evidence.features, fitted.gaussians, logits.shape[1:3])
        if name == "mahalanobis":
            return distance
        return heat.heat(logits, distance, fitted.term_mean, fitted.term_std)


def check_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """`ALL` is left in place, as what it stands for depends on the run."""
    names = [name for name in names.split(",") if name] if isinstance(names, str) else names
    for name in names:
        if name not in (*NAMES, ALL):
            raise unknown("anomaly score", name, (*NAMES, ALL))
    return tuple(dict.fromkeys(names))


def unfitted(names: str | Sequence[str]) -> Scorer:
    """The scorer of a predictor that has no training data to fit on."""
    names = check_names(names)
    if needy := [name for name in names if name not in LOGIT_SCORES]:
        raise UserError(f"The score {needy[0]!r} is fitted to a run: get it from jaxseg.load(RUN).")
    return Scorer(names)
