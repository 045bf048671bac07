"""Fit a model and measure its out-of-bag accuracy: what the `fit` command does with a study."""

from dataclasses import replace

import numpy as np

from survforest_cli.evaluate.evaluation import predict
from survforest_cli.evaluate.report import Estimate, Report, measure
from survforest_cli.evaluate.selection import METRICS, select
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.drift import DECILES, Normal, count_features, count_risks
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.study import Study
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.methods.settings import Settings
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Accuracy, Model, Training
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import DECIMALS
from survforest_cli.predict.outputs import Outputs

MOST_ROWS = 50_000  # that are scored for the summary
NORMAL_ROWS, RISK_ROWS = 10_000, 800  # of each population that drift is measured from


def fit_and_measure(study: Study, asked: Settings, workers: Workers) -> Model:
    """The model, with its accuracy recorded for the summary."""
    reports: dict[int, Report] = {}
    if asked.select:
        study, _, reports = select(study, asked, True, workers)
    model, codes = fit(study, asked, workers)
    model = replace(model, normal=_normal(model, study, codes, workers))
    if reports:
        return replace(
            model, training=_after_selection(model.training, reports, len(study.features))
        )
    if model.training.why_none_held_out:
        return model
    training = replace(model.training, accuracy=_accuracy(model, study.cohort, codes, workers))
    return replace(model, training=training)


def _accuracy(model: Model, cohort: Cohort, codes: Array, workers: Workers) -> Accuracy | None:
    rows, subject = cohort.some_subjects(MOST_ROWS), cohort.by_content[1]
    inputs = model.inputs(cohort.values, codes, subject).take(rows)
    horizons = np.array(model.grid.default_horizons())
    predicted = predict(model, inputs, horizons, np.empty(0), workers)
    scored = np.flatnonzero(~np.isnan(predicted.ranking[:, 0]))
    outcome = cohort.outcome.take(rows[scored])
    if not outcome.weight.any():
        return None
    return _as_accuracy(measure(outcome, predicted.take(scored), workers, names=METRICS))


def _after_selection(training: Training, reports: dict[int, Report], size: int) -> Training:
    """Even out of bag, the rows that chose the features would flatter them."""
    return replace(
        training,
        accuracy=_as_accuracy(reports[size]),
        selection={str(n): _as_accuracy(report).harrell_c for n, report in reports.items()},
        why_none_held_out="its features were selected on these rows",
    )


def _as_accuracy(report: Report) -> Accuracy:
    by_horizon = [{"time": at.time} | _stored(at.metrics) for at in report.horizons]
    return Accuracy(report.rows, _stored(report.metrics)["harrell_c"], by_horizon)


def _normal(model: Model, study: Study, codes: Array, workers: Workers) -> Normal:
    """All the rows are normal, and so are the censored, since nightly scores are for such rows.

    Their risks are normal both as the model gives them, and out of bag as new rows would have.
    """
    cohort, encoding, (order, subject) = study.cohort, model.encoding, study.cohort.by_content
    picks = [order[:NORMAL_ROWS], order[cohort.outcome.status[order] == CENSORED][:NORMAL_ROWS]]
    populations = [(cohort.values[:, rows], codes[rows]) for rows in picks]
    for values in study.also_normal:
        values = values[:, np.argsort(hash_numbers(values))[:: 1 + values.shape[1] // NORMAL_ROWS]]
        populations.append((values, encoding.codes(values)))
    few = [np.arange(0, len(x), 1 + len(x) // RISK_ROWS) for _, x in populations]
    inputs = [
        model.inputs(v[:, rows], c[rows]) for (v, c), rows in zip(populations, few, strict=True)
    ]
    if not model.training.why_none_held_out:
        inputs += [inputs[at]._replace(subject=subject[picks[at][few[at]]]) for at in (0, 1)]
    outputs = Outputs(model, "score", (), workers, with_level=True)
    levels = workers.each(lambda rows: outputs.predict(rows).level.round(DECIMALS), inputs)
    edges = np.unique(np.quantile(levels[0], DECILES, method="lower"))
    features = np.array([count_features(encoding, *rows) for rows in populations], np.uint16)
    return Normal(
        features, np.array([count_risks(edges, risk) for risk in levels], np.uint16), edges
    )


def _stored(metrics: dict[str, Estimate]) -> dict[str, float | None]:
    """JSON has no NaN. Rounding hides the last bits, so the model file is the same anywhere."""
    return {k: None if np.isnan(e.value) else round(e.value, 10) for k, e in metrics.items()}
