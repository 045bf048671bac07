"""A grown forest, and its curves."""

import dataclasses
from typing import ClassVar, Self

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels import aggregation, summing, walking
from survforest_cli.kernels.aggregation import AGGREGATES, POOLING
from survforest_cli.kernels.rewalking import new_alteration, new_trail, sum_changes
from survforest_cli.kernels.runtime.random import left_out_by_tree
from survforest_cli.kernels.types import Array, Bagging, Trees, within
from survforest_cli.methods.curves import BLOCK_ROWS, Curves, CurvesAt
from survforest_cli.methods.interface import SKETCHES, Description, Predictor, Stored
from survforest_cli.methods.trees import ARRAY_TYPES, check_trees, count_of, shape_of, some_trees
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.time_grid import TimeGrid

NODES_PER_TASK = 1 << 16
FEWEST_SKETCHED = 32  # trees; with fewer, noise would bias what is built on the sketch


@dataclasses.dataclass(frozen=True)
class Forest:
    """Trees, the rule that drew their bags, and the way in which they are combined."""

    kind: ClassVar = "forest"
    array_types: ClassVar = ARRAY_TYPES

    trees: Trees
    bagging: Bagging
    aggregate: str

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return codes

    def sources(self, encoding: Encoding) -> Array:
        return encoding.bins.source

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        return ForestPredictor(self, grid, steps, workers)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        if grid.periods or grid.prior:  # a leaf of some periods, or of late entrants, has no curve
            return None
        count, rows = count_of(self.trees), len(inputs.x)
        by_leaf = dataclasses.replace(self, aggregate="survival")
        predictor = ForestPredictor(by_leaf, grid, steps, Workers(1))
        totals = predictor.sum_leaves(inputs, count * rows).totals
        left_out = left_out_by_tree(self.bagging, count, inputs.subject).astype("i4")
        return predictor.finish(totals, left_out.ravel()).risk.reshape(count, rows, -1)

    def sketch(self, number: int) -> Self:
        count = count_of(self.trees)
        if count < SKETCHES * FEWEST_SKETCHED:
            return self
        first, stop = (count * end // SKETCHES for end in (number, number + 1))
        return dataclasses.replace(self, trees=some_trees(self.trees, first, stop))

    def describe(self, encoding: Encoding) -> Description:
        return Description({})

    def stored(self) -> Stored:
        return Stored({"bagging": self.bagging, "aggregate": self.aggregate}, self.trees._asdict())

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        seed, fraction, replace = stored.fields["bagging"]
        bagging = Bagging(int(seed), float(fraction), bool(replace))
        return cls(Trees(**stored.arrays), bagging, stored.fields["aggregate"])

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        trees = self.trees
        require(self.aggregate in AGGREGATES and 0 < self.bagging.fraction <= 1, "the forest")
        require(0 < count_of(trees) <= limits.TREES, "the number of trees")
        check_trees(trees, encoding.columns, len(grid) if self.aggregate == "hazard" else 1)
        require(trees.competing.size == trees.step.size * (grid.causes > 1), "competing events")
        require(within(trees.step, 1, len(grid)), "leaf times")
        require(within(trees.events, 0) and within(trees.competing, 0), "events")
        require((trees.events <= trees.at_risk).all(), "numbers at risk")


class ForestPredictor:
    """Walks rows to their leaves, adds up the leaves' increments, and turns the totals into curves.

    `kernels/aggregation.py` explains the increments and the totals.
    """

    def __init__(self, forest: Forest, grid: TimeGrid, steps: Array, workers: Workers) -> None:
        self.forest, self.steps, self.shape = forest, steps, shape_of(forest.trees)
        self.plan = _plan(forest.aggregate, grid, steps)
        self.row_cells = max(self.plan.positions * self.plan.channels, 1)
        self.increments = _increments(forest.trees, self.plan, workers)
        # Laying a tree out for walking costs about as much as walking two rows for each node.
        self.block_rows = int(np.clip(24 * self.shape.nodes, BLOCK_ROWS, 8 * BLOCK_ROWS))

    def curves(self, inputs: Inputs) -> CurvesAt:
        block = self.sum_leaves(inputs, len(inputs.x))
        return self.finish(block.totals, block.trees).lookup(self.steps)

    def altered(
        self, inputs: Inputs, other: Array, encoding: Encoding
    ) -> tuple[CurvesAt, CurvesAt]:
        x, features, trees = inputs.x, len(encoding.features), self.forest.trees
        block = self._new_block(Inputs(x.copy(), inputs.subject), len(x))
        source, start = encoding.bins.source, encoding.column_start
        alteration = new_alteration(x, other, source, start, self.row_cells)
        walker = walking.new_walker(self.shape, *x.shape)
        trail = new_trail(len(x), features, self.shape.fan)
        sum_changes(trees, self.increments, self.forest.bagging, block, walker, alteration, trail)
        totals = alteration.changes
        totals += block.totals[:, : self.row_cells]
        flat = self.finish(totals.reshape(-1, self.row_cells), np.tile(block.trees, features))
        altered = Curves(*(curve.reshape(features, len(x), -1).swapaxes(0, 1) for curve in flat))
        return self.finish(block.totals, block.trees).lookup(self.steps), altered.lookup(self.steps)

    def sum_leaves(self, inputs: Inputs, total_rows: int) -> walking.Block:
        """Walk the rows. `total_rows` is their number, or times the trees to keep those apart."""
        block = self._new_block(inputs, total_rows)
        walker = walking.new_walker(self.shape, *inputs.x.shape)
        forest, table = self.forest, summing.table_for(self.shape, block)
        summing.sum_leaves(forest.trees, self.increments, forest.bagging, block, walker, table)
        return block

    def finish(self, totals: Array, tree_counts: Array) -> Curves:
        """The curves from each row's totals and its number of trees; NaN if that is none."""
        curves = np.empty((2, len(totals), self.steps.size))
        aggregation.fill_curves(self.plan, totals, tree_counts, curves[0], curves[1])
        return Curves(*np.clip(curves, 0, 1, out=curves))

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
        hazard=np.column_stack([grid.events / at_risk, grid.competing / at_risk]),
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
