"""Fit multipliers of a hazard, by Poisson regression with that hazard as the exposure.

The hazard is constant in ratio within each period, so this is a piecewise exponential model with no
person-period rows. It holds under weights, late entry and competing causes.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure, spent
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.types import CENSORED, Array, Sample
from survforest_cli.survival.time_grid import TimeGrid

PERIODS = 20  # in continuous time
MOST_OWN_PERIODS = 96  # up to this many, a discrete model's periods are kept as they are
TAIL = 0.99  # the share of events after which the last period begins
LEAST_HAZARD = 1e-12
LARGEST_LOG = 30.0  # of any multiplier, so that it cannot overflow
NEWTON_STEPS = 50


def choose_knots(grid: TimeGrid) -> Array:
    """Step 0, and the steps at which periods end: quantiles of the events.

    A step with a whole period's worth of a cause, such as a renewal day, is a period by itself.
    """
    shares = grid.failures / grid.failures.sum(1, keepdims=True).clip(1e-300)
    mass = shares.sum(0) / shares.sum()
    periods = MOST_OWN_PERIODS if grid.periods else PERIODS
    ends = eventful = np.flatnonzero(mass)
    if eventful.size > periods:
        quantiles = np.r_[np.arange(1, periods) / periods, TAIL] * (1 - 1e-9)
        # Each lone event of a rare cause has a large share of it too, so that is not enough.
        spike = (shares >= 1 / periods) & (grid.failures >= grid.failures.sum() / periods**2)
        spikes = np.flatnonzero(spike.any(0)[eventful])
        around = eventful[np.r_[spikes[spikes > 0] - 1, spikes]]
        ends = np.r_[np.searchsorted(np.cumsum(mass), quantiles), around]
    return np.unique(np.r_[0, ends[ends < eventful[-1]] + 1, len(grid)])


class Periods:
    """The whole sample's hazard, cut at the knots."""

    def __init__(self, grid: TimeGrid, knots: Array) -> None:
        self.knots, self.count = knots, knots.size - 1
        by_period = np.add.reduceat(grid.step_hazards[:, : knots[-1]], knots[:-1], axis=1)
        self.hazard = np.maximum(by_period, LEAST_HAZARD)  # (causes, periods)
        # By step: its period, and the share of that period's hazard that is past by its end
        self.period = np.maximum(np.searchsorted(knots, np.arange(knots[-1] + 1)) - 1, 0)
        start, stop = grid.shape[knots[self.period]], grid.shape[knots[self.period + 1]]
        self.share = (grid.shape[: knots[-1] + 1] - start) / np.maximum(stop - start, 1e-300)

    def passed(self, step: Array) -> Array:
        """(rows, periods): the share of each period's hazard that is past at these steps."""
        position = (self.period + self.share).astype("f4")
        return np.clip(position[step, None] - np.arange(self.count, dtype="f4"), 0, 1)

    def exposure(self, sample: Sample, cause: int, ratios: Array | None = None) -> Exposure:
        """The hazard that each row lived through, if it had these ratios to the whole sample's.

        `cause` is from 0. Follow-up is censored at the last knot.
        """
        step = np.minimum(sample.step.astype(int), self.knots[-1])
        status, period = sample.status * (step == sample.step), self.period[step]
        earlier, fails = step - (status != CENSORED), status == cause + 1
        rows, lived = np.arange(step.size), self.passed(earlier)
        last = self.share[step] - np.where(self.period[earlier] == period, self.share[earlier], 0)
        if sample.delayed:
            lived -= self.passed(np.minimum(sample.entry, earlier))
        if sample.causes > 1:  # a row that ends by another cause lives through half of that step
            lived[rows, period] += np.where(fails, 0, last / 2)
        whole = self.hazard[cause].astype("f4")
        hazard = np.broadcast_to(whole if ratios is None else whole * ratios, lived.shape)
        survived = np.zeros((step.size, padded(self.count)), "f4")
        np.multiply(lived * sample.weight[:, None], hazard, out=survived[:, : self.count])
        fatal = np.maximum(last * hazard[rows, period], LEAST_HAZARD).astype("f4")
        return Exposure(survived, fatal, period.astype("u2"), sample.weight * fails)


class Prior(NamedTuple):
    """What is believed of the weights beforehand. The shifts come first, and then the slopes."""

    penalty: Array  # a matrix: the inverse of their covariance about 0
    lowest: Array | float = -np.inf
    highest: Array | float = np.inf


class Fit(NamedTuple):
    """The log multiplier is the period's shift, plus each slope times its term."""

    shifts: Array
    slopes: Array
    evidence: float  # about a chi-square, against no multiplier


def fit_multiplier(
    exposure: Exposure,
    terms: Array,
    prior: Prior,
    decimals: int,
    instruments: Array | None = None,
    shift_of: Array | None = None,
) -> Fit:
    """By Newton's method. `shift_of` says which shift each period has.

    By default there is one for each period or one for all, as the prior has.
    `terms` is (slopes, rows, periods). The residuals are made orthogonal to them, or else to
    `instruments` of the same shape. Rounding hides the last bits, which the order of a sum can
    change.
    """
    count, rows, periods = terms.shape
    shifts, kind = len(prior.penalty) - count, terms.dtype
    spans = np.eye(shifts)[:, np.arange(periods) % shifts if shift_of is None else shift_of]
    flat = terms.reshape(count, rows * periods)
    against = flat if instruments is None else instruments.reshape(flat.shape)
    survived, failed = exposure.survived[:, :periods], np.flatnonzero(exposure.events)
    events, last = exposure.events[failed], failed * periods + exposure.period[failed]
    by_period = np.bincount(exposure.period[failed], events, periods)
    observed = np.r_[spans @ by_period, against[:, last] @ events]

    weights, scores = np.zeros(shifts + count), []
    for _ in range(NEWTON_STEPS):
        logs = (weights[shifts:].astype(kind) @ flat).reshape(rows, periods)
        logs += (weights[:shifts] @ spans).astype(kind)
        factor = np.exp(np.minimum(logs, LARGEST_LOG))
        expected = (survived * factor).ravel()
        # An event is only known to lie within its step, which matters when times are coarse.
        expected[last] += events * spent(exposure.fatal[failed] * factor.ravel()[last])
        grid, weighted = expected.reshape(rows, periods), against * expected
        totals = spans @ grid.sum(0, float)
        scores.append(observed - np.r_[totals, against @ expected])
        information = np.block(
            [
                [np.diag(totals), spans @ np.einsum("trp,rp->pt", terms, grid)],
                [weighted.reshape(terms.shape).sum(1) @ spans.T, weighted @ flat.T],
            ]
        )
        move = _bounded_move(weights, scores[-1], information, prior)
        weights = np.clip(weights + move / max(1, abs(move).max()), prior.lowest, prior.highest)
        if abs(move).max() < 0.5 * 10**-decimals:
            break
    rounded = weights.round(decimals) + 0.0
    return Fit(rounded[:shifts], rounded[shifts:], float(scores[0] @ weights))


def _bounded_move(weights: Array, score: Array, information: Array, prior: Prior) -> Array:
    """Newton's step, in the weights that it would not push past a bound."""
    slope, curvature = score - prior.penalty @ weights, information + prior.penalty
    free = np.ones(weights.size, bool)
    while True:
        move = np.zeros(weights.size)
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        stuck = ((weights <= prior.lowest) & (move < 0)) | ((weights >= prior.highest) & (move > 0))
        if not stuck.any():
            return move
        free &= ~stuck
