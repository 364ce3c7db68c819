"""Judging every mask by a model that did not train on it, and showing the result."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from etils import epath
from tqdm.auto import tqdm

from jaxseg.data import Example
from jaxseg.inference import Prediction, Predictor
from jaxseg.reports import cleaning as review
from jaxseg.workflows.cleaning.evidence import Evidence, weigh
from jaxseg.workflows.cleaning.flags import write_flags
from jaxseg.workflows.cleaning.subsets import Member, Subset
from jaxseg.workflows.cleaning.verdicts import Verdict, judge

REVIEW = "review.html"

_MOST_SHOWN = 200
_NEAR_MISSES = 6

Result = TypeVar("Result")


def examine(members: Sequence[Member], judges: Sequence[Predictor]) -> list[Verdict]:
    """`judges` has a predictor for each member."""
    evidence = _predict(members, judges, range(len(members)), _weigh)
    return judge([evidence[place] for place in range(len(members))])


def publish(
    members: Sequence[Member],
    judges: Sequence[Predictor],
    verdicts: Sequence[Verdict],
    out: epath.Path,
    threshold: float,
) -> None:
    """Writes the list of flagged masks and the review page."""
    entries: list[dict[str, Any]] = [
        {"image": member.item.name, "reason": verdict.reason, "score": verdict.score}
        | {"detail": verdict.detail, "split": member.split, "mask": member.item.label_file}
        for member, verdict in zip(members, verdicts, strict=True)
    ]
    ranked = sorted(range(len(members)), key=lambda place: -verdicts[place].score)
    count = sum(verdict.score > threshold for verdict in verdicts)
    # In a long list, those nearest the line are the ones that need a second look.
    shown = ranked[max(count - _MOST_SHOWN, 0) : count + _NEAR_MISSES]
    schema = judges[0].schema
    panels = _predict(members, judges, shown, functools.partial(review.panels, schema=schema))
    rows = [entries[place] | {"panels": panels.get(place)} for place in ranked]
    review.write_review(out / REVIEW, rows, threshold=threshold, schema=schema)
    write_flags(out, members, [entries[place] for place in ranked[:count]])


def _predict(
    members: Sequence[Member],
    judges: Sequence[Predictor],
    places: Sequence[int],
    use: Callable[[Example, Prediction], Result],
) -> dict[int, Result]:
    results = (
        result
        for predictor in dict.fromkeys(judges)
        for result in predictor.map(
            Subset(members),
            lambda place, example, prediction: (place, use(example, prediction)),
            indices=[place for place in places if judges[place] is predictor],
            probabilities=True,
        )
    )
    return dict(tqdm(results, "Comparing", len(places), leave=False, delay=1, disable=None))


def _weigh(example: Example, prediction: Prediction) -> Evidence | None:
    assert example.mask is not None and prediction.probabilities is not None
    return weigh(example.mask, prediction.probabilities)
