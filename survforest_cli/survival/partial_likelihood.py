"""Cox regression with no penalty, by Newton's method, with Efron's treatment of ties."""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import COMPETING, EVENT, Array
from survforest_cli.survival.censoring import CensoringWeights

MOST_ITERATIONS = 40
EXACT = 1e-9  # a gain in chi-square at which the slopes are settled to all useful digits
EXTREME = 200  # a log hazard ratio, short of overflow


class CoxRiskSets:
    """Who is at risk at each event, up to a horizon. Rows of no weight are left out.

    In the `subdistribution` form (Fine and Gray 1999), a row stays at risk after a competing
    event, weighted by its chance of still being under observation (Geskus 2011).
    """

    def __init__(
        self,
        weights: CensoringWeights,
        cause: int = EVENT,
        horizon: float = np.inf,
        subdistribution: bool = False,
    ) -> None:
        outcome = weights.outcome
        self.rows = np.flatnonzero(outcome.weight > 0)
        step, status = weights.step[self.rows], outcome.status[self.rows]
        self.weight = outcome.weight[self.rows] / outcome.weight.mean()
        events = np.flatnonzero((status == cause) & (step <= weights.step_at(horizon)))
        self.events = events[np.argsort(step[events])]
        tied = np.bincount(step[self.events], minlength=weights.times.size + 1)
        steps = np.flatnonzero(tied)
        passed = np.cumsum(tied > 0)
        # By row: how many event times had passed when it left, and when it entered.
        self.exit, self.entry = passed[step], passed[weights.entry[self.rows]]
        self.late = np.flatnonzero(self.entry)
        self.count = steps.size
        self.damping = weights.table.damping[steps - 1]
        # By event: its time, the share of its ties that have gone, and their mean weight.
        self.at = self.exit[self.events] - 1
        tied = tied[steps]
        self.gone = (np.arange(events.size) - (np.cumsum(tied) - tied)[self.at]) / tied[self.at]
        self.mean_weight = (np.bincount(self.at, self.weight[self.events]) / tied)[self.at]
        self.has_ties = bool(self.gone.any())
        # The chance of being under observation is proportional to 1 / jump.
        self.staying = np.flatnonzero((status >= COMPETING) & subdistribution)
        self.left_at = weights.jump[step[self.staying] - 1]
        self.observed = 1 / np.maximum(weights.jump[steps - 1], 1e-300)

    def sums(self, mass: Array) -> Array:
        """By event: the sum of the rows' `mass` over its risk set."""
        size = self.count + 1
        leaving: Array = np.bincount(self.exit, mass, size)
        if self.late.size:
            leaving -= np.bincount(self.entry[self.late], mass[self.late], size)
        total = np.cumsum(leaving[:0:-1])[::-1]
        if self.staying.size:
            stay = np.bincount(self.exit[self.staying], mass[self.staying] * self.left_at, size)
            total = total + np.cumsum(stay[:-1]) * self.observed
        if not self.has_ties:
            return total
        return total[self.at] - self.gone * np.bincount(self.at, mass[self.events])[self.at]

    def exposure(self, jumps: Array) -> Array:
        """By row: the baseline hazard that it lived through, from each event's jump."""
        hazard = np.bincount(self.at + 1, jumps, self.count + 1)
        running = np.cumsum(hazard)
        exposure = running[self.exit]
        exposure[self.late] -= running[self.entry[self.late]]
        if self.has_ties:
            exposure[self.events] -= np.bincount(self.at, jumps * self.gone)[self.at]
        if self.staying.size:
            later = np.append(np.cumsum((hazard[1:] * self.observed)[::-1])[::-1], 0)
            exposure[self.staying] += self.left_at * later[self.exit[self.staying]]
        return exposure

    def jumps(self, log_ratio: Array) -> Array:
        """By event: what it adds to the hazard of a row whose log hazard ratio is 0."""
        at_risk = self.sums(self.weight * hazard_ratio(log_ratio))
        return self.mean_weight / at_risk.clip(1e-300)

    def baseline(self, log_ratio: Array) -> float:
        """That row's cumulative hazard at the horizon."""
        return float(self.jumps(log_ratio) @ self.damping[self.at])


class CoxFit(NamedTuple):
    """The slopes that maximise the partial likelihood."""

    slope: Array
    information: Array  # its inverse is the slopes' covariance


def hazard_ratio(log_ratio: Array) -> Array:
    """The exponential, kept finite."""
    return np.exp(np.minimum(log_ratio, EXTREME))


def fit_cox(
    sets: CoxRiskSets, x: Array, start: Array | None = None, tolerance: float = EXACT
) -> CoxFit:
    """`x` is (columns, `sets.rows`), centred and scaled. Columns may depend on each other."""
    slope = np.zeros(len(x)) if start is None else start
    observed = x[:, sets.events] @ sets.weight[sets.events]
    best = -np.inf
    move = np.zeros(len(x))
    information = np.zeros((len(x), len(x)))
    for _ in range(MOST_ITERATIONS if x.size and sets.count else 0):
        mass = sets.weight * hazard_ratio(slope @ x)
        at_risk = sets.sums(mass)
        # Rounding can empty a risk set once the ratios are absurd.
        sound = at_risk.min() > 1e-200
        likelihood = slope @ observed - sets.mean_weight @ np.log(at_risk) if sound else -np.inf
        if not likelihood > best - EXACT:  # the last step went too far
            move = move / 2
            slope = slope - move
            continue
        expected = x * (mass * sets.exposure(sets.mean_weight / at_risk))
        means = np.array([sets.sums(column * mass) for column in x]) / at_risk
        information = expected @ x.T - (means * sets.mean_weight) @ means.T
        score = observed - expected.sum(1)
        best = likelihood
        move = np.linalg.lstsq(information, score, 1e-11)[0]
        slope = slope + move
        if move @ score < tolerance:
            break
    return CoxFit(slope, information)


def score_residuals(sets: CoxRiskSets, x: Array, slope: Array) -> Array:
    """(columns, `sets.rows`): each row's part of the score, for Lin and Wei's (1989) variance."""
    mass, jumps = sets.weight * hazard_ratio(slope @ x), sets.jumps(slope @ x)
    residuals, tied = -x * (mass * sets.exposure(jumps)), np.bincount(sets.at)
    for column, own in zip(x, residuals, strict=True):
        mean = sets.sums(column * mass) * jumps / sets.mean_weight
        own += mass * sets.exposure(jumps * mean)
        excess = column[sets.events] - (np.bincount(sets.at, mean) / tied)[sets.at]
        own[sets.events] += sets.weight[sets.events] * excess
    return residuals
