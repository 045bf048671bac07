"""Find a booster's split from histograms of its rows' residuals.

A bin holds two sums: the excess of observed events over expected, and their information.
Columns are compared on coarse bins, and the winner is then cut among all of its codes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.jit import helper
from survforest_cli.kernels.runtime.lanes import LANES, add_pair, clear, load, store
from survforest_cli.kernels.runtime.random import below
from survforest_cli.kernels.types import Array
from survforest_cli.kernels.workspace import CODES

COARSE = 3  # the low bits of a code that its coarse bin ignores
RIDGE = np.float32(5)  # in events
BLUR = 3.0  # a cut is half as likely for each BLUR * log(2) of chi-square that it lacks
DRAWS = 1024  # the steps of a uniform random number


class Histograms(NamedTuple):
    """The last axis of each array holds the excess and the information."""

    residual: Array  # (rows, 2) float32
    coarse: Array  # (pending nodes, drawn columns, bins, 2)
    fine: Array  # (1, codes, 2)


def new_histograms(rows: int, mtry: int, depth: int) -> Histograms:
    """For trees of this depth, which each draw `mtry` columns."""
    shapes = (rows, 2), (depth + 2, mtry, CODES >> COARSE, 2), (1, CODES, 2)
    return Histograms(*(np.zeros(shape, "f4") for shape in shapes))


@helper
def fill_bins(
    x: Array, columns: Array, rows: Array, residual: Array, sums: Array, shift: int
) -> None:
    """Add up these rows for the first of the `columns`. A bin ignores `shift` bits of a code."""
    for at in range(0, sums.size, LANES):
        clear(sums, at)
    bins = CODES >> shift
    for i in range(rows.size):
        row = rows[i]
        excess, information = residual[row, 0], residual[row, 1]
        for place in range(sums.shape[0]):
            code = (x[row, columns[place]] >> shift) + bins // 2
            add_pair(sums, 2 * (place * bins + code), excess, information)


@helper
def divide_bins(
    x: Array, columns: Array, left: Array, right: Array, histograms: Histograms, height: int
) -> None:
    """Replace a pending node's sums by its two children's. Only the smaller child is read."""
    first, second = histograms.coarse[height], histograms.coarse[height + 1]
    swap = left.size < right.size
    fill_bins(x, columns, left if swap else right, histograms.residual, second, COARSE)
    for at in range(0, first.size, LANES):
        small = load(second, at)
        large = load(first, at) - small
        store(first, at, small if swap else large)
        store(second, at, large if swap else small)


@helper
def node_totals(sums: Array) -> tuple[Any, Any]:
    """The excess and information of all of a node's rows."""
    excess = information = np.float32(0)
    for code in range(sums.shape[1]):
        excess, information = excess + sums[0, code, 0], information + sums[0, code, 1]
    return excess, information


@helper
def fit_of(left: Any, weight: Any, excess: Any, information: Any) -> Any:
    """The chi-square of a cut's two sides, from the sums on its left and in all."""
    low, high, right = weight + RIDGE, information - weight + RIDGE, excess - left
    return (left * left * high + right * right * low) / (low * high)


@helper
def is_allowed(direction: int, left: Any, weight: Any, excess: Any, information: Any) -> Any:
    """Whether the hazard would go the way that it must across a cut. Direction 0 allows either."""
    rise = (excess - left) * (weight + RIDGE) - left * (information - weight + RIDGE)
    return direction * rise >= 0


@helper
def best_column(sums: Array, columns: Array, direction: Array) -> tuple[float, int]:
    """The largest chi-square of any allowed cut, and its column's place in the draw."""
    excess, information = node_totals(sums)
    best = whole = excess * excess / (information + RIDGE)
    chosen = 0
    for place in range(sums.shape[0]):
        left = weight = np.float32(0)
        own = direction[columns[place]]
        for code in range(sums.shape[1] - 1):
            left, weight = left + sums[place, code, 0], weight + sums[place, code, 1]
            fit = fit_of(left, weight, excess, information)
            if fit > best and is_allowed(own, left, weight, excess, information):
                best, chosen = fit, place
    return best - whole, chosen


@helper
def draw_cut(sums: Array, direction: int, stream: Array) -> int:
    """One of the cuts that fit about equally well, so that many trees make a slope smooth.

    The best after adding Gumbel noise is a draw with chances of exp(chi-square / BLUR).
    """
    excess, information = node_totals(sums)
    left = weight = np.float32(0)
    best, cut = -1.0, 0
    for code in range(CODES):
        left, weight = left + sums[0, code, 0], weight + sums[0, code, 1]
        if sums[0, code, 1] > 0 and weight < information:
            fit = fit_of(left, weight, excess, information)
            if fit + BLUR * math.log(DRAWS) > best:
                fit -= BLUR * math.log((below(stream, DRAWS) + 1) / DRAWS)
                if fit > best and is_allowed(direction, left, weight, excess, information):
                    best, cut = fit, code
    return cut - CODES // 2
