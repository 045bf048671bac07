"""From a table to a model that knows its out-of-bag accuracy."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from survforest_cli.analysis import metrics
from survforest_cli.analysis.concordance import Pairs, ranks
from survforest_cli.analysis.tournament import tournament
from survforest_cli.data.censoring import FollowUp, from_baseline
from survforest_cli.data.cohort import Cohort
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.study import Study
from survforest_cli.kernels.chance import mix
from survforest_cli.kernels.types import Array
from survforest_cli.model.fitting import Fit, fit, why_none_held_out
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, predict_risks, prepare
from survforest_cli.model.settings import Settings
from survforest_cli.parallel import Workers

MOST_ROWS = 100_000  # that are scored for the summary


def train(study: Study, settings: Settings, workers: Workers) -> Model:
    fitted = fit(study.cohort, study.features, study.roles, settings, workers)
    size = study.cohort.outcome.effective_size if study.roles.weights else None
    training = dataclasses.replace(
        fitted.model.training,
        left_out=study.left_out,
        accuracy=_accuracy(fitted, study.cohort, workers),
        effective_size=size and round(size, 1),
        columns=study.columns,
        copies_grouped=study.copies_grouped,
    )
    return dataclasses.replace(fitted.model, training=training, na=study.na)


def _accuracy(fitted: Fit, cohort: Cohort, workers: Workers) -> dict[str, Any] | None:
    model, (codes, subject, rows, _) = fitted
    if why_none_held_out(model.settings):
        return None
    # Subjects with many rows tend to have low numbers, so the numbers are scrambled first.
    rows = rows[mix(subject[rows].astype(np.uint64)) % np.uint64(rows.size) < MOST_ROWS]
    times = np.array(model.timeline.default_horizons())
    values = cohort.values[:, rows] if model.settings.method == "cox" else cohort.values
    inputs = Inputs(prepare(model, values, codes.take(rows, axis=0)), subject[rows])
    (risk, score), wins = workers.together(
        lambda: predict_risks(model, inputs, times, workers),
        lambda: tournament(model, inputs, times),
    )
    scored = ~np.isnan(score)
    if not cohort.outcome.weight[rows[scored]].any():
        return None
    outcome = cohort.outcome.take(rows[scored])
    order = (np.c_[score, risk] if wins is None else wins)[scored]
    harrell_c, horizons = workers.together(
        lambda: Pairs(FollowUp(outcome)).harrell_and_uno(ranks(order[:, 0]))[0],
        lambda: list(_at_horizons(outcome, times, risk[scored], order[:, 1:])),
    )
    return {"rows": len(outcome), "harrell_c": _stored(harrell_c), "horizons": horizons}


def _at_horizons(
    outcome: Outcome, times: Array, risk: Array, order: Array
) -> Iterator[dict[str, float | None]]:
    first, baseline = from_baseline(outcome)
    follow_up = FollowUp(baseline)
    for at, time in enumerate(times.tolist()):
        known = follow_up.known_at(time)
        scores = metrics.at_horizon(known, risk[first, at], ranks(order[first, at]))
        yield {"time": time} | {name: _stored(value) for name, value in scores.items()}


def _stored(value: float) -> float | None:
    return None if np.isnan(value) else round(value, 10)
