"""Score a table a batch of rows at a time, in order and in constant memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, listing
from survforest_cli.features.values import Surprises, feature_columns, read_values
from survforest_cli.io import cells
from survforest_cli.io.reading import read_whole
from survforest_cli.io.table import Piece, Request, Source, Table
from survforest_cli.io.writing import numbers_column
from survforest_cli.kernels.types import Array
from survforest_cli.methods.curves import BLOCK_CELLS, BLOCK_ROWS
from survforest_cli.methods.interface import block_rows
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, stream
from survforest_cli.predict.monitoring import RunCounts
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import AT_HORIZONS, Outputs, label
from survforest_cli.predict.recognition import TestSet, read_test_set
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import read_amounts

Finished = TypeVar("Finished")
FEWEST_ROWS = 256  # in a batch, however many horizons there are
CURVE_POINTS = 400


class Batch(NamedTuple):
    """Some rows of the input, and their rows of the output."""

    source: Table
    result: pa.Table
    surprises: Surprises


class RowCurves(NamedTuple):
    """Some rows' whole curves, for a plot."""

    kind: str
    times: Array
    values: Array  # (rows, times)
    sloped: bool  # whether they move between the times, and not in steps
    key: str  # the column that names the rows
    names: list[str]
    total: int  # rows that were scored
    options: PredictOptions


class TableScorer:
    """One run of `predict`: one model, one table and one kind of prediction."""

    def __init__(
        self, model: Model, source: Source, options: PredictOptions, workers: Workers
    ) -> None:
        if options.long and options.type not in AT_HORIZONS:
            raise InputError(f"--long does not apply to --type {options.type}: it has no horizon.")
        self.model, self.source, self.options, self.workers = model, source, options, workers
        self.outputs = Outputs(model, options.type, options.at, bool(options.given), workers)
        self.counts, header = RunCounts(), source.header
        self.training: TestSet | None = None  # with --oob
        self.given = options.given and header.find(options.given, "--given")
        known_id = header.lookup(model.roles.id or "")
        subject = header.find(options.id, "--id") if options.id else known_id
        kept = header.find_all(options.keep, "--keep")
        self.copied = list(dict.fromkeys(filter(None, (subject, *kept))))
        self.numbered = options.long and not subject  # rows then get a number in place of an ID
        # An outcome's 'time' may be kept beside the horizon, which then needs another name.
        self.time = "horizon" if "time" in self.copied else "time"
        made = [self.time, options.type] if options.long else self.outputs.names
        if clash := set(self.copied) & {*made, *(["row"] if self.numbered else [])}:
            raise InputError(f"The output would have two columns {listing(clash)}. Rename one.")
        features = feature_columns(header, model.encoding.features)
        names = list(dict.fromkeys(filter(None, (*features, *self.copied, self.given))))
        most = max(block_rows(self.outputs.predictor), BLOCK_ROWS)
        rows = min(max(BLOCK_CELLS // len(self.outputs.names), FEWEST_ROWS), most)
        # With nothing but features in a file, position is the only key, so every row must count.
        self.request = Request(names, rows, keep_empty_rows=len(features) == len(header.names))

    def batches(self, finish: Callable[[Batch], Finished]) -> Iterator[tuple[Batch, Finished]]:
        """Each batch in turn, with what `finish` made of it on the thread that scored it."""

        def work(piece: Piece) -> tuple[Batch, Finished]:
            batch = self.score(piece())
            return batch, finish(batch)

        for batch, finished in stream(work, self._pieces(), self.workers.jobs):
            self.counts.rows += len(batch.source)
            self.counts.skipped += batch.source.skipped
            self.counts.surprises += batch.surprises
            yield batch, finished

    def _pieces(self) -> Iterator[Piece]:
        if not self.options.oob:
            return self.source.pieces(self.request)
        table = read_whole(self.source, self.workers.jobs)
        self.training = read_test_set(self.model, table, OutcomeRoles(), self.workers, True)
        if self.training.inputs.subject.size == 0:
            raise InputError(f"--oob needs the training data, which {table.header.source} is not.")
        return table.pieces(self.request)

    def score(self, table: Table) -> Batch:
        """Predict for some rows, and lay the results out beside the copied columns."""
        results, surprises = self._predict(table, self.outputs)
        for name, count in zip(self.outputs.names, np.isnan(results).sum(0).tolist(), strict=True):
            if count:
                surprises["empty_results", name] = count
        columns = {"row": pa.array(table.positions)} if self.numbered else {}
        columns |= {name: cells.plain(table, name) for name in self.copied}
        if self.options.long:
            times = self.outputs.horizons.times
            repeated = np.repeat(np.arange(len(table)), times.size)
            columns = {name: column.take(repeated) for name, column in columns.items()}
            columns[self.time] = pa.array(np.tile(times, len(table)))
            columns[self.options.type] = numbers_column(results.ravel())
        else:
            columns |= dict(zip(self.outputs.names, map(numbers_column, results.T), strict=True))
        return Batch(table, pa.table(columns), surprises)

    def curves(self, table: Table) -> RowCurves:
        """Up to the last horizon. A median has no curve of its own, so it gets survival curves."""
        grid, asked = self.model.grid, self.options.type
        kind = asked if asked in AT_HORIZONS else "survival"
        start = 0.0 if self.given else grid.start
        last = self.outputs.horizons.times.max() if self.options.at else grid.follow_up
        times = grid.times if grid.periods else np.linspace(start, last, CURVE_POINTS)
        times = np.union1d(times[times < last], [last] if kind == "hazard" else [start, last])
        outputs = Outputs(self.model, kind, [*map(label, times)], bool(self.given), self.workers)
        key = self.copied[0] if self.copied else "Row"
        names = [*map(str, table.column(key).to_pylist() if self.copied else table.positions)]
        values, sloped = self._predict(table, outputs)[0], kind == "rmst" or grid.binned
        return RowCurves(kind, times, values, sloped, key, names, self.counts.rows, self.options)

    def _predict(self, table: Table, outputs: Outputs) -> tuple[Array, Surprises]:
        table = table.with_na(self.model.na)
        values, surprises = read_values(table, self.model.encoding.features)
        given = read_amounts(table, self.given, "time", required=False) if self.given else None
        if not self.training:
            return outputs.predict(self.model.inputs(values), given), surprises
        trained = self.training.table.positions
        place = np.searchsorted(trained, table.positions).clip(max=trained.size - 1)
        results = outputs.predict(self.training.inputs.take(place), given)
        results[trained[place] != table.positions] = np.nan  # a row that was left out has no bag
        return results, surprises
