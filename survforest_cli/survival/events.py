"""Decide what each value of the event column means, and read the column by that decision.

A status is 0 for censored, 1 for the event, and 2 onwards for the competing causes.
"""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.survival.options import OutcomeRoles

VALUE_ROLES = ("event_value", "competing", "censor_value")
# In a column of such a name, as in CDISC's CNSR, 1 often means that there was no event.
CENSORING_NAME = re.compile(
    r"(?i)^cens|cnsr|censor|cens$|^(is|still)?[_. ]?(alive|survived|active|retained)$"
)


@dataclasses.dataclass(frozen=True)
class Events:
    """What the values of an event column mean. With no such column, every end is the event."""

    causes: tuple[str, ...] = ("event",)  # their names, in order of status
    statuses: dict[str, int] = dataclasses.field(default_factory=dict)  # by `cells.spelling`

    def status_of(self, value: str) -> int | None:
        """None if it is not known. In a yes/no column, TRUE, yes and 1 are the same value."""
        word = cells.spelling(value)
        if word in self.statuses or not cells.is_boolean(self.statuses):
            return self.statuses.get(word)
        return {_as_digit(own): n for own, n in self.statuses.items()}.get(_as_digit(word))

    def read(self, table: Table, name: str) -> Array:
        """Each row's status. A row with no value is not known to have ended, so it is censored."""
        found = cells.levels(table, name)
        missing = missing_levels(found, list(self.statuses))
        # A model that was fitted to plain codes knows a label by its code.
        codes = {t: code for code, t in _labels(table, name).items() if self.status_of(t) is None}
        statuses = [
            CENSORED if absent else self.status_of(codes.get(level, level))
            for level, absent in zip(found.names, missing, strict=True)
        ]
        if None in statuses:
            at = statuses.index(None)
            cause = f"{quoted(found.names[at])} is not one of the event values "
            remedy = "Correct it, or name it in --event-value, --competing or --censor-value."
            raise table.error(
                (found.code == at).argmax(), name, cause + listing(self.statuses), remedy
            )
        return np.array(statuses, np.uint8)[found.code]


def _as_digit(word: str) -> str:
    return str(int(cells.TRUTH[word])) if word in cells.TRUTH else word


def stated_values(roles: OutcomeRoles) -> list[str]:
    """Every value of the event column that the options name."""
    return [value for role in VALUE_ROLES for value in getattr(roles, role)]


def missing_levels(found: cells.Levels, stated: Sequence[str]) -> Array:
    """By level, whether it says that the event is missing. "None" may mean that none happened."""
    words = cells.MISSING_WORDS - {*map(cells.spelling, stated), "none"}
    return np.array([cells.spelling(level) in words for level in found.names], bool)


def settle_events(
    table: Table, roles: OutcomeRoles, known: Events | None = None
) -> tuple[OutcomeRoles, Events]:
    """The roles with every event value spelled out, and what those values mean.

    New values for a model take the numbers of the causes that are `known` to it.
    """
    if not roles.event:
        return roles, Events()
    limits.check(1 + len(roles.competing), limits.CAUSES, "causes", "Merge the rare ones.")
    labels = _labels(table, roles.event)
    roles = _by_label(labels, roles) if labels else roles
    if not (roles.event_value and roles.censor_value):
        roles = _completed(table, roles)
    meanings = [(value, EVENT) for value in roles.event_value]
    meanings += zip(roles.competing, _competing_numbers(roles.competing, known), strict=True)
    meanings += [(value, CENSORED) for value in roles.censor_value]
    statuses = {cells.spelling(value): status for value, status in meanings}
    same = _as_digit if cells.is_boolean(statuses) else str
    pairs = {(same(cells.spelling(value)), status) for value, status in meanings}
    if len(dict(pairs)) < len(pairs):
        raise InputError("--event-value, --competing and --censor-value must not share a value.")
    # With the codes too, the model can read a CSV export. In a yes/no column 1 is always yes.
    if not cells.says_yes_or_no(labels.values()):
        words = {code: cells.spelling(label) for code, label in labels.items()}
        statuses = {c: statuses[word] for c, word in words.items() if word in statuses} | statuses
    return roles, Events(("+".join(roles.event_value), *roles.competing), statuses)


