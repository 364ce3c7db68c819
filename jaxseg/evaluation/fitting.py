"""Fitting anomaly scores and their thresholds on first use, and keeping them with the run.

No host waits for another here: each reads what is stored, or fits the same thing for itself.
"""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from tqdm import tqdm

from jaxseg import anomaly, data, sharding
from jaxseg.anomaly import Alarm, Evidence, Scorer, scores
from jaxseg.anomaly.heat import Gaussians
from jaxseg.config import DataConfig
from jaxseg.errors import UserError
from jaxseg.evaluation import banks
from jaxseg.evaluation.curves import Pool, Ranking
from jaxseg.evaluation.fit_data import find_training_data, spread
from jaxseg.evaluation.statistics import Labels, fit_statistics
from jaxseg.files import cache_folder
from jaxseg.inference import Prediction, Predictor
from jaxseg.runs import SideFiles

Arrays = dict[str, np.ndarray]

_THRESHOLD_ERROR = 1e-3

logger = logging.getLogger(__name__)


def attach(predictor: Predictor, fit_data: Any = None, scored: DataConfig | None = None) -> None:
    """Lets a loaded predictor give every score and threshold.

    They are fitted on `fit_data`: a path, a `DataConfig`, arrays, or by default the run's own.
    """
    fitter = _Fitter(predictor, fit_data, scored)
    predictor.scorer, predictor.alarm = fitter.scorer, fitter.alarm


