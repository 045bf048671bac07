"""An evaluation as JSON, as a long table, and on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, counted
from survforest_cli.evaluate.evaluation import Evaluation
from survforest_cli.evaluate.metrics import LABELS
from survforest_cli.evaluate.report import Estimate, HorizonReport, Report
from survforest_cli.present.terminal import cell, say, show, show_table

Record = dict[str, Any]
DECIMALS = 10
TABLES = ("calibration", "net_benefit")  # of each horizon


def evaluation_document(evaluation: Evaluation) -> Record:
    """All three tables. With --bootstrap, each estimate has its interval beside it as NAME_ci."""

    def fields(named: Mapping[str, Any]) -> Record:
        plain = {k: v.value if isinstance(v, Estimate) else v for k, v in named.items()}
        intervals = {f"{k}_ci": v.interval for k, v in named.items() if isinstance(v, Estimate)}
        return plain | intervals if evaluation.options.bootstrap else plain

    def horizon(at: HorizonReport) -> Record:
        time = int(at.time) if at.time.is_integer() else at.time
        tables = {name: [fields(row._asdict()) for row in getattr(at, name)] for name in TABLES}
        extras = {name: value for name, value in ({"reason": at.reason} | tables).items() if value}
        return {"time": time} | fields(_figures(at)) | extras

    def part(report: Report) -> Record:
        return fields(_figures(report)) | {"horizons": [*map(horizon, report.horizons)]}

    document = {"sample": evaluation.sample} | part(evaluation.overall)
    groups = [{"group": name} | part(report) for name, report in evaluation.groups.items()]
    return document | {"by": evaluation.options.by, "groups": groups} if groups else document


def _figures(part: Report | HorizonReport) -> dict[str, int | Estimate]:
    """Its counts and its metrics."""
    size = {"rows": part.rows} if isinstance(part, Report) else {"at_risk": part.at_risk}
    return {**size, "events": part.events, **part.metrics}


def evaluation_table(evaluation: Evaluation) -> pa.Table:
    """The table that --table names, in long form. Intervals are in `lower` and `upper`."""
    which, records = evaluation.options.table, []
    for name, report in [("(all)", evaluation.overall), *evaluation.groups.items()]:
        for row in _rows(report, evaluation.sample, which.replace("-", "_")):
            record = {"group": name} | row if evaluation.groups else row
            column, estimate = next((k, v) for k, v in row.items() if isinstance(v, Estimate))
            record[column] = round(estimate.value, DECIMALS)
            if evaluation.options.bootstrap:
                bounds = np.round(estimate.interval or [np.nan] * 2, DECIMALS)
                record["lower"], record["upper"] = bounds
            records.append(record)
    if not records:
        raise InputError(f"There is no {which} table, as no horizon has risks, cases and controls.")
    return pa.table({k: pa.array([r[k] for r in records], from_pandas=True) for k in records[0]})


def _rows(report: Report, sample: str, which: str) -> Iterator[Record]:
    """A table's rows, each with one estimate."""
    if which != "metrics":
        for at in report.horizons:
            yield from ({"time": at.time} | row._asdict() for row in getattr(at, which))
        return
    by_horizon = [(at.time, _figures(at)) for at in report.horizons]
    for time, figures in [(np.nan, _figures(report)), *by_horizon]:
        for name, figure in figures.items():
            value = figure if isinstance(figure, Estimate) else Estimate(float(figure))
            yield {"sample": sample, "metric": name, "time": time, "value": value}


def show_evaluation(evaluation: Evaluation) -> None:
    """On the terminal, with one column for each horizon."""
    if evaluation.options.table != "metrics":
        show_table(evaluation_table(evaluation), ("time", "threshold"))
        return
    groups = {f"{evaluation.options.by} = {name}": own for name, own in evaluation.groups.items()}
    for title, report in [(evaluation.sample.capitalize(), evaluation.overall), *groups.items()]:
        size = f"{counted(report.rows, 'row')}, {counted(report.events, 'event')}"
        say(f"{cell(title)}: {size}", "bold")
        show(["Overall", "Value"], [(LABELS[name], _text(e)) for name, e in report.metrics.items()])
        show_horizons([{"time": at.time, **_figures(at)} for at in report.horizons])
        for at in report.horizons:
            if at.reason:
                say(f"At {cell(at.time)}, {at.reason}.", "dim")
    if evaluation.options.bootstrap:
        say("In brackets: 95% bootstrap intervals.", "dim")


def show_horizons(horizons: Sequence[Mapping[str, Any]]) -> None:
    """Each horizon has its `time`, and the same figures by name."""
    labels = LABELS | {"at_risk": "At risk", "events": "Events"}
    rows = ([labels[k], *(_text(at[k]) for at in horizons)] for k in horizons[0] if k != "time")
    show(["Horizon", *(cell(at["time"]) for at in horizons)], rows)


def _text(figure: Any) -> str:
    if not isinstance(figure, Estimate):
        return cell(figure, 3)
    bounds = " ({:.3f}, {:.3f})".format(*figure.interval) if figure.interval else ""
    return cell(figure.value, 3) + bounds
