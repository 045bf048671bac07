"""Turn feature values into the int8 columns that trees split."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, require
from survforest_cli.features.level_scores import Levels, excess
from survforest_cli.features.values import Feature, column_parts, count_by_column
from survforest_cli.kernels.binning import BOUNDARIES, MOST_BINS, Bins, encode, normal_score_bins
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.types import PRESENT, Array, Float64, UInt8, are_offsets, within
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.hazards import translated
from survforest_cli.survival.life_table import poisson_deviance
from survforest_cli.survival.time_grid import Residuals

# What an encoded column is: a normal score, a yes/no feature, an indicator of missing values, an
# indicator of one level, a level score, one byte of an exact value, or a level's slope or label
NUMBER, FLAG, MISSING, DUMMY, SCORE, BYTE, SLOPE, LABEL = range(8)
BYTES = 8  # of a float
MOST_DUMMIES = 16  # a category with more levels gets level scores instead
MOST_EXACT_DUMMIES = 250  # the same, where the effects of other features must be fully adjusted
ROWS_AT_ONCE = 512
# Missingness gets a column of its own if it is common, or if it bears on the outcome.
FEWEST_MISSING, COMMON_SHARE, TELLING_CHI_SQUARE = 10, 0.02, 12.0


class Column(NamedTuple):
    """One encoded column: a step function from a feature's values to int8 codes."""

    kind: int
    edges: Array  # by bin: the value at which it starts
    codes: Array  # by bin
    missing: int  # the code of a missing value or an unseen level
    detail: float = 0.0  # a number's median; a dummy's level; a score's cause; a slope's partner


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How a model's features become columns. One feature may give several."""

    features: tuple[Feature, ...]
    bins: Bins
    kind: UInt8  # by column: NUMBER, FLAG and so on
    detail: Float64  # by column: as Column.detail

    @property
    def columns(self) -> int:
        """The number of encoded columns."""
        return self.kind.size

    @functools.cached_property
    def column_start(self) -> Array:
        """(features + 1): where each feature's run of columns begins."""
        return np.searchsorted(self.bins.source, np.arange(len(self.features) + 1))

    def column(self, at: int) -> Column:
        """One column by itself."""
        bins, own = self.bins, slice(*self.bins.start[at : at + 2])
        return Column(
            self.kind[at], bins.edge[own], bins.code[own], bins.missing[at], self.detail[at]
        )

    @translated
    def codes(self, values: Array) -> Array:
        """Encode values (features, rows) as int8 (rows, columns padded to whole lanes)."""
        x = np.zeros((values.shape[1], padded(self.columns)), np.int8)
        encode(self.bins, np.ascontiguousarray(values), x, np.empty(ROWS_AT_ONCE, np.int64))
        for at, columns in self._exact.values():
            x[:, columns] = np.ascontiguousarray(values[at, :, None], "<f8").view(np.int8)
        return x

    def pick(self, features: Sequence[Feature], values: Array) -> Array:
        """Its own features' values, from those of some `features`. Any other is missing."""
        by_name = {feature.name: own for feature, own in zip(features, values, strict=True)}
        missing = np.full(values.shape[1], np.nan)
        return np.array([by_name.get(feature.name, missing) for feature in self.features])

    @translated
    def exact_values(self, x: Array, name: str) -> Array:
        """An exact feature's values, from the codes; NaN if there is no such feature.

        They travel with the codes, so that whatever swaps a feature's columns swaps them too.
        """
        if name not in self._exact:
            return np.full(len(x), np.nan)
        return np.ascontiguousarray(x[:, self._exact[name][1]]).view("<f8")[:, 0]

    @functools.cached_property
    def _exact(self) -> dict[str, tuple[int, slice]]:
        """Each exact feature's position, and the columns of its bytes, which are its last."""
        ends = self.column_start[1:].tolist()
        exact = ((at, own.name) for at, own in enumerate(self.features) if own.exact)
        return {name: (at, slice(ends[at] - BYTES, ends[at])) for at, name in exact}

    @functools.cached_property
    def reported(self) -> list[str]:
        """The names that features are reported under. Those of one name are next to each other."""
        return [*dict.fromkeys(feature.reported for feature in self.features)]

    @functools.cached_property
    def reported_source(self) -> Array:
        """By column: the position of the name that it is reported under."""
        position = {name: at for at, name in enumerate(self.reported)}
        return np.array([position[own.reported] for own in self.features])[self.bins.source]

    @translated
    def linear(self, values: Array, codes: Array) -> Array:
        """(rows, columns) for regression: numbers in their own units, dummies as 0 or 1."""
        design, is_number = np.empty((len(codes), self.columns)), self.kind == NUMBER
        for rows in slices(len(codes), ROWS_AT_ONCE):  # so that the transposing stays in cache
            raw = values[self.bins.source, rows].T
            others = codes[rows, : self.columns] / PRESENT
            design[rows] = np.where(is_number, np.where(np.isnan(raw), self.detail, raw), others)
        return design

    def column_names(self) -> Iterator[str]:
        """A name for each column, such as "stage = III" or "age (missing)"."""
        for source, kind, detail in zip(self.bins.source, self.kind, self.detail, strict=True):
            feature = self.features[source]
            if kind == DUMMY:
                yield f"{feature.name} = {feature.levels[int(detail)] or '(missing)'}"
            else:
                yield feature.name + {MISSING: " (missing)", SCORE: " (level score)"}.get(kind, "")

    def check(self) -> None:
        """Raise ValueError if an encoding from a file does not fit together."""
        bins, columns, features = self.bins, self.columns, self.features
        by_column = (bins.source, bins.missing, self.kind, self.detail)
        require(columns and all(array.shape == (columns,) for array in by_column), "columns")
        require(bins.start.size == columns + 1 and are_offsets(bins.start, 1), "bins")
        require(bins.edge.shape == bins.code.shape == (bins.start[-1],), "edges")
        require(within(bins.source, 0, len(features) - 1), "sources")
        require(are_offsets(bins.source) and within(self.kind, 0, LABEL), "kinds of column")
        require(
            within(self.detail[self.kind == SLOPE], -1, (self.kind < SCORE).sum() - 1), "slopes"
        )
        require({f.kind for f in features} <= {"number", "boolean", "category"}, "kinds of feature")
        require(all(f.low <= f.high and f.missing >= 0 for f in features), "ranges")
        require(
            all((self.kind[own] == BYTE).sum() == BYTES for _, own in self._exact.values()), "bytes"
        )
        for column in np.flatnonzero(self.kind == DUMMY):
            require(0 <= self.detail[column] < len(features[bins.source[column]].levels), "levels")


