"""From a model's hazards to every kind of prediction.

Times are one vector for all rows, or a matrix with each row's own. Results are (rows, times), and
NaN where there is no answer.
"""

import numpy as np

from survforest_cli.kernels.hazards import fill_areas
from survforest_cli.kernels.types import Array
from survforest_cli.survival.hazards import TINY, Curves, Hazards, pick, running_sums, translated
from survforest_cli.survival.tail import tail_hazard
from survforest_cli.survival.time_grid import ROUNDING, TimeGrid

DECIMALS = 7  # of every prediction
NO_ONE = 1e-9  # a survival so small that nothing can be conditioned on it
ON_AN_EDGE = 1e-9  # a time this small a share into an interval still belongs to the one before


class Forecast:
    """What lies ahead of some rows: from time 0, or given no event by each row's own `start`.

    Past the end of follow-up there is no answer, unless the forecast is to `extrapolate`.
    """

    def __init__(
        self,
        grid: TimeGrid,
        hazards: Hazards,
        start: Array | None = None,
        extrapolate: bool = False,
    ) -> None:
        self.grid, self.hazards, self.conditional = grid, hazards, start is not None
        self._at_knots = hazards.curves() if grid.causes > 1 else None
        # `start` is NaN where nothing can be said. `_from` is the same, made safe to look up.
        self.start = np.zeros(1) if start is None else np.where(start < grid.start, np.nan, start)
        self._from = np.nan_to_num(self.start).clip(max=grid.follow_up)
        self._alive = self._survival(self._from) if self.conditional else np.ones(1)
        # A row is spent if its curve has nothing left by its start. The tail takes over at `_turn`:
        # at once for such a row, and otherwise at the end of follow-up.
        self._tail = tail_hazard(grid, self.at_steps, self._hazard) if extrapolate else None
        self._spent = ~(self._alive > NO_ONE) | (self.start >= grid.follow_up)
        self._turn = np.where(self._spent, self.start, grid.follow_up)

    def curves(self, horizons: Array) -> Curves:
        """Each cause's risk, and the survival, over so much time from the start."""
        end, until = self._ends(horizons)
        curves = self._ahead(until) if self.conditional else self._from_zero(until)
        if self._tail is not None:
            curves = Curves(np.zeros(1), np.ones(1)).where(self._spent, curves)
            curves = curves.then(self._tail * (end - self._turn).clip(0))
        unknown = np.isnan(end)
        return curves.where(~unknown, Curves(end, end)) if unknown.any() else curves

    def chances(self, horizons: Array) -> Array:
        """(causes, rows, times): the chance of failing in a horizon's period, if it is reached."""
        grid, (end, until) = self.grid, self._ends(horizons)
        reached, following, share = grid.steps_around(until)
        chances = self._chances(np.where(share > ON_AN_EDGE, following, reached))
        if self._tail is not None:
            in_tail = self._spent | (end > grid.follow_up * (1 + ROUNDING))
            in_period = Curves.under(self._tail * np.diff(grid.edges)[-1]).risk
            chances = np.where(in_tail, in_period, chances)
        return np.where(np.isnan(end), np.nan, chances)

    def quantiles(self, shares: Array) -> Array:
        """The time from the start by which these shares have had an event of any kind."""
        grid, last, left = self.grid, len(self.grid), (1 - shares).round(DECIMALS)

        def left_at(steps: Array) -> Array:
            survival = np.exp(-self.hazards.at(steps).sum(0))
            return ratio(survival, self._alive).round(DECIMALS)

        at_last = left_at(np.array([last]))
        reached = (at_last <= left) & ~self._spent & ~np.isnan(self.start)
        above = np.zeros_like(reached, int)  # the last step with more left, by bisection
        for power in reversed(range(last.bit_length())):
            trial = np.minimum(above + (1 << power), last - 1)
            above = np.where(left_at(trial) > left, trial, above)
        time = grid.edges[above + 1]
        if grid.binned:
            high, low = left_at(above), left_at(above + 1)
            time = time - (time - grid.edges[above]) * ratio(left - low, high - low)
            time = time.round(DECIMALS)
        later = np.full(1, np.nan)
        if self._tail is not None:
            to_go = np.log(np.maximum(np.where(self._spent, 1, at_last) / left, 1))
            later = self._turn + ratio(to_go, self._tail.sum(0))
        return np.where(reached, time, later) - self.start

    def area(self, horizons: Array, discount: float = 0.0) -> Array:
        """The area under the survival curve: the restricted mean survival time.

        With a `discount`, time that lies t ahead counts for (1 + discount) ^ -t.
        """
        grid, rate, (end, until) = self.grid, np.log1p(discount), self._ends(horizons)
        last = len(grid) if self.conditional else grid.steps_around(until)[1].max()
        steps = np.arange(last + 1)
        edges = np.r_[grid.edges[steps], grid.follow_up]
        survival = np.exp(-self.hazards.at(steps).sum(0))
        areas = areas_ahead(survival, np.column_stack(_weights(np.diff(edges), rate, grid.binned)))

        def from_then_on(times: Array) -> Array:
            """The area from these times to the end, discounted back to them."""
            following = grid.steps_at(times) + 1
            near, far, kept = _weights((edges[following] - times).clip(0), rate, grid.binned)
            at_edge = pick(survival, following.clip(max=steps[-1]))
            return near * self._survival(times) + far * at_edge + kept * pick(areas, following)

        beyond = np.exp(-rate * (until - self._from)) * from_then_on(until)
        area = ratio(from_then_on(self._from) - beyond, self._alive)
        if self._tail is not None:
            left = self.curves(np.minimum(horizons, self._turn - self.start)).survival
            in_tail = _weights((end - self._turn).clip(0), rate + self._tail.sum(0), False)[0]
            in_tail *= left * np.exp(-rate * (self._turn - self.start))
            area = np.where(self._spent, 0, area) + in_tail
        return np.where(np.isnan(end), np.nan, area)

    def level(self) -> Array:
        """(causes, rows): the mean risk at the reference steps, from time 0."""
        steps = self.grid.reference_steps
        return row_sums(self.at_steps(steps).risk) / steps.size

    def score(self) -> Array:
        """(causes, rows): one number to rank by, which is usually the `level`.

        Over k periods it is the sum of (k - t) times the hazard at t (Schmid et al. 2020).
        """
        grid, level = self.grid, self.level()
        if not grid.periods:
            return level
        periods, steps = max(len(grid) + grid.binned, 2), grid.every_step()[1:]
        total = row_sums(np.nan_to_num(self._chances(steps)) * (periods - steps))
        return np.where(np.isnan(level), np.nan, total)

    def _ends(self, horizons: Array) -> tuple[Array, Array]:
        """The time of each horizon, NaN if it has no answer; and the same, cut off at follow-up."""
        end, last = self.start + horizons, self.grid.follow_up
        if self._tail is None:
            end = np.where(end > last * (1 + ROUNDING), np.nan, end)
        return end, np.where(np.isnan(end), self._from, end).clip(max=last)

    def at_steps(self, steps: Array) -> Curves:
        """The curves from time 0, at steps of the grid."""
        hazards = self.hazards
        if self._at_knots is None:
            return Curves.under(hazards.at(steps))
        knot = hazards.knot_before(steps)
        earlier = Curves(*(pick(curve, knot) for curve in self._at_knots))
        return earlier.then(hazards.at(steps) - pick(hazards.cumulative, knot))

    def _hazard(self, after: Array, through: Array) -> Array:
        """(causes, rows, steps): each cause's hazard from one step to another.

        Hazards with no shape, as a forest's, go through their curves, which may have run out.
        """
        if self.hazards.shape is None:
            return self.at_steps(after).hazard_until(self.at_steps(through))
        return self.hazards.at(through) - self.hazards.at(after)

    def _estimated(self, times: Array) -> Curves:
        """The curves as estimated: flat between event times, or straight across an interval."""
        before, after, share = self.grid.steps_around(times)
        earlier = self.at_steps(before)
        if not share.any():
            return earlier
        pairs = zip(earlier, self.at_steps(after), strict=True)
        return Curves(*(first + share * (second - first) for first, second in pairs))

    def _survival(self, times: Array) -> Array:
        return self._estimated(times).survival

    def _chances(self, steps: Array) -> Array:
        before, after = self.at_steps(np.maximum(steps - 1, 0)), self.at_steps(steps)
        return ratio(after.risk - before.risk, before.survival).clip(0, 1)

    def _from_zero(self, end: Array) -> Curves:
        start = np.array([self.grid.start])
        return self._smoothed(self._estimated(end), np.zeros(1, int), start, end)

    def _ahead(self, end: Array) -> Curves:
        """Risk is (F(end) - F(start)) / S(start), and survival is S(end) / S(start)."""
        start, smoother = self._from, self.grid.smoother
        before, after = self._estimated(start), self._estimated(end)
        parts = (after.risk - before.risk, after.survival)
        curves = Curves(*(ratio(part, before.survival).clip(0, 1) for part in parts))
        if not smoother:
            return curves
        first = self.grid.steps_at(start)
        risk, survival = self._smoothed(curves, first, start, end)
        # What the event's risk lacks of its floor is taken from the other outcomes in proportion.
        least = np.maximum(risk[0], smoother.least_risk(first, start, end))
        scale = (1 - least) / (1 - risk[0]).clip(TINY)
        return Curves(np.concatenate([least[None], risk[1:] * scale]), survival * scale)

    def _smoothed(self, curves: Curves, first: Array, start: Array, end: Array) -> Curves:
        """Replace the curves where the stretch after step `first` holds too few events."""
        smoother, last = self.grid.smoother, self.grid.steps_at(end)
        if not (smoother and (short := smoother.is_short(first, last)).any()):
            return curves
        smooth = smoother.curves(self._hazard, (first, np.where(short, last, first)), (start, end))
        reached = self.at_steps(smoother.window(first)[0]).survival > NO_ONE
        return Curves(*(np.where(reached, part, np.nan) for part in smooth)).where(short, curves)


