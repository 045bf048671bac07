"""How risk depends on a feature (Jaeger et al. 2019, section 7.1).

Partial dependence gives every row each value of the feature in turn. Variable dependence leaves
the rows as they are, and groups them by their own values.
"""

import itertools
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError
from survforest_cli.explain.grids import FeatureGrid, feature_positions, new_grid
from survforest_cli.explain.options import DependenceOptions
from survforest_cli.features.cohort import Inputs, sample_rows
from survforest_cli.features.values import read_values
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import usual_table
from survforest_cli.predict.monitoring import report_surprises
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs
from survforest_cli.survival.calendar import read_amounts
from survforest_cli.survival.forecast import DECIMALS
from survforest_cli.survival.reading import Tables
from survforest_cli.survival.summaries import as_if_steady

STATISTICS = ("mean", "p25", "p50", "p75")
CROSSED_NUMBERS = 10  # points for the second feature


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
    positions = feature_positions(model, options.feature, "--feature")
    crossed = feature_positions(model, [options.by] if options.by else [], "--by")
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
    second = [new_grid(model, at, table, values[at], points) for at in crossed]
    results = []
    for at in dict.fromkeys(positions):
        grids = [new_grid(model, at, table, values[at], options.points, options.values), *second]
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
