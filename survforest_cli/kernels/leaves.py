"""Record a leaf's tallies: the weight at risk and failing, at the steps that matter to it."""

from survforest_cli.kernels.periods import count_by_step, count_person_periods
from survforest_cli.kernels.risk_sets import rank_times, sum_at_risk, sum_events
from survforest_cli.kernels.runtime.jit import as_int, helper
from survforest_cli.kernels.types import COMPETING, EVENT, EVENT_TIMES, EVERY_CHANGE, Sample, Trees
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
def append(
    trees: Trees, end: int, step: int, at_risk: float, events: float, competing: float
) -> int:
    """Write one tally at `end`, and return the new end."""
    trees.step[end], trees.at_risk[end] = step, max(at_risk, events + competing)
    trees.events[end] = events
    if trees.competing.size:
        trees.competing[end] = competing
    return end + 1


@helper
def record_event_times(sample: Sample, work: Workspace, node: Node, trees: Trees, end: int) -> int:
    """A tally at each event time, which is enough for the leaf's own curve."""
    sets, size = work.sets, node.rows.size
    times = rank_times(sample, node.rows, work.bag_weight, sets)
    sum_events(sets, size, times, EVENT, sets.events)
    if sample.causes > 1:
        sum_events(sets, size, times, COMPETING, sets.competing)
    sum_at_risk(sets, size, times, sets.weight, sample.delayed)
    for time in range(1, times + 1):
        end = append(
            trees, end, sets.step[time], sets.at_risk[time], sets.events[time], sets.competing[time]
        )
    return end


@helper
def record_every_change(sample: Sample, work: Workspace, node: Node, trees: Trees, end: int) -> int:
    """A tally wherever the risk set changes, as pooling needs it at other leaves' event times."""
    if node.rows.size == 0:
        return end
    sets, last = work.sets, as_int(sample.step[node.rows[node.rows.size - 1]])
    count_by_step(sample, work, Node(node.depth, node.rows, 1, last))
    for step in range(1, last + 1):
        at_risk, events, competing = sets.at_risk[step], sets.events[step], sets.competing[step]
        if step == last or at_risk != sets.at_risk[step + 1] or events + competing > 0:
            end = append(trees, end, step, at_risk, events, competing)
    return end


@helper
def record_one_hazard(sample: Sample, work: Workspace, node: Node, trees: Trees, end: int) -> int:
    """A discrete leaf: nothing before its first period, then one hazard through its last."""
    events, periods = count_person_periods(sample, work, node, EVENT)
    competing = count_person_periods(sample, work, node, COMPETING)[0] if sample.causes > 1 else 0.0
    if node.first > 1:
        end = append(trees, end, node.first - 1, 0.0, 0.0, 0.0)
    return append(trees, end, node.last, periods, events, competing)
