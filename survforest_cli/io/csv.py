"""Read CSV with every cell as text. Types are decided later, by the model or the whole column.

pyarrow parses the cells. It is given chunks of whole records, because by itself it drops the rows
after an unclosed quote, and cannot say on which line a row began.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.io.cells import matching
from survforest_cli.io.layout import PADDING, Layout, find_decimal_mark, find_layout
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Header, Piece, Request, Source, Table, new_header
from survforest_cli.kernels.types import Array

FEWEST_HEAD_LINES, HEAD_LINES, HEAD_CHARACTERS = 8, 100, 1 << 20  # that show the layout
CHUNK_CHARACTERS = 1 << 23
CHUNK_DEPTH = 1024  # characters for each column, so that a chunk's costs by column are shared out
PORTION = 1 << 16  # characters that are decoded and checked at a time, while they are in cache
TOTALS = rb'(?im)^[\s,;|"]*((?:grand )?totals?|sum):?"?\s*[,;|\t]'


class Grammar(NamedTuple):
    """Regular expressions for CSV with one separator. A record may span lines, inside quotes."""

    record: re.Pattern[bytes]
    records: re.Pattern[bytes]  # as many whole records as there are
    quoted: re.Pattern[bytes]  # a quoted cell, with any spaces before it
    # These two are for Arrow, which tries them on many records at once.
    empty: bytes  # a line with nothing in any cell
    lone_quote: bytes  # a record whose first line has a cell that is only a quote


class Chunk(NamedTuple):
    """Whole records, as UTF-8."""

    text: bytes | bytearray
    line: int  # on which it begins
    lines: int


def open_csv(text: TextIO, source: str, reading: Reading) -> Source:
    """Find the layout from the first lines. The rest is read as pieces are asked for."""
    skipped = sum(1 for _ in itertools.islice(text, reading.skip_rows or 0))
    lines = _first_lines(text)
    _as_utf8("".join(lines), source, skipped + 1)
    layout = find_layout(lines, reading)
    if layout is None:
        raise InputError(f"{source} is empty: it has no header row.")
    if layout.headless:
        raise InputError(
            f"{source} has no header: row {skipped + layout.header_end} holds values, not names.\n"
            "Add a first line that names the columns. If these are their names, say how many "
            f"lines are above them: --skip-rows {layout.header_end - 1}."
        )
    body, first_line = lines[layout.header_end :], skipped + layout.header_end + 1
    header = new_header(source, layout.names, reading, find_decimal_mark(body, layout.delimiter))
    grammar, width = _grammar(layout.delimiter), len(layout.names)

    def pieces(request: Request) -> Iterator[Piece]:
        per_row = max(sum(map(len, body)) // max(len(body), 1), width)
        size = min(per_row * request.rows, max(CHUNK_CHARACTERS, CHUNK_DEPTH * width))
        parser = _Parser(header, layout, grammar, first_line, request)
        for chunk in _chunks(text, "".join(body), size, grammar, source, first_line):
            yield functools.partial(parser.parse, chunk)

    return Source(header, pieces)


def _first_lines(text: TextIO) -> list[str]:
    """Enough lines to find the layout, to the end of a quoted cell, with no byte-order mark."""
    lines: list[str] = []
    size = quotes = 0
    while line := _read_line(text):
        lines.append(line if lines else line.removeprefix("\ufeff"))
        size, quotes = size + len(line), quotes + line.count('"')
        enough = size >= HEAD_CHARACTERS or (len(lines) >= HEAD_LINES and quotes % 2 == 0)
        if enough and len(lines) >= FEWEST_HEAD_LINES:
            break
    return lines


def _read_line(text: TextIO) -> str:
    line = text.readline(limits.RECORD_BYTES + 1)
    limits.check(len(line), limits.RECORD_BYTES, "characters on one line")
    return line


def _as_utf8(text: str, source: str, line: int) -> bytes:
    """Encode text that starts on `line`, or raise at the first NUL or undecodable byte.

    Bytes that could not be decoded arrive as surrogates, which cannot be encoded.
    """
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
    """As for pyarrow, a quote opens a cell only at its start. In 5'11" it is only a character."""
    mark, spaces = re.escape(delimiter).encode(), b"" if delimiter == " " else b" *+"
    in_quotes = rb'"[^"]*+(?:""[^"]*+)*+"'
    cell = rb'(?:%s%s%s|(?!%s")[^%s\n]*+)' % (spaces, in_quotes, spaces, spaces, mark)
    # The first choice is only for speed: it passes all the cells before the next quote at once.
    record = rb'(?:[^"\n]*%s|%s%s)*+%s\n' % (mark, cell, mark, cell)
    blank = rb'[ \t]*(?:""[ \t]*)?'
    return Grammar(
        re.compile(record),
        re.compile(rb"(?:%s)*+" % record),
        re.compile(rb"(?<![^%s\n])%s(%s)" % (mark, spaces, in_quotes)),
        rb"^%s(?:%s%s)*\n" % (blank, mark, blank),
        rb'^(?:[^\n]*%s)?"[%s\n]' % (mark, mark),
    )


