"""Count person-periods without building them.

A discrete node is a set of rows and a range of periods. A row stands for its periods inside
that range, and for at most one event.
"""

from survforest_cli.kernels.runtime.jit import as_int, helper, unsigned
from survforest_cli.kernels.runtime.random import chance_left_out, derive, times_drawn
from survforest_cli.kernels.types import Bagging, Sample
from survforest_cli.kernels.workspace import Node, Workspace


@helper
def merge_alike(sample: Sample, work: Workspace) -> int:
    """Move each row's weight to the first identical row. Returns the bag's new size.

    The discrete forest only adds up weights, so one row can stand for all its copies.
    """
    for row in range(work.first_alike.size):
        weight, work.bag_weight[row] = work.bag_weight[row], 0
        work.bag_weight[work.first_alike[row]] += weight
    size = 0
    for row in range(work.first_alike.size):
        work.rows[unsigned(size)] = row
        size += (work.bag_weight[row] > 0) & (sample.entry[row] < sample.step[row])
    return size


@helper
def draw_periods(sample: Sample, bagging: Bagging, key: int, work: Workspace) -> None:
    """Resample person-periods one by one, keeping each row's running count."""
    left_out = chance_left_out(bagging)
    for row in range(sample.step.size):
        row_key, count = derive(key, row), 0
        work.period_draws[row, sample.entry[row]] = 0
        for period in range(sample.entry[row] + 1, sample.step[row] + 1):
            count += times_drawn(bagging, left_out, derive(row_key, period))
            work.period_draws[row, period] = count


@helper
def periods_between(work: Workspace, row: int, after: int, through: int) -> int:
    """How many of a row's periods in (after, through] are in the bag."""
    if work.period_draws.size == 0:
        return max(through - after, 0)
    if through <= after:
        return 0
    return as_int(work.period_draws[row, through]) - as_int(work.period_draws[row, after])


@helper
def span(sample: Sample, node: Node, row: int) -> tuple[int, int]:
    """The row's periods in the node, as (after, through]."""
    return max(as_int(sample.entry[row]), node.first - 1), min(as_int(sample.step[row]), node.last)


@helper
def count_person_periods(
    sample: Sample, work: Workspace, node: Node, cause: int
) -> tuple[float, float]:
    """Put each row's events in `observed` and person-periods in `expected`. Returns the totals."""
    row_events, row_periods = work.sets.observed, work.sets.expected
    events = periods = 0.0
    for i in range(node.rows.size):
        row = node.rows[i]
        after, through = span(sample, node, row)
        fails = (sample.status[row] == cause) & (sample.step[row] <= node.last)
        last_period = periods_between(work, row, through - 1, through)
        row_events[i] = work.bag_weight[row] * (fails * last_period)
        row_periods[i] = work.bag_weight[row] * periods_between(work, row, after, through)
        events, periods = events + row_events[i], periods + row_periods[i]
    return events, periods


@helper
def count_by_step(sample: Sample, work: Workspace, node: Node, cause: int) -> None:
    """Fill `at_risk`, and the `events` of one cause, for each of the node's steps."""
    sets, resampled = work.sets, work.period_draws.size > 0
    for step in range(node.first - 1, node.last + 1):
        sets.at_risk[step] = sets.events[step] = 0.0
    for i in range(node.rows.size):
        row = node.rows[i]
        after, through = span(sample, node, row)
        if through <= after:
            continue
        weight = work.bag_weight[row]
        if resampled:
            for step in range(after + 1, through + 1):
                sets.at_risk[step] += weight * periods_between(work, row, step - 1, step)
        else:
            sets.at_risk[through] += weight
            sets.at_risk[after] -= weight
        ending = (through == sample.step[row]) * periods_between(work, row, through - 1, through)
        sets.events[through] += weight * ending * (sample.status[row] == cause)
    if not resampled:
        for step in range(node.last, node.first, -1):
            sets.at_risk[step - 1] += sets.at_risk[step]
