"""Write tables as CSV, Parquet or JSON, one piece at a time."""

import contextlib
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from survforest_cli.errors import InputError
from survforest_cli.io.atomic import replacing

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
FORMATS = {".parquet": "parquet", ".pq": "parquet", ".tsv": "tsv", ".json": "json"}
# What a spreadsheet would run. A sign before a number, or by itself, is harmless.
FORMULA = r"^([=@\t\r]|[+-].*[A-DF-Za-df-z(=|!*/^&<>]|[+-][Ee]|[+-].*[^Ee][+-])"
# Suffixes that are refused, so that no such file is written as CSV
OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".html", ".htm", ".xml", ".md", ".docx", ".jsonl"}
OTHER_FORMATS |= {".ndjson", ".yaml", ".yml", ".feather", ".arrow", ".orc", ".avro", ".dta", ".sav"}
OTHER_FORMATS |= {".sas7bdat", ".xpt", ".rds", ".pkl", ".zip", ".bz2", ".xz", ".db", ".sqlite"}
OTHER_FORMATS |= {".png", ".svg", ".pdf", ".jpg"}


class Format(NamedTuple):
    """The format of an output file."""

    name: str  # csv, tsv, parquet or json
    compression: str | None = None

    @property
    def delimited(self) -> bool:
        """Whether it is CSV or TSV."""
        return self.name in ("csv", "tsv")


class Sink(NamedTuple):
    """An open output table. Each piece is encoded, and then written in order."""

    encode: Callable[[pa.Table], Any]  # may run on any thread
    write: Callable[[Any], object]
    turn_to: Callable[[str], None] = lambda _: None  # the input file that the next piece is from


def format_of(path: str | None, as_json: bool = False) -> Format:
    """The format that a file's name asks for; CSV by default."""
    suffixes = ["", "", *(suffix.lower() for suffix in Path(path or "").suffixes)]
    compression = COMPRESSIONS.get(suffixes[-1])
    suffix = suffixes[-2 if compression else -1]
    name = FORMATS.get(suffix, "csv")
    if suffix in OTHER_FORMATS or (compression and name == "parquet"):
        raise InputError(f"Cannot write the format of {path}. Use .csv, .tsv, .parquet or .json.")
    if as_json and name == "parquet":
        raise InputError(f"--json cannot be written to {path}.")
    return Format("json" if as_json else name, compression)


@contextlib.contextmanager
def open_sink(file: IO[bytes], form: Format) -> Iterator[Sink]:
    """Start a table in a file. A failure leaves it unfinished, so no reader takes it for whole."""
    if form.name == "parquet":
        with _parquet_sink(file) as sink:
            yield sink
        return
    delimiter, started = "\t" if form.name == "tsv" else ",", False

    def encode(table: pa.Table) -> tuple[list[str], Any]:
        rows = _json_rows(table) if form.name == "json" else _csv_rows(table, delimiter)
        return table.column_names, rows

    def write(piece: tuple[list[str], Any]) -> None:
        nonlocal started
        names, rows = piece
        if form.name == "json" and not rows:
            return
        if form.name == "json":
            put(file, form, b",\n" if started else b"[\n")
        elif not started:
            put(file, form, _csv_header(names, delimiter))
        put(file, form, rows)
        started = True

    yield Sink(encode, write)
    if form.name == "json":
        put(file, form, b"\n]\n" if started else b"[]\n")


@contextlib.contextmanager
def folder_sink(folder: Path, source: Path) -> Iterator[Sink]:
    """A table in parts, each named as its file in `source` is, and in that format if it can be."""
    opened: dict[str, Sink] = {}
    with contextlib.ExitStack() as stack:

        def turn_to(part: str) -> None:
            if part not in opened:
                stack.close()
                opened.clear()
                path = folder / Path(part).relative_to(source.absolute())
                if not re.search(r"(?i)\.(parquet|pq|[ct]sv(\.gz|\.zst)?)$", path.name):
                    path = path.with_name(f"{path.name}.csv")
                path.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(replacing(path))
                opened[part] = stack.enter_context(open_sink(file, format_of(path.name)))

        def write(table: pa.Table) -> None:
            (sink,) = opened.values()
            sink.write(sink.encode(table))

        yield Sink(lambda table: table, write, turn_to)


def put(file: IO[bytes], form: Format, data: Any) -> None:
    """Write and flush bytes. If compressed, each call makes a frame, as gzip and zstd allow."""
    codec = form.compression and pa.Codec(form.compression, 3)
    file.write(codec.compress(data) if codec else data)
    file.flush()


class _Gate(io.RawIOBase):
    """Lets a Parquet writer be cut off, since it writes its footer even when it is dropped."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file: IO[bytes] | None = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self.file.write(data) if self.file else len(data)


@contextlib.contextmanager
def _parquet_sink(file: IO[bytes]) -> Iterator[Sink]:
    import pyarrow.parquet as pq

    gate = _Gate(file)
    writers: list[Any] = []

    def write(table: pa.Table) -> None:
        if not writers:
            writers.append(pq.ParquetWriter(gate, table.schema, use_dictionary=False))
        try:
            writers[0].write_table(table.cast(writers[0].schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"A copied column changes its type between parts: {error}") from None

    try:
        yield Sink(lambda table: table, write)
        writers[0].close()
    finally:
        gate.file = None


def _csv_header(names: list[str], delimiter: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerow(names)
    return text.getvalue().encode()


def _csv_rows(table: pa.Table, delimiter: str) -> Any:
    if table.num_columns == 1 and table.column(0).null_count:
        # A blank line would be skipped by most readers, and the rows would shift.
        texts = table.column(0).cast(pa.string()).to_pylist()
        return "".join(f"{text}\n" if text else '""\n' for text in texts).encode()
    # pyarrow quotes either all text or none, and refuses the latter where it would be wrong.
    for style in ("none", "needed"):
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=delimiter, quoting_style=style
        )
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pyarrow.csv.write_csv(table, buffer := pa.BufferOutputStream(), options)
            return buffer.getvalue()
    raise InputError("A copied column has a type that CSV cannot hold. Write Parquet with -o.")


def _json_rows(table: pa.Table) -> bytes:
    return ",\n".join(map(to_json, table.to_pylist())).encode()


def to_json(document: Any, indent: int | None = None) -> str:
    """Valid JSON, with null for NaN and infinity."""
    try:
        return json.dumps(document, indent=indent, allow_nan=False, default=str)
    except ValueError:
        return to_json(_finite(document), indent)


def _finite(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def defused(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    for at, name in enumerate(table.column_names):
        if table.column(at).type == pa.string():
            safe = pc.replace_substring_regex(table.column(at), FORMULA, r"'\1")
            table = table.set_column(at, name, safe)
    return table


def numbers_column(values: Any) -> pa.Array:
    """An Arrow column of floats, in which NaN becomes an empty cell."""
    return pa.array(values, pa.float64(), from_pandas=True)
