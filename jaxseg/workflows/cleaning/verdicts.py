"""Which masks are bad. Each limit comes from the data, in which most masks must be good."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxseg.workflows.cleaning.evidence import Evidence

logger = logging.getLogger(__name__)

_DEVIATIONS = 4
_DEVIATION_PER_MEDIAN_DISTANCE = 1.4826
_USEFUL_AGREEMENT = 0.2
_NO_LABELS_SCORE = 10.0


class Verdict(NamedTuple):
    score: float
    """The mask's worst measure over that measure's limit, so a bad mask scores above 1."""
    reason: str
    """What is wrong, if anything is: `inverted`, `empty`, `misplaced` or `inconsistent`."""
    detail: str


class _Limits(NamedTuple):
    agreement: float
    missed_outlines: float
    errors: float
    """Fewer wrong pixels than this do no harm, whatever else is odd."""
    deep_errors: float
    gain: float
    """A rise in agreement that is no accident."""
    usual_shape_fit: float
    best_agreements: dict[str, float]
    """By a mask's digest, its agreement with whichever of the images that have it suits it best."""


def judge(evidence: Sequence[Evidence | None]) -> list[Verdict]:
    limits = _limits([each for each in evidence if each is not None and each.variety])
    if limits is None:
        logger.warning(
            "The fold models learned too little to judge masks by. Raise train.steps, or use "
            "pretrained weights, and check that most masks are right."
        )
    return [_verdict(each, limits) for each in evidence]


def _limits(varied: Sequence[Evidence]) -> _Limits | None:
    def usual(measure: str) -> float:
        return float(np.median([getattr(each, measure) for each in varied]))

    def margin(measure: str) -> float:
        distances = np.abs(np.array([getattr(each, measure) for each in varied]) - usual(measure))
        return _DEVIATIONS * _DEVIATION_PER_MEDIAN_DISTANCE * float(np.median(distances))

    if not varied or (agreement := usual("agreement")) < _USEFUL_AGREEMENT:
        return None
    errors, by_agreement = usual("variety") / 20, sorted(varied, key=lambda each: each.agreement)
    # Few or very alike images give a margin that is too wide or too narrow, hence the bounds.
    return _Limits(
        agreement=min(max(agreement - margin("agreement"), agreement / 3), agreement * 0.8),
        missed_outlines=max(
            usual("missed_outlines") + margin("missed_outlines"), usual("outlines") * 0.3, 1e-9
        ),
        errors=errors,
        deep_errors=min(2 * usual("deep_errors") + errors, 0.5),
        gain=agreement * 0.15,
        usual_shape_fit=max(usual("shape_fit"), _USEFUL_AGREEMENT),
        best_agreements={each.digest: each.agreement for each in by_agreement},
    )


def _verdict(evidence: Evidence | None, limits: _Limits | None) -> Verdict:
    if evidence is None:
        return Verdict(_NO_LABELS_SCORE, "empty", "It labels no pixel.")
    if limits is None:
        return Verdict(0.0, "inconsistent", "The fold models learned too little to judge it.")
    faults = _faults(evidence, limits) if evidence.variety else [_one_class(evidence, limits)]
    score = max(evidence.missed_outlines / limits.missed_outlines, *(it.score for it in faults))
    score = min(score, evidence.errors / limits.errors)
    named = next((fault for fault in faults if fault.score > 1), faults[-1])
    return named._replace(score=round(score, 3))


def _one_class(evidence: Evidence, limits: _Limits) -> Verdict:
    is_filled = evidence.commonest > 0 and evidence.errors > 0.9
    return Verdict(
        evidence.deep_errors / limits.deep_errors,
        "inverted" if is_filled else "empty",
        f"It holds one class only, and the model disagrees on {evidence.errors:.0%} of it.",
    )


def _faults(evidence: Evidence, limits: _Limits) -> list[Verdict]:
    """What might be wrong with a mask of several classes, with the most telling faults first."""
    agreement, renamed = evidence.agreement, evidence.renamed_agreement
    # Of thousands of shifts one may fit by chance, so a shift must fit better than a turn must.
    moves = [
        Verdict(
            move.shape_fit / max(share * limits.usual_shape_fit, 1.7 * abs(evidence.shape_fit)),
            "misplaced",
            f"It fits the image when it is {move.description}.",
        )
        for move, share in ((evidence.turned, 0.4), (evidence.shifted, 0.75))
    ]
    is_unrelated = evidence.shape_fit < limits.usual_shape_fit / 6 and agreement < limits.agreement
    return [
        Verdict(
            (limits.best_agreements[evidence.digest] - agreement) / limits.gain,
            "misplaced",
            "Another image has the same mask, and fits it better.",
        ),
        max(moves),
        Verdict(
            min((renamed - agreement) / limits.gain, renamed / limits.agreement),
            "inverted" if agreement < limits.agreement / 3 else "inconsistent",
            "It fits the image when its classes are exchanged.",
        ),
        Verdict(
            (1 - agreement) / (1 - limits.agreement),
            "misplaced" if is_unrelated else "inconsistent",
            ("It may be another image's mask" if is_unrelated else "It fits the image in part")
            + f": the model disagrees on {evidence.errors:.0%} of it.",
        ),
    ]
