"""Whether predicted risks match what happened, and what acting on them is worth."""

from collections.abc import Iterator

import numpy as np

from survforest_cli.data.censoring import FollowUp, Known
from survforest_cli.data.outcome import Outcome
from survforest_cli.kernels.types import Array

THRESHOLDS = np.arange(1, 100) / 100


def calibration_slope(known: Known, risk: Array) -> float:
    """Of the outcome on the predicted log cumulative hazard. 1 is right; below it is too bold."""
    rows = known.weight > 0
    own = np.log(-np.log1p(-np.clip(risk[rows], 1e-7, 1 - 1e-7)))
    if np.ptp(own) < 1e-6:
        return np.nan
    x, line = np.array([np.ones(own.size), own - own.mean()]), np.array([own.mean(), 1])
    case, weight = known.case[rows], known.weight[rows]
    for _ in range(50):  # Fisher scoring
        hazard = np.exp(np.clip(line @ x, -17, 3))
        fitted = -np.expm1(-hazard)
        scaled = weight * hazard / fitted
        information = (x * (scaled * hazard * (1 - fitted))) @ x.T
        step = np.linalg.lstsq(information, x @ (scaled * (case - fitted)))[0]
        line += step / max(1, abs(step).max())
        if abs(step).max() < 1e-6:
            return float(line[1])
    return np.nan


def expected_risk(outcome: Outcome, known: Known, risk: Array) -> float:
    """The mean predicted risk, in the population that the observed risk describes.

    With late entry, that includes those who failed before they could enter. They were at higher
    risk than the rows at hand, and the weights that stand in for them must count here too.
    """
    stands_in = outcome.entry is not None and outcome.entry.any() and known.complete
    weight = known.weight if stands_in else outcome.weight
    return float(weight @ risk / weight.sum()) if weight.any() else np.nan


def risk_groups(
    outcome: Outcome, risk: Array, horizon: float, groups: int
) -> Iterator[dict[str, float]]:
    """Mean predicted risk beside each group's own Kaplan-Meier or Aalen-Johansen estimate."""
    group = np.searchsorted(np.quantile(risk, np.arange(1, groups) / groups), risk)
    for number, label in enumerate(np.flatnonzero(np.bincount(group)), 1):
        rows = np.flatnonzero(group == label)
        follow_up = FollowUp(outcome.take(rows))
        known = follow_up.known_at(horizon)
        yield {
            "risk_group": number,
            "rows": rows.size,
            "predicted": expected_risk(follow_up.outcome, known, risk[rows]),
            "observed": known.risk if known.complete else np.nan,
        }


def net_benefit(known: Known, risk: Array) -> Iterator[dict[str, float]]:
    """True less false positives, weighed by the threshold's odds (Vickers and Elkin 2006)."""
    passed = np.searchsorted(THRESHOLDS, risk, "right")
    true, false = (
        np.cumsum(np.bincount(passed, known.weight * side, THRESHOLDS.size + 1)[::-1])[::-1]
        for side in (known.case, ~known.case)
    )
    for position, threshold in enumerate(THRESHOLDS.tolist(), 1):
        odds = threshold / (1 - threshold)
        yield {
            "threshold": threshold,
            "model": float(true[position] - odds * false[position]),
            "treat_all": float(true[0] - odds * false[0]),
        }
