"""A study's lifetimes, and what was known of each as time went on."""

import dataclasses
import logging
import re
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, log, quoted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.survival.calendar import Calendar, read_times
from survforest_cli.survival.events import Events
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.visits import Visits


class Rows(NamedTuple):
    """Lifetimes as seen at one moment each."""

    table: Table  # what was known then
    outcome: Outcome  # counted from that moment, if there is `so_far`
    so_far: Array | None = None  # the moment, as the time already survived
    since: Array | None = None  # the time since the last visit
    history: "History | None" = None  # each row's lifetime, with its calendar and its visits

    @property
    def calendar(self) -> Calendar | None:
        """The days from which their outcomes count, if they have dates."""
        calendar = self.history.calendar if self.history else None
        if calendar and self.so_far is not None:
            return calendar._replace(origin=calendar.days(self.so_far))
        return calendar


@dataclasses.dataclass(frozen=True)
class History:
    """One row for each unbroken lifetime, with any later measurements kept apart."""

    roles: OutcomeRoles
    events: Events
    table: Table
    outcome: Outcome
    calendar: Calendar | None = None
    visits: Visits | None = None
    owner: Any = None  # by lifetime: its number in `visits`
    spans: Rows | None = None  # start-stop rows as they were given
    earlier: Visits | None = None  # if the event recurs: each one, as a visit of its subject
    log: logging.Logger = log  # takes the notes on how the table was read

    @property
    def changes(self) -> bool:
        """Whether a lifetime's features may differ from one moment to another."""
        return bool(self.visits or self.earlier)

    def take(self, rows: Array) -> "History":
        return dataclasses.replace(
            self,
            table=self.table.take(rows),
            outcome=self.outcome.take(rows),
            calendar=self.calendar and self.calendar.take(rows),
            owner=self.visits and self.owner[rows],
        )

    def seen_at(self, moments: Array) -> Rows:
        """Every lifetime with what was known at its moment, and its outcome from there.

        All rows are placed in time here: to fit, to predict, to evaluate and to explain.
        """
        table, since = self.table, None
        if self.visits:
            table, since = self.visits.known_at(table, self.owner, moments, self.calendar)
        # Rounding lets 0.3 less 0.1 reach the horizon 0.2.
        ahead = (self.outcome.time - moments).round(10)
        outcome = dataclasses.replace(self.outcome, time=ahead, entry=None)
        return Rows(table, outcome, moments, None if self.spans else since, self)

    def at_entry(self) -> Rows:
        """Every lifetime, on its own clock, with what was known when it entered."""
        return Rows(self.seen_at(self.outcome.start).table, self.outcome, history=self)

    def at_end(self) -> Rows:
        """Every lifetime, on its own clock, with the last that was known before it ended."""
        time = self.outcome.time
        rows = self.seen_at(np.maximum(time * (1 - 1e-5), self.outcome.start))
        return rows._replace(outcome=self.outcome, so_far=time)

    def at(self, moments: Array, lifetimes: Array | None = None) -> Rows:
        """Those of these lifetimes that were at risk at their moments, followed from there."""
        lifetimes = np.arange(len(self.outcome)) if lifetimes is None else lifetimes
        start, end = self.outcome.start[lifetimes], self.outcome.time[lifetimes]
        at_risk = (start <= moments) & (moments < end)
        if not at_risk.any():
            raise InputError(f"No one in {self.table.header.source} is followed past that time.")
        return self.take(lifetimes[at_risk]).seen_at(moments[at_risk])

    def at_moment(self, landmark: str | None, given: str | None) -> Rows | None:
        """The rows that --landmark or --given asks for, if either does."""
        if landmark and given:
            raise InputError("Horizons count from either --landmark or --given.")
        if landmark:
            return self._at_landmark(landmark)
        return self._at_given(given) if given else None

    def _at_landmark(self, text: str) -> Rows:
        """Those at risk at one time since their start, or on one date."""
        if (day := self.landmark_day(text)) is None:
            return self.at(np.full(len(self.outcome), float(text)))
        assert self.calendar
        if self.roles.as_of and dates.iso(day) >= self.roles.as_of:
            raise InputError(
                f"Nothing is known after {self.roles.as_of}, so predictions of {dates.iso(day)} "
                "cannot be judged.\nGive the date of this export in --as-of."
            )
        return self.at(self.calendar.times(day))

    def landmark_day(self, text: str) -> float | None:
        """The day that --landmark names, or None if it is a time."""
        if not is_day(text, dated=bool(self.calendar)):
            return None
        if not self.calendar:
            raise InputError(
                f"--landmark {quoted(text)} is not a time, and the table has no dates."
            )
        return dates.parse_day(text, self.roles.date_format, "--landmark", self.calendar.exact)

    def _at_given(self, name: str) -> Rows:
        """Each row at its own time or date. Each visit or start-stop row may have another."""
        table = self.table
        lifetimes = np.arange(len(self.outcome))
        if self.visits and not self.visits.joined:
            lifetime = np.full(self.visits.owner.max() + 2, -1)  # the spare one is NO_OWNER's
            lifetime[self.owner] = lifetimes
            kept = np.flatnonzero(lifetime[self.visits.owner] >= 0)
            table = self.visits.table.take(kept)
            lifetimes = lifetime[self.visits.owner[kept]]
        calendar = self.calendar and self.calendar.take(lifetimes)
        moments = read_times(table, table.header.find(name, "--given"), self.roles, calendar)
        lifetimes, moments = distinct_moments(lifetimes, np.nan_to_num(moments, nan=-1))
        rows = self.at(moments, lifetimes)
        if left := moments.size - len(rows.outcome):
            log.info(f"Left out {counted(left, 'row')} not at risk at the time in {quoted(name)}.")
        return rows


def distinct_moments(lifetimes: Array, moments: Array) -> tuple[Array, Array]:
    """The same pairs, each only once, in order of lifetime and then of time."""
    pairs = np.unique(lifetimes + 1j * moments)  # as complex numbers, so that both are compared
    return pairs.real.astype(int), pairs.imag


def is_day(landmark: str, dated: bool) -> bool:
    """Whether --landmark is a date and not a time. In a `dated` study, 20260630 is one."""
    if dated and re.fullmatch(r"\d{8}", landmark):
        return True
    return not re.match(cells.NUMBER, landmark)
