"""A study's lifetimes, and what was known of each as time went on."""

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, log, quoted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.survival.calendar import Calendar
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

    def take(self, rows: Array) -> "History":
        return dataclasses.replace(
            self,
            table=self.table.take(rows),
            outcome=self.outcome.take(rows),
            calendar=self.calendar and self.calendar.take(rows),
            owner=self.visits and self.owner[rows],
        )

    def at_entry(self) -> Rows:
        """Every lifetime, on its own clock, with what was known when it entered."""
        return Rows(self._known(self.outcome.start)[0], self.outcome)

    def at_end(self) -> Rows:
        """Every lifetime, on its own clock, with the last that was known before it ended."""
        time = self.outcome.time
        moment = np.maximum(time * (1 - 1e-5), self.outcome.start)
        table, since = self._known(moment)
        return Rows(table, self.outcome, time, since)

    def at(self, moments: Array, lifetimes: Array | None = None) -> Rows:
        """Those of these lifetimes that were at risk at their moments, followed from there."""
        lifetimes = np.arange(len(self.outcome)) if lifetimes is None else lifetimes
        start, end = self.outcome.start[lifetimes], self.outcome.time[lifetimes]
        at_risk = (start <= moments) & (moments < end)
        if not at_risk.any():
            raise InputError(f"No one in {self.table.header.source} is followed past that time.")
        own = self.take(lifetimes[at_risk])
        moments = moments[at_risk]
        # Rounding lets 0.3 less 0.1 reach the horizon 0.2.
        ahead = (own.outcome.time - moments).round(10)
        table, since = own._known(moments)
        return Rows(table, dataclasses.replace(own.outcome, time=ahead, entry=None), moments, since)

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

    def landmark_day(self, text: str) -> int | None:
        """The day that --landmark names, or None if it is a time."""
        if not is_day(text, dated=bool(self.calendar)):
            return None
        if not self.calendar:
            raise InputError(
                f"--landmark {quoted(text)} is not a time, and the table has no dates."
            )
        return dates.parse_day(text, self.roles.date_format, "--landmark")

    def _at_given(self, name: str) -> Rows:
        """Each row at its own time or date. Each visit or start-stop row may have another."""
        table = self.table
        lifetimes = np.arange(len(self.outcome))
        if self.visits and not self.visits.joined:
            lifetime = np.full(self.visits.owner.max() + 1, -1)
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

    def _known(self, moments: Array) -> tuple[Table, Array | None]:
        if not self.visits:
            return self.table, None
        table, since = self.visits.known_at(self.table, self.owner, moments, self.calendar)
        return table, None if self.spans else since


def distinct_moments(lifetimes: Array, moments: Array) -> tuple[Array, Array]:
    """The same pairs, each only once, in order of lifetime and then of time."""
    pairs = np.unique(lifetimes + 1j * moments)  # as complex numbers, so that both are compared
    return pairs.real.astype(int), pairs.imag


def is_day(landmark: str, dated: bool) -> bool:
    """Whether --landmark is a date and not a time. In a `dated` study, 20260630 is one."""
    if dated and re.fullmatch(r"\d{8}", landmark):
        return True
    return not re.match(cells.NUMBER, landmark)


def read_times(table: Table, name: str, roles: OutcomeRoles, calendar: Calendar | None) -> Array:
    """A column of times, which may be given as dates if the rows have starts. NaN is missing."""
    if calendar and dates.is_dated(table, name, roles.date_format):
        return calendar.times(dates.read_days(table, name, roles.date_format))
    return read_amounts(table, name, "time", required=False)


def read_amounts(table: Table, name: str, noun: str, required: bool = True) -> Array:
    """Read numbers that cannot be negative. If they are not required, NaN is a missing one."""
    parsed = cells.parse_numbers(table, name)
    if parsed.strays.size and cells.holds_dates(table, name):
        remedy = f"Give the {noun} as a number, such as days, or name dates in --start and --end."
        raise table.error(
            parsed.strays[0], name, "this is a date or a duration, not a plain number", remedy
        )
    values = cells.checked(table, name, parsed)
    wrong = ~(values >= 0) if required else values < 0
    if wrong.any():
        index = wrong.argmax()
        cause = "missing" if np.isnan(values[index]) else f"negative ({values[index]:g})"
        others = f", as in {counted(int(wrong.sum()) - 1, 'other row')}" if wrong.sum() > 1 else ""
        raise table.error(index, name, f"the {noun} is {cause}{others}", "Correct the table.")
    return values + 0.0  # which also turns -0 into 0
