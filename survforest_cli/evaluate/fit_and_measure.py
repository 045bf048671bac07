"""Fit a model and measure its out-of-bag accuracy: what the `fit` command does with a study."""

from dataclasses import replace

import numpy as np

from survforest_cli.evaluate.permutation import leaned_on
from survforest_cli.evaluate.predictions import predict
from survforest_cli.evaluate.replicates import with_replicates
from survforest_cli.evaluate.results import Results, as_columns, measure
from survforest_cli.evaluate.selection import SUMMARY_METRICS, choices, select
from survforest_cli.features.cohort import Cohort, Inputs
from survforest_cli.features.study import Study
from survforest_cli.methods.settings import Settings
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Accuracy, Model, Training
from survforest_cli.model.uncertainty import measure_uncertainty
from survforest_cli.parallel import Workers
from survforest_cli.predict.normal import find_normal

SCORED_ROWS = 50_000  # at most, for the summary


def fit_and_measure(study: Study, asked: Settings, workers: Workers) -> Model:
    """The model, with its accuracy recorded for the summary."""
    reports: dict[int, Results] = {}
    candidates = study
    if asked.select:
        study, _, reports = select(study, asked, True, workers)
    model, codes = fit(study, asked, workers)
    held_out = not (reports or model.training.why_none_held_out)
    cohort = study.cohort
    inputs = model.inputs(cohort.values, codes, cohort.by_content[1])
    judged = Inputs(inputs.x) if model.training.why_none_held_out else inputs
    accuracy, uncertainty, normal, shares = workers.together(
        lambda: _accuracy(model, cohort, inputs, workers) if held_out else None,
        lambda: measure_uncertainty(model.fitted, cohort, judged, study.calendar, workers),
        lambda: find_normal(model, study, codes),
        lambda: leaned_on(model, cohort, codes, workers),
    )
    training = replace(model.training, accuracy=accuracy, leans_on=shares)
    if reports:
        training = _after_selection(training, reports, len(choices(study.features)))
    model = replace(model, training=training, normal=normal, uncertainty=uncertainty)
    return with_replicates(model, candidates, workers) if asked.replicates else model


def _accuracy(model: Model, cohort: Cohort, inputs: Inputs, workers: Workers) -> Accuracy | None:
    rows = cohort.some_subjects(SCORED_ROWS)
    inputs = inputs.take(rows)
    horizons = np.array(model.grid.default_horizons())
    predicted = predict(
        model, inputs, horizons, np.empty(0), workers, outcome=cohort.outcome.take(rows)
    )
    scored = np.flatnonzero(~np.isnan(predicted.ranking[:, 0]))
    outcome = cohort.outcome.take(rows[scored])
    if not outcome.weight.any():
        return None
    columns = as_columns(model.encoding.features, cohort.values[:, rows[scored]])
    return _as_accuracy(measure(outcome, columns, predicted.take(scored), workers, SUMMARY_METRICS))


def _after_selection(training: Training, reports: dict[int, Results], size: int) -> Training:
    """Even out of bag, the rows that chose the features would flatter them."""
    return replace(
        training,
        accuracy=_as_accuracy(reports[size]),
        selection={str(n): _as_accuracy(report).harrell_c for n, report in reports.items()},
        why_none_held_out="its features were selected on these rows",
    )


def _as_accuracy(results: Results) -> Accuracy:
    overall, *horizons = results.split("time").values()
    by_horizon = [{"time": at["auc"].time} | _stored(at) for at in horizons]
    return Accuracy(int(overall["rows"].value), _stored(overall)["harrell_c"], by_horizon)


def _stored(results: Results) -> dict[str, float | None]:
    """JSON has no NaN. Rounding hides the last bits, so the model file is the same anywhere."""
    return {f.metric: None if np.isnan(f.value) else round(f.value, 10) for f in results}
