"""The commands that use a model: predict, export, evaluate, importance, pdp and explain."""

import hashlib
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from survforest_cli.cli.job import (
    TABLE_HELP,
    Cluster,
    Data,
    Job,
    ModelPath,
    Output,
    PipedData,
    Plot,
    Running,
    output_option,
)
from survforest_cli.errors import InputError, log
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.explain.options import (
    BackgroundFile,
    DependenceOptions,
    ExplainOptions,
    ImportanceOptions,
)
from survforest_cli.io.options import Reading
from survforest_cli.options import option, option_group
from survforest_cli.predict.options import Checks, ForecastOptions, PredictOptions
from survforest_cli.survival.options import OutcomeRoles, VisitsFile

FIRST_HELP = "A model; or, alone, a table with the outcome and risk_T or survival_T columns."


@option_group
class Monitoring(Checks):
    """Monitoring"""

    summary: str | None = option(
        None, "Save the run's counts and drift as JSON, even if a check fails.", "FILE"
    )


def predict(
    model: ModelPath,
    data: PipedData = "-",
    *,
    options: PredictOptions,
    job: Annotated[Job, Output, Plot, Monitoring, VisitsFile, Reading, Running, Cluster],
) -> None:
    """Predict for each row of a table, in order.

    Examples:
      survforest predict data.sforest new.csv --at 365,730
      survforest predict data.sforest new.csv --type median --keep site
      survforest predict churn.sforest customers.csv --as-of today --at 30 --extrapolate
      survforest predict churn.sforest customers.csv --as-of today --at 30,365 --totals --by plan
      zcat today.csv.gz | survforest predict churn.sforest --given tenure --at 3

    Columns are matched by name, and the outcome is not needed. DATA defaults to standard input.
    CSV and Parquet stream through in constant memory. Other formats, a table of visits, and the
    data of --oob are held whole. --plot draws the curves of the first rows, or the totals. With
    --scheduler, DATA and -o are folders, and each part of the one gives a part of the other.
    """
    from survforest_cli.cli.streaming import stream_predictions, stream_totals
    from survforest_cli.explain.reasons import ReasonScorer
    from survforest_cli.predict.batches import TableScorer
    from survforest_cli.predict.monitoring import limits_drift
    from survforest_cli.predict.totals import TotalsScorer

    fitted, monitoring = job.load(model), job.given(Monitoring)
    if job.workers.cluster and not Path(data).is_dir():
        raise InputError(f"--scheduler shares out the parts of a folder, which {data} is not.")
    in_parts = job.workers.cluster and not options.totals
    destination = job.folder_destination(data) if in_parts else job.destination()
    with job.open(data) as source, destination as out:
        watch = limits_drift(fitted, monitoring) or bool(monitoring.summary)
        run = fitted, source, options, job.workers, job.visits(), watch
        if options.totals:
            stream_totals(TotalsScorer(*run), out, monitoring, job.create(monitoring.summary))
        else:
            scorer = (ReasonScorer if options.reasons else TableScorer)(*run)
            stream_predictions(scorer, out, monitoring, job.create(monitoring.summary))


@option_group
class OnnxFile:
    """Output"""

    output: str | None = output_option("The ONNX file. It must be given.", "FILE")


