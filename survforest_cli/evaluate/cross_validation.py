"""Divide rows into folds or groups, and fit a model again: without each fold, or as of a date.

Its encoding and tuning are redone too.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.errors import InputError, log, quoted
from survforest_cli.evaluate.options import MOST_FOLDS, EvaluateOptions, RecalibrateOptions
from survforest_cli.evaluate.predictions import Predictions, grid_about
from survforest_cli.evaluate.recalibration import recalibrate_model
from survforest_cli.evaluate.selection import select, with_candidates
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.landmark_features import Timeline
from survforest_cli.features.level_order import in_order
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.study import Study, read_study
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.methods.calibration import fit_update
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import NOT_SELECTED, Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import usual_rows
from survforest_cli.predict.outputs import horizons_for, label, score_and_risks
from survforest_cli.predict.recognition import QUIET, View, read_test_set, view_of
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables

FEW_VALUES = 12  # a number with more than this is cut at its quartiles
MISSING = "(missing)"
# From which training rows to keep and which judged rows to hold out: a model, and its inputs.
Refit = Callable[[Array, Array], tuple[Model, Inputs]]


class Folds(NamedTuple):
    """One division of a study's subjects, which every model in a comparison shares."""

    data: Tables
    history: History
    fold: Array  # by subject
    names: list[str]  # by fold
    new_data: bool
    workers: Workers


def deal_folds(
    model: Model, data: Tables, history: History, options: EvaluateOptions, workers: Workers
) -> Folds:
    """At random, or one fold for each value of --folds-by."""
    if options.folds_by:
        fold, names = _by_column(history, options.folds_by)
    else:
        assert options.folds
        training = view_of(model, usual_rows(model, history), workers)
        fold = _at_random(history.outcome, training, options.folds, options.seed)
        names = [f"fold {number + 1}" for number in range(options.folds)]
    return Folds(data, history, fold, names, options.new_data, workers)


def _at_random(lifetimes: Outcome, training: View, folds: int, seed: int) -> Array:
    # Rows that are copies count as one subject in training, so they share a fold.
    subject = training.rows.outcome.subject
    unit = np.arange(lifetimes.subject.max() + 1)
    _, first, which = np.unique(
        training.cohort.outcome.subject, return_index=True, return_inverse=True
    )
    unit[subject] = subject[first][which]
    used, place = np.unique(unit[lifetimes.subject], return_inverse=True)
    if folds > used.size:
        raise InputError(f"--folds {folds} is more than the number of subjects.")
    # Dealing subjects out in order of their status gives each fold its share of events.
    failed = np.bincount(place, lifetimes.status > 0) > 0
    turn = np.argsort(failed + np.random.default_rng(seed).random(failed.size))
    fold = np.zeros(unit.size, int)
    fold[lifetimes.subject] = np.argsort(turn)[place] % folds
    return fold


def _by_column(history: History, name: str) -> tuple[Array, list[str]]:
    table, outcome, *_ = history.at_entry()
    groups = subgroups(table, outcome, table.header.find(name, "--folds-by"), cut_numbers=False)
    if not 2 <= len(groups) <= MOST_FOLDS:
        raise InputError(
            f"--folds-by needs from 2 to {MOST_FOLDS} values, and {quoted(name)} has "
            f"{len(groups):,}."
        )
    fold = np.full(outcome.subject.max() + 1, -1)
    for number, rows in enumerate(groups.values()):
        if (split := fold[outcome.subject[rows]] >= 0).any():
            cause = "this subject also has a row with another value"
            raise table.error(rows[split][0], name, cause, "Give --folds-by one for each subject.")
        fold[outcome.subject[rows]] = number
    return fold.clip(0), [quoted(value) for value in groups]


def cross_validate(
    folds: Folds, model: Model, rows: Rows, horizons: Array, times: Array
) -> Predictions:
    """Each row's predictions, by the model that left out its fold.

    A recalibrated model keeps its trees, and only its recalibration is redone.
    """
    workers, grid, so_far = folds.workers, model.grid, rows.so_far
    training = view_of(model, usual_rows(model, folds.history), workers)
    learning_fold = folds.fold[training.rows.outcome.subject]
    judged_fold = folds.fold[rows.outcome.subject]
    prepare = _recalibrating if model.recalibration else _refitting
    without = prepare(folds, model, training, rows)
    ranking = np.empty((judged_fold.size, 1 + horizons.size), order="F")
    curves = np.empty((judged_fold.size, times.size), np.float32)
    all_times = np.r_[horizons, times, grid.edges[grid.reference_steps]]
    for number in np.unique(judged_fold):
        held = judged_fold == number
        try:
            refit, inputs = without(learning_fold != number, held)
        except InputError as error:
            raise InputError(f"Without {folds.names[number]}: {error}") from None
        given = None if so_far is None else so_far[held]
        found = score_and_risks(refit, inputs, all_times, workers, given)
        ends = np.cumsum([1 + horizons.size, times.size])
        ranking[held], curves[held], reference = np.split(found, ends, axis=1)
        # A fold's own score has its own scale, so all are ranked by their risks at the same times.
        if given is None or model.landmarking:
            ranking[held, 0] = reference.mean(1)
    periods = grid_about(model) if grid.periods else None
    return Predictions(horizons, ranking, ranking[:, 1:], times, curves, periods, "cross-validated")


