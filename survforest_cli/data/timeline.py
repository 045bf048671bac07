"""The model's grid of times. Step k ends at times[k - 1], and step 0 is before them all."""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.data.life_table import LifeTable, life_table
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.smoothing import Smoother
from survforest_cli.errors import InputError, log, quoted
from survforest_cli.kernels.types import CENSORED, EVENT, Array

LANDMARK_QUANTILES = (0.25, 0.5, 0.75, 0.95)
PRIOR_SHARE = 0.02  # of the largest risk set
ENTRY_SLACK = 0.01  # of follow-up; the first to enter is a little later than entry could be
REACHED = 0.9  # the share of the last interval that follow-up must cover
INTERVAL_FORMS = "a count (12), a width (width=30) or edges (30,90,180)"


class Placed(NamedTuple):
    """Rows on the grid: at risk in steps (entry, step]."""

    entry: Array
    step: Array
    status: Array


@dataclasses.dataclass(frozen=True)
class Timeline:
    times: Array
    start: float  # no one was at risk before this, so nothing is known of that time
    follow_up: float
    periods: bool  # whether the steps are periods, and not the times of events
    thinned: bool  # whether only some of the event times were kept
    binned: bool  # into intervals, the last of which is open
    prior: float  # with late entry, the weight given to the whole sample's hazard in a leaf
    # The whole sample's weight, by step from 1
    at_risk: Array
    events: Array
    rivals: Array
    damping: Array

    def __len__(self) -> int:
        return self.times.size

    def place(self, outcome: Outcome) -> Placed:
        return place(outcome, self.times, _rounds(outcome, self.thinned, self.binned))

    def steps_at(self, times: Any) -> Array:
        # The slack lets 0.1 + 0.7 reach 0.8.
        return np.searchsorted(self.times, np.multiply(times, 1 + 1e-12), "right")

    @functools.cached_property
    def edges(self) -> Array:
        """By step, the time at which it ends."""
        return np.r_[0, self.times]

    def steps_around(self, times: Array) -> tuple[Array, Array, Array]:
        """The steps before and after each time, and its share of the way between them.

        Only a curve over intervals moves between its steps.
        """
        before = self.steps_at(times)
        after = np.minimum(before + self.binned, len(self))
        width = self.edges[after] - self.edges[before]
        share = (times - self.edges[before]) / np.where(width > 0, width, np.inf)
        return before, after, np.maximum(share, 0)

    def steps_for(self, times: Array) -> Array:
        """The steps at which a curve must be known, to be read at these times."""
        steps = np.concatenate(self.steps_around(times)[:2])
        return np.r_[steps, self.smoother.first_steps(steps)] if self.smoother else steps

    @functools.cached_property
    def smoother(self) -> Smoother | None:
        """A model of periods needs none, as it pools them itself."""
        if self.periods:
            return None
        return Smoother(
            np.r_[self.start, self.times], self.follow_up, self.life_table, self.thinned
        )

    @functools.cached_property
    def life_table(self) -> LifeTable:
        return LifeTable(self.at_risk, self.events, self.rivals, self.damping)

    def steps_reaching(self, shares: Sequence[float]) -> Array:
        """The steps by which these shares of the training events had happened."""
        running = np.cumsum(self.events)
        return np.searchsorted(running, np.multiply(shares, running[-1] * (1 - 1e-9))) + 1

    @functools.cached_property
    def landmarks(self) -> Array:
        return self.steps_reaching(LANDMARK_QUANTILES)

    def default_horizons(self) -> list[float]:
        """Round times near the quartiles of the event times."""
        quartiles = np.unique(self.times[self.landmarks[:3] - 1]).tolist()
        for digits in () if self.periods else range(2, 8):
            rounded = [_rounded_up(time, digits) for time in quartiles]
            if len(set(rounded)) == len(rounded) and rounded[-1] <= self.follow_up:
                return rounded
        return quartiles


def _rounded_up(time: float, digits: int) -> float:
    nearest = float(f"{time:.{digits}g}")
    if nearest >= time:
        return nearest
    return float(f"{nearest + 10 ** (math.floor(math.log10(time)) + 1 - digits):.{digits}g}")


