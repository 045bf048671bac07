"""Open any table: CSV, compressed CSV, Parquet, a folder of parts, or standard input."""

import contextlib
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from survforest_cli.errors import InputError, counted, log
from survforest_cli.io.csv.reading import open_csv
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Piece, Request, Source, Table, concatenate
from survforest_cli.parallel import stream

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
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
        source = _open_file(file, name, reading, stack)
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


def _open_file(file: Any, name: str, reading: Reading, stack: contextlib.ExitStack) -> Source:
    magic = file.peek(4)[:4]
    if magic.startswith(SPREADSHEETS):
        raise InputError(
            f"{name} is a spreadsheet or another zip file, not a table.\n"
            "Save the sheet as CSV or Parquet."
        )
    if magic == b"PAR1":
        from survforest_cli.io.parquet import open_parquet

        if not file.seekable():  # Parquet's index is at its end
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(pipe, file)
        return open_parquet([(file, {})], name, reading)
    for start, compression in COMPRESSIONS.items():
        if magic.startswith(start):
            file = io.BufferedReader(_Decompressed(file, compression, name))
    text = io.TextIOWrapper(file, reading.encoding, errors="surrogateescape")
    try:
        return open_csv(text, name, reading)
    except UnicodeError as error:
        raise InputError(f"{name} is not {reading.encoding} text: {error}.") from None


class _Decompressed(io.RawIOBase):
    """A decompressing stream whose failures are bad input, and say so."""

    def __init__(self, file: Any, compression: str, name: str) -> None:
        self.stream, self.source = pa.CompressedInputStream(file, compression), name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.stream.readinto(buffer)
        except OSError as error:
            raise InputError(f"{self.source} is damaged or cut short: {error}.") from None


def read_whole(source: Source, jobs: int, names: Sequence[str] | None = None) -> Table:
    """Read every row of an open table into memory: the named columns, or all of them."""
    request = Request(list(dict.fromkeys(names or source.header.names)), WHOLE_TABLE_PIECE)
    table = concatenate(list(stream(lambda piece: piece(), source.pieces(request), jobs)))
    if table.skipped:
        log.info(f"Skipped {counted(table.skipped, 'empty row')} of {source.header.source}.")
    if len(table) == 0:
        raise InputError(f"{source.header.source} has a header and no rows.")
    return table


def read_table(path: str, reading: Reading, jobs: int) -> Table:
    """Open a table and read all of it."""
    with open_table(path, reading) as source:
        return read_whole(source, jobs)
