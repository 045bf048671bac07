"""How a row's totals change when one feature at a time is altered.

A row keeps its leaves unless the alteration flips a split on its path, which takes one
multiplication per term to rule out. Only the rows that might be diverted are walked again.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.jit import as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.lanes import LANES, dot
from survforest_cli.kernels.summing import Increments, add_leaf
from survforest_cli.kernels.types import Array, Bagging, Trees
from survforest_cli.kernels.walking import (
    CHUNK,
    THRESHOLD,
    Block,
    Walker,
    descend,
    load_tree,
    sparse_projection,
    start_visits,
    unpack,
)


class Alteration(NamedTuple):
    """Other values for a block's features, and what each feature's would do to the totals."""

    x: Array  # like the block's, with every column altered
    feature: Array  # by column: the feature that it encodes
    column_start: Array  # by feature: its first column
    reach: Array  # like x: a column's change, times how many of its feature's columns change
    changes: Array  # (features, rows, slots) int64: the result, to be added to the totals


class Lists(NamedTuple):
    """Several lists of bounded length in one array."""

    items: Array  # (lists, room) uint32
    length: Array


class Trail(NamedTuple):
    """What is known of the rows' own paths down one tree."""

    leaves: Lists  # by row
    suspects: Lists  # by feature: the rows that it might divert
    suspected_in: Array  # (rows, features): the last tree in which it might


def new_alteration(x: Array, other: Array, feature: Array, start: Array, slots: int) -> Alteration:
    """Prepare to replace each feature of x in turn by its codes in `other`.

    If a feature's columns flip a split together, then the reach of one of them does too.
    """
    change = (other.astype("i2") - x)[:, : feature.size]
    changed_before = np.insert(np.cumsum(change != 0, axis=1, dtype="i4"), 0, 0, axis=1)
    reach = np.ascontiguousarray(change * np.diff(changed_before[:, start])[:, feature])
    changes = np.zeros((start.size - 1, len(x), slots), "i8")
    return Alteration(other.copy(), feature, start, reach, changes)


def new_trail(rows: int, features: int, fan: int) -> Trail:
    """An empty trail for a block whose rows reach at most `fan` leaves in a tree."""

    def lists(count: int, room: int) -> Lists:
        return Lists(np.empty((count, room), "u4"), np.zeros(count, "u4"))

    return Trail(lists(rows, fan), lists(features, rows), np.full((rows, features), -1, "i2"))


@kernel
def sum_changes(
    trees: Trees,
    increments: Increments,
    bagging: Bagging,
    block: Block,
    walker: Walker,
    alteration: Alteration,
    trail: Trail,
) -> None:
    """Fill the block's totals and `alteration.changes`. Its x is changed and restored."""
    for tree in range(trees.node_start.size - 1):
        root = trees.node_start[tree]
        load_tree(trees, tree, walker)
        for start in range(0, block.x.shape[0], CHUNK):
            for row in range(start, min(start + CHUNK, block.x.shape[0])):
                trail.leaves.length[row] = 0
            count = start_visits(bagging, tree, block, start, walker.visits)
            for i in range(descend(trees, root, block.x, walker, count)):
                row, leaf = unpack(walker.arrivals[i])
                add_leaf(increments, root + leaf, block.totals[row], 1)
                append(trail.leaves, row, leaf)
                find_suspects(trees, tree, block.x, walker, alteration, trail, row, leaf)
            for feature in range(trail.suspects.length.size):
                if trail.suspects.length[feature]:
                    walk_again(trees, increments, root, block.x, walker, alteration, trail, feature)
                    trail.suspects.length[feature] = 0


@helper
def append(lists: Lists, which: int, item: int) -> None:
    """Add an item to one of the lists."""
    lists.items[which, lists.length[which]] = item
    lists.length[which] += 1


@helper
def find_suspects(
    trees: Trees,
    tree: int,
    x: Array,
    walker: Walker,
    alteration: Alteration,
    trail: Trail,
    row: int,
    leaf: int,
) -> None:
    """List the row under each feature that might flip a split on the way to its leaf."""
    node, root = 0, trees.node_start[tree]
    while node != leaf:
        at = unsigned(root + node)
        margin = margin_at(trees, root, x, walker, row, node)
        term, stop = trees.term_start[at], trees.term_start[unsigned(root + node + 1)]
        while term < stop:
            column = trees.column[unsigned(term)]
            shift = trees.coefficient[unsigned(term)] * alteration.reach[row, column]
            if (margin + shift > 0) != (margin > 0):
                feature = unsigned(alteration.feature[column])
                if trail.suspected_in[row, feature] != tree:
                    trail.suspected_in[row, feature] = tree
                    append(trail.suspects, feature, row)
            term += 1
        node = as_int(trees.left[at]) if leaf >= trees.left[at] else node + 1


@helper
def margin_at(trees: Trees, root: int, x: Array, walker: Walker, row: int, node: int) -> int:
    """The row's projection less the node's threshold: positive if it goes right."""
    margin, width = -as_int(walker.routes[unsigned(node), THRESHOLD]), x.shape[1]
    if walker.dense.size == 0:
        return margin + sparse_projection(trees, root + node, x, row)
    for start in range(0, width, LANES):
        margin += dot(x, row * width + start, walker.dense, node * width + start)
    return margin


@helper
def walk_again(
    trees: Trees,
    increments: Increments,
    root: int,
    x: Array,
    walker: Walker,
    alteration: Alteration,
    trail: Trail,
    feature: int,
) -> None:
    """Exchange the suspects' own leaves for those that they reach with the feature altered."""
    rows, changes = trail.suspects.items[feature], alteration.changes[feature]
    count = as_int(trail.suspects.length[feature])
    for i in range(count):
        walker.visits[i] = row = rows[i]
        for own in range(trail.leaves.length[row]):
            add_leaf(increments, root + trail.leaves.items[row, own], changes[row], -1)
    swap_feature(x, alteration, feature, rows[:count])
    for i in range(descend(trees, root, x, walker, count)):
        row, leaf = unpack(walker.arrivals[i])
        add_leaf(increments, root + leaf, changes[row], 1)
    swap_feature(x, alteration, feature, rows[:count])


@helper
def swap_feature(x: Array, alteration: Alteration, feature: int, rows: Array) -> None:
    """Exchange one feature's own and altered codes in these rows. A second call undoes it."""
    for column in range(alteration.column_start[feature], alteration.column_start[feature + 1]):
        for i in range(rows.size):
            at = rows[i], unsigned(column)
            x[at], alteration.x[at] = alteration.x[at], x[at]
