"""`jaxseg clean` from start to end: search, train on the rest, pseudo-label, write."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash
from etils import epath
from flax import nnx

from jaxseg import sharding
from jaxseg.config import Config, flatten, override
from jaxseg.config.loading import checked
from jaxseg.data import Split, TrainingData, folds, prepare_training, scenes
from jaxseg.data.catalogue import Item
from jaxseg.data.splits import ItemSplit
from jaxseg.errors import UserError
from jaxseg.files import absolute
from jaxseg.inference import Predictor, load
from jaxseg.ops.runtime import start_runtime
from jaxseg.runs.lock import exclusive
from jaxseg.training import defaults, train
from jaxseg.workflows.cleaning import budget
from jaxseg.workflows.cleaning.flags import FLAGGED, read_flags
from jaxseg.workflows.cleaning.output import Output, check_replaceable
from jaxseg.workflows.cleaning.search import REVIEW, examine, publish
from jaxseg.workflows.cleaning.subsets import Member, members_of, part_of
from jaxseg.workflows.cleaning.verdicts import Verdict

logger = logging.getLogger(__name__)

_USUAL_FOLDS = 3
_TEACHER_BUDGETS = 2


@dataclass(frozen=True)
class Cleaning:
    images: int
    """How many labelled images were looked at: those of the training and validation splits."""
    flagged: list[dict[str, Any]]
    """The entries of flagged.json."""
    data: str | None = None
    """The new data set, unless only the list was asked for."""
    pseudo_labelled: int = 0


def clean(
    data: epath.PathLike | None,
    out: epath.PathLike,
    *,
    config: Config | Mapping[str, Config] | None = None,
    threshold: float = 1.0,
    confidence: float = 0.8,
    flag_only: bool = False,
    model: nnx.Module | None = None,
) -> Cleaning:
    """Finds bad masks, and writes the data set to `out/data` with a model's masks in their place.

    If `out/flagged.json` exists, it goes on from that list, as the user has edited it.

    Args:
        data: The data set, which is only read. None takes `config.data.path`.
        out: The folder for the list, the review page, the runs and the new data set.
        config: How to read and train. An ensemble pseudo-labels; its first model searches.
        threshold: Masks that score above it are flagged, so a lower one flags more.
        confidence: A pseudo-label with a lower probability is ignored.
        flag_only: Stop once the list and the review page are written.
        model: A network with a module of your own, as in `train`.
    """
    if not (threshold > 0 and 0 <= confidence < 1):
        raise UserError("--threshold must be above 0, and --confidence from 0 to below 1.")
    given = checked(config or Config(), {} if data is None else {"data.path": os.fspath(data)})
    configs = {"": given} if isinstance(given, Config) else given
    out = epath.Path(os.fspath(out))
    _check_apart(next(iter(configs.values())).data.path, out)
    start_runtime()
    with contextlib.ExitStack() as held:
        job = _Job(configs, out, model)
        sharding.on_leader(lambda: held.enter_context(exclusive(out)))
        if not flag_only:
            sharding.on_leader(lambda: check_replaceable(out / "data"))
        if sharding.on_leader((out / FLAGGED).exists):
            logger.info("Going on from %s. Delete it to search again.", out / FLAGGED)
        else:
            job.search(threshold)
        flagged = read_flags(out, job.members)
        found = Cleaning(len(job.members), list(flagged.values()))
        if flag_only:
            return found
        count = job.relabel(set(flagged), confidence)
        return dataclasses.replace(found, data=str(out / "data"), pseudo_labelled=count)


def _check_apart(data: str | None, out: epath.Path) -> None:
    if data is None or data == scenes.PATH:
        raise UserError("There is no data to clean. Pass --data PATH.")
    source, target = (absolute(os.path.expanduser(path)) for path in (data, out))
    if target.is_relative_to(source) or source.is_relative_to(target / "data"):
        raise UserError(f"--out {out} overlaps the data, {data}. Choose a folder beside it.")


class _Job:
    """The data, read once, and the models that are trained on parts of it."""

    def __init__(self, configs: dict[str, Config], out: epath.Path, own: nnx.Module | None) -> None:
        self._out, self._own, self._accelerated = out, own, sharding.on_accelerator()
        configs = {name: budget.suited(it, self._accelerated) for name, it in configs.items()}
        first = next(iter(configs.values()))
        self._whole = prepare_training(
            dataclasses.replace(first.data, validation_share=0),
            longest_side=defaults.longest_side(first, self._accelerated),
            share=sharding.host_share(),
            gather=sharding.gather_bytes,
        )
        self.members = members_of(self._whole, first.data)
        if own is None and not self._accelerated:
            classes = len(self._whole.schema.classes)
            configs = {name: budget.with_light_model(it, classes) for name, it in configs.items()}
        self._configs, self._first = configs, next(iter(configs.values()))

    def search(self, threshold: float) -> None:
        judges = self._fold_models()
        verdicts = self._examine(judges)
        suspects = {place for place, verdict in enumerate(verdicts) if verdict.score > threshold}
        cleared = [member for place, member in enumerate(self.members) if place not in suspects]
        if suspects and (good := [member for member in cleared if member.split == "train"]):
            # A fold model learns from bad masks too, and fails outright on some good images.
            logger.info("A second opinion on %d suspects.", len(suspects))
            second = self._teach("second", {"": self._first}, good)
            opinions = self._examine([second] * len(judges))
            for place in suspects:
                score = min(verdicts[place].score, opinions[place].score)
                judges[place], verdicts[place] = second, opinions[place]._replace(score=score)
        sharding.on_leader(lambda: publish(self.members, judges, verdicts, self._out, threshold))
        logger.info("The review page is %s.", self._out / REVIEW)

    def _examine(self, judges: Sequence[Predictor]) -> list[Verdict]:
        return [Verdict(*it) for it in sharding.on_leader(lambda: examine(self.members, judges))]

    def _fold_models(self) -> list[Predictor]:
        """For each member, a model that did not train on it."""
        trained = [member for member in self.members if member.split == "train"]
        groups, seed = [member.group for member in trained], self._first.data.split_seed
        count = self._first.data.folds or max(min(_USUAL_FOLDS, len(set(groups))), 2)
        dealt = folds.deal(groups, count, seed)
        config = budget.with_steps(self._first, len(trained), accelerated=self._accelerated)
        predictors = []
        for fold in range(count):
            logger.info("Fold %d of %d.", fold + 1, count)
            others = [member for member, its in zip(trained, dealt, strict=True) if its != fold]
            predictors.append(
                self._train(f"fold{fold}", {"": config}, part_of(self._whole, others))
            )
        # No model saw a validation image, so any of them can judge it.
        dealt += [place % count for place in range(len(self.members) - len(trained))]
        return [predictors[fold] for fold in dealt]

    def relabel(self, flagged: set[int], confidence: float) -> int:
        """Writes the new data set. Returns the number of pseudo-labelled images."""
        kept, validation, doubtful = self._sort(flagged)
        items = [member.item for member in doubtful] + _items(self._whole.unlabelled)
        teacher = self._teach("teacher", self._configs, kept, validation) if items else None

        def write() -> int:
            output = Output(self._out / "data", self._first.data, self._whole.schema)
            output.start()
            output.keep("train", [member.item for member in kept])
            output.keep("val", [member.item for member in validation])
            output.keep("test", _items(self._whole.test))
            output.note_groups({"train": kept})
            count = output.pseudo_label(items, teacher, confidence) if teacher else 0
            output.finish()
            return count

        return sharding.on_leader(write)

    def _sort(self, flagged: set[int]) -> tuple[list[Member], list[Member], list[Member]]:
        """Those to train on, those to validate on, and those to pseudo-label.

        A flagged validation image is in none: it would carry validation data into training.
        """
        good = [it for place, it in enumerate(self.members) if place not in flagged]
        kept, validation = ([it for it in good if it.split == s] for s in ("train", "validation"))
        if not kept:
            raise UserError(f"{self._out / FLAGGED} lists every training image. Remove some.")
        aside, config = set[str](), self._first.data
        if not validation:
            groups = [it.group for it in kept if not folds.is_pseudo_labelled(it.item)]
            places = folds.set_aside(groups, config.validation_share, config.split_seed)
            aside = {groups[place] for place in places}
            validation = [member for member in kept if member.group in aside]
        bad = [self.members[place] for place in sorted(flagged)]
        kept, bad = (
            [it for it in members if it.split == "train" and it.group not in aside]
            for members in (kept, bad)
        )
        return kept, validation, bad

    def _teach(
        self,
        role: str,
        configs: dict[str, Config],
        kept: Sequence[Member],
        validation: Sequence[Member] = (),
    ) -> Predictor:
        logger.info("Training on the %d good images.", len(kept))
        configs = {
            name: budget.with_steps(
                config, len(kept), accelerated=self._accelerated, times=_TEACHER_BUDGETS
            )
            for name, config in configs.items()
        }
        return self._train(role, configs, part_of(self._whole, kept, validation))

    def _train(self, name: str, configs: dict[str, Config], part: TrainingData) -> Predictor:
        """A run's folder is named by what it trains on and how, so only its like resumes it."""
        configs = {key: override(config, {"data.path": None}) for key, config in configs.items()}
        recipe = ascii([part.fingerprint, [flatten(config) for config in configs.values()]])
        folder = self._out / "runs" / f"{name}-{xxhash.xxh32_hexdigest(recipe.encode())}"
        run = train(configs.get("", configs), folder, source=part, model=self._own, report=False)
        return load(run, tta=self._first.evaluate.tta, model=self._own)


def _items(split: Split | None) -> list[Item]:
    return split.items if isinstance(split, ItemSplit) else []
