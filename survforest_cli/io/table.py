"""A table in memory that remembers where its rows came from."""

import collections
import contextlib
import dataclasses
import difflib
import functools
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, quoted
from survforest_cli.io.options import Reading
from survforest_cli.kernels.types import Array

DIGITS = re.compile(r"\d+")
MOST_COMMAS = 3  # in a column's name, if it is to be found in a comma-separated option


@dataclasses.dataclass(frozen=True)
class Header:
    """What is known of a table before its rows are read."""

    source: str  # the table's name in messages
    names: tuple[str, ...]
    decimal: str = "."  # empty while nothing has shown which mark is in use
    decimal_stated: bool = False  # whether the user gave the mark
    na: tuple[str, ...] = ()  # the user's own words for a missing value
    # For each column that has value labels, as in Stata and SPSS: the label of each code
    labels: dict[str, dict[Any, str]] = dataclasses.field(default_factory=dict)
    repeated: frozenset[str] = frozenset()  # names of several columns, which cannot be used
    from_1904: bool = False  # whether Excel's day numbers count from 1904, and not from 1900
    parts: tuple[tuple[int, str], ...] = ()  # of a folder: each file's first position, and name

    @functools.cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self.names)

    @functools.cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(name.strip().casefold(), []).append(name)
        return spellings

    def lookup(self, name: str) -> str | None:
        """The column of this name, in another letter case if need be; None if there is none."""
        if name in self._exact:
            return name
        matches = self._spellings.get(name.strip().casefold(), [])
        if len(matches) > 1:
            raise InputError(
                f"{self.source}: {quoted(name)} could be any of {listing(matches)}. Rename one."
            )
        return matches[0] if matches else None

    def find_all(self, names: Sequence[str], purpose: str) -> list[str]:
        """The columns that an option lists.

        Its value was split at every comma, even one inside a name such as "weight, kg". So
        neighbouring parts are joined again wherever that gives the name of a column.
        """
        found, start = [], 0
        while start < len(names):
            name, parts_used = self._longest_name(names[start : start + MOST_COMMAS + 1])
            found.append(self.find(name, purpose))
            start += parts_used
        return found

    def _longest_name(self, parts: Sequence[str]) -> tuple[str, int]:
        """The most leading parts that join into a column's name, and how many; else the first."""
        for count in range(len(parts), 1, -1):
            for comma in (", ", ","):
                if self.lookup(name := comma.join(parts[:count])):
                    return name, count
        return parts[0], 1

    def find(self, name: str, purpose: str) -> str:
        """As `lookup`, but an absent column is an error that says what it was wanted for."""
        found = self.lookup(name)
        if found is not None:
            return found
        close = difflib.get_close_matches(name.casefold(), self._spellings, 1)
        hint = f"Its columns are {listing(self.names)}."
        if close:
            hint = f"Did you mean {quoted(self._spellings[close[0]][0])}?"
        raise InputError(f"{self.source} has no column {quoted(name)} ({purpose}).\n{hint}")


def new_header(source: str, names: Sequence[str], reading: Reading, decimal: str = ".") -> Header:
    """A file's header. `decimal` is the mark that its text shows, which --decimal overrides."""
    limits.check(len(names), limits.COLUMNS, f"columns in {source}")
    counts, mark = collections.Counter(names), reading.decimal
    repeated = frozenset(name for name, count in counts.items() if count > 1)
    return Header(source, tuple(counts), mark or decimal, bool(mark), reading.na, repeated=repeated)


@dataclasses.dataclass(frozen=True)
class Table:
    """Some rows of a table, with their places in the file for messages and outputs."""

    header: Header
    cells: pa.Table
    rows: Array  # each row's number in its file; in CSV, the line on which it starts
    positions: Array  # each row's place after the header, from 1
    skipped: int = 0  # how many rows of nothing but separators were left out
    stands_for: Array | None = None  # by row, if the file was thinned: how many of its rows

    def __len__(self) -> int:
        return self.rows.size

    def column(self, name: str) -> pa.ChunkedArray:
        """The cells of the column with exactly this name."""
        if name in self.header.repeated:
            raise InputError(
                f"{self.header.source}: the header has the duplicate column {quoted(name)}.\n"
                "Rename or remove one of them. If neither is needed, fit with --exclude."
            )
        return self.cells.column(name)

    def with_column(self, name: str, column: Any) -> "Table":
        """The table with other cells in one of its columns."""
        place = self.cells.schema.get_field_index(name)
        return dataclasses.replace(self, cells=self.cells.set_column(place, name, column))

    def error(self, index: Any, name: str, cause: str, remedy: str) -> InputError:
        """An error that names the file, row and column of a cell, for the caller to raise."""
        begun = [file for first, file in self.header.parts if first <= self.positions[index]]
        source = begun[-1] if begun else self.header.source
        place = f"{source}, row {self.rows[index]}, column {quoted(name)}"
        return InputError(f"{place}: {cause}.\n{remedy}")

    def with_na(self, words: Sequence[str]) -> "Table":
        """The same cells, with more words that mean a missing value."""
        if set(words) <= set(self.header.na):
            return self
        header = dataclasses.replace(self.header, na=(*self.header.na, *words))
        return dataclasses.replace(self, header=header)

    def pieces(self, request: "Request") -> Iterator["Piece"]:
        """The rows in portions, as a file would give them."""
        starts = range(0, max(len(self), 1), request.rows)
        return (functools.partial(self.take, slice(at, at + request.rows)) for at in starts)

    def take(self, indices: Array | slice) -> "Table":
        """The rows at these indices."""
        cells = self.cells[indices] if isinstance(indices, slice) else self.cells.take(indices)
        weight = None if self.stands_for is None else self.stands_for[indices]
        return Table(self.header, cells, self.rows[indices], self.positions[indices], 0, weight)


