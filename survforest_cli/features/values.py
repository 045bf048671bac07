"""A model's features, and how to read them from any table.

Features are read into `values`, a float64 matrix of (features, rows). A category is the index
of its level, and NaN is a missing value or an unseen level.
"""

import collections
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from survforest_cli.errors import InputError, listing, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, slices

SURPRISE_WORDS = {
    "filled_values": "missing value{} filled",
    "unseen_levels": "unseen level{}",
    "out_of_range": "value{} outside the training range",
    "empty_results": "empty result{}",
}
SURPRISES = tuple(SURPRISE_WORDS)
CELLS_PER_TASK, CELLS_PER_SHORT_TASK, SHORT_COLUMN = 1 << 17, 1 << 23, 5000

Surprises = collections.Counter[tuple[str, str]]  # counts of SURPRISES, by kind and feature


@dataclasses.dataclass(frozen=True)
class Feature:
    """One of the user's columns, as it was in training."""

    name: str
    kind: str  # number, boolean or category
    missing: int  # how many training rows lacked it
    low: float = 0.0  # the range of its training values
    high: float = 1.0
    levels: tuple[str, ...] = ()  # most frequent first; the empty one is "missing"
    codes: dict[str, str] | None = None  # if the levels were value labels: each code's level
    origin: str | None = None  # if it is made from a subject's past: what it is reported under
    exact: bool = False  # whether its value is kept beside its code, as a clock's must be

    @property
    def reported(self) -> str:
        """The user's own column or kind of visit that it stands for."""
        return self.origin or self.name

    @functools.cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        spellings = [cells.spelling(level) for level in self.levels]
        repeats = collections.Counter(spellings)
        loose = {key: at for at, key in enumerate(spellings) if repeats[key] == 1}
        return {level: at for at, level in enumerate(self.levels)}, loose

    def position(self, level: str) -> float:
        """A level's index, in another spelling if need be; NaN if it is unseen."""
        exact, loose = self._positions
        if level in exact:
            return exact[level]
        word = cells.spelling(level)
        if word in loose:
            return loose[word]
        label = (self.codes or {}).get(word, word)
        return loose.get(cells.spelling(label), np.nan)


def by_column(surprises: Surprises, kind: str) -> dict[str, int]:
    """The counts of one kind of surprise by feature, largest first."""
    return {name: n for (other, name), n in surprises.most_common() if other == kind}


def describe_surprises(surprises: Surprises) -> list[str]:
    """A phrase for each kind, with the counts of the columns that have most."""
    findings = []
    for kind, words in SURPRISE_WORDS.items():
        if count := sum((columns := by_column(surprises, kind)).values()):
            named = [f"{quoted(name)}: {n:,}" for name, n in list(columns.items())[:3]]
            where = ", ".join(named) if len(columns) > 1 else listing(columns)
            where += f" and {len(columns) - 3:,} more" if len(columns) > 3 else ""
            findings.append(f"{count:,} {words.format('s' if count > 1 else '')} ({where})")
    return findings


def column_parts(columns: int, rows: int) -> list[slice]:
    """Divide columns among tasks. Short ones are mostly Python's work, so they get large tasks."""
    size = CELLS_PER_TASK if rows > SHORT_COLUMN else CELLS_PER_SHORT_TASK
    return slices(columns, max(size // max(rows, 1), 1))


def read_booleans(table: Table, name: str) -> Array:
    """Read a yes/no column as 1, 0 or NaN. Numbers are kept as they are."""
    if not cells.is_text(cells.plain(table, name).type):
        return cells.numbers(table, name)
    found = cells.levels(table, name)
    truth = np.array([cells.TRUTH.get(level.casefold(), np.nan) for level in found.names])
    if not np.isnan(truth).any():
        return truth[found.code]
    parsed = cells.parse_numbers(table, name)
    values = np.where(np.isnan(parsed.numbers), truth[found.code], parsed.numbers)
    strays = parsed.strays[np.isnan(values[parsed.strays])]
    return cells.checked(table, name, cells.Parsed(values, strays), expected="yes, no or a number")


def feature_columns(header: Header, features: Sequence[Feature]) -> list[str]:
    """Each feature's column in this table. Raises if any is absent."""
    found = [header.lookup(feature.name) for feature in features]
    absent = [feature.name for feature, name in zip(features, found, strict=True) if name is None]
    if len(absent) > 1:
        raise InputError(
            f"{header.source} lacks these features of the model: {listing(absent)}.\n"
            f"Its columns are {listing(header.names)}."
        )
    pairs = zip(features, found, strict=True)
    return [name or header.find(feature.name, "a feature of the model") for feature, name in pairs]


def read_values(
    table: Table, features: Sequence[Feature], jobs: int = 1
) -> tuple[Array, Surprises]:
    """Read a model's features as (features, rows), and count the values that are surprises.

    Each feature's kind comes from the model, never from the rows at hand.
    """
    values, names = np.empty((len(features), len(table))), feature_columns(table.header, features)
    workers = Workers(jobs)
    numeric = {at: names[at] for at, feature in enumerate(features) if feature.kind != "category"}
    done = cells.fill_plain_numbers(table, numeric, values)
    missing, unseen = np.zeros((2, len(features)), int)

    def fill(part: slice) -> None:
        for at in sorted(set(range(part.start, part.stop)) - done):
            feature = features[at]
            if feature.kind == "category":
                values[at], missing[at], unseen[at] = _read_category(table, names[at], feature)
            else:
                read = read_booleans if feature.kind == "boolean" else cells.numbers
                values[at] = read(table, names[at])

    workers.each(fill, column_parts(*values.shape))
    missing[list(numeric)] = count_by_column(np.isnan(values))[list(numeric)]
    counts = missing, unseen, _count_out_of_range(features, values)
    surprises = {
        (kind, features[at].name): int(own[at])
        for kind, own in zip(SURPRISES, counts, strict=False)
        for at in np.flatnonzero(own).tolist()
        if not features[at].origin
    }
    return values, Surprises(surprises)


def count_by_column(flags: Array) -> Array:
    """How many are set in each row of (columns, rows). Several times faster than a plain sum."""
    return np.bitwise_count(np.packbits(flags, axis=1)).sum(1, dtype=int)


def count_groups(group: Array, groups: int) -> Array:
    """(columns, groups): the rows in each group, from the (columns, rows) of their groups."""
    cell = group + groups * np.arange(len(group))[:, None]
    return np.bincount(cell.ravel(), None, groups * len(group)).reshape(-1, groups)


def _count_out_of_range(features: Sequence[Feature], values: Array) -> Array:
    low = np.array([feature.low for feature in features])[:, None]
    high = np.array([feature.high for feature in features])[:, None]
    return count_by_column((values < low) | (values > high))


def _read_category(table: Table, name: str, feature: Feature) -> tuple[Array, int, int]:
    """The levels' positions, and how many cells are missing and unseen."""
    found = cells.levels(table, name)
    positions = np.array([feature.position(level) for level in found.names], float)
    absent = np.array([not level for level in found.names], bool)
    unseen = np.isnan(positions) & ~absent
    return positions[found.code], int(absent[found.code].sum()), int(unseen[found.code].sum())
