"""Landmarking (van Houwelingen 2007): learn the risk ahead from what is known now.

Each lifetime gives a row at several moments, its landmarks. A row has the values that were known
then, and the time from then to the end. What the values did later is thereby part of the risk.
"""

import dataclasses
import zlib

import numpy as np
import pyarrow as pa

from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import Array
from survforest_cli.survival.history import History, Rows, distinct_moments

SO_FAR, SINCE = "(time so far)", "(time since visit)"  # the features that landmarks add
CLOCKS = (SO_FAR, SINCE)
PER_LIFETIME = 6  # landmarks, on average
MOST_ROWS = 100_000  # a larger study has fewer for each lifetime
MOST_FIRST_ROWS = 20_000  # further landmarks, on entry
# The latest landmarks have little follow-up ahead, so past this quantile they count as one time.
LATE = 0.9


@dataclasses.dataclass(frozen=True)
class Landmarking:
    """Where the landmarks fall. With these, the same table gives the same rows again."""

    spacing: float  # between one lifetime's landmarks
    grain: float  # they are whole multiples of this, such as a day; 0 if they need not be
    first_share: float  # of the lifetimes, that also have one on entry
    late: float  # the largest time so far that the model tells apart
    earliest: float  # no one was at risk before this
    reach: float  # nor after this

    def rows(self, history: History) -> Rows:
        """Every lifetime's rows at its landmarks."""
        lifetimes, moments = self._moments(history)
        return history.at(moments, lifetimes)

    def describe(self, rows: Rows) -> Table:
        """The rows' table, with the features that come from their past. All such are made here."""
        if rows.so_far is None:
            return rows.table
        # With no visit, a row's values are fresh.
        since = np.zeros(len(rows.table)) if rows.since is None else rows.since
        table = rows.table.cells
        for name, column in zip(CLOCKS, (np.minimum(rows.so_far, self.late), since), strict=True):
            table = table.append_column(name, pa.array(column))
        header = dataclasses.replace(rows.table.header, names=(*rows.table.header.names, *CLOCKS))
        return dataclasses.replace(rows.table, header=header, cells=table)

    def _moments(self, history: History) -> tuple[Array, Array]:
        """Each subject's landmarks have a phase of their own, so that together they cover all time.

        It comes from the ID, which neither the order of the rows nor later data can change.
        """
        ids = cells.levels(history.table, history.roles.id or "")
        outcome = history.outcome
        hashes = mix(np.array([zlib.crc32(name.encode()) for name in ids.names], np.uint64))
        phase, chosen = (mix(hashes + np.uint64(k))[ids.code] / 2.0**64 for k in (1, 2))
        counts = np.ceil((outcome.time - outcome.start) / self.spacing - phase).astype(int)
        lifetimes = np.repeat(np.arange(counts.size), counts)
        number = np.arange(lifetimes.size) - (np.cumsum(counts) - counts)[lifetimes]
        moments = outcome.start[lifetimes] + (number + phase[lifetimes]) * self.spacing
        first = np.flatnonzero(chosen < self.first_share)
        lifetimes = np.r_[first, lifetimes]
        moments = np.r_[outcome.start[first], moments]
        if self.grain:
            moments = np.floor(moments / self.grain + 1e-6) / (1 / self.grain)
            moments = np.maximum(moments, outcome.start[lifetimes])
        return distinct_moments(lifetimes, moments)


def plan_landmarks(history: History) -> Landmarking:
    """Enough landmarks to see each lifetime several times, up to a limit on the rows."""
    outcome = history.outcome
    whole = not (np.r_[outcome.time, outcome.start] % 1).any()
    grain = history.calendar.grain if history.calendar else float(whole)
    # Rounding hides the last bits, which the order of a sum can change.
    lived = float(f"{(outcome.time - outcome.start).sum():.8g}")
    count = max(int((outcome.time > outcome.start).sum()), 1)
    spacing = max(lived / min(PER_LIFETIME * count, MOST_ROWS), grain, 1e-300)
    span = float(outcome.start.min()), float(outcome.time.max())
    plan = Landmarking(spacing, grain, min(MOST_FIRST_ROWS / count, 1), np.inf, *span)
    late = np.quantile(plan._moments(history)[1], LATE, method="higher")
    return dataclasses.replace(plan, late=float(late))
