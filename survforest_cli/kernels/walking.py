"""Send a block of rows down a tree to their leaves.

All rows move one level at a time, so the processor overlaps their work and predicts no branch.
"""

from typing import Any, NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.eights import EIGHT, step_eight
from survforest_cli.kernels.runtime.jit import as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.lanes import LANES, clear
from survforest_cli.kernels.runtime.random import chance_left_out, derive, tree_key, uniform
from survforest_cli.kernels.types import Array, Bagging, Trees

DENSE_ADVANTAGE = 16  # a vector of columns costs about as much as LANES / this many terms
THRESHOLD, LEFT = 0, 1  # places in a route
NEVER = 2**31 - 1  # a threshold that no projection is above
SPLIT, LEAF, FORK = 0, 1, 2  # kinds of node; a fork divides the periods, so a row goes both ways
CHUNK = 1024  # rows that travel together, within the first-level cache


class Block(NamedTuple):
    """Rows to predict, and the totals of the leaves that they reach."""

    x: Array  # (rows, width) int8
    subject: Array  # uint32, for out-of-bag prediction; empty to use every tree
    totals: Array  # (rows, slots) int64
    trees: Array  # by row: how many trees took part


class Walker(NamedTuple):
    """One thread's scratch memory for walking. A visit is a row at a node."""

    forks: bool  # whether any split divides the periods
    routes: Array  # (nodes, 2) int32: one tree's thresholds and left children
    kinds: Array  # by node: SPLIT, LEAF or FORK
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
    room = min(rows, CHUNK) * shape.fan + EIGHT
    return Walker(
        shape.fan > 1,
        np.empty((shape.nodes, 2), "i4"),
        np.empty(shape.nodes, "u1"),
        np.zeros((shape.nodes if dense else 0, width), "i1"),
        np.empty(room, "i8"),
        np.empty(room, "i8"),
        np.empty(shape.nodes + 1, "u4"),
    )


@kernel
def widest_fan(trees: Trees, fans: Array) -> int:
    """The most leaves that one row reaches in one tree, or -1 if the links do not form trees.

    `fans` is scratch memory, (nodes, 2): the fan of each node's subtree, and where that ends.
    """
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


@helper
def unpack(visit: int) -> tuple[Any, Any]:
    """A visit's row and node."""
    return np.uint32(visit), np.uint32(visit >> 32)


@helper
def is_fork(trees: Trees, node: int) -> bool:
    """Whether a split has no terms, and so divides the periods."""
    return trees.term_start[unsigned(node)] == trees.term_start[unsigned(node + 1)]


@helper
def load_tree(trees: Trees, tree: int, walker: Walker) -> None:
    """Lay one tree out for walking. A leaf or a fork leads to itself."""
    root, dense = trees.node_start[tree], walker.dense
    for node in range(trees.node_start[tree + 1] - root):
        at, route = unsigned(root + node), walker.routes[node]
        left = as_int(trees.left[at])
        start, stop = trees.term_start[at], trees.term_start[unsigned(root + node + 1)]
        route[THRESHOLD] = trees.threshold[at] if start < stop else NEVER
        route[LEFT] = left if start < stop else node
        walker.kinds[node] = LEAF if left == 0 else FORK if start == stop else SPLIT
        if dense.size and left:
            for lane in range(0, dense.shape[1], LANES):
                clear(dense, node * dense.shape[1] + lane)
            for term in range(start, stop):
                dense[node, trees.column[unsigned(term)]] = trees.coefficient[unsigned(term)]


@helper
def start_visits(bagging: Bagging, tree: int, block: Block, start: int, visits: Array) -> int:
    """Put the chunk's rows at the root, less any that the tree was grown on."""
    rows = min(CHUNK, block.x.shape[0] - start)
    if block.subject.size == 0:
        for i in range(rows):
            visits[i] = start + i
            block.trees[unsigned(start + i)] += 1
        return rows
    key, left_out = tree_key(bagging, tree), chance_left_out(bagging)
    count = 0
    for row in range(start, start + rows):
        takes_part = uniform(derive(key, block.subject[unsigned(row)])) < left_out
        visits[unsigned(count)] = row
        block.trees[unsigned(row)] += takes_part
        count += takes_part
    return count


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
def advance(trees: Trees, root: int, x: Array, walker: Walker, count: int) -> None:
    """Move each visit down one level."""
    visits, routes, dense, width = walker.visits, walker.routes, walker.dense, x.shape[1]
    if dense.size == 0:
        for i in range(count):
            row, node = unpack(visits[i])
            goes_right = sparse_projection(trees, root + node, x, row) > routes[node, THRESHOLD]
            left = as_int(routes[node, LEFT])
            # Arithmetic, as a branch would be wrong half the time.
            visits[i] = (left + goes_right * (as_int(node) + 1 - left)) << 32 | row
        return
    for i in range(EIGHT):  # the last eight are filled up with visits that nothing reads
        visits[unsigned(count + i)] = 0
    if width == LANES:  # a constant width makes a faster copy of the loop
        for first in range(0, count, EIGHT):
            step_eight(visits, first, x, dense, LANES, routes)
    else:
        for first in range(0, count, EIGHT):
            step_eight(visits, first, x, dense, width, routes)


@helper
def pass_forks(trees: Trees, root: int, walker: Walker, count: int) -> int:
    """Send each visit at a fork right, and add another that goes left. Returns the new count."""
    visits, end = walker.visits, count
    for i in range(count):
        row, node = unpack(visits[i])
        forked = as_int(walker.kinds[node] == FORK)
        visits[unsigned(end)] = as_int(trees.left[unsigned(root + node)]) << 32 | row
        visits[i] += forked << 32
        end += forked
    return end


@helper
def descend(trees: Trees, root: int, x: Array, walker: Walker, count: int) -> int:
    """Take `count` visits to their leaves. Returns the number of arrivals."""
    visits, kinds = walker.visits, walker.kinds
    arrived = 0
    # Setting arrivals aside costs half as much as a level, so it is not done at every one.
    if walker.dense.size == 0:
        stride = 1
    elif walker.forks:
        stride = 2
    else:
        stride = 3
    levels = stride if walker.forks else 2 * stride  # few leaves are near the root
    while count:
        for _ in range(levels):
            advance(trees, root, x, walker, count)
        levels = stride
        if walker.forks:
            count = pass_forks(trees, root, walker, count)
        moving = 0
        for i in range(count):
            visit = visits[i]
            visits[unsigned(moving)] = walker.arrivals[unsigned(arrived)] = visit
            in_leaf = as_int(kinds[unsigned(visit >> 32)] & LEAF)
            arrived, moving = arrived + in_leaf, moving + 1 - in_leaf
        count = moving
    return arrived
