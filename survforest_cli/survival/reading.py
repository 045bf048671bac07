"""Find the outcome's columns in a table, and read them."""

import collections
import dataclasses

import numpy as np

from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import Array
from survforest_cli.options import flag
from survforest_cli.survival.event_values import missing_events, read_status
from survforest_cli.survival.lifetimes import NEARLY_ALL, as_lifetimes
from survforest_cli.survival.options import COLUMN_ROLES, OutcomeRoles
from survforest_cli.survival.outcome import Outcome

USUAL_NAMES = {"time": ("time", "duration"), "event": ("event", "status")}
# Blank times are a pattern if one event value has this many, and this much more than its share.
FEWEST_ALIKE, EXCESS_SHARE = 5, 0.2


def locate(header: Header, roles: OutcomeRoles) -> OutcomeRoles:
    """The roles with each column named as in this table, and time and event found if not given."""
    found = {role: _usual_column(header, role) for role in USUAL_NAMES if not getattr(roles, role)}
    for role in COLUMN_ROLES:
        if name := getattr(roles, role):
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
    )


def read_outcome(table: Table, roles: OutcomeRoles) -> tuple[Table, Outcome, OutcomeRoles]:
    """The rows that count, their outcome, and the roles with every event value spelled out.

    A row does not count if it is incomplete, or only repeats its subject's outcome.
    """
    assert roles.time and roles.event
    time, events = read_amounts(table, roles.time, "time", False), cells.levels(table, roles.event)
    no_time, no_event = np.isnan(time), missing_events(events, roles)
    if (incomplete := no_time | no_event).any():
        _check_incomplete(table, roles, no_time, no_event, events)
        return read_outcome(table.take(np.flatnonzero(~incomplete)), roles)
    status, roles = read_status(table, events, roles)
    weight = read_amounts(table, roles.weights, "weight") if roles.weights else np.ones(len(table))
    if not weight.any():
        raise InputError(f"{table.header.source}: every weight is zero.")
    subject = _read_subjects(table, roles.id) if roles.id else np.arange(len(table))
    entry = read_amounts(table, roles.entry, "entry time") if roles.entry else None
    visit = read_amounts(table, roles.visit_time, "visit time") if roles.visit_time else None
    outcome = Outcome(time, status, weight, subject, entry)
    return *as_lifetimes(table, outcome, roles, visit), roles


def _check_incomplete(
    table: Table, roles: OutcomeRoles, no_time: Array, no_event: Array, events: cells.Levels
) -> None:
    """Refuse rows with no time or no event, unless they may be dropped without bias."""
    incomplete = no_time | no_event
    first, count = incomplete.argmax(), int(incomplete.sum())
    noun, name = ("time", roles.time or "") if no_time[first] else ("event", roles.event or "")
    for at, level in enumerate(events.names):
        rows = (events.code == at) & ~no_event
        blank = (no_time & rows).sum()
        usual = no_time[~rows].sum() / max((~rows).sum(), 1)
        if blank >= max(FEWEST_ALIKE, (usual + EXCESS_SHARE) * rows.sum()) and not no_time.all():
            cause = (
                f"the time is missing in {blank:,} of the {rows.sum():,} rows "
                f"where {quoted(roles.event)} is {quoted(level)}"
            )
            elsewhere = _filled_just_where(table, no_time)
            remedy = "Every row needs one: for a censored row, the time it was last seen. "
            remedy += f"It seems to be in {quoted(elsewhere)}; merge the two. " if elsewhere else ""
            remedy += "Dropping these rows would bias every risk."
            raise table.error((no_time & rows).argmax(), roles.time or "", cause, remedy)
    if no_event.sum() >= FEWEST_ALIKE and np.unique(events.code[~no_event]).size == 1:
        cause = f"the event is missing in {counted(int(no_event.sum()), 'row')}, and the rest agree"
        remedy = "If these rows are censored, fill in a value that says so, such as 0."
        raise table.error(no_event.argmax(), roles.event or "", cause, remedy)
    if not roles.drop_incomplete or incomplete.all():
        cause = f"the {noun} is missing; in all, {counted(count, 'row')} without a time or an event"
        raise table.error(first, name, cause, "Fill them in, or add --drop-incomplete.")
    log.warning(f"Left out {counted(count, 'row')} of {table.header.source} with no time or event.")


def _filled_just_where(table: Table, blank: Array) -> str | None:
    """The column that is filled in the blank rows, and is most often empty in the others."""
    best, fewest = None, NEARLY_ALL * (~blank).sum()
    for name in table.header.names[:1000]:  # only for a hint, so a wide table is cut short
        kind = table.column(name).type
        if cells.is_text(kind) or cells.is_numeric(kind):
            filled = np.asarray(cells.without_missing(cells.as_text(table, name), ()).is_valid())
            if filled[blank].mean() > NEARLY_ALL and filled[~blank].sum() < fewest:
                best, fewest = name, filled[~blank].sum()
    return best


def read_amounts(table: Table, name: str, noun: str, required: bool = True) -> Array:
    """Read numbers that cannot be negative. If they are not required, NaN is a missing one."""
    parsed = cells.parse_numbers(table, name)
    if parsed.strays.size and cells.holds_dates(table, name):
        remedy = f"Give the {noun} as a number, such as days since the start of follow-up."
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


def _read_subjects(table: Table, name: str) -> Array:
    found = cells.levels(table, name)
    if "" in found.names:
        index = (found.code == found.names.index("")).argmax()
        raise table.error(index, name, "the ID is missing", "Fill it in, or delete the row.")
    return found.code.astype(np.int64)
