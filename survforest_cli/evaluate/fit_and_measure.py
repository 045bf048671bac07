"""Fit a model and measure its out-of-bag accuracy: what the `fit` command does with a study."""

from dataclasses import replace

import numpy as np

from survforest_cli.evaluate.evaluation import predict
from survforest_cli.evaluate.report import Estimate, measure
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.study import Study
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import Array
from survforest_cli.methods.settings import Settings
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Accuracy, Model
from survforest_cli.parallel import Workers

MOST_ROWS = 50_000  # that are scored for the summary
METRICS = ("harrell_c", "auc", "brier", "scaled_brier")


def fit_and_measure(study: Study, asked: Settings, workers: Workers) -> Model:
    """The model, with its accuracy recorded for the summary."""
    model, codes = fit(study, asked, workers)
    if model.training.why_none_held_out:
        return model
    training = replace(model.training, accuracy=_accuracy(model, study.cohort, codes, workers))
    return replace(model, training=training)


def _accuracy(model: Model, cohort: Cohort, codes: Array, workers: Workers) -> Accuracy | None:
    rows, subject = cohort.by_content
    # Keep about MOST_ROWS rows, in whole subjects. Those with many rows tend to have low numbers,
    # so the numbers are scrambled first.
    rows = rows[mix(subject[rows].astype(np.uint64)) % np.uint64(rows.size) < MOST_ROWS]
    inputs = model.inputs(cohort.values, codes, subject).take(rows)
    horizons = np.array(model.grid.default_horizons())
    predicted = predict(model, inputs, horizons, np.empty(0), workers)
    scored = np.flatnonzero(~np.isnan(predicted.ranking[:, 0]))
    outcome = cohort.outcome.take(rows[scored])
    if not outcome.weight.any():
        return None
    report = measure(outcome, predicted.take(scored), workers, names=METRICS)
    by_horizon = [{"time": at.time} | _stored(at.metrics) for at in report.horizons]
    return Accuracy(report.rows, _stored(report.metrics)["harrell_c"], by_horizon)


def _stored(metrics: dict[str, Estimate]) -> dict[str, float | None]:
    """JSON has no NaN. Rounding hides the last bits, so the model file is the same anywhere."""
    return {k: None if np.isnan(e.value) else round(e.value, 10) for k, e in metrics.items()}
