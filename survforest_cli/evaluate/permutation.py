"""How much of a model's accuracy is lost when one feature is altered."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.brier import null_brier
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import Predictor
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.outputs import of_cause
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.forecast import Forecast
from survforest_cli.survival.time_grid import TimeGrid

BLOCK_CELLS = 1 << 22  # totals that one task holds, for all its rows and altered features
BLOCK_ROWS = 1024
FEWEST_BLOCKS = 4  # so that even a small table is shared among threads


class Experiment(NamedTuple):
    """What every task shares. Rows are in order of subject."""

    predictor: Predictor
    cause: int
    grid: TimeGrid
    times: Array
    inputs: Inputs
    altered: Array  # like the inputs' columns, with every one altered
    subject: Array
    case: Array  # (rows, horizons)
    weight: Array  # (rows, horizons): makes the sum of squared errors a scaled Brier score


def lost_accuracy(
    model: Model,
    inputs: Inputs,
    weights: StratifiedWeights,
    alter: Callable[[Array], Array],
    times: Array,
    workers: Workers,
) -> tuple[Array, Array]:
    """By feature: the fall in the scaled Brier score, and its standard error over subjects."""
    grid, encoding = model.grid, model.encoding
    _, first_seen, which = np.unique(
        weights.outcome.subject, return_index=True, return_inverse=True
    )
    order = np.argsort(first_seen[which], kind="stable")
    inputs = inputs.take(order)
    subject = first_seen[which][order]
    predictor = model.fitted.predictor(grid.steps_for(times), workers)
    scoring = (own[order] for own in _scoring_weights(weights, times))
    experiment = Experiment(
        predictor, model.cause, grid, times, inputs, alter(inputs.x), subject, *scoring
    )
    blocks = _blocks(subject, len(encoding.features) * predictor.row_cells)
    parts = workers.map(_extra_loss, experiment, blocks, "Altering features")
    with contextlib.closing(parts):
        total, squares = functools.reduce(np.add, parts)
    count = first_seen.size
    return total, np.sqrt(np.maximum(squares - total**2 / count, 0) * count / max(count - 1, 1))


def _scoring_weights(weights: StratifiedWeights, times: Array) -> tuple[Array, Array]:
    statuses = list(map(weights.known_at, times))
    reference = sum(null_brier(known) for known in statuses if known.informative)
    if not reference:
        raise InputError("No horizon has both cases and controls. Choose others with --at.")
    weight = np.column_stack([known.weight * known.informative for known in statuses])
    return np.column_stack([known.case for known in statuses]), weight / reference


def _blocks(subject: Array, cells_per_row: int) -> list[slice]:
    """The rows of each task. No subject is divided between two."""
    size = max(min(BLOCK_CELLS // cells_per_row, BLOCK_ROWS, subject.size // FEWEST_BLOCKS), 1)
    starts = np.unique(np.searchsorted(subject, subject[::size])).tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], subject.size], strict=True)]


def _extra_loss(experiment: Experiment, rows: slice) -> Array:
    """(2, features): the sum over subjects of the added loss, and that of its square."""
    inputs = experiment.inputs.take(rows)
    other = experiment.altered[rows]
    forecast = Forecast(experiment.grid, experiment.predictor.altered(inputs, other))
    risk = of_cause(forecast.curves(experiment.times).risk, experiment.cause)
    loss = np.square(experiment.case[rows] - risk.reshape(-1, len(other), experiment.times.size))
    extra = np.nan_to_num(experiment.weight[rows] * (loss[1:] - loss[0])).sum(-1).T
    by_subject = np.add.reduceat(extra, np.unique(experiment.subject[rows], return_index=True)[1])
    return np.array([by_subject.sum(0), np.square(by_subject).sum(0)])
