"""The times at which a model's curves may change, and the whole sample's hazard at them.

Kernels count time in steps of this grid. Step k ends at times[k - 1], and step 0 is before all.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, log, quoted, require
from survforest_cli.kernels.types import CENSORED, EVENT, Array, Float64, Sample, within
from survforest_cli.survival.life_table import LifeTable, life_table
from survforest_cli.survival.options import INTERVAL_FORMS
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.smoothing import Smoother

ROUNDING = 1e-12  # relative slack on a time, which lets 0.1 + 0.7 reach 0.8
TIME_POINTS = 1000  # event times that are kept by default
EVEN_STEPS = 400  # of one grain each, so that every day of the next year has its own
REFERENCE_QUANTILES = (0.25, 0.5, 0.75, 0.95)  # of the event times
PRIOR_SHARE = 0.02  # of the largest risk set
ENTRY_SLACK = 0.01  # of follow-up; curves begin so much before the first entry that was seen
REACHED = 0.9  # the share of the last interval that follow-up must cover


@dataclasses.dataclass(frozen=True, eq=False)
class TimeGrid:
    """The grid, with the training sample's life table on it."""

    times: Float64
    start: float  # no one was at risk before this, so nothing is known of that time
    follow_up: float  # nor of the time after this
    periods: bool  # whether the steps are periods, and not the times of events
    thinned: bool  # whether only some of the event times were kept
    binned: bool  # whether the steps are intervals of a finer time; the last is open
    prior: float  # with late entry, the weight given to the whole sample's hazard in a leaf
    # The life table's columns, by step from 1
    at_risk: Float64
    failures: Float64  # (causes, steps)
    damping: Float64

    def __len__(self) -> int:
        return self.times.size

    @property
    def causes(self) -> int:
        """The event, and the causes that compete with it."""
        return len(self.failures)

    @functools.cached_property
    def edges(self) -> Array:
        """By step from 0, the time at which it ends."""
        return np.r_[0, self.times]

    @functools.cached_property
    def life_table(self) -> LifeTable:
        """For the event, against all the competing causes together."""
        return LifeTable(self.at_risk, self.failures[0], self.failures[1:].sum(0), self.damping)

    @functools.cached_property
    def step_hazards(self) -> Array:
        """(causes, steps from 1): the whole sample's hazard."""
        failing = self.failures.sum(0)
        # Half a row survives a step that ends everyone, which keeps the hazard finite.
        most = np.maximum(self.at_risk / (self.at_risk + 0.5), 0.5)
        total = -np.log1p(-np.minimum(failing * self.life_table.share, most))
        return total * self.failures / np.maximum(failing, 1e-300)

    @functools.cached_property
    def shape(self) -> Array:
        """By step from 0: the whole sample's cumulative hazard, of any cause."""
        return np.r_[0, np.cumsum(self.step_hazards.sum(0))]

    @functools.cached_property
    def reference_steps(self) -> Array:
        """Four steps across follow-up. A row's mean risk at these stands for its whole curve."""
        return self.steps_reaching(REFERENCE_QUANTILES)

    @functools.cached_property
    def smoother(self) -> Smoother | None:
        """For short horizons. A model of periods needs none, as it pools them itself."""
        if self.periods or self.binned:
            return None
        edges = np.r_[self.start, self.times]
        return Smoother(edges, self.follow_up, self.life_table, self.thinned)

    def check(self) -> None:
        """Raise ValueError if a grid from a file does not fit together."""
        times, counts = self.times, (self.at_risk, self.damping, *self.failures)
        require(times.ndim == 1 and 0 < times.size <= limits.TIME_POINTS, "times")
        require(0 <= self.start <= times[0] and (np.diff(times) > 0).all(), "the order of times")
        require(all(own.shape == times.shape and within(own, 0) for own in counts), "counts")
        require(0 <= self.prior <= 1, "prior")
        require(self.failures[0].any() and times[-1] <= self.follow_up, "follow-up")

    def has_seen(self, status: Array) -> Array:
        """Whether each status is censoring, or a cause that had events in training."""
        return np.isin(status, [CENSORED, *EVENT + np.flatnonzero(self.failures.any(1))])

    def place(self, outcome: Outcome) -> Outcome:
        """The outcome with steps for times."""
        return _place(outcome, self.times, self.thinned, self.binned)

    def sample(self, x: Array, placed: Outcome) -> Sample:
        """Encoded rows and their `place`d outcome, in the types that the kernels take."""
        return Sample(
            x=x,
            step=placed.time.astype(np.uint16),
            entry=placed.start.astype(np.uint16),
            status=placed.status.astype(np.uint8),
            weight=placed.weight.astype(np.float32),
            subject=placed.subject.astype(np.uint32),
            columns=x.shape[1],
            steps=len(self),
            causes=self.causes,
            delayed=bool(placed.start.any()),
        )

    def every_step(self) -> Array:
        return np.arange(len(self) + 1)

    def steps_at(self, times: Any) -> Array:
        """The last step that has ended by each time."""
        return np.searchsorted(self.times, np.multiply(times, 1 + ROUNDING), "right")

    def steps_around(self, times: Array) -> tuple[Array, Array, Array]:
        """The steps before and after each time, and its share of the way between them.

        Only a curve over intervals moves between its steps, so otherwise the two are the same.
        """
        before = self.steps_at(times)
        after = np.minimum(before + 1, len(self)) if self.binned else before
        width = self.edges[after] - self.edges[before]
        share = (times - self.edges[before]) / np.where(width > 0, width, np.inf)
        return before, after, np.maximum(share, 0)

    def observed_risk(self, time: float) -> float:
        """The training sample's risk by a time. Within an interval it rises evenly."""
        before, after, share = self.steps_around(np.array(time))
        risk = self.life_table.risk
        return float(risk[before] + share * (risk[after] - risk[before]))

    def steps_for(self, times: Array) -> Array:
        """The steps at which a curve must be known, to be read at these times."""
        steps = np.union1d(*self.steps_around(times)[:2])
        return np.union1d(steps, self.smoother.first_steps(steps)) if self.smoother else steps

    def steps_reaching(self, shares: Sequence[float]) -> Array:
        """The steps by which these shares of the training events had happened."""
        running = np.cumsum(self.failures[0])
        return np.searchsorted(running, np.multiply(shares, running[-1] * (1 - 1e-9))) + 1

    def default_horizons(self) -> list[float]:
        """The quartiles of the event times, rounded up to as few digits as keep them apart."""
        quartiles = np.unique(self.edges[self.reference_steps[:3]]).tolist()
        if self.periods:
            return quartiles
        for digits in range(2, 8):
            rounded = [_rounded_up(time, digits) for time in quartiles]
            if len(set(rounded)) == len(rounded) and rounded[-1] <= self.follow_up:
                return rounded
        return quartiles


