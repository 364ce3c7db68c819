"""Which masks are bad. Each limit comes from the data, in which most masks must be good."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxseg.workflows.cleaning.evidence import Evidence

logger = logging.getLogger(__name__)

_DEVIATIONS = 4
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
    moved_fit: float
    renaming_gain: float


def judge(evidence: Sequence[Evidence | None]) -> list[Verdict]:
    limits = _limits([each for each in evidence if each is not None])
    if limits is None:
        logger.warning(
            "The fold models learned too little to judge masks by. Raise train.steps, or use "
            "pretrained weights, and check that most masks are right."
        )
    return [_verdict(each, limits) for each in evidence]


def _limits(evidence: Sequence[Evidence]) -> _Limits | None:
    varied = [each for each in evidence if each.variety]
    if not varied:
        return None

    def usual(measure: str) -> float:
        return float(np.median([getattr(each, measure) for each in varied]))

    def margin(measure: str) -> float:
        distances = [abs(getattr(each, measure) - usual(measure)) for each in varied]
        return _DEVIATIONS * 1.4826 * float(np.median(distances))

    agreement, errors = usual("agreement"), usual("variety") / 10
    if agreement < _USEFUL_AGREEMENT:
        return None
    # Few or very alike images give a margin that is too wide or too narrow, hence the bounds.
    return _Limits(
        agreement=min(max(agreement - margin("agreement"), agreement / 3), agreement * 0.85),
        missed_outlines=max(
            usual("missed_outlines") + margin("missed_outlines"), usual("outlines") * 0.3, 1e-9
        ),
        errors=errors,
        deep_errors=min(max(usual("deep_errors") + margin("deep_errors"), errors), 0.5),
        moved_fit=max(usual("outline_fit") * 0.75, 0.1),
        renaming_gain=agreement * 0.15,
    )


def _verdict(evidence: Evidence | None, limits: _Limits | None) -> Verdict:
    if evidence is None:
        return Verdict(_NO_LABELS_SCORE, "empty", "It labels no pixel.")
    if limits is None:
        return Verdict(0.0, "inconsistent", "The fold models learned too little to judge it.")
    scores = [evidence.missed_outlines / limits.missed_outlines]
    if evidence.variety:
        scores.append((1 - evidence.agreement) / (1 - limits.agreement))
        scores += [_when_moved(evidence, limits), _when_renamed(evidence, limits)]
    else:
        scores.append(evidence.deep_errors / limits.deep_errors)
    score = min(max(scores), evidence.errors / limits.errors)
    return Verdict(round(score, 3), *_explain(evidence, limits))


def _when_moved(evidence: Evidence, limits: _Limits) -> float:
    """Above 1 if the mask fits well, and far better, somewhere else."""
    return evidence.moved_fit / max(limits.moved_fit, 2 * abs(evidence.outline_fit))


def _when_renamed(evidence: Evidence, limits: _Limits) -> float:
    """Above 1 if the mask fits well, and far better, with its classes exchanged."""
    gain = evidence.renamed_agreement - evidence.agreement
    return min(gain / limits.renaming_gain, evidence.renamed_agreement / limits.agreement)


def _explain(evidence: Evidence, limits: _Limits) -> tuple[str, str]:
    differs = f"the model disagrees on {evidence.errors:.0%} of its pixels."
    if not evidence.variety:
        is_filled = evidence.commonest > 0 and evidence.errors > 0.9
        return "inverted" if is_filled else "empty", f"It holds one class only, and {differs}"
    if _when_moved(evidence, limits) > 1:
        return "misplaced", f"It fits the image when it is {evidence.move}."
    if _when_renamed(evidence, limits) > 1:
        is_inverted = evidence.agreement < limits.agreement / 3
        reason = "inverted" if is_inverted else "inconsistent"
        return reason, "It fits the image when its classes are exchanged."
    if evidence.agreement < limits.agreement and evidence.outline_fit < limits.moved_fit / 5:
        return "misplaced", f"It may be another image's mask: {differs}"
    return "inconsistent", f"It fits the image in part: {differs}"
