"""Find the outcome's columns in a table, and read them."""

import collections
import dataclasses
import logging
import shlex
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.options import flag
from survforest_cli.survival.calendar import (
    Calendar,
    as_of_day,
    opening_day,
    read_amounts,
    read_calendar,
    read_ends,
    read_times,
    settle_dates,
)
from survforest_cli.survival.doubts import ask_about_dates, last_contact, other_columns
from survforest_cli.survival.events import Events, missing_levels, settle_events, stated_values
from survforest_cli.survival.history import History
from survforest_cli.survival.lifetimes import NEARLY_ALL, as_lifetimes, from_visits, with_visits
from survforest_cli.survival.options import COLUMN_ROLES, OutcomeRoles
from survforest_cli.survival.outcome import Outcome

USUAL_NAMES = {"time": ("time", "duration"), "event": ("event", "status")}
OTHER_REMEDIES = {
    "time": " For dates, use --start and --end.",
    "event": " If every row ends in the event, add --no-censoring.",
}
# Blank times are a pattern if one event value has this many, and this much more than its share.
FEWEST_ALIKE, EXCESS_SHARE = 5, 0.2


class Tables(NamedTuple):
    """The user's table, the options for its outcome, and any second table of visits."""

    table: Table
    roles: OutcomeRoles = OutcomeRoles()
    visits: Table | None = None


class Known(NamedTuple):
    """What a model already knows of the event column."""

    events: Events
    settled: bool  # False if the user has named the values anew


class NoOneYet(InputError):
    """Every row starts after --as-of."""


def locate(header: Header, roles: OutcomeRoles) -> OutcomeRoles:
    """The roles with each column named as in this table, and time and event found if not given."""
    unnamed = [] if roles.start or roles.end else [r for r in USUAL_NAMES if not getattr(roles, r)]
    if roles.no_censoring:
        unnamed = [role for role in unnamed if role != "event"]
    found = {role: _usual_column(header, role) for role in unnamed}
    for role in COLUMN_ROLES:
        if (name := getattr(roles, role)) and role != "visit_time":  # which may be in --visits
            found[role] = header.find(name, flag(role))
    if repeated := [name for name, n in collections.Counter(found.values()).items() if n > 1]:
        raise InputError(f"Column {quoted(repeated[0])} cannot have two roles in the outcome.")
    return dataclasses.replace(roles, **found)  # type: ignore[arg-type]


def _usual_column(header: Header, role: str) -> str:
    fitting = [name for name in header.names if name.casefold() in USUAL_NAMES[role]]
    if len(fitting) == 1:
        return fitting[0]
    cause = "More than one column" if fitting else "No column"
    raise InputError(
        f"{cause} of {header.source} is named {' or '.join(USUAL_NAMES[role])}.\n"
        f"Choose the {role} column with {flag(role)}, from {listing(fitting or header.names, 30)}."
        + OTHER_REMEDIES[role]
    )


def read_history(
    data: Tables,
    known: Known | None = None,
    answered: Collection[str] = (),
    log: logging.Logger = log,
) -> History:
    """The lifetimes of a table. Their roles have every column, date and event value spelled out.

    Unless a model has made the reading `known`, a doubtful one is a question. None is asked about
    the `answered` columns.
    """
    table, visits, roles = data.table, data.visits, locate(data.table.header, data.roles)
    if roles.visit_time:
        hint = "--visit-time" if visits else "--visit-time; for a second table, add --visits"
        clock = (visits or table).header.find(roles.visit_time, hint)
        roles = dataclasses.replace(roles, visit_time=clock)
    roles = settle_dates(roles, table, visits)
    if roles.as_of and roles.as_of[:10] > (today := dates.iso(dates.today())):
        log.warning(f"--as-of is after today, {today}. Open rows count as event-free until then.")
    rows = _read_rows(table, roles, known, log)
    history = (
        from_visits(rows) if roles.visit_time and not visits else as_lifetimes(rows, ask=not known)
    )
    if history.calendar and not known:
        ask_about_dates(history, bool(data.roles.time_unit), answered)
    history = _within_window(history)
    return with_visits(history, visits.with_na(table.header.na)) if visits else history


