"""`rsf`: the best log-rank cut on any one of the drawn columns (Ishwaran et al. 2008)."""

from typing import NamedTuple

from survforest_cli.kernels.risk_sets import open_node
from survforest_cli.kernels.runtime.jit import helper
from survforest_cli.kernels.runtime.random import draw_next
from survforest_cli.kernels.splits.cuts import (
    Totals,
    best_cut,
    every_cut,
    exact_logrank,
    keep_better,
    project_column,
    random_cuts,
)
from survforest_cli.kernels.types import Rules, Sample
from survforest_cli.kernels.workspace import Node, Split, Workspace


class AxisCuts(NamedTuple):
    """The search of the random survival forest."""

    exhaustive: bool  # whether every cut is tried, or only `Rules.cuts` random ones


@helper
def find_split(
    axis: AxisCuts,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    node: Node,
    cause: int,
    best: Split,
) -> Split:
    """The best log-rank split on any of mtry random columns, or `best` if none beats it."""
    size = node.rows.size
    times, events, failures = open_node(sample, rules, work, node.rows, cause, 1.0)
    totals = Totals(size, times, events, failures)
    for drawn in range(rules.mtry if times else 0):
        project_column(sample, node.rows, draw_next(work.stream, work.columns, drawn), work)
        count = every_cut(work, size) if axis.exhaustive else random_cuts(work, size, rules.cuts)
        exact_logrank(work, count, totals, sample.delayed)
        statistic, threshold = best_cut(work.cuts, count, rules, totals)
        if statistic > rules.min_statistic:
            best = keep_better(work, size, best, Split(statistic, threshold, 1))
    return best
