"""Open any table: a file, a folder of parts, or standard input. Its first bytes tell its format.

Each reader but CSV's is imported only when it is needed, so that a CSV file waits for none.
"""

import base64
import contextlib
import dataclasses
import functools
import io
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.io.csv import open_csv
from survforest_cli.io.options import Reading
from survforest_cli.io.table import (
    Header,
    Piece,
    Request,
    Source,
    Table,
    concatenate,
    counting_order,
    new_header,
    plain_types,
    refusing_damage,
)
from survforest_cli.parallel import stream

SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "xz": rb"\xfd7zXZ\x00",
    "bzip2": rb"BZh\d1AY&SY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "Parquet": rb"PAR1",
    "Excel": rb"\xd0\xcf\x11\xe0",  # the old .xls; newer workbooks are zip files
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]@",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
SIGNATURE_BYTES = 32
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# These pick the table out of a zip file that also holds, say, a README.
TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".dta", ".sav", ".sas7bdat", ".xpt", ".xlsx", ".xls"}
WHOLE_TABLE_ROWS, PARQUET_CELLS = 1 << 16, 1 << 23  # in a piece

Parts = dict[Path, dict[str, str | None]]  # each file, and the column values that its folders name


def read_table(path: str, reading: Reading, jobs: int) -> Table:
    """Open a table and read all of it."""
    with open_table(path, reading) as source:
        return read_whole(source, jobs)


def read_whole(source: Source, jobs: int, names: Sequence[str] | None = None) -> Table:
    """Read every row of an open table into memory: the named columns, or all of them."""
    request = Request(list(dict.fromkeys(names or source.header.names)), WHOLE_TABLE_ROWS)
    table = concatenate(list(stream(_compact, source.pieces(request), jobs)), source.header)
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


@contextlib.contextmanager
def open_table(path: str, reading: Reading) -> Iterator[Source]:
    """Open a path, or "-" for standard input."""
    if (folder := Path(path)).is_dir():
        source = _open_folder(parts_of(folder), path, reading)
        yield _watched(source, lambda: [*map(_state, parts_of(folder))])
        return
    with contextlib.ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        before = _state(file)
        # On Windows a pipe claims to be seekable, so that is no test of a regular file.
        name, regular = "standard input" if path == "-" else path, before is not None
        yield _watched(
            _open_file(file, name, reading, stack, regular), lambda: _state(file), before
        )


def _state(file: Any) -> tuple[int, int] | None:
    """The size and time of last change of a regular file, given open or by its path."""
    with contextlib.suppress(OSError, ValueError):  # a stream may have no descriptor
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
    return None


def _watched(source: Source, state: Callable[[], Any], before: Any = None) -> Source:
    """Fail at the end of a table that changed meanwhile, since only a part of it was read."""
    before = before or state()

    def check() -> None:
        if state() != before:
            raise InputError(
                f"{source.header.source} changed while it was being read.\n"
                "Run this again once it has been written in full."
            )

    def pieces(request: Request) -> Iterator[Piece]:
        yield from source.pieces(request)
        check()

    return Source(source.header, pieces, source.parts, check)


def parts_of(folder: Path) -> Parts:
    """A folder's parts in counting order. A subfolder such as year=2024 adds a column."""
    parts: Parts = {}
    for path in sorted(folder.rglob("*"), key=lambda path: counting_order(str(path))):
        names = path.relative_to(folder).parts
        # Spark leaves markers such as _SUCCESS, and a part of no bytes where it had no rows.
        hidden = any(name.startswith(("_", ".")) for name in names)
        if path.is_file() and not hidden and path.stat().st_size:
            pairs = (unquote(name).split("=", 1) for name in names[:-1] if "=" in name)
            parts[path] = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in pairs}
    if not parts:
        raise InputError(f"{folder} is a folder with no tables in it.")
    return parts


def _open_folder(parts: Parts, name: str, reading: Reading) -> Source:
    """Open the parts as one table, whose columns are those of the first."""
    path, keys = next(iter(parts.items()))
    with open_table(str(path), reading) as first:
        names = tuple(dict.fromkeys((*first.header.names, *keys)))
        header = dataclasses.replace(first.header, source=name, names=names)

    pieces = functools.partial(_folder_pieces, header, reading)
    alone = [functools.partial(pieces, {path.absolute(): keys}) for path, keys in parts.items()]
    return Source(header, functools.partial(pieces, parts), alone)


def _folder_pieces(
    header: Header, reading: Reading, parts: Parts, request: Request
) -> Iterator[Piece]:
    done = 0
    for path, keys in parts.items():
        with open_table(str(path), reading) as part:
            if (part.header.labels, part.header.from_1904) != (header.labels, header.from_1904):
                raise InputError(f"{path} codes its values otherwise than the first part.")
            for table in _part_tables(part, keys, request):
                own = dataclasses.replace(table.header, names=header.names)
                positions = np.arange(len(table)) + done + 1
                yield functools.partial(
                    Table, own, table.cells, table.rows, positions, table.skipped
                )
                done += len(table)


def _part_tables(part: Source, keys: dict[str, str | None], request: Request) -> Iterator[Table]:
    """A part's rows, with the columns in the order and spelling of the request."""
    stored = {name: part.header.lookup(name) for name in request.names}
    if absent := [name for name, own in stored.items() if not own and name not in keys]:
        source = part.header.source
        raise InputError(f"{source} has no column {quoted(absent[0])}, unlike the first part.")
    for piece in part.pieces(dataclasses.replace(request, names=[*filter(None, stored.values())])):
        table = piece()
        columns = {
            name: table.cells[own] if own else pa.repeat(pa.scalar(keys[name], "str"), len(table))
            for name, own in stored.items()
        }
        yield dataclasses.replace(table, cells=pa.table(columns))


