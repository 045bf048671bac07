"""Send a result where the user asked: a file, a pipe or the terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from survforest_cli.cli import messages
from survforest_cli.cli.common import Output
from survforest_cli.io.atomic import replacing
from survforest_cli.io.writing import Format, defused, format_of, open_sink, put, to_json
from survforest_cli.present import plots

ROWS_AT_ONCE = 1 << 16  # on its way to JSON, each row becomes a Python dict


class Destination(NamedTuple):
    """The open files for a command's result and its plot."""

    file: IO[bytes]
    form: Format
    terminal: bool
    plot: IO[bytes] | None
    plot_format: str

    def deliver(self, table: pa.Table, document: Any, show: Callable[[], None]) -> None:
        """Give a result in the form that is wanted. With no document, JSON has the rows."""
        messages.stop_progress()
        if self.terminal:
            show()
        elif self.form.name == "json" and document is not None:
            put(self.file, self.form, f"{to_json(document, 2)}\n".encode())
        else:
            with open_sink(self.file, self.form) as sink:
                for start in range(0, max(len(table), 1), ROWS_AT_ONCE):
                    part = table.slice(start, ROWS_AT_ONCE)
                    sink.write(sink.encode(defused(part) if self.form.delimited else part))

    def draw(self, figure: Callable[[], Any]) -> None:
        """Make the figure, if a plot was asked for."""
        if self.plot:
            plots.save_figure(figure, self.plot, self.plot_format)


@contextlib.contextmanager
def destination(output: Output, plot: str | None = None) -> Iterator[Destination]:
    """Files are opened before the work starts, and take their places only if all of it succeeds."""
    form = format_of(output.output, output.json)
    to_file = output.output not in (None, "-")
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(replacing(output.output or "")) if to_file else sys.stdout.buffer
        terminal = not (to_file or output.json) and sys.stdout.isatty()
        picture = stack.enter_context(replacing(plot)) if plot else None
        yield Destination(file, form, terminal, picture, Path(plot or "").suffix[1:].lower())
