"""From a table to a model that knows its out-of-bag accuracy."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from survforest_cli.analysis import metrics
from survforest_cli.analysis.concordance import Pairs, ranks
from survforest_cli.data.censoring import FollowUp, from_baseline
from survforest_cli.data.cohort import Cohort
from survforest_cli.data.features import Feature
from survforest_cli.data.options import FeatureRoles, OutcomeRoles
from survforest_cli.data.outcome import Outcome, locate, read_outcome, role_columns
from survforest_cli.data.selection import select_features
from survforest_cli.data.table import Table
from survforest_cli.kernels.chance import mix
from survforest_cli.kernels.types import Array
from survforest_cli.model.fitting import Fit, fit, why_none_held_out
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, predict_risks, prepare
from survforest_cli.model.settings import Settings
from survforest_cli.parallel import Workers

MOST_ROWS = 100_000  # that are scored for the summary


@dataclasses.dataclass(frozen=True)
class Study:
    """A table that has been understood, so that its text can be freed."""

    cohort: Cohort
    roles: OutcomeRoles
    features: tuple[Feature, ...]
    left_out: dict[str, str]


def read_study(table: Table, roles: OutcomeRoles, choice: FeatureRoles, workers: Workers) -> Study:
    outcome, roles = read_outcome(table, locate(table.header, roles))
    found = select_features(table, choice, role_columns(roles), outcome, workers)
    return Study(Cohort(found.values, outcome), roles, found.features, found.left_out)


def train(study: Study, settings: Settings, workers: Workers) -> Model:
    fitted = fit(study.cohort, study.features, study.roles, settings, workers)
    accuracy = _accuracy(fitted, study.cohort, workers)
    training = dataclasses.replace(
        fitted.model.training, left_out=study.left_out, accuracy=accuracy
    )
    return dataclasses.replace(fitted.model, training=training)


def _accuracy(fitted: Fit, cohort: Cohort, workers: Workers) -> dict[str, Any] | None:
    model, (codes, subject, rows, _) = fitted
    if why_none_held_out(model.settings):
        return None
    # Subjects with many rows tend to have low numbers, so the numbers are scrambled first.
    rows = rows[mix(subject[rows].astype(np.uint64)) % np.uint64(rows.size) < MOST_ROWS]
    times = np.array(model.timeline.default_horizons(model.discrete))
    values = cohort.values[:, rows] if model.settings.method == "cox" else cohort.values
    inputs = Inputs(prepare(model, values, codes.take(rows, axis=0)), subject[rows])
    risk, score = predict_risks(model, inputs, times, workers)
    scored = ~np.isnan(score)
    if not cohort.outcome.weight[rows[scored]].any():
        return None
    outcome = cohort.outcome.take(rows[scored])
    harrell_c, horizons = workers.together(
        lambda: Pairs(FollowUp(outcome)).harrell_and_uno(ranks(score[scored]))[0],
        lambda: list(_at_horizons(outcome, times, risk[scored])),
    )
    return {"rows": len(outcome), "harrell_c": _stored(harrell_c), "horizons": horizons}


def _at_horizons(outcome: Outcome, times: Array, risk: Array) -> Iterator[dict[str, float | None]]:
    first, baseline = from_baseline(outcome)
    follow_up = FollowUp(baseline)
    for time, column in zip(times.tolist(), risk[first].T, strict=True):
        scores = metrics.at_horizon(follow_up.known_at(time), column, ranks(column))
        yield {"time": time} | {name: _stored(value) for name, value in scores.items()}


def _stored(value: float) -> float | None:
    return None if np.isnan(value) else round(value, 10)
