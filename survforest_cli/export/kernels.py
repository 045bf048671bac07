"""The twins of the functions that are `translated`: the kernels of prediction, written for tensors.

They read the same tables as the kernels do, which explain them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from survforest_cli.export.tensor import Lookup, Tensor, bisect
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import BYTE, NUMBER, Encoding
from survforest_cli.kernels import aggregation
from survforest_cli.kernels.hazards import CUSHION, LARGEST_RATIO
from survforest_cli.kernels.summing import Increments
from survforest_cli.kernels.types import LARGEST_HAZARD, PRESENT, Array, Trees
from survforest_cli.methods.adjustment import hazard_ratios
from survforest_cli.methods.boosting.booster import FOLDS, SCALE, TreeSums
from survforest_cli.methods.clocks.seasons import DAYS
from survforest_cli.methods.clocks.tenure import month_and_day
from survforest_cli.methods.forest.fitted import ForestPredictor
from survforest_cli.methods.interface import Predictor, read_in_blocks
from survforest_cli.methods.trees import count_of
from survforest_cli.survival.forecast import areas_ahead
from survforest_cli.survival.hazards import TINY, Hazards, pick, running_sums

BLOCK_ROWS = 64  # predicted at once; each has a visit to every tree, so more would fill memory
STRIDE = 3  # levels, after which the visits that have arrived are set aside
DENSE_ADVANTAGE = 4  # so many columns of a whole row cost as much as one term by itself


def _twin_of(function: Any) -> Callable[[Any], Any]:
    return lambda twin: Tensor.twins.setdefault(function, twin)


@_twin_of(read_in_blocks)
def _read_in_blocks(predictor: Predictor, inputs: Any, read: Any, width: int, _: Any) -> Any:
    x = inputs.x

    def step(first: Any) -> list[Any]:
        stop = np.minimum(first + BLOCK_ROWS, x.rows)
        block = first + _count_to(stop - first)
        knots, cumulative, shape = predictor.hazards(Inputs(x[block]))
        shape = None if shape is None else shape.view(Lookup)
        found = read(Hazards(knots.view(Lookup), cumulative, shape), block)
        filled = found.apply("Pad", [0, 0, BLOCK_ROWS, 0])[:BLOCK_ROWS]  # the last block is short
        return [stop < x.rows, stop, filled]

    return x.graph.repeat(step, 0)[1].reshape(-1, width)[_count_to(x.rows)]


@_twin_of(Encoding.codes)
def _codes(encoding: Encoding, values: Any) -> Any:
    bins, own = encoding.bins, values[encoding.bins.source].T
    found = bisect(bins.edge, own, bins.start[:-1], bins.start[1:] - 1)
    codes = np.where(np.isnan(own), bins.missing, own.graph.tensor(bins.code, float)[found])
    return np.where(encoding.kind == BYTE, own, codes)  # these are floats, so one holds it whole


@_twin_of(Encoding.exact_values)
def _exact_values(encoding: Encoding, x: Any, name: str) -> Any:
    ends = zip(encoding.features, encoding.column_start[1:], strict=True)
    last = [end - 1 for own, end in ends if own.exact and own.name == name]
    return x[:, last[0]] if last else x[:, 0] * np.nan


@_twin_of(Encoding.linear)
def _linear(encoding: Encoding, values: Any, codes: Any) -> Any:
    own = values[encoding.bins.source].T
    filled = np.where(np.isnan(own), encoding.detail, own)
    return np.where(encoding.kind == NUMBER, filled, codes / PRESENT)


@_twin_of(TreeSums.logs)
def _boosts(sums: TreeSums, inputs: Inputs) -> Any:
    trees, start = sums.booster.trees, sums.booster.fold_start[::FOLDS]
    cause = np.repeat(np.arange(sums.causes), np.diff(trees.node_start[start]))
    first_slots = np.repeat(cause * sums.periods, np.diff(sums.increments.span)[:, 0])
    increments = sums.increments._replace(slot=sums.increments.slot + first_slots)
    rises = _sum_leaves(trees, increments, inputs.x, (sums.causes, sums.periods))
    return rises.apply("Transpose", perm=[1, 0, 2]).cumsum(-1) / (SCALE * FOLDS)


@_twin_of(ForestPredictor.hazards)
def _forest_hazards(forest: ForestPredictor, inputs: Inputs) -> Hazards:
    plan, trees = forest.plan, forest.forest.trees
    totals = _sum_leaves(trees, forest.increments, inputs.x, (plan.positions, plan.channels))
    sums = totals.apply("Transpose", perm=[2, 0, 1])
    unit = 1 / (count_of(trees) * aggregation.SCALE)
    damping, hazard = plan.damping[: plan.positions], plan.hazard[: plan.positions]
    events = sums[: plan.causes] * unit + plan.prior * hazard.T[:, None]
    failures = events.sum(0)
    if plan.aggregate == aggregation.SURVIVAL:
        # Taken from 1 in the kernel's order, since the rounding shows where few survive.
        falls = (totals * -unit).reshape(-1, plan.positions * plan.causes)
        lost, survival = events, falls.apply("Pad", [1, 0], 1.0, [-1]).cumsum(-1)[:, :: plan.causes]
    else:
        if plan.aggregate == aggregation.HAZARDS:
            chances = sums.cumsum(-1) * unit * damping
        elif plan.aggregate == aggregation.CUMHAZ:
            chances = events * -np.expm1(-failures) / failures.clip(TINY)
        else:
            at_risk = sums[plan.causes].cumsum(-1) * unit + plan.prior
            chances = events * damping / np.maximum(at_risk, failures).clip(TINY)
        survival = np.exp(running_sums(np.log((1 - chances.sum(0)).clip(TINY))))
        lost = chances * survival[:, :-1]
    risk = running_sums(lost)[..., plan.reported]
    return Hazards.of_curves(forest.steps, risk, survival[:, plan.reported])


def _sum_leaves(trees: Trees, increments: Increments, x: Any, slots: tuple[int, int]) -> Any:
    """(rows, *slots): the sum of the increments of the leaves that each row reaches."""
    # A forest's increments have gaps between them, and a split has no span.
    first, stop = increments.span.T * (trees.left == 0)
    if (stop == first).all():  # no trees, or no step that they know of
        return np.zeros_like(x[:, :1, None], int) + np.zeros(slots, int)
    table, ends, (row, leaf) = x.graph.tensor, np.cumsum(stop - first), _descend(trees, x)
    kept = np.repeat(stop - ends, stop - first) + np.arange(ends[-1])
    slot, amount = (table(np.r_[own[kept], 0], int) for own in increments[1:])

    # Every arrival's increments are listed one after the other, and then added all at once.
    passed = table(stop - first)[leaf].cumsum(0)
    count = passed.apply("Pad", [1, 0])[-1]
    arrival = _add_at(count + 1, passed, passed * 0 + 1)[:-1].cumsum(0)
    entry = _count_to(count) + (table(ends)[leaf] - passed)[arrival]
    width = slots[0] * slots[1]
    totals = _add_at(x.rows * width, (row * width)[arrival] + slot[entry], amount[entry])
    return totals.reshape(-1, *slots)


def _descend(trees: Trees, x: Any) -> list[Any]:
    """The row and node of each arrival at a leaf. All visits move down a level at a time."""
    table, nodes, roots = x.graph.tensor, np.arange(trees.left.size), trees.node_start[:-1]
    left, is_leaf = trees.left + np.repeat(roots, np.diff(trees.node_start)), trees.left == 0
    is_fork = ~is_leaf & (np.diff(trees.term_start) == 0)
    children = np.where(is_leaf[:, None], nodes[:, None], np.c_[left, nodes + 1]).ravel()
    project = _projector(trees, x)

    def step(row: Any, node: Any, *arrived: Any) -> list[Any]:
        for _ in range(STRIDE):
            goes_right = project(row, node) > table(trees.threshold, "f4")[node]
            child = table(children)[2 * node + goes_right]
            if is_fork.any():  # its threshold sends a row right, so another visit goes left
                forked = table(is_fork)[node]
                row = np.concatenate([row, row[forked]])
                child = np.concatenate([child, table(left)[node[forked]]])
            node = child
        done = table(is_leaf)[node]
        arrivals = map(np.concatenate, zip(arrived, (row[done], node[done]), strict=True))
        row, node = row[~done], node[~done]
        return [row.rows > 0, row, node, *arrivals]

    row, root = _count_to(x.rows), roots[:, None]
    visits = (row + 0 * root).reshape(-1), (0 * row + root).reshape(-1)
    return x.graph.repeat(step, *visits, roots[:0], roots[:0])[2:]


def _projector(trees: Trees, x: Any) -> Callable[[Any, Any], Any]:
    """Gives each visit's sum of terms, a whole number that a float32 holds exactly."""
    table, codes, counts = x.graph.tensor, np.nan_to_num(x).astype("f4"), np.diff(trees.term_start)
    owner = np.repeat(np.arange(counts.size), counts)  # by term: its node
    width, most = x.shape[1], counts.max(initial=1)
    if width <= DENSE_ADVANTAGE * (most - 1):
        dense = np.zeros((counts.size, width), "f4")
        dense[owner, trees.column] = trees.coefficient
        return lambda row, node: (codes[row] * table(dense)[node]).sum(1)
    term = np.arange(owner.size) - trees.term_start[owner]
    column, coefficient = np.zeros((most, counts.size), int), np.zeros((most, counts.size), "f4")
    column[term, owner], coefficient[term, owner] = trees.column, trees.coefficient

    def project(row: Any, node: Any) -> Any:
        nodes = node + np.zeros((most, 1), int)
        columns, weights = (
            table(own).apply("GatherElements", nodes, axis=1) for own in (column, coefficient)
        )
        own = codes.reshape(-1)[(columns + row * width).reshape(-1)].reshape(most, -1)
        return (own * weights).sum(0)

    return project


