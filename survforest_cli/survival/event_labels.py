"""An event column with value labels, as in Stata and SPSS, whose values go by code or by label."""

import dataclasses

from survforest_cli.errors import log, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Header
from survforest_cli.survival.event_values import CENSORING_NAME
from survforest_cli.survival.options import OutcomeRoles

VALUE_ROLES = ("event_value", "competing", "censor_value")


def by_label(header: Header, roles: OutcomeRoles) -> OutcomeRoles:
    """The roles with labels in place of codes, since the column is read as its labels."""
    if not (labels := _labels(header, roles)):
        return roles
    if not any(getattr(roles, role) for role in VALUE_ROLES):
        return _by_default(labels, roles)
    own = set(map(cells.spelling, labels.values()))
    names = {code: label for code, label in labels.items() if code not in own}
    spelled = {
        role: [names.get(cells.spelling(value), value) for value in getattr(roles, role)]
        for role in VALUE_ROLES
    }
    return _with_values(roles, spelled)


def with_codes(header: Header, roles: OutcomeRoles) -> OutcomeRoles:
    """The roles with each label's code too, so that a model can read a CSV export of the codes."""
    labels = _labels(header, roles)
    if not labels or cells.says_yes_or_no(labels.values()):  # there, 1 would always mean yes
        return roles
    spelled = {}
    for role in VALUE_ROLES:
        own = set(map(cells.spelling, values := getattr(roles, role)))
        spelled[role] = [*values, *(c for c, text in labels.items() if cells.spelling(text) in own)]
    return _with_values(roles, spelled)


def _labels(header: Header, roles: OutcomeRoles) -> dict[str, str]:
    labels = header.labels.get(roles.event or "", {})
    return {cells.spelling(str(code)): label for code, label in labels.items()}


def _by_default(labels: dict[str, str], roles: OutcomeRoles) -> OutcomeRoles:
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


def _with_values(roles: OutcomeRoles, values: dict[str, list[str]]) -> OutcomeRoles:
    distinct = {role: tuple(dict.fromkeys(own)) for role, own in values.items()}
    return dataclasses.replace(roles, **distinct)  # type: ignore[arg-type]
