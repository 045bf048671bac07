"""How much a model's accuracy, or its score, changes when one feature is altered."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.brier import null_brier
from survforest_cli.features.cohort import NEW_SUBJECTS, Cohort, Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import Predictor
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.outputs import of_cause, score_and_risks
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.forecast import Forecast
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid, null_residuals

BLOCK_CELLS = 1 << 22  # totals that one task holds, for all its rows and altered features
BLOCK_ROWS = 1024
FEWEST_BLOCKS = 4  # so that even a small table is shared among threads
# For the summary, which must cost a few percent of a fit: the rows on which features are screened,
# and the (features, rows) that are then shuffled. Each row of a wide table costs far more.
SCREENED_ROWS, SHUFFLED, SHUFFLED_IF_WIDE, WIDE = 2000, (12, 128), (6, 40), 1000
MOST_NAMED = 5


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
    blocks = _blocks(subject, len(encoding.reported) * predictor.row_cells)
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


def leaned_on(model: Model, cohort: Cohort, codes: Array, workers: Workers) -> dict[str, float]:
    """The few features that a model leans on most, with their shares. `codes` are the cohort's.

    A share is the part of the score's variance that shuffling the feature undoes, which is Sobol's
    total index. Unlike the loss of accuracy, that is steady on a few rows.
    """
    features, sources = model.encoding.reported, model.encoding.reported_source
    most, size = SHUFFLED if sources.size <= WIDE else SHUFFLED_IF_WIDE
    rows = cohort.some_subjects(SCREENED_ROWS)
    tried = _likeliest(model, cohort.outcome.take(rows), codes[rows])[:most]
    rows = rows[:: 1 + rows.size // size]
    x = model.inputs(cohort.values[:, rows], codes[rows]).x
    copies = np.tile(x, (1 + tried.size, 1, 1))
    for copy, feature in zip(copies[1:], tried, strict=True):
        own = np.flatnonzero(sources == feature)
        copy[:, own] = np.roll(x[:, own], rows.size // 2, 0)
    # Out of bag where it can be, or a row's own leaf would give credit to every feature.
    subject = NEW_SUBJECTS if model.training.why_none_held_out else cohort.by_content[1][rows]
    inputs = Inputs(copies.reshape(-1, x.shape[1]), np.tile(subject, len(copies)))
    scores = score_and_risks(model, inputs, np.empty(0), workers).reshape(len(copies), -1)
    scores = scores[:, ~np.isnan(scores[0])]
    moved = np.square(scores[1:] - scores[0]).sum(1) / 2
    if not moved.any():
        return {}
    # An interaction counts for each of its features, so the parts may pass the whole.
    shares = (moved / max(moved.sum(), scores.shape[1] * scores[0].var())).round(2)
    first = np.argsort(-shares, kind="stable")[:MOST_NAMED]
    return {features[tried[at]]: float(shares[at]) for at in first if shares[at]}


def _likeliest(model: Model, outcome: Outcome, codes: Array) -> Array:
    """The features, by how well a column or its square follows the martingale residuals."""
    features, sources = model.encoding.reported, model.encoding.reported_source
    residuals = null_residuals(model.grid, model.grid.place(outcome))
    excess = (residuals.observed - residuals.expected)[0].astype(np.float32)
    x, strength = codes[:, : sources.size].astype(np.float32), np.zeros(len(features))
    for _ in range(2):
        x -= x.mean(0)
        square = np.square(x)
        np.maximum.at(strength, sources, np.square(excess @ x) / square.sum(0).clip(1))
        x = square
    return np.argsort(-strength, kind="stable")
