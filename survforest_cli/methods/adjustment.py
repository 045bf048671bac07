"""The one way in which a learner's hazards are changed after it has been fitted.

In each period, each cause's hazard is multiplied by

    exp(the period's shift + stretch * (the row's level - centre) + the boosted trees' sum).

Calibration is a shift and a stretch, `recalibrate` has a shift for each of a few periods, and the
boosted correction has trees.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import require
from survforest_cli.kernels.hazards import fill_ratios
from survforest_cli.kernels.types import LARGEST_HAZARD, Array, Float64, Int64, are_offsets, within
from survforest_cli.methods.boosting.booster import Booster, TreeSums
from survforest_cli.methods.poisson import LARGEST_LOG, LEAST_HAZARD, Periods
from survforest_cli.survival.hazards import Hazards, translated
from survforest_cli.survival.time_grid import TimeGrid


class Slope(NamedTuple):
    """Spreads the rows' risks apart, or draws them together, by their levels."""

    stretch: Float64  # by cause: the slope less 1
    centre: Float64  # by cause: the level that is left as it is
    of_risk: bool  # see `levels`
    # If so, a row has a level in each period: its log ratio to the whole sample's hazard. With one
    # level for all time, more hazard in one period could lower it in the others.
    by_period: bool = False


@dataclasses.dataclass(frozen=True)
class Adjustment:
    """The terms of the multiplier.

    With a `power`, a row's hazard in each period first becomes W * (own / W) ^ power, where W is
    the whole sample's. This smooths a forest's noisy curve, and leaves room for the booster to take
    over a part of its work.
    """

    knots: Int64  # step 0, and the steps at which periods end
    shift: Float64  # (causes, periods)
    slope: Slope | None = None
    booster: Booster | None = None
    power: Float64 | None = None  # by cause

    def describe(self) -> dict[str, Any]:
        """Its fields in the summary. What `recalibrate` did is told with the rows that it used."""
        if self.booster:
            sizes = {"trees": int(self.booster.fold_start[-1]), "periods": self.knots.size - 1}
            power = None if self.power is None else self.power.tolist()
            return {"boosting": sizes | {"forest_power": power}}
        if self.slope and self.slope.of_risk:
            line = {"shift": float(self.shift[0, 0]), "stretch": float(self.slope.stretch[0])}
            return {"recalibration": line}
        return {}

    def check(self, columns: int, grid: TimeGrid) -> None:
        """Raise ValueError if any size or index is wrong."""
        knots, by_cause = self.knots, (grid.causes,)
        require(are_offsets(knots, 1) and (knots[0], knots[-1]) == (0, len(grid)), "periods")
        require(self.shift.shape == (grid.causes, knots.size - 1), "shifts")
        if self.slope:
            require(self.slope.stretch.shape == self.slope.centre.shape == by_cause, "slopes")
            require(within(self.slope.stretch, -1), "a slope that turns the order round")
        if self.power is not None:
            require(self.power.shape == by_cause and within(self.power, 0, 1), "powers")
        if self.booster:
            self.booster.check(columns, grid.causes, knots.size - 1)


class Adjuster:
    """An adjustment made ready for some steps. No period after the last of them is needed."""

    def __init__(self, adjustment: Adjustment, grid: TimeGrid, steps: Array) -> None:
        self.adjustment, self.grid = adjustment, grid
        reference = grid.reference_steps if adjustment.slope else steps[:0]
        last = max(steps[-1], *reference, 1)
        knots = adjustment.knots[: np.searchsorted(adjustment.knots, last) + 1]
        self.periods = Periods(grid, knots)
        self.sums = adjustment.booster and TreeSums(adjustment.booster, self.periods.count)
        last = knots[-1] if adjustment.slope and adjustment.slope.by_period else last
        own = np.r_[steps, knots[:-1], last] if adjustment.power is None else knots
        self.steps_read = np.union1d(own, reference)

    def apply(self, hazards: Hazards, boosts: Array | None) -> Hazards:
        """`boosts` are (causes, rows, periods) of the trees' sums, and are overwritten."""
        adjustment, periods = self.adjustment, self.periods
        logs = adjustment.shift[:, None, : periods.count]
        if boosts is not None:
            logs = np.add(boosts, logs, out=boosts)
        if slope := adjustment.slope:
            if slope.by_period:
                level = period_levels(hazards, periods)
            else:
                level = levels(hazards.at(self.grid.reference_steps), slope.of_risk)[..., None]
            logs = logs + slope.stretch[:, None, None] * (level - slope.centre[:, None, None])
        if adjustment.power is None:
            return self._multiplied(hazards, _factors(logs))
        if adjustment.power.any():
            logs = logs + adjustment.power[:, None, None] * log_ratios(hazards, periods)
        by_period = _factors(logs) * periods.hazard[:, None]
        return Hazards.of_periods(periods.knots, by_period, self.grid.shape)

    def _multiplied(self, hazards: Hazards, factors: Array) -> Hazards:
        """Within each period, every row keeps the shape that the learner gave it."""
        if self.periods.count == 1:
            return hazards._replace(cumulative=hazards.cumulative * factors)
        knots, last = np.union1d(hazards.knots, self.periods.knots), self.steps_read[-1]
        knots = np.r_[knots[knots < last], last]
        by_period = np.diff(hazards.at(knots)) * factors.take(self.periods.period[knots[1:]], -1)
        return Hazards.of_periods(knots, by_period, hazards.shape)


def levels(cumulative: Array, of_risk: bool) -> Array:
    """(causes, rows): one log hazard for each row, from its hazards at the reference steps.

    The mean hazard gives a Cox model's linear predictor. The hazard of the mean risk suits a forest
    better, whose curves can fall to 0. A row with no risk at all gets a low level too.
    """
    if of_risk:
        survival = np.exp(-cumulative).mean(-1)
        return np.log(np.clip(-np.log(survival.clip(1e-300)), 1e-6, LARGEST_HAZARD))
    return np.log(np.maximum(cumulative.clip(max=LARGEST_HAZARD).mean(-1), 1e-4))


def period_levels(hazards: Hazards, periods: Periods) -> Array:
    """(causes, rows, periods): the log of these hazards over the whole sample's, as they stand."""
    ratios = np.diff(hazards.at(periods.knots)) / periods.hazard[:, None]
    return np.log(ratios.clip(LEAST_HAZARD))


def log_ratios(hazards: Hazards, periods: Periods) -> Array:
    """As `period_levels`, but bounded, since a forest's hazards may be 0 or infinite."""
    ratios = hazard_ratios(hazards.at(periods.knots), periods.hazard)
    return np.log(ratios, out=ratios)


@translated
def hazard_ratios(cumulative: Array, whole: Array) -> Array:
    """Each period's hazard over the `whole` sample's, kept away from 0 and from infinity."""
    ratios = np.empty((*cumulative.shape[:2], whole.shape[1]))
    fill_ratios(np.ascontiguousarray(cumulative), whole, ratios)
    return ratios


def _factors(logs: Array) -> Array:
    return np.exp(logs.clip(-LARGEST_LOG, LARGEST_LOG))
