"""Further columns for a large category, through which its levels can interact in trees.

One score cannot say that a city has its own trend. So a category also gets a column of slopes for
each other column on which its levels clearly differ, and labels that let a tree pick out a level.
Whole numbers that behave as codes, such as a store's number, are treated as a category too.
"""

import functools
from collections.abc import Iterator

import numpy as np

from survforest_cli.features import level_scores
from survforest_cli.features.encoding import (
    LABEL,
    MOST_DUMMIES,
    SCORE,
    SLOPE,
    Column,
    Encoding,
    encoding_of,
    level_column,
)
from survforest_cli.features.level_scores import CLEAR, Levels, Scores
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import Array
from survforest_cli.survival.time_grid import Residuals

TIME = -1  # in place of a column, for a level's timing
MOST_PARTNERS, MOST_SLOPES = 50, 6  # columns that are tried for one category, and that are kept
STEADYING = 20.0  # events' worth of belief that a range of a column has no effect
# Each label lists the commonest levels in a random order, so that trees group them in many ways.
LABELS, MOST_LABELLED, FEWEST_ROWS = 3, 254, 4
FEWEST_TO_SEEK_CODES = 500  # rows; a wide table with fewer has many counts, and no codes


class LevelScorer:
    """The training rows, from which each level's numbers are found."""

    def __init__(self, encoding: Encoding, values: Array, residuals: Residuals) -> None:
        self.encoding, self.values, self.residuals = encoding, values, residuals
        self.plain = np.flatnonzero(encoding.kind < SCORE)

    def with_interactions(self, may_be_code: Array) -> Encoding:
        """The encoding with further columns. `may_be_code` is by feature."""
        groups, start = [], self.encoding.column_start
        for at, feature in enumerate(self.encoding.features):
            group = [self.encoding.column(own) for own in range(start[at], start[at + 1])]
            if may_be_code[at] and feature.kind == "number":
                group += self._score_if_code(at)
            if group and group[-1].kind == SCORE:
                group += self._interactions(at, group[-1].edges)
            groups.append(group)
        return encoding_of(self.encoding.features, groups)

    def hold_out(self, training: Array, values: Array, x: Array, subject: Array) -> None:
        """In the codes `x` of some training subjects' rows, use numbers that have not seen them.

        `training` is the subject of each of the scorer's own rows.
        """
        for at in np.flatnonzero(np.isin(self.encoding.kind, (SCORE, SLOPE))).tolist():
            column, source = self.encoding.column(at), self.encoding.bins.source[at]
            levels = Levels.of(self.values[source], column.edges, training)
            wanted = Levels.of(values[source], column.edges, subject)
            codes = self._scores(levels, column.kind, int(column.detail)).codes
            x[:, at] = codes[wanted.level, 1 + wanted.fold]

    def _scores(self, levels: Levels, kind: int, detail: int) -> Scores:
        if kind == SCORE:
            return level_scores.excess(levels, *self.residuals.weighted(detail))
        observed = self.residuals.weighted(0)[0]
        if detail == TIME:
            return level_scores.timing(levels, observed, self.residuals.expected[0])
        return level_scores.slopes(levels, observed, self._expected, self._columns[detail])

    def _score_if_code(self, at: int) -> list[Column]:
        values, feature = self.values[at], self.encoding.features[at]
        first = values[:FEWEST_TO_SEEK_CODES]  # which spare most columns a full pass
        if first.size < FEWEST_TO_SEEK_CODES or (first % 1 > 0).any() or feature.high > 2**51:
            return []
        codes = np.unique(values[~np.isnan(values)])
        if (codes % 1).any() or not MOST_DUMMIES < codes.size <= values.size / 2:
            return []
        # The gaps between the codes are bins too, so that an unseen one is not taken for another.
        edges = np.r_[0, np.union1d(codes - 0.5, codes + 0.5)]
        levels = Levels.of(values, edges)
        if not level_scores.have_no_order(levels, *self.residuals.weighted(0)):
            return []
        return [level_column(feature, SCORE, edges, self._scores(levels, SCORE, 0).codes[:-1, 0])]

    def _interactions(self, at: int, edges: Array) -> Iterator[Column]:
        feature, levels = self.encoding.features[at], Levels.of(self.values[at], edges)
        others = [k for k in self._partners if self.encoding.bins.source[self.plain[k]] != at]
        found = {partner: self._scores(levels, SLOPE, partner) for partner in (TIME, *others)}
        clear = sorted((k for k in found if found[k].evidence > CLEAR), key=lambda k: -found[k][1])
        for partner in clear[:MOST_SLOPES]:
            yield level_column(feature, SLOPE, edges, found[partner].codes[:-1, 0], partner)
        sizes = np.bincount(levels.level, minlength=levels.size)[:-1]
        common = np.argsort(-sizes, kind="stable")[:MOST_LABELLED]
        common = common[sizes[common] >= FEWEST_ROWS]
        if common.size and (clear or self._scores(levels, SCORE, 0).evidence > CLEAR):
            for number in range(LABELS):
                shuffled = common[np.argsort(mix((common + (number << 32)).astype("u8")))]
                codes = np.full(edges.size, -127)
                codes[shuffled] = np.linspace(-126, 127, common.size).round()
                yield level_column(feature, LABEL, edges, codes, unseen=-127)

    @functools.cached_property
    def _columns(self) -> Array:
        """(columns, rows): the codes that owe nothing to the outcome."""
        return np.ascontiguousarray(self.encoding.codes(self.values).T[self.plain])

    @functools.cached_property
    def _partners(self) -> list[int]:
        """Those columns, or in a wide table the ones that bear most on the outcome."""
        residual = np.subtract(*self.residuals.weighted(0))
        strength = np.array([abs(column @ residual) for column in self._columns])
        return sorted(np.argsort(-strength, kind="stable")[:MOST_PARTNERS].tolist())

    @functools.cached_property
    def _expected(self) -> Array:
        """By row, allowing for each partner's own effect, which would drown a level's slopes."""
        observed, expected = self.residuals.weighted(0)
        for partner in 2 * self._partners:  # twice round, since they may be correlated
            band = (self._columns[partner] >> 4).astype(np.intp) + 8
            events, usual = (np.bincount(band, own) + STEADYING for own in (observed, expected))
            expected = expected * (events / usual)[band]
        return expected
