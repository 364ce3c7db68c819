"""The scores by name, with what was fitted for them, as one argument of a jitted function."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Num

from jaxseg.anomaly import heat, neighbours, smoothing
from jaxseg.anomaly import logits as plain
from jaxseg.anomaly.heat import Features
from jaxseg.anomaly.logits import Logits, Score
from jaxseg.errors import UserError, unknown

ALL = "all"
LOGIT_SCORES: dict[str, Callable[[Logits], Score]] = {
    "max_logit": plain.max_logit,
    "msp": plain.msp,
    "energy": plain.energy,
    "entropy": plain.entropy,
}
"""Those that need nothing fitted."""
NETWORK_SCORES = ("sml", "sml_smooth", "mahalanobis", "heat", "hybrid")
"""Those that need `Statistics`."""
FEATURE_SCORES = ("mahalanobis", "heat")
"""Those that need the encoder's features."""
BANK_SCORES = ("knn", "hybrid")
"""Those that need a bank of known features."""
NAMES = (*LOGIT_SCORES, "sml", "sml_smooth", *FEATURE_SCORES, *BANK_SCORES)

_LOGIT_WEIGHT = 0.5


class Evidence(NamedTuple):
    images: Num[Array, "batch height width bands"]
    """As stored, not normalised."""
    logits: Logits
    """The mean over views and models."""
    features: Sequence[Features] = ()
    """Each model's `encoder_map` of the plain view. Only where the scorer `needs_features`."""


class Statistics(NamedTuple):
    """Of a predictor's outputs on known pixels."""

    top_mean: Array
    top_std: Array
    """Of the highest logit."""
    class_mean: Array
    class_std: Array
    """The same for each predicted class."""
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
    bank: neighbours.Bank | None = None

    @property
    def needs_features(self) -> bool:
        return any(name in FEATURE_SCORES for name in self.names)

    def __call__(self, evidence: Evidence) -> dict[str, Score]:
        logits = evidence.logits
        fitted: Any = self.statistics
        bank: Any = self.bank

        @functools.cache  # Some scores build on others.
        def score(name: str) -> Score:
            match name:
                case "sml":
                    return plain.sml(logits, fitted.class_mean, fitted.class_std)
                case "sml_smooth":
                    inner = smoothing.suppress_boundaries(score("sml"), logits.argmax(-1))
                    return smoothing.dilated_smoothing(inner)
                case "mahalanobis":
                    size = logits.shape[1], logits.shape[2]
                    return heat.mahalanobis(evidence.features, fitted.gaussians, size)
                case "heat":
                    return heat.heat(
                        logits, score("mahalanobis"), fitted.term_mean, fitted.term_std
                    )
                case "knn":
                    return neighbours.knn(evidence.images, bank)
                case "hybrid":
                    doubt = (score("max_logit") + fitted.top_mean) / fitted.top_std
                    return (score("knn") - bank.mean) / bank.std + _LOGIT_WEIGHT * doubt
            return LOGIT_SCORES[name](logits)

        return {name: score(name) for name in self.names}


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
