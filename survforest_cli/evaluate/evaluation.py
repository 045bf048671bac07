"""Evaluate a model on a table, or any tool's predictions: what the `evaluate` command does."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, log
from survforest_cli.evaluate.comparison import Results, Rival, compare
from survforest_cli.evaluate.cross_validation import cross_validate, deal_folds
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.recalibration import was_recalibrated_to
from survforest_cli.evaluate.result import Evaluation
from survforest_cli.evaluate.rivals import Against, check_outcome, matching_rows
from survforest_cli.evaluate.scored_tables import read_rival, read_scored, scored_horizons
from survforest_cli.evaluate.subgroups import subgroups
from survforest_cli.evaluate.tournament import tournament
from survforest_cli.features.cohort import Inputs
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import score_and_risks
from survforest_cli.predict.outputs import horizons_for, label
from survforest_cli.predict.recognition import TestSet, read_test_set, usual_rows, view_of
from survforest_cli.survival.history import Rows
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, locate
from survforest_cli.survival.time_grid import TimeGrid

MOST_TIMES = 100  # over which the Brier score is integrated
MOST_CELLS = 50_000_000  # rows times those times; a large table gets fewer, to bound memory
FEWEST_TIMES = 20


class _Task(NamedTuple):
    """What every model in one evaluation is asked."""

    data: Tables
    roles: OutcomeRoles
    rows: Rows
    horizons: Array
    times: Array  # over which the Brier score is integrated
    options: EvaluateOptions
    workers: Workers
    folds: Callable[[Model, Rows, Array], Array] | None = None  # gives cross-validated results

    def predict(self, model: Model, test_set: TestSet | None = None) -> tuple[str, Predictions]:
        """The sample's name, and the model's predictions for the rows."""
        data, rows, options, workers = self.data, self.rows, self.options, self.workers
        if self.folds:
            results = self.folds(model, rows, np.r_[self.horizons, self.times])
            predicted = _as_predictions(model.grid, self.horizons, self.times, results)
            return "cross-validated", predicted
        test_set = test_set or read_test_set(
            model, data, workers, options.new_data, options.landmark, rows=rows
        )
        predicted = predict(model, test_set.inputs, self.horizons, self.times, workers, rows.so_far)
        seen = was_recalibrated_to(model, data, options, workers)
        return "recalibration" if seen else test_set.sample, predicted


def evaluate_model(
    model: Model,
    data: Tables,
    options: EvaluateOptions,
    workers: Workers,
    against: Against | None = None,
) -> Evaluation:
    """On new data, out of bag, or by cross-validation."""
    tables = [rival for rival in (against or {}).values() if isinstance(rival, Table)]
    if options.score and not tables:
        raise InputError("--score names a column of a scored table. A model has its own score.")
    # A rival's table has predictions at only its own horizons, so those are the default.
    at = options.at or next(filter(None, map(scored_horizons, tables)), ())
    moment = options.landmark, options.given
    horizons = horizons_for(model.grid, at, conditional=any(moment)).times
    folds = test_set = None
    with _warnings() as warnings:
        if options.cross_validated:
            history = model.schema.read(data)
            training = view_of(model, usual_rows(model, history), workers)
            asked = history.at_moment(*moment)
            rows, cohort, _ = view_of(model, asked, workers) if asked else training
            folds = partial(cross_validate, deal_folds(data, history, training, options, workers))
        else:
            test_set = read_test_set(model, data, workers, options.new_data, *moment)
            rows, cohort = test_set.rows, test_set.cohort
        roles = data.roles if data.roles.time else model.roles
        roles = dataclasses.replace(roles, id=data.roles.id or model.roles.id)
        times = _integration_times(model.grid, horizons.max(), len(cohort))
        task = _Task(data, roles, rows, horizons, times, options, workers, folds)
        sample, predicted = task.predict(model, test_set)
        rivals = _rivals(task, predicted, against or {}, model)
        why = "never out of bag" if rows.so_far is None else "that the model cannot follow so far"
        task = task._replace(rows=rows._replace(outcome=cohort.outcome))
        result, kept = _evaluate(task, sample, predicted, rivals, why, model)
    if sample == "recalibration":
        log.warning("The model was recalibrated to these rows. Use other data, or --folds.")
    return result._replace(model=model, values=cohort.values[:, kept], warnings=tuple(warnings))


def evaluate_scored(
    data: Tables, options: EvaluateOptions, workers: Workers, against: Against | None = None
) -> Evaluation:
    """On a table that holds its own predictions."""
    if options.cross_validated:
        raise InputError("--folds needs a model to refit: survforest evaluate MODEL DATA.")
    with _warnings() as warnings:
        rows, predicted = read_scored(data, options)
        roles = locate(data.table.header, data.roles)
        task = _Task(data, roles, rows, predicted.horizons, predicted.times, options, workers)
        rivals = _rivals(task, predicted, against or {}, None)
        result, _ = _evaluate(task, "scored", predicted, rivals, "with no prediction", None)
    return result._replace(name=result.source, warnings=tuple(warnings))


def predict(
    model: Model,
    inputs: Inputs,
    horizons: Array,
    times: Array,
    workers: Workers,
    given: Array | None = None,
) -> Predictions:
    """A model's predictions at the horizons and times. A row that is in every bag has NaN."""
    from_start = given is None or model.landmarking
    results, wins = workers.together(
        lambda: score_and_risks(model, inputs, np.r_[horizons, times], workers, given),
        lambda: tournament(model, inputs, horizons) if from_start else None,
    )
    predicted = _as_predictions(model.grid, horizons, times, results)
    if wins is not None:
        wins[np.isnan(results[:, 0])] = np.nan
        return dataclasses.replace(predicted, ranking=wins)
    return predicted


