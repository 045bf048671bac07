"""Permutation importance: how much of a model's accuracy is lost when one feature is altered."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.brier import null_brier
from survforest_cli.explain.options import ImportanceOptions
from survforest_cli.explain.sampling import sample_rows
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import Predictor
from survforest_cli.methods.table import METHODS
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import Forecast
from survforest_cli.predict.outputs import horizons_for
from survforest_cli.predict.recognition import read_test_set
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables
from survforest_cli.survival.time_grid import TimeGrid

BLOCK_CELLS, BLOCK_ROWS, FEWEST_BLOCKS = 1 << 22, 1024, 4
DECIMALS = 9


class Importance(NamedTuple):
    """The features from the most important down."""

    features: list[str]
    importance: Array  # the fall in the scaled Brier score
    se: Array  # its standard error over subjects
    kind: str
    sample: str


class Experiment(NamedTuple):
    """What every task shares. Rows are in order of subject."""

    predictor: Predictor
    encoding: Encoding
    grid: TimeGrid
    times: Array
    inputs: Inputs
    altered: Array  # like the inputs' columns, with every one altered
    subject: Array
    case: Array  # (rows, horizons)
    weight: Array  # (rows, horizons): makes the sum of squared errors a scaled Brier score


def rank_features(
    model: Model, data: Tables, options: ImportanceOptions, workers: Workers
) -> Importance:
    """On new data, or out of bag on the training data."""
    if options.kind == "negation" and not METHODS[model.asked.method].has_coefficients:
        raise InputError(
            f"--kind negation reverses coefficients, and --method {model.asked.method} has "
            "none. Use --kind permutation."
        )
    grid, encoding, rng = model.grid, model.encoding, np.random.default_rng(options.seed)
    times = horizons_for(grid, options.at).times
    test_set = read_test_set(model, data, workers, options.new_data)
    outcome = test_set.cohort.outcome
    # Ordering by content makes the result the same for any order of the file's rows.
    chosen = np.argsort(test_set.cohort.hashes)[sample_rows(len(outcome), options.rows, rng)]
    ids = outcome.subject[chosen]
    _, first_seen, which = np.unique(ids, return_index=True, return_inverse=True)
    subject = first_seen[which]  # numbered by content too
    chosen, subject = chosen[np.argsort(subject, kind="stable")], np.sort(subject)
    inputs = test_set.inputs.take(chosen)
    predictor = model.fitted.predictor(grid, grid.steps_for(times), workers)
    altered = _negated(inputs.x) if options.kind == "negation" else rng.permutation(inputs.x)
    scoring = _scoring_weights(outcome.take(chosen), times)
    experiment = Experiment(predictor, encoding, grid, times, inputs, altered, subject, *scoring)
    blocks = _blocks(subject, len(encoding.features) * predictor.row_cells)
    with contextlib.closing(
        workers.map(_extra_loss, experiment, blocks, "Altering features")
    ) as parts:
        total, squares = functools.reduce(np.add, parts)
    subjects, order = first_seen.size, np.argsort(-total, kind="stable")
    error = np.sqrt(np.maximum(squares - total**2 / subjects, 0) * subjects / max(subjects - 1, 1))
    names = [encoding.features[position].name for position in order]
    rounded = total[order].round(DECIMALS) + 0.0, error[order].round(DECIMALS)
    return Importance(names, *rounded, options.kind, test_set.sample)


def _negated(x: Array) -> Array:
    """Mirrored about its mean, which is the same as reversing a centred column's coefficients."""
    if x.dtype != np.int8:
        return 2 * x.mean(0) - x
    return np.clip(np.rint(2 * x.mean(0)).astype(np.int16) - x, -127, 127).astype(np.int8)


def _scoring_weights(outcome: Outcome, times: Array) -> tuple[Array, Array]:
    statuses = list(map(CensoringWeights(outcome).known_at, times))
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
    inputs, other = experiment.inputs.take(rows), experiment.altered[rows]
    both = experiment.predictor.altered(inputs, other, experiment.encoding)
    own, altered = (Forecast(experiment.grid, at).at(experiment.times).risk for at in both)
    case, weight = experiment.case[rows, None], experiment.weight[rows, None]
    extra = np.nan_to_num(weight * ((case - altered) ** 2 - (case - own[:, None]) ** 2)).sum(-1)
    by_subject = np.add.reduceat(extra, np.unique(experiment.subject[rows], return_index=True)[1])
    return np.array([by_subject.sum(0), np.square(by_subject).sum(0)])