def fit_encoding(
    features: Sequence[Feature],
    values: Array,
    residuals: Residuals,
    workers: Workers,
    most_dummies: int = MOST_DUMMIES,
) -> Encoding:
    """Learn the encoding from training values (features, rows).

    The outcome's residuals give level scores, and show where being missing predicts the outcome.
    """

    def columns_of(part: slice) -> list[list[Column]]:
        numbers = _bin_numbers(values[part])
        triples = zip(features[part], values[part], numbers, strict=True)
        return [list(_columns(*triple, residuals, most_dummies)) for triple in triples]

    tasks = column_parts(*values.shape)
    return encoding_of(features, [own for part in workers.each(columns_of, tasks) for own in part])


def encoding_of(features: Sequence[Feature], groups: list[list[Column]]) -> Encoding:
    """From each feature's columns."""
    columns = [column for group in groups for column in group]
    if not columns:
        raise InputError("No feature varies among these rows.")
    bins = Bins(
        np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
        np.array([column.missing for column in columns], np.int8),
        np.cumsum([0, *(column.codes.size for column in columns)]),
        np.concatenate([column.edges for column in columns], dtype=np.float64),
        np.concatenate([column.codes for column in columns]).astype(np.int8),
    )
    kinds = np.array([column.kind for column in columns], np.uint8)
    return Encoding(tuple(features), bins, kinds, np.array([c.detail for c in columns], float))


