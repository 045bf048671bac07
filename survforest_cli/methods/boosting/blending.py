"""Weigh the forest and the two boosters by their held-out predictions.

The likelihood would be unfair to the forest. Its hazard is noisy from one period to the next,
which a curve averages away, and it lacks the row's own event, which the sample's hazard has.
So the residuals are made orthogonal to each prediction after smoothing that over time.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure, spent
from survforest_cli.kernels.types import Array

BANDWIDTH = 0.15  # as a share of the periods
FAIR_EVENTS = 5000  # with this many the unfairness fades, and half of the smoothing is undone
NEWTON_STEPS, BALANCING_STEPS = 10, 4
STEADYING = 5.0  # events, as expected, that are added to each period
EVIDENCE = 1.0  # the chi-square that a correction must exceed; the penalty tames a weak one
# The weights are the shift, the forest's power less 1, and the two boosters' scales.
LOWEST, HIGHEST = np.array([-5.0, -1, 0, 0]), np.array([5.0, 0, 3, 3])
# The fresh booster should take its weight from the forest, so that their sum stays near 1.
PENALTY = np.diag([100.0, 0, 20, 10]) + 60 * np.outer([0, 1, 1, 0], [0, 1, 1, 0])


class Blend(NamedTuple):
    """The log ratio is shift + power * forest + fresh * that booster + residual * that one."""

    shift: float
    power: float
    fresh: float
    residual: float
    helps: bool


def blend(exposure: Exposure, forest: Array, fresh: Array, residual: Array) -> Blend:
    """A penalised Poisson regression on three (rows, periods) of log ratios, from the forest on.

    The exposure is the forest's.
    """
    periods, failed = forest.shape[1], np.flatnonzero(exposure.events)
    terms = np.array([np.ones_like(forest), forest, fresh, residual], "f4")
    apart = np.subtract.outer(np.arange(periods), np.arange(periods)) / (BANDWIDTH * periods)
    nearness = np.exp(-(apart**2) / 2)
    smooth = terms @ (nearness / nearness.sum(0)).astype("f4")
    smooth += (terms - smooth) * np.float32(failed.size / (failed.size + FAIR_EVENTS))
    terms, smooth = terms.reshape(4, -1), smooth.reshape(4, -1)
    survived, events = exposure.survived[:, :periods].ravel(), exposure.events[failed]
    last, weights, scores = failed * periods + exposure.period[failed], np.zeros(4), []
    for _ in range(NEWTON_STEPS):
        factor = np.exp(np.minimum(weights.astype("f4") @ terms, 30))
        expected = survived * factor
        expected[last] += events * spent(exposure.fatal[failed] * factor[last])
        scores.append(smooth[:, last] @ events - smooth @ expected)
        slope = scores[-1] - PENALTY @ weights
        move = _bounded_move(weights, slope, (smooth * expected) @ terms.T + PENALTY)
        weights = np.clip(weights + move / max(1, abs(move).max()), LOWEST, HIGHEST)
        if abs(move).max() < 0.005:
            break
    # Rounding hides the last bits, which the order of a sum can change.
    shift, less, *scales = weights.round(2).tolist()
    # The score at the forest, times the move from it, is about a chi-square.
    helps = bool(scores[0] @ weights > EVIDENCE) and any(scales)
    return Blend(shift, round(1 + less, 2), scales[0], scales[1], helps)


def balance(exposure: Exposure, periods: int) -> Array:
    """By period, the shift after which about as many events are expected as were observed."""
    shift, observed = np.zeros(periods), np.bincount(exposure.period, exposure.events, periods)
    survived = exposure.survived[:, :periods].sum(0, float)
    for _ in range(BALANCING_STEPS):
        factor = np.exp(shift)
        at_events = exposure.events * spent(exposure.fatal * factor[exposure.period])
        expected = (survived + STEADYING) * factor + np.bincount(
            exposure.period, at_events, periods
        )
        shift += np.log((observed + STEADYING) / expected)
    return shift.round(3)


def _bounded_move(weights: Array, slope: Array, curvature: Array) -> Array:
    """Newton's step, in the weights that it would not push past a bound."""
    free = np.ones(weights.size, bool)
    while True:
        move = np.zeros(weights.size)
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        stuck = ((weights <= LOWEST) & (move < 0)) | ((weights >= HIGHEST) & (move > 0))
        if not stuck.any():
            return move
        free &= ~stuck
