"""Measurements over time, indexed so as to find what was known of a subject at any moment."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.errors import InputError, listing
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.survival.calendar import Calendar, read_dates
from survforest_cli.survival.options import OutcomeRoles

NO_OWNER = -1
ROUNDING = 1e-9  # relative slack on a moment


@dataclasses.dataclass(frozen=True)
class Visits:
    """Rows that each belong to an owner, and hold from their time until its next row."""

    table: Table
    owner: Array  # by row
    time: Array
    names: dict[str, int] | None = None  # each ID's number as an owner; None for start-stop rows
    dated: bool = False  # whether the times are day numbers
    joined: tuple[str, ...] | None = None  # of a second table, the columns to join to the first
    clock: str | None = None  # the column of the times
    _columns: dict[str, tuple[pa.Array, Array | None]] = dataclasses.field(default_factory=dict)

    def owners(self, table: Table, name: str) -> Array:
        """The owner of each ID in a column, or NO_OWNER if it has no visit."""
        found = cells.levels(table, name)
        numbers = self.names or {}
        return np.array([numbers.get(level, NO_OWNER) for level in found.names], int)[found.code]

    def known_at(
        self, table: Table, owner: Array, moment: Array, calendar: Calendar | None
    ) -> tuple[Table, Array]:
        """The table's rows with what was known at their moments, and the time since each visit.

        A value that a visit lacks is carried forward from the last one that has it. Before the
        first visit, all are missing.
        """
        clock = calendar if self.dated else None
        owner = owner.astype(np.int64)
        when = clock.days(moment) if clock else moment + abs(moment) * ROUNDING
        times, order, keys = self._index
        base = owner * times.size  # an owner's keys start here
        first = np.searchsorted(keys, base)
        place = np.searchsorted(keys, base + np.searchsorted(times, when, "right")) - 1
        row = order[place]
        unseen = (place < first) | np.isnan(when)
        since = (when - self.time[row]) / clock.unit if clock else moment - self.time[row]
        columns = {name: table.column(name) for name in table.cells.column_names if self.joined}
        for name in self.joined or self.table.cells.column_names:
            column, last = self._column(name)
            source = row if last is None else np.where(last[place] < first, row, order[last[place]])
            columns[name] = column.take(pa.array(source, mask=unseen))
        labels = table.header.labels | self.table.header.labels
        header = dataclasses.replace(table.header, names=tuple(columns), labels=labels)
        if self.joined:
            both = f"{header.source} with {self.table.header.source}"
            header = dataclasses.replace(header, source=both)
        rows = table.rows if self.joined else self.table.rows[row]
        known = Table(header, pa.table(columns), rows, table.positions)
        return known, np.where(unseen, np.nan, since.clip(0))

    @functools.cached_property
    def _index(self) -> tuple[Array, Array, Array]:
        """The distinct times, the rows by owner and time, and in that order a key for both."""
        if self.dated and not (self.time % 1).any():  # whole days need no sorting to be ranked
            times = np.arange(self.time.min(), self.time.max() + 1)
            rank = (self.time - times[0]).astype(np.int64)
        else:
            times, rank = np.unique(self.time, return_inverse=True)
        keys = self.owner.astype(np.int64) * times.size + rank
        order = np.argsort(keys)
        keys = keys[order]
        tied = np.flatnonzero(np.diff(keys) == 0)
        if (tied := np.union1d(tied, tied + 1)).size:
            order[tied] = order[tied][self._break_ties(order[tied], keys[tied])]
        return times, order, keys

    def _break_ties(self, tied: Array, keys: Array) -> Array:
        """The time of day decides, and then the other cells, so that the file's order does not."""
        rows = self.table.take(tied)
        hours = dates.time_of_day(rows, self.clock) if self.clock else np.zeros(tied.size)
        by = [pa.array(keys), pa.array(hours)]
        for name in filter(None, (self.clock, *rows.header.names)):
            column = cells.plain(rows, name)
            if not pa.types.is_nested(column.type):
                by.append(column)
        names = [str(number) for number in range(len(by))]
        ascending = [(name, "ascending") for name in names]
        return np.asarray(pc.sort_indices(pa.table(by, names), ascending))

    def _column(self, name: str) -> tuple[pa.Array, Array | None]:
        """Its cells and, if some are missing, the last filled place by each place in the index."""
        if name not in self._columns:
            column = self.table.column(name)
            filled = None
            if self.names is not None and cells.is_plain(column.type):
                filled, numbers = _filled(self.table, name)
                # A second table may have another decimal mark than the one that it is joined to.
                if self.joined and numbers is not None and cells.is_text(column.type):
                    column = pa.chunked_array([pa.array(numbers, mask=~filled)])
            last = None
            if filled is not None and not filled.all():
                last = np.maximum.accumulate(np.arange(filled.size) * filled[self._index[1]])
            self._columns[name] = column.combine_chunks(), last
        return self._columns[name]


def _filled(table: Table, name: str) -> tuple[Array, Array | None]:
    """By row, whether a column has a value; and the values, if they are plain numbers."""
    if not cells.parse_numbers(table.take(slice(cells.DATE_SAMPLE)), name).strays.size:
        numbers, strays = cells.parse_numbers(table, name)
        absent = np.flatnonzero(np.isnan(numbers))
        words = cells.as_text(table.take(absent), name)
        if not (strays.size or cells.matching(words, f"^({'|'.join(cells.ZERO_WORDS)})$").any()):
            return ~np.isnan(numbers), numbers
    found = cells.levels(table, name)
    return np.array([bool(level) for level in found.names])[found.code], None


def read_visits(table: Table, roles: OutcomeRoles, first: tuple[str, ...] | None = None) -> Visits:
    """Index a table by --id and --visit-time. `first` names the columns of a table to join to."""
    if not (roles.id and roles.visit_time):
        raise InputError("Visits need --id and --visit-time, to say whose they are and of when.")
    key = table.header.find(roles.id, "--id")
    clock = table.header.find(roles.visit_time, "--visit-time")
    dated = dates.is_dated(table, clock, roles.date_format)
    if dated and not roles.start:
        raise table.error(0, clock, "visits have dates", "Give the outcome as --start and --end.")
    time = read_dates(table, clock, roles) if dated else cells.numbers(table, clock)
    ids = cells.levels(table, key)
    blank = np.array([not level for level in ids.names])[ids.code]
    for name, noun, absent in ((clock, "time", np.isnan(time)), (key, "ID", blank)):
        if absent.any():
            cause = f"the visit's {noun} is missing"
            raise table.error(absent.argmax(), name, cause, "Fill it in, or delete the row.")
    others = tuple(name for name in table.header.names if name not in (key, clock))
    joined = None if first is None else others
    if joined == ():
        raise InputError(f"{table.header.source} has no column of measurements.")
    if clash := {*map(str.casefold, first or ())} & {*map(str.casefold, joined or ())}:
        raise InputError(f"Both tables have the column {listing(sorted(clash))}. Rename one.")
    names = dict(zip(ids.names, range(len(ids.names)), strict=True))
    return Visits(table, ids.code, time, names, dated, joined, clock)
