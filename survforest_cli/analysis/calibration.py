"""Whether predicted risks match what happened, and what acting on them is worth."""

from collections.abc import Iterator

import numpy as np

from survforest_cli.data.censoring import FollowUp, Known
from survforest_cli.data.outcome import Outcome
from survforest_cli.kernels.types import Array
from survforest_cli.model.cloglog import cloglog, fit_line

THRESHOLDS = np.arange(1, 100) / 100


def calibration_slope(known: Known, risk: Array) -> float:
    """Of the outcome on the predicted log cumulative hazard. 1 is right; below it is too bold."""
    rows = known.weight > 0
    x = cloglog(risk[rows])
    if np.ptp(x) < 1e-6:
        return np.nan
    return 1 + fit_line(x - x.mean(), known.case[rows], known.weight[rows], x)[1]


def risk_groups(
    outcome: Outcome, risk: Array, horizon: float, groups: int
) -> Iterator[dict[str, float]]:
    """Mean predicted risk beside each group's own Kaplan-Meier or Aalen-Johansen estimate."""
    group = np.searchsorted(np.quantile(risk, np.arange(1, groups) / groups), risk)
    for number, label in enumerate(np.flatnonzero(np.bincount(group, outcome.weight)), 1):
        rows = np.flatnonzero(group == label)
        follow_up = FollowUp(outcome.take(rows))
        known = follow_up.known_at(horizon)
        yield {
            "risk_group": number,
            "rows": rows.size,
            "predicted": float(np.average(risk[rows], weights=outcome.weight[rows])),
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
