"""Turn leaves into additive increments, and a row's totals into its curve.

A row's totals have one slot per position and channel. The channels are the event, the competing
event if there is one, and the number at risk if counts are pooled. A position is a requested
step where curves can simply be averaged, and otherwise every step up to the last requested.
"""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.jit import as_float, as_int, helper, kernel, unsigned
from survforest_cli.kernels.summing import FEW_SLOTS, Increments
from survforest_cli.kernels.types import Array, Trees

# The values of --aggregate, and the discrete forest's mean of hazards
AGGREGATES = ("survival", "cumhaz", "pooled", "weighted", "hazard")
SURVIVAL, CUMHAZ, POOLED, WEIGHTED, HAZARDS = range(len(AGGREGATES))
POOLING = ("pooled", "weighted")  # these need the number at risk at every step
SCALE, COUNT_SCALE = 2.0**36, 2.0**26  # fixed points that cannot overflow within the limits


class Plan(NamedTuple):
    """How leaves are combined, and which slots of a row's totals hold what."""

    aggregate: int  # SURVIVAL, CUMHAZ, POOLED, WEIGHTED or HAZARDS
    causes: int
    channels: int
    positions: int
    position: Array  # by step; `positions` where the step is past all requests
    reported: Array  # by requested step: how many positions are at or before it
    prior: float  # the share of the sample that is added to every weighted risk set
    # By step from 1, which is by position wherever they are used
    hazard: Array  # (steps, 2): the sample's own, by cause
    damping: Array  # LifeTable.damping: below 1 where few have entered the study


class Writer(NamedTuple):
    """Increments that are being filled in."""

    increments: Increments
    latest: Array  # by slot: where it was last written


@kernel
def fill_increments(
    trees: Trees, plan: Plan, writer: Writer, first: int, last: int, end: int
) -> None:
    """Turn the leaves among nodes [first, last) into increments, writing from `end` on."""
    increments, slots = writer.increments, plan.positions * plan.channels
    # With few slots, leaves are padded to one length, which keeps their loop predictable.
    least = slots if slots <= FEW_SLOTS else 0
    for node in range(first, last):
        increments.span[node, 0] = end
        if trees.left[node]:
            continue
        if plan.aggregate in (SURVIVAL, CUMHAZ):
            end = add_curve(trees, node, plan, writer, end)
        else:
            end = add_counts(trees, node, plan, writer, end)
        while end < increments.span[node, 0] + least:
            increments.slot[end] = increments.amount[end] = 0
            end += 1
        increments.span[node, 1] = end


@helper
def add(
    plan: Plan, writer: Writer, node: int, end: int, step: int, channel: int, amount: int
) -> int:
    """Add to the leaf's increment for a slot, or append one. Returns the new end."""
    position, increments = plan.position[step], writer.increments
    if position == plan.positions or amount == 0:
        return end
    slot = position * plan.channels + channel
    if writer.latest[slot] < increments.span[node, 0]:
        increments.slot[end], increments.amount[end], writer.latest[slot] = slot, 0, end
        end += 1
    increments.amount[writer.latest[slot]] += amount
    return end


@helper
def add_curve(trees: Trees, node: int, plan: Plan, writer: Writer, end: int) -> int:
    """Append the jumps of the leaf's Aalen-Johansen or Nelson-Aalen curves."""
    survival = 1.0
    for tally in range(trees.tally_start[node], trees.tally_start[node + 1]):
        at = unsigned(tally)
        step, share = trees.step[at], 1 / max(as_float(trees.at_risk[at]), 1e-30)
        event, other = trees.events[at] * share, 0.0
        end = add(plan, writer, node, end, step, 0, fixed(survival * event, SCALE))
        if plan.causes > 1:
            other = trees.competing[at] * share
            end = add(plan, writer, node, end, step, 1, fixed(survival * other, SCALE))
        if plan.aggregate == SURVIVAL:
            survival *= max(1 - event - other, 0.0)
    return end


