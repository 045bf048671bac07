"""Go on past the end of follow-up at a constant hazard, for --extrapolate.

The last few events alone would give a wild rate. So a trend is fitted to the whole sample's late
events, and read at the end of follow-up. A row's rate is that, times how much higher or lower its
own hazard was over the last of them.
"""

import functools
from collections.abc import Callable

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.hazards import TINY, Curves
from survforest_cli.survival.smoothing import unusual_steps
from survforest_cli.survival.time_grid import TimeGrid

# Shares of all the failures, counted from the end. The late ones give the trend. The last ones give
# a row's ratio to the sample, apart from the very last, which are too noisy.
LATE_SHARE, LAST_SHARE, NOISY_SHARE = 0.25, 0.1, 0.005
FEWEST_EVENTS = 50  # among the late or the last, however small their share
RATIO_RANGE = (0.02, 50.0)  # of a row's hazard to the sample's
SLOPES = np.arange(-600, 41) / 20  # that are tried: the rise in log hazard across the late time
NOISE = 2.0  # a trend with no more than this chi-square is ignored, and a stronger one shrunk
END = 0.95  # of the late person-time; a few long lifetimes must not stretch the trend further
LAST_PIECES = 20  # into which the time after the last event is cut


def tail_steps(grid: TimeGrid) -> Array:
    """The two steps between which a row is compared with the sample.

    They are as late as can be, since the sample's survivors grow hardier as time goes on.
    """
    first = _step_before(grid, LAST_SHARE, FEWEST_EVENTS)
    return np.array([first, max(_step_before(grid, NOISY_SHARE, 0), first + 1)])


def tail_hazard(
    grid: TimeGrid, curves_at: Callable[[Array], Curves], hazard: Callable[[Array, Array], Array]
) -> Array:
    """(causes, rows, 1): the hazard for each unit of time, from that between the `tail_steps`."""
    first, last = tail_steps(grid)[:, None]
    opening, own = curves_at(first), hazard(first, last)
    usual = grid.step_hazards[:, first[0] : last[0]].sum(1)[:, None, None]
    # A cause with hardly any events between those steps gets a ratio near 1.
    cushion = 0.01 * (usual.sum() - usual) + TINY
    ratio = np.where(opening.survival < 1e-9, np.inf, (own + cushion) / (usual + cushion))
    return ratio.clip(*RATIO_RANGE) * _final_rates(grid)[:, None, None]


def _step_before(grid: TimeGrid, share: float, fewest: int) -> int:
    """The last step that has this share of all the failures after it, and at least so many."""
    running = np.cumsum(grid.failures.sum(0))
    return int(np.searchsorted(running, running[-1] - max(share * running[-1], fewest), "right"))


@functools.lru_cache(1)  # every block of rows needs the same
def _final_rates(grid: TimeGrid) -> Array:
    """By cause, the sample's hazard at the end. Jumps, such as renewals, are spread evenly."""
    edges, failing = np.r_[grid.start, grid.times], grid.failures.sum(0)
    # Those who fail within a period are at risk for about half of it.
    exposure = (grid.at_risk - failing / 2 * grid.periods) * np.diff(edges)
    jump = unusual_steps(failing, exposure)[0]
    # Those who outlast the last event are taken to leave evenly until follow-up ends.
    gone, gap = (np.arange(LAST_PIECES) + 0.5) / LAST_PIECES, grid.follow_up - edges[-1]
    outlasting = (grid.at_risk - failing)[-1] * (1 - gone) * gap / LAST_PIECES

    late = slice(_step_before(grid, LATE_SHARE, FEWEST_EVENTS), None)
    time = np.r_[(edges[1:] + edges[:-1])[late] / 2, edges[-1] + gone * gap]
    exposure = np.r_[exposure[late], outlasting].clip(TINY)
    end = time[np.searchsorted(np.cumsum(exposure), END * exposure.sum())]
    place = (time - end) / max(end - time[0], np.ptp(time) / 100, TINY)
    steady = np.pad((grid.failures * ~jump)[:, late], ((0, 0), (0, LAST_PIECES)))
    jumps = (grid.failures * jump)[:, late].sum(1) / exposure.sum()
    return jumps + [_trend_at_zero(place, exposure, events) for events in steady]


def _trend_at_zero(place: Array, exposure: Array, events: Array) -> float:
    """The rate at place 0, by a Poisson regression of the events on their places."""

    def expected(slopes: Array) -> Array:
        return np.exp(np.minimum(np.multiply.outer(slopes, place), 50)) @ exposure

    gain = SLOPES * (events @ place) - events.sum() * np.log(expected(SLOPES) / exposure.sum())
    shrunk = SLOPES[gain.argmax()] * (1 - NOISE / max(2 * gain.max(), NOISE))
    return float(events.sum() / expected(shrunk))
