"""The values at which a feature is held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.level_order import in_order
from survforest_cli.features.values import Feature
from survforest_cli.io import cells
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.predict.outputs import label

BULK = (0.05, 0.95)  # the quantiles between which there is enough data to trust a curve


class FeatureGrid(NamedTuple):
    """The values of one feature at which risk is worked out."""

    feature: Feature
    position: int  # among the model's features
    values: Array
    labels: list[str]  # in the user's own units and levels

    def nearest(self, values: Array) -> Array:
        """Each value's point, or -1 if it is missing or beyond the grid."""
        order = np.argsort(self.values)
        points = self.values[order]
        found = order[np.searchsorted((points[1:] + points[:-1]) / 2, values)]
        if self.feature.kind != "number":
            return np.where(self.values[found] == values, found, -1)
        reach = np.diff(points).max(initial=0) / 2 or np.inf
        return np.where(abs(values - self.values[found]) <= reach, found, -1)


def feature_positions(model: Model, names: Sequence[str], purpose: str) -> list[int]:
    """Where these features are among the model's. `purpose` is for the error."""
    known = {feature.name: at for at, feature in enumerate(model.encoding.features)}
    plan = model.landmarking
    for series in plan.series if plan else ():
        # A kind of event has no value, so its count on a middling scale stands for it.
        if plan and (counts := [name for name in series.means(plan.unit) if name in known]):
            known.setdefault(series.name, known[counts[len(counts) // 2]])
    return [known[name] for name in Header("The model", (*known,)).find_all(names, purpose)]


def new_grid(
    model: Model, position: int, table: Table, values: Array, points: int, typed: Sequence[str] = ()
) -> FeatureGrid:
    """The grid that was `typed`, or one of so many `points` from the feature's own `values`."""
    feature, present = model.encoding.features[position], values[~np.isnan(values)]
    limits.check(len(typed), limits.GRID_POINTS, "grid points")
    if typed:
        grid = np.array([_parse(feature, text) for text in typed])
        return FeatureGrid(feature, position, grid, list(typed))
    if feature.kind == "category":
        if len(feature.levels) > points:
            log.info(f"Showing the {points} commonest levels of {quoted(feature.name)}.")
        name = table.header.find(feature.name, "a feature")
        levels = in_order(feature.levels[:points], table, name)
        grid = np.array([feature.position(level) for level in levels], float)
        return FeatureGrid(feature, position, grid, [level or "(missing)" for level in levels])
    if feature.kind == "boolean":
        column = cells.as_text(table, table.header.find(feature.name, "a feature"))
        rows = [np.flatnonzero(values == truth) for truth in (0, 1)]
        labels = [column[int(r[0])].as_py() if r.size else str(n) for n, r in enumerate(rows)]
        return FeatureGrid(feature, position, np.array([0.0, 1.0]), labels)
    if present.size == 0:
        raise InputError(f"{quoted(feature.name)} is empty here. Give a grid with --values.")
    grid = _number_grid(present, points)
    return FeatureGrid(feature, position, grid, [*map(label, grid)])


def _number_grid(present: Array, points: int) -> Array:
    """The bulk's own values if they are few, or else evenly spaced round numbers."""
    low, high = np.quantile(present, BULK, method="nearest")
    distinct = np.unique(present)
    inside = distinct[(low <= distinct) & (distinct <= high)]
    if inside.size == 1:  # nearly constant, so its few other values are the interesting ones
        inside, (low, high) = distinct, distinct[[0, -1]]
    if inside.size <= points:
        return inside
    digits = 1 - int(np.floor(np.log10((high - low) / points)))
    if not (inside % 1).any():
        digits = min(digits, 0)
    return np.unique(np.linspace(low, high, points).round(digits).clip(low, high)) + 0.0


def _parse(feature: Feature, text: str) -> float:
    if feature.kind == "category":
        value, expected = feature.position(text), f"one of {listing(feature.levels)}"
    else:
        value, expected = cells.TRUTH.get(text.casefold(), np.nan), "a number"
        if feature.kind == "number" or np.isnan(value):
            try:
                value = float(text)
            except ValueError:
                value = np.nan
    if not np.isfinite(value):
        raise InputError(f"--values: {quoted(feature.name)} takes {expected}, not {quoted(text)}.")
    if not feature.low <= value <= feature.high:
        log.warning(f"{text} is outside the training range of {quoted(feature.name)}.")
    return value
