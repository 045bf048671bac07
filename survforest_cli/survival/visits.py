"""Measurements and events over time, indexed so as to find a subject's past at any moment."""

import dataclasses
import decimal
import functools
import logging
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.errors import InputError, counted, listing, quoted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.survival.calendar import Calendar, read_dates
from survforest_cli.survival.options import OutcomeRoles

NO_OWNER = -1
ROUNDING = 1e-9  # relative slack on a moment
PLAIN_NUMBER = re.compile(r"\d+(\.\d*)?([eE]\+\d\d?)?")
ONE_KIND = ("",)  # without --visit-kind
ONE_CLOCK = (
    "Give each visit a date, or the time since its subject's start. If these numbers are dates, "
    "add --date-format excel, sas or stata; write Unix seconds as dates."
)
JUST_NOW = 1e-6  # a time since a visit that is no more than rounding


class Index(NamedTuple):
    """The visits in order of kind, owner and time. A visit's `place` is its position here."""

    times: Array  # the distinct ones
    row: Array  # by place: its row in the table
    key: Array  # by place: one ascending number for its kind, owner and time
    time: Array  # by place


class Past(NamedTuple):
    """By moment: the places of its owner's visits of one kind. With none yet, last < first."""

    first: Array
    last: Array
    since: Array  # the time since the last, or NaN

    def or_later(self, other: "Past") -> "Past":
        """For each moment, whichever of two kinds was seen last."""
        later = (other.since < self.since) | np.isnan(self.since)
        return Past(*(np.where(later, *pair) for pair in zip(other, self, strict=True)))


