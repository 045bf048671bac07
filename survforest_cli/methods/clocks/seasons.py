"""The hazard by the calendar: a factor for each month of the year, and each day of the week.

Only what repeats is a season. One rise in prices must not come back every July.
"""

import functools

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.hazards import pick

DAYS = 146_097  # in 400 years, after which the calendar and the week both begin again
PHASES = 12, 7
FEWEST_EXPECTED = 5  # failures over a turn, for it to show anything


def _phases(days: Array) -> list[tuple[Array, Array]]:
    """For each kind of season: each day's turn, such as its year, and its phase within that."""
    months = days.astype("M8[D]").astype("M8[M]").astype(int)
    return [(months // 12, months % 12), (days // 91, days % 7)]


def fit_seasons(first_day: int, observed: Array, expected: Array) -> Array:
    """The factors of all phases, one kind after the other, from each day's failures."""
    factors = []
    for (turn, phase), count in zip(
        _phases(first_day + np.r_[: observed.size]), PHASES, strict=True
    ):
        cell, size = (turn - turn[0]) * count + phase, (turn[-1] - turn[0] + 1) * count
        sums = (np.bincount(cell, own, size).reshape(-1, count) for own in (observed, expected))
        factors.append(_repeating(*sums))
        expected = expected * factors[-1][phase]
    return np.concatenate(factors).round(3)


def _repeating(observed: Array, expected: Array) -> Array:
    """From (turns, phases): each phase's ratio, shrunk by how much it varies between turns."""
    seen = expected.sum(1) >= FEWEST_EXPECTED
    observed, expected = observed[seen], expected[seen]
    if not observed.any():
        return np.ones(observed.shape[1])
    expected = expected * ((observed.sum(1) + 0.5) / (expected.sum(1) + 0.5))[:, None]
    total = expected.sum(0).clip(1e-9)
    ratio = (observed.sum(0) + 0.5) / (total + 0.5)
    # The variance of its logarithm: by chance alone, or as the turns show it if that is more
    alike = np.square(expected / total).sum(0)
    spread = np.square(observed / ratio - expected).sum(0) / total**2 / (1 - alike).clip(1e-9)
    variance = np.maximum(spread, 1 / (total * ratio))
    repeated = (alike < 0.9) & (total >= 1)  # else nearly all of it is from one turn
    if not repeated.any():
        return np.ones(ratio.size)
    signal, noise = np.mean(np.log(ratio[repeated]) ** 2), variance[repeated].mean()
    # Less one standard error, so that chance alone seldom makes a season
    between = max(signal - noise * (1 + (2 / repeated.sum()) ** 0.5), 0)
    return ratio ** (repeated * between / (between + variance))


class Seasons:
    """The factors, made ready to be averaged over any stretch of days."""

    def __init__(self, factors: Array) -> None:
        self.factors = factors  # (causes, phases)

    @functools.cached_property
    def _running(self) -> Array:
        phases = zip(_phases(np.arange(1, DAYS + 1)), np.cumsum((0, *PHASES)), strict=False)
        by_day = np.prod([self.factors[:, at + phase] for (_, phase), at in phases], axis=0)
        return np.pad(np.cumsum(by_day, 1), ((0, 0), (1, 0)))

    def mean(self, days: Array) -> Array:
        """(causes, rows, stretches) between each row's day numbers. With no date it is 1."""
        if (self.factors == 1).all():
            return np.ones((1, 1, days.shape[1] - 1))
        turns, day = np.divmod(np.nan_to_num(days), DAYS)
        whole, running = day.astype(int).clip(0, DAYS - 1), self._running
        before, after = (pick(running[:, None], own) for own in (whole, whole + 1))
        passed = before + (day - whole) * (after - before)
        passed += turns * running[:, -1, None, None]
        return np.where(np.diff(days) > 0, np.diff(passed) / np.diff(days).clip(1e-9), 1)
