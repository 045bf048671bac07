"""Send a block of rows down each tree, and add up what their leaves hold.

All rows move one level at a time, so the processor overlaps their work and predicts no branch.
"""

from typing import Any, NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.jit import as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.lanes import LANES, clear, dot
from survforest_cli.kernels.runtime.random import chance_left_out, derive, tree_key, uniform
from survforest_cli.kernels.types import Array, Bagging, Trees

DENSE_ADVANTAGE = 8  # a vector of columns costs about as much as LANES / this many terms
THRESHOLD, KIND = 2, 3  # places in a route, after the two children
SPLIT, LEAF, FORK = 0, 1, 2  # kinds of node; a fork divides the periods, so a row goes both ways
CHUNK = 1024  # rows that travel together, within the first-level cache
FEW_SLOTS = 8  # up to this many totals, every leaf has one increment for each


class Increments(NamedTuple):
    """What each leaf adds to a row's totals. Integers add up the same in any order."""

    span: Array  # (nodes, 2) int64: where a leaf's increments start and stop
    slot: Array  # uint32: which of the totals
    amount: Array  # int64, in fixed point


class Block(NamedTuple):
    """Rows to predict, and the totals of the leaves that they reach."""

    x: Array  # (rows, width) int8
    subject: Array  # uint32, for out-of-bag prediction; empty to use every tree
    totals: Array  # (rows, slots) int64
    trees: Array  # by row: how many trees took part


class Walker(NamedTuple):
    """One thread's scratch memory for walking. A visit is a row at a node."""

    forks: bool  # whether any split divides the periods
    routes: Array  # (nodes, 4) int32: one tree's left and right child, threshold and kind
    dense: Array  # (nodes, width): its coefficients; empty to go term by term
    visits: Array  # those under way, each as node << 32 | row
    arrivals: Array  # those that have reached a leaf
    places: Array  # by node, for sorting the arrivals


class Shape(NamedTuple):
    """What a forest needs from its walkers."""

    nodes: int  # in its largest tree
    fan: int  # the most leaves that one row can reach in one tree
    terms: float  # per split


def new_walker(shape: Shape, rows: int, width: int) -> Walker:
    """A walker for blocks of (rows, width), with dense coefficients where those are faster."""
    dense = width <= DENSE_ADVANTAGE * shape.terms + LANES
    room = min(rows, CHUNK) * shape.fan + 1
    return Walker(
        shape.fan > 1,
        np.empty((shape.nodes, 4), "i4"),
        np.zeros((shape.nodes if dense else 0, width), "i1"),
        np.empty(room, "i8"),
        np.empty(room, "i8"),
        np.empty(shape.nodes + 1, "u4"),
    )


@kernel
def widest_fan(trees: Trees, fans: Array) -> int:
    """The most leaves that one row reaches in one tree, or -1 if the links do not form trees."""
    widest = 1
    for tree in range(trees.node_start.size - 1):
        root, stop = trees.node_start[tree], trees.node_start[tree + 1]
        for node in range(stop - root - 1, -1, -1):
            left = as_int(trees.left[root + node])
            if left == 0:
                fans[node, 0], fans[node, 1] = 1, node + 1
                continue
            # In preorder, the left child follows the end of the right child's subtree.
            if not node + 1 < left < stop - root or fans[node + 1, 1] != left:
                return -1
            one, other = fans[node + 1, 0], fans[left, 0]
            fans[node, 0] = one + other if is_fork(trees, root + node) else max(one, other)
            fans[node, 1] = fans[left, 1]
        if fans[0, 1] != stop - root:
            return -1
        widest = max(widest, fans[0, 0])
    return widest


@kernel
def sum_leaves(
    trees: Trees, increments: Increments, bagging: Bagging, block: Block, walker: Walker
) -> None:
    """Add the increments of each row's leaves to its totals.

    If the totals are (trees * rows, slots), each tree's are kept apart.
    """
    rows_apart = block.x.shape[0] if block.totals.shape[0] > block.x.shape[0] else 0
    for tree in range(trees.node_start.size - 1):
        root, totals = trees.node_start[tree], block.totals[tree * rows_apart :]
        load_tree(trees, tree, walker)
        for start in range(0, block.x.shape[0], CHUNK):
            count = start_visits(bagging, tree, block, start, walker.visits)
            count, arrivals = descend(trees, root, block.x, walker, count), walker.arrivals
            if block.totals.shape[1] > FEW_SLOTS:
                sort_by_leaf(walker, count, trees.node_start[tree + 1] - root)
                arrivals = walker.visits
            for i in range(count):
                row, leaf = unpack(arrivals[i])
                add_leaf(increments, root + leaf, totals[row], 1)


