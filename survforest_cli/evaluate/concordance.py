"""Discrimination: how often the row that fails first has the higher predicted risk.

Every measure here takes ranks of the predictions, by row, and counts a tie as a half.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.ranks import Queue, weigh_lower_ranks
from survforest_cli.kernels.types import COMPETING, EVENT, Array
from survforest_cli.survival.censoring import CensoringWeights, KnownStatus
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid


class Tally(NamedTuple):
    """For each event: the weight of the rows that it is compared with, and of those it outranks."""

    lower: Array
    total: Array


class Sweep:
    """Compares each event with all rows whose key is smaller than its own, in O(n log n).

    The events must come in order of their keys. A row of negative weight cancels itself.
    """

    def __init__(self, rows: Array, key: Array, weight: Array, query_key: Array) -> None:
        counts = np.flatnonzero(weight)  # a bootstrap round leaves a third of the rows out
        order = counts[np.argsort(_narrow(key[counts]), kind="stable")]
        self.rows = rows[order]
        self.weight = weight[order].astype(float)
        self.met = np.searchsorted(key[order], query_key)
        self.total = np.r_[0, np.cumsum(self.weight)][self.met]

    def tally(self, rank: Array, queries: Array) -> Tally:
        """`queries` are the rows of the events."""
        tree, tied = np.zeros((2, rank.max() + 2))
        lower = np.empty(queries.size)
        queue = Queue(rank[self.rows], self.weight)
        weigh_lower_ranks(queue, self.met, rank[queries], tree, tied, lower)
        return Tally(lower, self.total)


def _narrow(key: Array) -> Array:
    """Whole numbers in the same order and the smallest type, which NumPy may sort by radix."""
    above = key - key.min(initial=0)
    return above.astype(np.min_scalar_type(above.max(initial=0)))


class Pairs:
    """Each event, against the rows that outlasted it or had a competing event before it."""

    def __init__(self, weights: CensoringWeights, ties_outlast: bool = True) -> None:
        self.weights, outcome = weights, weights.outcome
        events = np.flatnonzero((outcome.status == EVENT) & (outcome.weight > 0))
        self.events = events[np.argsort(_narrow(-weights.step[events]), kind="stable")]
        self.step, self.weight = weights.step[self.events], outcome.weight[self.events]
        rows = np.arange(len(outcome))
        late = np.flatnonzero(weights.entry)
        # Keys run backward in time. A late entrant is taken out again at its entry. Doubling the
        # steps lets a row censored at an event's time count as outlasting it.
        exits = 2 * weights.step + (ties_outlast & ~weights.failed)
        keys = -np.r_[exits, 2 * weights.entry[late] + 1]
        signed = np.r_[outcome.weight, -outcome.weight[late]]
        self.outlasting = Sweep(np.r_[rows, late], keys, signed, -2 * self.step)
        self.competing = np.flatnonzero(outcome.status >= COMPETING)

    def _competing(self, rank: Array, weight: Array) -> Tally:
        rows = self.competing
        if rows.size == 0:
            return Tally(*np.zeros((2, 1)))
        sweep = Sweep(rows, self.weights.step[rows], weight[rows], self.step[::-1] + 1)
        return Tally(*(sums[::-1] for sums in sweep.tally(rank, self.events[::-1])))

    def harrell_and_uno(self, rank: Array) -> tuple[float, float]:
        """Harrell's C weighs all pairs alike. Uno's weighs each by 1 / G(t-)^2 at its event."""
        weights = self.weights
        later = self.outlasting.tally(rank, self.events)
        harrell = _ratio(self.weight, later, 1, self._competing(rank, weights.outcome.weight))
        jump = weights.jump[self.step - 1]
        competing = self._competing(rank, weights.failure_weight)
        return harrell, _ratio(self.weight * jump, later, jump, competing)

    def until(self, horizon: float, rank: Array) -> float:
        """C(t) of Gerds et al. (2013): events up to a horizon, weighted 1 / G(y-) G(y)."""
        weights = self.weights
        weight = weights.failure_weight[self.events] * (self.step <= weights.step_at(horizon))
        # At a study's last time G(y) is zero, and G(y-) stands in for it.
        after = np.r_[weights.jump, weights.jump[-1]][self.step]
        later = self.outlasting.tally(rank, self.events)
        return _ratio(weight, later, after, self._competing(rank, weights.failure_weight))

    def incident_auc(self, rank: Array) -> Array:
        """By distinct time: the AUC of its events against those who outlast it."""
        later = self.outlasting.tally(rank, self.events)
        times = self.weights.times.size
        lower, total = (np.bincount(self.step - 1, self.weight * sums, times) for sums in later)
        return lower / np.where(total > 1e-9, total, np.nan)


def _ratio(weight: Array, later: Tally, factor: Array | float, competing: Tally) -> float:
    """The weighted share of pairs that are in the right order."""
    lower = (weight * (factor * later.lower + competing.lower)).sum()
    total = (weight * (factor * later.total + competing.total)).sum()
    return float(lower / total) if total > 0 else np.nan


def ranks(predictions: Array) -> Array:
    """From 0 for the lowest, and equal for ties."""
    return np.unique(predictions, return_inverse=True)[1]


def auc(known: KnownStatus, rank: Array) -> float:
    """The cumulative/dynamic AUC: the chance that a case by the horizon outranks a control.

    Controls include those lost to a competing event.
    """
    by_rank = np.bincount(2 * rank + known.case, known.weight, 2 * rank.max() + 2).reshape(-1, 2)
    controls, cases = by_rank.T
    below = np.cumsum(controls) - controls / 2
    return float((cases * below).sum() / (cases.sum() * controls.sum()))


def discrete_c(outcome: Outcome, rank: Array, grid: TimeGrid) -> float:
    """Schmid et al. (2018): each period's AUC, weighted by the training data's P(T = t) S(t)."""
    placed = grid.place(outcome)
    # Those in the open last interval outlast every closed one.
    period = placed.time + (outcome.time > grid.times[-1])
    weights = CensoringWeights(dataclasses.replace(placed, time=period))
    aucs = Pairs(weights, ties_outlast=False).incident_auc(rank)
    # In discSurv's actuarial life table, the censored count for half of their last period.
    censored = np.maximum(-np.diff(grid.at_risk, append=0) - grid.failures.sum(0), 0)
    table = dataclasses.replace(grid.life_table, at_risk=grid.at_risk - censored / 2)
    known = ~np.isnan(aucs)
    weight = (np.diff(table.risk) * table.survival[1:])[weights.times[known] - 1]
    return float(aucs[known] @ weight / weight.sum()) if weight.any() else np.nan
