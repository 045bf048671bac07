"""survforest evaluate"""

from pathlib import Path
from typing import Annotated

import typer

from survforest_cli.cli.common import TABLE_HELP, Output, Plot, Running, read_data, session
from survforest_cli.errors import InputError
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.io.options import Reading
from survforest_cli.survival.options import OutcomeRoles, VisitsFile

FIRST_HELP = "A model; or, alone, a table with the outcome and risk_T or survival_T columns."


def evaluate(
    first: Annotated[
        str, typer.Argument(metavar="MODEL|SCORED", help=FIRST_HELP, show_default=False)
    ] = "-",
    data: Annotated[str | None, typer.Argument(metavar="DATA", help=TABLE_HELP)] = None,
    *,
    options: EvaluateOptions,
    output: Output,
    plot: Plot,
    roles: OutcomeRoles,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
) -> None:
    """Measure discrimination, calibration and net benefit.

    Examples:
      survforest evaluate data.sforest test.csv --at 365 --plot report.png
      survforest evaluate data.sforest data.csv --bootstrap 500 --by sex
      survforest evaluate churn.sforest customers.csv --landmark 2026-06-30 --as-of today
      survforest evaluate scored.csv --json

    A model's training data is recognised by its content, and scored out of bag. The outcome
    options default to the model's. A table of predictions from any tool is judged by the same
    code.
    """
    if data is None and Path(first).suffix == ".sforest":
        raise InputError(f"A model needs data: survforest evaluate {first} DATA")
    with session(running, [first, data, visits.visits], [output.output, plot.plot]) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.evaluate.evaluation import evaluate_model, evaluate_scored
        from survforest_cli.model.storage import load
        from survforest_cli.present import evaluation as present
        from survforest_cli.present.plots.accuracy import accuracy_figure

        model = load(first, workers) if data else None
        with destination(output, plot.plot) as out:
            given = read_data(data or first, roles, visits, reading, workers), options, workers
            result = evaluate_model(model, *given) if model else evaluate_scored(*given)
            out.draw(lambda: accuracy_figure(result, result.over_time()))
            table, document = present.evaluation_table(result), present.evaluation_document(result)
            out.deliver(table, document, lambda: present.show_evaluation(result))
