"""Whether predicted risks match what happened, and what acting on them is worth."""

from collections.abc import Iterator

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.censoring import CensoringWeights, KnownStatus
from survforest_cli.survival.outcome import Outcome

THRESHOLDS = np.arange(1, 100) / 100
MOST_ITERATIONS = 50
LOG_HAZARD_RANGE = (-17, 3)  # beyond it, a fitted risk rounds to 0 or 1


def slope(known: KnownStatus, risk: Array) -> float:
    """The calibration slope: 1 is right, and under 1 means that the risks are too extreme.

    It is the coefficient of cloglog(risk) in a censoring-weighted binomial regression of the
    outcome, with the cloglog link.
    """
    rows = known.weight > 0
    own = np.log(-np.log1p(-np.clip(risk[rows], 1e-7, 1 - 1e-7)))
    if np.ptp(own) < 1e-6:
        return np.nan
    x, line = np.array([np.ones(own.size), own - own.mean()]), np.array([own.mean(), 1])
    case, weight = known.case[rows], known.weight[rows]
    for _ in range(MOST_ITERATIONS):  # Fisher scoring
        hazard = np.exp(np.clip(line @ x, *LOG_HAZARD_RANGE))
        fitted = -np.expm1(-hazard)
        scaled = weight * hazard / fitted
        information = (x * (scaled * hazard * (1 - fitted))) @ x.T
        move = np.linalg.lstsq(information, x @ (scaled * (case - fitted)))[0]
        line += move / max(1, abs(move).max())
        if abs(move).max() < 1e-6:
            return float(line[1])
    return np.nan


def expected_risk(outcome: Outcome, known: KnownStatus, risk: Array) -> float:
    """The mean predicted risk, in the population that the observed risk describes.

    With late entry, that includes those who failed before they could enter. They were at higher
    risk than the rows at hand, and the weights that stand in for them must count here too.
    """
    stands_in = outcome.start.any() and known.complete
    weight = known.weight if stands_in else outcome.weight
    return float(weight @ risk / weight.sum()) if weight.any() else np.nan


def risk_groups(
    outcome: Outcome, risk: Array, horizon: float, groups: int
) -> Iterator[tuple[int, float, float]]:
    """For each quantile group of the risks: its rows, its mean risk, and its observed risk.

    The last is the group's own Kaplan-Meier or Aalen-Johansen estimate.
    """
    group = np.searchsorted(np.quantile(risk, np.arange(1, groups) / groups), risk)
    for rows in (np.flatnonzero(group == number) for number in np.flatnonzero(np.bincount(group))):
        own = outcome.take(rows)
        known = CensoringWeights(own).known_at(horizon)
        yield rows.size, expected_risk(own, known, risk[rows]), known.observed


def net_benefit(known: KnownStatus, risk: Array) -> Iterator[tuple[float, float, float]]:
    """Each threshold, with the net benefit of treating those at or above it, and of treating all.

    That is the true positives, less the false ones times the threshold's odds (Vickers and
    Elkin 2006).
    """
    passed, odds = np.searchsorted(THRESHOLDS, risk, "right"), THRESHOLDS / (1 - THRESHOLDS)
    true, false = (
        np.cumsum(np.bincount(passed, known.weight * side, THRESHOLDS.size + 1)[::-1])[::-1]
        for side in (known.case, ~known.case)
    )
    columns = THRESHOLDS, true[1:] - odds * false[1:], true[0] - odds * false[0]
    return zip(*(column.tolist() for column in columns), strict=True)
