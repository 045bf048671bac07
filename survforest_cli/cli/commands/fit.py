"""survforest fit"""

import contextlib
from pathlib import Path

from survforest_cli.cli.common import (
    Cluster,
    Data,
    Output,
    Running,
    check_model_path,
    output_option,
    read_data,
    session,
)
from survforest_cli.errors import InputError, log
from survforest_cli.features.options import FeatureRoles
from survforest_cli.io.atomic import replacing
from survforest_cli.io.options import Reading
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import METHODS
from survforest_cli.options import option, option_group
from survforest_cli.survival.options import OutcomeRoles, VisitsFile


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
    roles: OutcomeRoles,
    choice: FeatureRoles,
    settings: Settings,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
    cluster: Cluster,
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
    path = output.output or _default_path(data)
    check_model_path(path)
    with session(running, [data, visits.visits], [path], cluster.scheduler) as workers:
        import pyarrow

        with replacing(path) as file:
            # Importing Numba takes one core as long as parsing a large file takes another.
            method = METHODS[settings.method]
            tables, _ = workers.together(
                lambda: read_data(data, roles, visits, reading, workers), method.load
            )
            from survforest_cli.cli.commands.inspect import give_summary
            from survforest_cli.evaluate.fit_and_measure import fit_and_measure
            from survforest_cli.features.study import read_study
            from survforest_cli.methods.rehearsal import rehearsing
            from survforest_cli.model.storage import save

            study = read_study(tables, choice, workers)
            del tables
            pyarrow.default_memory_pool().release_unused()
            with rehearsing(workers) if settings.applies("trees") else contextlib.nullcontext():
                model = fit_and_measure(study, settings, workers)
            save(model, file, workers)
    give_summary(model, Output(json=output.json), brief=True)
    log.info(f"Saved {path}")


def _default_path(data: str) -> str:
    if data == "-":
        raise InputError("Standard input has no name to give the model. Name it with -o.")
    path = Path(data).absolute()
    stem = Path(path.stem).stem if path.suffix.lower() in (".gz", ".zst", ".zip") else path.stem
    return f"{stem}.sforest"
