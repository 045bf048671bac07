"""Elastic-net Cox regression by coordinate descent (Simon et al. 2011).

It minimises -loglik / weight + lambda * (alpha |b| + (1 - alpha) b^2 / 2) on standardised columns.
"""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.risk_sets import (
    efron_expected,
    efron_hazard,
    expected_events,
    rank_times,
    sum_at_risk,
    sum_events,
)
from survforest_cli.kernels.runtime.jit import helper, kernel
from survforest_cli.kernels.runtime.lanes import LANES, clear, load, padded, repeat, store, total
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.kernels.workspace import RiskSets

LONGEST_NEWTON_STEP = 2.0  # in log relative risk; Newton's method overshoots beyond it
EXTREME = 30.0  # log relative risks are clipped here, short of overflow
MOST_ITERATIONS = 200  # Newton steps at one lambda, and sweeps in one Newton step


class Net(NamedTuple):
    """A regression in progress. Arrays by row are padded to whole lanes."""

    alpha: float  # the lasso's share of the penalty
    tolerance: float  # the gain below which the fit has converged
    efron: bool  # how tied events are handled; if not, as Breslow and glmnet do
    z: Array  # (columns, rows), standardised
    # By column
    slope: Array
    start: Array  # the slope before the current Newton step
    centre: Array  # the mean of z, weighted by expected events
    curvature: Array  # the information per unit of weight; 0 until it is measured
    # By row
    log_risk: Array  # the linear predictor
    mass: Array  # weight * relative risk
    expected: Array  # expected events
    residual: Array  # observed less expected events: the martingale residual
    change: Array  # in log_risk, during the current Newton step


class Problem(NamedTuple):
    """The size of the data in the risk sets."""

    rows: int
    times: int  # distinct event times
    weight: float  # the total
    delayed: bool  # whether any row enters late


def new_net(z: Array, alpha: float, tolerance: float, efron: bool) -> Net:
    """A regression on z (columns, padded rows), with all slopes zero."""
    columns, rows = z.shape
    assert rows == padded(rows)
    return Net(alpha, tolerance, efron, z, *np.zeros((4, columns)), *np.zeros((5, rows), "f4"))


