"""Boosted trees, and their sums: a log multiplier of each cause's hazard in each period.

Each fold of the subjects has trees that were grown without it. A training row uses those, and any
other row the mean over the folds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import NEW_SUBJECTS, Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels import summing, walking
from survforest_cli.kernels.boosting.sweeping import can_sweep, sweep
from survforest_cli.kernels.rewalking import altered_totals
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Bagging, Int64, Trees, are_offsets, within
from survforest_cli.methods.trees import check_trees, count_of, shape_of
from survforest_cli.survival.hazards import translated

FOLDS = 4
SCALE = 2.0**30  # leaves are added in fixed point, as a forest's are
NO_BAGS = Bagging(0, 1.0, False)


class Booster(NamedTuple):
    """In a leaf's tally, `step` is a period, and `events` is how much the sum rises from there."""

    trees: Trees
    fold_start: Int64  # where each fold's trees begin, for one cause after the other
    seed: int  # of the folds

    def scaled(self, scales: Array) -> "Booster":
        """With each cause's leaves multiplied by its scale."""
        trees = self.trees
        tallies = np.diff(trees.tally_start[trees.node_start[self.fold_start[::FOLDS]]])
        events = trees.events * scales.repeat(tallies).astype("f4")[:, None]
        return self._replace(trees=trees._replace(events=events))

    def check(self, columns: int, causes: int, periods: int) -> None:
        """Raise ValueError if any size or index is wrong."""
        start = self.fold_start
        require(are_offsets(start) and start.size == causes * FOLDS + 1, "folds")
        require(start[-1] == count_of(self.trees), "the number of boosted trees")
        require(within(self.trees.step, 0, periods - 1), "leaf periods")
        require(0 <= self.seed < 1 << 63, "the seed of the folds")
        check_trees(self.trees, columns, causes=1, most_leaves=1)
        require(can_sweep(self.trees), "boosted splits")


class TreeSums:
    """A booster made ready for its first `periods`."""

    def __init__(self, booster: Booster, periods: int) -> None:
        self.booster, self.periods, trees = booster, periods, booster.trees
        self.causes, self.shape = booster.fold_start.size // FOLDS, shape_of(trees)
        wanted = trees.step < periods
        start = np.r_[0, np.cumsum(wanted)][trees.tally_start]
        self.increments = summing.Increments(
            span=np.column_stack([start[:-1], start[1:]]),
            slot=trees.step[wanted].astype("u4"),
            amount=np.rint(trees.events[wanted, 0] * SCALE).astype("i8"),
        )

    @translated
    def logs(self, inputs: Inputs) -> Array:
        """(causes, rows, periods)"""
        totals = np.empty((self.causes, len(inputs.x), self.periods))
        for cause, rows, trees in self._usable_trees(inputs):
            columns = inputs.x[rows].T.copy()
            own = summing.new_totals(rows.size, self.periods)
            table = summing.new_table(self.shape.nodes, rows.size, own.shape[1], "u1")
            sweep(trees, self.increments, columns, table, own)
            totals[cause, rows] = own[:, : self.periods]
        return self._mean(totals, inputs)

    def altered(self, inputs: Inputs, other: Array, encoding: Encoding) -> Array:
        """The same for the rows as they are, and then again for each feature taken from `other`."""
        start = encoding.column_start
        totals = np.empty((self.causes, start.size, len(inputs.x), self.periods))
        for cause, rows, trees in self._usable_trees(inputs):
            own, counts = summing.new_totals(rows.size, self.periods), np.zeros(rows.size, "i4")
            block = walking.Block(inputs.x[rows], NEW_SUBJECTS, own, counts)
            found = altered_totals(
                trees, self.increments, NO_BAGS, self.shape, block, other[rows], start
            )
            totals[cause][:, rows] = found[..., : self.periods]
        return self._mean(totals.reshape(self.causes, -1, self.periods), inputs)

    def _usable_trees(self, inputs: Inputs) -> Iterator[tuple[int, Array, Trees]]:
        """For each cause, each set of rows with its trees: its own fold's, or those of all."""
        trees, start, seed = self.booster
        sets = [(np.arange(len(inputs.x)), 0, FOLDS)]
        if inputs.subject.size:
            fold = fold_of(inputs.subject, seed, FOLDS)
            sets = [(np.flatnonzero(fold == k), k, k + 1) for k in range(FOLDS)]
        for cause in range(self.causes):
            own = start[cause * FOLDS :]
            for rows, first, stop in sets:
                roots = trees.node_start[own[first] : own[stop] + 1]
                yield cause, rows, trees._replace(node_start=roots)

    def _mean(self, rises: Array, inputs: Inputs) -> Array:
        """Running sums as a matrix product, which is quick, and exact for these whole numbers."""
        unit = 1 / (SCALE * (1 if inputs.subject.size else FOLDS))
        return rises @ np.triu(np.full((self.periods, self.periods), unit))