@helper
def unpack(visit: int) -> tuple[Any, Any]:
    """A visit's row and node."""
    return np.uint32(visit), np.uint32(visit >> 32)


@helper
def is_fork(trees: Trees, node: int) -> bool:
    """Whether a split has no terms, and so divides the periods."""
    return trees.term_start[unsigned(node)] == trees.term_start[unsigned(node + 1)]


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
def load_tree(trees: Trees, tree: int, walker: Walker) -> None:
    """Lay one tree out for walking. A leaf or a fork leads to itself."""
    root, dense = trees.node_start[tree], walker.dense
    for node in range(trees.node_start[tree + 1] - root):
        at, route = unsigned(root + node), walker.routes[node]
        left = as_int(trees.left[at])
        start, stop = trees.term_start[at], trees.term_start[unsigned(root + node + 1)]
        route[0], route[1] = (left, node + 1) if start < stop else (node, node)
        route[THRESHOLD] = trees.threshold[at]
        route[KIND] = LEAF if left == 0 else FORK if start == stop else SPLIT
        if dense.size and left:
            for lane in range(0, dense.shape[1], LANES):
                clear(dense, node * dense.shape[1] + lane)
            for term in range(start, stop):
                dense[node, trees.column[unsigned(term)]] = trees.coefficient[unsigned(term)]


@helper
def start_visits(bagging: Bagging, tree: int, block: Block, start: int, visits: Array) -> int:
    """Put the chunk's rows at the root, less any that the tree was grown on."""
    key, left_out, count = tree_key(bagging, tree), chance_left_out(bagging), 0
    for row in range(start, min(start + CHUNK, block.x.shape[0])):
        at = np.uint32(row)
        takes_part = block.subject.size == 0 or uniform(derive(key, block.subject[at])) < left_out
        visits[unsigned(count)] = row
        block.trees[at] += takes_part
        count += takes_part
    return count


@helper
def dense_projection(x: Array, row: int, dense: Array, node: int, width: int) -> int:
    """A row's projection at a node, as a dot product over all columns."""
    projection = dot(x, row * width, dense, node * width)
    for start in range(LANES, width, LANES):
        projection += dot(x, row * width + start, dense, node * width + start)
    return projection


@helper
def sparse_projection(trees: Trees, node: int, x: Array, row: int) -> int:
    """A row's projection at a node, term by term."""
    projection = 0
    term, stop = trees.term_start[unsigned(node)], trees.term_start[unsigned(node + 1)]
    while term < stop:
        projection += trees.coefficient[unsigned(term)] * x[row, trees.column[unsigned(term)]]
        term += 1
    return projection


@helper
def follow(routes: Array, row: int, node: int, projection: int) -> int:
    """The next visit. The child is looked up, as a branch would be wrong half the time."""
    return as_int(routes[node, unsigned(projection > routes[node, THRESHOLD])]) << 32 | row


@helper
def advance(trees: Trees, root: int, x: Array, walker: Walker, count: int) -> None:
    """Move each visit down one level. The loop is repeated so that each copy is specialised."""
    visits, routes, dense, width = walker.visits, walker.routes, walker.dense, x.shape[1]
    if dense.size == 0:
        for i in range(count):
            row, node = unpack(visits[i])
            visits[i] = follow(routes, row, node, sparse_projection(trees, root + node, x, row))
    elif width == LANES:
        for i in range(count):
            row, node = unpack(visits[i])
            visits[i] = follow(routes, row, node, dot(x, row * LANES, dense, node * LANES))
    else:
        for i in range(count):
            row, node = unpack(visits[i])
            visits[i] = follow(routes, row, node, dense_projection(x, row, dense, node, width))


@helper
def descend(trees: Trees, root: int, x: Array, walker: Walker, count: int) -> int:
    """Take `count` visits to their leaves. Returns the number of arrivals."""
    visits, routes, arrived = walker.visits, walker.routes, 0
    # Setting arrivals aside costs half as much as a level, so it is not done at every one.
    stride = 1 if walker.dense.size == 0 else 2 if walker.forks else 3
    while count:
        for _ in range(stride):
            advance(trees, root, x, walker, count)
        for i in range(count if walker.forks else 0):  # a visit to a fork becomes two
            row, node = unpack(visits[i])
            forked = as_int(routes[node, KIND] == FORK)
            visits[unsigned(count)] = as_int(trees.left[unsigned(root + node)]) << 32 | row
            visits[i] += forked << 32
            count += forked
        moving = 0
        for i in range(count):
            visit = visits[i]
            visits[unsigned(moving)] = walker.arrivals[unsigned(arrived)] = visit
            in_leaf = routes[unsigned(visit >> 32), KIND] & LEAF
            arrived, moving = arrived + in_leaf, moving + 1 - in_leaf
        count = moving
    return arrived
