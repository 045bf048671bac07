"""Read CSV as text, in pieces that end with a row.

pyarrow parses each piece. The cutting is ours, since its streaming reader drops rows after an
unclosed quote, and cannot say on which line anything is.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from survforest_cli import limits
from survforest_cli.data.csv_layout import find_decimal_mark, find_layout
from survforest_cli.data.options import Reading
from survforest_cli.data.table import Header, Piece, Request, Source, Table
from survforest_cli.errors import InputError, quoted

HEAD_LINES, HEAD_CHARACTERS = 100, 1 << 20
PIECE_CHARACTERS = 1 << 23
TOTALS = rb'(?im)^[\s,;|"]*((?:grand )?totals?|sum):?"?\s*[,;|\t]'


class Grammar(NamedTuple):
    delimiter: str
    record: re.Pattern[bytes]
    records: re.Pattern[bytes]
    empty: re.Pattern[bytes]
    padded_quote: re.Pattern[bytes]


def open_csv(text: TextIO, source: str, reading: Reading) -> Source:
    skipped = sum(1 for _ in itertools.islice(text, reading.skip_rows or 0))
    lines = _first_lines(text)
    _as_utf8("".join(lines), source, skipped + 1)
    layout = find_layout(lines, reading)
    if layout is None:
        raise InputError(f"{source} is empty: it has no header row.")
    body = lines[layout.header_end :]
    decimal = reading.decimal or find_decimal_mark(body, layout.delimiter)
    header = Header(source, layout.names, decimal, reading.decimal is not None, reading.na)
    grammar = _grammar(layout.delimiter)

    def pieces(request: Request) -> Iterator[Piece]:
        per_row = max(sum(map(len, body)) // max(len(body), 1), len(header.names))
        size = min(per_row * request.rows, max(PIECE_CHARACTERS, 4096 * len(header.names)))
        first_line = skipped + layout.header_end + 1
        for chunk, line in _chunks(text, "".join(body), size, grammar, source, first_line):
            yield functools.partial(_parse, chunk, line, first_line, header, grammar, request)

    return Source(header, pieces)


def _first_lines(text: TextIO) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < 8 or (len(lines) < HEAD_LINES and size < HEAD_CHARACTERS):
        if not (line := text.readline(limits.RECORD_BYTES + 1)):
            break
        limits.check(len(line), limits.RECORD_BYTES, "characters on one line")
        lines.append(line if lines else line.removeprefix("\ufeff"))
        size += len(line)
    return lines


def _as_utf8(text: str, source: str, line: int) -> bytes:
    """Bytes that could not be decoded arrive as surrogates, which cannot be encoded."""
    try:
        encoded = text.encode()
        if b"\0" not in encoded:
            return encoded
        position = text.index("\0")
    except UnicodeEncodeError as error:
        position = error.start
    row = line + text.count("\n", 0, position)
    raise InputError(
        f"{source}, row {row}: the text is not in the expected encoding (UTF-8 by default).\n"
        "Name the file's own with --encoding, such as cp1252, latin-1 or utf-16."
    )


def _grammar(delimiter: str) -> Grammar:
    mark = re.escape(delimiter).encode()
    quoted_cell = rb'(?<![^%s\n ])"[^"]*+(?:""[^"]*+)*+"(?= *[%s\n])' % (mark, mark)
    # Inside a cell, as in 5'11", a quote is only a character.
    inner_quote = rb'(?<=[^%s\n])"' % mark
    record = rb'(?:[^"\n]++|%s|%s)*+\n' % (quoted_cell, inner_quote)
    return Grammar(
        delimiter,
        re.compile(record),
        re.compile(rb"(?:%s)*+" % record),
        re.compile(rb'(?:[ \t%s]|"")*+\n' % mark),
        re.compile(rb'(?:(?<![^%s\n]) *)("[^"]*+(?:""[^"]*+)*+")' % mark),
    )


def _chunks(
    text: TextIO, start: str, size: int, grammar: Grammar, source: str, line: int
) -> Iterator[tuple[bytes, int]]:
    """Whole records, with the line on which they begin."""
    rest = b""
    following = start + _read_lines(text, size)
    while True:
        current, following = following, _read_lines(text, size)
        chunk = rest + _as_utf8(current, source, line + rest.count(b"\n"))
        if chunk and not chunk.endswith(b"\n"):
            chunk += b"\n"
        complete = grammar.records.match(chunk) if b'"' in chunk else None
        chunk, rest = (
            (chunk[: complete.end()], chunk[complete.end() :]) if complete else (chunk, b"")
        )
        next_line = line + chunk.count(b"\n")
        if rest and (not following or len(rest) > limits.RECORD_BYTES):
            raise InputError(
                f"{source}, row {next_line}: a quote opens here and is not closed before a "
                'separator.\nClose it, and write a quote inside quoted text as "".'
            )
        if not following:
            _refuse_totals(chunk, source, line)
        yield chunk, line
        if not following:
            return
        line = next_line


def _read_lines(text: TextIO, size: int) -> str:
    start, end = text.read(size), text.readline(limits.RECORD_BYTES + 1)
    limits.check(len(end), limits.RECORD_BYTES, "characters on one line")
    return start + end


def _refuse_totals(chunk: bytes, source: str, line: int) -> None:
    start = chunk.rfind(b"\n", 0, len(chunk.rstrip(b"\n ,;|\t"))) + 1
    label = re.match(TOTALS, chunk[start:])
    if label and start and label[1] not in chunk[:start]:
        row = line + chunk.count(b"\n", 0, start)
        raise InputError(
            f"{source}, row {row}: {quoted(label[1].decode())} marks a totals row.\nDelete the row."
        )


def _parse(
    chunk: bytes, line: int, first_line: int, header: Header, grammar: Grammar, request: Request
) -> Table:
    if b' "' in chunk and grammar.delimiter != " ":
        chunk = grammar.padded_quote.sub(rb"\1", chunk)
    cells = _read(chunk, header, grammar, request)
    # Usually each line is a row that starts with a value, and nothing needs a closer look.
    lines = chunk.count(b"\n")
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
    import pyarrow.compute as pc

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
                include_columns=request.names,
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
