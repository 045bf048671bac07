"""Where to cut a direction: candidate cuts, their sums, and the log-rank statistic."""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.jit import as_float, as_int, helper, unsigned
from survforest_cli.kernels.runtime.lanes import (
    LANES,
    add_where_at_most,
    clear,
    load,
    repeat,
    store,
)
from survforest_cli.kernels.runtime.random import below
from survforest_cli.kernels.types import Array, Rules, Sample
from survforest_cli.kernels.workspace import CODES, Cuts, RiskSets, Split, Workspace


class Totals(NamedTuple):
    """What the two sides of any cut add up to."""

    rows: int
    times: int  # distinct event times
    events: float  # their total weight
    failures: int  # rows with an event


@helper
def project_column(sample: Sample, rows: Array, column: int, work: Workspace) -> None:
    """Make one column the trial direction."""
    work.trial.column[0], work.trial.coefficient[0] = column, 1
    for i in range(rows.size):
        work.trial.projection[i] = sample.x[rows[i], unsigned(column)]


@helper
def project_terms(sample: Sample, rows: Array, terms: int, work: Workspace) -> None:
    """Project the rows on the trial direction's terms."""
    trial = work.trial
    for i in range(rows.size):
        projection = 0
        for term in range(terms):
            projection += trial.coefficient[term] * sample.x[rows[i], trial.column[term]]
        trial.projection[i] = projection


@helper
def random_cuts(work: Workspace, size: int, wanted: int) -> int:
    """Cut at the projections of random rows. Returns how many: `wanted`, padded to whole lanes."""
    cuts, sets, projection = work.cuts, work.sets, work.trial.projection
    drawn = 0
    while drawn < wanted:
        for lane in range(LANES):
            cuts.value[drawn + lane] = projection[unsigned(below(work.stream, size))]
        limits = load(cuts.value, drawn)
        rows = observed = expected = repeat(0)
        for i in range(size):
            value = repeat(projection[i])
            rows = add_where_at_most(rows, repeat(1), value, limits)
            observed = add_where_at_most(observed, repeat(sets.observed[i]), value, limits)
            expected = add_where_at_most(expected, repeat(sets.expected[i]), value, limits)
        store(cuts.rows, drawn, rows)
        store(cuts.observed, drawn, observed)
        store(cuts.expected, drawn, expected)
        drawn += LANES
    return drawn