def _open_file(
    file: Any, name: str, reading: Reading, stack: contextlib.ExitStack, regular: bool
) -> Source:
    """Open a binary file as a table. `regular` says that it is on disk, and is not a stream."""
    kind = _kind(file)
    if kind in ("gzip", "zstd"):
        # Dropping this stream would close the file, which is still to be checked for changes.
        packed = stack.enter_context(pa.CompressedInputStream(file, kind))
        file, regular = io.BufferedReader(_Unpacking(packed, name)), False
        kind = _kind(file)
    if kind == "zip":
        file, regular = file if regular else _on_disk(file, stack), True
        if member := _zipped_table(file, name):
            file, regular = member, False
            kind = _kind(file)
    if kind is None:
        return _open_text(file, name, reading)
    if kind in ("xz", "bzip2"):
        raise InputError(f"{name} is compressed with {kind}. Pipe it in from {kind} -dc.")
    if kind in ("gzip", "zstd"):
        raise InputError(f"{name} is compressed twice. Unpack it first.")
    file = file if regular else _on_disk(file, stack)
    if kind == "Parquet":
        return _open_parquet(file, name, reading)
    if kind in ("Excel", "zip"):
        with _needing_extra(name, "a spreadsheet"):
            from survforest_cli.io.workbooks import open_workbook
        return open_workbook(file, name, reading)
    with _needing_extra(name, f"a {kind} file"):
        from survforest_cli.io.statistical import open_statistical
    return open_statistical(file, kind, name, reading)


def _kind(file: Any) -> str | None:
    start = file.peek(SIGNATURE_BYTES)
    return next((kind for kind, pattern in SIGNATURES.items() if re.match(pattern, start)), None)


def _open_text(file: Any, name: str, reading: Reading) -> Source:
    text = io.TextIOWrapper(file, reading.encoding, errors="surrogateescape")
    try:
        return open_csv(text, name, reading)
    except UnicodeError as error:
        raise InputError(f"{name} is not {reading.encoding} text: {error}.") from None


def _open_parquet(place: Any, name: str, reading: Reading) -> Source:
    import pyarrow.parquet as pq

    with refusing_damage(name, "Parquet file"):
        # Buffered reads keep memory flat, however large the row groups are. In nanoseconds, the
        # 9999-12-31 that Spark and Hive write for "not yet" would wrap round to 1816.
        file = pq.ParquetFile(
            place, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        schema = file.schema_arrow
        # pyarrow gives a category of numbers back as plain numbers, so see how it was saved.
        saved = base64.b64decode((file.metadata.metadata or {}).get(b"ARROW:schema", b""))
        fields = pa.ipc.read_schema(pa.py_buffer(saved)) if saved else ()
        categories = {field.name for field in fields if pa.types.is_dictionary(field.type)}
    header = new_header(name, schema.names, reading)

    def pieces(request: Request) -> Iterator[Piece]:
        size, done = max(min(request.rows, PARQUET_CELLS // max(len(request.names), 1)), 1), 0
        with refusing_damage(name, "Parquet file"):
            batches = file.iter_batches(size, columns=request.names, use_threads=False)
            for batch in batches if file.metadata.num_rows else [schema.empty_table()]:
                batch.validate(full=True)  # kernels would trust a damaged length or code
                cells, rows = pa.table(batch), np.arange(len(batch)) + done + 1
                if header.repeated or not len(batch):
                    cells = cells.select([*map(cells.column_names.index, request.names)])
                yield functools.partial(Table, header, plain_types(cells, categories), rows, rows)
                done += len(batch)

    return Source(header, pieces)


def _on_disk(content: Any, stack: contextlib.ExitStack) -> Any:
    """A temporary copy, since every format but text is read out of order."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(content, file)
    file.seek(0)
    return file


@contextlib.contextmanager
def _needing_extra(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise InputError(
            f"{name} is {what}. To read it, install survforest with its 'formats' extra "
            "(survforest[formats]), or run: pip install pyreadstat python-calamine"
        ) from None


def _zipped_table(file: Any, name: str) -> Any:
    """The one table in a zip file, open; None if the zip file is itself a workbook."""
    import zipfile

    with refusing_damage(name, "spreadsheet or zip file"):
        archive = zipfile.ZipFile(file)
        if WORKBOOK_PARTS & set(archive.namelist()):
            file.seek(0)
            return None
        paths = {n: PurePosixPath(n) for n in archive.namelist() if not n.endswith("/")}
        shown = [n for n, path in paths.items() if not path.name.startswith(".")]  # macOS adds some
        tables = [n for n in shown if paths[n].suffix.lower() in TABLE_SUFFIXES] or shown
        if len(tables) != 1:
            raise InputError(
                f"{name} must hold one table, and holds {listing(tables) or 'nothing'}.\n"
                "Unzip it, and name the table that you want."
            )
        return io.BufferedReader(_Unpacking(archive.open(tables[0]), name))


class _Unpacking(io.RawIOBase):
    """A decompressing stream whose failures are bad input, and say so."""

    def __init__(self, packed: Any, name: str) -> None:
        self.packed, self.source = packed, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with refusing_damage(self.source, "compressed file"):
            return self.packed.readinto(buffer)
