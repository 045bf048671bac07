"""A table in memory that remembers where its rows came from."""

import dataclasses
import difflib
import functools
import re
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

    def __post_init__(self) -> None:
        limits.check(len(self.names), limits.COLUMNS, f"columns in {self.source}")
        if len(self._exact) == len(self.names):
            return
        seen: set[str] = set()
        for name in self.names:
            if name in seen:
                raise InputError(
                    f"{self.source}: the header has the duplicate column {quoted(name)}.\n"
                    "Rename or remove one of them."
                )
            seen.add(name)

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
    mark = reading.decimal
    return Header(source, tuple(names), mark or decimal, bool(mark), reading.na)


@dataclasses.dataclass(frozen=True)
class Table:
    """Some rows of a table, with their places in the file for messages and outputs."""

    header: Header
    cells: pa.Table
    rows: Array  # each row's number in its file; in CSV, the line on which it starts
    positions: Array  # each row's place after the header, from 1
    skipped: int = 0  # how many rows of nothing but separators were left out

    def __len__(self) -> int:
        return self.rows.size

    def column(self, name: str) -> pa.ChunkedArray:
        """The cells of the column with exactly this name."""
        return self.cells.column(name)

    def to_arrow(self) -> pa.Table:
        """All the cells."""
        return self.cells

    def with_column(self, name: str, column: Any) -> "Table":
        """The table with other cells in one of its columns."""
        place = self.cells.schema.get_field_index(name)
        return dataclasses.replace(self, cells=self.cells.set_column(place, name, column))

    def error(self, index: Any, name: str, cause: str, remedy: str) -> InputError:
        """An error that names the file, row and column of a cell, for the caller to raise."""
        place = f"{self.header.source}, row {self.rows[index]}, column {quoted(name)}"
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
        return Table(self.header, cells, self.rows[indices], self.positions[indices])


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


def counting_order(name: str) -> str:
    """A key for sorting names, in which x2 comes before x10."""
    return DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def concatenate(tables: Sequence[Table]) -> Table:
    """Join the pieces of one table, in order."""
    header = tables[0].header
    try:
        cells = pa.concat_tables([table.cells for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{header.source}: the parts differ in their types: {error}") from None
    rows = np.concatenate([table.rows for table in tables])
    positions = np.concatenate([table.positions for table in tables])
    return Table(header, cells, rows, positions, sum(table.skipped for table in tables))


def from_arrow(cells: pa.Table, source: str) -> Table:
    """A Table of cells that are already in memory, with rows numbered from 1."""
    header = Header(source, tuple(cells.column_names))
    rows = np.arange(1, cells.num_rows + 1)
    return Table(header, cells, rows, rows)
