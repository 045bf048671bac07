"""Predictions in the form in which they are judged, whoever made them."""

import dataclasses
import functools

from survforest_cli.evaluate.concordance import ranks
from survforest_cli.kernels.types import Array
from survforest_cli.survival.time_grid import TimeGrid


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Rankings, and risks if there are any."""

    horizons: Array
    ranking: Array  # (rows, 1 + horizons): over all follow-up, then at each; higher is riskier
    risk: Array | None  # (rows, horizons)
    times: Array  # ascending; the Brier score is integrated over these
    risk_over_time: Array | None  # (rows, times)
    periods: TimeGrid | None = None  # a discrete model's; `times` are then among its periods

    def take(self, rows: Array | slice) -> "Predictions":
        by_row = {name: getattr(self, name) for name in ("ranking", "risk", "risk_over_time")}
        return dataclasses.replace(self, **{k: v[rows] for k, v in by_row.items() if v is not None})

    @functools.cached_property
    def ranks(self) -> list[Array]:
        """For each column of `ranking`, the rows' ranks. They are shared by bootstrap rounds."""
        return [ranks(column) for column in self.ranking.T]