@dataclasses.dataclass(frozen=True)
class Visits:
    """Rows that each belong to an owner, and hold from their time until its next row."""

    table: Table
    owner: Array  # by row; NO_OWNER for one that can never be known
    time: Array
    ids: "Ids | None" = None  # None for start-stop rows
    dated: bool = False  # whether the times are day numbers
    joined: bool = False  # whether this is a second table, beside that of the subjects
    clock: str | None = None  # the column of the times
    measured: tuple[str, ...] = ()  # the columns other than the ID, the time and the kind
    kinds: tuple[str, ...] = ONE_KIND
    kind: Array | int = 0  # by row: a position in those
    _columns: dict[str, tuple[pa.Array, Array | None]] = dataclasses.field(
        default_factory=dict, init=False
    )
    _numbers: dict[str, Array] = dataclasses.field(default_factory=dict, init=False)

    def on_clock(self, moment: Array, calendar: Calendar | None) -> Array:
        """Times since the start, as the visits' own times are counted."""
        if calendar and self.dated:
            return calendar.days(moment)
        return moment + abs(moment) * ROUNDING

    def until(self, owner: Array, end: Array, calendar: Calendar | None) -> "Visits":
        """Without the visits after these owners' lifetimes, so that no choice can rest on them."""
        latest = np.full(self._owners + 1, -np.inf)  # the spare one is NO_OWNER's
        np.maximum.at(latest, owner, self.on_clock(end, calendar))
        kept = self.time <= latest[self.owner]
        return dataclasses.replace(self, owner=np.where(kept, self.owner, NO_OWNER))

    def past(self, kind: str, owner: Array, moment: Array, calendar: Calendar | None) -> Past:
        """Nothing is later than the moment. A visit is known from its own day on."""
        index, when = self.index, self.on_clock(moment, calendar)
        known = (owner != NO_OWNER) & ~np.isnan(when) & (kind in self.kinds)
        number = self.kinds.index(kind) if kind in self.kinds else 0
        base = (number * self._owners + owner.astype(np.int64)) * index.times.size
        sought = base + np.searchsorted(index.times, when, "right")
        order = np.argsort(sought)  # which costs less than the search of a long log then saves
        first, last = np.empty((2, owner.size), np.int64)
        first[order] = np.searchsorted(index.key, base[order])
        last[order] = np.searchsorted(index.key, sought[order]) - 1
        last = np.where(known, last, first - 1)
        latest = index.time[last]
        since = (when - latest) / calendar.unit if calendar and self.dated else moment - latest
        return Past(first, last, np.where(last < first, np.nan, since.clip(0)))

    def places(self, kind: str) -> slice:
        """Those of all the visits of one kind."""
        size = self._owners * self.index.times.size
        return slice(*np.searchsorted(self.index.key, size * (self.kinds.index(kind) + np.r_[:2])))

    def known_at(
        self, table: Table, owner: Array, moment: Array, calendar: Calendar | None
    ) -> tuple[Table, Array]:
        """The table's rows with what was known at their moments, and the time since any visit."""
        pasts = (self.past(kind, owner, moment, calendar) for kind in sorted(self.kinds))
        past = functools.reduce(Past.or_later, pasts)
        names = self.measured if self.joined else self.table.cells.column_names
        columns = {name: self.latest(name, past) for name in names}
        if self.kinds != ONE_KIND:
            # `summarise` fills in a column for each kind, and options may name it before then.
            # Only there can a column be read that has numbers for one kind and words for another.
            blank = [*self.kinds, *filter(self._is_mixed, self.measured)]
            columns |= dict.fromkeys(blank, pa.nulls(len(table)))
        labels = table.header.labels | self.table.header.labels
        header = dataclasses.replace(table.header, labels=labels)
        rows = table.rows if self.joined else self.table.rows[self.index.row[past.last]]
        if self.joined:
            both = f"{header.source} with {self.table.header.source}"
            header = dataclasses.replace(header, source=both)
        return with_columns(
            dataclasses.replace(table, header=header, rows=rows), columns
        ), past.since

    def _is_mixed(self, name: str) -> bool:
        return cells.is_text(self._column(name)[0].type) and not np.isnan(self.numbers(name)).all()

    def has_values(self, kind: str, name: str) -> bool:
        """Whether any visit of this kind fills in a column."""
        filled, places = self._column(name)[1], self.places(kind)
        return filled is None or bool(filled[places.stop - 1] >= places.start)

    def latest(self, name: str, past: Past) -> pa.Array:
        """A value that a visit lacks is carried forward from the last one that has it."""
        column, filled = self._column(name)
        place = past.last
        if filled is not None:
            place = np.where(filled[place] < past.first, place, filled[place])
        return column.take(pa.array(self.index.row[place], mask=past.last < past.first))

    def numbers(self, name: str) -> Array:
        """By place: a column's numbers, with NaN for any other cell."""
        if name not in self._numbers:
            numbers = cells.parse_numbers(self.table, name).numbers[self.index.row]
            numbers[np.isinf(numbers)] = np.nan
            self._numbers[name] = numbers
        return self._numbers[name]

    @functools.cached_property
    def _owners(self) -> int:
        return len(self.ids.names) if self.ids else int(self.owner.max()) + 1

    @functools.cached_property
    def index(self) -> Index:
        low, high = self.time.min(), self.time.max()
        if high - low < self.time.size and not (self.time % 1).any():  # ranked with no sorting
            times, key = np.arange(low, high + 1), (self.time - low).astype(np.int64)
        else:
            times, key = np.unique(self.time, return_inverse=True)
        key += (np.int64(self._owners) * self.kind + self.owner) * times.size
        key[self.owner == NO_OWNER] = -1
        row = np.argsort(key)
        key = key[row]
        repeats = (key[1:] == key[:-1]) & (key[1:] >= 0) & bool(self.measured)
        if (tied := np.flatnonzero(np.r_[repeats, False] | np.r_[False, repeats])).size:
            row[tied] = row[tied][self._break_ties(row[tied], key[tied])]
        return Index(times, row, key, self.time[row])

    def _break_ties(self, tied: Array, keys: Array) -> Array:
        """The time of day decides, and then the other cells, so that the file's order does not."""
        by = [pa.array(keys)]
        if self.clock and cells.matching(cells.as_text(self.table, self.clock), ":").any():
            by.append(pa.array(dates.time_of_day(self.table, self.clock)[tied]))
        columns = (cells.plain(self.table, name) for name in self.measured)
        by += [column.take(tied) for column in columns if not pa.types.is_nested(column.type)]
        names = [str(number) for number in range(len(by))]
        ascending = [(name, "ascending") for name in names]
        return np.asarray(pc.sort_indices(pa.table(by, names), ascending))

    def _column(self, name: str) -> tuple[pa.Array, Array | None]:
        """Its cells and, if some are missing, the last filled place by each place."""
        if name not in self._columns:
            column, filled, last = self.table.column(name), None, None
            if self.ids and cells.is_plain(column.type):
                filled, numbers = _filled(self.table, name)
                # A second table may have another decimal mark than the one that it is joined to.
                own = name in self.measured and (self.joined or self.kinds != ONE_KIND)
                if own and numbers is not None and cells.is_text(column.type):
                    column = pa.chunked_array([pa.array(numbers, mask=~filled)])
            if filled is not None and not filled.all():
                last = np.maximum.accumulate(np.arange(filled.size) * filled[self.index.row])
            self._columns[name] = column.combine_chunks(), last
        return self._columns[name]

    def report_unmatched(self, source: str, log: logging.Logger, until: float = np.inf) -> None:
        """Count the visits, up to a time, whose subjects were never looked up from `source`."""
        assert self.ids
        matched = self.ids.matched(source, self.table.header.source)[self.owner]
        if (stray := ~matched & (self.time <= until)).any():
            (log.info if matched.any() else log.warning)(
                f"Ignored {counted(int(stray.sum()), 'visit')} of subjects who are not in "
                f"{source}, the first in row {self.table.rows[stray.argmax()]} of "
                f"{self.table.header.source}."
            )


