"""The Brier score: the mean squared gap between a predicted risk and what happened.

Rows whose status is unknown are made up for by censoring weights (Graf et al. 1999).
"""

import functools

import numpy as np

from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.survival.censoring import CensoringWeights, KnownStatus
from survforest_cli.survival.outcome import Outcome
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


class OverTime:
    """The score at many times. Only the weights change from one bootstrap round to the next."""

    def __init__(self, outcome: Outcome, predicted: Predictions) -> None:
        self.outcome, self.predicted = outcome, predicted

    @functools.cached_property
    def _order(self) -> Array:
        return np.argsort(self.outcome.time, kind="stable")

    @functools.cached_property
    def _errors(self) -> list[tuple[Array, Array]]:
        """By time, the squared errors of the rows that have ended and of the rest, in order."""
        outcome = self.outcome.take(self._order)
        risks = self.predicted.risk_over_time
        assert risks is not None
        case = outcome.status == EVENT
        errors = []
        for time, column in zip(self.predicted.times, risks.T, strict=True):
            risk = column[self._order]
            ended = np.searchsorted(outcome.time, time, "right")
            rest = np.square(risk[ended:])
            if outcome.entry is not None and ended < risk.size:
                rest *= outcome.entry[ended:] < outcome.time[ended]  # at risk at the next time
            errors.append((np.square(case[:ended] - risk[:ended]), rest))
        return errors

    def scores(self, weights: CensoringWeights, count: int) -> Array:
        """(count, 2): the score and the null score at each of the first times."""
        times = self.predicted.times[:count]
        risks = self.predicted.risk_over_time
        assert risks is not None
        table = weights.table
        weight = weights.outcome.weight[self._order]
        failed = weights.failure_weight[self._order]
        steps = np.searchsorted(weights.times, times, "right")
        followed = np.append(table.at_risk, 0)[steps]
        negligible = 1e-9 * weight.max()
        share = table.survival[steps] / np.maximum(followed, negligible)
        scores = np.c_[np.empty(count), table.risk[steps] * (1 - table.risk[steps])]
        for at, (ended, rest) in enumerate(self._errors[:count]):
            if followed[at] > negligible:
                split = ended.size
                scores[at, 0] = failed[:split] @ ended + share[at] * (weight[split:] @ rest)
            else:  # the end of follow-up has its own rules
                scores[at, 0] = brier(weights.known_at(times[at]), risks[:, at])
        return scores

    def integrated(self, weights: CensoringWeights) -> tuple[float, float]:
        """The mean from 0 to the last horizon, each score holding until the next; and scaled."""
        times = self.predicted.times
        last = self.predicted.horizons.max()
        count = int(np.searchsorted(times, last))
        if count == 0:
            return np.nan, np.nan
        widths = np.diff(times[:count], append=last)
        plain, null = (widths @ self.scores(weights, count) / last).tolist()
        return plain, 1 - plain / null if null > 1e-12 else np.nan

    def prediction_error(self, weights: CensoringWeights, grid: TimeGrid) -> float:
        """The score in each period but the last, weighted by the training data's P(T = t).

        This is the integrated prediction error of Schmid et al. (2020).
        """
        times = self.predicted.times
        closed = times if grid.binned or times.size == 1 else times[times < grid.times[-1]]
        scores = self.scores(weights, closed.size)[:, 0]
        chance = np.diff(grid.life_table.risk[grid.steps_at(closed)], prepend=0)
        weight = np.where(np.isnan(scores), 0, chance)
        return float(np.nan_to_num(scores) @ weight / weight.sum()) if weight.any() else np.nan
