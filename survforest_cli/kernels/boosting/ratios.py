"""Between a row's curves and its hazard in each period, as a log ratio to the whole sample's.

`whole` is that sample's hazard, (causes, periods). NumPy would take three times as long over these
short rows, and a corrected forest's every prediction goes through both.
"""

import math

from survforest_cli.kernels.runtime.jit import kernel
from survforest_cli.kernels.types import LEAST_SURVIVAL, Array

CUSHION = 0.02  # of the sample's hazard is added to a forest's, which may be zero
LARGEST_RATIO = 1e4  # of a forest's hazard to the sample's
LARGEST_LOG = 30.0  # of any ratio, so that it cannot overflow
LARGEST_HAZARD = -math.log(LEAST_SURVIVAL)


@kernel
def fill_log_ratios(risk: Array, survival: Array, factor: Array, whole: Array, logs: Array) -> None:
    """From (rows, knots) of curves, whose hazards are to be multiplied by each row's `factor`.

    `logs` is (causes, rows, periods). A row with no prediction gets NaN.
    """
    causes, rows, periods = logs.shape
    for row in range(rows):
        before = 0.0
        for period in range(periods):
            left = survival[row, period + 1]
            after = min(-math.log(max(left, 1e-300)) * factor[row], LARGEST_HAZARD)
            hazard = max(after - before, 0.0)
            before = after
            share = 1.0  # of the hazard that belongs to the event
            if causes > 1:
                lost = max(survival[row, period] - left, 1e-300)
                share = min(max((risk[row, period + 1] - risk[row, period]) / lost, 0.0), 1.0)
            for cause in range(causes):
                ratio = hazard * (1 - share if cause else share) / whole[cause, period]
                cushioned = (min(ratio, LARGEST_RATIO) + CUSHION) * (1 / (1 + CUSHION))
                logs[cause, row, period] = math.nan if math.isnan(left) else cushioned
        # The second logarithms are taken apart from the first, so that none waits for another.
        for cause in range(causes):
            for period in range(periods):
                logs[cause, row, period] = math.log(logs[cause, row, period])


@kernel
def fill_hazards(logs: Array, whole: Array, hazards: Array, passed: Array) -> None:
    """Each cause's hazard, like `logs`, and (rows, knots) of the cumulative hazard of both."""
    causes, rows, periods = logs.shape
    for row in range(rows):
        total = passed[row, 0] = 0.0
        for period in range(periods):
            for cause in range(causes):
                log = min(max(logs[cause, row, period], -LARGEST_LOG), LARGEST_LOG)
                hazards[cause, row, period] = whole[cause, period] * math.exp(log)
                total += hazards[cause, row, period]
            passed[row, period + 1] = total