def _refitting(folds: Folds, model: Model, training: View, rows: Rows) -> Refit:
    asked = model.asked
    if asked.select:
        model = with_candidates(model, training.rows, folds.workers)
        training = view_of(model, training.rows, folds.workers)
    values = view_of(model, rows, folds.workers).cohort.values
    timeline = Timeline.of(folds.history, model.landmarking, model.encoding.features)
    if model.grid.periods and model.grid.binned:  # all folds must be judged on the same periods
        asked = dataclasses.replace(asked, intervals=",".join(map(label, model.grid.edges)))

    def without(kept: Array, held: Array) -> tuple[Model, Inputs]:
        cohort = training.cohort.take(kept)
        features, left_out = model.encoding.features, model.training.left_out
        study = Study(cohort, model.schema, features, left_out, landmarking=model.landmarking)
        if timeline:
            out = np.r_[training.cohort.outcome.subject[~kept], rows.outcome.subject[held]]
            subjects = np.setdiff1d(folds.history.outcome.subject, out)
            study = dataclasses.replace(study, timeline=timeline.part(subjects))
        chosen = np.arange(len(features))
        if asked.select:
            study, chosen, _ = select(study, asked, False, folds.workers)
        refit = dataclasses.replace(fit(study, asked, folds.workers)[0], cause=model.cause)
        return refit, refit.inputs(values[np.ix_(chosen, held)])

    return without


def _recalibrating(folds: Folds, model: Model, training: View, rows: Rows) -> Refit:
    original = model.as_fitted()
    workers = folds.workers
    learning, judged = (
        read_test_set(original, folds.data, workers, folds.new_data, rows=own).inputs
        for own in (training.rows, rows)
    )

    def without(kept: Array, held: Array) -> tuple[Model, Inputs]:
        outcome = training.cohort.outcome.take(kept)
        update = fit_update(original.fitted, learning.take(kept), outcome, workers)
        return dataclasses.replace(model, fitted=original.fitted.adjusted(update)), judged.take(
            held
        )

    return without


def refitted(model: Model, data: Tables, landmark: str, horizons: Array, workers: Workers) -> Model:
    """The model as it would have been fitted on a date, to the table as it stood then.

    A recalibrated model keeps its trees, and only its recalibration is redone.
    """
    history = model.schema.read(data, QUIET)
    if (day := history.landmark_day(landmark)) is None:
        raise InputError(
            f"--refit needs dates, and --landmark {landmark} is a time since each row's start.\n"
            "To fit again without the rows that are judged, use --folds."
        )
    roles = dataclasses.replace(history.roles, as_of=dates.iso(day))
    then = Tables(data.table.with_na(model.schema.na), roles, data.visits)
    try:
        if model.recalibration:
            refit = recalibrate_model(model, then, RecalibrateOptions(), workers).model
        else:
            study = read_study(then, _settled_choice(model, then), workers)
            asked = model.asked
            if asked.select:
                study = select(study, asked, False, workers).study
            refit = fit(study, asked, workers)[0]
        horizons_for(refit.grid, [*map(label, horizons)], conditional=True)
    except InputError as error:
        raise InputError(f"Fitting as of {roles.as_of}: {error}") from None
    return dataclasses.replace(refit, cause=model.cause)


def _settled_choice(model: Model, data: Tables) -> FeatureRoles:
    """The user's choice of features. What `fit` let in or kept out is not asked about again."""
    choice, left_out = model.schema.choice, model.training.left_out
    tables = [data.table, *([] if data.visits is None else [data.visits])]

    def present(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(n for n in names if any(table.header.lookup(n) for table in tables))

    candidates = [name for name, why in left_out.items() if why == NOT_SELECTED]
    trust = present([*choice.trust, *candidates, *(f.name for f in model.encoding.features)])
    exclude = present([*choice.exclude, *(name for name in left_out if name not in candidates)])
    return dataclasses.replace(choice, trust=trust, exclude=exclude)


def subgroups(table: Table, outcome: Outcome, name: str, cut_numbers: bool) -> dict[str, Array]:
    """The rows of each of a column's values, in the order that a reader expects."""
    names, level = (cut_numbers and _quartiles(table, name)) or _levels(table, name)
    present = np.flatnonzero(np.bincount(level, outcome.weight))
    return {names[number] or MISSING: np.flatnonzero(level == number) for number in present}


def _levels(table: Table, name: str) -> tuple[list[str], Array]:
    found = cells.levels(table, name)
    distinct = set(found.names)
    limits.check(len(distinct), limits.GROUPS, f"groups in {quoted(name)}", "Group them first.")
    places = {level: place for place, level in enumerate(in_order(distinct, table, name))}
    return list(places), np.array([places[level] for level in found.names])[found.code]


def _quartiles(table: Table, name: str) -> tuple[list[str], Array] | None:
    """None unless the column holds many different numbers."""
    kind = table.column(name).type
    if pa.types.is_dictionary(kind) or not (cells.is_text(kind) or cells.is_numeric(kind)):
        return None
    parsed = cells.parse_numbers(table, name)
    values = parsed.numbers
    present = parsed.numbers[~np.isnan(parsed.numbers)]
    if parsed.strays.size or np.unique(present).size <= FEW_VALUES:
        return None
    log.info(f"{quoted(name)} has many values, so it is cut at its quartiles.")
    cuts = np.unique(np.quantile(present, [0.25, 0.5, 0.75], method="lower"))
    # Each group is named by the values that it holds, so no bound is in doubt.
    level = np.where(np.isnan(values), cuts.size + 1, np.searchsorted(cuts, values))
    spans = (values[level == number] for number in range(cuts.size + 1))
    ends = [(own.min(), own.max()) if own.size else () for own in spans]
    for digits in range(4, 18):
        texts = [[_rounded(end, digits) for end in dict.fromkeys(pair)] for pair in ends]
        if len({text for pair in texts for text in pair}) == sum(map(len, texts)):
            break
    return [*(" to ".join(pair) for pair in texts), ""], level


def _rounded(value: float, digits: int) -> str:
    whole = len(f"{abs(value):.0f}")
    return np.format_float_positional(value, max(digits, whole), fractional=False, trim="-")
