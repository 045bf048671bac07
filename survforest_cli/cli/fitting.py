"""The commands that make a model, or describe one: fit, recalibrate and inspect."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from survforest_cli.cli.job import Cluster, Data, Job, ModelPath, Output, Running, output_option
from survforest_cli.errors import InputError, log
from survforest_cli.evaluate.options import RecalibrateOptions
from survforest_cli.features.options import FeatureRoles
from survforest_cli.io.options import Reading
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import METHODS
from survforest_cli.options import option, option_group
from survforest_cli.survival.options import OutcomeRoles, VisitsFile

if TYPE_CHECKING:
    from survforest_cli.model.model import Model

RESULT_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".json", ".gz", ".zst", ".html", ".htm")


@option_group
class ModelOutput:
    """Output"""

    output: str | None = output_option(
        "The model file. Default: the data file's stem plus .sforest, in the current folder.",
        "MODEL",
    )
    json: bool = option(False, "Give the summary as one JSON document.")


def fit(
    data: Data,
    *,
    output: ModelOutput,
    job: Annotated[
        Job, OutcomeRoles, FeatureRoles, Settings, VisitsFile, Reading, Running, Cluster
    ],
) -> None:
    """Fit a model, save it, and summarise its out-of-bag accuracy.

    Examples:
      survforest fit data.csv
      survforest fit trial.csv --time days --event-value 2 --competing 1
      survforest fit churn.parquet --id customer --start joined --end left --as-of today

    Every column without another role is a feature: numbers, booleans and categories, with missing
    values as they come. Identifiers, dates, constant columns and copies of the outcome are left
    out, and the summary says why. If other columns may give the outcome away, fit stops and asks
    for --exclude or --trust.
    """
    import pyarrow

    path, workers = output.output or _default_path(data), job.workers
    choice, settings = job.given(FeatureRoles), job.given(Settings)
    job.thin_by = job.given(OutcomeRoles) if settings.thins else None
    _check_model_path(path)
    with job.create(path) as file:
        # Importing Numba takes one core as long as parsing a large file takes another.
        tables, _ = workers.together(lambda: job.tables(data), METHODS[settings.method].load)
        from survforest_cli.evaluate.fit_and_measure import fit_and_measure
        from survforest_cli.features.study import read_study
        from survforest_cli.methods.rehearsal import rehearsing
        from survforest_cli.model.storage import save

        study = read_study(tables, choice, workers, METHODS[settings.method].linear)
        del tables
        pyarrow.default_memory_pool().release_unused()
        with rehearsing(workers) if settings.applies("trees") else contextlib.nullcontext():
            model = fit_and_measure(study, settings, workers)
        save(model, file, workers)
    _give_summary(model, job, Output(json=output.json), brief=True)
    log.info(f"Saved {path}")


def _default_path(data: str) -> str:
    if data == "-":
        raise InputError("Standard input has no name to give the model. Name it with -o.")
    path = Path(data).absolute()
    stem = Path(path.stem).stem if path.suffix.lower() in (".gz", ".zst", ".zip") else path.stem
    return f"{stem}.sforest"


def _check_model_path(path: str) -> None:
    """Other commands' -o names a result, so a user may mistake it here and overwrite a table."""
    if path == "-":
        raise InputError("The summary goes to standard output, so the model needs a file.")
    if Path(path).suffix.lower() in RESULT_SUFFIXES:
        raise InputError(
            f"-o names the model here, and {path} looks like a table or a page. Use .sforest."
        )


@option_group
class NewModel:
    """Output"""

    output: str | None = output_option("The new model file. It must be given.", "NEW")
    json: bool = option(False, "Say what changed as one JSON document.")


def recalibrate(
    model: ModelPath,
    data: Data,
    *,
    output: NewModel,
    options: RecalibrateOptions,
    job: Annotated[Job, OutcomeRoles, VisitsFile, Reading, Running],
) -> None:
    """Fit a model's baseline and slope to a new population, and save it as a new model.

    Examples:
      survforest recalibrate trial.sforest other_site.csv -o local.sforest
      survforest evaluate local.sforest other_site.csv --folds 10

    The trees are left as they are. The new model remembers these rows, so evaluate will not take
    them for a test sample; with --folds, it judges the recalibration fairly.
    """
    from survforest_cli.evaluate.recalibration import recalibrate_model
    from survforest_cli.model.storage import save
    from survforest_cli.present.evaluation import change_document, change_table, show_change

    if not (path := output.output):
        raise InputError("Name the new model's file, as in: -o local.sforest")
    _check_model_path(path)
    with job.create(path) as file:
        change = recalibrate_model(job.load(model), job.tables(data), options, job.workers)
        save(change.model, file, job.workers)
    with job.destination(Output(json=output.json)) as out:
        out.deliver(change_table(change), change_document(change), lambda: show_change(change))
    log.info(f"Saved {path}")


def inspect(model: ModelPath, *, job: Annotated[Job, Output, Running]) -> None:
    """Show a model's summary again.

    Examples:
      survforest inspect data.sforest
      survforest inspect data.sforest --json

    The summary gives the rows, events and follow-up, each feature's type and missing count, what
    was left out and why, the settings, out-of-bag accuracy, and the features that the model leans
    on most. The whole file is checked on the way.
    """
    _give_summary(job.load(model), job, job.given(Output), brief=False)


def _give_summary(model: "Model", job: Job, output: Output, brief: bool) -> None:
    from survforest_cli.present import summary

    with job.destination(output) as out:
        table, document = summary.summary_table(model), summary.summary_document(model)
        out.deliver(table, document, lambda: summary.show_summary(model, brief))
    if brief and not out.terminal:
        summary.log_summary(model)