def continuous_grid(outcome: Outcome, most: int, thinned: int) -> Array:
    """The distinct event times, or `thinned` of them if there are more than `most`."""
    failed = outcome.status != CENSORED
    times, repeats = np.unique(outcome.time[failed], return_counts=True)
    if times.size <= most:
        return times
    # Points are spaced by events and by lost survival, so the sparse tail keeps its steps.
    table = _tabulate(outcome, place(outcome, times, False), times.size)
    counts = np.cumsum(repeats)
    progress = counts / counts[-1] + (1 - table.survival[1:]) / (1 - table.survival[-1])
    targets = np.linspace(0, progress[-1], thinned + 1)[1:]
    return times[np.unique(np.searchsorted(progress, targets))]


def period_grid(outcome: Outcome, intervals: str | None) -> Array:
    """The right edges of the closed periods."""
    last = float(outcome.time.max())
    if intervals is not None:
        return _edges(outcome, intervals, last)
    times = outcome.time if outcome.entry is None else np.r_[outcome.time, outcome.entry]
    if (times % 1).any() or last > limits.PERIODS:
        cause = f"whole numbers up to {last:g}, and the most periods is {limits.PERIODS:,}"
        cause = "not whole numbers" if (times % 1).any() else cause
        raise InputError(f"The times are {cause}.\nGroup them with --intervals: {INTERVAL_FORMS}.")
    return np.arange(min(1.0, outcome.time.min()), last + 1)


def _edges(outcome: Outcome, intervals: str, last: float) -> Array:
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


def _rounds(outcome: Outcome, thinned: bool, binned: bool) -> bool:
    """Whether steps are so wide that a late entrant must not count for the whole of its first."""
    return binned or (thinned and outcome.entry is not None)


def place(outcome: Outcome, times: Array, nearest: bool) -> Placed:
    """An event belongs to the first grid time that is not before it.

    Censoring and entry go back to the last grid time, or else to the `nearest` one.
    """
    marks = (np.r_[0, times[:-1]] + times) / 2 if nearest else times
    failed = (outcome.status != CENSORED) & (outcome.time <= times[-1])
    step = np.empty(len(outcome), np.int64)
    step[failed] = _search(times, outcome.time[failed], "left") + 1
    step[~failed] = _search(marks, outcome.time[~failed], "right")
    entry = np.zeros_like(step)
    if outcome.entry is not None:
        entry = np.minimum(np.searchsorted(marks, outcome.entry, "right"), step - failed)
    if nearest and outcome.start_stop:
        # The step of a subject's event belongs to the row with the event, and to no other.
        last_free = np.full(outcome.subject.max() + 1, times.size)
        last_free[outcome.subject[failed]] = step[failed] - 1
        step = np.where(failed, step, np.minimum(step, last_free[outcome.subject]))
    entry = np.minimum(entry, step)
    return Placed(entry, step, outcome.status * failed)


def _search(marks: Array, times: Array, side: Literal["left", "right"]) -> Array:
    """Sorting the times first costs less than the search then saves."""
    order, found = np.argsort(times), np.empty(times.size, np.int64)
    found[order] = np.searchsorted(marks, times[order], side)
    return found


def _tabulate(outcome: Outcome, placed: Placed, steps: int) -> LifeTable:
    return life_table(placed.entry, placed.step, placed.status, outcome.weight, steps)


def new_timeline(
    outcome: Outcome, times: Array, periods: bool, binned: bool
) -> tuple[Timeline, Placed]:
    failures = outcome.time[outcome.status != CENSORED]
    thinned = not periods and not np.isin(failures[:: failures.size // 4096 + 1], times).all()
    placed = place(outcome, times, _rounds(outcome, thinned, binned))
    if not outcome.weight[placed.status == EVENT].any():
        raise InputError("There are no events within the intervals. Extend --intervals.")
    table = _tabulate(outcome, placed, times.size)
    follow_up = float(times[-1] if binned else outcome.time.max())
    counts = table.at_risk, table.events, table.rivals, table.damping
    prior = PRIOR_SHARE * table.at_risk.max() / outcome.weight.sum() * placed.entry.any()
    first = 0.0 if outcome.entry is None else float(outcome.entry.min())
    start = max(float(f"{first - ENTRY_SLACK * (follow_up - first):.10g}"), 0.0)
    return Timeline(
        times, start, follow_up, periods, thinned, binned, round(float(prior), 8), *counts
    ), placed
