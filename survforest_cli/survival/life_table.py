"""Kaplan-Meier and Aalen-Johansen estimates for a whole sample."""

import dataclasses
import functools
from typing import Any

import numpy as np

from survforest_cli.kernels.types import EVENT, Array


@dataclasses.dataclass(frozen=True)
class LifeTable:
    """The weight at risk and failing in each step, from step 1. Curves also have a step 0."""

    at_risk: Array
    events: Array
    competing: Array  # of all the competing causes together
    damping: Array  # scales the hazard; below 1 early on, while few have entered

    @functools.cached_property
    def share(self) -> Array:
        """The hazard that one unit of weight adds by failing."""
        return self.damping / np.maximum(self.at_risk, 1e-300)

    @functools.cached_property
    def survival(self) -> Array:
        """(steps + 1): the Kaplan-Meier chance of no event of either kind."""
        hazard = np.minimum((self.events + self.competing) * self.share, 1)
        return np.r_[1, np.cumprod(1 - hazard)]

    @functools.cached_property
    def risk(self) -> Array:
        """(steps + 1): the Aalen-Johansen cumulative incidence of the event."""
        return np.r_[0, np.cumsum(self.survival[:-1] * (self.events * self.share))]


def sum_at_risk(entry: Array, step: Array, weight: Array, steps: int) -> Array:
    """The weight at risk in each step from 1, where a row is at risk in (entry, step]."""
    leaving = np.bincount(step, weight, steps + 1) - np.bincount(entry, weight, steps + 1)
    return np.cumsum(leaving[:0:-1])[::-1]


def life_table(entry: Array, step: Array, status: Array, weight: Array, steps: int) -> LifeTable:
    """Tabulate rows that are at risk in steps (entry, step]. The arrays are by row."""
    damping = np.ones(steps)
    if entry.any():
        # Until the risk set peaks, it counts as at least the cube root of the sample's size
        # (after Lai and Ying 1991). One early death among two entrants would halve the curve.
        rows = sum_at_risk(entry, step, (weight > 0).astype(float), steps)
        early = slice(int(rows.argmax()))
        damping[early] = np.minimum(rows[early] / min(np.cbrt(step.size), max(rows.max(), 1)), 1)
    events, competing = (
        np.bincount(step, weight * fails, steps + 1)[1:]
        for fails in (status == EVENT, status > EVENT)
    )
    at_risk = np.maximum(sum_at_risk(entry, step, weight, steps), events + competing)
    return LifeTable(at_risk, events, competing, damping)


def poisson_deviance(observed: Any, expected: Any) -> Any:
    """How far a count is from what was expected, on about the scale of a chi-square."""
    ratio = np.maximum(observed, 1e-9) / np.maximum(expected, 1e-9)
    return 2 * (observed * np.log(ratio) - observed + expected)
