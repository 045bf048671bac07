"""Recognise the columns that only label the rows, by their names and their values."""

import re

import numpy as np

from survforest_cli.features.leaks.finding import ENOUGH_TO_JUDGE
from survforest_cli.features.values import Feature
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array

ROW_NAME = re.compile(r"\(unnamed \d+\)|unnamed: \d+|\.\.\.\d+|__index_level_\d+__|rownames?", re.I)
ID_NAME = re.compile(
    r"(?i:(.*[_. ])?id|(p|pat|patient|subj|u?subj|subject)id|row|index)|.*[a-z]I[Dd]"
)
SUBJECT_NAME = re.compile(r"(?i)(p|pat|patient|subj|subject|person|customer|user)?[_. ]?id")
CENSORING_NAMES = {"cens", "censor", "censored", "censoring", "cnsr", "is_censored"}
FEW_VALUES = 12  # up to this many, a column can be a set of levels, and cannot be an identifier
# The reasons for leaving out a column that might yet name the subjects.
IDENTIFIERS = NAMED_ID, FREE_TEXT, EXCLUDED = (
    "an identifier",
    "an identifier or free text",
    "excluded",
)


def reason_in_name(table: Table, name: str) -> str | None:
    """Why a column's name rules it out, if it does. An ID must also have many values."""
    if ROW_NAME.fullmatch(name):
        return "row names or no name"
    if SUBJECT_NAME.fullmatch(name) and cells.is_plain(table.column(name).type):
        enough = min(FEW_VALUES, len(table) / 2)
        return NAMED_ID if len(cells.levels(table, name).names) > enough else None
    if name.casefold() in CENSORING_NAMES:
        return "part of the outcome"
    return None


def is_row_number(feature: Feature, values: Array, time: Array) -> bool:
    """Whether whole numbers only count or label the rows. In a sorted file they tell the time."""
    if feature.kind != "number" or feature.missing or values.size < ENOUGH_TO_JUDGE:
        return False
    span = feature.high - feature.low
    if span < values.size - 1 or span % 1 or (values % 1).any():
        return False
    steps = np.diff(time[np.argsort(values)])
    follows_time = (steps >= 0).all() or (steps <= 0).all()
    suspect = span == values.size - 1 or follows_time or ID_NAME.fullmatch(feature.name)
    return bool(suspect) and np.unique(values).size == values.size