def _count_to(stop: Any) -> Any:
    return stop.graph.node("Range", 0, stop, 1)


def _add_at(size: Any, places: Any, amounts: Any) -> Any:
    zeros = size.graph.node("Expand", [0], size[None])
    return zeros.apply("ScatterElements", places, amounts, reduction="add")


@_twin_of(month_and_day)
def _month_and_day(days: Any) -> tuple[Any, Any]:
    starts = np.arange(400 * 12).astype("M8[M]").astype("M8[D]").astype(float)
    turns, day = np.divmod(days, DAYS)
    month = bisect(starts, day, 0, starts.size - 1)
    return turns * starts.size + month, day - days.graph.tensor(starts)[month]


@_twin_of(running_sums)
def _running_sums(amounts: Any) -> Any:
    return amounts.cumsum(-1).apply("Pad", [1, 0], 0.0, [-1])


@_twin_of(pick)
def _pick(matrix: Any, columns: Any) -> Any:
    if columns.ndim == 1:
        return matrix.take(columns, -1)
    if matrix.shape[-2] == 1:  # one row stands for all
        return columns.graph.tensor(matrix[..., 0, :]).take(columns, -1)
    spread = columns + np.zeros((*matrix.shape[:-2], 1, 1), int)
    return matrix.apply("GatherElements", spread, axis=-1)


@_twin_of(hazard_ratios)
def _hazard_ratios(cumulative: Any, whole: Array) -> Any:
    total = cumulative.sum(0)
    before, after = total[:, :-1], total[:, 1:]
    counted = ((LARGEST_HAZARD - before) / (after - before).clip(TINY)).clip(0, 1)
    ratios = np.diff(cumulative) * counted / whole[:, None]
    return (ratios.clip(0, LARGEST_RATIO) + CUSHION) / (1 + CUSHION)


@_twin_of(areas_ahead)
def _areas_ahead(survival: Any, weights: Array) -> Any:
    near, far, kept = np.pad(weights, ((0, 1), (0, 0))).T
    steps, last = np.arange(near.size), near.size - 2
    areas = near * survival[:, steps.clip(max=last)] + far * survival[:, (steps + 1).clip(max=last)]
    for power in range(last.bit_length()):  # each pass doubles the stretch that has been added up
        later = (steps + (1 << power)).clip(max=last + 1)
        areas, kept = areas + kept * areas[:, later], kept * kept[later]
    return areas
