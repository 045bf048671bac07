"""Score a table a batch of rows at a time, in order."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, listing
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.drift import count_features, count_risks
from survforest_cli.features.values import read_values
from survforest_cli.io import cells
from survforest_cli.io.reading import read_whole
from survforest_cli.io.table import Piece, Request, Source, Table
from survforest_cli.io.writing import numbers_column
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import BLOCK_CELLS, BLOCK_ROWS, block_rows
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, stream
from survforest_cli.predict.moments import Moments, Now
from survforest_cli.predict.monitoring import RunCounts
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import AT_HORIZONS, Outputs, label
from survforest_cli.predict.recognition import Bags, find_bags
from survforest_cli.predict.stability import Stability
from survforest_cli.survival.landmarks import SO_FAR
from survforest_cli.survival.reading import Tables

Finished = TypeVar("Finished")
FEWEST_ROWS = 256  # in a batch, however many horizons there are
CURVE_POINTS, PLOTTED_ROWS = 400, 12


class Batch(NamedTuple):
    """Some rows of the input, and their rows of the output."""

    source: Table
    result: pa.Table
    counts: RunCounts


class Scored(NamedTuple):
    """A batch's predictions, with what they were made from."""

    now: Now
    inputs: Inputs
    results: Array  # (active rows, names)
    counts: RunCounts

    def spread(self, numbers: Array) -> Array:
        """From (active rows, ...) to all the batch's rows."""
        whole = np.full((self.counts.rows, *numbers.shape[1:]), np.nan, order="F")
        whole[self.now.active] = numbers
        return whole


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
    ranges: Array | None = None  # (2, rows, times), with --stability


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
        self.model = model
        self.source = source
        self.options = options
        self.workers = workers
        self.visits = visits
        self.counts = RunCounts()
        self.moments = Moments(model, source.header, options, visits)
        self.normal = model.normal if watch_drift else None
        self.outputs = self._outputs(options)
        self.stability = self._stability(self.outputs)
        self.bags: Bags | None = None  # with --oob
        header = source.header
        known_id = header.lookup(model.roles.id) if model.roles.id else None
        self.owner = known_id if visits else None  # the column that the visits are joined by
        subject = header.find(options.id, "--id") if options.id else known_id
        self.copied = _distinct(subject, *header.find_all(options.keep, "--keep"))
        self.numbered = options.long and not subject  # rows then get a number in place of an ID
        # An outcome's 'time' may be kept beside the horizon, which then needs another name.
        self.time = "horizon" if "time" in self.copied else "time"
        self._refuse_clashing_names()
        self.request = self._request()

    def _refuse_clashing_names(self) -> None:
        options = self.options
        results = self.outputs.stems if options.long else self.outputs.names
        suffixes = ("", "_low", "_high") if self.stability else ("",)
        made = {name + suffix for name in results for suffix in suffixes}
        for number in range(1, (options.reasons or 0) + 1):
            made |= {f"reason_{number}{part}" for part in ("", "_effect", "_value")}
        if options.long:
            made.add(self.time)
        if self.numbered:
            made.add("row")
        if clash := made.intersection(self.copied):
            raise InputError(f"The output would have two columns {listing(clash)}. Rename one.")

    def _request(self) -> Request:
        """The columns to read, and the rows in a batch."""
        most = max(block_rows(self.outputs.predictor), BLOCK_ROWS)
        rows = min(max(BLOCK_CELLS // len(self.outputs.names), FEWEST_ROWS), most)
        # With nothing but features in a file, position is the only key, so every row must count.
        only_features = len(self.moments.features) == len(self.source.header.names)
        names = _distinct(*self.moments.columns, *self.copied)
        return Request(names, rows, keep_empty_rows=only_features)

    def batches(self, finish: Callable[[Batch], Finished]) -> Iterator[tuple[Batch, Finished]]:
        """Each batch in turn, with what `finish` made of it on the thread that scored it."""

        def work(piece: Piece) -> tuple[Batch, Finished]:
            batch = self.score(piece())
            return batch, finish(batch)

        pieces = self._pieces()  # which also settles the order of dates, for every part
        done = stream(work, pieces, self.workers.jobs)
        if self.workers.cluster:
            done = ((batch, finish(batch)) for batch in self._from_cluster())
        for batch, finished in done:
            self.counts.add(batch.counts)
            yield batch, finished
        self.moments.finish()

    def _from_cluster(self) -> Iterator[Batch]:
        """Each worker reads whole parts for itself, and sends their results back."""
        done, visits = 0, self.moments.visits
        for batches in self.workers.map(_score_part, self, self.source.parts):
            before = done
            for source, result, counts in batches:
                if self.numbered:  # a worker cannot know how many rows came before its part
                    result = result.set_column(0, "row", pa.array(np.add(result["row"], before)))
                if visits and visits.ids and self.owner:  # so that unclaimed visits are counted
                    visits.ids.owners(source.with_na(self.model.schema.na), self.owner)
                done += len(source)
                yield Batch(source, result, counts)
        self.source.check_unchanged()

    def __getstate__(self) -> dict[str, Any]:
        """As a cluster's workers get it."""
        return vars(self) | {"source": None, "workers": Workers(1), "counts": RunCounts()}

    def _outputs(self, options: PredictOptions, model: Model | None = None) -> Outputs:
        conditional, with_level = self.moments.conditional, bool(self.normal)
        return Outputs(model or self.model, options, self.workers, conditional, with_level)

    def _stability(self, outputs: Outputs) -> Stability | None:
        wanted, conditional = self.options.stability, self.moments.conditional
        return Stability(outputs, conditional, self.workers) if wanted else None

    def _pieces(self) -> Iterator[Piece]:
        if not (self.options.oob or self.moments.reads_whole):
            return self.moments.settle(self.source.pieces(self.request))
        if self.workers.cluster:
            raise InputError(
                "--scheduler scores each part by itself, so it cannot take --oob, or a table that "
                "holds its subjects' past in other rows. Leave it out."
            )
        table = read_whole(self.source, self.workers.jobs)
        if self.options.oob:
            self.bags = find_bags(self.model, Tables(table, visits=self.visits), self.workers, True)
            if not self.bags:
                source = table.header.source
                raise InputError(f"--oob needs the training data, which {source} is not.")
        return self.moments.settle_whole(table).pieces(self.request)

    def score(self, table: Table) -> Batch:
        """Predict for some rows, and lay the results out beside the copied columns."""
        scored, long = self.predict(table, self.outputs), self.options.long
        results = {"": scored.results}
        if self.stability:
            ends = self.stability.ranges(scored.now, scored.results)
            results |= {"_low": ends[0], "_high": ends[1]}
        results = {suffix: scored.spread(numbers) for suffix, numbers in results.items()}
        columns = {"row": pa.array(table.positions)} if self.numbered else {}
        columns |= {name: cells.plain(table, name) for name in self.copied}
        if self.options.inputs:
            columns = columns | self._inputs(scored)
        reasons = self.reasons(scored)
        if long:
            times = self.outputs.horizons.times
            repeated = np.repeat(np.arange(len(table)), times.size)
            columns = {name: column.take(repeated) for name, column in columns.items()}
            reasons = {name: column.take(repeated) for name, column in reasons.items()}
            columns[self.time] = pa.array(np.tile(times, len(table)))
        names = self.outputs.stems if long else self.outputs.names
        by_name = {suffix: np.hsplit(numbers, len(names)) for suffix, numbers in results.items()}
        for at, name in enumerate(names):
            for suffix, parts in by_name.items():
                columns[name + suffix] = numbers_column(parts[at].ravel())
        return Batch(table, pa.table(columns | reasons), scored.counts)

    def _inputs(self, scored: Scored) -> dict[str, pa.Array]:
        """As the model's ONNX file takes them."""
        (active, known, so_far), features = scored.now, self.model.encoding.features
        numbers = dict(zip(features, read_values(known, features)[0], strict=True))
        place = numbers_column(scored.spread(np.arange(active.size))).cast(pa.int64())
        columns = {
            own.name: cells.as_text(known, known.header.find(own.name, "a feature")).fill_null("")
            if own.kind == "category"
            else numbers_column(numbers[own])
            for own in features
        }
        if so_far is not None:
            columns[SO_FAR] = numbers_column(so_far)
        return {name: column.take(place) for name, column in columns.items()}

    def reasons(self, scored: Scored) -> dict[str, pa.Array]:
        """The columns of --reasons, which `explain/reasons.py` gives."""
        return {}

    def curves(self, table: Table) -> RowCurves:
        """Up to the last horizon, for the first cause. A quantile is shown on survival curves."""
        grid, asked = self.model.grid, self.options.type
        table = table.take(self.moments.now(table).active[:PLOTTED_ROWS])
        kind = asked if asked in AT_HORIZONS else "survival"
        start = 0.0 if self.moments.conditional else grid.start
        last = self.outputs.horizons.times.max() if self.options.at else grid.follow_up
        times = grid.times if grid.periods else np.linspace(start, last, CURVE_POINTS)
        if (so_far := self.moments.now(table).so_far) is not None and not grid.periods:
            times = np.r_[times, grid.follow_up - so_far[so_far < grid.follow_up]]  # each row's end
        times = np.union1d(times[times < last], [last] if kind == "hazard" else [start, last])
        cause = (self.model.schema.causes[self.outputs.causes[0]],) if self.options.cause else ()
        at = (*map(label, times),)
        drawn = dataclasses.replace(self.options, type=kind, at=at, quantiles=(), cause=cause)
        outputs = self._outputs(drawn)
        key = self.copied[0] if self.copied else "Row"
        names = [*map(str, table.column(key).to_pylist() if self.copied else table.positions)]
        scored = self.predict(table, outputs)
        ranges = None
        if stability := self._stability(outputs):
            ends = stability.ranges(scored.now, scored.results)
            ranges = np.array([*map(scored.spread, ends)])
        return RowCurves(
            kind=kind,
            times=times,
            values=scored.spread(scored.results),
            sloped=kind == "rmst" or grid.binned,
            key=key,
            names=names,
            total=self.counts.rows,
            options=dataclasses.replace(self.options, cause=cause),
            ranges=ranges,
        )

    def predict(self, table: Table, outputs: Outputs) -> Scored:
        """Predict for the rows that are active, and count what is unusual in them."""
        active, known, so_far = now = self.moments.now(table)
        encoding = self.model.encoding
        values, surprises = read_values(known, encoding.features)
        codes = encoding.codes(values)
        inputs = (
            self.bags.inputs(known, values, codes)
            if self.bags
            else self.model.inputs(values, codes)
        )
        found = outputs.predict(inputs, so_far)
        for name, count in zip(outputs.names, np.isnan(found.values).sum(0).tolist(), strict=True):
            if count:
                surprises["empty_results", name] = count
        inactive = len(table) - active.size
        counts = RunCounts(len(table), table.skipped, inactive, int(found.beyond.sum()), surprises)
        if self.normal:
            risks = count_risks(self.normal.edges, found.level)
            features = count_features(encoding, values, codes, self.normal.long_waits)
            counts.groups = np.vstack([features, risks])
        return Scored(now, inputs, found.values, counts)


def _score_part(scorer: TableScorer, part: Callable[[Request], Iterator[Piece]]) -> list[Batch]:
    """Only the first batch, which may be plotted, needs all of its columns."""
    batches: list[Batch] = []
    for piece in part(scorer.request):
        source, result, counts = scorer.score(piece())
        kept = _distinct(*scorer.copied, scorer.owner) if batches else source.cells.column_names
        # These may be slices of the whole part, and would each take all of it along.
        own, result = (x.take(np.arange(len(x))) for x in (source.cells.select(kept), result))
        batches.append(Batch(dataclasses.replace(source, cells=own), result, counts))
    return batches


def _distinct(*names: str | None) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))