def _within_window(history: History) -> History:
    """With follow-up that begins at --observed-from, and ends at --censor-at."""
    roles = history.roles
    if history.calendar and roles.observed_from:
        # An end on that very day is in the table, so the watch begins just before it.
        opening = history.calendar.times(opening_day(roles)) - history.calendar.grain
        seen = history.outcome.time > opening + history.calendar.grain / 2
        if not seen.any():
            raise InputError(f"No one is at risk after --observed-from {roles.observed_from}.")
        if early := int((~seen).sum()):
            history.log.warning(
                f"Left out {counted(early, 'row')} that ended before --observed-from."
            )
        outcome = history.outcome.entering(np.maximum(history.outcome.start, opening.round(10)))
        history = dataclasses.replace(history, outcome=outcome).take(np.flatnonzero(seen))
    if roles.censor_at is not None:
        history = history.take(np.flatnonzero(history.outcome.start < roles.censor_at))
        if len(history.outcome) == 0:
            raise InputError(f"No one is at risk before --censor-at {roles.censor_at:g}.")
        history = dataclasses.replace(history, outcome=history.outcome.until(roles.censor_at))
    return history


def _read_rows(
    table: Table, roles: OutcomeRoles, known: Known | None, log: logging.Logger
) -> History:
    """A history in which every row is a lifetime, unless it is incomplete or yet to start."""
    calendar, watched = None, np.full(len(table), np.inf)  # by row: the time up to --as-of
    if roles.time:
        time = read_amounts(table, roles.time, "time", required=False)
    else:
        calendar = read_calendar(table, roles)
        time, watched = _read_durations(table, roles, calendar)
    entry = read_times(table, roles.entry, roles, calendar) if roles.entry else None
    if calendar and roles.as_of:
        so_far = calendar.times(as_of_day(roles))
        if (later := so_far < 0 if entry is None else so_far <= entry).all():
            raise NoOneYet(f"Every row of {table.header.source} starts after {roles.as_of}.")
        if later.any():
            log.info(f"Left out {counted(int(later.sum()), 'row')} that start after {roles.as_of}.")
            return _read_rows(table.take(np.flatnonzero(~later)), roles, known, log)
    if (incomplete := _incomplete(table, roles, time, watched, entry)).any():
        count = counted(int(incomplete.sum()), "row")
        log.warning(f"Left out {count} of {table.header.source} with no time or event.")
        return _read_rows(table.take(np.flatnonzero(~incomplete)), roles, known, log)
    if known and known.settled:
        events = known.events
    else:
        roles, events = settle_events(table, roles, known and known.events)
    status = _status(table, roles, events, time)
    weight = read_amounts(table, roles.weights, "weight") if roles.weights else np.ones(len(table))
    if table.stands_for is not None:
        weight = weight * table.stands_for
    if not weight.any():
        raise InputError(f"{table.header.source}: every weight is zero.")
    subject = _read_subjects(table, roles.id) if roles.id else np.arange(len(table))
    outcome = Outcome(time, status, weight, subject, None if entry is None else entry.clip(0))
    return History(roles, events, table, outcome.until(watched), calendar, log=log)


def _read_durations(table: Table, roles: OutcomeRoles, calendar: Calendar) -> tuple[Array, Array]:
    """By row: the time to its end, which may be infinite, and the time for which it was watched.

    A time that would be negative is NaN, as a missing one is.
    """
    end, last = read_ends(table, roles, calendar), np.full(len(table), as_of_day(roles))
    going = end >= dates.today() + 1  # it is empty, or a stand-in such as 9999-12-31
    if roles.last_seen:
        seen = np.where(going, read_ends(table, roles, calendar, "last_seen"), np.inf)
        last = np.minimum(last, seen)
    if (unplaced := going & np.isinf(last)).any():
        if not (roles.last_seen and roles.drop_incomplete):
            raise _open_row_error(table, roles, int(unplaced.argmax()), end[unplaced][0])
        end[unplaced] = np.nan
    end[np.where(going, np.minimum(end, last), end) < calendar.origin] = np.nan
    return calendar.times(end), calendar.times(last)


def _open_row_error(table: Table, roles: OutcomeRoles, index: int, end: float) -> InputError:
    cause = "the end is empty" if np.isinf(end) else f"{dates.iso(end)} is in the future"
    remedy = "Give the date of the export in --as-of. Rows that go on past it are censored there."
    if roles.last_seen:
        cause += f", and {quoted(roles.last_seen)} is empty"
        remedy = f"Fill it in, or add --drop-incomplete. Or else: {remedy}"
    elif name := last_contact(table, roles, other_columns(table, roles, ())):
        remedy = f"If {quoted(name)} says when such a row was last seen, add --last-seen "
        remedy += f"{shlex.quote(name)}. If not, give the date of the export in --as-of."
    return table.error(index, roles.end or "", cause, remedy)