def _as_predictions(grid: TimeGrid, horizons: Array, times: Array, results: Array) -> Predictions:
    """`results` are the rows' scores, then their risks at the horizons, then those at the times."""
    ranking, over_time = np.split(results, [1 + horizons.size], axis=1)
    periods = grid if grid.periods else None
    return Predictions(horizons, ranking, ranking[:, 1:], times, over_time, periods)


def _integration_times(grid: TimeGrid, last: float, rows: int) -> Array:
    """Even steps up to the last horizon, or a discrete model's periods."""
    room = max(MOST_CELLS // rows, FEWEST_TIMES)
    if grid.periods:
        return grid.times[:: math.ceil(len(grid) / room)]
    return np.linspace(0, last, min(room, MOST_TIMES) + 1)


def _rivals(task: _Task, ours: Predictions, against: Against, model: Model | None) -> list[Rival]:
    rivals = []
    for name, other in against.items():
        try:
            if isinstance(other, Table):
                sample, predicted = _scored(task, other)
            else:
                if model:
                    check_outcome(model.roles, other.roles, name)
                # Beside a model whose trees stay as they are, a rival must not be grown anew.
                fixed = model and model.recalibration and not other.recalibration
                sample, predicted = _modelled(task._replace(folds=None) if fixed else task, other)
        except InputError as error:
            raise InputError(f"--against {name}: {error}") from None
        # The discrete metrics need its risks in each of our periods.
        alike = predicted.risk is not None and np.array_equal(predicted.times, ours.times)
        predicted = dataclasses.replace(predicted, periods=ours.periods if alike else None)
        rivals.append(Rival(name, sample, predicted))
    return rivals


def _modelled(task: _Task, model: Model) -> tuple[str, Predictions]:
    rows = task.rows._replace(table=task.rows.table.with_na(model.schema.na))
    data = task.data
    if not (model.roles.visit_time or data.roles.visit_time):  # the visits are for another model
        data = data._replace(visits=None)
    horizons_for(model.grid, [*map(label, task.horizons)], conditional=rows.so_far is not None)
    if model.landmarking and rows.so_far is None:
        if rows.outcome.start.any():
            raise InputError("It predicts from landmarks. Add --landmark or --given.")
        rows = rows._replace(so_far=np.zeros(len(rows.outcome)))
    return task._replace(data=data, rows=rows).predict(model)


def _scored(task: _Task, scored: Table) -> tuple[str, Predictions]:
    if task.rows.so_far is not None and not (task.options.landmark or task.options.given):
        raise InputError("Say when its predictions were made, with --landmark or --given.")
    places = matching_rows(scored, task.data.table, task.rows, task.roles)
    return "scored", read_rival(scored, places, task.rows.outcome, task.horizons, task.options)


def _evaluate(
    task: _Task,
    sample: str,
    predicted: Predictions,
    rivals: list[Rival],
    why_empty: str,
    model: Model | None,
) -> tuple[Evaluation, Array | slice]:
    """The evaluation, and which of the rows are in it."""
    options = task.options
    scored = _predicted_by_all(task.rows.outcome, predicted, rivals, why_empty)
    table = task.rows.table.take(scored)
    outcome = task.rows.outcome.take(scored)
    predicted = predicted.take(scored)
    rivals = [rival.take(scored) for rival in rivals]

    def results(rows: Array | slice) -> Results:
        others = [rival.take(rows) for rival in rivals]
        return compare(outcome.take(rows), predicted.take(rows), others, options, task.workers)

    _warn_of_dependent_entry(outcome, predicted.ranking[:, 0])
    groups = _groups(table, outcome, options, model)
    evaluation = Evaluation(
        sample=sample,
        overall=results(slice(None)),
        groups={name: results(rows) for name, rows in groups.items()},
        options=options,
        outcome=outcome,
        predicted=predicted,
        rivals=rivals,
        source=task.data.table.header.source,
        time_unit=task.data.roles.time_unit or (model.roles.time_unit if model else None),
        from_the_start=task.rows.so_far is None,
    )
    return evaluation, scored


def _predicted_by_all(
    outcome: Outcome, ours: Predictions, rivals: list[Rival], why_empty: str
) -> Array | slice:
    """The rows for which every model has a prediction. The others are counted in a warning."""
    kept = np.ones(len(outcome), bool)
    theirs = [(rival.predicted, f"with no prediction from {rival.name}") for rival in rivals]
    for predicted, why in [(ours, why_empty), *theirs]:
        empty = kept & np.isnan(predicted.ranking).any(1)
        kept &= ~empty
        if not outcome.weight[kept].any():
            raise InputError(f"There are only rows {why}. Use other data, horizons or --folds.")
        if empty.any():
            log.warning(f"Left out {counted(int(empty.sum()), 'row')} {why}.")
    return slice(None) if kept.all() else np.flatnonzero(kept)  # a slice copies nothing


def _groups(
    table: Table, outcome: Outcome, options: EvaluateOptions, model: Model | None
) -> dict[str, Array]:
    """The rows of each group. Numbers that name folds or a feature's levels are not cut."""
    if not (by := options.grouped_by):
        return {}
    column = table.header.find(by, "--by")
    features = model.encoding.features if model else ()
    is_category = any(feature.name == column and feature.levels for feature in features)
    return subgroups(table, outcome, column, not (is_category or by == options.folds_by))


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    """The warnings that are logged meanwhile, for a reader who will not see the terminal."""
    warnings: list[str] = []
    seen: set[str] = set()

    def note(record: logging.LogRecord) -> bool:
        # Rivals read the same table, and would say the same of it again.
        if (message := record.getMessage()) in seen:
            return False
        seen.add(message)
        if record.levelno >= logging.WARNING:
            warnings.append(message)
        return True

    log.addFilter(note)
    try:
        yield warnings
    finally:
        log.removeFilter(note)


def _warn_of_dependent_entry(outcome: Outcome, score: Array) -> None:
    """Censoring weights let early entrants stand in for late ones, so the two must be alike."""
    if outcome.entry is None:
        return
    # Among those at risk at one moment, independent entry says nothing of the risk.
    moment = np.quantile(outcome.entry, 0.75)
    rows = (outcome.entry <= moment) & (moment < outcome.time)
    if rows.any() and np.ptp(outcome.entry[rows]) and np.ptp(score[rows]):
        correlation = np.corrcoef(outcome.entry[rows], score[rows])[0, 1]
        if abs(correlation) > max(0.2, 4 / np.sqrt(rows.sum())):
            log.warning(
                f"Entry depends on the risk (correlation {correlation:.2f}), which biases AUC, "
                "Brier scores and calibration. Trust Harrell's C, or use --by with groups that "
                "enter alike."
            )
