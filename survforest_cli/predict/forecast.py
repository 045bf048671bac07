"""Read a model's curves at any times, where a predictor gives them only at steps of its grid."""

from typing import NamedTuple

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.aggregation import fill_areas
from survforest_cli.kernels.types import Array
from survforest_cli.methods.curves import Curves, CurvesAt, cumulative_hazard, pick
from survforest_cli.methods.interface import read_in_blocks
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.survival.time_grid import ROUNDING, TimeGrid

DECIMALS = 7  # of every prediction
NO_ONE = 1e-9  # a survival so small that nothing can be conditioned on it


class Forecast(NamedTuple):
    """Some rows' curves. Times are one vector for all rows, or a matrix with each row's own."""

    grid: TimeGrid
    at_steps: CurvesAt

    def at(self, times: Array) -> Curves:
        """The curves from the start of follow-up, each (rows, times)."""
        start = np.array([self.grid.start])
        return self._smoothed(self.unsmoothed(times), np.zeros(1, int), start, times)

    def ahead(self, start: Array, end: Array) -> Curves:
        """The curves at `end`, for those who are free of any event at `start`.

        Risk is (F(end) - F(start)) / S(start), and survival is S(end) / S(start).
        """
        before, after = self.unsmoothed(start), self.unsmoothed(end)
        parts = (after.risk - before.risk, after.survival)
        curves = Curves(*(ratio(part, before.survival).clip(0, 1) for part in parts))
        first, smoother = self.grid.steps_at(start), self.grid.smoother
        risk, survival = self._smoothed(curves, first, start, end)
        least = smoother.least_risk(first, start, end) if smoother else 0
        return Curves(np.maximum(risk, least), np.minimum(survival, 1 - least))

    def unsmoothed(self, times: Array) -> Curves:
        """The curves as estimated: flat between event times, or straight across an interval."""
        before, after, share = self.grid.steps_around(times)
        earlier = self.at_steps(before)
        if not share.any():
            return earlier
        pairs = zip(earlier, self.at_steps(after), strict=True)
        return Curves(*(first + share * (second - first) for first, second in pairs))

    def _smoothed(self, curves: Curves, first: Array, start: Array, end: Array) -> Curves:
        """Replace the curves where the stretch after step `first` holds too few events."""
        smoother, last = self.grid.smoother, self.grid.steps_at(end)
        if not (smoother and (short := smoother.is_short(first, last)).any()):
            return curves

        def hazard_by(steps: Array) -> Array:
            return cumulative_hazard(self.at_steps(steps).survival)

        hazard = smoother.hazard(hazard_by, (first, last), (start, end))
        opening, closing = map(self.at_steps, smoother.window(first))
        survival = np.where(opening.survival > NO_ONE, np.exp(-hazard), np.nan)
        # The event has the same share of all failures as over the whole window.
        lost = opening.survival - closing.survival
        event_share = np.where(lost > 1e-12, (closing.risk - opening.risk) / lost.clip(1e-12), 1)
        smooth = ((1 - survival) * event_share.clip(0, 1), survival)
        return Curves(*(np.where(short, new, old) for new, old in zip(smooth, curves, strict=True)))

    def hazard(self, steps: Array) -> Array:
        """The chance of the event within each step, for those who reach it; NaN if none do."""
        before, after = self.at_steps(np.maximum(steps - 1, 0)), self.at_steps(steps)
        return ratio(after.risk - before.risk, before.survival).clip(0, 1)

    def score(self) -> Array:
        """One number to rank each row by: its `level`.

        Over k periods it is the sum of (k - t) times the hazard at t (Schmid et al. 2020).
        """
        grid, level = self.grid, self.level()
        if not grid.periods:
            return level
        periods, steps = max(len(grid) + grid.binned, 2), grid.every_step()[1:]
        total = row_sums(np.nan_to_num(self.hazard(steps)) * (periods - steps))
        return np.where(np.isnan(level), np.nan, total)

    def level(self) -> Array:
        """Each row's mean risk at the reference steps."""
        steps = self.grid.reference_steps
        return row_sums(self.at_steps(steps).risk) / steps.size

    def median(self, alive: Array) -> Array:
        """The time by which survival has fallen to half of `alive`; NaN if it never does."""
        last, edges = len(self.grid), self.grid.edges

        def left_at(steps: Array) -> Array:
            return ratio(self.at_steps(steps).survival, alive).round(DECIMALS)

        halves = left_at(np.array([last])) <= 0.5
        above = np.zeros(halves.shape, int)  # the last step with over half left, by bisection
        for power in reversed(range(last.bit_length())):
            trial = np.minimum(above + (1 << power), last - 1)
            above = np.where(left_at(trial) > 0.5, trial, above)
        time = edges[above + 1]
        if self.grid.binned:
            high, low = left_at(above), left_at(above + 1)
            time = (time - (time - edges[above]) * ratio(0.5 - low, high - low)).round(DECIMALS)
        return np.where(halves, time, np.nan)

    def area(self, start: Array, end: Array) -> Array:
        """The area under the survival curve between two times: the restricted mean."""
        edges, steps = self.grid.edges, np.arange(self.grid.steps_at(end).max() + 1)
        survival = np.ascontiguousarray(self.at_steps(steps).survival)
        areas = np.empty(survival.shape)
        fill_areas(survival, np.diff(edges[steps]), self.grid.binned, areas)

        def up_to(times: Array) -> Array:
            step = self.grid.steps_at(times)
            height = (pick(survival, step) + self.unsmoothed(times).survival) / 2
            return pick(areas, step) + height * (times - edges[step])

        return up_to(end) - up_to(start)


def score_steps(grid: TimeGrid) -> Array:
    """The steps that `Forecast.score` reads."""
    return grid.every_step() if grid.periods else np.unique(grid.reference_steps)


def score_and_risks(
    model: Model, inputs: Inputs, times: Array, workers: Workers, given: Array | None = None
) -> Array:
    """(rows, 1 + times), rounded as `predict` prints them, so that both ways to evaluate agree.

    With each row's `given` time, the risks are ahead of that, and the score is the first of them.
    """
    grid, given = model.grid, None if model.landmarking else given
    steps = np.union1d(grid.steps_for(times), score_steps(grid))

    def read(at_steps: CurvesAt, rows: slice) -> Array:
        forecast = Forecast(grid, at_steps)
        if given is None:
            return np.column_stack([forecast.score(), forecast.at(times).risk]).round(DECIMALS)
        start, end = given[rows, None], given[rows, None] + times
        risk = forecast.ahead(start.clip(max=grid.follow_up), end.clip(max=grid.follow_up)).risk
        risk[(start < grid.start) | (end > grid.follow_up * (1 + ROUNDING))] = np.nan
        return np.column_stack([risk[:, 0], risk]).round(DECIMALS)

    predictor = model.fitted.predictor(grid, steps if given is None else grid.every_step(), workers)
    return read_in_blocks(predictor, inputs, read, 1 + times.size, workers)


def row_sums(matrix: Array) -> Array:
    """Added from left to right, since `sum` picks its order by the shape of the batch."""
    return np.cumsum(matrix, axis=-1)[..., -1]


def ratio(part: Array, whole: Array) -> Array:
    """A conditional probability; NaN where no one is left."""
    return part / np.where(whole > NO_ONE, whole, np.nan)
