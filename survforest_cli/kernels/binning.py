"""Encode values as int8 codes. Every encoded column is a step function of one feature."""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.jit import as_float, helper, kernel, unsigned
from survforest_cli.kernels.risk_sets import count_at_most
from survforest_cli.kernels.types import UNIT, Array

MOST_BINS = 255
# The share of a normal distribution that lies below each boundary between codes.
BOUNDARIES = np.array(
    [math.erfc((127 - code - 0.5) / UNIT / math.sqrt(2)) / 2 for code in range(MOST_BINS - 1)]
)


class Steps(NamedTuple):
    """For each encoded column, the code of each bin. A bin starts at its edge."""

    source: Array  # by column: the feature, int64
    missing: Array  # by column: the code of a missing value, int8
    start: Array  # (columns + 1) int64
    edge: Array  # float64; a column's first is not used
    code: Array  # int8


@kernel
def normal_score_bins(ascending: Array, boundaries: Array, edge: Array, code: Array) -> int:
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
def encode(steps: Steps, values: Array, x: Array) -> None:
    """From values (features, rows) to x (rows, columns)."""
    rows = values.shape[1]
    for first in range(0, rows, 512):
        for column in range(steps.source.size):
            feature, start = values[steps.source[column]], steps.start[column]
            edges = steps.start[column + 1] - start - 1
            for row in range(first, min(first + 512, rows)):
                value = feature[unsigned(row)]
                found = unsigned(start + count_at_most(steps.edge, start + 1, edges, value))
                code = steps.missing[column] if math.isnan(value) else steps.code[found]
                x[unsigned(row), column] = code
