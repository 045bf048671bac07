"""Boost a hazard that has its own multiplier in each period, with no person-period rows.

A tree splits on the events that are observed and expected in a random window of periods, which
reveals effects that change with time. Its leaves then fit every period.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting import histograms, monotone, multipliers
from survforest_cli.kernels.boosting.histograms import COARSE, Histograms
from survforest_cli.kernels.boosting.multipliers import Exposure, Leaf
from survforest_cli.kernels.growing import NO_LINK, peek, push
from survforest_cli.kernels.runtime.jit import helper, kernel, unsigned
from survforest_cli.kernels.runtime.lanes import LANES, load, padded, repeat, total
from survforest_cli.kernels.runtime.random import below, draw_next
from survforest_cli.kernels.types import Array, Trees
from survforest_cli.kernels.workspace import Pending

DEPTH = 6
STRONG, NEAR_ROOT = 12.0, 0.7  # a split needs this chi-square, or this share of its root's
SEARCHED, WINDOWED = 70, 40  # percent of rows that choose a tree's splits; of trees with a window
HASTE, FASTEST = 0.005, 0.6  # the rate rises with each tree, so that a long climb ends sooner
PATIENCE = 10  # trees with no gain, and more after a long climb
FAVOURITES, MEMORY = 16, np.float32(0.9)  # columns kept for the next tree, by their fading merit


class Booster(NamedTuple):
    """One fold's rows, and its scratch memory."""

    x: Array
    direction: Array  # by column: 1 if the hazard may only rise with it, -1 if only fall, or 0
    exposure: Exposure
    trained: int  # the rows before this one are fitted, and the rest are held out
    histograms: Histograms
    leaf: Leaf
    nodes: monotone.Nodes
    rows: Array  # a node is a range of them, which starts with those that are searched
    spare: Array  # room for partitioning them
    pending: Array  # as the forest's, but a node's `first` counts its rows that are searched
    order: Array  # the columns; a tree may split on the first few
    merit: Array  # by column: the chi-square of its splits, fading with each tree
    window: Array  # by period: 0 or 1
    stream: Array  # the state of the random numbers


def new_booster(
    x: Array, direction: Array, exposure: Exposure, periods: int, trained: int, mtry: int, seed: int
) -> Booster:
    """Each tree may split on `mtry` columns. The exposure is updated as the trees grow."""
    columns = direction.size
    return Booster(
        x,
        direction.astype("i1"),
        exposure,
        trained,
        histograms.new_histograms(len(x), mtry, DEPTH),
        multipliers.new_leaf(periods),
        monotone.new_nodes(2**DEPTH, periods, mtry),
        rows=np.zeros(len(x) + 1, "u4"),
        spare=np.zeros(len(x) + 1, "u4"),
        pending=np.zeros((DEPTH + 2, len(Pending._fields)), "i8"),
        order=np.arange(columns, dtype="u4"),
        merit=np.zeros(columns, "f4"),
        window=np.zeros(padded(periods), "f4"),
        stream=np.array([seed], "u8"),
    )


@kernel
def screen_columns(booster: Booster) -> None:
    """Set each column's merit to the chi-square of its best cut of the root."""
    booster.window[:] = 1
    rows, sums = booster.rows[: draw_rows(booster)], booster.histograms
    for start in range(0, booster.order.size, sums.coarse.shape[1]):
        part = sums.coarse[0, : booster.order.size - start]
        histograms.fill_bins(booster.x, booster.order[start:], rows, sums.residual, part, COARSE)
        for place in range(part.shape[0]):
            own, column = part[place : place + 1], booster.order[start + place :]
            booster.merit[start + place] = histograms.best_column(own, column, booster.direction)[0]


def favour_strong_columns(booster: Booster) -> None:
    """Among many idle columns, boosting would give up before it drew the few that matter."""
    screen_columns(booster)
    booster.order[:] = np.argsort(-booster.merit, kind="stable")
    booster.merit[booster.order[FAVOURITES:]] = 0