def _rounded_up(time: float, digits: int) -> float:
    nearest = float(f"{time:.{digits}g}")
    if nearest >= time:
        return nearest
    return float(f"{nearest + 10 ** (math.floor(math.log10(time)) + 1 - digits):.{digits}g}")


def event_time_grid(outcome: Outcome, points: int | None, if_many: int = TIME_POINTS) -> TimeGrid:
    """The distinct event times, or `if_many` of them. The user's `points` set both limits."""
    most = points or TIME_POINTS
    thinned = points or if_many
    times, repeats = np.unique(outcome.time[outcome.status != CENSORED], return_counts=True)
    if times.size <= most:
        return _new_grid(outcome, times)
    # Points are spaced by events and by lost survival, so the sparse tail keeps its steps.
    survival = _new_grid(outcome, times).life_table.survival
    counts = np.cumsum(repeats)
    progress = counts / counts[-1] + (1 - survival[1:]) / (1 - survival[-1])
    targets = np.linspace(0, progress[-1], thinned + 1)[1:]
    return _new_grid(outcome, times[np.unique(np.searchsorted(progress, targets))], thinned=True)


def even_grid(outcome: Outcome, grain: float) -> TimeGrid:
    """For curves that are smooth already: every `grain` at first, and then ever wider steps."""
    last = float(outcome.time.max())
    widening = EVEN_STEPS * np.exp(np.arange(EVEN_STEPS * np.log(last / grain + 1)) / EVEN_STEPS)
    times = (grain * np.unique(np.r_[1:EVEN_STEPS, widening.round()])).round(10)
    return _new_grid(outcome, np.r_[times[times < last * (1 - 1e-9)], last], binned=True)


def period_grid(outcome: Outcome, intervals: str | None) -> TimeGrid:
    """One period for each whole number, or the `intervals` that the user has described."""
    last = float(outcome.time.max())
    if intervals is not None:
        return _new_grid(outcome, _edges(outcome, intervals, last), periods=True, binned=True)
    if (fractions := (np.r_[outcome.time, outcome.start] % 1).any()) or last > limits.PERIODS:
        cause = f"whole numbers up to {last:g}, and the most periods is {limits.PERIODS:,}"
        cause = "not whole numbers" if fractions else cause
        raise InputError(f"The times are {cause}.\nGroup them with --intervals: {INTERVAL_FORMS}.")
    return _new_grid(outcome, np.arange(min(1.0, outcome.time.min()), last + 1), periods=True)


