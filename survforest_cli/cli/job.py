"""What every command does round its work: check the paths, read, and send the result on its way.

Like the commands, this imports what is heavy only when it is used, so that `--help` is quick.
"""

import contextlib
import dataclasses
import importlib.abc
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer

from survforest_cli.cli import messages
from survforest_cli.errors import InputError
from survforest_cli.io.atomic import refuse_overwriting, replacing, replacing_folder
from survforest_cli.io.options import Reading
from survforest_cli.options import option, option_group
from survforest_cli.parallel import Workers, available_cores, connect
from survforest_cli.survival.options import OutcomeRoles, VisitsFile

if TYPE_CHECKING:
    from survforest_cli.io.table import Source, Table
    from survforest_cli.io.writing import Format, Sink
    from survforest_cli.model.model import Model
    from survforest_cli.survival.reading import Tables

Group = TypeVar("Group")
TABLE_HELP = "A CSV, Parquet, Stata, SAS, SPSS or Excel table; - is standard input."
Data = Annotated[str, typer.Argument(metavar="DATA", help=TABLE_HELP)]
PipedData = Annotated[str, typer.Argument(metavar="DATA", help=TABLE_HELP, show_default=False)]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit.")]
ROWS_AT_ONCE = 1 << 16  # on its way to JSON, each row becomes a Python dict


def output_option(help: str, metavar: str) -> Any:
    """-o"""
    return option(None, help, metavar, flags=("--output", "-o"))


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


class Destination(NamedTuple):
    """The open files for a command's result and its plot."""

    file: IO[bytes]
    form: "Format"
    terminal: bool
    plot: IO[bytes] | None
    plot_format: str
    parts: tuple[Path, Path] | None = None  # in place of the file: a folder, and the input's

    def sink(self) -> "contextlib.AbstractContextManager[Sink]":
        """Start a table, to be written piece by piece."""
        from survforest_cli.io.writing import folder_sink, open_sink

        return folder_sink(*self.parts) if self.parts else open_sink(self.file, self.form)

    def deliver(self, table: Any, document: Any, show: Callable[[], None]) -> None:
        """Give a result in the form that is wanted. With no document, JSON has the rows."""
        from survforest_cli.io.writing import defused, put, to_json

        messages.stop_progress()
        if self.terminal:
            show()
        elif self.form.name == "json" and document is not None:
            put(self.file, self.form, f"{to_json(document, 2)}\n".encode())
        else:
            with self.sink() as sink:
                for start in range(0, max(len(table), 1), ROWS_AT_ONCE):
                    part = table.slice(start, ROWS_AT_ONCE)
                    sink.write(sink.encode(defused(part) if self.form.delimited else part))

    def draw(self, figure: Callable[[], Any]) -> None:
        """Make the figure, if a plot was asked for."""
        if self.plot:
            from survforest_cli.present.plots import save_figure

            save_figure(figure, self.plot, self.plot_format)


