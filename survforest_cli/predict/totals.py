"""`predict --totals`: how many rows will have the event, and how much value goes with them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.errors import InputError, log
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.features.values import read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Source, Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.model.uncertainty import Uncertainty, band_of
from survforest_cli.parallel import Workers
from survforest_cli.predict.batches import Batch, TableScorer
from survforest_cli.predict.options import PredictOptions
from survforest_cli.survival.calendar import as_of_day, read_amounts
from survforest_cli.survival.forecast import DECIMALS
from survforest_cli.survival.options import DAYS_IN

ENDS = np.array([-1.959964, 1.959964])  # of the range, in standard deviations of a normal curve
MOST_SKEW = 4.0  # beyond which Wilson and Hilferty's (1931) form of a gamma curve fails
SUMS = 5  # before those by term: the amount, what remains of it, and three cumulants of its loss


class Totals(dict[str, Array]):
    """By group: (causes, horizons, amounts, sums). Those of any two sets of rows add up."""

    def __add__(self, other: Any) -> "Totals":
        other = other or {}
        return Totals({name: self.get(name, 0) + other.get(name, 0) for name in self | other})

    __radd__ = __add__


class TotalsScorer(TableScorer):
    """As `predict`, but each batch gives only sums, which are among its counts."""

    def __init__(
        self,
        model: Model,
        source: Source,
        options: PredictOptions,
        workers: Workers,
        visits: Table | None = None,
        watch_drift: bool = False,
    ) -> None:
        self.by = options.by and source.header.find(options.by, "--by")
        self.value = options.value and source.header.find(options.value, "--value")
        keep = tuple(filter(None, (self.by, self.value)))
        options = dataclasses.replace(options, totals=False, by=None, value=None, keep=keep)
        super().__init__(model, source, options, workers, visits, watch_drift)
        survival = dataclasses.replace(options, type="survival", cause=())
        self.survival = self._outputs(survival) if len(model.schema.causes) > 1 else None
        self.error = model.uncertainty or Uncertainty.of_life_table(model.grid)
        lines = len(self.outputs.causes), self.outputs.horizons.times.size
        self.shape = *lines, 1 + bool(self.value), SUMS + self.error.bias.shape[1]
        if self.by in next(self._lines(np.zeros(self.shape))):
            raise InputError(f"The output would have two columns {self.by!r}. Rename one.")

    def score(self, table: Table) -> Batch:
        """A row with no risk at a horizon is not counted there."""
        scored, (causes, horizons, *_) = self.predict(table, self.outputs), self.shape
        rows = table.with_na(self.model.schema.na).take(scored.now.active)
        names, group = self._groups(rows)
        values = [read_amounts(rows, self.value, "value")] if self.value else []
        risks = scored.results.T.reshape(causes, horizons, len(rows))
        alive = 1 - risks[0]
        if self.survival:
            alive = self.survival.predict(scored.inputs, scored.now.so_far).values.T
        start = np.zeros(len(rows))
        if scored.now.so_far is not None and not self.model.landmarking:
            start = np.nan_to_num(scored.now.so_far)

        features, _ = read_values(scored.now.table, self.model.encoding.features)
        bands = band_of(self.error.bands, features)
        dense = SUMS + self.error.knots.size - 1
        place = np.vstack([np.arange(dense)[:, None].repeat(len(rows), 1), dense + bands])
        place = (place + group * self.shape[-1]).ravel()
        sums = np.zeros((len(names), *self.shape))
        for cause, horizon in np.ndindex(causes, horizons):
            end = start + self.outputs.horizons.times[horizon]
            shares = self.error.period_shares(self.model.grid, self._cause(cause), start, end)
            shares = np.vstack([shares, np.ones(bands.shape)])
            for at, amount in enumerate([np.ones(len(rows)), *values]):
                terms = _terms(amount, risks[cause, horizon], alive[horizon], shares)
                found = np.bincount(place, terms.ravel(), len(names) * self.shape[-1])
                sums[:, cause, horizon, at] = found.reshape(-1, self.shape[-1])
        scored.counts.totals = Totals(zip(names, sums, strict=True))
        return Batch(table, pa.table({}), scored.counts)

    def _groups(self, rows: Table) -> tuple[list[str], Array]:
        """Their names, and each row's place among them. All words for missing are one group."""
        if not self.by:
            return [""], np.zeros(len(rows), int)
        levels = cells.levels(rows, self.by)
        names, place = np.unique(np.array(levels.names, object), return_inverse=True)
        self._refuse_too_many({*names, *(self.counts.totals or ())})
        return names.tolist(), place[levels.code]

    @property
    def leaves_out_rows(self) -> bool:
        return any(kind == "empty_results" for kind, _ in self.counts.surprises)

    def table(self) -> pa.Table:
        """The result, once every batch is in the counts."""
        if not self.model.uncertainty:
            log.warning("This model's ranges allow for neither groups nor dates. Fit it again.")
        if self.leaves_out_rows:
            log.warning("The totals leave out rows that have no risk. 'rows' counts the others.")
        totals = self.counts.totals or Totals({"": np.zeros(self.shape)})
        self._refuse_too_many({*totals})
        lines = [
            ({self.by: name} if self.by else {}) | line
            for name in in_natural_order([*totals])
            for line in self._lines(totals[name])
        ]
        return pa.Table.from_pylist(lines)[: 0 if self.by and not self.counts.totals else None]

    def _lines(self, sums: Array) -> Iterator[dict[str, Any]]:
        for cause, horizon in np.ndindex(sums.shape[:2]):
            time, (count, *values) = self.outputs.horizons.times.item(horizon), sums[cause, horizon]
            name = self.model.schema.causes[self.outputs.causes[cause]]
            line: dict[str, Any] = {"cause": name} if self.options.cause else {}
            rows, remaining, events = count[:3].round(DECIMALS).tolist()
            low, high = self._range(count, cause, time)
            line |= {"time": time, "rows": int(rows), "events": events}
            # The whole numbers inside the range. Rounding outward would overcover a small count.
            line["events_low"] = int(min(np.ceil(low), np.floor(events)))
            line["events_high"] = int(max(np.floor(high), np.ceil(events)))
            line["remaining"] = remaining
            for value in values:
                low, high = self._range(value, cause, time)
                numbers = value[2], min(low, value[2]), max(high, value[2])
                for suffix, number in zip(("", "_low", "_high"), numbers, strict=True):
                    line[f"value_lost{suffix}"] = float(f"{number:.10g}")
            yield line

    def _range(self, sums: Array, cause: int, horizon: float) -> list[float]:
        """The ends of the range. Its centre is the expected loss, corrected for any known bias."""
        (whole, _, mean, chance, third), slopes, error = sums[:SUMS], sums[SUMS:], self.error
        if mean <= 0:
            return [0.0, 0.0]
        cause, roles = self._cause(cause), self.moments.roles
        days = horizon * DAYS_IN[roles.time_unit or "days"]
        slope = slopes[: error.knots.size - 1].sum()
        season, between_dates = error.calendar_error(cause, as_of_day(roles), days)
        centre = np.clip(mean + slopes @ error.bias[cause] + slope * season, 0, whole)
        model = max(slopes @ error.covariance[cause] @ slopes, 0) + slope**2 * between_dates
        variance = chance * max(centre / mean, 1) + model + 1e-100
        # The model's error multiplies the risks, so it is skewed as in a negative binomial count.
        third += (3 * chance + 2 * model) * model / mean * (1 - 2 * mean / whole)
        skew = np.clip(third / variance**1.5, -MOST_SKEW, MOST_SKEW) or 1e-6
        ends = 2 / skew * ((1 + skew * ENDS / 6 - skew**2 / 36).clip(0) ** 3 - 1)
        return (centre + np.sqrt(variance) * ends).clip(0, whole).tolist()

    def _cause(self, at: int) -> int:
        """A cause that had no event in training has no risk, so any error will do for it."""
        return min(self.outputs.causes[at], self.model.grid.causes - 1)

    def _refuse_too_many(self, groups: set[str]) -> None:
        limits.check(len(groups), limits.GROUPS, "groups", "Give --by a column with fewer.")
        lines = len(groups) * len(self.outputs.names)
        limits.check(lines, limits.TOTALS, "totals", "Ask for fewer horizons or groups.")


def _terms(amount: Array, risk: Array, alive: Array, shares: Array) -> Array:
    """(sums, rows). After SUMS comes how fast the loss rises with each term's log hazard."""
    amount, risk = amount * ~np.isnan(risk), np.nan_to_num(risk)
    chance = amount**2 * risk * (1 - risk)
    slope = -amount * (1 - risk) * np.log((1 - risk).clip(1e-300))
    cumulants = amount * risk, chance, chance * amount * (1 - 2 * risk)
    return np.vstack([amount, amount * np.nan_to_num(alive), *cumulants, slope * shares])
