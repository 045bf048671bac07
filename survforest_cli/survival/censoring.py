"""Inverse probability of censoring weights (IPCW), extended to late entry.

A row that fails is weighted by its share of the Kaplan-Meier curve's jump. The rows still at risk
after a horizon share what is left. With right censoring alone, these are the weights 1/G(y-) and
1/G(t) of Graf et al. (1999), scaled to add up to 1. G is the chance of being uncensored, y the
row's time and t the horizon. At a tie, events come before censoring.

Where the features tell who is observed, each stratum of like rows has weights of its own.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.survival.life_table import life_table
from survforest_cli.survival.outcome import Outcome

NO_ONE = 1e-9  # a share of the weight that is only the rounding of sums
# A stratum cannot be judged if this much of it ends unseen before its first entry, or in its
# last row. Nor can a sample, from strata that make up less than this much of it.
TENTH = 0.1
LEAST_SURVIVAL = 0.01  # so that no entrant stands for over a hundred who failed before entry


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
            self.times, self.step = like.times, like.step
        else:
            self.times, rank = np.unique(outcome.time, return_inverse=True)
            self.step = rank + 1
        if outcome.entry is None:
            self.entry = np.zeros_like(self.step)
        else:
            self.entry = like.entry if like else self.steps_at(outcome.entry)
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
        table = self.table
        # Where no one is at risk, as at the end of some bootstrap rounds, the last step stands in.
        followed = table.at_risk > NO_ONE * self.outcome.weight.max()
        step = np.maximum.accumulate(np.arange(followed.size) * followed)
        return np.where(followed, table.survival[:-1] * table.share, 0)[step]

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

    @functools.cached_property
    def _last_share(self) -> float:
        """What the last row stands for. If it fails, the curve drops to 0 however much that is."""
        last = self.step[self.outcome.weight > 0].max(initial=1)
        return float(self.jump[last - 1] * self.outcome.weight.mean())

    def control_weight(self, horizons: Array) -> Array:
        """What one unit of weight stands for if it is event-free then; infinite if none is."""
        table, steps = self.table, self.steps_at(horizons)
        last = (steps - 1).clip(0)
        closing = (table.at_risk - table.events - table.competing)[last]
        closing *= (self.times[last] == horizons) & (closing > NO_ONE * table.at_risk[last])
        followed = self.followed_past(horizons)
        followed = np.where(followed, followed, closing)
        all_failed = (table.survival[steps] < 1e-6) & (self._last_share <= TENTH)
        weight = table.survival[steps] / followed.clip(1e-300)
        return np.where(followed, weight, np.where(all_failed, 0, np.inf))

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


class Stratum(NamedTuple):
    """Rows with a like chance of being observed."""

    rows: Array
    weights: CensoringWeights


class StratifiedWeights:
    """The weights of each stratum, scaled to its share of the population.

    Extreme weights are kept in bounds by making a whole stratum count for less, its cases as well
    as its controls, so that calibration stays true. One that is not followed counts for nothing.
    """

    def __init__(self, pooled: CensoringWeights, strata: list[Stratum] | None = None) -> None:
        self.pooled, self.outcome = pooled, pooled.outcome
        self.own = strata or []  # none, if all rows are alike
        # The whole sample comes last. It has a share only where the others cannot serve.
        self.strata = [*self.own, Stratum(np.arange(len(self.outcome)), pooled)]

    @classmethod
    def of(cls, outcome: Outcome, stratum: Array | None = None) -> "StratifiedWeights":
        """From each row's stratum. With none, they are the marginal weights."""
        if stratum is None or not np.ptp(stratum):
            return cls(CensoringWeights(outcome))
        parts = (np.flatnonzero(stratum == number) for number in np.unique(stratum))
        strata = [Stratum(rows, CensoringWeights(outcome.take(rows))) for rows in parts]
        return cls(CensoringWeights(outcome), strata)

    def reweighted(self, weight: Array) -> "StratifiedWeights":
        """For the same rows and strata with other weights, as in a bootstrap round."""
        strata = [Stratum(rows, own.reweighted(weight[rows])) for rows, own in self.own]
        return StratifiedWeights(self.pooled.reweighted(weight), strata)

    @functools.cached_property
    def sizes(self) -> Array:
        """Each stratum's share of the population, which includes those who never entered."""
        sizes = np.array(
            [
                (own.outcome.weight / own.table.survival[own.entry].clip(LEAST_SURVIVAL)).sum()
                for _, own in self.own
            ]
        )
        return sizes / sizes.sum()

    def _bound(self, marginal: Array) -> Array:
        """On a weight. It grows as the root of the sample's size, as Ionides (2008) advises."""
        weight = self.outcome.weight
        return np.maximum(np.sqrt(weight.size) / weight.sum(), 2 * marginal)

    def shares(self, horizons: Array) -> Array:
        """(strata, horizons): how much each counts."""
        shares = np.zeros((len(self.strata), horizons.size))
        pooled = self.pooled
        if self.own:
            bound = self._bound(np.nan_to_num(pooled.control_weight(horizons), posinf=0))
            risk = 1 - pooled.table.survival[pooled.steps_at(horizons)]
            for at, ((_, own), size) in enumerate(zip(self.own, self.sizes, strict=True)):
                unseen = 1 - pooled.table.survival[pooled.step_at(own.outcome.start.min())]
                most = bound / own.control_weight(horizons).clip(1e-300)
                shares[at] = np.minimum(size, most) * (unseen <= TENTH * risk)
        shares *= shares.sum(0) >= TENTH
        shares[-1] = shares.sum(0) == 0
        return shares / shares.sum(0)

    def known_at(self, horizon: float) -> KnownStatus:
        """Each row's status and weight at a horizon."""
        return self.at(horizon)[0]

    def at(self, horizon: float) -> tuple[KnownStatus, Array]:
        """The same, and how much each row counts there whether or not its status is known."""
        outcome = self.outcome
        if not self.own:
            return self.pooled.known_at(horizon), outcome.weight
        weight, counts = np.zeros((2, len(outcome)))
        shares = self.shares(np.array([horizon]))[:, 0]
        for (rows, own), share in zip(self.strata, shares, strict=True):
            if share:
                weight[rows] = share * own.known_at(horizon).weight
                counts[rows] = share * own.outcome.weight / own.outcome.weight.sum()
        return KnownStatus((outcome.time <= horizon) & (outcome.status == EVENT), weight), counts

    def completed(self, known: KnownStatus) -> CensoringWeights:
        """A sample whose censoring up to the horizon of `known` depends on nothing.

        Any Kaplan-Meier curve or Cox regression is then fair. With strata, it is the rows of known
        status, weighted to stand for the rest.
        """
        if not self.own:
            return self.pooled
        outcome = dataclasses.replace(self.outcome, weight=known.weight, entry=None)
        return CensoringWeights(outcome, self.pooled)

    @functools.cached_property
    def jumps(self) -> list[tuple[Stratum, Array]]:
        """For each stratum and its steps: what one unit of its weight stands for, within bounds."""
        if not self.own:
            return [(self.strata[0], self.pooled.jump)]
        jumps = []
        for stratum, size in zip(self.own, self.sizes, strict=True):
            marginal = self.pooled.jump[self.pooled.steps_at(stratum.weights.times) - 1]
            jumps.append((stratum, np.minimum(size * stratum.weights.jump, self._bound(marginal))))
        return jumps

    @functools.cached_property
    def failure_weight(self) -> Array:
        """By row: its weight from when it fails, of any cause; 0 if it is censored."""
        weight = np.empty(len(self.outcome))
        for (rows, own), jump in self.jumps:
            weight[rows] = own.outcome.weight * jump[own.step - 1] * own.failed
        return weight
