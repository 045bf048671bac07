"""Martingale residuals of the null model: what each row's outcome says, before any feature."""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid


class Residuals(NamedTuple):
    """A row's martingale residual is its observed less its expected events."""

    observed: Array  # (causes, rows): 1 if the row had that event
    expected: Array  # (causes, rows): the Nelson-Aalen hazard that it lived through
    weight: Array  # by row

    def weighted(self, cause: int) -> tuple[Array, Array]:
        """By row: one cause's observed and expected events, times the weight."""
        return self.weight * self.observed[cause], self.weight * self.expected[cause]


def null_residuals(grid: TimeGrid, placed: Outcome) -> Residuals:
    """For an outcome that has been placed on the grid.

    The weights are scaled so that a score test's nominal variance is its true one. If they are
    unrelated to the outcome, they then add up to Kish's effective sample size.
    """
    jumps = grid.failures * grid.life_table.share
    hazard = np.insert(np.cumsum(jumps, axis=1), 0, 0, axis=1)
    observed = np.equal.outer(EVENT + np.arange(grid.causes), placed.status)
    expected = hazard[:, placed.time] - hazard[:, placed.start]
    weight = placed.weight / placed.weight.max()
    nominal = weight * (np.square(observed - expected).sum(0) + 1e-12)
    true = (weight * nominal).sum()
    if placed.subjects < len(placed):
        # A subject's rows err together. That counts in full for a feature that they share, and not
        # at all for one that differs among them, so the variance is taken halfway.
        totals = [np.bincount(placed.subject, weight * own) for own in observed - expected]
        true = max(true, np.sqrt(true * np.square(totals).sum()))
    return Residuals(observed, expected, weight * (nominal.sum() / true))
