"""An evaluation as tables of text, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from survforest_cli.evaluate.comparison import Comparison
from survforest_cli.evaluate.metrics import LABELS
from survforest_cli.evaluate.report import Estimate, HorizonReport, Report
from survforest_cli.evaluate.result import Evaluation
from survforest_cli.present.terminal import cell
from survforest_cli.present.times import time_text

COUNTS = {"rows": "Rows", "at_risk": "At risk", "events": "Events"}
SAMPLES = {
    "test": "The model has not seen these outcomes.",
    "out-of-bag": "These are the training rows, each predicted without itself. That is internal "
    "validation, and says nothing of other populations.",
    "cross-validated": "Each row was predicted by a fit that left out its fold.",
    "recalibration": "The model was recalibrated to these rows, so its calibration here is "
    "flattered. This is not a test.",
    "scored": "The predictions came with the table. How they were made is not known here.",
}


class TextTable(NamedTuple):
    """The first column names the rows."""

    heads: list[str]
    rows: list[list[str]]


def figures(part: Report | HorizonReport) -> dict[str, int | Estimate]:
    """Its counts and its metrics."""
    size = {"rows": part.rows} if isinstance(part, Report) else {"at_risk": part.at_risk}
    return {**size, "events": part.events, **part.metrics}


def figure_text(figure: Any, signed: bool = False) -> str:
    """A count, or an estimate with any interval. A difference is `signed`, and more exact."""
    if not isinstance(figure, Estimate):
        return f"{figure:,}" if isinstance(figure, int) else cell(figure, 3)
    form = "{:+z.4f}" if signed else "{:z.3f}"
    if cell(figure.value) == "-":
        return "-"
    bounds = f" ({form}, {form})".format(*figure.interval) if figure.interval else ""
    return form.format(figure.value) + bounds


def side_by_side(corner: str, columns: Sequence[tuple[str, Mapping[str, Any]]]) -> TextTable:
    """One row for each figure, and one column for each heading with its figures."""
    labels = LABELS | COUNTS
    names = columns[0][1]
    rows = [[labels[k], *(figure_text(own.get(k)) for _, own in columns)] for k in names]
    return TextTable([corner, *(head for head, _ in columns)], rows)


def main_tables(evaluation: Evaluation) -> Iterator[TextTable]:
    """The whole sample over all follow-up, and then with one column for each horizon."""
    report, unit = evaluation.overall.report, evaluation.time_unit
    yield side_by_side("Overall", [("Value", report.metrics)])
    yield side_by_side(
        "Horizon", [(time_text(at.time, unit), figures(at)) for at in report.horizons]
    )


def group_tables(evaluation: Evaluation) -> Iterator[TextTable]:
    """One column for each group, over all follow-up and then at each horizon."""
    reports = [(cell(name), results.report) for name, results in evaluation.groups.items()]
    for at, title in enumerate(_titles(evaluation)):
        yield side_by_side(title, [(name, figures(_parts(own)[at])) for name, own in reports])


def comparison_tables(evaluation: Evaluation, comparison: Comparison) -> Iterator[TextTable]:
    """Ours, theirs and the difference, over all follow-up and then at each horizon."""
    reports = evaluation.overall.report, comparison.theirs, comparison.difference
    for title, ours, theirs, gap in zip(_titles(evaluation), *map(_parts, reports), strict=True):
        rows = [
            [
                LABELS[name],
                *(cell(part.metrics[name].value, 3) for part in (ours, theirs)),
                figure_text(difference, signed=True),
            ]
            for name, difference in gap.metrics.items()
            if name != "observed_risk"  # which is the same for both
        ]
        yield TextTable([title, "Ours", "Theirs", "Ours - theirs"], rows)


def risk_group_tables(evaluation: Evaluation) -> Iterator[TextTable]:
    """For each horizon, the groups of --risk-groups."""
    for at in evaluation.overall.report.horizons:
        title = f"Risk at {time_text(at.time, evaluation.time_unit, named=True)}"
        rows = [
            [risk_range(row.risk_from, row.risk_to), *map(figure_text, row[2:])]
            for row in at.risk_groups
        ]
        if rows:
            yield TextTable([title, "Rows", "Events", "Predicted", "Observed"], rows)


def risk_range(low: float, high: float) -> str:
    """A risk group's name."""
    start, end = f"{100 * low:g}%", f"{100 * high:g}%"
    if low == 0:
        return f"under {end}"
    return f"{start} or more" if high == 1 else f"{start} to {end}"


def reasons(evaluation: Evaluation) -> Iterator[str]:
    """Why some figures are missing."""
    groups = ((f" in {cell(name)}", results) for name, results in evaluation.groups.items())
    for where, results in [("", evaluation.overall), *groups]:
        for at in results.report.horizons:
            if at.reason:
                when = time_text(at.time, evaluation.time_unit, named=True)
                yield f"At {when}{where}, {at.reason}."


def _parts(report: Report) -> list[Report | HorizonReport]:
    return [report, *report.horizons]


def _titles(evaluation: Evaluation) -> list[str]:
    unit, horizons = evaluation.time_unit, evaluation.overall.report.horizons
    return ["Overall", *(f"At {time_text(at.time, unit, named=True)}" for at in horizons)]
