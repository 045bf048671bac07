"""Landmarking (van Houwelingen 2007): learn the risk ahead from what is known now.

Each lifetime gives a row at several moments, its landmarks. A row has the values that were known
then, and the time from then to the end. What the values did later is thereby part of the risk.
"""

import dataclasses
import zlib

import numpy as np
import pyarrow as pa

from survforest_cli.errors import require
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.history import History, Rows, distinct_moments
from survforest_cli.survival.summaries import Series, as_if_just_seen, summarise
from survforest_cli.survival.visits import with_columns

# The features that landmarks add. The date is in years, such as 2026.5.
SO_FAR, DATE = CLOCKS = "(time so far)", "(date)"
SINCE, EARLIER, SINCE_EVENT = "(time since visit)", "(earlier events)", "(time since event)"
ADDED = SINCE, EARLIER, SINCE_EVENT, *CLOCKS
YEAR = 365.2425  # days
PER_LIFETIME = 6  # landmarks that a model is judged at, on average
LANDMARK_ROWS = 60_000  # a larger study has fewer for each lifetime
MOST_FIRST_ROWS = 20_000  # further landmarks, on entry
VISIT_SHARE = 1 / 3  # of that number of landmarks, that fall on visits besides
MOST_LAST_ROWS = 60_000  # shortly before failures
FINEST = 1 / 1000  # of follow-up: the shortest time ahead that is learned apart
MOST_STEPS = 20_000  # in follow-up, which is 55 years of days
USUAL_MOMENT = 5  # entry and visits count for this many of those, since people predict then


@dataclasses.dataclass(frozen=True)
class Landmarking:
    """Where the landmarks fall, and what is said of their past. A table always gives the same."""

    spacing: float  # between one lifetime's landmarks
    grain: float  # they are whole multiples of this, such as a day; 0 if they need not be
    first_share: float  # of the lifetimes, that also have one on entry
    earliest: float  # no one was at risk before this
    reach: float  # nor after this
    visit_shares: dict[str, float] = dataclasses.field(default_factory=dict)  # that have one
    series: tuple[Series, ...] = ()
    unit: str = ""  # of time, as the summaries' names have it
    late: float | None = None  # the largest time so far that a model of format 2 tells apart

    @property
    def step(self) -> float:
        """The shortest time that a prediction tells apart: the grain, unless that is very fine."""
        return self.grain if self.reach <= MOST_STEPS * self.grain else self.reach / MOST_STEPS

    @property
    def finest(self) -> float:
        """The shortest time ahead that is learned apart."""
        finest = FINEST * (self.reach - self.earliest)
        return max(round(finest / self.grain), 1) * self.grain if self.grain else finest

    def check(self) -> None:
        """Raise ValueError if a plan from a file makes no sense."""
        scales = [scale for own in self.series for scale in own.scales]
        require(min(self.spacing, self.reach - self.earliest, *scales) > 0, "landmarks")
        require(min(self.grain, self.first_share, self.earliest) >= 0, "landmarks")
        require(all(0 < share <= 1 for share in self.visit_shares.values()), "landmarks")

    def rows(self, history: History) -> Rows:
        """Every lifetime's rows at its landmarks: evenly spaced, on entry, and at visits."""
        draws = Draws(history)
        parts = self._spaced(history, draws, self.spacing), *self._usual(history, draws)
        lifetimes, moments = distinct_moments(*map(np.concatenate, zip(*parts, strict=True)))
        return history.at(moments, lifetimes)

    def weighted_rows(self, history: History) -> Rows:
        """Rows that stand for every moment of every lifetime, each weighted by the time it covers.

        Evenly spaced landmarks would seldom fall a day before a failure, and so would teach little
        about the day ahead. So they crowd toward each failure, with less weight to match.
        """
        outcome, draws = history.outcome, Draws(history)
        spacing = min(self.spacing, max(_time_at_risk(history) / LANDMARK_ROWS, self.finest))
        doublings = max(int(np.ceil(np.log2(spacing / self.finest))), 0)
        edges = self.finest * np.r_[0, 2 ** np.arange(doublings + 1)]  # back from the end
        lifetimes, moments = self._spaced(history, draws, spacing)
        left = (outcome.time[lifetimes] - moments).round(10)
        kept = (outcome.status[lifetimes] == CENSORED) | (left > edges[-1].round(10))
        parts = [(lifetimes[kept], moments[kept], np.full(kept.sum(), spacing))]
        parts += [
            (*part, np.full(part[0].size, USUAL_MOMENT * self.finest))
            for part in self._usual(history, draws)
        ]
        failed = np.flatnonzero(outcome.status)
        # Each cause has an equal part of the rows, so that a rare one keeps all of its failures.
        failures = np.bincount(outcome.status[failed])
        room = MOST_LAST_ROWS / np.count_nonzero(failures) / (edges.size - 1)
        share = np.minimum(room / failures[outcome.status[failed]], 1)
        for number, width in enumerate(np.diff(edges)):
            place = draws(100 + number)[failed] / share
            moments = outcome.time[failed] - edges[number + 1] + place * width
            kept = place < 1
            parts.append((failed[kept], self._whole(moments[kept]), width / share[kept]))
        lifetimes, moments, weight = map(np.concatenate, zip(*parts, strict=True))
        kept = (outcome.start[lifetimes] <= moments) & (moments < outcome.time[lifetimes])
        rows = history.at(moments[kept], lifetimes[kept])
        weighted = dataclasses.replace(rows.outcome, weight=rows.outcome.weight * weight[kept])
        return rows._replace(outcome=weighted)

    def describe(self, rows: Rows) -> Table:
        """The rows' table, with the features that come from their past. All such are made here."""
        if rows.so_far is None or not rows.history:
            return rows.table
        table, calendar = rows.table, rows.history.calendar
        unknown = np.full(len(table), np.nan)
        added = {
            SO_FAR: rows.so_far if self.late is None else np.minimum(rows.so_far, self.late),
            SINCE: np.zeros(len(table)) if rows.since is None else rows.since,
            DATE: 1970 + calendar.days(rows.so_far) / YEAR if calendar else unknown,
        }
        added |= {EARLIER: np.zeros(len(table)), SINCE_EVENT: unknown}
        if (earlier := rows.history.earlier) and earlier.ids:
            owner = earlier.ids.owners(
                table, table.header.find(rows.history.roles.id or "", "--id")
            )
            past = earlier.past("", owner, rows.so_far, calendar)
            added |= {EARLIER: 1.0 + past.last - past.first, SINCE_EVENT: past.since}
        columns = {}
        if rows.history.visits:
            columns = summarise(self.series, self.unit, rows)
        else:
            added |= as_if_just_seen(self.series, self.unit, rows)
        return with_columns(table, columns | {name: pa.array(own) for name, own in added.items()})

    def _spaced(self, history: History, draws: "Draws", spacing: float) -> tuple[Array, Array]:
        """Each subject's landmarks have a phase of their own, so together they cover all time."""
        outcome = history.outcome
        lifetimes, along = _every(outcome.time - outcome.start, spacing, draws(1))
        start = outcome.start[lifetimes]
        return lifetimes, np.maximum(self._whole(start + along), start)

    def _usual(self, history: History, draws: "Draws") -> list[tuple[Array, Array]]:
        """The lifetimes and moments of the landmarks on entry, and at each kind of visit."""
        outcome, visits, calendar = history.outcome, history.visits, history.calendar
        first = np.flatnonzero(draws(2) < self.first_share)
        parts = [(first, outcome.start[first])]
        for kind, share in self.visit_shares.items():
            if not visits:
                break
            before, count = _visits_within(history, kind)
            lifetimes, along = _every(count, 1 / share, draws(3))
            moments = visits.index.time[before[lifetimes] + 1 + along.astype(int)]
            if calendar and visits.dated:
                moments = calendar.take(lifetimes).times(moments)
            parts.append((lifetimes, moments))
        return parts

    def _whole(self, moments: Array) -> Array:
        return np.floor(moments / self.grain + 1e-6) / (1 / self.grain) if self.grain else moments


