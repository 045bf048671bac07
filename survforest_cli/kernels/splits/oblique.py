"""`oblique`: split along one ridge-damped Cox scoring step from zero (after Jaeger et al. 2023).

With score U and information I, a column's slope is (U + RIDGE * root slope) / (I + RIDGE). Slopes
with little evidence are then shrunk further.

The work is done on a panel, a matrix with whole vectors of columns in each row; a lane is one of
its columns. Narrow data is its own panel. From wide data, the drawn columns are first gathered into
one.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.risk_sets import open_node
from survforest_cli.kernels.runtime.jit import helper
from survforest_cli.kernels.runtime.lanes import LANES, dot, load, padded, repeat, store, total
from survforest_cli.kernels.runtime.random import below, draw_next
from survforest_cli.kernels.splits.cuts import (
    Totals,
    approximate_logrank,
    best_cut,
    keep_better,
    quantise,
    random_cuts,
)
from survforest_cli.kernels.types import EVENT, UNIT, Array, Rules, Sample
from survforest_cli.kernels.workspace import Node, RiskSets, Split, Workspace

GATHER_COST = 8  # a gathered value costs about as much as this many that are read in place
TINY = np.float32(1e-30)
RIDGE = np.float32(6 * UNIT**2)  # as much information as six events give
EARLY_FROM, EARLY_TO = 20, 90  # the percentage of its event times that an early node keeps


class CoxScore(NamedTuple):
    """The settings and scratch memory of the oblique search."""

    iterations: int  # of conjugate gradients; 1 ignores the correlation between columns
    shrinkage: float  # the chi-square at which a slope is halved
    early_share: float  # the share of nodes that count only their earlier events
    gathers: bool  # whether the data is wide, so that drawn columns are copied to `panel`
    panel: Array  # (rows, lanes) int8; empty unless it gathers
    sequence: Array  # 0, 1, 2, ...
    leverage: Array  # by row: expected events * the centred projection on `heading`
    coefficients: Array  # by lane: the slopes rounded to int8
    # By lane
    root_slope: Array  # stays zero for wide data, where it is mostly noise
    score: Array  # U
    mean: Array  # weighted by expected events
    information: Array  # the diagonal of I
    inverse: Array  # of the damped information; 0 for a column that was not drawn
    slope: Array
    gradient: Array  # conjugate gradients: the residual,
    heading: Array  # the search direction,
    curvature: Array  # and (I + RIDGE) heading


def cox_score(
    sample: Sample, mtry: int, iterations: int, shrinkage: float, early_share: float
) -> CoxScore:
    """A new search, for one thread."""
    rows, width = sample.x.shape
    gathers = width > max(GATHER_COST * mtry, 2 * LANES)
    width = padded(mtry) if gathers else width
    return CoxScore(
        iterations,
        shrinkage,
        early_share,
        gathers,
        np.zeros((rows if gathers else 0, width), "i1"),
        np.arange(max(rows, width) if gathers else width, dtype="u4"),
        np.zeros(rows, "f4"),
        np.zeros(width, "i1"),
        *np.zeros((9, width), "f4"),
    )


@helper
def find_split(
    search: CoxScore,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    node: Node,
    cause: int,
    best: Split,
) -> Split:
    """Draw up to `rules.tries` directions, until one has a cut that passes `rules.min_statistic`.

    Cuts are scored by the approximate log-rank statistic. Returns that split if it beats `best`,
    and otherwise `best`.
    """
    size = node.rows.size
    if node.depth == 0:  # a root that gives up must not leave the last tree's slopes in place
        for lane in range(search.root_slope.size):
            search.root_slope[lane] = 0
    # An early event counts at every later horizon, and may have other predictors.
    early = below(work.stream, 100) < 100 * search.early_share
    share = (EARLY_FROM + below(work.stream, EARLY_TO - EARLY_FROM)) / 100 if early else 1.0
    times, events, failures = open_node(sample, rules, work, node.rows, cause, share)
    if times == 0:
        return best
    panel = search.panel if search.gathers else sample.x
    index = search.sequence[:size] if search.gathers else node.rows
    for attempt in range(rules.tries):
        if search.gathers:
            gather_columns(search, sample, rules.mtry, work, node.rows)
        if search.gathers or attempt == 0:
            score_and_information(search, panel, index, work.sets, events)
        if attempt == 0 and not search.gathers:
            pull_toward_root(search, node.depth, cause)
        lanes = choose_lanes(search, rules.mtry, work)
        solve(search, panel, index, work.sets.expected)
        shrink_weak_slopes(search)
        terms = project(search, panel, index, lanes, work)
        count = random_cuts(work, size, rules.cuts)
        approximate_logrank(work.cuts, count, events)
        totals = Totals(size, times, events, failures)
        statistic, threshold = best_cut(work.cuts, count, rules, totals)
        if statistic > rules.min_statistic:
            return keep_better(work, size, best, Split(statistic, threshold, terms))
    return best


@helper
def gather_columns(
    search: CoxScore, sample: Sample, mtry: int, work: Workspace, rows: Array
) -> None:
    """Draw mtry columns, and copy the node's rows of them to the panel."""
    for drawn in range(mtry):
        draw_next(work.stream, work.columns, drawn)
    for i in range(rows.size):
        for lane in range(mtry):
            search.panel[i, lane] = sample.x[rows[i], work.columns[lane]]


