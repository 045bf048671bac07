"""Stream a table through a model: this thread reads and writes while others parse and score."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from survforest_cli.analysis.options import Predicting
from survforest_cli.analysis.plots.curves import curves_figure
from survforest_cli.analysis.predictions import (
    COUNTS,
    RunSummary,
    Scored,
    ScoringRun,
    out_of_bag_inputs,
)
from survforest_cli.cli import messages
from survforest_cli.cli.output import Destination
from survforest_cli.cli.tables import MOST_ROWS, show_table
from survforest_cli.data import cells
from survforest_cli.data.atomic import replacing
from survforest_cli.data.reading import read_whole
from survforest_cli.data.table import Source, Table
from survforest_cli.data.writing import FORMULA, Sink, open_sink, to_json
from survforest_cli.errors import InputError, counted, listing, log
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs
from survforest_cli.parallel import Workers, slices, stream

Task = tuple[Callable[[], Table], Inputs | None]
PLOTTED_ROWS = 12
WORDS = {
    "filled_values": "missing value{} filled",
    "unseen_levels": "unseen level{}",
    "out_of_range": "value{} outside the training range",
    "empty_results": "empty result{}",
}


class ScoringJob:
    def __init__(
        self, model: Model, source: Source, options: Predicting, strict: bool, workers: Workers
    ) -> None:
        self.source, self.strict, self.workers = source, strict, workers
        self.scoring, self.summary = (
            ScoringRun(model, source.header, options, workers),
            RunSummary(),
        )
        self.first: tuple[Table, Inputs | None] | None = None
        self.formulas = 0

    def run(self, out: Destination, summary_path: str | None) -> None:
        with self._sink(out) as sink:
            with replacing(summary_path) if summary_path else contextlib.nullcontext() as file:
                self._stream(sink, watch_formulas=out.form.delimited)
                if file:
                    file.write(f"{to_json(self.summary.document(), 2)}\n".encode())
            if self._refused():
                raise InputError(f"--strict refuses this input: {'; '.join(self._findings())}.")
            out.draw(self._figure)
        self._report()

    def _refused(self) -> bool:
        return self.strict and bool(self.summary.surprises)

    def _tasks(self) -> Iterator[Task]:
        if not self.scoring.options.oob:
            yield from ((piece, None) for piece in self.source.pieces(self.scoring.request))
            return
        table = read_whole(self.source, self.workers.jobs)
        inputs = out_of_bag_inputs(self.scoring.model, table, self.workers)
        for rows in slices(len(table), self.scoring.request.rows):
            yield functools.partial(table.take, rows), inputs.take(rows)

    def _stream(self, sink: Sink, watch_formulas: bool) -> None:
        def work(task: Task) -> tuple[Table, Inputs | None, Scored, Any, int]:
            table, inputs = task[0](), task[1]
            scored = self.scoring.score(table, inputs)
            formulas = self._count_formulas(table) if watch_formulas else 0
            return table, inputs, scored, sink.encode(scored.table), formulas

        for table, inputs, scored, encoded, formulas in stream(
            work, self._tasks(), self.workers.jobs
        ):
            if self.first is None or not len(self.first[0]):
                head = slice(PLOTTED_ROWS)
                self.first = table.take(head), inputs and inputs.take(head)
            self.summary.add(scored)
            self.formulas += formulas
            if not self._refused():
                sink.write(encoded)
            if self.workers.progress:
                self.workers.progress(f"Scored {self.summary.rows:,} rows", self.summary.rows, 0)

    def _count_formulas(self, table: Table) -> int:
        columns = (cells.plain(table, name) for name in self.scoring.copied)
        return sum(int(cells.matching(c, FORMULA).sum()) for c in columns if cells.is_text(c.type))

    @contextlib.contextmanager
    def _sink(self, out: Destination) -> Iterator[Sink]:
        if not out.terminal:
            with open_sink(out.file, out.form) as sink:
                yield sink
            return
        kept: list[pa.Table] = []
        total = 0

        def keep(table: pa.Table) -> None:
            nonlocal total
            kept.extend([table] * (total < MOST_ROWS))
            total += len(table)

        yield Sink(lambda table: table, keep)
        messages.stop_progress()
        as_typed = [*self.scoring.copied, self.scoring.time, "median"]
        show_table(pa.concat_tables(kept, promote_options="permissive"), total, as_typed)

    def _figure(self) -> Any:
        assert self.first is not None
        return curves_figure(self.scoring, *self.first, total=self.summary.rows)

    def _findings(self) -> list[str]:
        findings = []
        for kind in COUNTS:
            if columns := self.summary.by_column(kind):
                count = sum(columns.values())
                findings.append(
                    f"{count:,} {WORDS[kind].format('s' * (count > 1))} ({listing(columns, 3)})"
                )
        return findings

    def _report(self) -> None:
        messages.stop_progress()
        summary, given = self.summary, self.scoring.given
        skipped = [f"{counted(summary.skipped, 'empty row')} skipped"] * (summary.skipped > 0)
        notable = (
            skipped
            or summary.by_column("unseen_levels")
            or (given and summary.by_column("empty_results"))
        )
        text = "; ".join([f"Scored {counted(summary.rows, 'row')}", *skipped, *self._findings()])
        log.log(logging.WARNING if notable else logging.INFO, f"{text}.")
        if lost := summary.mostly_missing(self.scoring.model):
            log.warning(f"Far more values are missing than in training in {listing(lost)}.")
        if self.formulas:
            log.warning(
                f"{counted(self.formulas, 'copied cell')} would run as a formula in a spreadsheet. "
                "Import the column as text, or write Parquet."
            )
