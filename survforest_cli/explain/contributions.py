"""Why each row has the risk that it has: what the `explain` command does."""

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
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.shapley import Shapley
from survforest_cli.survival.landmarks import CLOCKS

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
        super().__init__(model, source, PredictOptions(**vars(options)), workers, visits)
        self.key = self.copied[0] if self.copied else "row"
        if self.key in COLUMNS:
            raise InputError(f"The output would have two columns {self.key!r}. Rename the ID.")
        self.explain_with(
            Shapley(model, self.outputs, _background(model, background) if background else None)
        )

    def score(self, table: Table) -> Batch:
        """A row that has no risk has nothing to explain, and is left out."""
        scored = self.predict(table, self.outputs)
        assert self.shapley
        shares = self.shapley.explain(scored.inputs.x, scored.now.so_far)
        names = [feature.name for feature in self.model.encoding.features]
        row, time, feature = np.nonzero(~np.isnan(shares.contribution))
        keys = cells.plain(table, self.key) if self.copied else pa.array(table.positions)
        text = _as_typed(scored.now.table, names)
        columns = [
            keys.take(scored.now.active[row]),
            pa.array(self.outputs.horizons.times[time]),
            pa.array(names).take(feature),
            text.take(feature * scored.now.active.size + row),
            *(numbers_column(x[row, time, feature].round(DECIMALS) + 0.0) for x in shares[:2]),
            *(numbers_column(x[row, time].round(DECIMALS)) for x in shares[2:]),
        ]
        return Batch(table, pa.table(columns, [self.key, *COLUMNS]), scored.counts)


def _as_typed(table: Table, names: Sequence[str]) -> pa.Array:
    """The features' cells as text, one column after another."""
    columns = (cells.as_text(table, table.header.find(name, "a feature")) for name in names)
    return pa.concat_arrays([column.combine_chunks() for column in columns])


def _background(model: Model, table: Table) -> Array:
    """The user's rows as values. Without a column for the time so far, they have just entered."""
    table, plan = table.with_na(model.na), model.landmarking
    if plan and not any(map(table.header.lookup, CLOCKS)):
        table = plan.with_clocks(table, np.full(len(table), plan.earliest), None)
    values = read_values(table, model.encoding.features)[0]
    order = np.argsort(hash_numbers(values))  # so that the file's order does not matter
    if order.size > MOST_BACKGROUND:
        log.info(f"Using {MOST_BACKGROUND} of the {order.size:,} rows of the background.")
        order = order[np.linspace(0, order.size - 1, MOST_BACKGROUND).astype(int)]
    return values[:, order]