def _competing_numbers(values: Sequence[str], known: Events | None) -> Sequence[int]:
    """Each value's status. For a model, it goes by the value if that is known, or else by order."""
    in_order = range(EVENT + 1, EVENT + 1 + len(values))
    if not known:
        return in_order
    if len(known.causes) <= 2:
        return [EVENT + 1] * len(values)
    numbers = [known.status_of(value) or CENSORED for value in values]
    if all(number > EVENT for number in numbers):
        return numbers
    if len(values) != len(known.causes) - 1:
        raise InputError(
            f"The model's competing causes are {listing(known.causes[1:])}.\n"
            "Give --competing those values, or one value for each of them in that order."
        )
    return in_order


def _labels(table: Table, name: str) -> dict[str, str]:
    labels = table.header.labels.get(name, {})
    return {cells.spelling(str(code)): label for code, label in labels.items()}


def _by_label(labels: dict[str, str], roles: OutcomeRoles) -> OutcomeRoles:
    """With labels in place of codes, since a Stata or SPSS column is read as its labels."""
    if not stated_values(roles):
        return _by_usual_label(labels, roles)
    own = set(map(cells.spelling, labels.values()))
    names = {code: label for code, label in labels.items() if code not in own}
    for role in VALUE_ROLES:
        values = (names.get(cells.spelling(value), value) for value in getattr(roles, role))
        roles = dataclasses.replace(roles, **{role: tuple(dict.fromkeys(values))})  # type: ignore[arg-type]
    return roles


def _by_usual_label(labels: dict[str, str], roles: OutcomeRoles) -> OutcomeRoles:
    """Yes, or else 1, is the event, unless its label or the column's name suggests censoring."""
    if cells.says_yes_or_no(labels.values()):
        truth = {cells.TRUTH.get(label.casefold()): label for label in labels.values()}
        event, censored = truth[1], truth[0]
    elif "2" in labels:  # as in 1 for alive and 2 for dead
        return roles
    else:
        event, censored = labels.get("1", "1"), labels.get("0", "0")
    if CENSORING_NAME.search(roles.event or "") or CENSORING_NAME.search(event):
        return roles
    log.info(f"In {quoted(roles.event)}, the event is {quoted(event)}.")
    return dataclasses.replace(roles, event_value=(event,), censor_value=(censored,))


def _completed(table: Table, roles: OutcomeRoles) -> OutcomeRoles:
    """Fill in which values are events and which are censoring, where only one reading exists."""
    name = roles.event or ""
    found = cells.levels(table, name)
    filled = ~missing_levels(found, stated_values(roles))
    levels = [level for level, kept in zip(found.names, filled, strict=True) if kept]
    same = _as_digit if cells.is_boolean(levels) else str
    present = {same(cells.spelling(level)) for level in levels}
    about = _values_of(table, name, found, filled)
    if not roles.event_value:
        if not present <= {"0", "1"} or roles.competing or roles.censor_value:
            raise InputError(f"{about}\nSay which mean that the event happened with --event-value.")
        if CENSORING_NAME.search(name):
            raise InputError(
                f"{about}\nBy its name, 1 could mean censored. If it does, add --event-value 0. "
                "If 1 is the event, add --event-value 1."
            )
        return dataclasses.replace(roles, event_value=("1",), censor_value=("0",))
    failures = {v: same(cells.spelling(v)) for v in (*roles.event_value, *roles.competing)}
    if absent := [value for value, word in failures.items() if word not in present]:
        raise InputError(f"{about}\nThere are no events with the value {listing(absent)}.")
    left = present - {*failures.values()}
    if len(left) > 1:
        raise InputError(
            f"{about}\nOf {listing(sorted(left))}, say which compete with the event "
            "(--competing) and which are censoring (--censor-value)."
        )
    if not left and present == {"1"}:  # no row is censored here, but a row of new data may be
        left = {"0"}
    return dataclasses.replace(roles, censor_value=tuple(left))


def _values_of(table: Table, name: str, found: cells.Levels, filled: Array) -> str:
    """The column's values with their counts, to open a question about them."""
    counts = np.bincount(found.code)
    tally = sorted((found.names[at], int(counts[at])) for at in np.flatnonzero(filled))
    shown = ", ".join(f"{quoted(level)} ({count:,})" for level, count in tally[:10])
    about = f"{table.header.source}: column {quoted(name)} has the values {shown}"
    about += ", ..." if len(tally) > 10 else "."
    if len(table) > 20 and counts[found.code[-1]] == 1:
        about += f"\nIf row {table.rows[-1]} is a totals row, delete it."
    return about
