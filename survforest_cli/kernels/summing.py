"""Add up what the leaves of a block's rows hold.

A leaf's increments are a sparse list. Where a row has few totals, the leaves of eight trees are
spread into a dense table, so that each row adds all eight with a few vector operations.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.eights import EIGHT, SLOTS_AT_ONCE, add_eight, aligned_zeros
from survforest_cli.kernels.runtime.jit import helper, kernel, unsigned
from survforest_cli.kernels.types import Array, Bagging, Trees
from survforest_cli.kernels.walking import (
    CHUNK,
    Block,
    Shape,
    Walker,
    descend,
    load_tree,
    start_visits,
    unpack,
)

FEW_SLOTS = 8  # up to this many totals, every leaf has one increment for each
TABLED_SLOTS = 64  # with more, a table would be mostly zeros
STAGGER = 64  # spare items after a tree's rows, so that the trees fall on different cache sets


class Increments(NamedTuple):
    """What each leaf adds to a row's totals. Integers add up the same in any order."""

    span: Array  # (nodes, 2) int64: where a leaf's increments start and stop
    slot: Array  # uint32: which of the totals
    amount: Array  # int64, in fixed point


class LeafTable(NamedTuple):
    """The increments of eight trees, in full. One with no slots is not used."""

    amounts: Array  # (8, nodes + 1, slots); the extra node is zeros, for a row that reaches no leaf
    reached: Array  # (8, rows): each row's leaf


def new_totals(rows: int, slots: int) -> Array:
    """Zeros, with the spare slots that a `LeafTable` has too."""
    return aligned_zeros(rows, -(-slots // SLOTS_AT_ONCE) * SLOTS_AT_ONCE)


def new_table(nodes: int, rows: int, slots: int, kind: str = "u4") -> LeafTable:
    """For trees of at most so many nodes, whose numbers fit in the NumPy type `kind`."""
    reached = np.empty((EIGHT, rows + STAGGER), kind)
    return LeafTable(aligned_zeros(EIGHT, nodes + 1, slots), reached)


def table_for(shape: Shape, block: Block) -> LeafTable:
    """A table, if each row has one leaf in a tree and there are enough rows to repay filling it."""
    rows, slots = block.totals.shape
    one_leaf_each = shape.fan == 1 and rows == len(block.x)
    repays = one_leaf_each and slots <= TABLED_SLOTS and rows >= shape.nodes
    return new_table(shape.nodes, rows, slots) if repays else new_table(0, 0, 0)


@kernel
def sum_leaves(
    trees: Trees,
    increments: Increments,
    bagging: Bagging,
    block: Block,
    walker: Walker,
    table: LeafTable,
) -> None:
    """Add the increments of each row's leaves to its totals.

    If the totals are (trees * rows, slots), each tree's are kept apart.
    """
    rows, count = block.x.shape[0], trees.node_start.size - 1
    rows_apart = rows if block.totals.shape[0] > rows else 0
    tabled = table.amounts.size > 0
    for tree in range(count):
        root = trees.node_start[tree]
        nodes = trees.node_start[tree + 1] - root
        totals = block.totals[tree * rows_apart :]
        reached = table.reached[tree % EIGHT]
        load_tree(trees, tree, walker)
        if tabled:
            fill_table(trees, increments, tree, table)
        for start in range(0, rows, CHUNK):
            started = start_visits(bagging, tree, block, start, walker.visits)
            arrived = descend(trees, root, block.x, walker, started)
            arrivals = walker.arrivals
            if tabled:
                for i in range(arrived):
                    row, leaf = unpack(arrivals[i])
                    reached[row] = leaf
                continue
            if block.totals.shape[1] > FEW_SLOTS:
                sort_by_leaf(walker, arrived, nodes)
                arrivals = walker.visits
            for i in range(arrived):
                row, leaf = unpack(arrivals[i])
                add_leaf(increments, root + leaf, totals[row], 1)
        if tabled:
            add_table_if_full(table, tree, count, block.totals)


@helper
def add_leaf(increments: Increments, leaf: int, totals: Array, sign: int) -> None:
    """Add a leaf's increments to one row's totals, or subtract them if `sign` is -1."""
    position, stop = increments.span[unsigned(leaf), 0], increments.span[unsigned(leaf), 1]
    while position < stop:
        at = unsigned(position)
        totals[increments.slot[at]] += sign * increments.amount[at]
        position += 1


@helper
def sort_by_leaf(walker: Walker, count: int, nodes: int) -> None:
    """Put the arrivals in `visits`, so that increments are read in order and loops repeat."""
    places = walker.places
    for node in range(nodes + 1):
        places[node] = 0
    for i in range(count):
        places[unsigned((walker.arrivals[i] >> 32) + 1)] += 1
    for node in range(nodes):
        places[node + 1] += places[node]
    for i in range(count):
        leaf = unpack(walker.arrivals[i])[1]
        walker.visits[places[leaf]] = walker.arrivals[i]
        places[leaf] += 1


@helper
def fill_table(trees: Trees, increments: Increments, tree: int, table: LeafTable) -> None:
    """Enter one tree's leaves. The first of eight trees also sends every row to no leaf."""
    root, amounts = trees.node_start[tree], table.amounts[tree % EIGHT]
    if tree % EIGHT == 0:
        no_leaf = amounts.shape[0] - 1
        for member in range(EIGHT):
            for row in range(table.reached.shape[1]):
                table.reached[member, row] = no_leaf
    for node in range(trees.node_start[tree + 1] - root):
        if trees.left[unsigned(root + node)] == 0:
            for slot in range(amounts.shape[1]):
                amounts[node, slot] = 0
            add_leaf(increments, root + node, amounts[node], 1)


@helper
def add_table_if_full(table: LeafTable, tree: int, count: int, totals: Array) -> None:
    """Add each row's leaves to its totals, after every eighth of `count` trees and the last."""
    if tree % EIGHT == EIGHT - 1 or tree == count - 1:
        for row in range(totals.shape[0]):
            add_eight(totals, row, table.amounts, table.reached)
