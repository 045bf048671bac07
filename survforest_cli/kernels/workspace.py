"""The scratch memory of one growing thread, reused from node to node."""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.lanes import LANES, padded
from survforest_cli.kernels.types import Array, Sample

CODES = 256  # the values of an int8
NONE_ALIKE = np.empty(0, "u4")


class RiskSets(NamedTuple):
    """One node's outcome. Its own event times are numbered from 1."""

    # By row of the node
    weight: Array
    status: Array
    exit: Array  # the row is at risk at times (entry, exit]
    entry: Array
    observed: Array
    expected: Array
    # By time
    step: Array
    at_risk: Array
    events: Array
    competing: Array
    cumulative: Array


class Cuts(NamedTuple):
    """Candidate cuts, each with its sums over the rows that go left."""

    value: Array
    rows: Array
    observed: Array
    expected: Array
    statistic: Array
    bins: Array  # (codes, 4): a histogram, all zero between uses
    left_at_risk: Array  # (times, lanes)
    left_entering: Array  # (times, lanes)


class Direction(NamedTuple):
    """The terms of a split, and where the node's rows fall along it."""

    column: Array
    coefficient: Array
    projection: Array


class Workspace(NamedTuple):
    rows: Array  # the bag; a node is a range of it
    spare: Array
    bag_weight: Array  # by row of the sample
    period_draws: Array  # (rows, steps + 1) running counts; empty unless periods are resampled
    first_alike: Array  # by row: the first that is just like it; empty unless such rows are merged
    columns: Array  # the columns, in a random order
    stream: Array
    pending: Array  # nodes yet to grow
    sets: RiskSets
    cuts: Cuts
    trial: Direction
    best: Direction


class Node(NamedTuple):
    depth: int
    rows: Array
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

    statistic: float
    threshold: int
    terms: int


def new_risk_sets(rows: int, steps: int) -> RiskSets:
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
