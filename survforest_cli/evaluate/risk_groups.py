"""Rows grouped by their predicted risk, with what happened to each group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.evaluate.calibration import expected_risk
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.life_table import life_table
from survforest_cli.survival.outcome import Outcome


class IncidenceCurve(NamedTuple):
    """A group's observed risk over time."""

    times: Array  # from 0
    risk: Array
    at_risk: Array  # rows, at the times that were asked for


class Group:
    """The rows whose risk at a horizon lies between two bounds."""

    def __init__(
        self, outcome: Outcome, risk: Array, rows: Array, horizon: float, bounds: Sequence[float]
    ) -> None:
        self.rows, self.horizon, self.bounds = rows, horizon, bounds
        self.outcome = own = outcome.take(rows)
        self._weights = weights = CensoringWeights(own)
        known = weights.known_at(horizon)
        self.predicted = expected_risk(own, known, risk[rows])
        self.events = int(known.case.sum())
        self._last = weights.step_at(horizon)
        reached = (own.time > horizon) | ((own.time == horizon) & (own.status == CENSORED))
        self._followed = reached & (weights.entry <= self._last)

    def observed(self, weight: Array) -> float:
        """Its Kaplan-Meier or Aalen-Johansen risk under the whole sample's weights.

        It is NaN if the group's follow-up ends before the horizon.
        """
        weights = self._weights
        own = weight[self.rows]
        last = self._last
        table = life_table(
            weights.entry, weights.step, self.outcome.status, own, weights.times.size
        )
        known = own @ self._followed > 0 or table.survival[last] < 1e-6
        return float(table.risk[last]) if known else np.nan

    def curve(self, ticks: Array) -> IncidenceCurve:
        """Up to the horizon or the end of its follow-up, with the numbers at risk at `ticks`."""
        weights, own = self._weights, self.outcome
        end = min(self.horizon, weights.times[-1])
        risk = weights.table.risk[: self._last + 1]
        at_risk = [own.number_at_risk(tick) for tick in ticks]
        times = np.r_[0, weights.times[: self._last], end]
        return IncidenceCurve(times, np.r_[risk, risk[-1]], np.array(at_risk))


def quantile_groups(outcome: Outcome, risk: Array, horizon: float, count: int) -> list[Group]:
    """Groups of about equal size. Tied risks stay together, so there may be fewer."""
    cuts = np.quantile(risk, np.arange(1, count) / count)
    return _groups(outcome, risk, horizon, cuts, np.searchsorted(cuts, risk))


def groups_between(outcome: Outcome, risk: Array, horizon: float, cuts: Array) -> list[Group]:
    """The groups that are not empty. A risk that equals a cut is in the group above it."""
    return _groups(outcome, risk, horizon, cuts, np.searchsorted(cuts, risk, "right"))


def _groups(
    outcome: Outcome, risk: Array, horizon: float, cuts: Array, group: Array
) -> list[Group]:
    bounds = [0.0, *cuts.tolist(), 1.0]
    return [
        Group(outcome, risk, np.flatnonzero(group == at), horizon, bounds[at : at + 2])
        for at in np.flatnonzero(np.bincount(group))
    ]
