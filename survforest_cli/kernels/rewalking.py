"""How a row's totals change when one feature at a time is altered.

A row keeps its leaves unless the alteration flips a split on its path, which takes one
multiplication per term to rule out. Only where it might is an altered copy of the row walked.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from survforest_cli.kernels.runtime.eights import EIGHT, add_difference
from survforest_cli.kernels.runtime.jit import as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.lanes import LANES, copy, dot, products_above
from survforest_cli.kernels.summing import (
    Increments,
    LeafTable,
    add_leaf,
    fill_table,
    new_totals,
    table_for,
)
from survforest_cli.kernels.types import Array, Bagging, Trees
from survforest_cli.kernels.walking import (
    CHUNK,
    THRESHOLD,
    Block,
    Shape,
    Walker,
    descend,
    load_tree,
    new_walker,
    sparse_projection,
    start_visits,
    unpack,
)


class Alteration(NamedTuple):
    """Other values for a block's features, and what each feature's would do to the totals."""

    x: Array  # like the block's, with every column altered
    column_start: Array  # by feature: its first column
    feature: Array  # by column
    reach: Array  # like x: a column's change, times how many of its feature's columns change
    changes: Array  # (rows * features, slots) int64: the result, to be added to the totals


class Trail(NamedTuple):
    """Scratch memory for the rows' own paths down one tree, and for what may divert them."""

    leaves: Array  # (rows, fan): those that each row reaches
    leaf_count: Array  # by row
    marks: Array  # uint32, with a bit for each column that might divert one row
    suspects: Array  # (count, 2): a row, and a feature that might divert it
    copies: Array  # (CHUNK, width): some suspects' rows, each with its feature altered


