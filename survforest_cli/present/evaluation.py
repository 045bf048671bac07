"""An evaluation as JSON, as a long table, and on the terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, counted
from survforest_cli.evaluate.comparison import Comparison, Results
from survforest_cli.evaluate.metrics import METRICS
from survforest_cli.evaluate.report import Estimate, HorizonReport, Report
from survforest_cli.evaluate.result import Evaluation
from survforest_cli.present import metric_tables
from survforest_cli.present.metric_tables import SAMPLES, TextTable, figures
from survforest_cli.present.terminal import cell, say, show, show_table

Record = dict[str, Any]
DECIMALS = 10
TABLES = ("calibration", "net_benefit", "smooth_calibration", "risk_groups")  # of each horizon
EXPLAINED = ("harrell_c", "uno_c", "discrete_c", "auc", "concordance", "ici", "e50", "e90")


def evaluation_document(evaluation: Evaluation) -> Record:
    """All the tables. With --bootstrap, each estimate has its interval beside it as NAME_ci."""

    def fields(named: Mapping[str, Any]) -> Record:
        plain = {k: v.value if isinstance(v, Estimate) else v for k, v in named.items()}
        intervals = {f"{k}_ci": v.interval for k, v in named.items() if isinstance(v, Estimate)}
        return plain | intervals if evaluation.options.bootstrap else plain

    def horizon(at: HorizonReport) -> Record:
        time = int(at.time) if at.time.is_integer() else at.time
        tables = {name: [fields(row._asdict()) for row in getattr(at, name)] for name in TABLES}
        extras = {name: value for name, value in ({"reason": at.reason} | tables).items() if value}
        return {"time": time} | fields(figures(at)) | extras

    def part(report: Report) -> Record:
        return fields(figures(report)) | {"horizons": [*map(horizon, report.horizons)]}

    def compared(one: Comparison) -> Record:
        names = {"against": one.against, "sample": one.sample}
        return names | part(one.difference) | {"theirs": part(one.theirs)}

    def whole(results: Results) -> Record:
        comparisons = [*map(compared, results.comparisons)]
        return part(results.report) | ({"comparisons": comparisons} if comparisons else {})

    document = {"sample": evaluation.sample} | whole(evaluation.overall)
    groups = [{"group": name} | whole(results) for name, results in evaluation.groups.items()]
    return (
        document | {"by": evaluation.options.grouped_by, "groups": groups} if groups else document
    )


def evaluation_table(evaluation: Evaluation) -> pa.Table:
    """The table that --table names, in long form. Intervals are in `lower` and `upper`.

    A row that names a rival in `against` holds ours minus theirs.
    """
    which = evaluation.options.table
    records = []
    for keys, sample, report in _reports(evaluation):
        for row in _rows(report, sample, which.replace("-", "_")):
            column, estimate = next((k, v) for k, v in row.items() if isinstance(v, Estimate))
            record = keys | row | {column: round(estimate.value, DECIMALS)}
            if evaluation.options.bootstrap:
                bounds = estimate.interval or (np.nan, np.nan)
                record["lower"], record["upper"] = np.round(bounds, DECIMALS)
            records.append(record)
    if not records:
        raise InputError(f"There is no {which} table, as no horizon has risks, cases and controls.")
    columns = {k: [record[k] for record in records] for k in records[0]}
    types = {"against": pa.string()}
    return pa.table({k: pa.array(v, types.get(k), from_pandas=True) for k, v in columns.items()})


def _reports(evaluation: Evaluation) -> Iterator[tuple[Record, str, Report]]:
    """Each report in the long table, with the cells that tell it apart, and its sample."""
    for group, results in [("(all)", evaluation.overall), *evaluation.groups.items()]:
        keys: Record = {"group": group} if evaluation.groups else {}
        if results.comparisons:
            keys["against"] = None
        yield keys, evaluation.sample, results.report
        for one in results.comparisons:
            yield keys | {"against": one.against}, one.sample, one.difference


def _rows(report: Report, sample: str, which: str) -> Iterator[Record]:
    """A table's rows, each with one estimate."""
    if which != "metrics":
        for at in report.horizons:
            yield from ({"time": at.time} | row._asdict() for row in getattr(at, which))
        return
    by_horizon = [(at.time, figures(at)) for at in report.horizons]
    for time, named in [(np.nan, figures(report)), *by_horizon]:
        for name, figure in named.items():
            value = figure if isinstance(figure, Estimate) else Estimate(float(figure))
            yield {"sample": sample, "metric": name, "time": time, "value": value}


def show_evaluation(evaluation: Evaluation) -> None:
    """On the terminal: the whole sample, then any groups and comparisons, then a key."""
    if evaluation.options.table != "metrics":
        show_table(evaluation_table(evaluation), ("time", "threshold", "risk_from", "risk_to"))
        return
    report = evaluation.overall.report
    size = f"{counted(report.rows, 'row')}, {counted(report.events, 'event')}"
    say(f"{evaluation.sample.capitalize()}: {size}", "bold")
    say(SAMPLES[evaluation.sample], "dim")
    _show_all(metric_tables.main_tables(evaluation))
    _show_all(metric_tables.risk_group_tables(evaluation))
    if evaluation.groups:
        say(f"By {cell(evaluation.options.grouped_by)}", "bold")
        _show_all(metric_tables.group_tables(evaluation))
    for comparison in evaluation.overall.comparisons:
        say(f"Against {cell(comparison.against)} ({comparison.sample})", "bold")
        _show_all(metric_tables.comparison_tables(evaluation, comparison))
    for reason in metric_tables.reasons(evaluation):
        say(reason, "dim")
    for name in EXPLAINED:
        if name in report.metrics | report.horizons[0].metrics:
            say(f"{METRICS[name].label}: {METRICS[name].meaning}", "dim")
    if evaluation.options.bootstrap:
        say("In brackets: 95% bootstrap intervals.", "dim")
    elif evaluation.rivals:
        say("To see whether a difference is more than chance, add --bootstrap 500.", "dim")


def _show_all(tables: Iterable[TextTable]) -> None:
    for table in tables:
        show(*table)
