"""Discrimination: how often the row that fails first has the higher predicted risk.

Every measure here takes ranks of the predictions, by row, and counts a tie as a half.
"""

import dataclasses
from typing import Literal

import numpy as np

from survforest_cli.kernels.ranks import Queue, weigh_lower_ranks
from survforest_cli.kernels.types import COMPETING, EVENT, Array
from survforest_cli.survival.censoring import KnownStatus, StratifiedWeights
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

TOP_SHARES = np.r_[1, 2, 5, 10:101:10] / 100  # of the rows, in a table of gains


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

    def tally(self, rank: Array, queries: Array) -> Array:
        """(2, queries): the weight that each event's row outranks, and that it is compared with."""
        tree, tied = np.zeros((2, rank.max() + 2))
        lower = np.empty(queries.size)
        queue = Queue(rank[self.rows], self.weight)
        weigh_lower_ranks(queue, self.met, rank[queries], tree, tied, lower)
        return np.array([lower, self.total])


def _narrow(key: Array) -> Array:
    """Whole numbers in the same order and the smallest type, which NumPy may sort by radix."""
    above = key - key.min(initial=0)
    return above.astype(np.min_scalar_type(above.max(initial=0)))


class Pairs:
    """Each event, against the rows that outlasted it or had a competing event before it."""

    def __init__(self, weights: StratifiedWeights, ties_outlast: bool = True) -> None:
        self.weights, pooled, outcome = weights, weights.pooled, weights.outcome
        events = np.flatnonzero((outcome.status == EVENT) & (outcome.weight > 0))
        self.events = events[np.argsort(_narrow(-pooled.step[events]), kind="stable")]
        self.step, self.weight = pooled.step[self.events], outcome.weight[self.events]
        self.time = outcome.time[self.events]
        self.competing = np.flatnonzero(outcome.status >= COMPETING)
        # Keys run backward in time. A late entrant is taken out again at its entry. Doubling the
        # steps lets a row censored at an event's time count as outlasting it.
        exits = 2 * pooled.step + (ties_outlast & ~pooled.failed)
        self.outlasting = []  # by stratum
        for (rows, _), _ in weights.jumps:
            late = rows[pooled.entry[rows] > 0]
            keys = -np.r_[exits[rows], 2 * pooled.entry[late] + 1]
            signed = np.r_[outcome.weight[rows], -outcome.weight[late]]
            self.outlasting.append(Sweep(np.r_[rows, late], keys, signed, -2 * self.step))

    def _tallies(self, rank: Array, side: Literal["left", "right"]) -> tuple[Array, Array]:
        """Over the rows that outlast each event: plain, and weighted by 1 / G.

        G is the row's chance of being followed to just before the event, or just after it.
        """
        plain, weighted = np.zeros((2, 2, self.events.size))
        for sweep, ((_, own), jump) in zip(self.outlasting, self.weights.jumps, strict=True):
            tally = sweep.tally(rank, self.events)
            plain += tally
            # At a study's last time G is zero after it, and G before it stands in.
            weighted += (
                tally * jump[own.times.searchsorted(self.time, side).clip(max=jump.size - 1)]
            )
        return plain, weighted

    def _competing(self, rank: Array, weight: Array) -> Array | float:
        rows = self.competing
        if rows.size == 0:
            return 0
        sweep = Sweep(rows, self.weights.pooled.step[rows], weight[rows], self.step[::-1] + 1)
        return sweep.tally(rank, self.events[::-1])[:, ::-1]

    def harrell_and_uno(self, rank: Array) -> tuple[float, float]:
        """Harrell's C weighs all pairs alike. Uno's weighs each by 1 / G(t-)^2 at its event."""
        plain, weighted = self._tallies(rank, "left")
        weight = self.weights.failure_weight
        return (
            _ratio(self.weight, plain + self._competing(rank, self.weights.outcome.weight)),
            _ratio(weight[self.events], weighted + self._competing(rank, weight)),
        )

    def until(self, horizon: float, rank: Array) -> float:
        """C(t) of Gerds et al. (2013): events up to a horizon, weighted 1 / G(y-) G(y)."""
        weight = self.weights.failure_weight
        tally = self._tallies(rank, "right")[1] + self._competing(rank, weight)
        return _ratio(weight[self.events] * (self.time <= horizon), tally)

    def incident_auc(self, rank: Array) -> Array:
        """By distinct time: the AUC of its events against those who outlast it."""
        tally, times = self._tallies(rank, "left")[0], self.weights.pooled.times.size
        lower, total = (np.bincount(self.step - 1, self.weight * sums, times) for sums in tally)
        return lower / np.where(total > 1e-9, total, np.nan)


def _ratio(weight: Array, tally: Array) -> float:
    """The weighted share of pairs that are in the right order."""
    lower, total = (tally * weight).sum(1)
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


def gains(known: KnownStatus, weight: Array, rank: Array) -> Array:
    """The share of the cases among the `TOP_SHARES` of the rows. Tied rows share theirs evenly."""
    rows, cases = (
        np.r_[0, np.bincount(rank, own)[::-1].cumsum()]
        for own in (weight, known.weight * known.case)
    )
    return np.interp(TOP_SHARES * rows[-1], rows, cases / cases[-1])


def discrete_c(outcome: Outcome, rank: Array, grid: TimeGrid) -> float:
    """Schmid et al. (2018): each period's AUC, weighted by the training data's P(T = t) S(t)."""
    placed = grid.place(outcome)
    # Those in the open last interval outlast every closed one.
    period = placed.time + (outcome.time > grid.times[-1])
    weights = StratifiedWeights.of(dataclasses.replace(placed, time=period))
    aucs = Pairs(weights, ties_outlast=False).incident_auc(rank)
    # In discSurv's actuarial life table, the censored count for half of their last period.
    censored = np.maximum(-np.diff(grid.at_risk, append=0) - grid.failures.sum(0), 0)
    table = dataclasses.replace(grid.life_table, at_risk=grid.at_risk - censored / 2)
    known = ~np.isnan(aucs)
    weight = (np.diff(table.risk) * table.survival[1:])[weights.pooled.times[known] - 1]
    return float(aucs[known] @ weight / weight.sum()) if weight.any() else np.nan