def altered_totals(
    trees: Trees,
    increments: Increments,
    bagging: Bagging,
    shape: Shape,
    block: Block,
    other: Array,
    column_start: Array,
) -> Array:
    """(1 + features, rows, slots): the block's totals, and those with each feature from `other`."""
    (rows, width), features, slots = block.x.shape, column_start.size - 1, block.totals.shape[1]
    feature = np.repeat(np.arange(features), np.diff(column_start))
    # If a feature's columns flip a split together, then the reach of one of them does too.
    reach = other.astype("i2") - block.x
    changed_before = np.insert(np.cumsum(reach != 0, axis=1, dtype="i2"), 0, 0, axis=1)
    reach[:, : feature.size] *= np.diff(changed_before[:, column_start])[:, feature]
    changes = new_totals(rows * features, slots)
    alteration = Alteration(other.copy(), column_start, feature, reach, changes)
    trail = Trail(
        np.empty((rows, shape.fan), "u4"),
        np.zeros(rows, "u4"),
        np.zeros(width // LANES, "u4"),
        np.empty((CHUNK + features, 2), "u4"),
        np.empty((CHUNK, width), "i1"),
    )
    walker, table = new_walker(shape, CHUNK, width), table_for(shape, block)
    sum_changes(trees, increments, bagging, block, walker, table, alteration, trail)
    totals = np.empty((1 + features, rows, slots), "i8")
    totals[0] = block.totals
    np.add(changes.reshape(rows, features, slots).swapaxes(0, 1), block.totals, out=totals[1:])
    return totals


@kernel
def sum_changes(
    trees: Trees,
    increments: Increments,
    bagging: Bagging,
    block: Block,
    walker: Walker,
    table: LeafTable,
    alteration: Alteration,
    trail: Trail,
) -> None:
    """Fill the block's totals and `alteration.changes`."""
    rows, width = block.x.shape
    for tree in range(trees.node_start.size - 1):
        root, amounts = trees.node_start[tree], table.amounts[tree % EIGHT]
        load_tree(trees, tree, walker)
        if amounts.size:
            fill_table(trees, increments, tree, table)
        for start in range(0, rows, CHUNK):
            count = start_visits(bagging, tree, block, start, walker.visits)
            for i in range(descend(trees, root, block.x, walker, count)):
                row, leaf = unpack(walker.arrivals[i])
                if amounts.size:  # its last node is zeros
                    add_difference(block.totals, row, amounts, leaf, len(amounts) - 1)
                else:
                    add_leaf(increments, root + leaf, block.totals[row], 1)
                trail.leaves[row, trail.leaf_count[row]] = leaf
                trail.leaf_count[row] += 1
        count = 0
        for row in range(rows):
            for own in range(trail.leaf_count[unsigned(row)]):
                leaf = trail.leaves[unsigned(row), own]
                if width == LANES:  # a constant width makes a faster copy of the loop
                    mark_columns(trees, root, block.x, LANES, walker, alteration, trail, row, leaf)
                else:
                    mark_columns(trees, root, block.x, width, walker, alteration, trail, row, leaf)
            count = add_suspects(row, alteration, trail, count)
            while count >= (CHUNK if row < rows - 1 else 1):
                last = trail.suspects[max(count - CHUNK, 0) : count]
                copy_rows(block.x, alteration, last, trail.copies)
                walk_copies(trees, increments, root, amounts, walker, alteration, trail, last)
                count -= len(last)
        for row in range(rows):
            trail.leaf_count[row] = 0


@helper
def mark_columns(
    trees: Trees,
    root: int,
    x: Array,
    width: int,
    walker: Walker,
    alteration: Alteration,
    trail: Trail,
    row: int,
    leaf: int,
) -> None:
    """Mark each column that might flip a split on the row's way to its leaf."""
    node, reach, dense = np.uint32(0), alteration.reach, walker.dense
    while node != leaf:
        at = unsigned(root + node)
        term, stop = trees.term_start[at], trees.term_start[at + unsigned(1)]
        slack = as_int(walker.routes[node, THRESHOLD])  # less the projection: negative to go right
        if dense.size and stop > term + 1:
            for lane in range(0, width, LANES):
                slack -= dot(dense, node * width + lane, x, row * width + lane)
            for lane in range(0, width, LANES):
                right = products_above(dense, node * width + lane, reach, row * width + lane, slack)
                trail.marks[unsigned(lane // LANES)] |= right ^ (slack >> 63)
        else:
            slack -= sparse_projection(trees, at, x, unsigned(row))
            while term < stop:
                column = trees.column[unsigned(term)]
                right = trees.coefficient[unsigned(term)] * reach[unsigned(row), column] > slack
                trail.marks[unsigned(column // LANES)] |= (right != (slack < 0)) << column % LANES
                term += 1
        node = trees.left[at] if leaf >= trees.left[at] else np.uint32(node + 1)


@helper
def add_suspects(row: int, alteration: Alteration, trail: Trail, count: int) -> int:
    """List the row once for each marked feature, and clear the marks. Returns the new count."""
    previous = -1
    for word in range(trail.marks.size):
        bits, trail.marks[word] = as_int(trail.marks[word]), 0
        while bits:
            feature = alteration.feature[unsigned(word * LANES + trailing_zeros(bits))]
            trail.suspects[unsigned(count), 0], trail.suspects[unsigned(count), 1] = row, feature
            count += feature != previous
            previous, bits = feature, bits & (bits - 1)
    return count


@helper
def copy_rows(x: Array, alteration: Alteration, suspects: Array, copies: Array) -> None:
    """Each suspect's row, with its feature altered."""
    width = x.shape[1]
    for i in range(len(suspects)):
        row, feature, lane = suspects[i, 0], suspects[i, 1], 0
        while lane < width:
            copy(copies, i * width + lane, x, row * width + lane)
            lane += LANES
        column = alteration.column_start[feature]
        while column < alteration.column_start[unsigned(feature + 1)]:
            copies[i, unsigned(column)] = alteration.x[row, unsigned(column)]
            column += 1


@helper
def walk_copies(
    trees: Trees,
    increments: Increments,
    root: int,
    amounts: Array,
    walker: Walker,
    alteration: Alteration,
    trail: Trail,
    suspects: Array,
) -> None:
    """Exchange the rows' own leaves for their copies', by any table of `amounts`."""
    changes, features = alteration.changes, alteration.column_start.size - 1
    for i in range(len(suspects)):
        walker.visits[i], row = i, suspects[i, 0]
        for own in range(0 if amounts.size else trail.leaf_count[row]):
            leaf = trail.leaves[row, own]
            add_leaf(increments, root + leaf, changes[row * features + suspects[i, 1]], -1)
    for i in range(descend(trees, root, trail.copies, walker, len(suspects))):
        at, leaf = unpack(walker.arrivals[i])
        place = suspects[at, 0] * features + suspects[at, 1]
        if amounts.size:
            add_difference(changes, place, amounts, leaf, trail.leaves[suspects[at, 0], 0])
        else:
            add_leaf(increments, root + leaf, changes[place], 1)
