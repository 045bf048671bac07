"""Whether predicted risks match what happened, and what acting on them is worth."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.censoring import CensoringWeights, KnownStatus
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.partial_likelihood import EXACT, CoxRiskSets, fit_cox, hazard_ratio
from survforest_cli.survival.splines import curved_terms, place_knots

MOST_ITERATIONS = 50
LOG_HAZARD_RANGE = (-17, 3)  # beyond it, a fitted risk rounds to 0 or 1
KNOTS = 3
CURVE_POINTS = 50
CURVE_RANGE = (0.01, 0.99)  # the quantiles of risk between which the smooth curve is given
# A bootstrap round starts from the whole sample's answer, and stops once its next step would be
# lost in the noise of resampling. These are for the slope's step, and for the gain in chi-square.
ROUGH_STEP, ROUGH_GAIN = 5e-3, 0.05


class Smooth(NamedTuple):
    """The smooth calibration curve, and the rows' distances from it."""

    observed: Array  # at each of `Risks.points`
    ici: float  # the mean distance
    e50: float
    e90: float


class Risks:
    """One model's risks at one horizon, with what all bootstrap rounds share.

    The first fit of each kind must be to the whole sample, as later ones start from it.
    """

    def __init__(self, risk: Array) -> None:
        self.risk = risk
        self._line: Array | None = None
        self._slopes: Array | None = None

    @functools.cached_property
    def points(self) -> Array:
        """The predicted risks at which the smooth curve is given."""
        low, high = np.quantile(self.risk, CURVE_RANGE)
        return np.unique(np.linspace(low, high, CURVE_POINTS))

    @functools.cached_property
    def _cloglog(self) -> Array:
        return _cloglog(self.risk)

    @functools.cached_property
    def _spline(self) -> tuple[Array, Array]:
        """The standardised terms, by row and by point of the curve."""
        both = np.r_[self._cloglog, _cloglog(self.points)]
        terms = np.vstack([both, curved_terms(both, place_knots(self._cloglog, KNOTS))])
        terms = terms[np.ptp(terms, axis=1) > 1e-9]
        terms = (terms - terms.mean(1, keepdims=True)) / terms.std(1, keepdims=True)
        return terms[:, : self.risk.size].copy(), terms[:, self.risk.size :]

    def slope(self, known: KnownStatus) -> float:
        """The calibration slope: 1 is right, and under 1 means that the risks are too extreme.

        It is the coefficient of cloglog(risk) in a censoring-weighted binomial regression of the
        outcome, with the cloglog link.
        """
        rows = np.flatnonzero(known.weight > 0)
        own, case, weight = self._cloglog[rows], known.case[rows], known.weight[rows]
        if np.ptp(own) < 1e-6:
            return np.nan
        centre = self._cloglog.mean()
        first = self._line is None
        x = np.array([np.ones(own.size), own - centre])
        line = np.array([centre, 1]) if self._line is None else self._line
        for _ in range(MOST_ITERATIONS):  # Fisher scoring
            hazard = np.exp(np.clip(line @ x, *LOG_HAZARD_RANGE))
            fitted = 1 - np.exp(-hazard)
            scaled = weight * hazard / fitted
            information = (x * (scaled * hazard * (1 - fitted))) @ x.T
            move = np.linalg.lstsq(information, x @ (scaled * (case - fitted)))[0]
            line = line + move / max(1, abs(move).max())
            if abs(move).max() < (1e-6 if first else ROUGH_STEP):
                break
        else:
            line = np.array([centre, np.nan])
        if first:
            self._line = np.nan_to_num(line, nan=1)
        return float(line[1])

    def smooth(self, sets: CoxRiskSets) -> Smooth:
        """Regress the outcome on a spline of cloglog(risk), by Cox's or Fine and Gray's model.

        This follows Austin, Harrell and van Klaveren (2020). Follow-up ends at the horizon, so
        that a model is not blamed for hazards that cross later.
        """
        x = self._spline[0].take(sets.rows, axis=1)
        at_points = self._spline[1]
        first = self._slopes is None
        slopes = fit_cox(sets, x, self._slopes, EXACT if first else ROUGH_GAIN).slope
        if first:
            self._slopes = slopes
        log_ratio = slopes @ x
        baseline = min(sets.baseline(log_ratio), 1e200)  # so that no product overflows
        gap = abs(1 - np.exp(-baseline * hazard_ratio(log_ratio)) - self.risk[sets.rows])
        curve = 1 - np.exp(-baseline * hazard_ratio(slopes @ at_points))
        mean = float(gap @ sets.weight / sets.weight.sum())
        return Smooth(curve, mean, *quantiles(gap, sets.weight, [0.5, 0.9]).tolist())