def _bin_numbers(values: Array) -> Iterator[tuple[Column, int]]:
    """Each row of `values` as a column of normal scores, and how many of them are missing."""
    ascending, missing = (
        np.sort(np.ascontiguousarray(values), axis=1),
        count_by_column(np.isnan(values)),
    )
    present, rows = values.shape[1] - missing, np.arange(len(values))
    edges, codes = np.full((rows.size, MOST_BINS), np.inf), np.zeros((rows.size, MOST_BINS), "i1")
    bins = np.empty(rows.size, np.int64)
    normal_score_bins(ascending, present, BOUNDARIES, edges, codes, bins)
    median = ascending[rows, (present - 1) // 2]
    filled = codes[rows, (edges[:, 1:] <= median[:, None]).sum(1)]
    facts = zip(bins.tolist(), filled.tolist(), median.tolist(), missing.tolist(), strict=True)
    for row, (count, code, middle, absent) in enumerate(facts):
        yield Column(NUMBER, edges[row, :count], codes[row, :count], code, middle), absent


def _columns(
    feature: Feature,
    values: Array,
    binned: tuple[Column, int],
    residuals: Residuals,
    most_dummies: int,
) -> Iterator[Column]:
    if feature.kind == "category":
        yield from _category_columns(feature, values, residuals, most_dummies)
        return
    number, missing = binned
    varies = number.codes.size > 1
    if varies and feature.kind == "boolean":
        yield Column(FLAG, np.array([0, 0.5]), np.array([0, PRESENT]), int(number.detail) * PRESENT)
    elif varies:
        yield number
    common = missing >= max(FEWEST_MISSING, values.size * COMMON_SHARE)
    if values.size > missing > 0 and (common or not varies or _tells(np.isnan(values), residuals)):
        yield Column(MISSING, np.zeros(1), np.zeros(1), PRESENT)
    yield from [Column(BYTE, np.zeros(1), np.zeros(1), 0)] * (BYTES * feature.exact)


def _tells(rows: Array, residuals: Residuals) -> bool:
    """Whether these few rows have more or fewer events than expected, by the Poisson deviance."""
    weight = residuals.weight[rows]
    observed, expected = residuals.observed[:, rows] @ weight, residuals.expected[:, rows] @ weight
    deviance = poisson_deviance(observed, expected)
    return weight.size > 2 and bool(deviance.max() > TELLING_CHI_SQUARE)


def _category_columns(
    feature: Feature, values: Array, residuals: Residuals, most_dummies: int
) -> Iterator[Column]:
    """A dummy for each level, or with many levels a level score for each cause.

    An unseen level is coded as missing values are. If training had none, it gets no dummy at all,
    or a score of 0. One dummy tells two levels apart, and there no dummy is the commoner level.
    """
    count = len(feature.levels)
    edges, every = np.arange(count) - 0.5, np.arange(count)
    if count > most_dummies:
        for cause in range(len(residuals.observed)):
            scores = excess(Levels.of(values, edges), *residuals.weighted(cause))
            yield level_column(feature, SCORE, edges, scores.codes[:-1, 0], cause)
    else:
        for at in [1] if count == 2 else range(count):
            yield level_column(feature, DUMMY, edges, PRESENT * (every == at), at)


def level_column(
    feature: Feature, kind: int, edges: Array, codes: Array, detail: int = 0, unseen: int = 0
) -> Column:
    """A code for each level. An `unseen` one is coded as missing, if that is itself a level."""
    missing = int(codes[feature.levels.index("")]) if "" in feature.levels else unseen
    return Column(kind, edges, codes, missing, detail)
