"""`discrete`: Hellinger or Gini splits of person-periods (Schmid et al. 2020).

Here `expected`, in the risk sets and in the cuts, holds person-periods.
"""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.periods import count_by_step, count_person_periods
from survforest_cli.kernels.runtime.jit import as_float, as_int, helper
from survforest_cli.kernels.runtime.random import below, draw_next
from survforest_cli.kernels.splits.cuts import every_cut, keep_better, project_column, random_cuts
from survforest_cli.kernels.types import Rules, Sample
from survforest_cli.kernels.workspace import Cuts, Node, Split, Workspace

NEGLIGIBLE = 1e-6  # a gain that rounding alone could give


class PeriodSplits(NamedTuple):
    """The search of the discrete-time forest."""

    hellinger: bool  # the criterion: Hellinger distance if true, otherwise Gini impurity


@helper
def find_split(
    criterion: PeriodSplits,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    node: Node,
    cause: int,
    best: Split,
) -> Split:
    """The best split on mtry draws from the columns and the period, or `best` if none beats it."""
    size = node.rows.size
    events, periods = count_person_periods(sample, work, node, cause)
    if periods < rules.min_split or not 0 < events < periods:
        return best
    # The period is one more column in the draw.
    has_period = below(work.stream, sample.columns + 1) < rules.mtry
    for drawn in range(rules.mtry):
        on_period = has_period and drawn == rules.mtry - 1
        if on_period:
            count = period_cuts(sample, work, node, cause)
        else:
            project_column(sample, node.rows, draw_next(work.stream, work.columns, drawn), work)
            count = random_cuts(work, size, rules.cuts) if rules.cuts else every_cut(work, size)
        if criterion.hellinger:
            hellinger(work.cuts, count, events, periods)
        else:
            gini(work.cuts, count, events, periods)
        wanted = count if on_period or rules.cuts == 0 else rules.cuts
        gain, threshold = best_gain(work.cuts, count, wanted, periods, rules.min_leaf)
        if gain > NEGLIGIBLE:
            best = keep_better(work, size, best, Split(gain, threshold, as_int(not on_period)))
    return best


@helper
def period_cuts(sample: Sample, work: Workspace, node: Node, cause: int) -> int:
    """A cut after each period but the last. Returns the number of cuts."""
    count_by_step(sample, work, node, cause)
    cuts, failures = work.cuts, work.sets.events
    events = periods = 0.0
    for cut in range(node.last - node.first):
        period = node.first + cut
        events, periods = events + failures[period], periods + work.sets.at_risk[period]
        cuts.value[cut], cuts.observed[cut], cuts.expected[cut] = period, events, periods
    return node.last - node.first


@helper
def hellinger(cuts: Cuts, count: int, events: float, periods: float) -> None:
    """Fill each cut's squared Hellinger distance between periods with and without an event.

    This is the square of equation 5 in Schmid et al. (2020).
    """
    zero, one = np.float32(0), np.float32(1)
    ones, zeros = np.float32(events), np.float32(periods - events)
    left_events, left_periods = cuts.observed, cuts.expected
    for cut in range(count):
        true_rate = min(left_events[cut] / ones, one)
        false_rate = min(max((left_periods[cut] - left_events[cut]) / zeros, zero), one)
        left = math.sqrt(true_rate) - math.sqrt(false_rate)
        right = math.sqrt(one - true_rate) - math.sqrt(one - false_rate)
        cuts.statistic[cut] = left * left + right * right


@helper
def gini(cuts: Cuts, count: int, events: float, periods: float) -> None:
    """Fill each cut's decrease in Gini impurity, times the node's person-periods."""
    total, hazard = np.float32(periods), np.float32(events / periods)
    for cut in range(count):
        left = cuts.expected[cut]  # person-periods
        excess = cuts.observed[cut] - hazard * left
        cuts.statistic[cut] = np.float32(2) * excess * excess * total / (left * (total - left))


@helper
def best_gain(
    cuts: Cuts, count: int, wanted: int, periods: float, min_leaf: int
) -> tuple[float, int]:
    """The best of the first `wanted` cuts that leave enough person-periods on both sides."""
    # The margins allow for rounding in float32 sums, so that no side is empty.
    least = np.float32(max(min_leaf - 0.5, periods * 1e-5))
    most = np.float32(periods) - least
    left_periods, gain, chosen = cuts.expected, np.float32(0), 0
    for cut in range(count):
        admissible = (least <= left_periods[cut]) & (left_periods[cut] <= most)
        if admissible & (cuts.statistic[cut] > gain):
            gain, chosen = cuts.statistic[cut], cut
        wanted -= admissible
        if wanted == 0:
            break
    return as_float(gain), as_int(cuts.value[chosen])