@kernel
def boost(booster: Booster, rate: float, trees: Trees, gains: Array) -> int:
    """Grow trees until the held-out log-likelihood, put in `gains`, stops rising. Counts them."""
    trees.node_start[0] = trees.term_start[0] = trees.tally_start[0] = best = grown = 0
    haste = 0.0 if booster.direction.any() else HASTE  # a monotone tree cannot undo an overshoot
    while grown < min(gains.size - 1, best + PATIENCE + best // 4):
        draw_columns(booster)
        draw_window(booster)
        searched = draw_rows(booster)
        gain = grow_tree(booster, searched, min(rate + haste * grown, FASTEST), trees, grown)
        gains[grown + 1] = gains[grown] + gain
        grown += 1
        if gains[grown] > gains[best]:
            best = grown
    return grown


@helper
def draw_columns(booster: Booster) -> None:
    """Keep the columns that have gained most of late, and draw the rest anew."""
    order, merit = booster.order, booster.merit
    mtry = booster.histograms.coarse.shape[1]
    useful = 0
    for drawn in range(mtry):
        column, place = order[drawn], drawn
        merit[column] *= MEMORY
        useful += merit[column] > 0
        while place and merit[order[place - 1]] < merit[column]:
            order[place], order[place - 1], place = order[place - 1], column, place - 1
    for drawn in range(min(useful, FAVOURITES, mtry // 2), mtry):
        draw_next(booster.stream, order, drawn)


@helper
def draw_window(booster: Booster) -> None:
    """Choose the periods whose events the next tree splits on: all, or a random run of them."""
    periods, stream = booster.leaf.change.size, booster.stream
    centre, reach = below(stream, periods), below(stream, periods // 2 + 1)
    whole = below(stream, 100) >= WINDOWED
    for period in range(periods):
        booster.window[period] = whole or abs(period - centre) <= reach


@helper
def draw_rows(booster: Booster) -> int:
    """Put first the rows that are searched, with their residuals. Returns their number."""
    exposure, window, size = booster.exposure, booster.window, booster.x.shape[0]
    drawn = 0
    for row in range(size):
        booster.rows[unsigned(drawn)] = booster.spare[unsigned(row - drawn)] = row
        drawn += (below(booster.stream, 100) < SEARCHED) & (row < booster.trained)
    for i in range(size - drawn):
        booster.rows[unsigned(drawn + i)] = booster.spare[i]
    for i in range(drawn):
        row, sums = booster.rows[i], repeat(0)
        for start in range(0, window.size, LANES):
            sums = sums + load(exposure.survived, row * window.size + start) * load(window, start)
        events = exposure.events[row] * window[exposure.period[row]]
        excess = events * multipliers.unspent(exposure.fatal[row]) - total(sums)
        # The excess of observed over expected events, and the mean of the two as its information
        booster.histograms.residual[row, 0] = excess
        booster.histograms.residual[row, 1] = events - excess / np.float32(2)
    return drawn


@helper
def grow_tree(booster: Booster, searched: int, rate: float, trees: Trees, tree: int) -> float:
    """Append one tree in preorder, and apply it. Returns its gain on the held-out rows."""
    x, sums, pending = booster.x, booster.histograms, booster.pending
    root = index = settled = trees.node_start[tree]
    gain, bar, ordered = 0.0, 0.0, False
    waiting = push(pending, 0, Pending(NO_LINK, 0, 0, x.shape[0], searched, 0))
    first = booster.rows[:searched]
    histograms.fill_bins(x, booster.order, first, sums.residual, sums.coarse[0], COARSE)
    while waiting:
        waiting -= 1
        parent, depth, start, stop, searched, _ = peek(pending, waiting)
        if parent != NO_LINK:
            trees.left[parent] = index - root
        rows, statistic, place = booster.rows[start:stop], 0.0, 0
        if depth < DEPTH:
            statistic, place = histograms.best_column(
                sums.coarse[waiting], booster.order, booster.direction
            )
        trees.left[index], trees.threshold[index] = 0, -1
        trees.term_start[index + 1] = trees.term_start[index] + (statistic > bar)
        booster.nodes.place[index - root] = place if statistic > bar else -1
        if statistic > bar:
            # Each split gets the same bar, which the root sets.
            bar = bar if depth else min(STRONG, NEAR_ROOT * statistic)
            booster.merit[booster.order[place]] += statistic
            ordered |= booster.direction[booster.order[place]] != 0
            left, seen = split_node(booster, rows, searched, place, trees, index)
            if depth + 1 < DEPTH:
                others = rows[left : left + searched - seen]
                histograms.divide_bins(x, booster.order, rows[:seen], others, sums, waiting)
            low = Pending(index, depth + 1, start, start + left, seen, 0)
            high = Pending(NO_LINK, depth + 1, start + left, stop, searched - seen, 0)
            waiting = push(pending, push(pending, waiting, low), high)
        else:
            fit_leaf(booster, start, stop, rate, index - root)
        index += 1
        if ordered and not waiting:
            order_leaves(booster, trees, root, index - root)
        # A leaf is applied while its rows are in cache, unless later leaves may yet move it.
        while settled < index and not (ordered and waiting):
            gain += settle_node(booster, trees, settled, settled - root)
            settled += 1
    trees.node_start[tree + 1] = index
    return gain


@helper
def split_node(
    booster: Booster, rows: Array, searched: int, place: int, trees: Trees, index: int
) -> tuple[int, int]:
    """Cut a column, and move the left rows to the front. Counts them, and the searched of them."""
    x, sums, column = booster.x, booster.histograms, booster.order[place]
    histograms.fill_bins(x, booster.order[place:], rows[:searched], sums.residual, sums.fine, 0)
    threshold = histograms.draw_cut(sums.fine, booster.direction[column], booster.stream)
    trees.threshold[index] = threshold
    trees.column[trees.term_start[index]], trees.coefficient[trees.term_start[index]] = column, 1
    left = seen = 0
    for i in range(rows.size):
        row = rows[unsigned(left)] = booster.spare[unsigned(i - left)] = rows[i]
        left += x[row, column] <= threshold
        seen = left if i < searched else seen
    for i in range(rows.size - left):
        rows[unsigned(left + i)] = booster.spare[i]
    return left, seen


@helper
def count_fitted(booster: Booster, rows: Array) -> int:
    """How many of a leaf's rows are fitted. Those that are held out come last."""
    fitted = rows.size
    while fitted and rows[fitted - 1] >= booster.trained:
        fitted -= 1
    return fitted


@helper
def fit_leaf(booster: Booster, start: int, stop: int, rate: float, node: int) -> None:
    """Find what a leaf would add in each period, and the evidence for that."""
    leaf, nodes, rows = booster.leaf, booster.nodes, booster.rows[start:stop]
    nodes.span[node, 0], nodes.span[node, 1] = start, stop
    multipliers.sum_periods(booster.exposure, rows[: count_fitted(booster, rows)], leaf)
    multipliers.fit_changes(leaf)
    for period in range(leaf.change.size):
        nodes.change[node, period] = rate * leaf.change[period]
        nodes.weight[node, period] = leaf.observed[period] + leaf.expected[period] + 1e-9


@helper
def order_leaves(booster: Booster, trees: Trees, root: int, count: int) -> None:
    """Make the tree that has just grown monotone."""
    nodes = booster.nodes
    monotone.fill_boxes(nodes, trees.left[root : root + count], trees.threshold[root:])
    pairs = monotone.find_pairs(nodes, count, booster.order, booster.direction)
    for period in range(nodes.change.shape[1]):
        monotone.order_pairs(nodes, count, pairs, period)


@helper
def settle_node(booster: Booster, trees: Trees, index: int, node: int) -> float:
    """If it is a leaf, record and apply it. Returns the gain on its held-out rows."""
    exposure, leaf, nodes = booster.exposure, booster.leaf, booster.nodes
    end = trees.tally_start[index + 1] = trees.tally_start[index]
    if nodes.place[node] >= 0:
        return 0.0
    trees.tally_start[index + 1] = multipliers.record_changes(leaf, nodes.change[node], trees, end)
    rows = booster.rows[nodes.span[node, 0] : nodes.span[node, 1]]
    fitted = count_fitted(booster, rows)
    multipliers.multiply(exposure, rows[:fitted], leaf.factor)
    gain = multipliers.gain_on_events(exposure, rows[fitted:], leaf.factor)
    return gain - multipliers.multiply(exposure, rows[fitted:], leaf.factor)
