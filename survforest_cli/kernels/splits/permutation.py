"""`cif`: a permutation test of log-rank scores picks the feature (Hothorn et al. 2006).

Features compete by p-value, with a category's dummies tested together, so having many values gives
a feature no advantage.

In a node, the risk sets and cuts hold scores in `observed` and weights in `expected`.
"""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.risk_sets import expected_events, rank_times, sum_events
from survforest_cli.kernels.runtime.jit import as_float, as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.random import draw_next
from survforest_cli.kernels.splits.cuts import (
    Totals,
    best_cut,
    every_cut,
    keep_better,
    project_column,
    project_terms,
    quantise,
)
from survforest_cli.kernels.types import PRESENT, Array, Rules, Sample
from survforest_cli.kernels.workspace import Node, RiskSets, Split, Workspace, new_risk_sets


class PermutationTest(NamedTuple):
    """The settings and scratch memory of the conditional inference search."""

    log_significance: float  # the log of the p-value that a split must be below
    scores: Array  # (causes, rows): computed once from the whole sample, as in party
    group_start: Array  # (groups + 1): the first of each run of columns that are tested together
    mean_score: Array  # by dummy of the chosen category
    dummies: Array  # their columns


def permutation_test(sample: Sample, group_start: Array, significance: float) -> PermutationTest:
    """A new search, for one thread, with the whole sample's log-rank scores."""
    rows, widest = np.arange(sample.step.size, dtype="u4"), int(np.diff(group_start).max())
    scores = np.zeros((sample.causes, rows.size), "f4")
    fill_logrank_scores(sample, rows, new_risk_sets(rows.size, sample.steps), scores)
    return PermutationTest(
        math.log(significance), scores, group_start, np.zeros(widest), np.zeros(widest, "u4")
    )


@kernel
def fill_logrank_scores(sample: Sample, rows: Array, sets: RiskSets, scores: Array) -> None:
    """Fill (causes, rows) with martingale residuals: events less the Nelson-Aalen hazard."""
    times = rank_times(sample, rows, sample.weight, sets)
    for cause in range(sample.causes):
        sum_events(sets, rows.size, times, cause + 1, sets.events)
        expected_events(sets, rows.size, times, sets.weight, sample.delayed)
        for i in range(rows.size):
            scores[cause, i] = (sets.observed[i] - sets.expected[i]) / max(sets.weight[i], 1e-30)


@helper
def find_split(
    test: PermutationTest,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    node: Node,
    cause: int,
    best: Split,
) -> Split:
    """The best cut of the most significant of mtry features, or `best` if it is no better."""
    size = node.rows.size
    if size < max(rules.min_split, 2 * rules.min_leaf):
        return best
    weight, variance = centre_scores(test.scores[cause - 1], work, node.rows)
    if variance < 1e-10:
        return best
    group = most_significant(test, sample, rules, work, node.rows, weight, variance)
    if group < 0:
        return best
    terms = project_group(test, sample, work, node.rows, group)
    cuts, count = work.cuts, every_cut(work, size)
    left_score, left_weight = cuts.observed, cuts.expected
    for cut in range(count):
        spread = variance * left_weight[cut] * (1 - left_weight[cut] / weight)
        cuts.statistic[cut] = left_score[cut] ** 2 / spread if spread > 0 else 0
    statistic, threshold = best_cut(cuts, count, rules, Totals(size, 0, 0.0, 1))
    if test.group_start[group + 1] - test.group_start[group] > 1:
        threshold *= PRESENT
        project_terms(sample, node.rows, terms, work)
    return keep_better(work, size, best, Split(statistic, threshold, terms))


