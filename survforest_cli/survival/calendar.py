"""Read times, and turn dates into times since each row's start."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.options import flag
from survforest_cli.survival.options import DATED_ROLES, DAYS_IN, OutcomeRoles

# What databases and spreadsheets put where a date is not known.
PLACEHOLDERS = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01")
LARGEST = 1e100  # time or weight, so that neither rounding nor squaring overflows


class Calendar(NamedTuple):
    """When each row's time began, and how it is counted."""

    origin: Array  # by row: the day number of its start
    unit: float  # in days

    @property
    def exact(self) -> bool:
        """Whether dates keep their time of day."""
        return self.unit < 1

    @property
    def grain(self) -> float:
        """The shortest time that is told apart: a day, or a second."""
        return 1 / self.unit / (dates.SECONDS if self.exact else 1)

    def times(self, days: Any) -> Array:
        """By row: the time from its start to this day."""
        if not self.exact:
            return (days - self.origin) / self.unit
        # A fraction of a day is inexact, and six hours must not come out as a little more.
        return ((days - self.origin) * dates.SECONDS).round(3) / round(self.unit * dates.SECONDS)

    def days(self, times: Array) -> Array:
        """By row: the day that is reached at this time, with a little slack for rounding."""
        days = self.origin + times * self.unit
        return dates.to_millisecond(days) if self.exact else np.floor(days + 1e-6)

    def take(self, rows: Any) -> "Calendar":
        return Calendar(self.origin[rows], self.unit)


def settle_dates(roles: OutcomeRoles, table: Table, visits: Table | None) -> OutcomeRoles:
    """The roles as a model remembers them: with `today` a date, and the dates' order known."""
    if not (roles.start and roles.end):
        if roles.start or roles.end or any(getattr(roles, role) for role in DATED_ROLES):
            raise InputError("Dates need both --start and --end, which take the place of --time.")
        return roles
    if roles.date_format:
        form: str | None = dates.parse_format(roles.date_format)
    else:
        order = dates.Order()
        for name in filter(None, (roles.start, roles.end, roles.last_seen, roles.entry)):
            order.see(table, name)
        if roles.visit_time:
            order.see(visits or table, roles.visit_time)
        form = order.settled()
    roles = dataclasses.replace(roles, date_format=form, time_unit=roles.time_unit or "days")
    as_of = roles.as_of and dates.iso(as_of_day(roles))
    opening = roles.observed_from and dates.iso(opening_day(roles))
    return dataclasses.replace(roles, as_of=as_of, observed_from=opening)


def as_of_day(roles: OutcomeRoles) -> float:
    """The last day of which anything is known."""
    if not roles.as_of:
        return np.inf
    return dates.parse_day(roles.as_of, roles.date_format, "--as-of", roles.exact)


def opening_day(roles: OutcomeRoles) -> float:
    """The first day on which an end would have been recorded."""
    text = roles.observed_from or ""
    return dates.parse_day(text, roles.date_format, "--observed-from", roles.exact)


def read_dates(table: Table, name: str, roles: OutcomeRoles) -> Array:
    """A column's day numbers, with NaN where one is missing."""
    return dates.read_days(table, name, roles.date_format, roles.exact)


def read_calendar(table: Table, roles: OutcomeRoles) -> Calendar:
    """Each row's start, which is NaN where it is missing."""
    name = table.header.find(roles.start or "", "--start")
    origin = read_dates(table, name, roles)
    unknown = np.isin(origin, np.array(PLACEHOLDERS, "M8[D]").astype(int))
    # A computer's day 0 is also a real birthday, so it takes many of them.
    unknown |= (origin == 0) & ((origin == 0).sum() > 3 + len(table) / 100)
    if unknown.any():
        cause = f"{dates.iso(origin[unknown][0])} looks like a stand-in for an unknown date"
        raise table.error(unknown.argmax(), name, cause, "Correct it, or name it in --na.")
    return Calendar(origin, DAYS_IN[roles.time_unit or "days"])


def read_ends(table: Table, roles: OutcomeRoles, calendar: Calendar, role: str = "end") -> Array:
    """Each row's day in the column of this role, which is infinite if it has not come."""
    name = table.header.find(getattr(roles, role), flag(role))
    end = np.nan_to_num(read_dates(table, name, roles), nan=np.inf)
    wrong = (end < calendar.origin) & (end <= as_of_day(roles))
    if wrong.any() and not roles.drop_incomplete:
        at = wrong.argmax()
        start = dates.iso(calendar.origin[at])
        cause = f"the end, {dates.iso(end[at])}, is before the start, {start}"
        remedy = "Correct it, or add --drop-incomplete. If it stands for no end, name it in --na."
        raise table.error(at, name, cause, remedy)
    return end


def read_times(table: Table, name: str, roles: OutcomeRoles, calendar: Calendar | None) -> Array:
    """A column of times, which may be given as dates if the rows have starts. NaN is missing."""
    if calendar and dates.is_dated(table, name, roles.date_format):
        return calendar.times(read_dates(table, name, roles))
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
    if (wrong := (values < 0) | (values > LARGEST) | (np.isnan(values) & required)).any():
        value = values[index := wrong.argmax()]
        cause = "negative" if value < 0 else "too large"
        cause = "missing" if np.isnan(value) else f"{cause} ({value:g})"
        others = f", as in {counted(int(wrong.sum()) - 1, 'other row')}" if wrong.sum() > 1 else ""
        raise table.error(index, name, f"the {noun} is {cause}{others}", "Correct the table.")
    return values + 0.0  # which also turns -0 into 0
