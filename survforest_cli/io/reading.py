"""Open any table: a file, a folder of Parquet parts, or standard input."""

import contextlib
import dataclasses
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from survforest_cli.errors import InputError, counted, log
from survforest_cli.io.formats import open_file
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Piece, Request, Source, Table, concatenate
from survforest_cli.parallel import stream

WHOLE_TABLE_PIECE = 1 << 16


@contextlib.contextmanager
def open_table(path: str, reading: Reading) -> Iterator[Source]:
    """Open a path, or "-" for standard input. Its content decides the format, not its name."""
    name = "standard input" if path == "-" else path
    with contextlib.ExitStack() as stack:
        if Path(path).is_dir():
            from survforest_cli.io.parquet import open_parquet, parts_of

            source = open_parquet(parts_of(Path(path)), name, reading)
            yield _watched(source, lambda: [_state(Path(str(p))) for p, _ in parts_of(Path(path))])
            return
        try:
            file: Any = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            )
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        before = _state(file)
        # On Windows a pipe claims to be seekable, so that is no test of a regular file.
        source = open_file(file, name, reading, stack, regular=before is not None)
        yield _watched(source, lambda: _state(file), before)


def _state(file: Any) -> tuple[int, int] | None:
    """The size and time of last change of a regular file, given open or by its path."""
    with contextlib.suppress(OSError, ValueError):  # a stream may have no descriptor
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
    return None


def _watched(source: Source, state: Callable[[], Any], before: Any = None) -> Source:
    """Fail at the end of a table that changed meanwhile, since only a part of it was read."""
    before = before or state()

    def pieces(request: Request) -> Iterator[Piece]:
        yield from source.pieces(request)
        if state() != before:
            raise InputError(
                f"{source.header.source} changed while it was being read.\n"
                "Run this again once it has been written in full."
            )

    return Source(source.header, pieces)


def read_whole(source: Source, jobs: int, names: Sequence[str] | None = None) -> Table:
    """Read every row of an open table into memory: the named columns, or all of them."""
    request = Request(list(dict.fromkeys(names or source.header.names)), WHOLE_TABLE_PIECE)
    table = concatenate(list(stream(_compact, source.pieces(request), jobs)))
    if table.skipped:
        log.info(f"Skipped {counted(table.skipped, 'empty row')} of {source.header.source}.")
    if len(table) == 0:
        raise InputError(f"{source.header.source} has a header and no rows.")
    return table


def _compact(piece: Piece) -> Table:
    """In a long, narrow table, 64-bit row numbers would take a third of the memory."""
    table = piece()
    rows, positions = table.rows.astype(np.int32), table.positions.astype(np.int32)
    return dataclasses.replace(table, rows=rows, positions=positions)


def read_table(path: str, reading: Reading, jobs: int) -> Table:
    """Open a table and read all of it."""
    with open_table(path, reading) as source:
        return read_whole(source, jobs)
