"""A forest's curves at chosen steps."""

import dataclasses

import numpy as np

from survforest_cli.data.encoding import Encoding
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels import aggregation
from survforest_cli.kernels.aggregation import Plan, Writer, fill_curves, fill_increments
from survforest_cli.kernels.chance import left_out_by_tree
from survforest_cli.kernels.rewalking import new_alteration, new_trail, sum_changes
from survforest_cli.kernels.types import Array, Trees
from survforest_cli.kernels.walking import (
    FEW_SLOTS,
    Block,
    Increments,
    Shape,
    new_walker,
    sum_leaves,
    widest_fan,
)
from survforest_cli.model.curves import BLOCK_ROWS, Curves, Lookup
from survforest_cli.model.forest import bagging_of
from survforest_cli.model.settings import Settings
from survforest_cli.parallel import Workers, slices

AGGREGATES = {
    "survival": aggregation.SURVIVAL,
    "cumhaz": aggregation.CUMHAZ,
    "pooled": aggregation.POOLED,
    "weighted": aggregation.WEIGHTED,
}
NODES_PER_TASK = 1 << 16


class ForestCurves:
    def __init__(
        self, trees: Trees, settings: Settings, timeline: Timeline, steps: Array, workers: Workers
    ) -> None:
        self.trees, self.bagging, self.shape = trees, bagging_of(settings), shape_of(trees)
        self.plan = _plan(settings, timeline, steps)
        self.slots = max(self.plan.positions * self.plan.channels, 1)
        self.increments = _increments(trees, self.plan, workers)
        # Laying a tree out for walking costs about as much as walking one row for each node.
        self.block_rows = int(np.clip(8 * self.shape.nodes, BLOCK_ROWS, 8 * BLOCK_ROWS))

    def curves(self, x: Array, subject: Array) -> Lookup:
        """Out of bag if the rows' subjects are given."""
        block, walker = self._new_block(x, subject), new_walker(self.shape, *x.shape)
        sum_leaves(self.trees, self.increments, self.bagging, block, walker)
        return self._finish(block.totals, block.trees).at

    def altered(
        self, x: Array, other: Array, subject: Array, encoding: Encoding
    ) -> tuple[Lookup, Lookup]:
        """The curves, and those (rows, features, steps) with one feature taken from `other`."""
        block, walker = self._new_block(x.copy(), subject), new_walker(self.shape, *x.shape)
        source, start = encoding.steps.source, encoding.column_start
        alteration = new_alteration(x, other, source, start, self.slots)
        features, totals = len(encoding.features), alteration.changes
        trail = new_trail(len(x), features, self.shape.fan)
        sum_changes(self.trees, self.increments, self.bagging, block, walker, alteration, trail)
        totals += block.totals
        flat = self._finish(totals.reshape(-1, self.slots), np.tile(block.trees, features))
        altered = Curves(*(curve.reshape(features, len(x), -1).swapaxes(0, 1) for curve in flat))
        return self._finish(block.totals, block.trees).at, altered.at

    def _new_block(self, x: Array, subject: Array) -> Block:
        return Block(x, subject, np.zeros((len(x), self.slots), "i8"), np.zeros(len(x), "i4"))

    def _finish(self, totals: Array, trees: Array) -> Curves:
        curves = np.empty((2, len(totals), self.plan.reported.size))
        fill_curves(self.plan, totals, trees, curves[0], curves[1])
        return Curves(*np.clip(curves, 0, 1, out=curves))


def risks_by_tree(
    trees: Trees, settings: Settings, timeline: Timeline, steps: Array, x: Array, subject: Array
) -> Array:
    """(trees, rows, steps): the risk in each row's leaf, or NaN if the row is in the bag."""
    settings, count = dataclasses.replace(settings, aggregate="survival"), trees.node_start.size - 1
    forest = ForestCurves(trees, settings, timeline, steps, Workers(1))
    block = Block(
        x, subject, np.zeros((count * len(x), forest.slots), "i8"), np.zeros(len(x), "i4")
    )
    sum_leaves(trees, forest.increments, forest.bagging, block, new_walker(forest.shape, *x.shape))
    left_out = left_out_by_tree(forest.bagging, count, subject).astype("i4")
    return forest._finish(block.totals, left_out.ravel()).risk.reshape(count, len(x), -1)


def shape_of(trees: Trees) -> Shape:
    """The fan is -1 if the nodes are not linked as trees."""
    nodes = int(np.diff(trees.node_start).max())
    fan = widest_fan(trees, np.empty((nodes, 2), np.int64))
    splits = (trees.left.size - trees.node_start.size + 1) // 2
    return Shape(nodes, fan, trees.column.size / max(splits, 1))


def _plan(settings: Settings, timeline: Timeline, steps: Array) -> Plan:
    aggregate = AGGREGATES[settings.aggregate] if settings.aggregate else aggregation.HAZARDS
    causes = 1 + bool(timeline.rivals.any())
    pools = aggregate in (aggregation.POOLED, aggregation.WEIGHTED)
    additive = aggregate == aggregation.SURVIVAL or (aggregate, causes) == (aggregation.CUMHAZ, 1)
    kept = steps[steps > 0] if additive else np.arange(1, steps[-1] + 1)
    at_risk = np.maximum(timeline.at_risk, 1e-300)
    return Plan(
        aggregate=aggregate,
        causes=causes,
        channels=causes + pools,
        positions=kept.size,
        position=np.searchsorted(kept, np.arange(len(timeline) + 2)),
        reported=np.searchsorted(kept, steps, "right"),
        prior=float(timeline.prior) * (aggregate == aggregation.WEIGHTED),
        hazard=np.column_stack([timeline.events / at_risk, timeline.rivals / at_risk]),
        damping=np.array(timeline.damping),
    )


def _increments(trees: Trees, plan: Plan, workers: Workers) -> Increments:
    slots, parts = plan.positions * plan.channels, slices(trees.left.size, NODES_PER_TASK)

    def room(nodes: slice) -> int:
        leaves = np.count_nonzero(trees.left[nodes] == 0)
        tallies = trees.tally_start[nodes.stop] - trees.tally_start[nodes.start]
        sparse = (tallies + leaves) * plan.channels
        padded = slots <= FEW_SLOTS
        return int(leaves * slots if padded else min(leaves * slots, sparse))

    starts = np.cumsum([0, *map(room, parts)]).tolist()
    increments = Increments(
        np.empty((trees.left.size, 2), "i8"), np.empty(starts[-1], "u4"), np.empty(starts[-1], "i8")
    )

    def fill(part: int) -> None:
        writer, nodes = Writer(increments, np.full(slots + 1, -1)), parts[part]
        fill_increments(trees, plan, writer, nodes.start, nodes.stop, starts[part])

    workers.each(fill, range(len(parts)))
    return increments
