"""A model's features, and how to read them from any table.

Features are read into `values`, a float64 matrix of (features, rows). A category is the index
of its level, and NaN is a missing value or an unseen level.
"""

import collections
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from survforest_cli.data import cells
from survforest_cli.data.table import Header, Table
from survforest_cli.errors import InputError, listing
from survforest_cli.kernels.types import Array

Surprises = collections.Counter[tuple[str, str]]  # by kind and feature


@dataclasses.dataclass(frozen=True)
class Feature:
    name: str
    kind: str  # number, boolean or category
    missing: int
    low: float = 0.0
    high: float = 1.0
    levels: tuple[str, ...] = ()  # most frequent first; the empty one is "missing"

    @functools.cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        spellings = [cells.spelling(level) for level in self.levels]
        repeats = collections.Counter(spellings)
        loose = {key: at for at, key in enumerate(spellings) if repeats[key] == 1}
        return {level: at for at, level in enumerate(self.levels)}, loose

    def position(self, level: str) -> float:
        """A level's index, in another spelling if need be; NaN if it is unseen."""
        exact, loose = self._positions
        return exact[level] if level in exact else loose.get(cells.spelling(level), np.nan)


def read_booleans(table: Table, name: str) -> Array:
    parsed = cells.parse_numbers(table, name)
    if parsed.strays.size == 0:
        return cells.checked(table, name, parsed)
    found = cells.levels(table, name)
    truth = np.array([cells.TRUTH.get(level.casefold(), np.nan) for level in found.names])
    values = np.where(np.isnan(parsed.numbers), truth[found.code], parsed.numbers)
    strays = parsed.strays[np.isnan(values[parsed.strays])]
    return cells.checked(table, name, cells.Parsed(values, strays), expected="yes, no or a number")


def feature_columns(header: Header, features: Sequence[Feature]) -> list[str]:
    absent = [feature.name for feature in features if header.lookup(feature.name) is None]
    if len(absent) > 1:
        raise InputError(
            f"{header.source} lacks these features of the model: {listing(absent)}.\n"
            f"Its columns are {listing(header.names)}."
        )
    return [header.find(feature.name, "a feature of the model") for feature in features]


def read_values(table: Table, features: Sequence[Feature]) -> tuple[Array, Surprises]:
    """Read a model's features, whose kinds never depend on the rows at hand."""
    values, surprises = np.empty((len(features), len(table))), Surprises()
    names = feature_columns(table.header, features)
    for feature, name, row in zip(features, names, values, strict=True):
        if feature.kind == "category":
            found = cells.levels(table, name)
            positions = np.array([feature.position(level) for level in found.names], float)
            absent = np.array([not level for level in found.names], bool)
            row[:] = positions[found.code]
            missing = int(absent[found.code].sum())
            odd = "unseen_levels", int((np.isnan(positions) & ~absent)[found.code].sum())
        else:
            read = read_booleans if feature.kind == "boolean" else cells.numbers
            row[:] = read(table, name)
            missing = int(np.isnan(row).sum())
            odd = "out_of_range", int(((row < feature.low) | (row > feature.high)).sum())
        for kind, count in (("filled_values", missing), odd):
            if count:
                surprises[kind, feature.name] = count
    return values, surprises
