"""Read CSV with every cell as text. Types are decided later, by the model or the whole column."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from survforest_cli.errors import InputError, quoted
from survforest_cli.io.csv.layout import PADDING, find_decimal_mark, find_layout
from survforest_cli.io.csv.records import (
    Grammar,
    as_utf8,
    chunks,
    count_lines,
    first_lines,
    grammar_of,
)
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Header, Piece, Request, Source, Table

PIECE_CHARACTERS = 1 << 23
PIECE_DEPTH = 4096  # characters for each column, so that the cost of its calls is shared out


def open_csv(text: TextIO, source: str, reading: Reading) -> Source:
    """Find the layout from the first lines. The rest is read as pieces are asked for."""
    skipped = sum(1 for _ in itertools.islice(text, reading.skip_rows or 0))
    lines = first_lines(text)
    as_utf8("".join(lines), source, skipped + 1)
    layout = find_layout(lines, reading)
    if layout is None:
        raise InputError(f"{source} is empty: it has no header row.")
    if layout.headless:
        raise InputError(
            f"{source} has no header: row {skipped + layout.header_end} holds values, not names.\n"
            "Add a first line that names the columns. If these are their names, say how many "
            f"lines are above them: --skip-rows {layout.header_end - 1}."
        )
    body = lines[layout.header_end :]
    decimal = reading.decimal or find_decimal_mark(body, layout.delimiter)
    header = Header(source, layout.names, decimal, reading.decimal is not None, reading.na)
    grammar = grammar_of(layout.delimiter)

    def pieces(request: Request) -> Iterator[Piece]:
        per_row = max(sum(map(len, body)) // max(len(body), 1), len(header.names))
        size = min(per_row * request.rows, max(PIECE_CHARACTERS, PIECE_DEPTH * len(header.names)))
        first_line = skipped + layout.header_end + 1
        for chunk, line in chunks(text, "".join(body), size, grammar, source, first_line):
            if layout.aligned:
                chunk = re.sub(PADDING.encode(), rb"\1", chunk)
            yield functools.partial(_parse, chunk, line, first_line, header, grammar, request)

    return Source(header, pieces)


def _parse(
    chunk: bytes, line: int, first_line: int, header: Header, grammar: Grammar, request: Request
) -> Table:
    if b'"' in chunk and b' "' in chunk and grammar.delimiter != " ":
        chunk = grammar.padded_quote.sub(rb"\1", chunk)
    cells = _read(chunk, header, grammar, request)
    # Usually each line is a row that holds something, and nothing needs a closer look.
    lines = count_lines(chunk)
    if cells is not None and cells.num_rows == lines and not _may_have_empty_rows(cells):
        numbers = np.arange(line, line + lines)
        return Table(header, cells, numbers, numbers - first_line + 1)
    kept, rows, skipped = [], [], 0
    for record in grammar.record.findall(chunk):
        if not grammar.empty.fullmatch(record) or (
            request.keep_empty_rows and record.strip(b" \n")
        ):
            kept.append(record)
            rows.append(line)
        else:
            skipped += bool(record.strip())
        line += record.count(b"\n")
    cells = _read(b"".join(kept), header, grammar, request)
    if cells is None or cells.num_rows != len(rows):
        raise _ragged_row(kept, rows, header, grammar)
    numbers = np.array(rows, np.int64)
    return Table(header, cells, numbers, numbers - first_line + 1, skipped)


def _may_have_empty_rows(cells: pa.Table) -> bool:
    return all(
        column.null_count or pc.any(pc.utf8_is_space(column)).as_py()
        for column in cells.itercolumns()
    )


def _read(chunk: bytes, header: Header, grammar: Grammar, request: Request) -> pa.Table | None:
    """None if a row is ragged."""
    types = dict.fromkeys(request.names, pa.string())
    if not chunk:
        return pa.schema(types).empty_table()
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(chunk),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(chunk) + 1, column_names=header.names
            ),
            pyarrow.csv.ParseOptions(delimiter=grammar.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=request.names if len(types) < len(header.names) else None,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _ragged_row(
    records: list[bytes], rows: list[int], header: Header, grammar: Grammar
) -> InputError:
    for record, row in zip(records, rows, strict=True):
        found = grammar.padded_quote.sub(b"", record).count(grammar.delimiter.encode()) + 1
        if found != len(header.names):
            return InputError(
                f"{header.source}, row {row}: {found} cells, where the header has "
                f"{len(header.names)} columns: {quoted(record.decode().strip())}.\n"
                f"Mend or delete the ragged row, quote any text that holds "
                f"{quoted(grammar.delimiter)}, or set --delimiter or --skip-rows."
            )
    return InputError(f"{header.source}, from row {rows[0]}: this is not valid CSV.")
