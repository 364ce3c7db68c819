"""Variants times seeds: train each, then compare them by mean and spread."""

import logging
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from flax import nnx

from jaxseg import sharding
from jaxseg.config import Config, override
from jaxseg.config.loading import checked
from jaxseg.errors import UserError
from jaxseg.reports.sweep import write_comparison
from jaxseg.training.job import Job, open_job
from jaxseg.training.monitor import Diverged

logger = logging.getLogger(__name__)


def sweep(
    variants: Mapping[str, Config],
    workdir: epath.PathLike,
    *,
    seeds: int = 3,
    source: Any = None,
    model: nnx.Module | None = None,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Trains each variant into `workdir/<variant>/seed<N>`. Run again, it resumes.

    Returns, for each variant and figure, its `values` by seed, their `mean` and their `spread`:
    the sample standard deviation, or None for one seed. `source` and `model` are as in `train`.
    """
    if seeds < 1:
        raise UserError(f"--seeds must be at least 1, not {seeds}.")
    configs, folder = checked(variants), epath.Path(os.fspath(workdir))
    configs = {"base": configs} if isinstance(configs, Config) else configs
    figures: dict[str, list[dict[str, float]]] = {name: [] for name in configs}
    with open_job(folder, source, model) as job:
        # Seeds outside, so that the variants can be compared early.
        for offset in range(seeds):
            for name, config in configs.items():
                seed = config.seed + offset
                logger.info("Variant %s, seed %d.", name, seed)
                seeded = override(config, {"seed": seed})
                figures[name].append(_train(job, seeded, folder / name / f"seed{seed}"))
            table = {name: _summarise(runs) for name, runs in figures.items()}
            if sharding.is_leader():
                first_runs = {name: f"{name}/seed{it.seed}" for name, it in configs.items()}
                write_comparison(folder, table, first_runs)
    logger.info("The comparison is %s.", folder / "report.html")
    return table


def _train(job: Job, config: Config, path: epath.Path) -> dict[str, float]:
    """A run's figures. A variant that diverges is a finding, and must not block the others."""
    try:
        run = job.train(config, path)
    except Diverged:
        logger.warning("%s diverged, so the table leaves it out.", path)
        return {}
    if not sharding.on_leader(run.has_results):
        job.conclude(run)
    results = sharding.on_leader(run.results)
    figures = {name: results[name] for name in ("miou", "pixel_accuracy")}
    for score, found in results["anomaly"].items():
        figures |= {f"{score}_{name}": found[name] for name in ("auroc", "aupr", "fpr95")}
    return {name: value for name, value in figures.items() if value is not None}


def _summarise(runs: Sequence[dict[str, float]]) -> dict[str, dict[str, Any]]:
    names = dict.fromkeys(name for run in runs for name in run)
    columns = {name: [run[name] for run in runs if name in run] for name in names}
    return {
        name: {
            "mean": statistics.fmean(values),
            "spread": statistics.stdev(values) if len(values) > 1 else None,
            "values": values,
        }
        for name, values in columns.items()
    }
