"""Read many columns of numbers at once, since a wide table's cost is in its calls."""

import collections
import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from survforest_cli.io import cells
from survforest_cli.io.csv.grid import Block, Grid
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.text import SKIPPED, UNREAD
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, slices

# The most cells in a stack, and the fewest columns that make one worth while
STACKED_CELLS, FEWEST_STACKED = 1 << 15, 16


def fill_plain_numbers(
    table: Table,
    names: Mapping[int, str],
    values: Array,
    workers: Workers,
    doubtful: frozenset[str] = frozenset(),
) -> set[int]:
    """Fill rows of `values` (columns, table rows) from the columns that `names` gives for them.

    Returns the rows that were filled. Columns are left to the caller if their stack holds anything
    but finite numbers and missing values, or has one of the `doubtful` words for missing.
    """
    if isinstance(table.cells, Grid):
        return _fill_from_csv(table.cells, table.header, names, values, workers, doubtful)
    done = set[int]()
    for keys, stack in _stacks(table, names):
        if (numbers := _numbers(stack, table.header, doubtful)) is not None:
            values[keys] = numbers.reshape(len(keys), len(table))
            done.update(keys)
    return done


def _stacks(table: Table, names: Mapping[int, str]) -> Iterator[tuple[list[int], pa.Array]]:
    """Short columns of one type, several at a time: their keys in `names`, and their cells."""
    size, labels = STACKED_CELLS // max(len(table), 1), table.header.labels
    if min(size, len(names)) < FEWEST_STACKED:
        return
    columns = {key: table.column(name) for key, name in names.items() if name not in labels}
    by_type = collections.defaultdict(list)
    for key, column in columns.items():
        by_type[column.type].append(key)
    for kind, keys in by_type.items():
        if cells.is_numeric(kind) or cells.is_text(kind):
            for part in slices(len(keys), size):
                chunks = [chunk for key in keys[part] for chunk in columns[key].iterchunks()]
                yield keys[part], pa.chunked_array(chunks, kind).combine_chunks()


def _fill_from_csv(
    grid: Grid,
    header: Header,
    names: Mapping[int, str],
    values: Array,
    workers: Workers,
    doubtful: frozenset[str],
) -> set[int]:
    """Short decimals are read where they lie. Only the other cells, such as NA, are stacked."""
    places = np.full(len(values), SKIPPED)
    places[list(names)] = [grid.places[name] for name in names.values()]
    size = max(STACKED_CELLS // max(len(grid), 1), 1)

    def fill(block: Block) -> None:
        wanted = places.copy()  # another thread may give up on a column meanwhile
        block.read_decimals(wanted, header.decimal, values)
        own = values[:, block.rows]
        unread = own == UNREAD
        unfinished = np.flatnonzero(unread.any(1) & (wanted != SKIPPED))
        for part in slices(unfinished.size, size):
            keys = unfinished[part]
            key, row = np.divmod(np.flatnonzero(unread[keys]), own.shape[1])
            numbers = _numbers(block.gather(row, wanted[keys][key]), header, doubtful)
            if numbers is None:
                places[keys] = SKIPPED  # in later blocks too
            else:
                own[keys[key], row] = numbers

    workers.each(fill, list(grid.blocks()))
    done = np.flatnonzero(places != SKIPPED)
    if header.na:
        values[done] = cells.without_codes(values[done], header.na)
    return set(done.tolist())


def _numbers(stack: pa.Array, header: Header, doubtful: frozenset[str]) -> Array | None:
    """None unless every cell is a finite number, or missing."""
    if cells.is_text(stack.type) and header.decimal != ".":
        return None  # what a comma means is settled column by column
    with contextlib.suppress(pa.ArrowException):
        try:
            numbers = cells.to_floats(stack, header.na)
        except pa.ArrowException:
            for part in (stack[: cells.FIRST_CELLS], stack):  # a category fails on its first few
                numbers = cells.to_floats(
                    cells.without_missing(part, header.na, doubtful), header.na
                )
        return None if np.isinf(numbers).any() else numbers
    return None
