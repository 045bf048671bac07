"""Who is at risk, and who fails, at each of a node's event times.

Case weights, delayed entry and competing events enter every continuous-time method here.
Rows arrive in time order, so a running sum that is stored at every row replaces a branch:
the last store to each time is the one that stays.
"""

import math

import numpy as np

from survforest_cli.kernels.runtime.jit import as_int, helper, unsigned
from survforest_cli.kernels.types import CENSORED, Array, Rules, Sample
from survforest_cli.kernels.workspace import RiskSets, Workspace

FEW_TIMES = 10  # a node with no more event times than this always counts them all


@helper
def rank_times(sample: Sample, rows: Array, weight: Array, sets: RiskSets) -> int:
    """Load the rows into `sets`, numbering their times of any event. Returns how many times."""
    times, previous = 0, 0
    for i in range(rows.size):
        row = rows[i]
        step, status = sample.step[row], sample.status[row]
        sets.step[times + 1] = step
        times += (status != CENSORED) & (step != previous)
        previous = step
        sets.exit[i], sets.status[i], sets.weight[i] = times, status, weight[row]
    if sample.delayed:
        for i in range(rows.size):
            sets.entry[i] = count_at_most(sets.step, 1, times, sample.entry[rows[i]])
    return times


@helper
def count_at_most(ascending: Array, start: int, size: int, value: float) -> int:
    """How many of ascending[start : start + size] are <= value, by branch-free binary search."""
    if size == 0:
        return 0
    low = start
    while size > 1:
        half = size >> 1
        low += half * (ascending[unsigned(low + half - 1)] <= value)
        size -= half
    return low - start + (ascending[unsigned(low)] <= value)


@helper
def sum_events(sets: RiskSets, size: int, times: int, cause: int, events: Array) -> float:
    """Fill `observed` by row and `events` by time for one cause, and return their total."""
    running = events[0] = 0.0
    for i in range(size):
        sets.observed[i] = sets.weight[i] * np.float32(sets.status[i] == cause)
        running += sets.observed[i]
        events[sets.exit[i]] = running
    for time in range(times, 0, -1):
        events[time] -= events[time - 1]
    return running


@helper
def sum_at_risk(sets: RiskSets, size: int, times: int, mass: Array, delayed: bool) -> None:
    """Fill `at_risk` with the total mass of the rows at risk at each time."""
    running = 0.0
    for back in range(size):
        i = unsigned(size - 1 - back)
        running += mass[i]
        sets.at_risk[sets.exit[i]] = running
    if delayed:
        entering = sets.cumulative
        for time in range(times + 1):
            entering[time] = 0.0
        for row in range(size):
            entering[sets.entry[row]] += mass[row]
        not_yet_entered = 0.0
        for time in range(times, 0, -1):
            not_yet_entered += entering[time]
            sets.at_risk[time] -= not_yet_entered


@helper
def expected_events(sets: RiskSets, size: int, times: int, mass: Array, delayed: bool) -> None:
    """Fill `expected`: each row's mass times the cumulative hazard over its time at risk.

    The hazard is Nelson-Aalen's if `mass` is the weight, and Breslow's if it is the weight times
    the relative risk. `events` must be filled.
    """
    sum_at_risk(sets, size, times, mass, delayed)
    hazard = sets.cumulative[0] = 0.0
    for time in range(1, times + 1):
        hazard += sets.events[time] / max(sets.at_risk[time], 1e-30)
        sets.cumulative[time] = hazard
    for i in range(size):
        lived = sets.cumulative[sets.exit[i]]
        if delayed:
            lived -= sets.cumulative[sets.entry[i]]
        sets.expected[i] = mass[i] * lived


@helper
def efron_hazard(sets: RiskSets, size: int, times: int, mass: Array, logs: bool) -> float:
    """Efron's (1977) cumulative hazard, in which tied events leave the risk set bit by bit.

    `at_risk` must be filled. `spared` gets the hazard that a row is spared at its own event.
    With `logs`, returns the risk sets' part of the log-likelihood.
    """
    row, hazard, likelihood = 0, 0.0, 0.0
    sets.cumulative[0] = sets.spared[0] = 0.0
    for time in range(1, times + 1):
        tied, tied_mass, spared = 0, 0.0, 0.0
        while row < size and sets.exit[row] <= time:
            tied += sets.observed[row] > 0
            tied_mass += mass[row] * (sets.observed[row] > 0)
            row += 1
        each = 1 / max(tied, 1)
        for gone in range(tied):
            at_risk = max(sets.at_risk[time] - tied_mass * gone * each, 1e-30)
            jump = sets.events[time] * each / at_risk
            hazard, spared = hazard + jump, spared + jump * gone * each
            if logs:
                likelihood -= sets.events[time] * each * math.log(at_risk)
        sets.cumulative[time], sets.spared[time] = hazard, spared
    return likelihood


@helper
def efron_expected(sets: RiskSets, size: int, times: int, mass: Array, delayed: bool) -> None:
    """As `expected_events`, with Efron's hazard."""
    sum_at_risk(sets, size, times, mass, delayed)
    efron_hazard(sets, size, times, mass, False)
    for i in range(size):
        spared = sets.spared[sets.exit[i]] * (sets.observed[i] > 0)
        lived = sets.cumulative[sets.exit[i]] - spared
        sets.expected[i] = mass[i] * (lived - sets.cumulative[sets.entry[i]])


@helper
def open_node(
    sample: Sample, rules: Rules, work: Workspace, rows: Array, cause: int, share: float
) -> tuple[int, float, int]:
    """Fill a node's risk sets for one cause, counting events in the first `share` of its times.

    Returns the number of times (0 if the node cannot be split), the weight of its events, and the
    number of rows with one.
    """
    sets, size = work.sets, rows.size
    if size < max(rules.min_split, 2 * rules.min_leaf):
        return 0, 0.0, 0
    times = rank_times(sample, rows, work.bag_weight, sets)
    failures = 0
    for i in range(size):
        failures += sets.status[i] == cause
    if failures < max(rules.min_split_events, 2 * rules.min_leaf_events, 1):
        return 0, 0.0, 0
    if share < 1 and times > FEW_TIMES:
        failures = censor_after(sets, size, as_int(share * times), cause)
    events = sum_events(sets, size, times, cause, sets.events)
    expected_events(sets, size, times, sets.weight, sample.delayed)
    return times * (failures > 0), events, failures


@helper
def censor_after(sets: RiskSets, size: int, last: int, cause: int) -> int:
    """Ignore the events after a time. Returns how many rows still have this cause."""
    failures = 0
    for i in range(size):
        sets.status[i] *= sets.exit[i] <= last
        failures += sets.status[i] == cause
    return failures
