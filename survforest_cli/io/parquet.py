"""Read a Parquet file, or a folder of parts, in pieces."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from survforest_cli.errors import InputError
from survforest_cli.io.arrow_types import declared_categories, plain_types
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Header, Piece, Request, Source, Table, counting_order

# A file, and the column values that its folders name
Part = tuple[Path | IO[bytes], dict[str, str | None]]
PIECE_CELLS = 1 << 23


def parts_of(folder: Path) -> list[Part]:
    """The parts in order of name. A folder such as year=2024 adds a column."""
    parts: list[Part] = []
    for path in sorted(folder.rglob("*"), key=lambda path: counting_order(str(path))):
        names = path.relative_to(folder).parts
        if path.is_file() and not any(name.startswith(("_", ".")) for name in names):
            pairs = (unquote(name).split("=", 1) for name in names[:-1] if "=" in name)
            keys = {key: None if v == "__HIVE_DEFAULT_PARTITION__" else v for key, v in pairs}
            parts.append((path, keys))
    if not parts:
        raise InputError(f"{folder} is a folder with no Parquet parts in it.")
    return parts


def open_parquet(parts: Sequence[Part], source: str, reading: Reading) -> Source:
    """Open the parts as one table, whose columns are those of the first."""
    with _opened(parts[0][0], source) as file:
        stored, footer = file.schema_arrow.names, file.metadata
    names = (*stored, *(name for name in parts[0][1] if name not in stored))
    header = Header(source, names, reading.decimal or ".", bool(reading.decimal), reading.na)

    def pieces(request: Request) -> Iterator[Piece]:
        done = 0
        for place, keys in parts:
            own = dataclasses.replace(header, source=str(place) if len(parts) > 1 else source)
            before = done
            # A wide file's footer is slow to read, so the first part's is used again.
            with _opened(place, own.source, footer if place is parts[0][0] else None) as file:
                for cells in _batches(file, keys, own.source, request):
                    positions = np.arange(done, done + cells.num_rows) + 1
                    yield functools.partial(Table, own, cells, positions - before, positions)
                    done += cells.num_rows

    return Source(header, pieces)


def _batches(
    file: pq.ParquetFile, keys: dict[str, str | None], source: str, request: Request
) -> Iterator[pa.Table]:
    schema = file.schema_arrow
    present, categories = set(schema.names), declared_categories(file.metadata.metadata)
    stored = [name for name in request.names if name in present]
    named = [name for name in request.names if name not in present]
    if absent := [name for name in named if name not in keys]:
        raise InputError(f"{source} has no column {absent[0]!r}, unlike the first part.")
    size = max(min(request.rows, PIECE_CELLS // max(len(stored), 1)), 1)
    batches = file.iter_batches(size, columns=stored, use_threads=False)
    if file.metadata.num_rows == 0:
        batches = [schema.empty_table().select(stored)]
    for batch in batches:
        cells = plain_types(pa.table(batch), categories)
        for name in named:
            value = pa.scalar(keys[name], "str")
            cells = cells.append_column(name, pa.repeat(value, len(batch)))
        yield cells


@contextlib.contextmanager
def _opened(
    place: Path | IO[bytes], source: str, footer: pq.FileMetaData | None = None
) -> Iterator[pq.ParquetFile]:
    try:
        # Buffered reads keep memory flat, however large the row groups are.
        yield pq.ParquetFile(place, metadata=footer, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is not a readable Parquet file: {error}") from None