@helper
def restart(net: Net, sets: RiskSets, size: int, times: int, cause: int, delayed: bool) -> Problem:
    """Set all slopes to zero, for the rows and weights now in the risk sets."""
    sum_events(sets, size, times, cause, sets.events)
    for column in range(net.slope.size):
        net.slope[column] = 0.0
    weight = 0.0
    for i in range(size):
        net.log_risk[i] = 0
        weight += sets.weight[i]
    for i in range(size, -(-size // LANES) * LANES):
        net.expected[i] = net.residual[i] = 0
    return Problem(size, times, weight, delayed)


@helper
def linearise(net: Net, sets: RiskSets, problem: Problem) -> float:
    """Expected events and residuals at the current slopes. Returns the total expected."""
    for i in range(problem.rows):
        net.mass[i] = sets.weight[i] * relative_risk(net.log_risk[i])
    if net.efron:
        efron_expected(sets, problem.rows, problem.times, net.mass, problem.delayed)
    else:
        expected_events(sets, problem.rows, problem.times, net.mass, problem.delayed)
    events = 1e-30
    for i in range(problem.rows):
        net.expected[i] = sets.expected[i]
        net.residual[i] = sets.observed[i] - sets.expected[i]
        events += sets.expected[i]
    return events


@helper
def relative_risk(log_risk: float) -> float:
    """exp(log_risk), clipped so that it cannot overflow."""
    return math.exp(np.float32(min(max(log_risk, -EXTREME), EXTREME)))


@helper
def gradient(net: Net, column: int, problem: Problem) -> float:
    """The score of one slope, per unit of weight."""
    sums, offset = repeat(0), column * net.z.shape[1]
    for start in range(0, problem.rows, LANES):
        sums = sums + load(net.z, offset + start) * load(net.residual, start)
    return total(sums) / problem.weight


@helper
def measure_curvature(net: Net, column: int, problem: Problem, events: float) -> None:
    """Fill one column's `centre` and `curvature` for the current Newton step."""
    first = second = repeat(0)
    for start in range(0, problem.rows, LANES):
        z = load(net.z, column * net.z.shape[1] + start)
        weighted = z * load(net.expected, start)
        first, second = first + weighted, second + weighted * z
    net.centre[column] = total(first) / events
    spread = total(second) - events * net.centre[column] ** 2
    net.curvature[column] = max(spread / problem.weight, 1e-6)


@helper
def sweep(net: Net, problem: Problem, penalty: float, events: float, everything: bool) -> float:
    """Update each slope, or each that is not zero, once. Returns the largest gain."""
    lasso, ridge, largest = penalty * net.alpha, penalty * (1 - net.alpha), 0.0
    for column in range(net.slope.size):
        old = net.slope[column]
        if old == 0 and not everything:
            continue
        pull = gradient(net, column, problem)
        if old == 0 and abs(pull) <= lasso:
            continue
        if net.curvature[column] == 0:
            measure_curvature(net, column, problem, events)
        curvature = net.curvature[column]
        pull += curvature * old
        new = math.copysign(max(abs(pull) - lasso, 0.0), pull) / (curvature + ridge)
        net.slope[column], largest = new, max(largest, curvature * (new - old) ** 2)
        move, centre = repeat(new - old), repeat(net.centre[column])
        for start in range(0, problem.rows, LANES):
            change = (load(net.z, column * net.z.shape[1] + start) - centre) * move
            residual = load(net.residual, start) - change * load(net.expected, start)
            store(net.residual, start, residual)
            store(net.change, start, load(net.change, start) + change)
    return largest


@helper
def descend(net: Net, sets: RiskSets, problem: Problem, penalty: float) -> None:
    """Fit at one lambda, starting from the current slopes."""
    for _ in range(MOST_ITERATIONS):
        events = linearise(net, sets, problem)
        for column in range(net.slope.size):
            net.start[column], net.curvature[column] = net.slope[column], 0.0
        for start in range(0, problem.rows, LANES):
            clear(net.change, start)
        first_gain = 0.0
        for sweeps in range(MOST_ITERATIONS):
            gain = sweep(net, problem, penalty, events, sweeps == 0)
            first_gain = max(first_gain, gain)
            if gain < max(net.tolerance, first_gain / 100):
                break
        take_newton_step(net, problem.rows)
        if first_gain < net.tolerance:
            return


@helper
def take_newton_step(net: Net, rows: int) -> None:
    """Apply `change`, scaled down if it would move any row by over LONGEST_NEWTON_STEP."""
    longest = np.float32(LONGEST_NEWTON_STEP)
    for i in range(rows):
        longest = max(longest, abs(net.change[i]))
    share = np.float32(LONGEST_NEWTON_STEP) / longest
    for i in range(rows):
        net.log_risk[i] += share * net.change[i]
    if share < 1:
        for column in range(net.slope.size):
            net.slope[column] = net.start[column] + share * (net.slope[column] - net.start[column])


@helper
def largest_penalty(net: Net, sets: RiskSets, problem: Problem) -> float:
    """The lambda at which the first slope leaves zero."""
    linearise(net, sets, problem)
    steepest = 0.0
    for column in range(net.slope.size):
        steepest = max(steepest, abs(gradient(net, column, problem)))
    return steepest / max(net.alpha, 1e-3)


@helper
def log_likelihood(net: Net, sets: RiskSets, problem: Problem) -> float:
    """The partial log-likelihood of the current log risks, for the rows in the risk sets."""
    likelihood = 0.0
    for i in range(problem.rows):
        net.mass[i] = sets.weight[i] * relative_risk(net.log_risk[i])
        likelihood += sets.observed[i] * min(max(net.log_risk[i], -EXTREME), EXTREME)
    sum_at_risk(sets, problem.rows, problem.times, net.mass, problem.delayed)
    if net.efron:
        return likelihood + efron_hazard(sets, problem.rows, problem.times, net.mass, True)
    for time in range(1, problem.times + 1):
        if sets.events[time] > 0:
            likelihood -= sets.events[time] * math.log(max(sets.at_risk[time], 1e-30))
    return likelihood


@helper
def held_out_likelihood(net: Net, fitted: RiskSets, whole: RiskSets, problem: Problem) -> float:
    """What the held-out rows add to the log-likelihood (van Houwelingen et al. 2006)."""
    return log_likelihood(net, whole, problem) - log_likelihood(net, fitted, problem)


@kernel
def begin_path(
    net: Net, sets: RiskSets, sample: Sample, rows: Array, weight: Array, cause: int
) -> tuple[int, float, float]:
    """Prepare to fit a whole sample. Returns its times, its weight and the largest lambda."""
    times = rank_times(sample, rows, weight, sets)
    problem = restart(net, sets, rows.size, times, cause, sample.delayed)
    return times, problem.weight, largest_penalty(net, sets, problem)


@kernel
def continue_path(
    net: Net, sets: RiskSets, whole: RiskSets, problem: Problem, penalty: float
) -> float:
    """Fit at the next lambda. Returns the held-out log-likelihood, and refreshes the risk sets."""
    descend(net, sets, problem, penalty)
    return held_out_likelihood(net, sets, whole, problem)
