"""survforest evaluate"""

from pathlib import Path
from typing import Annotated

import typer

from survforest_cli.analysis.options import Evaluating
from survforest_cli.cli.common import TABLE_HELP, Output, Plot, Running, session
from survforest_cli.data.options import OutcomeRoles, Reading
from survforest_cli.errors import InputError

FIRST_HELP = "A model; or, alone, a table with the outcome and risk_T or survival_T columns."


def evaluate(
    first: Annotated[
        str, typer.Argument(metavar="MODEL|SCORED", help=FIRST_HELP, show_default=False)
    ] = "-",
    data: Annotated[str | None, typer.Argument(metavar="DATA", help=TABLE_HELP)] = None,
    *,
    options: Evaluating,
    output: Output,
    plot: Plot,
    roles: OutcomeRoles,
    reading: Reading,
    running: Running,
) -> None:
    """Measure discrimination, calibration and net benefit.

    Examples:
      survforest evaluate data.sforest test.csv --at 365 --plot report.png
      survforest evaluate data.sforest data.csv --bootstrap 500 --by sex
      survforest evaluate scored.csv --json

    A model's training data is recognised by its content, and scored out of bag. The outcome
    options default to the model's. A table of predictions from any tool is judged by the same
    code.
    """
    if data is None and Path(first).suffix == ".sforest":
        raise InputError(f"A model needs data: survforest evaluate {first} DATA")
    with session(running, [first, data], [output.output, plot.plot]) as workers:
        from survforest_cli.analysis.evaluation import evaluate_model, evaluate_scored
        from survforest_cli.analysis.plots.accuracy import accuracy_figure
        from survforest_cli.analysis.report_table import report_table
        from survforest_cli.cli.output import destination
        from survforest_cli.cli.reports import show_report
        from survforest_cli.cli.tables import show_table
        from survforest_cli.data.reading import read_table
        from survforest_cli.model.storage import load

        model = load(first, workers) if data else None
        with destination(output, plot.plot) as out:
            table = read_table(data or first, reading, workers.jobs)
            if model:
                report, outcome, predicted = evaluate_model(model, table, roles, options, workers)
            else:
                report, outcome, predicted = evaluate_scored(table, roles, options, workers)
            out.draw(lambda: accuracy_figure(report, outcome, predicted))
            result = report_table(report, options.table)

            def show() -> None:
                if options.table == "metrics":
                    show_report(report)
                else:
                    show_table(result, len(result), ("time", "threshold"))

            out.deliver(result, report, show)
