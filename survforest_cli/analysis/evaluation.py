"""Evaluate a model on a table, or any tool's predictions."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.analysis.options import Evaluating
from survforest_cli.analysis.recognition import encounter, read_cohort, roles_for
from survforest_cli.analysis.report import Predictions, Report, add_intervals, measure
from survforest_cli.data import cells
from survforest_cli.data.cohort import Cohort
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import Outcome, locate, read_outcome
from survforest_cli.data.table import Table
from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.kernels.types import RIVAL, Array
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, Risks, predict_risks, prepare, row_sums
from survforest_cli.model.scoring import horizons_for, label, parse_horizons
from survforest_cli.parallel import Workers

GRID_POINTS = 100
GRID_CELLS = 50_000_000  # large tables get a coarser grid, down to 20 points
SCORED_COLUMN = re.compile(r"(risk|survival)_(\d*\.?\d+(?:e[+-]?\d+)?)", re.IGNORECASE)


def evaluate_model(
    model: Model, table: Table, roles: OutcomeRoles, options: Evaluating, workers: Workers
) -> tuple[Report, Outcome, Predictions]:
    horizons = horizons_for(model, options.at).times
    points = int(np.clip(GRID_CELLS // len(table), 20, GRID_POINTS))
    grid = np.linspace(0, horizons.max(), points + 1)
    if model.discrete:
        grid = model.timeline.times[:: -(-len(model.timeline) // max(GRID_CELLS // len(table), 20))]
    times = np.r_[horizons, grid]
    if options.folds:
        cohort = read_cohort(model, table, roles_for(model, table.header, roles))
        sample, risks = "cross-validated", _cross_validate(model, cohort, times, options, workers)
    else:
        met = encounter(model, table, roles, workers)
        sample, cohort, risks = (
            met.sample,
            met.cohort,
            predict_risks(model, met.inputs, times, workers),
        )
    at_horizons, on_grid = np.split(risks.risk, [horizons.size], axis=1)
    periods = model.timeline if model.discrete else None
    predicted = Predictions(risks.score, horizons, at_horizons, grid, on_grid, periods)
    outcome, scored = cohort.outcome, np.flatnonzero(~np.isnan(risks.score))
    if not outcome.weight[scored].any():
        raise InputError("No row was ever out of bag. Use new data, or --folds.")
    if scored.size < len(table):
        log.warning(f"Left out {counted(len(table) - scored.size, 'row')} never out of bag.")
        table, outcome, predicted = table.take(scored), outcome.take(scored), predicted.take(scored)
    return _report(sample, table, outcome, predicted, options, workers), outcome, predicted


def _cross_validate(
    model: Model, cohort: Cohort, times: Array, options: Evaluating, workers: Workers
) -> Risks:
    folds, subject, asked = options.folds or 2, cohort.outcome.subject, model.asked
    if folds > cohort.outcome.subjects:
        raise InputError(f"--folds {folds} is more than the number of subjects.")
    if model.timeline.binned:  # all folds must be judged on the same periods
        edges = ",".join(map(label, (0, *model.timeline.times)))
        asked = dataclasses.replace(asked, intervals=edges)
    # Dealing subjects out in order of their last status gives each fold its share of events.
    status = np.bincount(subject, cohort.outcome.status)
    turn = np.argsort(status + np.random.default_rng(options.seed).random(status.size))
    fold = np.argsort(turn)[subject] % folds
    risks = Risks(np.empty((len(cohort), times.size), order="F"), np.empty(len(cohort)))
    for number in range(folds):
        held, features = fold == number, model.encoding.features
        refit = fit(cohort.take(~held), features, model.roles, asked, workers).model
        inputs = Inputs(prepare(refit, cohort.values[:, held]))
        risks.risk[held], risks.score[held] = predict_risks(refit, inputs, times, workers)
    return risks


def evaluate_scored(
    table: Table, roles: OutcomeRoles, options: Evaluating, workers: Workers
) -> tuple[Report, Outcome, Predictions]:
    if options.folds:
        raise InputError("--folds needs a model to refit: survforest evaluate MODEL DATA.")
    columns = _scored_columns(table, options)
    outcome = read_outcome(table, locate(table.header, roles))[0]
    if (outcome.status == RIVAL).any() and not all(
        n.lower().startswith("risk") for n in columns.values()
    ):
        raise InputError(
            "With competing events, survival does not give the risk. Use risk_T columns."
        )
    risk = np.array([_read_risk(table, name) for name in columns.values()]).T
    name = table.header.lookup("score") if "score" in table.header.names else None
    score = _read_present(table, name) if name else row_sums(risk)
    times, order = np.array(list(columns)), np.argsort(list(columns))
    predicted = Predictions(score, times, risk, times[order], risk[:, order])
    return _report("scored", table, outcome, predicted, options, workers), outcome, predicted


def _scored_columns(table: Table, options: Evaluating) -> dict[float, str]:
    """By horizon."""
    source, found = table.header.source, {}
    for match in filter(None, map(SCORED_COLUMN.fullmatch, table.header.names)):
        if float(match[2]) not in found or match[1].lower() == "risk":
            found[float(match[2])] = match[0]
    if not found:
        raise InputError(
            f"{source} has no column such as risk_365 or survival_365.\n"
            "To evaluate a model, give it first: survforest evaluate MODEL DATA."
        )
    limits.check(len(found), limits.HORIZONS, "horizons")
    wanted = parse_horizons(options.at).times.tolist() or list(found)
    if absent := [label(time) for time in wanted if time not in found]:
        raise InputError(f"{source} has no prediction at {listing(absent)}.")
    return {time: found[time] for time in wanted}


def _read_present(table: Table, name: str) -> Array:
    values = cells.numbers(table, name)
    if (missing := np.isnan(values)).any():
        raise table.error(missing.argmax(), name, "the prediction is missing", "Delete the row.")
    return values


def _read_risk(table: Table, name: str) -> Array:
    values = _read_present(table, name)
    if (wrong := abs(values - 0.5) > 0.5 + 1e-9).any():
        cause = f"{values[wrong][0]:g} is not a probability"
        raise table.error(wrong.argmax(), name, cause, "Give values from 0 to 1.")
    return values if name.lower().startswith("risk") else 1 - values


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
            add_intervals(report, outcome, predicted, seeds, workers)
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


def report_table(report: Report, which: str) -> pa.Table:
    """One of the report's three tables, in long form."""
    records: list[dict[str, Any]] = []
    for part in (report, *report.get("groups", ())):
        group = {"group": part.get("group", "(all)")} if "groups" in report else {}
        if which == "metrics":
            records += (group | record for record in _metric_records(part, report))
            continue
        for result in part["horizons"]:
            rows = result.get(which.replace("-", "_"), ())
            records += (group | {"time": float(result["time"])} | row for row in rows)
    if not records:
        raise InputError(f"There is no {which} table, as no horizon has both cases and controls.")
    return pa.table({k: pa.array([r[k] for r in records], from_pandas=True) for k in records[0]})


def _metric_records(part: Report, report: Report) -> Iterator[dict[str, Any]]:
    for result in (part, *part["horizons"]):
        time = float(result.get("time", np.nan))
        for name, value in result.items():
            if name != "time" and isinstance(value, int | float):
                record = {"sample": report["sample"], "metric": name, "time": time}
                record["value"] = round(float(value), 10)
                if "harrell_c_ci" in report:
                    interval = np.round(result.get(f"{name}_ci") or (np.nan, np.nan), 10)
                    record["lower"], record["upper"] = interval.tolist()
                yield record
