"""The terms of a Cox model: its splines, and the hazard ratios that a reader wants from them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.features.encoding import DUMMY, FLAG, MISSING, NUMBER, Encoding
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.kernels.types import Array
from survforest_cli.survival.splines import curved_terms, place_knots


class Spline(NamedTuple):
    """The curve of one numeric column. Its terms come after all of the encoding's columns."""

    column: int
    knots: list[float]
    compared: list[float]  # the two values, usually quartiles, whose hazard ratio is reported

    @property
    def size(self) -> int:
        """The number of terms that it adds."""
        return len(self.knots) - 2

    def terms(self, values: Array) -> Array:
        """(values, size)"""
        return curved_terms(values, np.array(self.knots)).T


class Contrast(NamedTuple):
    """Two rows that differ in one feature, and so have a hazard ratio."""

    feature: str
    comparison: str
    reference: str | None  # the level or value that is compared with
    terms: Array  # the terms in which the rows differ
    change: Array  # and by how much


def choose_splines(encoding: Encoding, values: Array, knots: int) -> list[Spline]:
    """One for each number with enough distinct values. `values` is (features, rows)."""
    splines = []
    for column in np.flatnonzero(encoding.kind == NUMBER).tolist():
        own = values[encoding.bins.source[column]]
        present = own[~np.isnan(own)]
        if (placed := place_knots(present, knots)).size:
            quartiles = np.quantile(present, [0.25, 0.75], method="nearest")
            compared = quartiles if np.ptp(quartiles) else placed[[0, -1]]
            splines.append(Spline(column, placed.tolist(), compared.tolist()))
    return splines


def with_splines(linear: Array, splines: Sequence[Spline]) -> Array:
    """The (rows, columns) of `Encoding.linear`, followed by each spline's terms."""
    curved = [spline.terms(linear[:, spline.column]) for spline in splines]
    return np.hstack([linear, *curved]) if curved else linear


def spline_places(columns: int, splines: Sequence[Spline]) -> Iterator[tuple[Spline, Array]]:
    """Each spline with the places of its terms, the straight one first."""
    for spline in splines:
        yield spline, np.r_[spline.column, columns : columns + spline.size]
        columns += spline.size


def term_names(encoding: Encoding, splines: Sequence[Spline]) -> list[str]:
    """Curved terms are marked as in R's rms: age, age', age''."""
    names = list(encoding.column_names())
    return names + [names[s.column] + "'" * (at + 1) for s in splines for at in range(s.size)]


def contrasts(encoding: Encoding, splines: Sequence[Spline]) -> Iterator[Contrast]:
    """Each level against the commonest, a line per unit, and a curve between its quartiles."""
    curved = {s.column: (s, places) for s, places in spline_places(encoding.columns, splines)}
    for at, feature in enumerate(encoding.features):
        columns = np.arange(*encoding.column_start[at : at + 2])
        dummies = columns[encoding.kind[columns] == DUMMY]
        for level in in_natural_order(feature.levels[1:]) if dummies.size else ():
            levels, reference = encoding.detail[dummies], feature.levels[0] or "(missing)"
            change = 1.0 * (levels == feature.levels.index(level)) - (levels == 0)
            words = f"{level or '(missing)'} vs {reference}"
            yield Contrast(feature.name, words, reference, dummies, change)
        for column in np.setdiff1d(columns, dummies).tolist():
            if column in curved:
                spline, places = curved[column]
                low, high = spline.compared
                change = np.r_[high - low, np.diff(spline.terms(np.array([low, high])), axis=0)[0]]
                words = f"{high:.6g} vs {low:.6g}, on a curve"
                yield Contrast(feature.name, words, f"{low:.6g}", places, change)
            else:
                kinds = {NUMBER: "per unit", FLAG: "yes vs no", MISSING: "missing vs median"}
                words = kinds.get(int(encoding.kind[column]), "per unit of level score")
                yield Contrast(feature.name, words, None, np.array([column]), np.ones(1))