@translated
def areas_ahead(survival: Array, weights: Array) -> Array:
    """(rows, steps + 1): the discounted area under each curve from each step on."""
    areas = np.empty((len(survival), len(weights) + 1))
    fill_areas(np.ascontiguousarray(survival), weights, areas)
    return areas


def _weights(width: Array, rate: Array | float, sloped: bool) -> tuple[Array, Array, Array]:
    """For stretches of a curve: (near, far, kept).

    A stretch's discounted area is near * the survival at its start + far * that at its end. Any
    area after it is multiplied by `kept`.
    """
    decay = rate * width
    slight = decay < 1e-4  # the exact forms are then all rounding, so their series stand in
    safe = np.where(slight, 1, decay)
    mean = np.where(slight, 1 - decay / 2 + decay**2 / 6, -np.expm1(-safe) / safe)
    far = np.where(slight, 1 / 2 - decay / 3, (mean - np.exp(-safe)) / safe) * sloped
    return width * (mean - far), width * far, np.exp(-decay)


def row_sums(matrix: Array) -> Array:
    """Added from left to right, since `sum` picks its order by the shape of the batch."""
    return running_sums(matrix)[..., -1]


def ratio(part: Array, whole: Array) -> Array:
    """A conditional probability; NaN where no one is left."""
    return part / np.where(whole > NO_ONE, whole, np.nan)