class Ids:
    """The owners' IDs. Another table may spell a number differently, as 007 or 7.0 for 7."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._exact = {name: owner for owner, name in enumerate(names)}
        self._asked: dict[str, int] = {}  # every ID that has been looked up, with its owner

    @functools.cached_property
    def _by_number(self) -> dict[str, int]:
        return {_as_number(name): owner for owner, name in enumerate(self.names)}

    def owners(self, table: Table, name: str) -> Array:
        """The owner of each ID in a column, or NO_OWNER if it has no visit."""
        found, exact = cells.levels(table, name), self._exact
        owners = [
            exact[own] if own in exact else self._by_number.get(_as_number(own), NO_OWNER)
            for own in found.names
        ]
        self._asked.update(zip(found.names, owners, strict=True))
        return np.array(owners, int)[found.code]

    def matched(self, first: str, second: str) -> Array:
        """By owner, whether it was looked up. Raises if any lookup had two readings."""
        claims = np.bincount(1 + np.array([*self._asked.values()], int), None, len(self.names) + 1)
        if doubtful := [self.names[owner] for owner in np.flatnonzero(claims[1:] != 1)]:
            numbers = {*map(_as_number, doubtful)} & {*map(_as_number, self._asked)}
            if numbers:
                alike = {
                    own for own in (*self._asked, *doubtful) if _as_number(own) == min(numbers)
                }
                raise InputError(
                    f"The IDs {listing(sorted(alike))} in {first} and {second} may be one subject "
                    "or several.\nSpell each subject's ID in one way in both tables."
                )
        return claims[1:] > 0


def _as_number(name: str) -> str:
    """The one spelling of an ID that is a number."""
    if name.isdigit():
        return name.lstrip("0") or "0"
    if not PLAIN_NUMBER.fullmatch(name):
        return name
    return re.sub(r"\.0*$", "", format(decimal.Decimal(name), "f"))


def with_columns(table: Table, columns: dict[str, pa.Array]) -> Table:
    """The table with these columns added, or in place of those of the same names."""
    merged = dict(zip(table.cells.column_names, table.cells.columns, strict=True)) | columns
    header = dataclasses.replace(table.header, names=tuple(merged))
    return dataclasses.replace(table, header=header, cells=pa.table(merged))


def _filled(table: Table, name: str) -> tuple[Array, Array | None]:
    """By row, whether a column has a value; and the values, if they are plain numbers."""
    if not cells.parse_numbers(table.take(slice(cells.DATE_SAMPLE)), name).strays.size:
        numbers, strays = cells.parse_numbers(table, name)
        words = table.column(name).filter(np.isnan(numbers)).unique().cast(pa.string())
        none = f"^ *({'|'.join(cells.ZERO_WORDS)}) *$"
        if not (strays.size or cells.matching(words, none).any()):
            return ~np.isnan(numbers), numbers
    found = cells.levels(table, name)
    return np.array([bool(level) for level in found.names])[found.code], None


def read_visits(table: Table, roles: OutcomeRoles, first: tuple[str, ...] | None = None) -> Visits:
    """Read whose each visit is, when and of what kind. `first` are the columns to join them to."""
    if not (roles.id and roles.visit_time):
        raise InputError("Visits need --id and --visit-time, to say whose they are and of when.")
    key = table.header.find(roles.id, "--id")
    clock = table.header.find(roles.visit_time, "--visit-time")
    sort = roles.visit_kind and table.header.find(roles.visit_kind, "--visit-kind")
    if sort in (key, clock):
        raise InputError(f"Column {quoted(sort)} cannot have two roles in the visits.")
    dated = dates.is_dated(table, clock, roles.date_format)
    if dated and not roles.start:
        raise table.error(0, clock, "visits have dates", "Give the outcome as --start and --end.")
    time = read_dates(table, clock, roles) if dated else cells.numbers(table, clock)
    _refuse_blanks(table, clock, "time", np.isnan(time))
    ids = _read_labels(table, key, "ID")
    kinds = _read_labels(table, sort, "kind") if sort else None
    measured = tuple(name for name in table.header.names if name not in (key, clock, sort))
    added = [*(kinds.names if kinds else ()), *(measured if first else ())]
    if clash := {*map(str.casefold, first or table.header.names)} & {*map(str.casefold, added)}:
        cause = "is both a column and a kind of visit" if kinds else "is a column of both tables"
        raise InputError(f"{listing(sorted(clash))} {cause}. Rename one.")
    visits = Visits(table, ids.code, time, Ids(ids.names), dated, bool(first), clock, measured)
    return dataclasses.replace(visits, kinds=(*kinds.names,), kind=kinds.code) if kinds else visits


def _read_labels(table: Table, name: str, noun: str) -> cells.Levels:
    found = cells.levels(table, name)
    _refuse_blanks(table, name, noun, np.array([not level for level in found.names])[found.code])
    return found


def _refuse_blanks(table: Table, name: str, noun: str, blank: Array) -> None:
    if blank.any():
        cause = f"the visit's {noun} is missing"
        raise table.error(blank.argmax(), name, cause, "Fill it in, or delete the row.")
