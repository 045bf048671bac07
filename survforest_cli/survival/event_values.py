"""Read the event column: which values mean the event, a competing event, or censoring."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from survforest_cli.errors import InputError, listing, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, COMPETING, EVENT, Array
from survforest_cli.survival.options import OutcomeRoles

# In a column of such a name, as in CDISC's CNSR, 1 often means that there was no event.
CENSORING_NAME = re.compile(
    r"(?i)^cens|cnsr|censor|cens$|^(is|still)?[_. ]?(alive|survived|active|retained)$"
)


def missing_events(found: cells.Levels, roles: OutcomeRoles) -> Array:
    """By row, whether the event is missing. "None" may well mean that nothing happened."""
    stated = (*roles.event_value, *roles.competing, *roles.censor_value, "none")
    words = cells.MISSING_WORDS - set(map(cells.spelling, stated))
    return np.array([cells.spelling(level) in words for level in found.names], bool)[found.code]


def read_status(
    table: Table, found: cells.Levels, roles: OutcomeRoles
) -> tuple[Array, OutcomeRoles]:
    """Each row's CENSORED, EVENT or COMPETING, and the roles with every event value filled in."""
    assert roles.event
    stated = (*roles.event_value, *roles.competing, *roles.censor_value)
    keys = _keys([*found.names, *stated], cells.is_boolean(found.names))
    if not (roles.event_value and roles.censor_value):
        roles = _completed(table, found, roles, keys)
    meanings = {CENSORED: roles.censor_value, EVENT: roles.event_value, COMPETING: roles.competing}
    pairs = {(keys.get(v, v), status) for status, values in meanings.items() for v in values}
    status_of = dict(pairs)
    if len(status_of) < len(pairs):
        raise InputError("--event-value, --competing and --censor-value must not share a value.")
    for at, level in enumerate(found.names):
        if keys[level] not in status_of:
            known = listing(value for values in meanings.values() for value in values)
            cause = f"{quoted(level)} is not one of the event values {known}"
            remedy = "Correct it, or name it in --event-value, --competing or --censor-value."
            raise table.error((found.code == at).argmax(), roles.event or "", cause, remedy)
    return np.array([status_of[keys[level]] for level in found.names], np.uint8)[found.code], roles


def _keys(values: Iterable[str], boolean: bool) -> dict[str, str]:
    """One spelling for 1 and 1.0; and in a yes/no column, for TRUE and yes as well."""
    spellings = {value: cells.spelling(value) for value in values}
    truth = {word: str(int(number)) for word, number in cells.TRUTH.items() if boolean}
    return {value: truth.get(word, word) for value, word in spellings.items()}


def _completed(
    table: Table, found: cells.Levels, roles: OutcomeRoles, keys: dict[str, str]
) -> OutcomeRoles:
    """Fill in which values are events and which are censoring, where only one reading exists."""
    name = roles.event or ""
    counts = np.bincount(found.code)
    tally = sorted(zip(found.names, counts.tolist(), strict=True))
    shown = ", ".join(f"{quoted(level)} ({count:,})" for level, count in tally[:10])
    about = f"{table.header.source}: column {quoted(name)} has the values {shown}"
    about += ", ..." if len(tally) > 10 else "."
    if counts[found.code[-1]] == 1 and len(table) > 20:
        about += f"\nIf row {table.rows[-1]} is a totals row, delete it."
    present = {keys[level] for level in found.names}
    if not roles.event_value:
        if not present <= {"0", "1"} or roles.competing or roles.censor_value:
            raise InputError(f"{about}\nSay which mean that the event happened with --event-value.")
        if CENSORING_NAME.search(name):
            raise InputError(
                f"{about}\nBy its name, 1 could mean censored. If it does, add --event-value 0. "
                "If 1 is the event, add --event-value 1."
            )
        return dataclasses.replace(roles, event_value=("1",), censor_value=("0",))
    failures = (*roles.event_value, *roles.competing)
    if absent := [value for value in failures if keys[value] not in present]:
        raise InputError(f"{about}\nThere are no events with the value {listing(absent)}.")
    left = present - {keys[value] for value in failures}
    if len(left) > 1:
        raise InputError(
            f"{about}\nOf {listing(sorted(left))}, say which compete with the event "
            "(--competing) and which are censoring (--censor-value)."
        )
    return dataclasses.replace(roles, censor_value=tuple(left))
