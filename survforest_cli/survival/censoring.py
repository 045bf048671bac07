"""Inverse probability of censoring weights (IPCW), extended to late entry.

A row that fails is weighted by its share of the Kaplan-Meier curve's jump. The rows still at risk
after a horizon share what is left. With right censoring alone, these are the weights 1/G(y-) and
1/G(t) of Graf et al. (1999), scaled to add up to 1. G is the chance of being uncensored, y the
row's time and t the horizon. At a tie, events come before censoring.
"""

import dataclasses
import functools

import numpy as np

from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.survival.life_table import life_table
from survforest_cli.survival.outcome import Outcome

NO_ONE = 1e-9  # a share of the weight that is only the rounding of sums


@dataclasses.dataclass(frozen=True)
class KnownStatus:
    """Each row's status at a horizon, and its IPCW weight. If `complete`, they add up to 1."""

    case: Array  # bool: whether the row had the event by then
    weight: Array  # 0 where the status is not known

    @functools.cached_property
    def risk(self) -> float:
        """The weighted share of cases: the Aalen-Johansen estimate of risk at the horizon."""
        return float((self.weight * self.case).sum())

    @functools.cached_property
    def complete(self) -> bool:
        """False past the end of follow-up, where the survivors' fate is unknown."""
        return bool(self.weight.sum() > 1 - 1e-6)

    @property
    def observed(self) -> float:
        """The risk, or NaN past the end of follow-up."""
        return self.risk if self.complete else np.nan

    @functools.cached_property
    def informative(self) -> bool:
        """Whether it is complete, with both cases and controls to compare."""
        return self.complete and 1e-12 < self.risk < self.weight.sum() - 1e-12


class CensoringWeights:
    """The IPCW weights of an outcome at any horizon. Its grid is its own distinct times.

    Weights that are `like` it, with the same times and entries, spare it a sort.
    """

    times: Array
    step: Array  # by row: the place of its time among them, from 1
    entry: Array  # by row: the last step before it was at risk

    def __init__(self, outcome: Outcome, like: "CensoringWeights | None" = None) -> None:
        self.outcome = outcome
        if like:
            self.times, self.step, self.entry = like.times, like.step, like.entry
        else:
            self.times, rank = np.unique(outcome.time, return_inverse=True)
            self.step, self.entry = rank + 1, np.zeros_like(rank)
            if outcome.entry is not None:
                self.entry = self.steps_at(outcome.entry)
        self.table = life_table(
            self.entry, self.step, outcome.status, outcome.weight, self.times.size
        )
        self.failed = outcome.status != CENSORED

    def reweighted(self, weight: Array) -> "CensoringWeights":
        """For the same rows with other weights, as in a bootstrap round."""
        return CensoringWeights(dataclasses.replace(self.outcome, weight=weight), self)

    @functools.cached_property
    def jump(self) -> Array:
        """By step: the probability that one unit of failing weight stands for."""
        return self.table.survival[:-1] * self.table.share

    @functools.cached_property
    def failure_weight(self) -> Array:
        """By row: its weight at any horizon after it fails, of either cause; 0 if censored."""
        return self.outcome.weight * self.jump[self.step - 1] * self.failed

    def step_at(self, horizon: float) -> int:
        """The last step at or before a horizon; 0 if there is none."""
        return int(np.searchsorted(self.times, horizon, "right"))

    def steps_at(self, horizons: Array) -> Array:
        """The same for many."""
        return np.searchsorted(self.times, horizons, "right")

    def followed_past(self, horizons: Array) -> Array:
        """The weight that is still at risk after each horizon."""
        at_risk, steps = self.table.at_risk, self.steps_at(horizons)
        weight = at_risk[steps.clip(max=at_risk.size - 1)] * (steps < at_risk.size)
        return np.where(weight > NO_ONE * self.outcome.weight.max(), weight, 0)

    def known_at(self, horizon: float) -> KnownStatus:
        """Each row's status and weight at a horizon."""
        outcome = self.outcome
        step = self.step_at(horizon)
        ended, entered = self.step <= step, self.entry <= step
        free = outcome.weight * (~ended & entered)
        if not free.any():  # those censored on a study's last day were event-free through it
            free = outcome.weight * ((outcome.time == horizon) & ~self.failed)
        weight = self.failure_weight * ended
        weight += free * (self.table.survival[step] / max(free.sum(), 1e-300))
        return KnownStatus(ended & (outcome.status == EVENT), weight)
