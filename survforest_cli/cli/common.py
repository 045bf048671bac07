"""The arguments and options that several commands share, and the setting up that they need."""

import contextlib
import importlib.abc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from survforest_cli.cli import messages
from survforest_cli.errors import InputError
from survforest_cli.io.atomic import refuse_overwriting
from survforest_cli.io.options import Reading
from survforest_cli.options import option, option_group
from survforest_cli.parallel import Workers, available_cores
from survforest_cli.survival.options import OutcomeRoles, VisitsFile

if TYPE_CHECKING:
    from survforest_cli.io.table import Table
    from survforest_cli.survival.reading import Tables

TABLE_HELP = "A CSV, Parquet, Stata, SAS, SPSS or Excel table; - is standard input."
Data = Annotated[str, typer.Argument(metavar="DATA", help=TABLE_HELP)]
PipedData = Annotated[str, typer.Argument(metavar="DATA", help=TABLE_HELP, show_default=False)]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit.")]
RESULT_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".json", ".gz", ".zst", ".html", ".htm")


def output_option(help: str, metavar: str) -> Any:
    """-o"""
    return option(None, help, metavar, flags=("--output", "-o"))


def check_model_path(path: str) -> None:
    """Other commands' -o names a result, so a user may mistake it here and overwrite a table."""
    if path == "-":
        raise InputError("The summary goes to standard output, so the model needs a file.")
    if Path(path).suffix.lower() in RESULT_SUFFIXES:
        raise InputError(
            f"-o names the model here, and {path} looks like a table or a page. Use .sforest."
        )


@option_group
class Output:
    """Output"""

    output: str | None = output_option(
        "Write here, as CSV or Parquet by the extension, and not to standard output.", "FILE"
    )
    json: bool = option(False, "Give one JSON document.")


@option_group
class Plot:
    """Output"""

    plot: str | None = option(None, "Also draw the result, as PNG, SVG or PDF.", "FILE")

    def __post_init__(self) -> None:
        if not self.plot:
            return
        if Path(self.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot {self.plot} must end in .png, .svg or .pdf.")
        from survforest_cli.present.plots import require_matplotlib

        require_matplotlib("--plot")


@option_group
class Running:
    """Running"""

    jobs: int | None = option(
        None,
        "Threads. Default: one for each core. Results never depend on it.",
        "N",
        low=1,
        high=1024,
    )
    quiet: bool = option(
        False, "No progress or notes: only warnings and errors.", flags=("--quiet", "-q")
    )


@option_group
class Cluster:
    """Running"""

    scheduler: str | None = option(None, "Do the work on this Dask scheduler's cluster.", "ADDRESS")


@contextlib.contextmanager
def session(
    running: Running,
    inputs: list[str | None],
    outputs: list[str | None],
    scheduler: str | None = None,
) -> Iterator[Workers]:
    """Check that no output is an input, start the log and progress bar, and give the workers."""
    refuse_overwriting(inputs, outputs)
    if "-" in inputs and sys.stdin and sys.stdin.isatty():
        raise InputError("No table was given. Name a file, or pipe one to standard input.")
    messages.start_logging(running.quiet)
    _import_arrow_without_pandas()
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(messages.progress_bar(running.quiet))
        client = None
        if scheduler:
            from survforest_cli.cluster import connect

            client = stack.enter_context(connect(scheduler))
        yield Workers(running.jobs or available_cores(), progress, client)


def read_data(
    path: str, roles: OutcomeRoles, visits: VisitsFile, reading: Reading, workers: Workers
) -> "Tables":
    """Read a table whole, and any second table of visits."""
    from survforest_cli.io.reading import read_table
    from survforest_cli.survival.reading import Tables

    second = read_if_named(visits.visits, reading, workers)
    return Tables(read_table(path, reading, workers.jobs), roles, second)


def read_if_named(path: str | None, reading: Reading, workers: Workers) -> "Table | None":
    """The whole table of an option such as --visits."""
    from survforest_cli.io.reading import read_table

    return read_table(path, reading, workers.jobs) if path else None


class _HidePandas(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _import_arrow_without_pandas() -> None:
    """pyarrow looks for pandas just once, and importing it would double a small job's time.

    That is not documented. If it changes, commands only start later, and a test says so.
    """
    sys.meta_path.insert(0, hider := _HidePandas())
    try:
        import pyarrow

        pyarrow.array([])
    finally:
        sys.meta_path.remove(hider)