def _chunks(
    text: TextIO, start: str, size: int, grammar: Grammar, source: str, line: int
) -> Iterator[Chunk]:
    """Yield about `size` characters of whole records at a time.

    `start` is text that has already been read, and `line` is its first line's number.
    """
    rest = bytearray()  # a record whose quote is still open
    while True:
        chunk, lines = rest, rest.count(b"\n")
        # Reading more each time keeps a long search for a closing quote linear.
        for portion in itertools.chain([start], _portions(text, max(size, len(rest)))):
            chunk += (encoded := _as_utf8(portion, source, line + lines))
            lines += int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        start = text.read(1)  # which is empty at the end
        if chunk and not chunk.endswith(b"\n"):
            chunk += b"\n"
            lines += 1
        complete = grammar.records.match(chunk) if b'"' in chunk else None
        end = complete.end() if complete else len(chunk)
        rest = chunk[end:]
        del chunk[end:]
        lines -= rest.count(b"\n")
        if rest and (not start or len(rest) > limits.RECORD_BYTES):
            raise InputError(
                f"{source}, row {line + lines}: a quote opens here and is not closed before a "
                'separator.\nClose it, and write a quote inside quoted text as "".'
            )
        if not start:
            _refuse_totals(chunk, source, line)
        yield Chunk(chunk, line, lines)
        if not start:
            return
        line += lines


def _portions(text: TextIO, size: int) -> Iterator[str]:
    """So many characters, and then the rest of their last line."""
    while size > 0 and (portion := text.read(min(size, PORTION))):
        yield portion
        size -= len(portion)
    yield _read_line(text)


def _refuse_totals(chunk: bytearray, source: str, line: int) -> None:
    start = chunk.rstrip(b"\n ,;|\t").rfind(b"\n") + 1
    label = re.match(TOTALS, chunk[start:])
    if label and start and chunk.find(label[1], 0, start) < 0:
        row = line + chunk.count(b"\n", 0, start)
        raise InputError(
            f"{source}, row {row}: {quoted(label[1].decode())} marks a totals row.\nDelete the row."
        )


@dataclasses.dataclass(frozen=True)
class _Parser:
    """Turns each chunk of one file into a Table."""

    header: Header
    layout: Layout
    grammar: Grammar
    first_line: int  # after the header
    request: Request

    def parse(self, chunk: Chunk) -> Table:
        """Usually each line is a row that holds something, and nothing needs a closer look."""
        text, rows, skipped = self._unpadded(chunk.text), chunk.line + np.arange(chunk.lines), 0
        cells = self._cells(text)
        if cells is None or len(cells) != chunk.lines or self._has_empty_row(cells, text):
            records, rows, skipped = self._records(text, chunk.line)
            if cells is None or len(cells) != len(records):
                cells = self._cells(b"".join(records.to_pylist()))
            if cells is None or len(cells) != len(records):
                raise self._ragged_row(records.to_pylist(), rows.tolist())
        return Table(self.header, cells, rows, rows - self.first_line + 1, skipped)

    def _unpadded(self, text: bytes | bytearray) -> bytes | bytearray:
        if self.layout.aligned:
            return re.sub(PADDING.encode(), rb"\1", text)
        return self.grammar.quoted.sub(rb"\1", text) if b'"' in text and b' "' in text else text

    def _cells(self, text: bytes | bytearray) -> pa.Table | None:
        """The wanted columns, with null for an empty cell. None if a row is ragged."""
        types = dict.fromkeys(self.request.names, pa.string())
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(text or b"\n"),
                pyarrow.csv.ReadOptions(
                    column_names=self.layout.names, block_size=len(text) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter),
                pyarrow.csv.ConvertOptions(
                    include_columns=self.request.names,
                    column_types=types,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _has_empty_row(self, cells: pa.Table, text: bytes | bytearray) -> bool:
        """One column with no blank cell is enough to spare the search."""
        blanks = (c.null_count or pc.any(pc.ascii_is_space(c)).as_py() for c in cells.itercolumns())
        return all(blanks) and matching(pa.array([text]), b"(?m)" + self.grammar.empty)[0]

    def _records(self, text: bytes | bytearray, line: int) -> tuple[pa.Array, Array, int]:
        """The records that are rows, their lines, and how many had only separators."""
        records = pa.array(self.grammar.record.findall(text), pa.binary())
        lines = np.asarray(pc.count_substring(records, "\n"))
        rows = line + np.cumsum(lines) - lines
        for at in np.flatnonzero((lines > 1) & matching(records, self.grammar.lone_quote)):
            self._refuse_ditto_marks(records[at].as_py(), rows[at])
        kept = ~matching(records, self.grammar.empty)
        if self.request.keep_empty_rows:
            kept = ~matching(records, rb"^ *\n")
        skipped = ~kept & matching(records, rb"\S")  # a blank line is not worth a mention
        return records.filter(kept), rows[kept], int(skipped.sum())

    def _refuse_ditto_marks(self, record: bytes, line: int) -> None:
        """Two lone quotes in one column make a valid cell of all the rows between them."""
        mark, width = self.layout.delimiter.encode(), len(self.layout.names)
        rows = [own.split(mark) for own in record.splitlines()]
        like_rows = width > 1 and all(len(cells) == width for cells in rows)
        if like_rows and (b'"', b'"') in zip(rows[0], rows[-1], strict=True):
            raise InputError(
                f"{self.header.source}, row {line}: a lone quote makes one cell of the next "
                f"{len(rows) - 1:,} rows.\nIf it is a ditto mark, write the value out."
            )

    def _ragged_row(self, records: Sequence[bytes], rows: Sequence[int]) -> InputError:
        source, mark, width = self.header.source, self.layout.delimiter, len(self.layout.names)
        for record, row in zip(records, rows, strict=True):
            found = self.grammar.quoted.sub(b"", record).count(mark.encode()) + 1
            if found != width:
                return InputError(
                    f"{source}, row {row}: {found} cells, where the header has {width} columns: "
                    f"{quoted(record.decode().strip())}.\nMend or delete the ragged row, quote "
                    f"any text that holds {quoted(mark)}, or set --delimiter or --skip-rows."
                )
        return InputError(f"{source}, from row {rows[0]}: this is not valid CSV.")