@helper
def centre_scores(scores: Array, work: Workspace, rows: Array) -> tuple[float, float]:
    """Put weighted, centred scores in `observed` and weights in `expected`.

    Returns the total weight and the scores' variance.
    """
    row_score, row_weight = work.sets.observed, work.sets.expected
    weight = first = second = 0.0
    for i in range(rows.size):
        row_weight[i] = work.bag_weight[rows[i]]
        weighted = as_float(row_weight[i]) * scores[rows[i]]
        weight, first = weight + row_weight[i], first + weighted
        second += weighted * scores[rows[i]]
    for i in range(rows.size):
        row_score[i] = row_weight[i] * (scores[rows[i]] - first / weight)
    return weight, (second - first * first / weight) / (weight - min(1.0, weight / rows.size))


@helper
def most_significant(
    test: PermutationTest,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    rows: Array,
    weight: float,
    variance: float,
) -> int:
    """The drawn group with the smallest p-value, or -1 if none is significant."""
    groups = work.columns[: test.group_start.size - 1]
    winner, lowest = -1, test.log_significance
    for drawn in range(min(rules.mtry, groups.size)):
        group = as_int(draw_next(work.stream, groups, drawn))
        start, stop = test.group_start[group], test.group_start[group + 1]
        squares, freedom = explained_squares(sample, rows, work.sets, start, stop, weight)
        if freedom > 0:
            log_p = log_chi_square_tail(squares / variance, freedom)
            if log_p < lowest:
                winner, lowest = group, log_p
    return winner


@helper
def column_sums(
    sample: Sample, rows: Array, sets: RiskSets, column: int
) -> tuple[float, float, float]:
    """The sums of x * score, x * weight and x^2 * weight."""
    row_score, row_weight = sets.observed, sets.expected
    linear = first = second = 0.0
    for i in range(rows.size):
        x = as_float(sample.x[rows[i], unsigned(column)])
        linear += x * row_score[i]
        first += x * row_weight[i]
        second += x * x * row_weight[i]
    return linear, first, second


@helper
def explained_squares(
    sample: Sample, rows: Array, sets: RiskSets, start: int, stop: int, weight: float
) -> tuple[float, int]:
    """The quadratic statistic of Strasser and Weber (1999), and its degrees of freedom.

    It tests columns [start, stop), and is yet to be divided by the scores' variance.
    """
    squares, freedom = 0.0, -1
    for column in range(start, stop):
        linear, first, second = column_sums(sample, rows, sets, column)
        if stop - start == 1:
            spread = second - first * first / weight
            return (linear * linear / spread, 1) if spread > 1e-9 * second else (0.0, 0)
        if second > 0:
            squares, freedom = squares + linear * linear / second, freedom + 1
    return squares, freedom


@helper
def log_chi_square_tail(statistic: float, freedom: int) -> float:
    """log P(chi-square > statistic), by the finite series for whole degrees of freedom."""
    half = statistic / 2
    if half < 1e-12:
        return 0.0
    series, term, order = 0.0, 1.0, 1.0
    if freedom % 2:
        root = math.sqrt(half)
        series = math.erfc(root) * math.exp(half) if half < 500 else 1 / math.sqrt(math.pi * half)
        term, order = 2 * root / math.sqrt(math.pi), 1.5
    for _ in range(freedom // 2):
        series += term
        term *= half / order
        order += 1
    return math.log(series) - half


@helper
def project_group(
    test: PermutationTest, sample: Sample, work: Workspace, rows: Array, group: int
) -> int:
    """Project on a number as it is, or on levels ordered by mean score. Returns the terms."""
    start, stop = test.group_start[group], test.group_start[group + 1]
    if stop - start == 1:
        project_column(sample, rows, start, work)
        return 1
    for level in range(stop - start):
        linear, first, _ = column_sums(sample, rows, work.sets, start + level)
        test.mean_score[level] = linear / first if first > 0 else 0.0
        test.dummies[level] = start + level
    terms = quantise(test.mean_score, test.dummies, stop - start, work)
    project_terms(sample, rows, terms, work)
    for i in range(rows.size):
        work.trial.projection[i] //= PRESENT
    return terms
