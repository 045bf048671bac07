"""A grown forest, and its hazards."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels import aggregation, summing, walking
from survforest_cli.kernels.aggregation import AGGREGATES, POOLING
from survforest_cli.kernels.rewalking import altered_totals
from survforest_cli.kernels.runtime.random import left_out_by_tree
from survforest_cli.kernels.types import Array, Bagging, Trees, within
from survforest_cli.methods.interface import BLOCK_ROWS
from survforest_cli.methods.trees import check_trees, count_of, shape_of
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.forecast import Forecast
from survforest_cli.survival.hazards import Hazards, translated
from survforest_cli.survival.time_grid import TimeGrid

NODES_PER_TASK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Forest:
    """Trees, the rule that drew their bags, and the way in which they are combined."""

    kind: ClassVar = "forest"

    trees: Trees
    bagging: Bagging
    aggregate: str

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return codes

    def predictor(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, workers: Workers
    ) -> "ForestPredictor":
        return ForestPredictor(self, encoding, grid, steps, workers)

    def risks_by_tree(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, inputs: Inputs
    ) -> Array | None:
        if grid.periods or grid.prior:  # a leaf of some periods, or of late entrants, has no curve
            return None
        count, rows = count_of(self.trees), len(inputs.x)
        by_leaf = dataclasses.replace(self, aggregate="survival")
        predictor = by_leaf.predictor(encoding, grid, np.union1d(0, steps), Workers(1))
        totals = predictor.sum_leaves(inputs, count * rows).totals
        left_out = left_out_by_tree(self.bagging, count, inputs.subject).astype("i4")
        risk = Forecast(grid, predictor.finish(totals, left_out.ravel())).at_steps(steps).risk
        return risk.reshape(grid.causes, count, rows, steps.size)

    def describe(self, encoding: Encoding, causes: Sequence[str]) -> dict[str, Any]:
        return {}

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        trees = self.trees
        require(self.aggregate in AGGREGATES and 0 < self.bagging.fraction <= 1, "the forest")
        require(0 < count_of(trees) <= limits.TREES, "the number of trees")
        require(0 <= self.bagging.seed < 1 << 63, "the seed of the bags")
        most_leaves = len(grid) if self.aggregate == "hazard" else 1
        check_trees(trees, encoding.columns, grid.causes, most_leaves)
        require(within(trees.step, 1, len(grid)), "leaf times")
        require(within(trees.events, 0), "events")
        require((trees.events[:, 0] <= trees.at_risk).all(), "numbers at risk")


class ForestPredictor:
    """Walks rows to their leaves, adds up their increments, and turns the totals into hazards.

    `kernels/aggregation.py` explains the increments and the totals.
    """

    def __init__(
        self, forest: Forest, encoding: Encoding, grid: TimeGrid, steps: Array, workers: Workers
    ) -> None:
        self.forest, self.encoding, self.steps = forest, encoding, steps
        self.shape = shape_of(forest.trees)
        self.plan = _plan(forest.aggregate, grid, steps)
        self.row_cells = max(self.plan.positions * self.plan.channels, 1)
        self.increments = _increments(forest.trees, self.plan, workers)
        # Laying a tree out for walking costs about as much as walking two rows for each node.
        self.block_rows = int(np.clip(24 * self.shape.nodes, BLOCK_ROWS, 8 * BLOCK_ROWS))

    @translated
    def hazards(self, inputs: Inputs) -> Hazards:
        block = self.sum_leaves(inputs, len(inputs.x))
        return self.finish(block.totals, block.trees)

    def altered(self, inputs: Inputs, other: Array) -> Hazards:
        block, start = self._new_block(inputs, len(inputs.x)), self.encoding.column_start
        trees, bagging = self.forest.trees, self.forest.bagging
        totals = altered_totals(trees, self.increments, bagging, self.shape, block, other, start)
        return self.finish(totals.reshape(-1, totals.shape[2]), np.tile(block.trees, len(totals)))

    def sum_leaves(self, inputs: Inputs, total_rows: int) -> walking.Block:
        """Walk the rows. `total_rows` is their number, or times the trees to keep those apart."""
        block = self._new_block(inputs, total_rows)
        walker = walking.new_walker(self.shape, *inputs.x.shape)
        forest, table = self.forest, summing.table_for(self.shape, block)
        summing.sum_leaves(forest.trees, self.increments, forest.bagging, block, walker, table)
        return block

    def finish(self, totals: Array, tree_counts: Array) -> Hazards:
        """The hazards from each row's totals and its number of trees; NaN if that is none."""
        causes, survival = self.plan.causes, np.empty((len(totals), self.steps.size))
        risk = np.empty((causes if causes > 1 else 0, *survival.shape))
        aggregation.fill_curves(self.plan, totals, tree_counts, risk, survival)
        return Hazards.of_curves(self.steps, risk, survival)

    def _new_block(self, inputs: Inputs, total_rows: int) -> walking.Block:
        counts = np.zeros(len(inputs.x), "i4")
        return walking.Block(*inputs, summing.new_totals(total_rows, self.row_cells), counts)


def _plan(aggregate: str, grid: TimeGrid, steps: Array) -> aggregation.Plan:
    # Where the trees' curves are simply averaged, only the asked steps need totals.
    averaged = aggregate == "survival" or (aggregate == "cumhaz" and grid.causes == 1)
    kept = steps[steps > 0] if averaged else np.arange(1, steps[-1] + 1)
    at_risk = np.maximum(grid.at_risk, 1e-300)
    return aggregation.Plan(
        aggregate=AGGREGATES.index(aggregate),
        causes=grid.causes,
        channels=grid.causes + (aggregate in POOLING),
        positions=kept.size,
        position=np.searchsorted(kept, np.arange(len(grid) + 2)),
        reported=np.searchsorted(kept, steps, "right"),
        prior=float(grid.prior) if aggregate == "weighted" else 0.0,
        hazard=(grid.failures / at_risk).T.copy(),
        damping=np.array(grid.damping),
    )


def _increments(trees: Trees, plan: aggregation.Plan, workers: Workers) -> summing.Increments:
    slots, parts = plan.positions * plan.channels, slices(trees.left.size, NODES_PER_TASK)

    def room(nodes: slice) -> int:
        """The most increments that these nodes can have."""
        leaves = np.count_nonzero(trees.left[nodes] == 0)
        tallies = trees.tally_start[nodes.stop] - trees.tally_start[nodes.start]
        sparse = (tallies + leaves) * plan.channels
        return int(leaves * slots if slots <= summing.FEW_SLOTS else min(leaves * slots, sparse))

    starts = np.cumsum([0, *map(room, parts)]).tolist()
    increments = summing.Increments(
        np.empty((trees.left.size, 2), "i8"), np.empty(starts[-1], "u4"), np.empty(starts[-1], "i8")
    )

    def fill(part: int) -> None:
        writer, nodes = aggregation.Writer(increments, np.full(slots + 1, -1)), parts[part]
        aggregation.fill_increments(trees, plan, writer, nodes.start, nodes.stop, starts[part])

    workers.each(fill, range(len(parts)))
    return increments
