"""Go on past the end of follow-up at a constant hazard, for --extrapolate.

The last few events alone would give a wild rate. So the rate is the whole sample's over its late
events, times how much higher or lower the row's hazard is over the later half of follow-up.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.methods.curves import CurvesAt, cumulative_hazard
from survforest_cli.survival.time_grid import TimeGrid

LATE_SHARE, FEWEST_EVENTS = 0.1, 50  # that the sample's rate rests on
RATIO_RANGE = (0.02, 50.0)


class Tail(NamedTuple):
    """Each (rows, 1)."""

    rate: Array  # of any event
    share: Array  # of that rate, for the event of interest


def tail_of(grid: TimeGrid, at_steps: CurvesAt) -> Tail:
    """For the rows of these curves, which must be known at step 0 and the reference steps."""
    failures = grid.events + grid.competing
    widths = np.diff(np.r_[grid.start, grid.times])
    from_end = np.cumsum(failures[::-1])[::-1]
    late = from_end - failures < max(LATE_SHARE * from_end[0], FEWEST_EVENTS)
    # Those who fail within a period are at risk for about half of it.
    exposure = ((grid.at_risk - failures / 2 * grid.periods) * widths)[late].sum()
    exposure += (grid.at_risk - failures)[-1] * (grid.follow_up - grid.times[-1]) / 2
    first, last = grid.reference_steps[[1, 3]]
    steps = np.array([first if first < last else 0, last])
    risk, survival = at_steps(steps)
    own = np.diff(cumulative_hazard(survival))
    usual = np.diff(cumulative_hazard(grid.life_table.survival[steps]))
    ratio = np.where(survival[:, :1] > 1e-9, own / usual, np.inf).clip(*RATIO_RANGE)
    lost = -np.diff(survival)
    overall = grid.events[late].sum() / failures[late].sum()
    share = np.where(lost > 1e-9, np.diff(risk) / lost.clip(1e-9), overall).clip(0, 1)
    return Tail(ratio * failures[late].sum() / max(exposure, 1e-300), share)
