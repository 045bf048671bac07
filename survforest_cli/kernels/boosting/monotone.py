"""Make a tree monotone: in every period, and in each column that has a direction.

A leaf is a box, with a range of codes in each column. A row that changes in one column can pass
only between boxes that overlap in all the others, so only such pairs are put in order. Ordering
more would add a false slope, which no later tree could take back.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import QUANTUM
from survforest_cli.kernels.runtime.jit import as_int, helper
from survforest_cli.kernels.types import Array

POOLING_SWEEPS = 10  # after these, a pair that is still out of order is nearly level


class Nodes(NamedTuple):
    """The nodes of the tree that is growing, whose leaves have yet to be applied."""

    span: Array  # (nodes, 2): where a leaf's rows start and stop
    change: Array  # (nodes, periods): what a leaf is to add to the log multiplier
    weight: Array  # (nodes, periods): its observed and expected events
    place: Array  # of a split's column among those drawn; -1 for a leaf
    box: Array  # (nodes, drawn columns, 2): its codes are above the first, and up to the second
    pairs: Array  # (pairs, 2): leaves of which the first must add no more than the second


def new_nodes(leaves: int, periods: int, mtry: int) -> Nodes:
    """Room for a tree with so many leaves."""
    nodes = 2 * leaves
    return Nodes(
        np.zeros((nodes, 2), "i8"),
        np.zeros((nodes, periods)),
        np.zeros((nodes, periods)),
        np.zeros(nodes, "i8"),
        np.full((nodes, mtry, 2), [-129, 127], "i2"),
        np.zeros((leaves**2, 2), "u2"),
    )


@helper
def fill_boxes(nodes: Nodes, left: Array, threshold: Array) -> None:
    """From the root down. `left` and `threshold` are those of this tree's nodes."""
    box = nodes.box
    for node in range(left.size):
        if left[node]:
            for place in range(box.shape[1]):
                for end in range(2):
                    box[node + 1, place, end] = box[left[node], place, end] = box[node, place, end]
            place = nodes.place[node]
            box[node + 1, place, 0] = box[left[node], place, 1] = threshold[node]


@helper
def find_pairs(nodes: Nodes, count: int, columns: Array, direction: Array) -> int:
    """Fill and count the pairs of leaves that lie apart in one column, which has a direction."""
    box, found = nodes.box, 0
    for low in range(count):
        for high in range(count if nodes.place[low] < 0 else 0):
            apart = rises = 0
            for place in range(box.shape[1] if nodes.place[high] < 0 else 0):
                side = as_int(box[low, place, 1] <= box[high, place, 0])
                side -= as_int(box[high, place, 1] <= box[low, place, 0])
                apart, rises = apart + abs(side), rises + side * direction[columns[place]]
            nodes.pairs[found, 0], nodes.pairs[found, 1] = low, high
            found += apart == 1 and rises > 0
    return found


@helper
def order_pairs(nodes: Nodes, count: int, pairs: int, period: int) -> None:
    """Pool each pair that is out of order, until none is. Late sweeps only raise, so it ends."""
    change, weight = nodes.change[:count, period], nodes.weight[:count, period]
    sweeps, moved = 0, True
    while moved:
        sweeps, moved = sweeps + 1, False
        for pair in range(pairs):
            low, high = nodes.pairs[pair, 0], nodes.pairs[pair, 1]
            if change[low] > change[high]:
                share = weight[high] / (weight[low] + weight[high]) * (sweeps <= POOLING_SWEEPS)
                change[low] = change[high] = change[low] - share * (change[low] - change[high])
                moved = True
    for node in range(count):  # to whole quanta, so that recording cannot undo the order
        change[node] = np.rint(change[node] / QUANTUM) * QUANTUM
