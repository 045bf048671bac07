"""Why each row has the risk that it has: what the `explain` command does."""

import dataclasses

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, log
from survforest_cli.explain.options import ExplainOptions
from survforest_cli.explain.reasons import EXPLAINED_ROWS, value_text
from survforest_cli.explain.shapley import BACKGROUND_ROWS, Shapley
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.values import read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Source, Table
from survforest_cli.io.writing import numbers_column
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.batches import Batch, TableScorer
from survforest_cli.predict.moments import Moments
from survforest_cli.predict.options import PredictOptions

COLUMNS = ("time", "feature", "value", "contribution", "se", "baseline", "risk")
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
        self.shapley = Shapley(
            self.outputs, self.moments.conditional, rows, options.rounds, workers
        )
        self.request = dataclasses.replace(self.request, rows=EXPLAINED_ROWS)

    def score(self, table: Table) -> Batch:
        """A row that has no risk has nothing to explain, and is left out."""
        scored = self.predict(table, self.outputs)
        shares = self.shapley.explain(scored.inputs.x, scored.now.so_far)
        names = self.model.encoding.reported
        row, time, feature = np.nonzero(~np.isnan(shares.contribution))
        keys = cells.plain(table, self.key) if self.copied else pa.array(table.positions)
        text = pa.concat_arrays([value_text(self.model, scored.now, name) for name in names])
        columns = [
            keys.take(scored.now.active[row]),
            pa.array(self.outputs.horizons.times[time]),
            pa.array(names).take(feature),
            text.take(feature * scored.now.active.size + row),
            *(numbers_column(x[row, time, feature].round(DECIMALS) + 0.0) for x in shares[:2]),
            *(numbers_column(x[row, time].round(DECIMALS)) for x in shares[2:]),
        ]
        return Batch(table, pa.table(columns, [self.key, *COLUMNS]), scored.counts)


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
    if order.size > BACKGROUND_ROWS:
        log.info(f"Using {BACKGROUND_ROWS} of the {order.size:,} rows of the background.")
        order = order[np.linspace(0, order.size - 1, BACKGROUND_ROWS).astype(int)]
    return values[:, order]