@helper
def score_and_information(
    search: CoxScore, panel: Array, index: Array, sets: RiskSets, events: float
) -> None:
    """The Cox score X'(O - E) at zero, and the diagonal of X'diag(E)X with X centred."""
    width = panel.shape[1]
    for start in range(0, width, LANES):
        observed = first = second = repeat(0)
        for i in range(index.size):
            x = load(panel, index[i] * width + start)
            weighted = x * repeat(sets.expected[i])
            observed = observed + x * repeat(sets.observed[i])
            first, second = first + weighted, second + weighted * x
        mean = first * repeat(1 / events)
        store(search.score, start, observed - first)
        store(search.mean, start, mean)
        # Taking off a little more makes a constant column negative, in spite of rounding.
        store(search.information, start, second * repeat(0.9999) - first * mean)


@helper
def pull_toward_root(search: CoxScore, depth: int, cause: int) -> None:
    """At the root, keep the event's slopes. Below it, centre the ridge penalty on them."""
    if cause != EVENT:
        return
    for lane in range(search.score.size):
        if depth == 0:
            search.root_slope[lane] = search.score[lane] / (abs(search.information[lane]) + RIDGE)
        else:
            search.score[lane] += RIDGE * search.root_slope[lane]


@helper
def shrink_weak_slopes(search: CoxScore) -> None:
    """Multiply each slope by z^2 / (z^2 + shrinkage), where z^2 = slope^2 (I + RIDGE)."""
    for lane in range(search.slope.size):
        square = search.slope[lane] * search.slope[lane]
        halved_at = np.float32(search.shrinkage) * search.inverse[lane]
        search.slope[lane] *= square / (square + halved_at + TINY)


@helper
def choose_lanes(search: CoxScore, mtry: int, work: Workspace) -> int:
    """Mark up to mtry random columns that vary in this node. Returns the lanes in use."""
    for lane in range(search.inverse.size):
        search.inverse[lane] = 0
    lanes, chosen = mtry if search.gathers else work.columns.size, 0
    for drawn in range(lanes):
        lane = drawn if mtry == lanes else draw_next(work.stream, work.columns, drawn)
        if search.information[lane] > 0:
            search.inverse[lane] = 1 / (search.information[lane] + RIDGE)
            chosen += 1
            if chosen == mtry:
                break
    return lanes


@helper
def solve(search: CoxScore, panel: Array, index: Array, expected: Array) -> None:
    """Fill `slope` with about (I + RIDGE)^-1 U, by conjugate gradients that never form I."""
    width = panel.shape[1]
    if search.iterations == 1:
        for lane in range(width):
            search.slope[lane] = search.score[lane] * search.inverse[lane]
        return
    for lane in range(width):
        search.slope[lane] = search.heading[lane] = 0
        search.gradient[lane] = search.score[lane]
    previous = np.float32(1)
    for _ in range(search.iterations):
        for lane in range(width):
            search.curvature[lane] = search.gradient[lane] * search.inverse[lane]
        steepness = inner(search.gradient, search.curvature)
        if steepness < 1e-6:
            return
        carried = steepness / previous
        for lane in range(width):
            search.heading[lane] = search.curvature[lane] + carried * search.heading[lane]
        apply_information(search, panel, index, expected)
        length, previous = steepness / inner(search.heading, search.curvature), steepness
        for lane in range(width):
            search.slope[lane] += length * search.heading[lane]
            search.gradient[lane] -= length * search.curvature[lane]


@helper
def inner(left: Array, right: Array) -> np.float32:
    """The dot product of two float32 arrays of whole lanes."""
    products = repeat(0)
    for start in range(0, left.size, LANES):
        products = products + load(left, start) * load(right, start)
    return total(products)


@helper
def apply_information(search: CoxScore, panel: Array, index: Array, expected: Array) -> None:
    """curvature = (information + ridge) heading."""
    width, centre = panel.shape[1], inner(search.heading, search.mean)
    for i in range(index.size):
        products = load(panel, index[i] * width) * load(search.heading, 0)
        for start in range(LANES, width, LANES):
            x = load(panel, index[i] * width + start)
            products = products + x * load(search.heading, start)
        search.leverage[i] = expected[i] * (total(products) - centre)
    for start in range(0, width, LANES):
        sums = load(search.heading, start) * repeat(RIDGE)
        for i in range(index.size):
            sums = sums + load(panel, index[i] * width + start) * repeat(search.leverage[i])
        store(search.curvature, start, sums)


@helper
def project(search: CoxScore, panel: Array, index: Array, lanes: int, work: Workspace) -> int:
    """Make the slopes the trial direction. Returns its number of terms."""
    trial, width = work.trial, panel.shape[1]
    terms = quantise(search.slope, search.sequence, lanes, work)
    for lane in range(width):
        search.coefficients[lane] = 0
    for term in range(terms):
        search.coefficients[trial.column[term]] = trial.coefficient[term]
        if search.gathers:
            trial.column[term] = work.columns[trial.column[term]]
    for i in range(index.size):
        trial.projection[i] = dot(panel, index[i] * width, search.coefficients, 0)
    for start in range(LANES, width, LANES):
        for i in range(index.size):
            trial.projection[i] += dot(panel, index[i] * width + start, search.coefficients, start)
    return terms
