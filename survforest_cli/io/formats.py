"""Tell a file's format by its first bytes, unpack it if need be, and call that format's reader.

Each reader but CSV's is imported only when it is needed, so that a CSV file waits for none.
"""

import contextlib
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from survforest_cli.errors import InputError, listing
from survforest_cli.io.csv import open_csv
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Source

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


def open_file(
    file: Any, name: str, reading: Reading, stack: contextlib.ExitStack, regular: bool
) -> Source:
    """Open a binary file as a table. `regular` says that it is on disk, and is not a stream."""
    kind = _kind(file)
    if kind in ("gzip", "zstd"):
        # Dropping this stream would close the file, which is still to be checked for changes.
        stream = stack.enter_context(pa.CompressedInputStream(file, kind))
        file, regular = _unpacked(stream, name), False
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
        from survforest_cli.io.parquet import open_parquet

        return open_parquet([(file, {})], name, reading)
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


def _on_disk(stream: Any, stack: contextlib.ExitStack) -> Any:
    """A temporary copy, since every format but text is read out of order."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, file)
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

    try:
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
        return _unpacked(archive.open(tables[0]), name, zipfile.BadZipFile)
    except (zipfile.BadZipFile, RuntimeError) as error:  # the latter, for a password
        raise InputError(
            f"{name} is not a readable spreadsheet or zip file: {error}.\n"
            "Copy it again, or save the table as CSV."
        ) from None


def _unpacked(stream: Any, name: str, *failures: type[Exception]) -> Any:
    return io.BufferedReader(_Unpacking(stream, name, (OSError, EOFError, zlib.error, *failures)))


class _Unpacking(io.RawIOBase):
    """A decompressing stream whose failures are bad input, and say so."""

    def __init__(self, stream: Any, name: str, failures: tuple[type[Exception], ...]) -> None:
        self.stream, self.source, self.failures = stream, name, failures

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.stream.readinto(buffer)
        except self.failures as error:
            raise InputError(f"{self.source} is damaged or cut short: {error}.") from None