def _status(table: Table, roles: OutcomeRoles, events: Events, time: Array) -> Array:
    if not roles.event:
        return np.full(len(table), EVENT, np.uint8)
    status = events.read(table, roles.event)
    if (wrong := np.isinf(time) & (status != CENSORED)).any():
        cause = "the end is empty, but the event has happened"
        raise table.error(wrong.argmax(), roles.end or "", cause, "Fill in its date.")
    return status


def _incomplete(
    table: Table, roles: OutcomeRoles, time: Array, watched: Array, entry: Array | None
) -> Array:
    """The rows with no time, event or entry. Raises unless they may be dropped without bias."""
    no_time, no_event = np.isnan(time), np.zeros(len(table), bool)
    if roles.event:
        found = cells.levels(table, roles.event)
        # A row that has not ended needs no value.
        no_event = missing_levels(found, stated_values(roles))[found.code] & ~(time > watched)
        if roles.time and no_time.any() and not no_time.all():
            _refuse_times_missing_by_event(table, roles, no_time, no_event, found)
        if no_event.sum() >= FEWEST_ALIKE and np.unique(found.code[~no_event]).size == 1:
            count = counted(int(no_event.sum()), "row")
            cause = f"the event is missing in {count}, and the rest agree"
            remedy = "If these rows are censored, fill in a value that says so, such as 0."
            raise table.error(no_event.argmax(), roles.event, cause, remedy)
    incomplete = no_time | no_event | (False if entry is None else np.isnan(entry))
    if incomplete.any() and (not roles.drop_incomplete or incomplete.all()):
        at, count = incomplete.argmax(), counted(int(incomplete.sum()), "row")
        noun, name = "entry time", roles.entry
        if no_time[at] or no_event[at]:
            noun, name = (
                ("time", roles.time or roles.start) if no_time[at] else ("event", roles.event)
            )
        cause = f"the {noun} is missing; in all, {count} without a time or an event"
        remedy = "Fill them in, or add --drop-incomplete."
        raise table.error(at, name or "", cause, remedy + cells.IF_NOT_DATA * bool(at == 0))
    return incomplete


def _refuse_times_missing_by_event(
    table: Table, roles: OutcomeRoles, no_time: Array, no_event: Array, events: cells.Levels
) -> None:
    """Times that are blank for one value of the event are not missing by chance."""
    for at, level in enumerate(events.names):
        rows = (events.code == at) & ~no_event
        blank = (no_time & rows).sum()
        usual = no_time[~rows].sum() / max((~rows).sum(), 1)
        if blank < max(FEWEST_ALIKE, (usual + EXCESS_SHARE) * rows.sum()):
            continue
        cause = (
            f"the time is missing in {blank:,} of the {rows.sum():,} rows "
            f"where {quoted(roles.event)} is {quoted(level)}"
        )
        remedy = "Every row needs one: for a censored row, the time it was last seen. "
        if elsewhere := _filled_just_where(table, roles, no_time):
            remedy += f"It seems to be in {quoted(elsewhere)}; merge the two. "
        remedy += "Dropping these rows would bias every risk."
        raise table.error((no_time & rows).argmax(), roles.time or "", cause, remedy)


def _filled_just_where(table: Table, roles: OutcomeRoles, blank: Array) -> str | None:
    """The column that is filled in the blank rows, and is most often empty in the others."""
    best = None
    fewest = NEARLY_ALL * (~blank).sum()
    for name in other_columns(table, roles, ()):
        kind = table.column(name).type
        if cells.is_text(kind) or cells.is_numeric(kind):
            filled = np.asarray(cells.without_missing(cells.as_text(table, name), ()).is_valid())
            if filled[blank].mean() > NEARLY_ALL and filled[~blank].sum() < fewest:
                best, fewest = name, filled[~blank].sum()
    return best


def _read_subjects(table: Table, name: str) -> Array:
    found = cells.levels(table, name)
    if "" in found.names:
        index = (found.code == found.names.index("")).argmax()
        raise table.error(index, name, "the ID is missing", "Fill it in, or delete the row.")
    return found.code.astype(np.int64)
