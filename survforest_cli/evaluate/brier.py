"""The Brier score: the mean squared gap between a predicted risk and what happened.

Rows whose status is unknown are made up for by censoring weights (Graf et al. 1999).
"""

import numpy as np

from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.types import Array
from survforest_cli.survival.censoring import CensoringWeights, KnownStatus
from survforest_cli.survival.time_grid import TimeGrid


def brier(known: KnownStatus, risk: Array) -> float:
    """The sum of weight * (case - risk)^2 over the rows; NaN past the end of follow-up."""
    return float((known.weight * np.square(known.case - risk)).sum()) if known.complete else np.nan


def null_brier(known: KnownStatus) -> float:
    """The score of giving everyone the Kaplan-Meier or Aalen-Johansen estimate."""
    return known.risk * (1 - known.risk)


def scaled_brier(known: KnownStatus, risk: Array) -> float:
    """1 - Brier / null Brier, or the index of prediction accuracy (IPA). 0 is no skill."""
    return 1 - brier(known, risk) / null_brier(known)


def integrated(weights: CensoringWeights, predicted: Predictions) -> tuple[float, float]:
    """The mean score from 0 to the last horizon, each holding until the next; plain and scaled."""
    last = predicted.horizons.max()
    count = int(np.searchsorted(predicted.times, last))
    if count == 0:
        return np.nan, np.nan
    widths = np.diff(predicted.times[:count], append=last)
    plain, null = (widths @ _over_time(weights, predicted, count) / last).tolist()
    return plain, 1 - plain / null if null > 1e-12 else np.nan


def prediction_error(weights: CensoringWeights, predicted: Predictions, grid: TimeGrid) -> float:
    """The score in each period but the last, weighted by the training data's P(T = t).

    This is the integrated prediction error of Schmid et al. (2020).
    """
    times = predicted.times
    closed = times if grid.binned or times.size == 1 else times[times < grid.times[-1]]
    scores = _over_time(weights, predicted, closed.size)[:, 0]
    chance = np.diff(grid.life_table.risk[grid.steps_at(closed)], prepend=0)
    weight = np.where(np.isnan(scores), 0, chance)
    return float(np.nan_to_num(scores) @ weight / weight.sum()) if weight.any() else np.nan


def _over_time(weights: CensoringWeights, predicted: Predictions, count: int) -> Array:
    """(count, 2): the score and the null score at each of the first times."""
    statuses, risks = map(weights.known_at, predicted.times[:count]), predicted.risk_over_time
    assert risks is not None
    return np.array([(brier(k, risks[:, at]), null_brier(k)) for at, k in enumerate(statuses)])
