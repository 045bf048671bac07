"""Notice where new data is unlike the training data, and say so."""

import dataclasses
from typing import Any

import numpy as np

from survforest_cli.errors import counted, listing, log
from survforest_cli.features.values import SURPRISES, Surprises, by_column, describe_surprises
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import EVENT
from survforest_cli.model.model import Model
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

MOST_TIME_RATIO = 5.0  # between typical event times; the nearest units, days and weeks, differ by 7
NOTABLE_SHARE = 0.1  # of a column, out of range; new data of the same kind has far fewer
FEWEST_NOTABLE = 10  # values; a few prove nothing


@dataclasses.dataclass
class RunCounts:
    """What a run of `predict` has met so far."""

    rows: int = 0
    skipped: int = 0  # empty rows
    surprises: Surprises = dataclasses.field(default_factory=Surprises)

    def document(self) -> dict[str, Any]:
        """As `--summary` saves it."""
        columns = {kind: by_column(self.surprises, kind) for kind in SURPRISES}
        totals = {kind: sum(counts.values()) for kind, counts in columns.items()}
        return {"rows": self.rows, "skipped_empty_rows": self.skipped, **totals, "columns": columns}

    def announce(self, model: Model, conditional: bool) -> None:
        """A note, or a warning if an unattended job's owner should look."""
        parts = [f"Scored {counted(self.rows, 'row')}", *describe_surprises(self.surprises)]
        if self.skipped:
            parts.append(f"{counted(self.skipped, 'empty row')} skipped")
        unanswered = conditional and by_column(self.surprises, "empty_results")
        notable = self.skipped or unanswered or by_column(self.surprises, "unseen_levels")
        (log.warning if notable else log.info)(f"{'; '.join(parts)}.")
        _warn_of_lost_columns(model, self.rows, self.surprises)


def report_surprises(model: Model, table: Table, surprises: Surprises) -> None:
    """For the commands that read a whole table: a warning if it seems unlike the training data."""
    if findings := describe_surprises(surprises):
        most_outside = max(by_column(surprises, "out_of_range").values(), default=0)
        many_outside = most_outside >= max(FEWEST_NOTABLE, NOTABLE_SHARE * len(table))
        notable = many_outside or by_column(surprises, "unseen_levels")
        (log.warning if notable else log.info)(f"{table.header.source}: {'; '.join(findings)}.")
        _warn_of_lost_columns(model, len(table), surprises)


def _warn_of_lost_columns(model: Model, rows: int, surprises: Surprises) -> None:
    """Name the features that have lost over half of the values that they had in training."""
    if lost := [
        feature.name
        for feature in model.encoding.features
        if (filled := surprises["filled_values", feature.name]) >= FEWEST_NOTABLE
        and 1 - filled / rows < (1 - feature.missing / model.training.rows) / 2
    ]:
        log.warning(f"Far more values are missing than in training in {listing(lost)}.")


def check_time_scale(grid: TimeGrid, outcome: Outcome, source: str) -> None:
    """Warn if both the typical event time and the length of follow-up are far from training's."""
    usual = float(grid.edges[grid.steps_reaching([0.5])[0]])
    events = outcome.time[outcome.status == EVENT]
    if events.size and usual and (own := float(np.median(events))):
        ratios = np.array([own / usual, outcome.time.max() / grid.follow_up])
        if (ratios > MOST_TIME_RATIO).all() or (ratios < 1 / MOST_TIME_RATIO).all():
            log.warning(
                f"The median event time is {own:g} in {source}, and was {usual:g} in training. "
                "If the time scales differ, as days and years do, convert the times first."
            )
