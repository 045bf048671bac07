"""Evaluate a model on a table, or any tool's predictions: what the `evaluate` command does."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, log
from survforest_cli.evaluate.cross_validation import cross_validate, deal_folds
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions, predict
from survforest_cli.evaluate.recalibration import was_recalibrated_to
from survforest_cli.evaluate.results import Models, Results, compare
from survforest_cli.evaluate.rivals import (
    Against,
    check_outcome,
    matching_rows,
    read_rival,
    read_scored,
    scored_horizons,
)
from survforest_cli.evaluate.subgroups import subgroups
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import usual_rows
from survforest_cli.predict.outputs import horizons_for, label
from survforest_cli.predict.recognition import TestSet, read_test_set, view_of
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.history import Rows
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, locate
from survforest_cli.survival.time_grid import TimeGrid

MOST_TIMES = 100  # over which the Brier score is integrated
MOST_CELLS = 50_000_000  # rows times those times; a large table gets fewer, to bound memory
FEWEST_TIMES = 20
PLOTTED_TIMES = 50


class Evaluation(NamedTuple):
    """The table of results with its notes, and what it was measured on."""

    results: Results
    notes: tuple[str, ...]
    options: EvaluateOptions
    weights: CensoringWeights
    models: Models
    source: str  # the table's name
    time_unit: str | None
    from_the_start: bool  # and not from a landmark
    name: str = "the model"
    model: Model | None = None
    values: Array | None = None  # (features, rows), if there is a model

    @property
    def sample(self) -> str:
        """How our predictions were made."""
        return self.models[None].sample

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.models if name]

    @property
    def ours(self) -> Results:
        """Our own figures for the whole sample."""
        return self.results.where(rival=None, part=None)

    def over_time(self, rival: str | None) -> Results:
        """For a plot: a model's AUC and Brier score at many times."""
        predicted = self.models[rival]
        if predicted.risk is None or predicted.curves is None:
            return Results([])
        count = int(np.searchsorted(predicted.times, predicted.horizons.max(), "right"))
        picks = np.arange(count - 1, -1, -max(count // PLOTTED_TIMES, 1))
        times = np.r_[predicted.times[picks], predicted.horizons.max()]
        times, first = np.unique(times, return_index=True)
        last = predicted.risk[:, predicted.horizons.argmax()]
        risk = np.c_[predicted.curves[:, picks], last][:, first]
        picked = Predictions(times, np.c_[predicted.ranking[:, 0], risk], risk)
        names = ("events", "auc", "brier", "observed_risk")
        return compare(self.weights, {None: picked}, EvaluateOptions(), Workers(1), names)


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

    def predict(self, model: Model, test_set: TestSet | None = None) -> Predictions:
        """The model's predictions for the rows."""
        data, rows, options, workers = self.data, self.rows, self.options, self.workers
        if self.folds:
            results = self.folds(model, rows, np.r_[self.horizons, self.times])
            ranking, curves = np.split(results, [1 + self.horizons.size], axis=1)
            curves = np.ascontiguousarray(curves, np.float32)
            periods = model.grid if model.grid.periods else None
            return Predictions(
                self.horizons,
                ranking,
                ranking[:, 1:],
                self.times,
                curves,
                periods,
                "cross-validated",
            )
        test_set = test_set or read_test_set(
            model, data, workers, options.new_data, options.landmark, rows=rows
        )
        predicted = predict(model, test_set.inputs, self.horizons, self.times, workers, rows.so_far)
        seen = was_recalibrated_to(model, data, options, workers)
        return dataclasses.replace(predicted, sample="recalibration") if seen else predicted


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
    models = _with_rivals(task, task.predict(model, test_set), against or {}, model)
    why = "never out of bag" if rows.so_far is None else "that the model cannot follow so far"
    task = task._replace(rows=rows._replace(outcome=cohort.outcome))
    result, kept = _evaluate(task, models, why, model)
    if result.sample == "recalibration":
        log.warning("The model was recalibrated to these rows. Use other data, or --folds.")
    return result._replace(model=model, values=cohort.values[:, kept])


def evaluate_scored(
    data: Tables, options: EvaluateOptions, workers: Workers, against: Against | None = None
) -> Evaluation:
    """On a table that holds its own predictions."""
    if options.cross_validated:
        raise InputError("--folds needs a model to refit: survforest evaluate MODEL DATA.")
    rows, predicted = read_scored(data, options)
    roles = locate(data.table.header, data.roles)
    task = _Task(data, roles, rows, predicted.horizons, predicted.times, options, workers)
    models = _with_rivals(task, predicted, against or {}, None)
    result, _ = _evaluate(task, models, "with no prediction", None)
    return result._replace(name=result.source)


def _integration_times(grid: TimeGrid, last: float, rows: int) -> Array:
    """Even steps up to the last horizon, or a discrete model's periods."""
    room = max(MOST_CELLS // rows, FEWEST_TIMES)
    if grid.periods:
        return grid.times[:: math.ceil(len(grid) / room)]
    return np.linspace(0, last, min(room, MOST_TIMES) + 1)


def _with_rivals(task: _Task, ours: Predictions, against: Against, model: Model | None) -> Models:
    models: dict[str | None, Predictions] = {None: ours}
    for name, other in against.items():
        try:
            if isinstance(other, Table):
                predicted = _scored(task, other)
            else:
                if model:
                    check_outcome(model.roles, other.roles, name)
                # Beside a model whose trees stay as they are, a rival must not be grown anew.
                fixed = model and model.recalibration and not other.recalibration
                predicted = _modelled(task._replace(folds=None) if fixed else task, other)
        except InputError as error:
            raise InputError(f"--against {name}: {error}") from None
        # The discrete metrics need its risks in each of our periods.
        periods = None if predicted.risk is None else ours.periods
        models[name] = dataclasses.replace(predicted, periods=periods)
    return models


def _modelled(task: _Task, model: Model) -> Predictions:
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


def _scored(task: _Task, scored: Table) -> Predictions:
    if task.rows.so_far is not None and not (task.options.landmark or task.options.given):
        raise InputError("Say when its predictions were made, with --landmark or --given.")
    places = matching_rows(scored, task.data.table, task.rows, task.roles)
    return read_rival(scored, places, task.rows.outcome, task.horizons, task.options)


def _evaluate(
    task: _Task, models: Models, why_empty: str, model: Model | None
) -> tuple[Evaluation, Array | slice]:
    """The evaluation, and which of the rows are in it."""
    options = task.options
    scored = _predicted_by_all(task.rows.outcome, models, why_empty)
    table = task.rows.table.take(scored)
    outcome = task.rows.outcome.take(scored)
    models = {name: predicted.take(scored) for name, predicted in models.items()}
    _warn_of_dependent_entry(outcome, models[None].ranking[:, 0])
    weights = CensoringWeights(outcome)
    figures = list(compare(weights, models, options, task.workers))
    for name, rows in _groups(table, outcome, options, model).items():
        own = {name: predicted.take(rows) for name, predicted in models.items()}
        found = compare(CensoringWeights(outcome.take(rows)), own, options, task.workers)
        figures += [figure._replace(part=("group", name)) for figure in found]
    evaluation = Evaluation(
        results=Results(figures),
        notes=(),
        options=options,
        weights=weights,
        models=models,
        source=task.data.table.header.source,
        time_unit=task.data.roles.time_unit or (model.roles.time_unit if model else None),
        from_the_start=task.rows.so_far is None,
    )
    return evaluation, scored


def _predicted_by_all(outcome: Outcome, models: Models, why_empty: str) -> Array | slice:
    """The rows for which every model has a prediction. The others are counted in a warning."""
    kept = np.ones(len(outcome), bool)
    for name, predicted in models.items():
        why = f"with no prediction from {name}" if name else why_empty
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
