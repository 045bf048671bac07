"""CSV cells in the file's own order, row after row.

A column is gathered only when it is asked for, and numbers are read without that. So a cell costs
the same however wide its table is. The kernels are imported late, so that `fit` can read other
formats while Numba loads.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.kernels.types import Array


class Block(NamedTuple):
    """A run of rows whose cells lie end to end."""

    rows: slice  # of the grid
    cells: pa.Array  # of strings
    width: int

    def gather(self, row: Array, place: Array) -> pa.Array:
        """The cells at these rows of the block and places in them, with null for an empty one."""
        found = self.cells.take((row * self.width + place).ravel())
        _, starts, text = found.buffers()
        _, filled = pc.binary_length(found).cast(pa.bool_()).buffers()
        return pa.StringArray.from_buffers(len(found), starts, text, filled)

    def read_decimals(self, places: Array, mark: str, values: Array) -> None:
        """Fill the block's part of `values` (places, grid rows). See the kernel of this name."""
        from survforest_cli.kernels.text import read_decimals

        text, starts = self._buffers()
        read_decimals(text, starts, self.width, ord(mark or "\0"), places, values, self.rows.start)

    def has_blank_row(self) -> bool:
        """Whether any row holds nothing but spaces."""
        text, starts = self._buffers()
        starts = starts[:: self.width].copy()
        if not np.diff(starts).all():
            return True
        indented = _strings(text, starts).filter(text[starts[:-1]] <= ord(" "))
        return bool(pc.any(pc.ascii_is_space(indented)).as_py())

    def _buffers(self) -> tuple[Array, Array]:
        """The cells' bytes and starts. They are always read-only, so the kernel compiles once."""
        starts, text = (memoryview(own).toreadonly() for own in self.cells.buffers()[1:])
        own = slice(self.cells.offset, self.cells.offset + len(self.cells) + 1)
        return np.frombuffer(text, np.uint8), np.frombuffer(starts, np.int32)[own]


class Grid:
    """Offers the few operations of an Arrow table that a `Table` needs."""

    def __init__(self, rows: pa.ChunkedArray, places: Mapping[str, int]) -> None:
        self.rows = rows  # each is a list of strings, and all are of one length
        self.places = places  # in a row, of the columns that are wanted
        self._gathered: dict[str, pa.ChunkedArray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "Grid":
        return Grid(self.rows[rows], self.places)

    @property
    def column_names(self) -> list[str]:
        return list(self.places)

    def column(self, name: str) -> pa.ChunkedArray:
        """One column as text, with null for an empty cell."""
        if name not in self._gathered:
            (self._gathered[name],) = self._columns([name])
        return self._gathered[name]

    def take(self, indices: Array) -> "Grid | pa.Table":
        """A grid if the rows keep their order. Any other order would mix the blocks."""
        if not (indices[1:] > indices[:-1]).all():
            return self.to_arrow().take(indices)
        kept = np.zeros(len(self), bool)
        kept[indices] = True
        return Grid(self.rows.filter(kept), self.places)

    def to_arrow(self) -> pa.Table:
        return pa.table(self._columns(self.column_names), self.column_names)

    def blocks(self) -> Iterator[Block]:
        """The runs of rows, in order."""
        first = 0
        for rows in filter(len, self.rows.iterchunks()):
            yield Block(slice(first, first + len(rows)), rows.flatten(), rows.type.list_size)
            first += len(rows)

    def _columns(self, names: Sequence[str]) -> list[pa.ChunkedArray]:
        places = np.array([self.places[name] for name in names], int)
        chunks: list[list[pa.Array]] = [[] for _ in names]
        for block in self.blocks():
            size = block.rows.stop - block.rows.start
            by_column = block.gather(np.arange(size), places[:, None])
            for at, own in enumerate(chunks):
                own.append(by_column.slice(at * size, size))
        return [pa.chunked_array(own, pa.string()) for own in chunks]


def split(
    chunk: bytes | bytearray, delimiter: str, shape: tuple[int, int], places: Mapping[str, int]
) -> Grid | None:
    """The cells of whole records. `shape` is the most rows and their width. None if ragged."""
    from survforest_cli.kernels.text import MARGIN, NEWLINE, RAGGED, split_cells

    most_rows, width = shape
    text = np.empty(len(chunk) + 2 * MARGIN, np.uint8)
    text[:MARGIN] = text[-MARGIN:] = NEWLINE
    text[MARGIN:-MARGIN] = np.frombuffer(chunk, np.uint8)
    starts = np.empty(min(most_rows * width, len(chunk)) + 1, np.int32)
    rows = split_cells(text, ord(delimiter), width, starts)
    if rows == RAGGED:
        return None
    cells = _strings(text, starts[: rows * width + 1])
    return Grid(pa.chunked_array([pa.FixedSizeListArray.from_arrays(cells, width)]), places)


def join(grids: Sequence[Grid]) -> Grid:
    """The rows of several grids of one table, in order. Nothing is copied."""
    blocks = [block for grid in grids for block in grid.rows.iterchunks()]
    return Grid(pa.chunked_array(blocks, grids[0].rows.type), grids[0].places)


def _strings(text: Array, starts: Array) -> pa.Array:
    return pa.StringArray.from_buffers(starts.size - 1, pa.py_buffer(starts), pa.py_buffer(text))
