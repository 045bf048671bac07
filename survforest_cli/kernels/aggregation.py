"""Turn leaves into additive increments, and a row's totals into its curve.

A row's totals have one slot per position and channel. The channels are each cause's events, and
the number at risk if counts are pooled. A position is a requested step where curves can simply be
averaged, and otherwise every step up to the last requested.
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
    hazard: Array  # (steps, causes): the sample's own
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
        staying = 1.0
        for cause in range(plan.causes):
            chance = trees.events[at, cause] * share
            end = add(plan, writer, node, end, step, cause, fixed(survival * chance, SCALE))
            staying -= chance
        if plan.aggregate == SURVIVAL:
            survival *= max(staying, 0.0)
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
            count = trees.events[tally, channel] if channel < plan.causes else at_risk
            amount = fixed(count, scale)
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
    """Fill each row's chance of no event, and with several causes each one's `risk`.

    They are (rows, requested steps) and (causes, rows, requested steps). `totals` is (rows, slots),
    and is used up. A row for which no tree took part gets NaN.
    """
    only_adds = plan.aggregate == SURVIVAL and plan.causes == 1  # the default, and worth a loop
    for row in range(totals.shape[0]):
        sums, unit = totals[row], 1 / (tree_counts[row] * SCALE)
        alive, position = 1.0 if tree_counts[row] else np.nan, 0
        for request in range(plan.reported.size):
            for cause in range(risk.shape[0]):
                risk[cause, row, request] = risk[cause, row, request - 1] if request else 0.0
            while only_adds and position < plan.reported[request]:
                alive -= sums[unsigned(position)] * unit
                position += 1
            while position < plan.reported[request]:
                # The survival that one unit of the mean events takes away
                share = share_of_events(plan, sums, position, unit)
                share *= 1.0 if plan.aggregate == SURVIVAL else alive
                for cause in range(plan.causes):
                    lost = share * mean_events(plan, sums, position, cause, unit)
                    alive -= lost
                    if plan.causes > 1:
                        risk[cause, row, request] += lost
                position += 1
            survival[row, request] = alive


@helper
def mean_events(plan: Plan, sums: Array, position: int, cause: int, unit: float) -> float:
    """The mean over trees of one cause's events, with the whole sample's share of them."""
    own = sums[unsigned(position * plan.channels + cause)] * unit
    return own + plan.prior * plan.hazard[unsigned(position), cause]


@helper
def share_of_events(plan: Plan, sums: Array, position: int, unit: float) -> float:
    """What turns the mean events at one position into chances. Positions must come in order."""
    if plan.aggregate == SURVIVAL:
        return 1.0
    # Numbers at risk, and the discrete forest's hazards, were added as changes.
    slot = position * plan.channels
    for channel in range(0 if plan.aggregate == HAZARDS else plan.causes, plan.channels):
        if position:
            sums[unsigned(slot + channel)] += sums[unsigned(slot + channel - plan.channels)]
    if plan.aggregate == HAZARDS:
        return plan.damping[position]
    failures = 0.0
    for cause in range(plan.causes):
        failures += mean_events(plan, sums, position, cause, unit)
    if plan.aggregate == CUMHAZ:
        return chance_per_hazard(failures)
    at_risk = sums[unsigned(slot + plan.causes)] * unit + plan.prior
    return plan.damping[position] / max(at_risk, failures, 1e-300)


@helper
def chance_per_hazard(hazard: float) -> float:
    """(1 - exp(-hazard)) / hazard. Most are small, and their series is exact and much faster."""
    if hazard > 1 / 128:
        return -math.expm1(-hazard) / hazard
    tail = 1 / 24 - hazard * (1 / 120 - hazard * (1 / 720))
    return 1 - hazard * (1 / 2 - hazard * (1 / 6 - hazard * tail))