class Draws:
    """Random numbers for each lifetime, from its ID. No order of rows or later data moves them."""

    def __init__(self, history: History) -> None:
        ids = cells.levels(history.table, history.roles.id or "")
        self.ids = np.array([*map(id_number, ids.names)], np.uint64)[ids.code]

    def __call__(self, number: int) -> Array:
        return mix(mix(self.ids) + np.uint64(number)) / 2.0**64


def id_number(name: str) -> int:
    """A hash of a subject's ID."""
    return zlib.crc32(name.encode())


def _every(lengths: Array, spacing: float, phase: Array) -> tuple[Array, Array]:
    """Points on each length, from a share of the spacing on: whose, and how far along."""
    counts = np.ceil(lengths / spacing - phase).astype(int)
    whose = np.repeat(np.arange(counts.size), counts)
    number = np.arange(whose.size) - (np.cumsum(counts) - counts)[whose]
    return whose, (number + phase[whose]) * spacing


def _visits_within(history: History, kind: str) -> tuple[Array, Array]:
    """By lifetime: the place of the last visit by its entry, and the number of later ones."""
    outcome, visits = history.outcome, history.visits
    assert visits
    before, last = (
        visits.past(kind, history.owner, moment, history.calendar).last
        for moment in (outcome.start, outcome.time)
    )
    return before, last - before


def _time_at_risk(history: History) -> float:
    """Rounding hides the last bits, which the order of a sum can change."""
    return float(f"{(history.outcome.time - history.outcome.start).sum():.8g}")


def plan_landmarks(history: History) -> Landmarking:
    """Enough landmarks to see each lifetime several times, up to a limit on the rows."""
    outcome, visits = history.outcome, history.visits
    whole = not (np.r_[outcome.time, outcome.start] % 1).any()
    grain = history.calendar.grain if history.calendar else float(whole)
    count = max(int((outcome.time > outcome.start).sum()), 1)
    rows = min(PER_LIFETIME * count, LANDMARK_ROWS)
    spacing = max(_time_at_risk(history) / rows, grain, 1e-300)
    # Each kind of visit has an equal part of the landmarks, so that a rare one is well seen.
    kinds = sorted(visits.kinds) if visits and visits.ids else []
    sizes = {kind: n for kind in kinds if (n := int(_visits_within(history, kind)[1].sum()))}
    shares = {kind: min(VISIT_SHARE * rows / len(sizes) / n, 1) for kind, n in sizes.items()}
    start, reach = float(outcome.start.min()), float(outcome.time.max())
    first_share, unit = min(MOST_FIRST_ROWS / count, 1), history.roles.time_unit or ""
    return Landmarking(spacing, grain, first_share, start, reach, shares, unit=unit)
