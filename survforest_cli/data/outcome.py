"""Find and read the outcome: times, events, entry times, weights and subjects."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from survforest_cli.data import cells
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.table import Header, Table
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.kernels.types import CENSORED, EVENT, RIVAL, Array
from survforest_cli.options import flag

USUAL_NAMES = {"time": ("time", "duration"), "event": ("event", "status")}


@dataclasses.dataclass(frozen=True)
class Outcome:
    time: Array
    status: Array  # CENSORED, EVENT or RIVAL
    weight: Array
    subject: Array  # numbered from 0
    entry: Array | None = None

    def __len__(self) -> int:
        return self.time.size

    def take(self, rows: Any) -> "Outcome":
        entry = None if self.entry is None else self.entry[rows]
        return Outcome(
            self.time[rows], self.status[rows], self.weight[rows], self.subject[rows], entry
        )

    @property
    def subjects(self) -> int:
        return int(np.count_nonzero(np.bincount(self.subject)))

    @property
    def start_stop(self) -> bool:
        """Whether subjects are followed over several rows."""
        return self.entry is not None and self.subjects < len(self)


def locate(header: Header, roles: OutcomeRoles) -> OutcomeRoles:
    """The roles with each column named as in this table."""
    found = {role: _usual_column(header, role) for role in USUAL_NAMES if not getattr(roles, role)}
    for role in ("time", "event", "id", "entry", "weights"):
        if name := getattr(roles, role):
            found[role] = header.find(name, flag(role))
    if repeated := [name for name, n in collections.Counter(found.values()).items() if n > 1]:
        raise InputError(f"Column {quoted(repeated[0])} cannot have two roles in the outcome.")
    return dataclasses.replace(roles, **found)  # type: ignore[arg-type]


def role_columns(roles: OutcomeRoles) -> list[str]:
    return [
        name for name in (roles.time, roles.event, roles.id, roles.entry, roles.weights) if name
    ]


def _usual_column(header: Header, role: str) -> str:
    fitting = [name for name in header.names if name.casefold() in USUAL_NAMES[role]]
    if len(fitting) == 1:
        return fitting[0]
    cause = "More than one column" if fitting else "No column"
    raise InputError(
        f"{cause} of {header.source} is named {' or '.join(USUAL_NAMES[role])}.\n"
        f"Choose the {role} column with {flag(role)}, from {listing(fitting or header.names, 30)}."
    )


def read_outcome(table: Table, roles: OutcomeRoles) -> tuple[Outcome, OutcomeRoles]:
    """Also returns the roles with the meaning of every event value spelled out."""
    assert roles.time and roles.event
    time = read_amounts(table, roles.time, "time")
    status, roles = _read_status(table, roles.event, roles)
    weight = read_amounts(table, roles.weights, "weight") if roles.weights else np.ones(len(table))
    if not weight.any():
        raise InputError(f"{table.header.source}: every weight is zero.")
    subject = _read_subjects(table, roles.id) if roles.id else np.arange(len(table))
    entry = read_amounts(table, roles.entry, "entry time") if roles.entry else None
    outcome = Outcome(time, status, weight, subject, entry)
    if roles.entry:
        _check_spans(table, roles.entry, outcome)
    return outcome, roles


def read_amounts(table: Table, name: str, noun: str, required: bool = True) -> Array:
    """Numbers that cannot be negative."""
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
        raise table.error(index, name, f"the {noun} is {cause}", "Correct or delete the row.")
    return values + 0.0  # which also turns -0 into 0


def _key(value: str) -> str:
    """One spelling for 1, 1.0, TRUE and yes."""
    key = cells.spelling(value)
    return str(int(cells.TRUTH[key])) if key in cells.TRUTH else key


def _keys(values: Iterable[str]) -> set[str]:
    return set(map(_key, values))


def _read_status(table: Table, name: str, roles: OutcomeRoles) -> tuple[Array, OutcomeRoles]:
    found = cells.levels(table, name)
    keys = [_key(level) for level in found.names]
    stated = _keys((*roles.event_value, *roles.competing, *roles.censor_value))
    if missing := [at for at, k in enumerate(keys) if k in cells.MISSING_WORDS - stated - {"none"}]:
        index = np.isin(found.code, missing).argmax()
        raise table.error(index, name, "the event is missing", "Correct or delete the row.")
    roles = _explained(table, name, found, roles)
    meanings = {CENSORED: roles.censor_value, EVENT: roles.event_value, RIVAL: roles.competing}
    codes = {key: code for code, values in meanings.items() for key in _keys(values)}
    if len(codes) < sum(len(_keys(values)) for values in meanings.values()):
        raise InputError("--event-value, --competing and --censor-value must not share a value.")
    for at, key in enumerate(keys):
        if key not in codes:
            known = listing(value for values in meanings.values() for value in values)
            cause = f"{quoted(found.names[at])} is not one of the event values {known}"
            remedy = "Correct it, or name it in --event-value, --competing or --censor-value."
            raise table.error((found.code == at).argmax(), name, cause, remedy)
    return np.array([codes[key] for key in keys], np.uint8)[found.code], roles


def _explained(table: Table, name: str, found: cells.Levels, roles: OutcomeRoles) -> OutcomeRoles:
    """Fill in which values are events and which are censoring, where only one reading exists."""
    if roles.event_value and roles.censor_value:
        return roles
    counts = np.bincount(found.code)
    tally = sorted(zip(found.names, counts.tolist(), strict=True))
    shown = ", ".join(f"{quoted(level)} ({count:,})" for level, count in tally[:10])
    about = f"{table.header.source}: column {quoted(name)} has the values {shown}"
    about += ", ..." if len(tally) > 10 else "."
    if counts[found.code[-1]] == 1 and len(table) > 20:
        about += f"\nIf row {table.rows[-1]} is a totals row, delete it."
    present = _keys(found.names)
    if not roles.event_value:
        if not present <= {"0", "1"} or roles.competing or roles.censor_value:
            raise InputError(f"{about}\nSay which mean that the event happened with --event-value.")
        if name.casefold().startswith(("cens", "cnsr")):
            log.warning(f"1 in {quoted(name)} is taken as the event. If not, use --event-value 0.")
        return dataclasses.replace(roles, event_value=("1",), censor_value=("0",))
    if absent := [v for v in (*roles.event_value, *roles.competing) if _key(v) not in present]:
        raise InputError(f"{about}\nThere are no events with the value {listing(absent)}.")
    left = present - _keys((*roles.event_value, *roles.competing))
    if len(left) > 1:
        raise InputError(
            f"{about}\nOf {listing(sorted(left))}, say which compete with the event "
            "(--competing) and which are censoring (--censor-value)."
        )
    return dataclasses.replace(roles, censor_value=tuple(left))


def _read_subjects(table: Table, name: str) -> Array:
    found = cells.levels(table, name)
    if "" in found.names:
        index = (found.code == found.names.index("")).argmax()
        raise table.error(index, name, "the ID is missing", "Fill it in, or delete the row.")
    return found.code.astype(np.int64)


def _check_spans(table: Table, name: str, outcome: Outcome) -> None:
    assert outcome.entry is not None
    if (empty := outcome.entry >= outcome.time).any():
        index = empty.argmax()
        cause = f"entry ({outcome.entry[index]:g}) is not before time ({outcome.time[index]:g})"
        raise table.error(index, name, cause, "A row covers (entry, time]. Correct or delete it.")
    order = np.lexsort((outcome.entry, outcome.subject))
    earlier, later = order[:-1], order[1:]
    same = outcome.subject[earlier] == outcome.subject[later]
    for wrong, cause in (
        (outcome.entry[later] < outcome.time[earlier], "overlaps its span in"),
        (outcome.status[earlier] != CENSORED, "comes after its event in"),
    ):
        if (wrong := wrong & same).any():
            at = wrong.argmax()
            cause = f"this span of the subject {cause} row {table.rows[earlier[at]]}"
            remedy = "A subject's spans must follow one another, and end at its first event."
            raise table.error(later[at], name, cause, remedy)
