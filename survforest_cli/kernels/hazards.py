"""Running sums along each row's hazards. NumPy takes several times as long over short rows."""

import math

from survforest_cli.kernels.runtime.jit import kernel
from survforest_cli.kernels.types import LARGEST_HAZARD, Array

CUSHION = 0.02  # of the sample's hazard is added to a forest's, which may be zero
LARGEST_RATIO = 1e4  # of a forest's hazard to the sample's


@kernel
def fill_running_sums(amounts: Array, sums: Array) -> None:
    """From (rows, periods), fill (rows, periods + 1) with the sum before each period."""
    for row in range(amounts.shape[0]):
        total = sums[row, 0] = 0.0
        for period in range(amounts.shape[1]):
            total += amounts[row, period]
            sums[row, period + 1] = total


@kernel
def fill_ratios(cumulative: Array, whole: Array, ratios: Array) -> None:
    """Fill (causes, rows, periods) with each row's hazard over the `whole` sample's.

    `cumulative` is (causes, rows, periods + 1), and `whole` is (causes, periods). Once a row's
    survival has run out, it has no more hazard. A row with no prediction gets NaN.
    """
    causes, rows, periods = ratios.shape
    for row in range(rows):
        before = 0.0
        for period in range(periods):
            after = 0.0
            for cause in range(causes):
                after += cumulative[cause, row, period + 1]
            counted = 1.0  # the share of this period's hazard that comes before the end
            if after > LARGEST_HAZARD:
                counted = max(LARGEST_HAZARD - before, 0.0) / max(after - before, 1e-300)
            for cause in range(causes):
                hazard = cumulative[cause, row, period + 1] - cumulative[cause, row, period]
                ratio = min(max(hazard * counted / whole[cause, period], 0.0), LARGEST_RATIO)
                cushioned = (ratio + CUSHION) * (1 / (1 + CUSHION))
                ratios[cause, row, period] = math.nan if math.isnan(after) else cushioned
            before = after


@kernel
def fill_areas(survival: Array, weights: Array, areas: Array) -> None:
    """Fill (rows, steps + 1) with the discounted area under each curve from each step on.

    `survival` is (rows, steps). `weights` is (steps, 3): for the stretch after each step, the
    weights of the survival at its start and end, and the discount across it.
    """
    last = survival.shape[1] - 1
    for row in range(survival.shape[0]):
        area = areas[row, last + 1] = 0.0
        for step in range(last, -1, -1):
            own = weights[step, 0] * survival[row, step]
            own += weights[step, 1] * survival[row, min(step + 1, last)]
            area = areas[row, step] = own + weights[step, 2] * area
