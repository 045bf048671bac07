"""Restricted cubic splines: cubic between their knots, and straight beyond the outer two."""

import numpy as np

from survforest_cli.kernels.types import Array

FEWEST_KNOTS = 3
# The quantile of the first knot, by the number of knots, as in R's rms::rcs.
OUTER_QUANTILE = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}


def place_knots(values: Array, count: int) -> Array:
    """Knots at evenly spaced quantiles. There are none if too few of those differ."""
    outer = OUTER_QUANTILE[count]
    knots = np.unique(np.quantile(values, np.linspace(outer, 1 - outer, count)))
    bends = knots.size >= FEWEST_KNOTS and np.unique(values).size >= knots.size
    return knots if bends else knots[:0]


def curved_terms(values: Array, knots: Array) -> Array:
    """(knots - 2, values): the terms that bend a straight line, in the units of the values."""
    if knots.size == 0:
        return np.empty((0, values.size))
    past = np.maximum(values - knots[:, None], 0)
    cubes = past * past * past
    share = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None]
    return (cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1]) / (knots[-1] - knots[0]) ** 2