class Decisions:
    """What it is worth to act on every risk at or above each of some thresholds."""

    def __init__(self, risk: Array, observed: float) -> None:
        # A rare event is worth acting on at low risks. So finer steps are added, until at least
        # five lie below the observed risk.
        decimals = min(math.ceil(-math.log10(observed / 5) - 1e-9), 7)
        steps = [np.arange(1, 100) / 10**digits for digits in range(2, max(decimals, 2) + 1)]
        self.thresholds = np.unique(steps)
        self._odds = self.thresholds / (1 - self.thresholds)
        self._passed = np.searchsorted(self.thresholds, risk, "right")

    def net_benefit(self, known: KnownStatus) -> Array:
        """The true positives, less the false ones times the odds (Vickers and Elkin 2006)."""
        cells = 2 * self._passed + known.case
        counts = np.bincount(cells, known.weight, 2 * self.thresholds.size + 2).reshape(-1, 2)
        false, true = np.cumsum(counts[:0:-1], axis=0)[::-1].T
        return true - self._odds * false

    def benefit_of_treating_all(self, known: KnownStatus) -> Array:
        """The net benefit that a model has to beat."""
        return known.risk - self._odds * (1 - known.risk)


class RiskGroup:
    """The rows whose risk at a horizon lies between two bounds."""

    def __init__(
        self, outcome: Outcome, risk: Array, rows: Array, horizon: float, bounds: Sequence[float]
    ) -> None:
        self.rows, self.horizon, self.bounds = rows, horizon, bounds
        self.weights = CensoringWeights(own := outcome.take(rows))
        known = self.weights.known_at(horizon)
        self.predicted = mean_risk(population(own, own.weight, known), risk[rows])
        self.events = int(known.case.sum())

    def observed(self, weight: Array) -> float:
        """Its Kaplan-Meier or Aalen-Johansen risk, or NaN if its follow-up ends too soon.

        `weight` is by row of the whole sample.
        """
        return self.weights.reweighted(weight[self.rows]).known_at(self.horizon).observed

    def curve(self) -> tuple[Array, Array]:
        """Times from 0 to the horizon or the end of its follow-up, and its risk at each."""
        weights = self.weights
        last = weights.step_at(self.horizon)
        times = np.r_[0, weights.times[:last], min(self.horizon, weights.times[-1])]
        return times, weights.table.risk[np.r_[: last + 1, last]]


def quantile_groups(outcome: Outcome, risk: Array, horizon: float, count: int) -> list[RiskGroup]:
    """Groups of about equal size. Tied risks stay together, so there may be fewer."""
    cuts = np.quantile(risk, np.arange(1, count) / count).tolist()
    return groups_between(outcome, risk, horizon, cuts, ties_rise=False)


def groups_between(
    outcome: Outcome, risk: Array, horizon: float, cuts: Sequence[float], ties_rise: bool = True
) -> list[RiskGroup]:
    """The groups that are not empty. If `ties_rise`, a risk on a cut is in the group above it."""
    group = np.searchsorted(cuts, risk, "right" if ties_rise else "left")
    bounds = [0.0, *cuts, 1.0]
    return [
        RiskGroup(outcome, risk, np.flatnonzero(group == at), horizon, bounds[at : at + 2])
        for at in np.flatnonzero(np.bincount(group))
    ]


def _cloglog(risk: Array) -> Array:
    return np.log(-np.log1p(-np.clip(risk, 1e-7, 1 - 1e-7)))


def quantiles(values: Array, weight: Array, shares: list[float]) -> Array:
    """Weighted quantiles. With equal weights they are those of NumPy and R."""
    order = np.argsort(values)
    weight = weight[order]
    middle = np.cumsum(weight) - weight / 2
    return np.interp(middle[0] + np.multiply(shares, middle[-1] - middle[0]), middle, values[order])


def population(outcome: Outcome, weight: Array, known: KnownStatus) -> Array:
    """By row: its weight in the population that the observed risk describes.

    With late entry, that includes those who failed before they could enter. They were at higher
    risk than the rows at hand, and the weights that stand in for them must count here too.
    """
    return known.weight if outcome.start.any() and known.complete else weight


def mean_risk(weight: Array, risk: Array) -> float:
    """NaN if there is no weight."""
    return float(weight @ risk / weight.sum()) if weight.any() else np.nan
