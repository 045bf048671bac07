"""How risk depends on a feature (Jaeger et al. 2019, section 7.1).

Partial dependence gives every row each value of the feature in turn. Variable dependence leaves
the rows as they are, and groups them by their own values.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.explain.options import DependenceOptions
from survforest_cli.features.cohort import Inputs, sample_rows
from survforest_cli.features.level_order import in_order
from survforest_cli.features.values import Feature, read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import usual_table
from survforest_cli.predict.monitoring import report_surprises
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs, label
from survforest_cli.survival.calendar import read_amounts
from survforest_cli.survival.forecast import DECIMALS
from survforest_cli.survival.reading import Tables
from survforest_cli.survival.summaries import as_if_steady

STATISTICS = ("mean", "p25", "p50", "p75")
CROSSED_NUMBERS = 10  # points for the second feature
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


class Dependence(NamedTuple):
    """One feature's result. A cell is a point of the grid, crossed with a point of `by`."""

    grids: list[FeatureGrid]  # the feature's, then any second feature's
    times: Array
    summary: Array  # (cells, statistics, times)
    individual: Array | None  # (cells, rows, times); when observed, (1, rows, times)
    own_values: Array  # (grids, rows)
    rows: Array  # their positions in the table
    observed: bool


class Population(NamedTuple):
    """The rows that every task predicts for."""

    outputs: Outputs
    x: Array
    weight: Array | None
    keeps_rows: bool
    so_far: Array | None  # any time that a landmark model answers for; the real one is a feature


class Cell(NamedTuple):
    """One task: some encoded columns, and the values that every row is given in them."""

    columns: Array
    values: Array


def dependence(
    model: Model, data: Tables, options: DependenceOptions, workers: Workers
) -> list[Dependence]:
    """One result for each feature that is asked for."""
    if not options.feature:
        raise InputError("Name at least one feature with --feature.")
    positions = _feature_positions(model, options.feature, "--feature")
    crossed = _feature_positions(model, [options.by] if options.by else [], "--by")
    if set(crossed) & set(positions):
        raise InputError("--by must name another feature than --feature does.")
    outputs = Outputs(model.about(options.cause), PredictOptions(at=options.at), workers)
    table = usual_table(model, data)
    table = table.take(sample_rows(len(table), options.rows, np.random.default_rng(options.seed)))
    values, surprises = read_values(table, model.encoding.features)
    report_surprises(model, table, surprises)
    weights = model.roles.weights and table.header.lookup(model.roles.weights)
    weight = read_amounts(table, weights, "weight") if weights else None
    so_far = np.full(len(table), model.landmarking.earliest) if model.landmarking else None
    population = Population(outputs, model.inputs(values).x, weight, options.ice, so_far)
    points = min(options.points, CROSSED_NUMBERS)
    second = [_new_grid(model, at, table, values[at], points) for at in crossed]
    results = []
    for at in dict.fromkeys(positions):
        grids = [_new_grid(model, at, table, values[at], options.points, options.values), *second]
        own = values[[grid.position for grid in grids]]
        if options.observed:
            summary, individual = _observed(population, grids, own)
        else:
            summary, individual = _partial(population, grids, model, workers)
        found = outputs.horizons.times, summary, individual, own, table.positions
        results.append(Dependence(grids, *found, options.observed))
    return results


def _partial(
    population: Population, grids: list[FeatureGrid], model: Model, workers: Workers
) -> tuple[Array, Array | None]:
    cells = np.array(list(itertools.product(*(grid.values for grid in grids))))
    if population.keeps_rows:
        count = len(cells) * len(population.x) * len(population.outputs.names)
        limits.check(count, limits.RESULT_ROWS, "rows of output", "Lower --rows or --points.")
    features, plan = model.encoding.features, model.landmarking
    held = {grid.feature.name: own for grid, own in zip(grids, cells.T, strict=True)}
    if plan:  # a value could not be held while its mean went on as it was
        held = as_if_steady(plan.series, plan.unit, held) | held
    values = np.array([held.get(own.name, np.full(len(cells), np.nan)) for own in features])
    is_held = np.array([feature.name in held for feature in features])
    columns = np.flatnonzero(is_held[model.encoding.bins.source])
    tasks = [Cell(columns, own) for own in model.inputs(values).x[:, columns]]
    parts = list(workers.map(_predict_cell, population, tasks, "Varying"))
    individual = np.array([risk for _, risk in parts]) if population.keeps_rows else None
    return np.array([summary for summary, _ in parts]), individual


def _predict_cell(population: Population, cell: Cell) -> tuple[Array, Array | None]:
    x = population.x.copy()
    x[:, cell.columns] = cell.values
    risk = population.outputs.predict(Inputs(x), population.so_far).values
    return _summarise(risk, population.weight), risk if population.keeps_rows else None


def _observed(
    population: Population, grids: list[FeatureGrid], own: Array
) -> tuple[Array, Array | None]:
    """Each row counts toward the cell that is nearest to its own values."""
    risk = population.outputs.predict(Inputs(population.x), population.so_far).values
    weight = population.weight
    nearest = np.array([grid.nearest(values) for grid, values in zip(grids, own, strict=True)])
    summary = []
    for cell in np.ndindex(*(grid.values.size for grid in grids)):
        rows = np.equal(nearest.T, cell).all(1)
        summary.append(_summarise(risk[rows], None if weight is None else weight[rows]))
    return np.array(summary), risk[None]


def _summarise(risk: Array, weight: Array | None) -> Array:
    if len(risk) == 0 or (weight is not None and not weight.any()):
        return np.full((len(STATISTICS), risk.shape[1]), np.nan)
    shares = [0.25, 0.5, 0.75]
    if weight is None:
        quartiles = np.quantile(risk, shares, axis=0)
    else:
        quartiles = np.quantile(risk, shares, axis=0, weights=weight, method="inverted_cdf")
    return np.vstack([np.average(risk, axis=0, weights=weight), quartiles]).round(DECIMALS)


def _feature_positions(model: Model, names: Sequence[str], purpose: str) -> list[int]:
    """Where these features are among the model's. `purpose` is for the error."""
    known = {feature.name: at for at, feature in enumerate(model.encoding.features)}
    plan = model.landmarking
    for series in plan.series if plan else ():
        # A kind of event has no value, so its count on a middling scale stands for it.
        if plan and (counts := [name for name in series.means(plan.unit) if name in known]):
            known.setdefault(series.name, known[counts[len(counts) // 2]])
    return [known[name] for name in Header("The model", (*known,)).find_all(names, purpose)]


def _new_grid(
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
