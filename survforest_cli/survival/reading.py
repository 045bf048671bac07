"""Find the outcome's columns in a table, and read them."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.options import flag
from survforest_cli.survival.calendar import (
    as_of_day,
    read_calendar,
    read_ends,
    settle_dates,
)
from survforest_cli.survival.events import Events, missing_levels, settle_events, stated_values
from survforest_cli.survival.history import History, read_amounts, read_times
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


def read_history(data: Tables, known: Events | None = None, settled: bool = False) -> History:
    """The lifetimes of a table. Their roles have every column, date and event value spelled out.

    A row does not count if it is incomplete, starts after --as-of, or only repeats an outcome.
    For new data, the model's events are `known`. If they are `settled`, no value is given anew.
    """
    table = data.table
    roles = locate(data.table.header, data.roles)
    visits = data.visits
    if roles.visit_time:
        hint = "--visit-time" if visits else "--visit-time; for a second table, add --visits"
        clock = (visits or table).header.find(roles.visit_time, hint)
        roles = dataclasses.replace(roles, visit_time=clock)
    rows = _read_rows(table, settle_dates(roles, table, visits), known, settled)
    history = from_visits(rows) if roles.visit_time and not visits else as_lifetimes(rows)
    if roles.censor_at is not None:
        history = history.take(np.flatnonzero(history.outcome.start < roles.censor_at))
        if len(history.outcome) == 0:
            raise InputError(f"No one is at risk before --censor-at {roles.censor_at:g}.")
        history = dataclasses.replace(history, outcome=history.outcome.until(roles.censor_at))
    return with_visits(history, visits.with_na(table.header.na)) if visits else history


def _read_rows(
    table: Table, roles: OutcomeRoles, meanings: Events | None, settled: bool
) -> History:
    """A history in which every row that counts is a lifetime of its own."""
    calendar = None
    known = np.full(len(table), np.inf)
    if roles.time:
        time = read_amounts(table, roles.time, "time", required=False)
    else:
        calendar = read_calendar(table, roles)
        known = calendar.times(as_of_day(roles))
        time = calendar.times(read_ends(table, roles, calendar))
    entry = read_times(table, roles.entry, roles, calendar) if roles.entry else None
    if (later := known < 0 if entry is None else known <= entry).any():
        if later.all():
            raise NoOneYet(f"Every row of {table.header.source} starts after {roles.as_of}.")
        log.info(f"Left out {counted(int(later.sum()), 'row')} that start after {roles.as_of}.")
        return _read_rows(table.take(np.flatnonzero(~later)), roles, meanings, settled)
    events = _read_events(table, roles, time)
    no_time = np.isnan(time)
    no_event = missing_levels(events, stated_values(roles))[events.code] & ~(time > known)
    if (incomplete := no_time | no_event).any():
        _check_incomplete(table, roles, no_time, no_event, events)
        return _read_rows(table.take(np.flatnonzero(~incomplete)), roles, meanings, settled)
    if not (meanings and settled):
        roles, meanings = settle_events(table, roles, meanings)
    status = _status(table, roles, meanings, time)
    weight = read_amounts(table, roles.weights, "weight") if roles.weights else np.ones(len(table))
    if not weight.any():
        raise InputError(f"{table.header.source}: every weight is zero.")
    if entry is not None and (absent := np.isnan(entry)).any():
        cause = "the entry time is missing"
        raise table.error(absent.argmax(), roles.entry or "", cause, "Correct the table.")
    subject = _read_subjects(table, roles.id) if roles.id else np.arange(len(table))
    outcome = Outcome(time, status, weight, subject, None if entry is None else entry.clip(0))
    return History(roles, meanings, table, outcome.until(known), calendar)


def _read_events(table: Table, roles: OutcomeRoles, time: Array) -> cells.Levels:
    """The event column. With no such column, every end is an event."""
    if roles.event:
        return cells.levels(table, roles.event)
    named = [name for name in table.header.names if name.casefold() in USUAL_NAMES["event"]]
    if named and time.max() < np.inf and not (roles.as_of or roles.no_censoring):
        raise InputError(
            f"{table.header.source}: every row has an end, so each would be an event.\n"
            f"If {quoted(named[0])} says which are, name it in --event. If all are, add --as-of."
        )
    return cells.Levels(["1"], np.zeros(len(table), int))


def _status(table: Table, roles: OutcomeRoles, events: Events, time: Array) -> Array:
    if not roles.event:
        return np.full(len(table), EVENT, np.uint8)
    status = events.read(table, roles.event)
    if (wrong := np.isinf(time) & (status != CENSORED)).any():
        cause = "the end is empty, but the event has happened"
        raise table.error(wrong.argmax(), roles.end or "", cause, "Fill in its date.")
    return status


def _check_incomplete(
    table: Table, roles: OutcomeRoles, no_time: Array, no_event: Array, events: cells.Levels
) -> None:
    """Refuse rows with no time or no event, unless they may be dropped without bias."""
    incomplete = no_time | no_event
    first = incomplete.argmax()
    count = int(incomplete.sum())
    if roles.time and roles.event and not no_time.all():
        _refuse_times_missing_by_event(table, roles, no_time, no_event, events)
    if no_event.sum() >= FEWEST_ALIKE and np.unique(events.code[~no_event]).size == 1:
        cause = f"the event is missing in {counted(int(no_event.sum()), 'row')}, and the rest agree"
        remedy = "If these rows are censored, fill in a value that says so, such as 0."
        raise table.error(no_event.argmax(), roles.event or "", cause, remedy)
    if not roles.drop_incomplete or incomplete.all():
        noun = "time" if no_time[first] else "event"
        name = (roles.time or roles.start) if no_time[first] else roles.event
        cause = f"the {noun} is missing; in all, {counted(count, 'row')} without a time or an event"
        raise table.error(first, name or "", cause, "Fill them in, or add --drop-incomplete.")
    log.warning(f"Left out {counted(count, 'row')} of {table.header.source} with no time or event.")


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
        if elsewhere := _filled_just_where(table, no_time):
            remedy += f"It seems to be in {quoted(elsewhere)}; merge the two. "
        remedy += "Dropping these rows would bias every risk."
        raise table.error((no_time & rows).argmax(), roles.time or "", cause, remedy)


def _filled_just_where(table: Table, blank: Array) -> str | None:
    """The column that is filled in the blank rows, and is most often empty in the others."""
    best = None
    fewest = NEARLY_ALL * (~blank).sum()
    for name in table.header.names[:1000]:  # only for a hint, so a wide table is cut short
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