@helper
def every_cut(work: Workspace, size: int) -> int:
    """Cut between all neighbouring values of an int8 projection. Returns the number of cuts."""
    cuts, sets, bins = work.cuts, work.sets, work.cuts.bins
    low, high = CODES, 0
    for i in range(size):
        code = np.uint8(work.trial.projection[i] + CODES // 2)
        low, high = min(low, as_int(code)), max(high, as_int(code))
        bins[code, 0] += np.float32(1)
        bins[code, 1] += sets.observed[i]
        bins[code, 2] += sets.expected[i]
    count = 0
    for candidate in range(low, high + 1):
        cuts.value[unsigned(count)] = candidate - CODES // 2
        count += bins[np.uint8(candidate), 0] > 0
    rows = observed = expected = np.float32(0)
    for cut in range(count):
        code = np.uint8(np.int32(cuts.value[cut]) + CODES // 2)
        rows, observed = rows + bins[code, 0], observed + bins[code, 1]
        expected += bins[code, 2]
        cuts.rows[cut], cuts.observed[cut], cuts.expected[cut] = rows, observed, expected
        bins[code, 0] = bins[code, 1] = bins[code, 2] = 0
    for cut in range(count - 1):
        cuts.value[cut] = np.int32(cuts.value[cut] + cuts.value[cut + 1]) >> 1
    return count - 1


@helper
def approximate_logrank(cuts: Cuts, count: int, events: float) -> None:
    """Fill each cut's statistic: (O - E)^2 / (E_left E_right / E) (LeBlanc and Crowley 1995)."""
    total = np.float32(events)
    for cut in range(count):
        expected = cuts.expected[cut]
        excess = cuts.observed[cut] - expected
        variance = expected * (total - expected) / total
        cuts.statistic[cut] = excess * excess / variance if variance > np.float32(1e-3) else 0


@helper
def exact_logrank(work: Workspace, count: int, totals: Totals, delayed: bool) -> None:
    """Fill each cut's log-rank statistic: (O - E)^2 over the hypergeometric variance."""
    cuts, sets = work.cuts, work.sets
    for start in range(0, count, LANES):
        left_at_risk(work, start, totals, delayed)
        variance = repeat(0)
        for time in range(1, totals.times + 1):
            left = load(cuts.left_at_risk, time * LANES)
            right = repeat(sets.at_risk[time]) - left
            variance = variance + repeat(variance_factor(sets, time)) * left * right
        store(cuts.statistic, start, variance)
    for cut in range(count):
        excess, spread = cuts.observed[cut] - cuts.expected[cut], cuts.statistic[cut]
        cuts.statistic[cut] = excess * excess / spread if spread > np.float32(1e-3) else 0


@helper
def variance_factor(sets: RiskSets, time: int) -> float:
    """d (n - d) / (n^2 (n - 1)): times n_left n_right, one time's part of the variance."""
    at_risk, events = max(sets.at_risk[time], 1e-30), sets.events[time]
    # Fractional weights can put less than one row at risk, hence the bounds.
    ties = min(max(at_risk - events, 0.0) / max(at_risk - 1, 1e-6), 1.0)
    return events * ties / (at_risk * at_risk)


@helper
def left_at_risk(work: Workspace, start: int, totals: Totals, delayed: bool) -> None:
    """The weight at risk on the left at each time, for one vector of cuts."""
    cuts, sets, projection = work.cuts, work.sets, work.trial.projection
    limits, left = load(cuts.value, start), repeat(0)
    for back in range(totals.rows):
        i = unsigned(totals.rows - 1 - back)
        left = add_where_at_most(left, repeat(sets.weight[i]), repeat(projection[i]), limits)
        store(cuts.left_at_risk, sets.exit[i] * LANES, left)
    if not delayed:
        return
    for time in range(totals.times + 1):
        clear(cuts.left_entering, time * LANES)
    for row in range(totals.rows):
        place, weight = sets.entry[row] * LANES, repeat(sets.weight[row])
        entering = load(cuts.left_entering, place)
        entering = add_where_at_most(entering, weight, repeat(projection[row]), limits)
        store(cuts.left_entering, place, entering)
    waiting = repeat(0)
    for place in range(totals.times * LANES, 0, -LANES):
        waiting = waiting + load(cuts.left_entering, place)
        store(cuts.left_at_risk, place, load(cuts.left_at_risk, place) - waiting)


@helper
def best_cut(cuts: Cuts, count: int, rules: Rules, totals: Totals) -> tuple[float, int]:
    """The statistic and threshold of the best of the first `rules.cuts` admissible cuts."""
    # Weighted events are compared with the node's average event, less half for rounding.
    least = (rules.min_leaf_events - 0.5) * totals.events / totals.failures
    if rules.min_leaf_events == 0:
        least = -np.inf
    remaining = rules.cuts if rules.cuts else count
    statistic, threshold = np.float32(0), np.float32(0)
    for cut in range(count):
        rows, observed = cuts.rows[cut], cuts.observed[cut]
        admissible = (min(rows, totals.rows - rows) >= rules.min_leaf) & (
            min(observed, totals.events - observed) >= least
        )
        better = admissible & (cuts.statistic[cut] > statistic)
        statistic = cuts.statistic[cut] if better else statistic
        threshold = cuts.value[cut] if better else threshold
        remaining -= admissible
        if remaining == 0:
            break
    return as_float(statistic), as_int(threshold)


@helper
def keep_better(work: Workspace, size: int, best: Split, trial: Split) -> Split:
    """Adopt the trial direction if it beats the best so far."""
    if trial.statistic <= best.statistic:
        return best
    for term in range(trial.terms):
        work.best.column[term] = work.trial.column[term]
        work.best.coefficient[term] = work.trial.coefficient[term]
    for i in range(size):
        work.best.projection[i] = work.trial.projection[i]
    return trial


@helper
def quantise(slopes: Array, columns: Array, count: int, work: Workspace) -> int:
    """Round slopes to the trial direction's int8 terms, dropping zeros. Returns how many remain.

    Integer arithmetic is exact, so growing and predicting always send a row the same way.
    """
    largest = 0.0
    for j in range(count):
        largest = max(largest, abs(slopes[j]))
    if not 0 < largest < np.inf:
        return 0
    terms, scale = 0, 127 / largest
    for j in range(count):
        rounded = np.int32(np.rint(slopes[j] * scale))
        work.trial.column[terms], work.trial.coefficient[terms] = columns[j], rounded
        terms += rounded != 0
    return terms
