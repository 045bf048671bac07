"""Stream a table through a model: this thread reads and writes while others parse and score."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from survforest_cli.analysis.options import Predicting
from survforest_cli.analysis.plots.curves import curves_figure
from survforest_cli.analysis.predictions import (
    OutOfBag,
    Scored,
    ScoringRun,
    out_of_bag_inputs,
)
from survforest_cli.analysis.run_summary import RunSummary
from survforest_cli.cli import messages
from survforest_cli.cli.output import Destination
from survforest_cli.cli.tables import MOST_ROWS, show_table
from survforest_cli.data import cells
from survforest_cli.data.atomic import replacing
from survforest_cli.data.reading import read_whole
from survforest_cli.data.table import Piece, Source, Table
from survforest_cli.data.writing import FORMULA, Sink, open_sink, to_json
from survforest_cli.errors import InputError, counted, log
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, slices, stream

PLOTTED_ROWS = 12


class Task(NamedTuple):
    piece: Piece
    out_of_bag: OutOfBag | None = None


class Done(NamedTuple):
    table: Table
    out_of_bag: OutOfBag | None
    scored: Scored
    encoded: Any
    formulas: int  # copied cells that a spreadsheet would run


class ScoringJob:
    def __init__(
        self, model: Model, source: Source, options: Predicting, strict: bool, workers: Workers
    ) -> None:
        self.source, self.strict, self.workers = source, strict, workers
        self.scoring = ScoringRun(model, source.header, options, workers)
        self.summary = RunSummary(self.scoring)
        self.formulas = int(cells.matching(pa.array(self.scoring.copied, "str"), FORMULA).sum())

    def run(self, out: Destination, summary_path: str | None) -> None:
        if out.plot and self.scoring.options.type == "score":
            raise InputError("--plot draws curves over time, and --type score has none.")
        with self._terminal_sink() if out.terminal else open_sink(out.file, out.form) as sink:
            with replacing(summary_path) if summary_path else contextlib.nullcontext() as file:
                first = self._stream(sink, watch_formulas=out.form.delimited)
                if file:
                    file.write(f"{to_json(self.summary.document(), 2)}\n".encode())
            if self._refused():
                raise InputError(
                    f"--strict refuses this input: {'; '.join(self.summary.findings())}."
                )
            out.draw(lambda: self._figure(first))
        messages.stop_progress()
        self.summary.announce()
        if self.formulas and out.form.delimited and not out.terminal:
            log.warning(
                f"{counted(self.formulas, 'copied cell')} would run as a formula in a spreadsheet. "
                "Import the column as text, or write Parquet."
            )

    def _refused(self) -> bool:
        return self.strict and bool(self.summary.surprises)

    def _tasks(self) -> Iterator[Task]:
        if not self.scoring.options.oob:
            yield from map(Task, self.source.pieces(self.scoring.request))
            return
        table = read_whole(self.source, self.workers.jobs)
        inputs = out_of_bag_inputs(self.scoring.model, table, self.workers)
        for rows in slices(len(table), self.scoring.request.rows):
            yield Task(functools.partial(table.take, rows), inputs.take(rows))

    def _stream(self, sink: Sink, watch_formulas: bool) -> Done:
        """Returns the first piece that had rows, or an empty one."""

        def work(task: Task) -> Done:
            table = task.piece()
            scored = self.scoring.score(table, task.out_of_bag)
            formulas = self._count_formulas(table) if watch_formulas else 0
            return Done(table, task.out_of_bag, scored, sink.encode(scored.table), formulas)

        for done in stream(work, self._tasks(), self.workers.jobs):
            if self.summary.rows == 0:
                first = done
            self.summary.add(done.scored)
            self.formulas += done.formulas
            if not self._refused():
                sink.write(done.encoded)
            if self.workers.progress:
                self.workers.progress(f"Scored {self.summary.rows:,} rows", self.summary.rows, 0)
        return first

    def _count_formulas(self, table: Table) -> int:
        columns = (cells.plain(table, name) for name in self.scoring.copied)
        return sum(int(cells.matching(c, FORMULA).sum()) for c in columns if cells.is_text(c.type))

    @contextlib.contextmanager
    def _terminal_sink(self) -> Iterator[Sink]:
        kept: list[pa.Table] = []
        total = 0

        def keep(table: pa.Table) -> None:
            nonlocal total
            if total < MOST_ROWS:
                kept.append(table)
            total += len(table)

        yield Sink(lambda table: table, keep)
        messages.stop_progress()
        as_typed = [*self.scoring.copied, self.scoring.time, "median"]
        show_table(pa.concat_tables(kept, promote_options="permissive"), total, as_typed)

    def _figure(self, first: Done) -> Any:
        head = slice(PLOTTED_ROWS)
        bags = first.out_of_bag and first.out_of_bag.take(head).inputs
        return curves_figure(self.scoring, first.table.take(head), bags, self.summary.rows)