@dataclasses.dataclass
class Job:
    """One run of a command. It notes each file that it opens, so that no output replaces an input.

    A command's parameter `job: Annotated[Job, Output, Reading, Running]` gives it those options.
    """

    options: dict[type, Any]  # by their group
    workers: Workers
    inputs: list[str] = dataclasses.field(default_factory=list)
    outputs: list[str] = dataclasses.field(default_factory=list)
    thin_by: OutcomeRoles | None = None  # the outcome, if a very long table may be read in part

    def given(self, group: type[Group]) -> Group:
        """A group of options, which has its defaults if the command does not take it."""
        return self.options.get(group) or group()

    def will_read(self, *paths: str) -> None:
        """Note some inputs."""
        if "-" in paths and sys.stdin and sys.stdin.isatty():
            raise InputError("No table was given. Name a file, or pipe one to standard input.")
        self.inputs += paths
        refuse_overwriting(paths, self.outputs)

    def load(self, path: str) -> "Model":
        """Open a model."""
        from survforest_cli.model.storage import load

        self.will_read(path)
        model = load(path, self.workers)
        if model.training.table_rows:  # its training rows are found again by the same thinning
            self.thin_by = model.roles
        return model

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator["Source"]:
        """Open a table, to be read piece by piece."""
        from survforest_cli.io.reading import open_table

        self.will_read(path)
        with open_table(path, self.given(Reading)) as source:
            yield source

    def read(self, path: str) -> "Table":
        """Read a table whole."""
        from survforest_cli.io.reading import read_whole

        with self.open(path) as source:
            return read_whole(source, self.workers.jobs)

    def visits(self) -> "Table | None":
        """Read the table of --visits, if there is one."""
        return self.read(path) if (path := self.given(VisitsFile).visits) else None

    def tables(self, path: str) -> "Tables":
        """Read a table, with its outcome's options and its visits. Thinning must read it twice."""
        from survforest_cli.survival.reading import Tables
        from survforest_cli.survival.thinning import read_thinned

        roles, again = self.given(OutcomeRoles), Path(path).is_file() or Path(path).is_dir()
        if self.thin_by and again and not (roles.visit_time or self.given(VisitsFile).visits):
            outcome = roles if roles.event or roles.end else self.thin_by
            return Tables(read_thinned(lambda: self.open(path), outcome, self.workers.jobs), roles)
        return Tables(self.read(path), roles, self.visits())

    @contextlib.contextmanager
    def create(self, path: str | None) -> Iterator[Any]:
        """Open a file, if one is named. It takes its place only if the block succeeds."""
        if path:
            self.outputs.append(path)
            refuse_overwriting(self.inputs, self.outputs)
        with replacing(path) if path else contextlib.nullcontext() as file:
            yield file

    @contextlib.contextmanager
    def destination(self, output: Output | None = None) -> Iterator[Destination]:
        """Open the files of -o and --plot. Before the work, so that a bad path fails early."""
        from survforest_cli.io.writing import format_of

        output, plot = output or self.given(Output), self.given(Plot).plot
        form, path = format_of(output.output, output.json), output.output
        with self.create(None if path == "-" else path) as file, self.create(plot) as picture:
            terminal = not (file or output.json) and sys.stdout.isatty()
            plot_format = Path(plot or "").suffix[1:].lower()
            yield Destination(file or sys.stdout.buffer, form, terminal, picture, plot_format)

    @contextlib.contextmanager
    def folder_destination(self, source: str) -> Iterator[Destination]:
        """As `destination`, where -o is a folder, with a part for each of the folder `source`."""
        from survforest_cli.io.reading import parts_of
        from survforest_cli.io.writing import FORMATS, Format

        path, as_json = self.given(Output).output or "-", self.given(Output).json
        if as_json or path == "-" or {*Path(path).suffixes} & {".csv", *FORMATS}:
            raise InputError("--scheduler writes a folder of parts. Name it, as in: -o scores")
        self.outputs.append(path)
        refuse_overwriting(self.inputs, self.outputs)
        with replacing_folder(path) as folder, self.destination(Output()) as out:
            # Formulas matter only if some part will be text.
            binary = all(FORMATS.get(part.suffix) == "parquet" for part in parts_of(Path(source)))
            form = Format("parquet" if binary else "csv")
            yield out._replace(form=form, terminal=False, parts=(folder, Path(source)))


@contextlib.contextmanager
def start_job(options: dict[type, Any]) -> Iterator[Job]:
    """Start the log, the progress bar and the workers."""
    running = options[Running]
    messages.start_logging(running.quiet)
    _import_arrow_without_pandas()
    with contextlib.ExitStack() as stack:
        progress, client = stack.enter_context(messages.progress_bar(running.quiet)), None
        if scheduler := options.get(Cluster, Cluster()).scheduler:
            client = stack.enter_context(connect(scheduler))
        yield Job(options, Workers(running.jobs or available_cores(), progress, client))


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
