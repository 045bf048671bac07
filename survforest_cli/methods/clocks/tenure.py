"""The hazard by the time since the start: a steady part, and jumps on the days that fall due.

A renewal or a maturity ends far more lifetimes than the days around it, and other kinds of subject.
So each cycle of such days is a clock of its own, which counts them. All of a cycle's days then
teach the model together, and it goes on past the last one that was seen.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure
from survforest_cli.kernels.types import Array, Float64
from survforest_cli.methods.poisson import Prior, fit_multiplier
from survforest_cli.survival.hazards import pick, running_sums, translated
from survforest_cli.survival.outcome import Outcome

NEIGHBOURS = 10  # ticks on each side, against which a tick is judged
JUMP, REPEAT = 12.0, 4.0  # log-likelihood ratios: to find a jump, and where one is expected
MOST_CYCLES, FIRST_JUMPS = 8, 6  # that get a clock; that are tried as the start of a cycle
MONTHS, MONTH = (1, 3, 6, 12), 30.4375  # cycles that keep to the calendar; a month's days
UNTRIED = 10  # with fewer failures expected on its second day, a cycle cannot be ruled out
OWN_PERIODS = 8  # due days that a subject has a ratio for one by one; later periods double
MOST_KNOTS, LAST_KNOT, STIFFNESS = 20, 0.97, 5.0  # of the steady part; that is flat past the last
FAR = 1e6  # times the follow-up: the last rate holds until then


class Cycle(NamedTuple):
    """Days that fall due: the first, and then one every so often."""

    first: float
    every: float | None  # with none, there is only the first
    months: int = 0  # if not 0, they are the start's anniversaries, so many months apart

    def passed(self, time: Array, origin: Array, unit: float) -> Array:
        """How many have come by these times. `origin` is each row's start, as a day number."""
        if self.months:
            reached = np.floor(origin + time * unit + 1e-6)
            # A start on the 31st falls due on the last day of a shorter month.
            (start, begun), (month, morrow) = month_and_day(origin), month_and_day(reached + 1)
            whole = month - start - (morrow <= begun)
            return np.maximum(whole, 0) // self.months + 0.0
        later = time * (1 + 1e-9) - self.first
        return (later >= 0) * (1.0 + (later // self.every if self.every else 0))


@translated
def month_and_day(days: Array) -> tuple[Array, Array]:
    """Of whole day numbers: the months since 1970, and the days since the month began."""
    day = days.astype("M8[D]")
    month = day.astype("M8[M]")
    return month.astype(int), (day - month).astype(int)


class Clock(NamedTuple):
    """The whole sample's hazard by a position: a count of due days, or else the other time."""

    positions: Float64
    cumulative: Float64  # (causes, positions), and straight between them
    knots: Float64  # where the periods begin; a subject has one ratio to the sample in each

    def by_period(self, position: Array) -> Array:
        """(causes, rows, periods): the sample's hazard within each period, up to a position."""
        reached = np.clip(position[:, None], self.knots, np.r_[self.knots[1:], np.inf])
        return self._sample(reached) - self._sample(self.knots)[:, None]

    def hazard(self, ratio: Array, position: Array) -> Array:
        """(causes, rows, times) up to the positions, from (causes, rows, periods) of ratios."""
        opening = self._sample(self.knots)
        earlier = running_sums(ratio[..., :-1] * np.diff(opening)[:, None])
        period = (np.searchsorted(self.knots, position) - 1).clip(0)
        within = self._sample(position) - pick(opening[:, None], period)
        return pick(earlier, period) + pick(ratio, period) * within

    def _sample(self, position: Array) -> Array:
        return np.stack([np.interp(position, self.positions, own) for own in self.cumulative])


class Tenure(NamedTuple):
    """The steady clock, and then one for each cycle."""

    cycles: tuple[Cycle, ...]
    clocks: tuple[Clock, ...]
    tick: float  # the length of a due day, and of the steps in which time is counted
    unit: float  # of time, in days; 0 with no dates

    def positions(self, time: Array, origin: Array) -> list[Array]:
        """On each clock. The steady one stands still on a due day."""
        counts = [cycle.passed(time, origin, self.unit) for cycle in self.cycles]
        return [time - self.tick * sum(counts), *counts]

    def clock_at(self, time: Array, origin: Array) -> Array:
        """The clock that a failure at each time belongs to: the first that falls due, or 0."""
        now, before = (self.positions(own, origin)[1:] for own in (time, time - self.tick))
        return np.argmax([np.zeros(time.size), *np.greater(now, before)], axis=0)


def fit_tenure(outcome: Outcome, origin: Array, causes: int, tick: float, unit: float) -> Tenure:
    """Find the cycles one after another, each among the failures that the others have left."""
    tenure = Tenure((), (), tick, unit)
    while len(tenure.cycles) < MOST_CYCLES:
        left = (outcome.status > 0) & (tenure.clock_at(outcome.time, origin) == 0)
        if not (cycle := _best_cycle(tenure, outcome, origin, left)):
            break
        tenure = tenure._replace(cycles=(*tenure.cycles, cycle))
    clock = tenure.clock_at(outcome.time, origin)
    starts, ends = (tenure.positions(time, origin) for time in (outcome.start, outcome.time))
    clocks = []
    for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
        step, status = 1 if number else tick, outcome.status * (clock == number)
        at_risk, failures = _life_table(start / step, end / step, status, outcome.weight, causes)
        clocks.append(_due_clock(at_risk, failures) if number else _steady(at_risk, failures, tick))
    return tenure._replace(clocks=tuple(clocks))


def _life_table(
    start: Array, end: Array, status: Array, weight: Array, causes: int
) -> tuple[Array, Array]:
    """By whole step from 1: the number at risk, and (causes, steps) of failures."""
    first, last = (np.ceil(own - 1e-6).clip(0).astype(int) for own in (start, end))
    last = np.maximum(last, status > 0)
    size, first = max(last.max(), 1) + 1, np.minimum(first, last - (status > 0))
    at_risk = np.cumsum(np.bincount(first, weight, size) - np.bincount(last, weight, size))[:-1]
    failures = [np.bincount(last, weight * (status == 1 + cause), size) for cause in range(causes)]
    return at_risk.round(9).clip(0), np.array(failures)[:, 1:]


def _best_cycle(tenure: Tenure, outcome: Outcome, origin: Array, left: Array) -> Cycle | None:
    """The one whose days hold the most surplus failures, if its first two days bear it out."""
    tick, ones = tenure.tick, np.ones(len(outcome))
    at_risk, (failures,) = _life_table(outcome.start / tick, outcome.time / tick, left, ones, 1)
    window = np.r_[np.ones(NEIGHBOURS), 0, np.ones(NEIGHBOURS)]
    near = [np.convolve(own, window)[NEIGHBOURS:-NEIGHBOURS] for own in (failures, at_risk)]
    expected = at_risk * near[0] / near[1].clip(1)
    unusual = 1 + np.flatnonzero(_surprise(failures, expected) > JUMP)[:FIRST_JUMPS]
    time, origin, best, most = outcome.time[left], origin[left], None, 0.0
    # A jump need not be at the end of its tick, so its failures say just when it is.
    tick_of = np.ceil(time / tick - 1e-6).clip(1)
    jumps = [float(np.median(time[tick_of == own])) for own in unusual]
    for cycle in _candidates([jump for jump in jumps if jump > 0], tenure.unit):
        number = cycle.passed(time, origin, tenure.unit).astype(int)
        due = number > cycle.passed(time - tick, origin, tenure.unit)
        ticks = np.arange(cycle.first, at_risk.size * tick + tick / 2, cycle.every or np.inf)
        ticks = np.ceil(ticks / tick - 1e-6).astype(int).clip(1, at_risk.size) - 1
        observed = np.bincount(number[due], minlength=ticks.size + 1)[1 : ticks.size + 1]
        found, exposed = _surprise(observed, expected[ticks]), np.r_[at_risk[ticks], 0]
        if ticks.size and found[0] > JUMP and found.sum() > most:
            untried = exposed[1] * observed[0] < UNTRIED * exposed[0]
            if (untried and cycle.every in (None, cycle.first)) or found[1:2].sum() > REPEAT:
                best, most = cycle, found.sum()
    return best


def _candidates(jumps: Sequence[float], unit: float) -> Iterator[Cycle]:
    """The likeliest first, since it wins a tie."""
    if unit >= 1:
        yield from (Cycle(n * MONTH / unit, n * MONTH / unit, n) for n in MONTHS)
    yield from (Cycle(jump, jump) for jump in jumps)
    # After a trial, or a day before each renewal: the first day comes sooner than the others.
    yield from (Cycle(a, b - a) for a, b in itertools.combinations(jumps, 2) if a < 1.1 * (b - a))
    yield from (Cycle(jump, None) for jump in jumps)


def _surprise(observed: Array, expected: Array) -> Array:
    """The Poisson log-likelihood ratio of a count that is over twice what was expected."""
    expected = expected.clip(0.5)  # or else one failure in a quiet stretch would be a jump
    ratio = observed * np.log(observed.clip(1e-9) / expected) - observed + expected
    return ratio * (observed > 2 * expected)


def _due_clock(at_risk: Array, failures: Array) -> Clock:
    """One hazard for all of a cycle's days, which each subject's ratios then tell apart.

    The sample's own falls as those who are due leave, and would pull down those who remain.
    """
    chance = failures.sum(1, keepdims=True) / (at_risk.sum() + 0.5)
    total = max(chance.sum(), 1e-12)
    rate = np.repeat(chance * -np.log1p(-total) / total, at_risk.size, 1)
    knots = np.r_[:OWN_PERIODS, OWN_PERIODS * 2 ** np.arange(16)]
    return _clock(rate, 1, knots[knots < at_risk.size])


def _steady(at_risk: Array, failures: Array, tick: float) -> Clock:
    """A log hazard that is straight between a few knots. Finer steps would be mostly noise."""
    exposure = (at_risk - failures.sum(0) / 2).clip(0)
    rate = np.array([_smooth_rate(own, exposure) for own in failures])
    return _clock(rate, tick, tick * _knots(failures.sum(0))[:-1])


def _knots(failures: Array) -> Array:
    """Ticks at quantiles of the failures. As for any spline, their number is a cube root."""
    count = int(np.clip(np.cbrt(failures.sum()) / 2, 2, MOST_KNOTS))
    shares = np.r_[np.arange(1, count) / count, LAST_KNOT]
    return np.unique(np.r_[0, 1 + np.searchsorted(np.cumsum(failures), shares * failures.sum())])


def _smooth_rate(failures: Array, exposure: Array) -> Array:
    knots, mean = _knots(failures), (failures.sum() + 0.1) / (exposure.sum() + 0.1)
    hats = np.array([np.interp(np.arange(failures.size), knots, own) for own in np.eye(knots.size)])
    steps = np.diff(np.eye(knots.size), axis=0)
    penalty = np.pad(STIFFNESS * steps.T @ steps, (1, 0)) + 0.01 * np.eye(knots.size + 1)
    cells = Exposure(mean * exposure[:, None], 0 * failures, np.zeros(failures.size, int), failures)
    shift, heights, _ = fit_multiplier(cells, hats[..., None], Prior(penalty), decimals=3)
    return mean * np.exp(shift + heights @ hats)


def _clock(rate: Array, step: float, knots: Array) -> Clock:
    """From (causes, steps) of hazards. The last goes on."""
    count = rate.shape[1]
    cumulative = running_sums(np.c_[rate, FAR * count * rate[:, -1]]).round(12)
    return Clock(step * np.r_[: count + 1, (1 + FAR) * count], cumulative, knots + 0.0)
