"""Evaluate a model on a table, or any tool's predictions."""

from collections.abc import Iterator

import numpy as np

from survforest_cli import limits
from survforest_cli.analysis.cross_validation import cross_validate
from survforest_cli.analysis.options import Evaluating
from survforest_cli.analysis.recognition import encounter, read_cohort
from survforest_cli.analysis.report import Predictions, Report, add_intervals, measure
from survforest_cli.analysis.scored import read_scored
from survforest_cli.analysis.tournament import tournament
from survforest_cli.data import cells
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.table import Table
from survforest_cli.errors import InputError, counted, log, quoted
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import predict_risks
from survforest_cli.model.scoring import horizons_for
from survforest_cli.parallel import Workers

GRID_POINTS = 100
GRID_CELLS = 50_000_000  # large tables get a coarser grid, down to 20 points


def evaluate_model(
    model: Model, table: Table, roles: OutcomeRoles, options: Evaluating, workers: Workers
) -> tuple[Report, Outcome, Predictions]:
    horizons = horizons_for(model, options.at).times
    points = int(np.clip(GRID_CELLS // len(table), 20, GRID_POINTS))
    grid = np.linspace(0, horizons.max(), points + 1)
    if model.discrete:
        grid = model.timeline.times[:: -(-len(model.timeline) // max(GRID_CELLS // len(table), 20))]
    times = np.r_[horizons, grid]
    if options.score:
        raise InputError("--score names a column of a scored table. A model has its own score.")
    wins = None
    if options.folds:
        table, cohort = read_cohort(model, table, roles, workers)
        sample, risks = "cross-validated", cross_validate(model, cohort, times, options, workers)
    else:
        met = encounter(model, table, roles, workers, options.new_data)
        sample, table, cohort = met.sample, met.table, met.cohort
        risks = predict_risks(model, met.inputs, times, workers)
        wins = tournament(model, met.inputs, horizons)
    at_horizons, on_grid = np.split(risks.risk, [horizons.size], axis=1)
    score, order = (risks.score, at_horizons) if wins is None else (wins[:, 0], wins[:, 1:])
    periods = model.timeline if model.discrete else None
    predicted = Predictions(score, horizons, order, at_horizons, grid, on_grid, periods)
    outcome, scored = cohort.outcome, np.flatnonzero(~np.isnan(risks.score))
    if not outcome.weight[scored].any():
        raise InputError("No row was ever out of bag. Use new data, or --folds.")
    if scored.size < len(table):
        log.warning(f"Left out {counted(len(table) - scored.size, 'row')} never out of bag.")
        table, outcome, predicted = table.take(scored), outcome.take(scored), predicted.take(scored)
    return _report(sample, table, outcome, predicted, options, workers), outcome, predicted


def evaluate_scored(
    table: Table, roles: OutcomeRoles, options: Evaluating, workers: Workers
) -> tuple[Report, Outcome, Predictions]:
    if options.folds:
        raise InputError("--folds needs a model to refit: survforest evaluate MODEL DATA.")
    table, outcome, predicted = read_scored(table, roles, options)
    return _report("scored", table, outcome, predicted, options, workers), outcome, predicted


def _report(
    sample: str,
    table: Table,
    outcome: Outcome,
    predicted: Predictions,
    options: Evaluating,
    workers: Workers,
) -> Report:
    groups = dict(_subgroups(table, outcome, options.by)) if options.by else {}
    seeds = [[options.seed, number] for number in range(options.bootstrap)]

    def report_of(outcome: Outcome, predicted: Predictions) -> Report:
        report = measure(outcome, predicted, workers, options.groups)
        if seeds:
            add_intervals(report, outcome, predicted, seeds, options.groups, workers)
        return report

    report = {"sample": sample} | report_of(outcome, predicted)
    if options.by:
        report["by"] = options.by
        report["groups"] = [
            {"group": name} | report_of(outcome.take(rows), predicted.take(rows))
            for name, rows in groups.items()
        ]
    return report


def _subgroups(table: Table, outcome: Outcome, by: str) -> Iterator[tuple[str, Array]]:
    found = cells.levels(table, table.header.find(by, "--by"))
    names, level = np.unique(found.names, return_inverse=True)
    limits.check(names.size, limits.GROUPS, f"groups in {quoted(by)}", "Group the values first.")
    level = level[found.code]
    if outcome.start_stop:  # a subject stays in the group in which it began
        by_subject, latest_first = (
            np.empty(outcome.subject.max() + 1, int),
            np.argsort(-outcome.time),
        )
        by_subject[outcome.subject[latest_first]] = level[latest_first]
        level = by_subject[outcome.subject]
    for number in np.flatnonzero(np.bincount(level, outcome.weight)):
        yield str(names[number]) or "(missing)", np.flatnonzero(level == number)
