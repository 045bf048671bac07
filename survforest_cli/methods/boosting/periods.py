"""The booster's periods: runs of steps, within each of which a row has one hazard ratio."""

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure
from survforest_cli.kernels.boosting.ratios import fill_hazards, fill_log_ratios
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.types import CENSORED, Array, Sample
from survforest_cli.methods.curves import Curves, CurvesAt, Scaled, pick
from survforest_cli.survival.time_grid import TimeGrid

PERIODS = 20  # in continuous time
MOST_OWN_PERIODS = 96  # up to this many, a discrete model's periods are kept as they are
TAIL = 0.99  # the share of events after which the last period begins
LEAST_HAZARD = 1e-12


def choose_knots(grid: TimeGrid) -> Array:
    """Step 0, and the steps at which periods end: quantiles of the events.

    A step with a whole period's worth of events, such as a renewal day, is a period by itself.
    """
    mass = sum(count / count.sum() for count in (grid.events, grid.competing)[: grid.causes])
    running = np.cumsum(mass) / grid.causes
    periods = MOST_OWN_PERIODS if grid.periods else PERIODS
    ends = eventful = np.flatnonzero(mass)
    if eventful.size > periods:
        shares = np.r_[np.arange(1, periods) / periods, TAIL] * (1 - 1e-9)
        before_spikes = np.flatnonzero(np.diff(running[eventful]) >= 1 / periods)
        ends = np.r_[np.searchsorted(running, shares), eventful[before_spikes]]
    return np.unique(np.r_[0, ends[ends < eventful[-1]] + 1, len(grid)])


class Periods:
    """The whole sample's hazard, cut at the knots. A row's is that times a ratio in each period."""

    def __init__(self, grid: TimeGrid, knots: Array) -> None:
        counts = np.array([grid.events, grid.competing][: grid.causes])
        failures = counts.sum(0)
        # Half a row survives a step that ends everyone, which keeps the hazard finite.
        most = np.maximum(grid.at_risk / (grid.at_risk + 0.5), 0.5)
        jumps = -np.log1p(-np.minimum(failures * grid.life_table.share, most))
        by_cause = jumps * counts / np.maximum(failures, 1e-300)
        self.knots, self.count, self.causes = knots, knots.size - 1, grid.causes
        # (causes, periods)
        by_period = np.add.reduceat(by_cause[:, : knots[-1]], knots[:-1], axis=1)
        self.hazard = np.maximum(by_period, LEAST_HAZARD)
        # By step: its period, and the share of that period's hazard that is past by its end
        self.period = np.maximum(np.searchsorted(knots, np.arange(knots[-1] + 1)) - 1, 0)
        passed = np.r_[0, np.cumsum(jumps[: knots[-1]])]
        start, stop = passed[knots[self.period]], passed[knots[self.period + 1]]
        self.share = (passed - start) / np.maximum(stop - start, 1e-300)

    def log_ratios(self, curves_at: CurvesAt) -> Array:
        """(causes, rows, periods): the log of these curves' hazard over the sample's."""
        # Scaling the hazards is far cheaper than scaling the curves.
        scaled = curves_at if isinstance(curves_at, Scaled) else Scaled(curves_at, np.ones(1))
        risk, survival = scaled.inner(self.knots)
        factor = np.full(risk.shape[:-1], scaled.factor)
        logs = np.empty((self.causes, *factor.shape, self.count))
        filled = _by_row(logs, self.causes)
        fill_log_ratios(_by_row(risk), _by_row(survival), factor.ravel(), self.hazard, filled)
        return logs

    def curves(self, logs: Array) -> CurvesAt:
        """The reverse of `log_ratios`. Within a period, a row's hazard follows the sample's."""
        hazards = np.empty(logs.shape)
        passed = np.empty((*logs.shape[1:-1], self.knots.size))
        filled = _by_row(hazards, self.causes)
        fill_hazards(_by_row(logs, self.causes), self.hazard, filled, _by_row(passed))
        total = hazards[0] + hazards[1] if self.causes > 1 else hazards[0]

        def one_cause(steps: Array) -> Curves:
            period = self.period[steps]
            survival = np.exp(-(pick(passed, period) + pick(total, period) * self.share[steps]))
            return Curves(1 - survival, survival)

        if self.causes == 1:
            return one_cause
        reached, event_share = np.exp(-passed), hazards[0] / total
        earlier_risk = np.insert(np.cumsum(event_share * -np.diff(reached), -1), 0, 0, axis=-1)

        def two_causes(steps: Array) -> Curves:
            period, survival = self.period[steps], one_cause(steps).survival
            rise = pick(event_share, period) * (pick(reached, period) - survival)
            return Curves(pick(earlier_risk, period) + rise, survival)

        return two_causes

    def passed(self, step: Array) -> Array:
        """(rows, periods): the share of each period's hazard that is past at these steps."""
        position = (self.period + self.share).astype("f4")
        return np.clip(position[step, None] - np.arange(self.count, dtype="f4"), 0, 1)

    def exposure(self, sample: Sample, cause: int, log_ratios: Array | None) -> Exposure:
        """The hazard that each row lived through, if it had these ratios. `cause` is from 0."""
        step, period = sample.step.astype(int), self.period[sample.step]
        earlier, fails = step - (sample.status != CENSORED), sample.status == cause + 1
        rows, lived = np.arange(step.size), self.passed(earlier)
        last = self.share[step] - np.where(self.period[earlier] == period, self.share[earlier], 0)
        if sample.delayed:
            lived -= self.passed(sample.entry)
        if sample.causes > 1:  # a row that ends by the other cause lives through half of that step
            lived[rows, period] += np.where(fails, 0, last / 2)
        whole = self.hazard[cause].astype("f4")
        hazard = np.broadcast_to(
            whole if log_ratios is None else whole * np.exp(log_ratios), lived.shape
        )
        survived = np.zeros((step.size, padded(self.count)), "f4")
        np.multiply(lived * sample.weight[:, None], hazard, out=survived[:, : self.count])
        fatal = np.maximum(last * hazard[rows, period], LEAST_HAZARD).astype("f4")
        return Exposure(survived, fatal, period.astype("u2"), sample.weight * fails)


def _by_row(numbers: Array, *causes: int) -> Array:
    """As a kernel takes them: with one axis for the rows, which importance gives two."""
    return np.ascontiguousarray(numbers, float).reshape(*causes, -1, numbers.shape[-1])
