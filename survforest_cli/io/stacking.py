"""Read many short columns of numbers at once, since a wide table's cost is in its calls."""

import collections
import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import slices

# The most cells in a stack, and the fewest columns that make one worth while
STACKED_CELLS, FEWEST_STACKED = 1 << 15, 16


def fill_plain_numbers(
    table: Table, names: Mapping[int, str], values: Array, doubtful: frozenset[str] = frozenset()
) -> set[int]:
    """Fill rows of `values` (columns, table rows) from the columns that `names` gives for them.

    Columns of one type are stacked and converted in one call. Returns the rows that were filled. A
    stack is left to the caller if it holds anything but finite numbers and missing values, or has
    one of the `doubtful` words for missing.
    """
    size, done = STACKED_CELLS // max(len(table), 1), set[int]()
    if min(size, len(names)) < FEWEST_STACKED:
        return done
    labels = table.header.labels
    columns = {row: table.column(name) for row, name in names.items() if name not in labels}
    by_type = collections.defaultdict(list)
    for row, column in columns.items():
        by_type[column.type].append(row)
    for kind, rows in by_type.items():
        if not (cells.is_numeric(kind) or cells.is_text(kind)):
            continue
        for part in slices(len(rows), size):
            chunks = [chunk for row in rows[part] for chunk in columns[row].iterchunks()]
            numbers = _numbers(pa.chunked_array(chunks, kind).combine_chunks(), table, doubtful)
            if numbers is not None and not np.isinf(numbers).any():
                values[rows[part]] = numbers.reshape(len(rows[part]), len(table))
                done.update(rows[part])
    return done


def _numbers(stack: pa.Array, table: Table, doubtful: frozenset[str]) -> Array | None:
    na, is_text = table.header.na, cells.is_text(stack.type)
    if is_text and table.header.decimal != ".":  # what a comma means is settled column by column
        return None
    with contextlib.suppress(pa.ArrowException):
        return cells.to_floats(stack, na)
    with contextlib.suppress(pa.ArrowException):
        return cells.to_floats(cells.without_missing(stack, na, doubtful), na)
    return None