def _edges(outcome: Outcome, intervals: str, last: float) -> Array:
    """The time at which each of the user's intervals ends."""
    text = intervals.strip()
    try:
        if re.fullmatch(r"\d+", text):
            limits.check(int(text), limits.PERIODS, "intervals")
            shares = np.arange(1, int(text) + 1) / max(int(text), 1)
            failures = outcome.time[outcome.status != CENSORED]
            edges = np.unique(np.quantile(failures, shares, method="inverted_cdf"))
        elif width := re.fullmatch(r"width[=: ]\s*(.+)", text):
            count = math.ceil(last / float(width[1]) * (1 - 1e-12))
            limits.check(count, limits.PERIODS, "intervals", "Widen them.")
            edges = np.array([float(f"{k * float(width[1]):.12g}") for k in range(1, count + 1)])
        else:
            edges = np.array([float(edge) for edge in text.split(",") if edge.strip()])
            limits.check(edges.size, limits.PERIODS, "intervals")
    except InputError:
        raise
    except (ValueError, ArithmeticError):
        raise InputError(f"--intervals takes {INTERVAL_FORMS}, not {quoted(text)}.") from None
    if not ((edges >= 0).all() and (np.diff(edges) > 0).all()):
        raise InputError("The edges in --intervals must increase, from 0 or more.")
    edges = edges[(edges > 0) & np.isfinite(edges)]
    # An interval that nobody reaches has no hazard to estimate.
    edges = edges[: np.searchsorted(edges, last) + 1]
    if edges.size == 0:
        raise InputError(f"--intervals {text} leaves no interval: follow-up ends at {last:g}.")
    if (last - np.r_[0, edges][-2]) < REACHED * np.diff(edges, prepend=0)[-1] and last > 0:
        log.info(f"Follow-up ends at {last:g}, so the last interval does too.")
        edges[-1] = last
    return edges


def _new_grid(
    outcome: Outcome,
    times: Array,
    periods: bool = False,
    thinned: bool = False,
    binned: bool = False,
) -> TimeGrid:
    placed = _place(outcome, times, thinned, binned)
    if not outcome.weight[placed.status == EVENT].any():
        raise InputError("There are no events within the intervals. Extend --intervals.")
    table = life_table(placed.start, placed.time, placed.status, outcome.weight, times.size)
    first = float(outcome.start.min())
    follow_up = float(times[-1] if binned else outcome.time.max())
    start = max(float(f"{first - ENTRY_SLACK * (follow_up - first):.10g}"), 0.0)
    prior = PRIOR_SHARE * table.at_risk.max() / outcome.weight.sum() if placed.start.any() else 0

    def failing(cause: int) -> Array:
        weight = outcome.weight * (placed.status == cause)
        return np.bincount(placed.time, weight, times.size + 1)[1:]

    return TimeGrid(
        times=times,
        start=start,
        follow_up=follow_up,
        periods=periods,
        thinned=thinned,
        binned=binned,
        prior=round(float(prior), 8),
        at_risk=table.at_risk,
        failures=np.array([failing(cause) for cause in range(1, int(placed.status.max()) + 1)]),
        damping=table.damping,
    )


def _place(outcome: Outcome, times: Array, thinned: bool, binned: bool) -> Outcome:
    """An event belongs to the first grid time that is not before it.

    Censoring and entry go back to the last grid time. Where steps are wide they go to the nearest,
    or a late entrant would count for the whole of its first step.
    """
    nearest = binned or (thinned and outcome.entry is not None)
    marks = (np.r_[0, times[:-1]] + times) / 2 if nearest else times
    failed = (outcome.status != CENSORED) & (outcome.time <= times[-1])
    step = np.empty(len(outcome), np.int64)
    entry = None
    step[failed] = _search(times, outcome.time[failed], "left") + 1
    step[~failed] = _search(marks, outcome.time[~failed], "right")
    if outcome.entry is not None:
        entry = np.minimum(np.searchsorted(marks, outcome.entry, "right"), step - failed)
    return dataclasses.replace(outcome, time=step, status=outcome.status * failed, entry=entry)


def _search(marks: Array, times: Array, side: Literal["left", "right"]) -> Array:
    """As `searchsorted`. Sorting the times first costs less than the search then saves."""
    order = np.argsort(times)
    found = np.empty(times.size, np.int64)
    found[order] = np.searchsorted(marks, times[order], side)
    return found


class Residuals(NamedTuple):
    """A row's martingale residual is its observed less its expected events."""

    observed: Array  # (causes, rows): 1 if the row had that event
    expected: Array  # (causes, rows): the Nelson-Aalen hazard that it lived through
    weight: Array  # by row

    def weighted(self, cause: int) -> tuple[Array, Array]:
        """By row: one cause's observed and expected events, times the weight."""
        return self.weight * self.observed[cause], self.weight * self.expected[cause]


def null_residuals(grid: TimeGrid, placed: Outcome) -> Residuals:
    """Against the whole sample's hazard, for an outcome that has been placed on the grid.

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
