"""The arrays that kernels share."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
# An array that a model file holds says its type, which it is given again on loading.
Int8 = Annotated[Array, "i1"]
Int32 = Annotated[Array, "i4"]
Int64 = Annotated[Array, "i8"]
UInt8 = Annotated[Array, "u1"]
UInt16 = Annotated[Array, "u2"]
UInt32 = Annotated[Array, "u4"]
Float32 = Annotated[Array, "f4"]
Float64 = Annotated[Array, "f8"]

CENSORED, EVENT, COMPETING = 0, 1, 2  # a row's status; further competing causes count on
UNIT = 32  # one standard deviation of an encoded number
PRESENT = 2 * UNIT  # the code of a dummy that is set
LARGEST_HAZARD = 12 * math.log(10)  # cumulative; no one is left once survival is under 1e-12

# What a leaf records.
EVENT_TIMES, EVERY_CHANGE, ONE_HAZARD = range(3)


class Sample(NamedTuple):
    """Encoded rows in time order, with events before censoring at a tie.

    Time is counted in steps of the model's grid, from 1. A row is at risk in (entry, step].
    """

    x: Array  # (rows, columns padded to whole lanes) int8: the encoded features
    step: Array  # uint16: the last step at which the row is at risk
    entry: Array  # uint16: 0 if the row is at risk from the start
    status: Array  # uint8: CENSORED, or the cause of failure from EVENT on
    weight: Array  # float32
    subject: Array  # uint32: the rows of a subject enter a bag together
    columns: int  # of x, without the padding
    steps: int  # of the grid
    causes: int  # the event and those that compete with it
    delayed: bool  # whether any row enters late (left truncation)

    def take(self, rows: Array) -> "Sample":
        """Some of the rows, in the order given."""
        parts: Any = (part[rows] if isinstance(part, np.ndarray) else part for part in self)
        return Sample(*parts)


class Bagging(NamedTuple):
    """How subjects are drawn into each tree's bag."""

    seed: int
    fraction: float  # how often a subject is drawn, on average
    replace: bool  # a bootstrap if true, otherwise a subsample


class Rules(NamedTuple):
    """The settings for growing a tree that every forest shares."""

    bagging: Bagging
    mtry: int  # columns drawn at a node
    cuts: int  # random cuts compared along a direction; 0 for every cut
    tries: int  # directions that an oblique node draws before it becomes a leaf
    min_statistic: float  # the log-rank statistic that a split must exceed
    min_leaf: int  # rows, or person-periods in the discrete forest; so is min_split
    min_leaf_events: int
    min_split: int
    min_split_events: int
    max_depth: int
    leaves: int  # what a leaf records: EVENT_TIMES, EVERY_CHANGE or ONE_HAZARD


class Trees(NamedTuple):
    """A forest as flat arrays, each tree in preorder.

    A split is a list of terms, each a column and a coefficient. A row goes right, to the next node,
    if its sum of coefficient * x[column] is above the threshold. A split with no terms (a fork)
    divides the periods, so a row goes both ways.

    A leaf is a list of tallies: the weight at risk and failing at a step. They are in step order,
    and each `at_risk` holds from just after the tally before it. Each `_start` array gives the
    offset at which a tree's nodes, or a node's terms or tallies, begin.
    """

    node_start: Int64  # (trees + 1)
    left: UInt32  # by node: the left child, counted from the tree's root; 0 in a leaf
    threshold: Int32  # by node
    term_start: Int64  # (nodes + 1)
    column: UInt32  # by term
    coefficient: Int8  # by term
    tally_start: Int64  # (nodes + 1)
    step: UInt16  # by tally
    at_risk: Float32  # by tally
    events: Float32  # (tallies, causes)


# What each array of Trees has one item for
TREE_LAYOUT = {
    "node_start": "trees",
    **dict.fromkeys(("left", "threshold", "term_start", "tally_start"), "nodes"),
    **dict.fromkeys(("column", "coefficient"), "terms"),
    **dict.fromkeys(("step", "at_risk", "events"), "tallies"),
}


def tree_array_length(name: str, sizes: dict[str, int]) -> int:
    """The length of one array of Trees. Offsets have one more item than what they index."""
    return sizes[TREE_LAYOUT[name]] + (1 if name.endswith("_start") else 0)


def tree_sizes(trees: Trees, count: int) -> dict[str, int]:
    """The numbers of nodes, terms and tallies in the first `count` trees."""
    nodes = int(trees.node_start[count])
    terms, tallies = int(trees.term_start[nodes]), int(trees.tally_start[nodes])
    return {"trees": count, "nodes": nodes, "terms": terms, "tallies": tallies}


def within(array: Array, low: float, high: float = np.inf) -> bool:
    """Whether every item is in this closed range."""
    return array.size == 0 or bool(low <= array.min() and array.max() <= high)


def are_offsets(start: Array, least: int = 0) -> bool:
    """Whether these are the starts of consecutive parts, each at least so long."""
    return start.ndim == 1 and within(np.diff(start), least, 1 << 32)
