"""Why each row has the risk that it has: what the `explain` command does."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, log
from survforest_cli.explain.options import ExplainOptions
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.values import read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Source, Table
from survforest_cli.io.writing import numbers_column
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.batches import Batch, TableScorer
from survforest_cli.predict.moments import Moments, Now
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.shapley import Shapley
from survforest_cli.survival.landmarks import SO_FAR

COLUMNS = ("time", "feature", "value", "contribution", "se", "baseline", "risk")
MOST_BACKGROUND = 100  # rows; the time grows with their number
DECIMALS = 12  # enough for the contributions to add up to the risk's seven


class RowExplainer(TableScorer):
    """As `predict`, but with one row of output for each row, horizon and feature."""

    def __init__(
        self,
        model: Model,
        source: Source,
        options: ExplainOptions,
        workers: Workers,
        visits: Table | None = None,
        background: Table | None = None,
    ) -> None:
        shared = {
            name: value for name, value in vars(options).items() if name not in ("rounds", "cause")
        }
        model = model.about(options.cause)
        super().__init__(model, source, PredictOptions(**shared), workers, visits)
        self.key = self.copied[0] if self.copied else "row"
        if self.key in COLUMNS:
            raise InputError(f"The output would have two columns {self.key!r}. Rename the ID.")
        rows = None if background is None else _background(model, background, options, visits)
        outputs_of = functools.partial(self._outputs, self.options)
        self.explain_with(Shapley(model, outputs_of, rows, options.rounds))

    def score(self, table: Table) -> Batch:
        """A row that has no risk has nothing to explain, and is left out."""
        scored = self.predict(table, self.outputs)
        assert self.shapley
        shares = self.shapley.explain(scored.inputs.x, scored.now.so_far)
        names = [feature.name for feature in self.model.encoding.features]
        row, time, feature = np.nonzero(~np.isnan(shares.contribution))
        keys = cells.plain(table, self.key) if self.copied else pa.array(table.positions)
        text = _as_typed(scored.now, names)
        columns = [
            keys.take(scored.now.active[row]),
            pa.array(self.outputs.horizons.times[time]),
            pa.array(names).take(feature),
            text.take(feature * scored.now.active.size + row),
            *(numbers_column(x[row, time, feature].round(DECIMALS) + 0.0) for x in shares[:2]),
            *(numbers_column(x[row, time].round(DECIMALS)) for x in shares[2:]),
        ]
        return Batch(table, pa.table(columns, [self.key, *COLUMNS]), scored.counts)


def _as_typed(now: Now, names: Sequence[str]) -> pa.Array:
    """The features' cells as text, one column after another. The time so far is not capped."""
    table = now.table
    if now.so_far is not None and SO_FAR in table.header.names:
        table = table.with_column(SO_FAR, pa.array(now.so_far.round(4)))
    columns = (cells.as_text(table, table.header.find(name, "a feature")) for name in names)
    return pa.concat_arrays([column.combine_chunks() for column in columns])


def _background(model: Model, table: Table, options: ExplainOptions, visits: Table | None) -> Array:
    """The user's rows as values, placed in time as the explained rows are if they can be."""
    if len(table) == 0:
        raise InputError(f"There are no rows to compare with in {table.header.source}.")
    has = table.header.lookup
    given = options.given and has(options.given)
    as_of = options.as_of if has(model.roles.start or "") else None
    complete = all(has(f.name) or f.origin for f in model.encoding.features)
    moment = dataclasses.replace(options, given=given, as_of=as_of)
    now = Moments(model, table.header, moment, None if complete else visits).now(table)
    if now.active.size == 0:
        raise InputError(f"No row of {table.header.source} is active at --as-of.")
    values = read_values(now.table, model.encoding.features)[0]
    order = np.argsort(hash_numbers(values))  # so that the file's order does not matter
    if order.size > MOST_BACKGROUND:
        log.info(f"Using {MOST_BACKGROUND} of the {order.size:,} rows of the background.")
        order = order[np.linspace(0, order.size - 1, MOST_BACKGROUND).astype(int)]
    return values[:, order]
