"""survforest evaluate"""

import contextlib
import hashlib
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from survforest_cli.cli.common import (
    TABLE_HELP,
    Output,
    Plot,
    Running,
    output_option,
    read_data,
    session,
)
from survforest_cli.errors import InputError, log
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.io.atomic import replacing
from survforest_cli.io.options import Reading
from survforest_cli.options import option, option_group
from survforest_cli.survival.options import OutcomeRoles, VisitsFile

FIRST_HELP = "A model; or, alone, a table with the outcome and risk_T or survival_T columns."


@option_group
class Rivals:
    """Evaluation"""

    against: tuple[str, ...] = option(
        (), "Compare with another model, or a table of predictions. Repeats.", "MODEL|SCORED"
    )


@option_group
class ReportOutput:
    """Output"""

    output: str | None = output_option(
        "Write here: CSV or Parquet by the extension, or the whole report as an .html page.", "FILE"
    )
    json: bool = option(False, "Give one JSON document.")


def evaluate(
    context: typer.Context,
    first: Annotated[
        str, typer.Argument(metavar="MODEL|SCORED", help=FIRST_HELP, show_default=False)
    ] = "-",
    data: Annotated[str | None, typer.Argument(metavar="DATA", help=TABLE_HELP)] = None,
    *,
    options: EvaluateOptions,
    rivals: Rivals,
    output: ReportOutput,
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
      survforest evaluate data.sforest test.csv --against cox.sforest -o report.html
      survforest evaluate scored.csv --json

    A model's training data is recognised by its content, and scored out of bag. The outcome
    options default to the model's. A table of predictions from any tool is judged by the same
    code.
    """
    if data is None and Path(first).suffix == ".sforest":
        raise InputError(f"A model needs data: survforest evaluate {first} DATA")
    page = _page_path(output)
    if page:
        options = options.for_page()
    inputs = [first, data, visits.visits, *rivals.against]
    with session(running, inputs, [output.output, plot.plot]) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.evaluate.evaluation import evaluate_model, evaluate_scored
        from survforest_cli.evaluate.rivals import read_against
        from survforest_cli.model.storage import load
        from survforest_cli.present import evaluation as present
        from survforest_cli.present.accuracy import accuracy_figure
        from survforest_cli.present.page import heard_warnings, validation_page

        model = load(first, workers) if data else None
        with (
            destination(Output() if page else Output(**vars(output)), plot.plot) as out,
            replacing(page) if page else contextlib.nullcontext() as page_file,
            heard_warnings() as warnings,
        ):
            against = read_against(rivals.against, reading, workers)
            tables = read_data(data or first, roles, visits, reading, workers)
            if model:
                result = evaluate_model(model, tables, options, workers, against)
                result = result._replace(name=Path(first).name)
            else:
                result = evaluate_scored(tables, options, workers, against)
            out.draw(lambda: accuracy_figure(result))
            if page_file:
                text = validation_page(result, warnings, _provenance(context, inputs))
                page_file.write(text.encode(errors="backslashreplace"))
            else:
                table = present.evaluation_table(result)
                document = present.evaluation_document(result)
                out.deliver(table, document, lambda: present.show_evaluation(result))
    if page:
        log.info(f"Saved {page}")


def _page_path(output: ReportOutput) -> str | None:
    if Path(output.output or "").suffix.lower() not in (".html", ".htm"):
        return None
    if output.json:
        raise InputError(f"--json cannot be written to {output.output}.")
    from survforest_cli.present.plots import require_matplotlib

    require_matplotlib("A page")
    return output.output


def _provenance(context: Any, inputs: list[str | None]) -> dict[str, str]:
    """The command, and a digest of each file, by which a reader can tell that it is the same."""
    words = ["survforest", "evaluate"]
    for parameter in context.command.params:
        if context.get_parameter_source(parameter.name).name != "COMMANDLINE":
            continue
        given = context.params[parameter.name]
        for value in given if isinstance(given, list | tuple) else [given]:
            if parameter.param_type_name == "option":
                words.append(parameter.opts[0])
            if not isinstance(value, bool):
                words.append(str(value))
    facts = {"Command": shlex.join(words)}
    for path in inputs:
        if path and Path(path).is_file():
            with Path(path).open("rb") as file:
                facts[f"File {path}"] = f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
    return facts
