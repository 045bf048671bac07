"""Turn dates into times since each row's start."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import InputError, log
from survforest_cli.io import dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.survival.options import DAYS_IN, OutcomeRoles

# What databases and spreadsheets put where a date is not known.
PLACEHOLDERS = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01")


class Calendar(NamedTuple):
    """When each row's time began, and how it is counted."""

    origin: Array  # by row: the day number of its start
    unit: float  # in days

    def times(self, days: Any) -> Array:
        """By row: the time from its start to this day."""
        return (days - self.origin) / self.unit

    def days(self, times: Array) -> Array:
        """By row: the day that is reached at this time."""
        return np.floor(self.origin + times * self.unit + 1e-6)

    def take(self, rows: Any) -> "Calendar":
        return Calendar(self.origin[rows], self.unit)


def settle_dates(roles: OutcomeRoles, table: Table, visits: Table | None) -> OutcomeRoles:
    """The roles as a model remembers them: with `today` a date, and the dates' order known."""
    if not (roles.start and roles.end):
        if roles.start or roles.end or roles.as_of:
            raise InputError("Dates need both --start and --end, which take the place of --time.")
        return roles
    names = [(table, roles.start), (table, roles.end), (table, roles.entry)]
    names.append((visits or table, roles.visit_time))
    if roles.date_format:
        form: str | None = dates.parse_format(roles.date_format)
    else:
        form = dates.find_order((own, name) for own, name in names if name)
    as_of = roles.as_of and dates.iso(dates.parse_day(roles.as_of, form, "--as-of"))
    if as_of and as_of > (today := dates.iso(dates.today())):
        log.warning(f"--as-of is after today, {today}. Open rows count as event-free until then.")
    unit = roles.time_unit or "days"
    return dataclasses.replace(roles, date_format=form, as_of=as_of, time_unit=unit)


def as_of_day(roles: OutcomeRoles) -> float:
    """The last day of which anything is known."""
    return dates.parse_day(roles.as_of, roles.date_format, "--as-of") if roles.as_of else np.inf


def read_calendar(table: Table, roles: OutcomeRoles) -> Calendar:
    """Each row's start, which is NaN where it is missing."""
    name = table.header.find(roles.start or "", "--start")
    origin = dates.read_days(table, name, roles.date_format)
    unknown = np.isin(origin, np.array(PLACEHOLDERS, "M8[D]").astype(int))
    # A computer's day 0 is also a real birthday, so it takes many of them.
    unknown |= (origin == 0) & ((origin == 0).sum() > 3 + len(table) / 100)
    if unknown.any():
        cause = f"{dates.iso(origin[unknown][0])} looks like a stand-in for an unknown date"
        raise table.error(unknown.argmax(), name, cause, "Correct it, or name it in --na.")
    return Calendar(origin, DAYS_IN[roles.time_unit or "days"])


def read_ends(table: Table, roles: OutcomeRoles, calendar: Calendar) -> Array:
    """Each row's last day, which is infinite if it has not ended. Needs --as-of in that case."""
    name = table.header.find(roles.end or "", "--end")
    end = np.nan_to_num(dates.read_days(table, name, roles.date_format), nan=np.inf)
    if (wrong := (end < calendar.origin) & (end <= as_of_day(roles))).any():
        at = wrong.argmax()
        remedy = "Correct it. If it stands for no end, name it in --na."
        cause = (
            f"the end, {dates.iso(end[at])}, is before the start, {dates.iso(calendar.origin[at])}"
        )
        raise table.error(at, name, cause, remedy)
    if not roles.as_of and (open_ := end > dates.today()).any():
        day = end[open_][0]
        cause = "the end is empty" if np.isinf(day) else f"{dates.iso(day)} is in the future"
        remedy = (
            "Give the date of the export in --as-of. Rows that go on past it are censored there."
        )
        raise table.error(open_.argmax(), name, cause, remedy)
    return end