@helper
def add_counts(trees: Trees, node: int, plan: Plan, writer: Writer, end: int) -> int:
    """Append a leaf's counts or hazards.

    One that holds over a range of steps is added at the first, and taken off after the last.
    """
    start, stop = trees.tally_start[node], trees.tally_start[node + 1]
    scale = SCALE / entrants(trees, start, stop) if plan.aggregate == WEIGHTED else COUNT_SCALE
    after = 0
    for tally in range(start, stop):
        step, at_risk = as_int(trees.step[tally]), as_float(trees.at_risk[tally])
        if plan.aggregate == HAZARDS:
            scale = SCALE / max(at_risk, 1e-30)
        for channel in range(plan.channels):
            failures = trees.events if channel == 0 else trees.competing
            amount = fixed(failures[tally] if channel < plan.causes else at_risk, scale)
            if channel < plan.causes and plan.aggregate != HAZARDS:
                end = add(plan, writer, node, end, step, channel, amount)
            else:
                end = add(plan, writer, node, end, after + 1, channel, amount)
                end = add(plan, writer, node, end, step + 1, channel, -amount)
        after = step
    return end


@helper
def entrants(trees: Trees, start: int, stop: int) -> float:
    """A leaf's size: the sum of the rises in its risk set. With late entry, a lower bound."""
    size, previous = 1e-30, 0.0
    for tally in range(start, stop):
        size += max(trees.at_risk[tally] - previous, 0.0)
        previous = as_float(trees.at_risk[tally])
    return size


@helper
def fixed(value: float, scale: float) -> int:
    """The value in fixed point, so that sums are the same in any order."""
    return as_int(value * scale + 0.5)


@kernel
def fill_curves(
    plan: Plan, totals: Array, tree_counts: Array, risk: Array, survival: Array
) -> None:
    """Fill each row's cumulative incidence (`risk`) and chance of no event (`survival`).

    Both are (rows, requested steps), and `totals` is (rows, slots). A row for which no tree took
    part gets NaN.
    """
    only_adds = plan.aggregate == SURVIVAL and plan.causes == 1  # the default, and worth a loop
    for row in range(totals.shape[0]):
        sums, unit = totals[row], 1 / (tree_counts[row] * SCALE)
        row_risk, row_survival = (0.0, 1.0) if tree_counts[row] else (np.nan, np.nan)
        position = events = competing = at_risk = 0
        for request in range(plan.reported.size):
            while only_adds and position < plan.reported[request]:
                row_risk += sums[unsigned(position)] * unit
                row_survival -= sums[unsigned(position)] * unit
                position += 1
            while position < plan.reported[request]:
                slot = position * plan.channels
                carried = plan.aggregate == HAZARDS
                events = (events if carried else 0) + sums[slot]
                added = sums[slot + 1] if plan.causes > 1 else 0
                competing = (competing if carried else 0) + added
                at_risk += sums[slot + plan.channels - 1]
                mean_events, mean_competing = events * unit, competing * unit
                event, other = hazards(plan, position, mean_events, mean_competing, at_risk * unit)
                reached = 1.0 if plan.aggregate == SURVIVAL else row_survival
                row_risk += reached * event
                row_survival -= reached * (event + other)
                position += 1
            risk[row, request], survival[row, request] = row_risk, row_survival


@helper
def hazards(
    plan: Plan, position: int, events: float, competing: float, at_risk: float
) -> tuple[float, float]:
    """The chances of each event at one position, from the mean over trees of each channel."""
    if plan.aggregate == SURVIVAL:
        return events, competing
    share = plan.damping[position]
    if plan.aggregate == CUMHAZ:
        share = chance_per_hazard(events + competing)
    elif plan.aggregate != HAZARDS:
        events += plan.prior * plan.hazard[position, 0]
        competing += plan.prior * plan.hazard[position, 1]
        share /= max(at_risk + plan.prior, events + competing, 1e-300)
    return events * share, competing * share


@helper
def chance_per_hazard(hazard: float) -> float:
    """(1 - exp(-hazard)) / hazard. Most are small, and their series is exact and much faster."""
    if hazard > 1 / 128:
        return -math.expm1(-hazard) / hazard
    tail = 1 / 24 - hazard * (1 / 120 - hazard * (1 / 720))
    return 1 - hazard * (1 / 2 - hazard * (1 / 6 - hazard * tail))


@kernel
def fill_areas(survival: Array, widths: Array, sloped: bool, areas: Array) -> None:
    """Fill the restricted mean survival time: the area under each curve up to each step.

    `survival` and `areas` are (rows, widths + 1). Curves are straight between steps if `sloped`,
    and otherwise flat. NumPy's running sum is five times slower.
    """
    for row in range(survival.shape[0]):
        area = areas[row, 0] = 0.0
        for step in range(widths.size):
            before, after = survival[row, step], survival[row, step + 1]
            area += ((before + after) / 2 if sloped else before) * widths[step]
            areas[row, step + 1] = area
