"""Evaluate a model on a table, or any tool's predictions: what the `evaluate` command does."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, counted, log, quoted
from survforest_cli.evaluate.cross_validation import cross_validate
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.report import HorizonReport, Report, add_intervals, measure
from survforest_cli.evaluate.scored_tables import read_scored
from survforest_cli.evaluate.tournament import tournament
from survforest_cli.features.cohort import Inputs
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import score_and_risks
from survforest_cli.predict.outputs import horizons_for
from survforest_cli.predict.recognition import read_for, read_test_set, usual_rows, view_of
from survforest_cli.survival.history import Rows
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables
from survforest_cli.survival.time_grid import TimeGrid

# The times over which the Brier score is integrated. A large table gets fewer, to bound memory.
MOST_TIMES, FEWEST_TIMES, MOST_CELLS = 100, 20, 50_000_000
PLOTTED_TIMES = 50


class Evaluation(NamedTuple):
    """The reports, and what they were measured on."""

    sample: str  # test, out-of-bag, cross-validated or scored
    overall: Report
    groups: dict[str, Report]  # by value of --by
    options: EvaluateOptions
    outcome: Outcome
    predicted: Predictions

    def over_time(self) -> list[HorizonReport]:
        """The AUC and Brier score at many times up to the last horizon, for a plot."""
        predicted = self.predicted
        if predicted.risk_over_time is None:
            raise InputError("--plot needs risks, and the table has only a ranking.")
        count = int(np.searchsorted(predicted.times, predicted.horizons.max(), "right"))
        picks = np.arange(count - 1, -1, -max(count // PLOTTED_TIMES, 1))
        risk, times = predicted.risk_over_time[:, picks], predicted.times[picks]
        picked = Predictions(times, np.c_[predicted.ranking[:, 0], risk], risk, times, None)
        names = ("auc", "brier", "scaled_brier")
        return measure(self.outcome, picked, Workers(1), names=names).horizons


def evaluate_model(
    model: Model, data: Tables, options: EvaluateOptions, workers: Workers
) -> Evaluation:
    """On new data, out of bag, or by cross-validation."""
    if options.score:
        raise InputError("--score names a column of a scored table. A model has its own score.")
    moment = options.landmark, options.given
    horizons = horizons_for(model.grid, options.at, conditional=any(moment)).times
    if options.folds:
        sample, history = "cross-validated", read_for(model, data)
        training, asked = (
            view_of(model, usual_rows(model, history), workers),
            history.at_moment(*moment),
        )
        view = view_of(model, asked, workers) if asked else training
        rows, outcome = view.rows, view.cohort.outcome
        times = _integration_times(model.grid, horizons.max(), len(outcome))
        both = np.r_[horizons, times]
        results = cross_validate(model, training.cohort, view, both, options, workers)
        predicted = _as_predictions(model.grid, horizons, times, results)
    else:
        rows, cohort, inputs = test_set = read_test_set(
            model, data, workers, options.new_data, *moment
        )
        sample, outcome = test_set.sample, cohort.outcome
        times = _integration_times(model.grid, horizons.max(), len(outcome))
        predicted = predict(model, inputs, horizons, times, workers, rows.so_far)
    why = "never out of bag" if rows.so_far is None else "that the model cannot follow so far"
    return _evaluate(sample, rows._replace(outcome=outcome), predicted, why, options, workers)


def evaluate_scored(data: Tables, options: EvaluateOptions, workers: Workers) -> Evaluation:
    """On a table that holds its own predictions."""
    if options.folds:
        raise InputError("--folds needs a model to refit: survforest evaluate MODEL DATA.")
    return _evaluate("scored", *read_scored(data, options), "with no prediction", options, workers)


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
    room = max(MOST_CELLS // rows, FEWEST_TIMES)
    if grid.periods:
        return grid.times[:: -(-len(grid) // room)]
    return np.linspace(0, last, min(room, MOST_TIMES) + 1)


def _evaluate(
    sample: str,
    rows: Rows,
    predicted: Predictions,
    why_empty: str,
    options: EvaluateOptions,
    workers: Workers,
) -> Evaluation:
    table, outcome = rows.table, rows.outcome
    scored = np.flatnonzero(~np.isnan(predicted.ranking).any(1))
    if not outcome.weight[scored].any():
        raise InputError(f"There are only rows {why_empty}. Use other data, horizons or --folds.")
    if scored.size < len(table):
        log.warning(f"Left out {counted(len(table) - scored.size, 'row')} {why_empty}.")
        table, outcome, predicted = table.take(scored), outcome.take(scored), predicted.take(scored)

    def report_of(outcome: Outcome, predicted: Predictions) -> Report:
        report = measure(outcome, predicted, workers, options.groups)
        if options.bootstrap:
            add_intervals(report, outcome, predicted, options, workers)
        return report

    _warn_of_dependent_entry(outcome, predicted.ranking[:, 0])
    subgroups = _subgroups(table, outcome, options.by) if options.by else ()
    groups = {name: report_of(outcome.take(rows), predicted.take(rows)) for name, rows in subgroups}
    return Evaluation(sample, report_of(outcome, predicted), groups, options, outcome, predicted)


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


def _subgroups(table: Table, outcome: Outcome, by: str) -> Iterator[tuple[str, Array]]:
    """Each value of a column, with its rows."""
    found = cells.levels(table, table.header.find(by, "--by"))
    names, level = np.unique(found.names, return_inverse=True)
    limits.check(names.size, limits.GROUPS, f"groups in {quoted(by)}", "Group the values first.")
    level = level[found.code]
    for number in np.flatnonzero(np.bincount(level, outcome.weight)):
        yield str(names[number]) or "(missing)", np.flatnonzero(level == number)
