"""Score a table, piece by piece."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli.analysis.options import Predicting
from survforest_cli.analysis.recognition import encounter
from survforest_cli.data import cells
from survforest_cli.data.features import Surprises, feature_columns, read_values
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome_reading import read_amounts
from survforest_cli.data.table import Header, Request, Table
from survforest_cli.data.writing import numbers_column
from survforest_cli.errors import InputError, listing
from survforest_cli.kernels.types import Array
from survforest_cli.model.curves import BLOCK_ROWS
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, prepare
from survforest_cli.model.scoring import AT_HORIZONS, Scorer
from survforest_cli.parallel import Workers

PIECE_CELLS = 1 << 20


class Scored(NamedTuple):
    table: pa.Table
    rows: int
    skipped: int
    surprises: Surprises


class ScoringRun:
    def __init__(self, model: Model, header: Header, options: Predicting, workers: Workers) -> None:
        if options.long and options.type not in AT_HORIZONS:
            raise InputError(
                f"--long does not apply to --type {options.type}, which has no horizon."
            )
        self.model, self.options = model, options
        self.scorer = Scorer(model, options.type, options.at, options.given is not None, workers)
        self.given = options.given and header.find(options.given, "--given")
        known_id = model.roles.id and header.lookup(model.roles.id)
        subject = header.find(options.id, "--id") if options.id else known_id
        kept = header.find_all(options.keep, "--keep")
        self.copied = list(dict.fromkeys(filter(None, (subject, *kept))))
        self.numbered = options.long and not subject
        # An outcome's 'time' may be kept beside the horizon, which then needs another name.
        self.time = "horizon" if "time" in self.copied else "time"
        made = [self.time, options.type] if options.long else self.scorer.names
        if clash := set(self.copied) & {*made, *["row"] * self.numbered}:
            raise InputError(
                f"The output would have two columns named {listing(clash)}. Rename one."
            )
        features = feature_columns(header, model.encoding.features)
        names = list(dict.fromkeys(filter(None, (*features, *self.copied, self.given))))
        rows = int(
            np.clip(
                PIECE_CELLS // len(self.scorer.names),
                256,
                max(self.scorer.predictor.block_rows, BLOCK_ROWS),
            )
        )
        # With nothing but features in a file, position is the only key, so every row must count.
        self.request = Request(names, rows, keep_empty_rows=len(features) == len(header.names))

    def score(self, table: Table, out_of_bag: "OutOfBag | None" = None) -> Scored:
        table = table.with_na(self.model.na)
        values, surprises = read_values(table, self.model.encoding.features)
        inputs = out_of_bag.inputs if out_of_bag else Inputs(prepare(self.model, values))
        given = read_amounts(table, self.given, "time", required=False) if self.given else None
        results = self.scorer.predict(inputs, given)
        if out_of_bag:
            results[~out_of_bag.counted] = np.nan
        for name, count in zip(self.scorer.names, np.isnan(results).sum(0).tolist(), strict=True):
            if count:
                surprises["empty_results", name] = count
        return Scored(self._arranged(table, results), len(table), table.skipped, surprises)

    def _arranged(self, table: Table, results: Array) -> pa.Table:
        columns = {"row": pa.array(table.positions)} if self.numbered else {}
        columns |= {name: cells.plain(table, name) for name in self.copied}
        if not self.options.long:
            named = zip(self.scorer.names, results.T, strict=True)
            return pa.table(columns | {name: numbers_column(column) for name, column in named})
        times = self.scorer.horizons.times
        repeated = np.repeat(np.arange(len(table)), times.size)
        columns = {name: column.take(repeated) for name, column in columns.items()}
        columns[self.time] = pa.array(np.tile(times, len(table)))
        return pa.table(columns | {self.options.type: numbers_column(results.ravel())})


class OutOfBag(NamedTuple):
    inputs: Inputs
    counted: Array  # by row; one that was left out of training has no out-of-bag prediction

    def take(self, rows: slice) -> "OutOfBag":
        return OutOfBag(self.inputs.take(rows), self.counted[rows])


def out_of_bag_inputs(model: Model, table: Table, workers: Workers) -> OutOfBag:
    met = encounter(model, table, OutcomeRoles(), workers, new_data=True)
    if met.inputs.subject.size == 0:
        raise InputError(
            f"--oob needs the model's training data, which {table.header.source} is not."
        )
    place = np.searchsorted(met.table.positions, table.positions).clip(max=len(met.table) - 1)
    return OutOfBag(met.inputs.take(place), met.table.positions[place] == table.positions)
