"""The scratch memory of one growing thread, reused from node to node."""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.lanes import LANES, padded
from survforest_cli.kernels.types import Array, Sample

CODES = 256  # the values of an int8
NONE_ALIKE = np.empty(0, "u4")  # the `first_alike` that merges no rows


class RiskSets(NamedTuple):
    """One node's outcome. A "time" is one of the node's own event times, numbered from 1.

    A search splits on two numbers for each row, `observed` and `expected`, whose meaning it sets.
    In the log-rank searches they are weighted events and expected events, and their difference is
    the martingale residual. In the permutation test they are the weighted, centred score and the
    weight. In the discrete search they are weighted events and person-periods.

    `periods.count_by_step` indexes the arrays by time with steps of the grid instead.
    """

    # By row of the node
    weight: Array
    status: Array
    exit: Array  # the row is at risk at times (entry, exit]
    entry: Array
    observed: Array  # events; in the permutation test, scores
    expected: Array  # expected events; weights (permutation test); person-periods (discrete)
    # By time
    step: Array  # where the time is on the grid
    at_risk: Array
    events: Array
    spared: Array  # the hazard that Efron's rule spares a row at its own event
    cumulative: Array  # the cumulative hazard


class Cuts(NamedTuple):
    """Candidate cuts, each with its sums over the rows that go left."""

    value: Array  # a row goes left if its projection is at most this
    rows: Array
    observed: Array  # the sum of RiskSets.observed, whatever the search keeps there
    expected: Array  # the sum of RiskSets.expected, likewise
    statistic: Array
    bins: Array  # (codes, 4): a histogram of rows, observed and expected; zero between uses
    left_at_risk: Array  # (times, lanes): the weight at risk on the left, for one vector of cuts
    left_entering: Array  # (times, lanes): the weight that enters late there


class Direction(NamedTuple):
    """The terms of a split, and where the node's rows fall along it."""

    column: Array
    coefficient: Array
    projection: Array  # by row of the node: the sum of coefficient * x[column]


class Workspace(NamedTuple):
    """Everything that growing a tree writes to, apart from the tree."""

    rows: Array  # the bag; a node is a range of it
    spare: Array  # holds the right side's rows during a partition
    bag_weight: Array  # by row of the sample: its weight times how often it was drawn
    period_draws: Array  # (rows, steps + 1) running counts; empty unless periods are resampled
    first_alike: Array  # by row: the first identical row; empty unless such rows are merged
    columns: Array  # the columns, in a random order
    stream: Array  # (1) uint64: the state of the tree's random numbers
    pending: Array  # the stack of nodes yet to grow, a Pending in each row
    sets: RiskSets
    cuts: Cuts
    trial: Direction  # the direction being tried
    best: Direction  # that of the best split so far


class Node(NamedTuple):
    """The node that is being split or made a leaf."""

    depth: int
    rows: Array  # positions in the sample, in time order
    first: int  # the steps that it covers, which only the discrete forest narrows
    last: int


class Pending(NamedTuple):
    """A node that is yet to be grown: one row of `Workspace.pending`."""

    parent: int  # the split whose `left` must point here; NO_LINK for a root or a right child
    depth: int
    start: int  # its rows are Workspace.rows[start:stop]
    stop: int
    first: int  # its steps, as in Node
    last: int


class Split(NamedTuple):
    """A split whose terms are in Workspace.best. With none, it cuts the periods."""

    statistic: float  # larger is better; 0 if no split was found
    threshold: int
    terms: int  # how many


def new_risk_sets(rows: int, steps: int) -> RiskSets:
    """Room for a node of up to this many rows and event times."""
    by_row = [np.zeros(rows, kind) for kind in ("f4", "u1", "u2", "u2", "f4", "f4")]
    by_time = [np.zeros(steps + 2, kind) for kind in ("u2", "f8", "f8", "f8", "f8")]
    return RiskSets(*by_row, *by_time)


def new_workspace(
    sample: Sample,
    cuts: int,
    max_depth: int,
    resample_periods: bool = False,
    first_alike: Array = NONE_ALIKE,
) -> Workspace:
    """Room to grow any tree on this sample. Each thread needs its own."""
    rows, columns, times = sample.step.size, sample.columns, sample.steps + 2
    room = padded(max(CODES, times, cuts))

    def direction() -> Direction:
        return Direction(np.zeros(columns, "u4"), np.zeros(columns, "i1"), np.zeros(rows, "i4"))

    by_cut = [np.zeros(room, "f4") for _ in range(5)]
    by_time = [np.zeros((times, LANES), "f4") for _ in range(2)]
    return Workspace(
        rows=np.zeros(rows + 1, "u4"),
        spare=np.zeros(rows + 1, "u4"),
        bag_weight=np.zeros(rows, "f4"),
        period_draws=np.zeros((rows if resample_periods else 0, sample.steps + 1), "u2"),
        first_alike=NONE_ALIKE if resample_periods else first_alike,
        columns=np.zeros(columns, "u4"),
        stream=np.zeros(1, "u8"),
        pending=np.zeros((max_depth + 2, len(Pending._fields)), "i8"),
        sets=new_risk_sets(rows, sample.steps),
        cuts=Cuts._make([*by_cut, np.zeros((CODES, 4), "f4"), *by_time]),
        trial=direction(),
        best=direction(),
    )
