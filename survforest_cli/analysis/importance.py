"""How much of a model's accuracy depends on each feature."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli.analysis import metrics
from survforest_cli.analysis.options import Ranking
from survforest_cli.analysis.recognition import encounter
from survforest_cli.analysis.sampling import sample_rows
from survforest_cli.data.censoring import FollowUp, from_baseline
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.table import Table
from survforest_cli.errors import InputError
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Forecast, Inputs, Predictor
from survforest_cli.model.scoring import horizons_for
from survforest_cli.parallel import Workers

WITH_COEFFICIENTS = ("oblique", "orsf", "orsf-cv", "cox")
BLOCK_CELLS, BLOCK_ROWS = 1 << 22, 1024


class Experiment(NamedTuple):
    """Rows are in order of subject."""

    predictor: Predictor
    times: Array
    inputs: Inputs
    altered: Array
    case: Array  # (rows, horizons)
    weight: Array  # (rows, horizons): makes the sum of squared errors a scaled Brier score
    subject: Array


def rank_features(
    model: Model, table: Table, roles: OutcomeRoles, options: Ranking, workers: Workers
) -> tuple[pa.Table, str]:
    """The fall in scaled Brier score when a feature is altered; and the kind of sample."""
    if options.kind == "negation" and model.settings.method not in WITH_COEFFICIENTS:
        raise InputError(
            f"--kind negation reverses coefficients, and --method {model.settings.method} has "
            "none. Use --kind permutation."
        )
    times, rng = horizons_for(model, options.at).times, np.random.default_rng(options.seed)
    met = encounter(model, table, roles, workers, options.new_data)
    rows, outcome = from_baseline(met.cohort.outcome)
    # Ordering by content makes the result the same for any order of the file's rows.
    chosen = np.argsort(met.cohort.hashes[rows])[sample_rows(rows.size, options.rows, rng)]
    first_seen = np.unique(outcome.subject[chosen], return_index=True, return_inverse=True)
    subject = first_seen[1][first_seen[2]]
    chosen, subject = chosen[np.argsort(subject, kind="stable")], np.sort(subject)
    inputs = met.inputs.take(rows[chosen])
    predictor = Predictor(model, model.timeline.steps_for(times), workers)
    altered = _negated(inputs.x) if options.kind == "negation" else rng.permutation(inputs.x)
    case, weight = _scoring_weights(outcome.take(chosen), times)
    experiment = Experiment(predictor, times, inputs, altered, case, weight, subject)
    blocks = _blocks(subject, len(model.encoding.features) * predictor.engine.slots)
    with contextlib.closing(
        workers.map(_extra_loss, experiment, blocks, "Altering features")
    ) as parts:
        total, squares = functools.reduce(np.add, parts)
    subjects = np.unique(subject).size
    error = np.sqrt(np.maximum(squares - total**2 / subjects, 0) * subjects / max(subjects - 1, 1))
    order = np.argsort(-total, kind="stable")
    names = [model.encoding.features[position].name for position in order]
    columns = {"importance": total[order].round(9) + 0.0, "se": error[order].round(9)}
    return pa.table({"feature": names, **columns}), met.sample


def _negated(x: Array) -> Array:
    """Mirrored about its mean, which is the same as reversing a centred column's coefficients."""
    if x.dtype != np.int8:
        return 2 * x.mean(0) - x
    return np.clip(np.rint(2 * x.mean(0)).astype(np.int16) - x, -127, 127).astype(np.int8)


def _scoring_weights(outcome: Outcome, times: Array) -> tuple[Array, Array]:
    follow_up = FollowUp(outcome)
    knowns = [follow_up.known_at(time) for time in times]
    reference = sum(metrics.null_brier(known) for known in knowns if known.informative)
    if not reference:
        raise InputError("No horizon has both cases and controls. Choose others with --at.")
    weight = np.column_stack([known.weight * known.informative for known in knowns])
    return np.column_stack([known.case for known in knowns]), weight / reference


def _blocks(subject: Array, cells_per_row: int) -> list[slice]:
    """No subject is divided between two."""
    size = max(min(BLOCK_CELLS // cells_per_row, BLOCK_ROWS, subject.size // 4), 1)
    starts = np.unique(np.searchsorted(subject, subject[::size])).tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], subject.size], strict=True)]


def _extra_loss(experiment: Experiment, rows: slice) -> Array:
    """For each feature, the sum over subjects of the added loss, and of its square."""
    predictor, (x, bags) = experiment.predictor, experiment.inputs.take(rows)
    both = predictor.engine.altered(x, experiment.altered[rows], bags, predictor.model.encoding)
    own, altered = (Forecast(predictor, lookup).at(experiment.times).risk for lookup in both)
    case, weight = experiment.case[rows, None], experiment.weight[rows, None]
    extra = np.nan_to_num(weight * ((case - altered) ** 2 - (case - own[:, None]) ** 2)).sum(-1)
    by_subject = np.add.reduceat(extra, np.unique(experiment.subject[rows], return_index=True)[1])
    return np.array([by_subject.sum(0), np.square(by_subject).sum(0)])
