"""The outcome of a study: when each row's follow-up ended, and how."""

import dataclasses
from typing import Any

import numpy as np

from survforest_cli.kernels.types import CENSORED, COMPETING, EVENT, Array


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Arrays by row. A row is at risk in (entry, time]; with no `entry`, from the start."""

    time: Array
    status: Array  # CENSORED, EVENT, or from COMPETING upward for each competing cause
    weight: Array
    subject: Array  # numbered from 0; a subject's rows are resampled together
    entry: Array | None = None

    @classmethod
    def unknown(cls, rows: int) -> "Outcome":
        """For rows that are to be predicted, whose ends have not come."""
        return cls(np.full(rows, np.inf), np.zeros(rows, np.uint8), np.ones(rows), np.arange(rows))

    def __len__(self) -> int:
        return self.time.size

    def take(self, rows: Any) -> "Outcome":
        """The outcome of these rows. Subjects keep their numbers."""
        arrays = (self.time, self.status, self.weight, self.subject, self.entry)
        taken: list[Any] = [None if array is None else array[rows] for array in arrays]
        return Outcome(*taken)

    @property
    def subjects(self) -> int:
        """The number of distinct subjects."""
        return int(np.count_nonzero(np.bincount(self.subject)))

    @property
    def events(self) -> int:
        """The number of rows that end in the event."""
        return int(np.count_nonzero(self.status == EVENT))

    @property
    def competing_events(self) -> int:
        """The number of rows that end in a competing event."""
        return int(np.count_nonzero(self.status >= COMPETING))

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size: how many equal rows these weighted ones are worth."""
        relative = self.weight / self.weight.max()
        return float(relative.sum() ** 2 / np.square(relative).sum())

    @property
    def start(self) -> Array:
        """The entry times, which are 0 if there is no late entry."""
        return np.zeros_like(self.time) if self.entry is None else self.entry

    def number_at_risk(self, time: float) -> int:
        """The rows that are under observation at a time, as a report counts them."""
        return int(np.count_nonzero((self.start <= time) & (time <= self.time)))

    def entering(self, entry: Array) -> "Outcome":
        """With these times of entry, unless every one is 0."""
        return dataclasses.replace(self, entry=entry if entry.any() else None)

    def about(self, cause: int) -> "Outcome":
        """With the cause of this status as the event, and all the others competing as one."""
        status = np.where(self.status == cause, EVENT, COMPETING * (self.status != CENSORED))
        return dataclasses.replace(self, status=status.astype(np.uint8))

    def until(self, end: Any) -> "Outcome":
        """With follow-up censored at this time, which each row may have for itself."""
        status = np.where(self.time > end, np.uint8(CENSORED), self.status)
        return dataclasses.replace(self, time=np.minimum(self.time, end), status=status)
