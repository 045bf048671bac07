"""Score a table a batch of rows at a time, in order and in constant memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, listing
from survforest_cli.features.drift import count_features, count_risks
from survforest_cli.features.values import read_values
from survforest_cli.io import cells
from survforest_cli.io.reading import read_whole
from survforest_cli.io.table import Piece, Request, Source, Table
from survforest_cli.io.writing import numbers_column
from survforest_cli.kernels.types import Array
from survforest_cli.methods.curves import BLOCK_CELLS, BLOCK_ROWS
from survforest_cli.methods.interface import block_rows
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, stream
from survforest_cli.predict.moments import Moments
from survforest_cli.predict.monitoring import RunCounts
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import AT_HORIZONS, Outputs, label
from survforest_cli.predict.recognition import Bags, find_bags
from survforest_cli.survival.reading import Tables

Finished = TypeVar("Finished")
FEWEST_ROWS = 256  # in a batch, however many horizons there are
CURVE_POINTS = 400


class Batch(NamedTuple):
    """Some rows of the input, and their rows of the output."""

    source: Table
    result: pa.Table
    counts: RunCounts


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
        self,
        model: Model,
        source: Source,
        options: PredictOptions,
        workers: Workers,
        visits: Table | None = None,
        watch_drift: bool = False,
    ) -> None:
        if options.long and options.type not in AT_HORIZONS:
            raise InputError(f"--long does not apply to --type {options.type}: it has no horizon.")
        self.model, self.source, self.options, self.workers = model, source, options, workers
        self.counts, header, self.visits = RunCounts(), source.header, visits
        self.moments = Moments(model, header, options, visits)
        self.normal = model.normal if watch_drift else None
        self.outputs = self._outputs(options.type, options.at)
        self.bags: Bags | None = None  # with --oob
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
        features = self.moments.features
        names = list(dict.fromkeys(filter(None, (*self.moments.columns, *self.copied))))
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
            self.counts.add(batch.counts)
            yield batch, finished

    def _outputs(self, kind: str, at: Sequence[str]) -> Outputs:
        how = self.moments.conditional, self.options.extrapolate, bool(self.normal)
        return Outputs(self.model, kind, at, self.workers, *how)

    def _pieces(self) -> Iterator[Piece]:
        if not (self.options.oob or self.moments.clock):
            return self.source.pieces(self.request)
        table = read_whole(self.source, self.workers.jobs)
        if self.options.oob:
            self.bags = find_bags(self.model, Tables(table, visits=self.visits), self.workers, True)
            if not self.bags:
                source = table.header.source
                raise InputError(f"--oob needs the training data, which {source} is not.")
        return (self.moments.index(table) if self.moments.clock else table).pieces(self.request)

    def score(self, table: Table) -> Batch:
        """Predict for some rows, and lay the results out beside the copied columns."""
        results, counts = self._predict(table, self.outputs)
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
        return Batch(table, pa.table(columns), counts)

    def curves(self, table: Table) -> RowCurves:
        """Up to the last horizon. A median has no curve of its own, so it gets survival curves."""
        grid, asked = self.model.grid, self.options.type
        kind = asked if asked in AT_HORIZONS else "survival"
        start = 0.0 if self.moments.conditional else grid.start
        last = self.outputs.horizons.times.max() if self.options.at else grid.follow_up
        times = grid.times if grid.periods else np.linspace(start, last, CURVE_POINTS)
        times = np.union1d(times[times < last], [last] if kind == "hazard" else [start, last])
        outputs = self._outputs(kind, [*map(label, times)])
        key = self.copied[0] if self.copied else "Row"
        names = [*map(str, table.column(key).to_pylist() if self.copied else table.positions)]
        values, sloped = self._predict(table, outputs)[0], kind == "rmst" or grid.binned
        return RowCurves(kind, times, values, sloped, key, names, self.counts.rows, self.options)

    def _predict(self, table: Table, outputs: Outputs) -> tuple[Array, RunCounts]:
        (active, known, so_far), encoding = self.moments.now(table), self.model.encoding
        values, surprises = read_values(known, encoding.features)
        codes, inputs = encoding.codes(values), self.model.inputs
        found = outputs.predict(
            self.bags.inputs(known, values, codes) if self.bags else inputs(values, codes), so_far
        )
        for name, count in zip(outputs.names, np.isnan(found.values).sum(0).tolist(), strict=True):
            if count:
                surprises["empty_results", name] = count
        inactive = len(table) - active.size
        counts = RunCounts(len(table), table.skipped, inactive, int(found.beyond.sum()), surprises)
        if self.normal:
            risks = count_risks(self.normal.edges, found.level)
            counts.groups = np.vstack([count_features(encoding, values, codes), risks])
        results = np.full((len(table), len(outputs.names)), np.nan, order="F")
        results[active] = found.values
        return results, counts
