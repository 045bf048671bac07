"""Columns that would give the outcome away, and make a model look better than it is."""

import re

import numpy as np

from survforest_cli.data import cells
from survforest_cli.data.features import Feature
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.table import Table
from survforest_cli.errors import InputError, log, quoted
from survforest_cli.kernels.types import CENSORED, Array

ENOUGH_TO_JUDGE = 20  # with fewer rows, a real feature can look like an identifier
ROW_NAME = re.compile(r"\(unnamed \d+\)|unnamed: \d+|\.\.\.\d+|__index_level_\d+__|rownames?", re.I)
ID_NAME = re.compile(
    r"(?i:(.*[_. ])?id|(p|pat|patient|subj|u?subj|subject)id|row|index)|.*[a-z]I[Dd]"
)
SUBJECT_NAME = re.compile(r"(?i)(p|pat|patient|subj|subject|person|customer|user)?[_. ]?id")
ENTRY_NAME = re.compile(r"(?i)(t|time)?[_. ]?(start|entry)[_. ]?(time)?")
COPY = "a copy of the outcome"


def reason_in_name(table: Table, name: str) -> str | None:
    if ROW_NAME.fullmatch(name):
        return "row names or no name"
    if name.casefold() in ("cens", "censor", "censored", "censoring", "cnsr", "is_censored"):
        return "part of the outcome"
    if SUBJECT_NAME.fullmatch(name):
        if len(cells.levels(table, name).names) < len(table):
            log.warning(
                f"Column {quoted(name)} repeats. If its rows belong to the same subjects, "
                "name it in --id, or out-of-bag accuracy will be too high."
            )
        return "an identifier"
    return None


def reason_in_values(feature: Feature, values: Array, outcome: Outcome) -> str | None:
    """For a column of numbers with none missing."""
    name = feature.name
    if ENTRY_NAME.fullmatch(name) and outcome.entry is None and (values < outcome.time).all():
        advice = f"Column {quoted(name)} looks like entry times. Name it in --entry if it is"
        if outcome.subjects < len(outcome):
            raise InputError(f"{advice},\nor else in --exclude or --features.")
        log.warning(f"{advice}.")
    if values.size >= ENOUGH_TO_JUDGE and _is_row_number(feature, values, outcome.time):
        return "a row number or identifier"
    return None


def _is_row_number(feature: Feature, values: Array, time: Array) -> bool:
    """Such a column tells the outcome when the file was sorted by it."""
    span = feature.high - feature.low
    if span < values.size - 1 or span % 1 or (values % 1).any():
        return False
    steps = np.diff(time[np.argsort(values)])
    follows_time = bool((steps >= 0).all() or (steps <= 0).all())
    suspect = span == values.size - 1 or follows_time or ID_NAME.fullmatch(feature.name)
    return bool(suspect) and np.unique(values).size == values.size


def copies_of_outcome(values: Array, outcome: Outcome) -> dict[int, str]:
    """The reason for each row of `values` that only restates the time or the event."""
    if len(outcome) < ENOUGH_TO_JUDGE:
        return {}
    restated = (outcome.time, outcome.status, outcome.status != CENSORED)
    return {at: COPY for other in restated for at in _multiples(values, other.astype(float))}


def _multiples(values: Array, other: Array) -> list[int]:
    """The rows of `values` that are on one line with `other`, apart from rounding."""
    low, high = other.argmin(), other.argmax()
    if other[low] == other[high]:
        return []
    start, rise = values[:, [low]], values[:, [high]] - values[:, [low]]
    share = (other - other[low]) / (other[high] - other[low])
    found = np.flatnonzero(rise)
    # Nearly every column fails on its first cells, which spares a pass over the rest.
    for part in (slice(16), slice(None)):
        error = values[found, part] - start[found] - rise[found] * share[part]
        found = found[(abs(error) <= abs(rise[found]) / 200).all(1)]
    return found.tolist()
