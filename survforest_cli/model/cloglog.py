"""Binomial regression on the scale of the log cumulative hazard."""

import numpy as np

from survforest_cli.kernels.types import Array


def cloglog(risk: Array) -> Array:
    return np.log(-np.log1p(-np.clip(risk, 1e-7, 1 - 1e-7)))


def fit_line(
    x: Array, case: Array, weight: Array, offset: Array, penalty: tuple[float, float] = (0, 0)
) -> tuple[float, float]:
    """The intercept and slope that are added to the offset, by Fisher scoring; NaN if none fit."""
    line, ridge = np.zeros(2), np.array(penalty) + 1e-12
    for _ in range(50):
        hazard = np.exp(np.clip(offset + line[0] + line[1] * x, -17, 3))
        risk = -np.expm1(-hazard)
        scaled = weight * hazard / risk
        score, curvature = scaled * (case - risk), scaled * hazard * (1 - risk)
        moment = curvature * x
        cross = moment.sum()
        information = np.array([[curvature.sum(), cross], [cross, (moment * x).sum()]])
        gradient = np.array([score.sum(), (score * x).sum()]) - ridge * line
        step = np.linalg.lstsq(information + np.diag(ridge), gradient)[0]
        line += step / max(1, abs(step).max())
        if abs(step).max() < 1e-6:
            return float(line[0]), float(line[1])
    return np.nan, np.nan
