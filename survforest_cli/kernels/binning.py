"""Encode values as int8 codes. Every encoded column is a step function of one feature."""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.runtime.jit import as_float, helper, kernel, unsigned
from survforest_cli.kernels.types import UNIT, Array, Float64, Int8, Int64

MOST_BINS = 255  # one for each code from -127 to 127
# The share of a normal distribution that lies below each boundary between codes.
BOUNDARIES = np.array(
    [math.erfc((127 - code - 0.5) / UNIT / math.sqrt(2)) / 2 for code in range(MOST_BINS - 1)]
)
POWERS_OF_TEN = np.array([10**power for power in range(60)], float)  # past any float32


class Bins(NamedTuple):
    """For each encoded column, the code of each bin. A bin starts at its edge."""

    source: Int64  # by column: the feature
    missing: Int8  # by column: the code of a missing value
    start: Int64  # (columns + 1): where each column's bins begin
    edge: Float64  # by bin; a column's first is not used
    code: Int8  # by bin


@kernel
def shorten(values: Array, bits: Array) -> None:
    """Replace each value that was a float32 by the shortest decimal that gives that float32.

    `bits` is the same memory as integers. Printing and parsing would take ten times as long.
    """
    for i in range(values.size):
        value = values[i]
        if value == 0 or not math.isfinite(value):
            continue
        binary_exponent = (bits[i] >> 52 & 0x7FF) - 1022
        # Six digits always survive in a float32, and nine always tell it from its neighbours.
        fewest = 5 - math.floor(binary_exponent * math.log10(2))
        for decimals in range(fewest, fewest + 5):
            power = POWERS_OF_TEN[abs(decimals)]
            if decimals > 0:
                values[i] = np.rint(value * power) / power
            else:
                values[i] = np.rint(value / power) * power
            if np.float32(values[i]) == value:
                break


@kernel
def normal_score_bins(
    ascending: Array, present: Array, boundaries: Array, edge: Array, code: Array, bins: Array
) -> None:
    """Bin each feature, filling `edge` and `code` (features, MOST_BINS) and its count in `bins`.

    `ascending` is (features, rows), sorted; the first `present` of each are not missing.
    """
    for feature in range(present.size):
        values = ascending[feature, : present[feature]]
        bins[feature] = bin_feature(values, boundaries, edge[feature], code[feature])


@helper
def bin_feature(ascending: Array, boundaries: Array, edge: Array, code: Array) -> int:
    """Bin one feature's sorted values by the normal scores of their mid-ranks.

    With few distinct values, each has a code of its own. Returns the number of bins.
    """
    size, distinct = ascending.size, 1
    for i in range(1, size):
        distinct += ascending[i] != ascending[i - 1]
    bins = first = passed = 0
    previous = -128
    for i in range(1, size + 1):
        if i < size and ascending[i] == ascending[first]:
            continue
        while passed < boundaries.size and boundaries[passed] < (first + i) / (2 * size):
            passed += 1
        score = passed - 127
        if distinct <= MOST_BINS:
            score = min(max(score, previous + 1), 128 - (distinct - bins))
        if score > previous:
            edge[bins] = between(ascending[first - 1], ascending[first]) if first else 0.0
            code[bins], previous, bins = score, score, bins + 1
        first = i
    return bins


@helper
def between(low: float, high: float) -> float:
    """A point in (low, high]; a float32 if possible, since that compresses to half."""
    middle = low / 2 + high / 2
    short = as_float(np.float32(middle))
    return short if low < short < high else (middle if middle > low else high)


@kernel
def encode(bins: Bins, values: Array, x: Array, found: Array) -> None:
    """Encode values (features, rows) into x (rows, columns), `found.size` rows at a time."""
    for first in range(0, values.shape[1], found.size):
        for column in range(bins.source.size):
            feature = values[bins.source[column], first : first + found.size]
            start, stop = bins.start[column], bins.start[column + 1]
            find_bins(bins.edge[start:stop], feature, found)
            for i in range(feature.size):
                code = bins.code[unsigned(start + found[i])]
                x[unsigned(first + i), column] = (
                    bins.missing[column] if math.isnan(feature[i]) else code
                )


@helper
def find_bins(edges: Array, values: Array, found: Array) -> None:
    """Fill `found` with each value's bin. The binary searches run side by side, for speed."""
    for i in range(values.size):
        found[i] = 0
    remaining = edges.size
    while remaining > 1:
        half = remaining >> 1
        for i in range(values.size):
            found[i] += half * (edges[unsigned(found[i] + half)] <= values[i])
        remaining -= half
