"""A booster's leaf: a log hazard multiplier for each period, as smooth as its rows allow."""

import math
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.histograms import RIDGE
from survforest_cli.kernels.runtime.jit import as_float, helper
from survforest_cli.kernels.runtime.lanes import LANES, load, padded, repeat, store, total
from survforest_cli.kernels.types import Array, Trees

# A leaf's log multipliers are a random walk over the periods. These are the precisions of its
# moves that a leaf chooses among, from one multiplier for all time to nearly one for each period.
STIFFNESS = np.array([5e6, 10, 1, 0.05])  # times the number of periods
QUANTUM = 2.0**-7  # the smallest change in a log multiplier that a leaf records
ONE = np.float32(1)
# The series of (e^x - 1) / x, from its fifth term down
SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(5, 0, -1))


class Exposure(NamedTuple):
    """One cause's events, and the hazard that the trees so far give to each row.

    An event is only known to lie within its step, so that step's hazard is kept apart.
    """

    survived: Array  # (rows, periods padded to whole lanes) float32: hazard times weight
    fatal: Array  # float32: the hazard over the row's last step
    period: Array  # uint16: of that step
    events: Array  # float32: the row's weight if it has the event, or else 0


class Leaf(NamedTuple):
    """Scratch memory for fitting one leaf."""

    toll: Array  # by stiffness: the evidence that it would get from no rows
    # By period
    observed: Array
    expected: Array
    factor: Array  # the multiplier that is applied
    carry: Array  # for the tridiagonal solve
    change: Array  # the full Newton step in the log multiplier


def new_leaf(periods: int) -> Leaf:
    """Room for so many periods."""
    roughness = 2 - 2 * np.cos(np.pi * np.arange(periods) / periods)  # a random walk's spectrum
    toll = -np.log(np.outer(periods * STIFFNESS, roughness) + float(RIDGE) / periods).sum(1)
    return Leaf(toll, *np.zeros((3, padded(periods)), "f4"), *np.zeros((2, periods)))


def spent(fatal: Array) -> Array:
    """In NumPy, 1 - `unspent`: the hazard that a row lived through in the step of its event."""
    fatal = np.clip(fatal, 1e-12, 30)
    return 1 - fatal / np.expm1(fatal)


@helper
def unspent(fatal: Any) -> Any:
    """fatal / (exp(fatal) - 1): an event, less the hazard that it lived through in its step."""
    fifth, fourth, third, second, first = SERIES
    return ONE / (first + fatal * (second + fatal * (third + fatal * (fourth + fatal * fifth))))


@helper
def sum_periods(exposure: Exposure, rows: Array, leaf: Leaf) -> None:
    """Fill the leaf's observed and expected events from these rows."""
    width = leaf.expected.size
    for start in range(0, width, LANES):
        sums = repeat(0)
        for i in range(rows.size):
            sums = sums + load(exposure.survived, rows[i] * width + start)
        store(leaf.expected, start, sums)
        store(leaf.observed, start, repeat(0))
    for i in range(rows.size):
        events, period = exposure.events[rows[i]], exposure.period[rows[i]]
        leaf.observed[period] += events
        leaf.expected[period] += events * (ONE - unspent(exposure.fatal[rows[i]]))


@helper
def eliminate(leaf: Leaf, choice: int) -> float:
    """The forward pass of a tridiagonal solve. Returns twice the log of the evidence.

    The information is the mean of observed and expected events, which bounds a step by 2.
    """
    periods, evidence = leaf.change.size, -leaf.toll[choice]
    stiffness, excess, information = periods * STIFFNESS[choice], 0.0, 0.0
    for period in range(periods):
        observed, expected = as_float(leaf.observed[period]), as_float(leaf.expected[period])
        excess += observed - expected
        information += (observed + expected) / 2 + RIDGE / periods
        pivot = information + stiffness * (period < periods - 1)
        leaf.carry[period], leaf.change[period] = stiffness / pivot, excess / pivot
        evidence += excess * leaf.change[period] - math.log(pivot)
        excess, information = excess * leaf.carry[period], information * leaf.carry[period]
    return evidence


@helper
def fit_changes(leaf: Leaf) -> None:
    """A Newton step under the random walk in time that has the most evidence."""
    best, chosen = -np.inf, 0
    for choice in range(STIFFNESS.size):
        evidence = eliminate(leaf, choice)
        if evidence > best:
            best, chosen = evidence, choice
    eliminate(leaf, chosen)
    for period in range(leaf.change.size - 2, -1, -1):
        leaf.change[period] += leaf.carry[period] * leaf.change[period + 1]


@helper
def record_changes(leaf: Leaf, change: Array, trees: Trees, end: int) -> int:
    """A tally's `events` is how much the log multiplier rises from period `step` on."""
    level, factor = 0.0, 1.0
    for period in range(change.size):
        rise = (change[period] - level) / QUANTUM
        if abs(rise) >= 1:
            rise = np.rint(rise) * QUANTUM
            trees.step[end], trees.at_risk[end], trees.events[end, 0] = period, 0, rise
            end, level, factor = end + 1, level + rise, math.exp(level + rise)
        leaf.factor[period] = factor
    return end


@helper
def multiply(exposure: Exposure, rows: Array, factor: Array) -> float:
    """Apply a leaf to its rows. Returns how much more hazard they have then survived."""
    width, added = factor.size, repeat(0)
    for start in range(0, width, LANES):
        factors = load(factor, start)
        for i in range(rows.size):
            before = load(exposure.survived, rows[i] * width + start)
            store(exposure.survived, rows[i] * width + start, before * factors)
            added = added + (before * factors - before)
    for i in range(rows.size):
        exposure.fatal[rows[i]] *= factor[exposure.period[rows[i]]]
    return total(added)


@helper
def gain_on_events(exposure: Exposure, rows: Array, factor: Array) -> float:
    """What a leaf would add to the log chance of each event within its step."""
    gain = 0.0
    for i in range(rows.size):
        events, before = exposure.events[rows[i]], exposure.fatal[rows[i]]
        if events > 0:
            times = factor[exposure.period[rows[i]]]
            odds = (before + unspent(before)) / (before * times + unspent(before * times))
            gain += events * math.log(times * odds)
    return gain