class _Fitter:
    def __init__(self, predictor: Predictor, fit_data: Any, scored: DataConfig | None) -> None:
        assert predictor.side_files is not None
        self._predictor, self._files = predictor, predictor.side_files
        self._find_data = functools.partial(find_training_data, predictor.runs[0], fit_data, scored)
        self._lock = threading.RLock()
        self._kept: dict[str, Arrays] = {}
        self._calibrated: dict[str, Arrays] = {}
        self._latest: tuple[str, ...] = ()

    def scorer(self, names: str | Sequence[str]) -> Scorer:
        asked = anomaly.check_names(names)
        with self._lock:
            names = self._applicable() if scores.ALL in asked else ()
            names = tuple(dict.fromkeys(name for name in (*asked, *names) if name != scores.ALL))
            bank = self._bank if set(names) & set(scores.BANK_SCORES) else None
            statistics = self._statistics if set(names) & set(scores.NETWORK_SCORES) else None
            self._latest = names
        return Scorer(names, statistics, bank)

    def alarm(self, score: str, false_alarms: float) -> Alarm:
        anomaly.check_rate(false_alarms)

        def fit() -> Arrays:
            # The scores last asked for share the pass, and the compiled program that comes next.
            if score not in self._calibrated:
                together = self._latest if score in self._latest else (score,)
                self._calibrated |= self._known_scores(together)
            return self._calibrated[score]

        with self._lock:
            known = self._once(self._files, f"alarm-{score}", fit)
        [threshold] = Ranking(**known).exceeded_by(np.array([false_alarms]))
        return Alarm(score, float(threshold), false_alarms)

    def _applicable(self) -> tuple[str, ...]:
        has_bank = banks.suits(self._predictor.schema) and self._has_extractor
        has_features = bool(self._statistics.gaussians)
        left_out = scores.BANK_SCORES * (not has_bank) + scores.FEATURE_SCORES * (not has_features)
        return tuple(name for name in scores.NAMES if name not in left_out)

    @functools.cached_property
    def _has_extractor(self) -> bool:
        try:
            return self._extractor is not None
        except UserError as error:
            logger.warning("Leaving out %s. %s", " and ".join(scores.BANK_SCORES), error)
            return False

    @functools.cached_property
    def _extractor(self) -> Any:
        return self._on_devices(banks.load_extractor(self._predictor.schema))

    @functools.cached_property
    def _data(self) -> data.TrainingData:
        return self._find_data()

    @functools.cached_property
    def _bank(self) -> Any:
        extractor, files = self._extractor, SideFiles.of(self._predictor.runs[:1])
        arrays = self._once(files, "bank", lambda: banks.fit_bank(extractor, self._data.train))
        return self._on_devices(banks.bank_of(extractor, arrays))

    @functools.cached_property
    def _statistics(self) -> scores.Statistics:
        def fit() -> Arrays:
            chosen = spread(self._data.train)
            fitted = fit_statistics(self._seen(chosen), len(chosen))._asdict()
            for member, gaussians in enumerate(fitted.pop("gaussians")):
                fitted |= {f"{name}.{member}": it for name, it in gaussians._asdict().items()}
            return fitted

        arrays: dict[str, Any] = self._once(self._files, "statistics", fit)
        shared = {name: values for name, values in arrays.items() if "." not in name}
        gaussians = tuple(
            Gaussians(*(arrays[f"{name}.{member}"] for name in Gaussians._fields))
            for member in range((len(arrays) - len(shared)) // len(Gaussians._fields))
        )
        return self._on_devices(scores.Statistics(**shared, gaussians=gaussians))

    def _seen(self, chosen: Sequence[int]) -> Iterator[tuple[Evidence, Labels]]:
        predictor = self._predictor
        resize = predictor.settings.resolution(predictor.schema.resize)
        for index in tqdm(chosen, "fit statistics", disable=not sharding.is_leader()):
            example = self._data.train[index]
            assert example.mask is not None
            evidence, (height, width) = predictor.evidence(example)
            size = data.working_size(example.image.shape[:2], resize)
            labels = data.resize_mask(example.mask, size)[:height, :width]
            _, rows, columns, _ = evidence.logits.shape
            margins = (0, rows - height), (0, columns - width)
            yield evidence, np.pad(labels, margins, constant_values=data.IGNORE)

    def _known_scores(self, names: Sequence[str]) -> dict[str, Arrays]:
        """Each score's values on the known pixels of the validation images."""

        def rank(index: int, example: data.Example, prediction: Prediction) -> tuple[int, list]:
            assert example.mask is not None
            values = (np.sort(prediction.scores[name][example.mask >= 0]) for name in names)
            return index, [Ranking(it).thinned(_THRESHOLD_ERROR) for it in values]

        examples = self._data.validation
        chosen, pools = spread(examples), {name: Pool() for name in names}
        ranked = self._predictor.map(examples, rank, indices=chosen, scores=names)
        for _, rankings in sorted(
            tqdm(ranked, "calibrate", len(chosen), disable=not sharding.is_leader())
        ):
            for pool, ranking in zip(pools.values(), rankings, strict=True):
                pool.add(ranking)
        known = {name: pool.ranking().thinned(_THRESHOLD_ERROR) for name, pool in pools.items()}
        if not known[names[0]].pixels():
            raise UserError(
                f"{self._predictor.runs[0].path} has no labelled validation pixels to calibrate "
                "a threshold on. Pass --fit-data PATH, with a validation split."
            )
        return {name: {"scores": it.scores, "weights": it.counts()} for name, it in known.items()}

    def _once(self, files: SideFiles, kind: str, fit: Callable[[], Arrays]) -> Arrays:
        """A run folder that cannot be written to has its files in the user's cache."""
        if kind not in self._kept:
            cache = epath.Path(cache_folder()) / "fitted"
            places = (files, dataclasses.replace(files, folders=(cache,)))
            stored = places[0].read(kind) or places[1].read(kind)
            self._kept[kind] = stored.arrays if stored else fit()
            if not stored and sharding.is_leader():
                _store(places, kind, self._kept[kind])
        return self._kept[kind]

    def _on_devices(self, tree: Any) -> Any:
        return jax.device_put(tree, sharding.replicated(self._predictor.mesh))


def _store(places: Sequence[SideFiles], kind: str, arrays: Arrays) -> None:
    for place in places:
        try:
            logger.info("Stored %s.", place.write(kind, {}, arrays))
            return
        except OSError as error:
            logger.warning("Cannot write to %s: %s.", place.folders[0], error.strerror)
