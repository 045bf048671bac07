"""How a row's totals change when one feature at a time is altered.

A row keeps its path until the alteration flips a split, which takes one multiplication per term
to find out. Only the rest of a flipped path is walked again.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.jit import as_int, helper, kernel, unsigned
from survforest_cli.kernels.types import Array, Bagging, Trees
from survforest_cli.kernels.walking import (
    CHUNK,
    FORK,
    KIND,
    LEAF,
    THRESHOLD,
    Block,
    Increments,
    Walker,
    add_leaf,
    dense_projection,
    is_fork,
    load_tree,
    sparse_projection,
    start_visits,
    unpack,
)


class Alteration(NamedTuple):
    x: Array  # like the block's, with every column altered
    feature: Array  # by column
    column_start: Array  # by feature
    changes: Array  # (rows, features, slots) int64


class Trail(NamedTuple):
    """Scratch for following one row down one tree."""

    shift: Array  # by feature: what it adds to the current projection
    parted_until: Array  # by feature: the node at which its path rejoins the row's own
    forks: Array  # the branches of the row's own path that are still to follow
    leaves: Array  # the row's own leaves
    other_forks: Array
    other_leaves: Array


class Place(NamedTuple):
    root: int
    row: int
    x: Array
    walker: Walker


def new_trail(features: int, fan: int) -> Trail:
    return Trail(*np.zeros((2, features), "i8"), *np.zeros((4, fan + 2), "i8"))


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
    """Fill `alteration.changes`. The block's x is changed and restored along the way."""
    offset = 0  # added to node numbers, so that `parted_until` never needs clearing
    for tree in range(trees.node_start.size - 1):
        root, nodes = trees.node_start[tree], trees.node_start[tree + 1] - trees.node_start[tree]
        load_tree(trees, tree, walker)
        for start in range(0, block.x.shape[0], CHUNK):
            for i in range(start_visits(bagging, tree, block, start, walker.visits)):
                place = Place(root, unpack(walker.visits[i])[0], block.x, walker)
                trace(trees, increments, place, alteration, trail, offset, nodes)
                offset += nodes


@helper
def margin_at(trees: Trees, place: Place, node: int) -> int:
    """Positive if the row goes right."""
    x, dense, threshold = place.x, place.walker.dense, place.walker.routes[node, THRESHOLD]
    if dense.size:
        return dense_projection(x, place.row, dense, node, x.shape[1]) - threshold
    return sparse_projection(trees, place.root + node, x, place.row) - threshold


@helper
def reach_leaves(trees: Trees, place: Place, node: int, forks: Array, leaves: Array) -> int:
    """List the leaves that the row reaches from a node, in preorder. Returns how many."""
    waiting = found = 0
    while True:
        route = place.walker.routes[unsigned(node)]
        if route[KIND] == FORK:
            forks[waiting] = trees.left[place.root + node]
            node, waiting = node + 1, waiting + 1
            continue
        if route[KIND] != LEAF:
            node = route[unsigned(margin_at(trees, place, unsigned(node)) > 0)]
            continue
        leaves[found], found = node, found + 1
        if waiting == 0:
            return found
        waiting -= 1
        node = forks[waiting]


@helper
def trace(
    trees: Trees,
    increments: Increments,
    place: Place,
    alteration: Alteration,
    trail: Trail,
    offset: int,
    nodes: int,
) -> None:
    """Follow the row's own path, and account for each feature that would divert it."""
    own = reach_leaves(trees, place, 0, trail.forks, trail.leaves)
    node, waiting = 0, 1
    trail.forks[0] = nodes
    while node < nodes:
        at = unsigned(place.root + node)
        left = as_int(trees.left[at])
        if left == 0:
            waiting -= 1
            node = trail.forks[waiting]
            continue
        trail.forks[waiting] = left
        waiting += is_fork(trees, place.root + node)
        margin, end = margin_at(trees, place, node), trail.forks[waiting - 1]
        start, stop = trees.term_start[at], trees.term_start[place.root + node + 1]
        measure_shifts(trees, place, alteration, trail.shift, start, stop)
        for term in range(start, stop):
            feature = alteration.feature[trees.column[unsigned(term)]]
            flips = (margin + trail.shift[feature] > 0) != (margin > 0)
            trail.shift[feature] = 0
            if flips and trail.parted_until[feature] <= offset + node:
                trail.parted_until[feature] = offset + end
                changes = alteration.changes[place.row, feature]
                for leaf in trail.leaves[:own]:
                    if node < leaf < end:
                        add_leaf(increments, place.root + leaf, changes, -1)
                other_side = left if margin > 0 else node + 1
                divert(trees, increments, place, alteration, trail, feature, other_side)
        node = node + 1 if margin > 0 else left


@helper
def measure_shifts(
    trees: Trees, place: Place, alteration: Alteration, shift: Array, start: int, stop: int
) -> None:
    for term in range(start, stop):
        column = trees.column[unsigned(term)]
        difference = alteration.x[place.row, column] - place.x[place.row, column]
        shift[alteration.feature[column]] += trees.coefficient[unsigned(term)] * difference


@helper
def divert(
    trees: Trees,
    increments: Increments,
    place: Place,
    alteration: Alteration,
    trail: Trail,
    feature: int,
    node: int,
) -> None:
    """Add the leaves that the row reaches from a node with one feature altered."""
    swap_feature(place, alteration, feature)
    found = reach_leaves(trees, place, node, trail.other_forks, trail.other_leaves)
    swap_feature(place, alteration, feature)
    for leaf in trail.other_leaves[:found]:
        add_leaf(increments, place.root + leaf, alteration.changes[place.row, feature], 1)


@helper
def swap_feature(place: Place, alteration: Alteration, feature: int) -> None:
    own, altered = place.x[place.row], alteration.x[place.row]
    for column in range(alteration.column_start[feature], alteration.column_start[feature + 1]):
        own[column], altered[column] = altered[column], own[column]