Piece = Callable[[], Table]  # a run of rows, parsed only when called, on any thread


@dataclasses.dataclass(frozen=True)
class Request:
    """Which part of a table is wanted, and in what portions."""

    names: Sequence[str]
    rows: int  # in a piece, roughly
    keep_empty_rows: bool = False  # those of nothing but separators


@dataclasses.dataclass(frozen=True)
class Source:
    """An open table. It gives at least one piece, which may be empty."""

    header: Header
    pieces: Callable[[Request], Iterator[Piece]]
    # A folder's `pieces` for each file by itself, which another machine can call
    parts: Sequence[Callable[[Request], Iterator[Piece]]] = ()
    check_unchanged: Callable[[], None] = lambda: None  # as `pieces` does at its end


def counting_order(name: str) -> str:
    """A key for sorting names, in which x2 comes before x10."""
    return DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def concatenate(tables: Sequence[Table], header: Header | None = None) -> Table:
    """Join the pieces of one table, in order. `header` is the whole's, if not the first piece's."""
    header = header or tables[0].header
    others = [table for table in tables if len(table) and table.header.source != header.source]
    if parts := tuple((int(table.positions[0]), table.header.source) for table in others):
        header = dataclasses.replace(header, parts=parts)
    try:
        cells = pa.concat_tables([table.cells for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{header.source}: the parts differ in their types: {error}") from None
    rows = np.concatenate([table.rows for table in tables])
    positions = np.concatenate([table.positions for table in tables])
    return Table(header, cells, rows, positions, sum(table.skipped for table in tables))


def from_arrow(cells: pa.Table, source: str) -> Table:
    """A Table of cells that are already in memory, with rows numbered from 1."""
    header = new_header(source, cells.column_names, Reading())
    rows = np.arange(1, cells.num_rows + 1)
    return Table(header, cells, rows, rows)


@contextlib.contextmanager
def refusing_damage(source: str, what: str) -> Iterator[None]:
    """Report a library's failure to read a file as bad input. Damage can raise anything."""
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        raise InputError(
            f"{source} is not a readable {what}: {str(error).strip().rstrip('.')}.\n"
            "It may be damaged, cut short or locked. Copy it again, or save the table as CSV."
        ) from None


def plain_types(cells: pa.Table, categories: set[str] | None = None) -> pa.Table:
    """Make string views, UUIDs and intervals text, and the named `categories` dictionaries."""
    for at, (name, kind) in enumerate(zip(cells.column_names, cells.schema.types, strict=True)):
        declared = pa.types.is_dictionary(kind)
        if convert := _converter(kind.value_type if declared else kind):
            column = cells.column(at)
            if declared:
                column = pa.chunked_array(
                    [convert(part.dictionary).take(part.indices) for part in column.chunks], "str"
                )
            cells = cells.set_column(at, name, column if declared else convert(column))
        elif categories and name in categories and not declared:
            cells = cells.set_column(at, name, cells.column(at).dictionary_encode())
    return cells


def _converter(kind: pa.DataType) -> Any:
    """The function that gives a column of this type as text, if it needs one."""
    if kind.id == pa.string_view().id:
        return lambda column: column.cast(pa.string())
    if getattr(kind, "extension_name", "") == "arrow.uuid" or kind == pa.binary(16):
        return lambda column: _texts(column, _uuid)
    parts = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(parts) and [field.name for field in parts] == ["left", "right"]:
        return lambda column: _texts(column.cast(parts), "{0[left]} to {0[right]}".format)  # pd.cut
    return None


def _uuid(value: Any) -> str:
    return str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value)


def _texts(column: Any, text_of: Any) -> pa.Array:
    return pa.array([None if v is None else text_of(v) for v in column.to_pylist()], pa.string())
