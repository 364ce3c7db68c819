"""The evaluation and the report that end a training job."""

import logging

from flax import nnx

from jaxseg import anomaly, sharding
from jaxseg.config import Config, flatten
from jaxseg.data import TrainingData
from jaxseg.evaluation import Evaluation, fitting, measure
from jaxseg.evaluation.measuring import scores_for
from jaxseg.inference import load
from jaxseg.inference.views import views_of
from jaxseg.reports.training import write_report
from jaxseg.runs import Ensemble, Run
from jaxseg.runs.log import read_log

logger = logging.getLogger(__name__)


def check_conclusion(config: Config) -> None:
    """A mistyped name should stop a job before it trains, not after."""
    views_of(config.evaluate.tta)
    anomaly.check_names(config.evaluate.anomaly)


def conclude(
    run: Run | Ensemble,
    config: Config,
    data: TrainingData,
    own: nnx.Module | None,
    best_validation: Evaluation | None = None,
) -> None:
    """`best_validation` spares a second pass where it is the evaluation that is wanted."""
    splits = {"test": data.test, "validation": data.validation, "training": data.train}
    split, examples = next((name, it) for name, it in splits.items() if it is not None and len(it))
    predictor = load(run, tta=config.evaluate.tta, model=own)
    fitting.attach(predictor, data)
    if split == "validation" and len({member.trained_on() for member in predictor.runs}) > 1:
        logger.warning("The members set different images aside, so none is new to them all.")
        split = "training"
    scores = scores_for(config.evaluate.anomaly, has_anomalies=examples.has_anomalies)
    is_plain = split == "validation" and config.evaluate.tta == "none" and not scores
    evaluation = (is_plain and best_validation) or measure(predictor, examples, scores, label=split)
    if not sharding.is_leader():
        return
    if isinstance(run, Run):
        subject = f"The checkpoint of step {run.checkpoints.best().step}"
        settings = flatten(config)
    else:
        subject = f"The ensemble of {', '.join(run.members)}"
        settings = {"evaluate.tta": config.evaluate.tta}
    write_report(
        run.path / "report.html",
        description=f"{subject}, on the {split} images of {config.data.path or 'your data'}."
        + " These scenes are synthetic." * examples.names[0].startswith("synthetic_"),
        settings=settings,
        log=read_log(run.path),
        predictor=predictor,
        examples=examples,
        evaluation=evaluation,
    )
    run.write_results({"split": split} | evaluation.summary())
    logger.info("The report is %s.", run.path / "report.html")
