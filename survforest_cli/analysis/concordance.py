"""Concordance: how often the row that fails first has the higher predicted risk."""

from typing import NamedTuple

import numpy as np

from survforest_cli.data.censoring import FollowUp
from survforest_cli.kernels.ranks import Queue, weigh_lower_ranks
from survforest_cli.kernels.types import EVENT, RIVAL, Array


class Tally(NamedTuple):
    """For each event: the weight of the rows that it is compared with, and of those it outranks."""

    lower: Array
    total: Array


class Sweep:
    """Rows queued by key, of which each query meets those with a smaller key than its own."""

    def __init__(self, rows: Array, key: Array, weight: Array, query_key: Array) -> None:
        order = np.argsort(key, kind="stable")
        self.rows, self.weight = rows[order], weight[order].astype(float)
        self.met = np.searchsorted(key[order], query_key)
        self.total = np.r_[0, np.cumsum(self.weight)][self.met]

    def tally(self, rank: Array, queries: Array) -> Tally:
        tree, tied = np.zeros((2, rank.max() + 2))
        lower, queue = np.empty(queries.size), Queue(rank[self.rows], self.weight)
        weigh_lower_ranks(queue, self.met, rank[queries], tree, tied, lower)
        return Tally(lower, self.total)


class Pairs:
    """Each event, against the rows that outlasted it and those lost earlier to a rival."""

    def __init__(self, follow_up: FollowUp, ties_outlast: bool = True) -> None:
        self.follow_up, outcome = follow_up, follow_up.outcome
        events = np.flatnonzero(outcome.status == EVENT)
        self.events = events[np.argsort(-follow_up.step[events], kind="stable")]
        self.step, self.weight = follow_up.step[self.events], outcome.weight[self.events]
        rows, late = np.arange(len(outcome)), np.flatnonzero(follow_up.entry)
        exits = 2 * follow_up.step + (ties_outlast & ~follow_up.failed)
        self.outlasting = Sweep(
            np.r_[rows, late],
            -np.r_[exits, 2 * follow_up.entry[late] + 1],
            np.r_[outcome.weight, -outcome.weight[late]],
            -2 * self.step,
        )

    def _rivals(self, rank: Array, weight: Array) -> Tally:
        rows = np.flatnonzero(self.follow_up.outcome.status == RIVAL)
        if rows.size == 0:
            return Tally(*np.zeros((2, 1)))
        sweep = Sweep(rows, self.follow_up.step[rows], weight[rows], self.step[::-1] + 1)
        return Tally(*(sums[::-1] for sums in sweep.tally(rank, self.events[::-1])))

    def harrell_and_uno(self, rank: Array) -> tuple[float, float]:
        follow_up, later = self.follow_up, self.outlasting.tally(rank, self.events)
        harrell = _ratio(self.weight, later, 1, self._rivals(rank, follow_up.outcome.weight))
        jump = follow_up.jump[self.step - 1]
        rivals = self._rivals(rank, follow_up.failure_weight)
        return harrell, _ratio(self.weight * jump, later, jump, rivals)

    def until(self, horizon: float, rank: Array) -> float:
        """C(t) of Gerds et al. (2013): events up to a horizon, weighted 1 / G(y-) G(y)."""
        follow_up = self.follow_up
        weight = follow_up.failure_weight[self.events] * (self.step <= follow_up.step_at(horizon))
        # At a study's last time G(y) is zero, and G(y-) stands in for it.
        after = np.r_[follow_up.jump, follow_up.jump[-1]][self.step]
        later = self.outlasting.tally(rank, self.events)
        return _ratio(weight, later, after, self._rivals(rank, follow_up.failure_weight))

    def incident_auc(self, rank: Array) -> Array:
        """By distinct time: the AUC of its events against those who outlast it."""
        later, times = self.outlasting.tally(rank, self.events), self.follow_up.times.size
        lower, total = (np.bincount(self.step - 1, self.weight * sums, times) for sums in later)
        return lower / np.where(total > 1e-9, total, np.nan)


def _ratio(weight: Array, later: Tally, factor: Array | float, rivals: Tally) -> float:
    lower, total = ((weight * (factor * a + b)).sum() for a, b in zip(later, rivals, strict=True))
    return float(lower / total) if total > 0 else np.nan


def ranks(predictions: Array) -> Array:
    return np.unique(predictions, return_inverse=True)[1]
