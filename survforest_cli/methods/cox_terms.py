"""The terms of a Cox model: how each is made from a feature, and which rows to compare."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.features.encoding import DUMMY, FLAG, MISSING, NUMBER, SCORE, Encoding
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import PRESENT, Array
from survforest_cli.survival.splines import curved_terms, place_knots

KINDS = {NUMBER: "number", FLAG: "flag", MISSING: "missing", DUMMY: "level", SCORE: "level"}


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


def definitions(encoding: Encoding, splines: Sequence[Spline]) -> list[dict[str, Any]]:
    """Each term, as a reader would compute it. Curved ones are named as in R's rms: age', age''."""
    terms: list[dict[str, Any]] = []
    bins = encoding.bins
    for column, name in enumerate(encoding.column_names()):
        feature, kind = encoding.features[bins.source[column]], encoding.kind[column]
        filled = encoding.detail[column] if kind == NUMBER else bins.missing[column] / PRESENT
        term: dict[str, Any] = {"name": name, "feature": feature.name, "kind": KINDS[kind]}
        if kind in (DUMMY, SCORE):
            codes = bins.code[slice(*bins.start[column : column + 2])].tolist()
            pairs = zip(feature.levels, codes, strict=True)
            term["levels"] = {
                level: c / PRESENT for level, c in pairs if level and (c or kind == SCORE)
            }
        terms.append(term | {"if_missing": float(filled)})
    for spline in splines:
        for at, bent in enumerate(spline.terms(encoding.detail[[spline.column]])[0].tolist()):
            knots = [spline.knots[0], spline.knots[at], *spline.knots[-2:]]
            name = terms[spline.column]["name"] + "'" * (at + 1)
            curve = {"name": name, "kind": "curve", "if_missing": bent, "knots": knots}
            terms.append(terms[spline.column] | curve)
    return terms


def is_filled(feature: Feature) -> bool:
    """Whether it has blanks that hide a value. Beside a single value, a blank only means "no"."""
    values = len(feature.levels) - 1 if feature.levels else 1 + (feature.low < feature.high)
    return feature.missing > 0 and values > 1


def contrasts(encoding: Encoding, splines: Sequence[Spline]) -> Iterator[Contrast]:
    """Each level against the commonest, a line per unit, and a curve between its quartiles."""
    curved = {s.column: (s, places) for s, places in spline_places(encoding.columns, splines)}
    for at, feature in enumerate(encoding.features):
        columns = np.arange(*encoding.column_start[at : at + 2])
        dummies, filled = columns[encoding.kind[columns] == DUMMY], is_filled(feature)
        if dummies.size:
            names = np.array([level or "(missing)" for level in feature.levels])
            reference, *others = names[[bool(own) or not filled for own in feature.levels]].tolist()
            named = names[encoding.detail[dummies].astype(int)]
            for level in in_natural_order(others):
                change = 1.0 * (named == level) - (named == reference)
                yield Contrast(feature.name, f"{level} vs {reference}", reference, dummies, change)
            continue
        for column in columns[: 1 if filled else None].tolist():
            if column in curved:
                spline, places = curved[column]
                low, high = spline.compared
                change = np.r_[high - low, np.diff(spline.terms(np.array([low, high])), axis=0)[0]]
                words = f"{high:.6g} vs {low:.6g}, on a curve"
                yield Contrast(feature.name, words, f"{low:.6g}", places, change)
            else:
                kinds = {FLAG: "yes vs no", MISSING: "missing vs present"}
                words = kinds.get(int(encoding.kind[column]), "per unit")
                yield Contrast(feature.name, words, None, np.array([column]), np.ones(1))