def export(
    model: ModelPath, *, options: ForecastOptions, output: OnnxFile, job: Annotated[Job, Running]
) -> None:
    """Write a model as an ONNX file, which scores without survforest.

    Examples:
      survforest export loans.sforest --at 12,24 -o loans.onnx
      survforest export loans.sforest --at 12 --given age --cause all -o book.onnx

    There is one input for each feature, under its name: a float64 vector with NaN for missing, or a
    string vector for a category. --given adds one for the time so far. There is one output for each
    result that predict gives with the same options.
    """
    from survforest_cli.export.graph import to_onnx

    if Path(output.output or "").suffix.lower() != ".onnx":
        raise InputError(f"Name a file that ends in .onnx, as in: -o {Path(model).stem}.onnx")
    with job.create(output.output) as file:
        file.write(to_onnx(job.load(model), options, job.workers))
    log.info(f"Saved {output.output}")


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
    job: Annotated[Job, Plot, OutcomeRoles, VisitsFile, Reading, Running],
) -> None:
    """Measure discrimination, calibration and net benefit.

    Examples:
      survforest evaluate data.sforest test.csv --at 365 --plot report.png
      survforest evaluate data.sforest data.csv --bootstrap 500 --by sex
      survforest evaluate churn.sforest customers.csv --landmark 2026-06-30 --as-of today
      survforest evaluate churn.sforest customers.csv --landmark 2026-01-31,2026-02-28 --refit
      survforest evaluate data.sforest test.csv --against cox.sforest -o report.html
      survforest evaluate scored.csv --json

    A model's training data is recognised by its content, and scored out of bag. The outcome
    options default to the model's. A table of predictions from any tool is judged by the same
    code.
    """
    from survforest_cli.evaluate.evaluation import evaluate_model, evaluate_scored
    from survforest_cli.evaluate.rivals import read_against
    from survforest_cli.present import evaluation as present
    from survforest_cli.present.accuracy import accuracy_figure
    from survforest_cli.present.page import heard_warnings, validation_page

    if data is None and Path(first).suffix == ".sforest":
        raise InputError(f"A model needs data: survforest evaluate {first} DATA")
    if page := _page_path(output):
        options = options.for_page()
    model = job.load(first) if data else None
    with (
        job.destination(Output() if page else Output(**vars(output))) as out,
        job.create(page) as page_file,
        heard_warnings() as warnings,
    ):
        job.will_read(*rivals.against)
        against = read_against(rivals.against, job.given(Reading), job.workers)
        if model and data:
            result = evaluate_model(model, job.tables(data), options, job.workers, against)
            result = result._replace(name=Path(first).name)
        else:
            result = evaluate_scored(job.tables(first), options, job.workers, against)
        out.draw(lambda: accuracy_figure(result))
        if page_file:
            text = validation_page(result, warnings, _provenance(context, job.inputs))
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


def _provenance(context: Any, inputs: list[str]) -> dict[str, str]:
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
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                facts[f"File {path}"] = f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
    return facts


def importance(
    model: ModelPath,
    data: Data,
    *,
    options: ImportanceOptions,
    job: Annotated[Job, Output, Plot, OutcomeRoles, VisitsFile, Reading, Running, Cluster],
) -> None:
    """Rank the features by how much accuracy depends on each.

    Examples:
      survforest importance data.sforest data.csv
      survforest importance data.sforest test.csv --kind negation --plot bars.png

    Importance is the fall in the scaled Brier score over the horizons when one feature is altered;
    out of bag on the training data. se is its standard error over subjects, for this fitted model.
    """
    from survforest_cli.explain.importance import rank_features
    from survforest_cli.present import importance as present

    with job.destination() as out:
        result = rank_features(job.load(model), job.tables(data), options, job.workers)
        out.draw(lambda: present.importance_figure(result))
        out.deliver(present.importance_table(result), None, lambda: present.show_importance(result))


def pdp(
    model: ModelPath,
    data: Data,
    *,
    options: DependenceOptions,
    job: Annotated[Job, Output, Plot, VisitsFile, Reading, Running, Cluster],
) -> None:
    """Show how predicted risk depends on a feature.

    Examples:
      survforest pdp data.sforest data.csv --feature age --plot age.png
      survforest pdp data.sforest data.csv --feature age --by stage
      survforest pdp data.sforest data.csv --feature age --values 50,60,70 --ice

    Every row is given each value in turn, and keeps its other features. p25, p50 and p75 are
    percentiles over the rows, not confidence intervals.
    """
    from survforest_cli.explain.dependence import dependence
    from survforest_cli.present.dependence import dependence_figure, dependence_table
    from survforest_cli.present.terminal import show_table

    fitted = job.load(model)
    with job.destination() as out:
        results = dependence(fitted, job.tables(data), options, job.workers)
        out.draw(lambda: dependence_figure(results, fitted.roles.time_unit))
        table = dependence_table(results, options.ice)
        as_typed = ("value", "by_value", "time")
        out.deliver(table, None, lambda: show_table(table, as_typed))


def explain(
    model: ModelPath,
    data: PipedData = "-",
    *,
    options: ExplainOptions,
    background: BackgroundFile,
    job: Annotated[Job, Output, Plot, VisitsFile, Reading, Running],
) -> None:
    """Say how much each feature adds to each row's risk.

    Examples:
      survforest explain trial.sforest patient.csv --at 365 --plot why.png
      survforest explain trial.sforest cohort.csv --at 365 -o contributions.parquet

    Contributions are Shapley values. With the baseline, they add up to the risk that predict gives.
    se is their sampling error. --plot draws a waterfall for one row, or a summary of the first
    rows.
    """
    from survforest_cli.cli.streaming import stream_explanations
    from survforest_cli.explain.contributions import RowExplainer

    fitted = job.load(model)
    with job.open(data) as source, job.destination() as out:
        typical = job.read(background.background) if background.background else None
        explainer = RowExplainer(fitted, source, options, job.workers, job.visits(), typical)
        stream_explanations(explainer, out)
