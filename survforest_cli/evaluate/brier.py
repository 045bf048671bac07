"""The Brier score: the mean squared gap between a predicted risk and what happened.

Rows whose status is unknown are made up for by censoring weights (Graf et al. 1999).
"""

import numpy as np

from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.ranks import Followed, sum_squared_errors
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.survival.censoring import KnownStatus, StratifiedWeights, Stratum
from survforest_cli.survival.time_grid import TimeGrid


def brier(known: KnownStatus, risk: Array) -> float:
    """The sum of weight * (case - risk)^2 over the rows; NaN past the end of follow-up."""
    return float((known.weight * np.square(known.case - risk)).sum()) if known.complete else np.nan


def null_brier(known: KnownStatus) -> float:
    """The score of giving everyone the Kaplan-Meier or Aalen-Johansen estimate."""
    return known.risk * (1 - known.risk)


def over_time(weights: StratifiedWeights, predicted: Predictions, count: int) -> Array:
    """(count, 2): the score and the null score at each of the first times."""
    assert predicted.curves is not None
    shares = weights.shares(predicted.times) * (np.arange(predicted.times.size) < count)
    score, risk = total = np.zeros((2, predicted.times.size))
    for stratum, share in zip(weights.strata, shares, strict=True):
        if share.any():
            total += share * _in_stratum(stratum, predicted.times, predicted.curves, share)
    return np.c_[score, risk * (1 - risk)][:count]


def _in_stratum(stratum: Stratum, times: Array, curves: Array, share: Array) -> Array:
    """(2, times): its score and its observed risk, wherever it has a share."""
    weights, outcome = stratum.weights, stratum.weights.outcome
    steps = weights.steps_at(times)
    first_time = np.searchsorted(steps, np.arange(weights.times.size + 1))  # by step
    rows = Followed(
        row=stratum.rows,
        entered=first_time[weights.entry],
        ended=first_time[weights.step],
        case=(outcome.status == EVENT).astype(float),
        weight=outcome.weight.astype(float),
        failure_weight=weights.failure_weight,
    )
    at_risk, score = np.zeros((2, times.size))
    sum_squared_errors(rows, curves, at_risk, score)
    followed = weights.followed_past(times)
    score += at_risk * weights.table.survival[steps] / np.where(followed, followed, np.inf)
    for at in np.flatnonzero(
        (followed == 0) & (share > 0)
    ):  # the end of follow-up has its own rules
        score[at] = brier(weights.known_at(times[at]), curves[stratum.rows, at].astype(float))
    return np.array([score, weights.table.risk[steps]])


def integrated(weights: StratifiedWeights, predicted: Predictions) -> tuple[float, float]:
    """The mean from 0 to the last horizon, each score holding until the next; and scaled."""
    last = predicted.horizons.max()
    count = int(np.searchsorted(predicted.times, last))
    if count == 0:
        return np.nan, np.nan
    widths = np.diff(predicted.times[:count], append=last)
    plain, null = (widths @ over_time(weights, predicted, count) / last).tolist()
    return plain, 1 - plain / null if null > 1e-12 else np.nan


def prediction_error(weights: StratifiedWeights, predicted: Predictions, grid: TimeGrid) -> float:
    """The score in each period but the last, weighted by the training data's P(T = t).

    This is the integrated prediction error of Schmid et al. (2020).
    """
    times = predicted.times
    closed = times if grid.binned or times.size == 1 else times[times < grid.times[-1]]
    scores = over_time(weights, predicted, closed.size)[:, 0]
    chance = np.diff(grid.life_table.risk[grid.steps_at(closed)], prepend=0)
    weight = np.where(np.isnan(scores), 0, chance)
    return float(np.nan_to_num(scores) @ weight / weight.sum()) if weight.any() else np.nan
