"""Record a leaf's tallies: the weight at risk and failing, at the steps that matter to it."""

from survforest_cli.kernels.periods import count_by_step, count_person_periods
from survforest_cli.kernels.risk_sets import rank_times, sum_at_risk, sum_events
from survforest_cli.kernels.runtime.jit import as_int, helper
from survforest_cli.kernels.types import CENSORED, EVENT, EVENT_TIMES, EVERY_CHANGE, Sample, Trees
from survforest_cli.kernels.workspace import Node, Workspace


@helper
def record_leaf(
    kind: int, sample: Sample, work: Workspace, node: Node, trees: Trees, end: int
) -> int:
    """Append the leaf's tallies at `end`, and return the new end."""
    if kind == EVENT_TIMES:
        return record_event_times(sample, work, node, trees, end)
    if kind == EVERY_CHANGE:
        return record_every_change(sample, work, node, trees, end)
    return record_one_hazard(sample, work, node, trees, end)


@helper
def append(trees: Trees, end: int, step: int, at_risk: float) -> int:
    """Write one tally with no events at `end`, and return the new end."""
    trees.step[end], trees.at_risk[end] = step, max(at_risk, 0.0)
    for cause in range(trees.events.shape[1]):
        trees.events[end, cause] = 0
    return end + 1


@helper
def add_events(trees: Trees, tally: int, cause: int, weight: float) -> None:
    """Rounding must not leave more failing than are at risk."""
    trees.events[tally, cause - 1] += weight
    trees.at_risk[tally] = max(trees.at_risk[tally], trees.events[tally, cause - 1])


@helper
def record_event_times(sample: Sample, work: Workspace, node: Node, trees: Trees, end: int) -> int:
    """A tally at each event time, which is enough for the leaf's own curve."""
    sets, size, before = work.sets, node.rows.size, end - 1
    times = rank_times(sample, node.rows, work.bag_weight, sets)
    sum_at_risk(sets, size, times, sets.weight, sample.delayed)
    for time in range(1, times + 1):
        end = append(trees, end, sets.step[time], sets.at_risk[time])
    for cause in range(1, sample.causes + 1):
        sum_events(sets, size, times, cause, sets.events)
        for time in range(1, times + 1):
            add_events(trees, before + time, cause, sets.events[time])
    return end


@helper
def record_every_change(sample: Sample, work: Workspace, node: Node, trees: Trees, end: int) -> int:
    """A tally wherever the risk set changes, as pooling needs it at other leaves' event times."""
    if node.rows.size == 0:
        return end
    rows, at_risk, i = node.rows, work.sets.at_risk, 0
    last = as_int(sample.step[rows[rows.size - 1]])
    count_by_step(sample, work, Node(node.depth, rows, 1, last), EVENT)
    for step in range(1, last + 1):
        # The rows are in time order, so those that leave at this step come next.
        if sample.step[rows[i]] == step or at_risk[step] != at_risk[step + 1]:
            end = append(trees, end, step, at_risk[step])
        while i < rows.size and sample.step[rows[i]] == step:
            if sample.status[rows[i]] != CENSORED:
                add_events(trees, end - 1, sample.status[rows[i]], work.bag_weight[rows[i]])
            i += 1
    return end


@helper
def record_one_hazard(sample: Sample, work: Workspace, node: Node, trees: Trees, end: int) -> int:
    """A discrete leaf: nothing before its first period, then one hazard through its last."""
    if node.first > 1:
        end = append(trees, end, node.first - 1, 0.0)
    end = append(trees, end, node.last, 0.0)
    for cause in range(1, sample.causes + 1):
        events, periods = count_person_periods(sample, work, node, cause)
        trees.at_risk[end - 1], trees.events[end - 1, cause - 1] = periods, events
    return end
