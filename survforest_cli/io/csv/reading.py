"""Read CSV with every cell as text. Types are decided later, by the model or the whole column."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from survforest_cli.errors import InputError, quoted
from survforest_cli.io.csv.grid import Grid, split
from survforest_cli.io.csv.layout import PADDING, find_decimal_mark, find_layout
from survforest_cli.io.csv.records import (
    Chunk,
    Grammar,
    as_utf8,
    chunks,
    first_lines,
    grammar_of,
)
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Header, Piece, Request, Source, Table

PIECE_CHARACTERS = 1 << 23
PIECE_DEPTH = 1024  # characters for each column, so that a piece's costs by column are shared out
FEWEST_TO_TELL = 4  # columns; with fewer, lines of real text may look like rows by chance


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
        places = dict(zip(header.names, itertools.count()))
        wanted = {name: places[name] for name in request.names}
        parser = _Parser(
            header, grammar, layout.aligned, first_line, wanted, request.keep_empty_rows
        )
        for chunk in chunks(text, "".join(body), size, grammar, source, first_line):
            yield functools.partial(parser.parse, chunk)

    return Source(header, pieces)


@dataclasses.dataclass(frozen=True)
class _Parser:
    """Turns each chunk of one file into a Table."""

    header: Header
    grammar: Grammar
    aligned: bool  # whether runs of spaces pad the cells
    first_line: int  # after the header
    places: dict[str, int]  # in a row, of the columns that are wanted
    keep_empty_rows: bool

    def parse(self, chunk: Chunk) -> Table:
        """Usually each line is a row that holds something, and nothing needs a closer look."""
        chunk = chunk._replace(text=self._unpadded(chunk.text))
        cells = self._split(chunk.text, chunk.lines)
        if cells is None or len(cells) != chunk.lines:
            return self._parse_by_record(chunk)
        if any(block.has_blank_row() for block in cells.blocks()):
            return self._parse_by_record(chunk)
        rows = chunk.line + np.arange(chunk.lines)
        return Table(self.header, cells, rows, rows - self.first_line + 1)

    def _parse_by_record(self, chunk: Chunk) -> Table:
        kept, lines, skipped, line = [], [], 0, chunk.line
        for record in self.grammar.record.findall(chunk.text):
            self._refuse_ditto_marks(record, line)
            is_empty = self.grammar.empty.fullmatch(record)
            if not is_empty or (self.keep_empty_rows and record.strip(b" \n")):
                kept.append(record)
                lines.append(line)
            elif record.strip():  # a blank line is not worth a mention
                skipped += 1
            line += record.count(b"\n")
        cells = self._split(b"".join(kept), len(kept))
        if cells is None or len(cells) != len(kept):
            raise _ragged_row(kept, lines, self.header, self.grammar)
        rows = np.array(lines, np.int64)
        return Table(self.header, cells, rows, rows - self.first_line + 1, skipped)

    def _refuse_ditto_marks(self, record: bytes, line: int) -> None:
        """Two cells that are lone quotes make one valid cell of all the rows between them."""
        lines, width = record.splitlines(), len(self.header.names)
        if len(lines) > 1 and width >= FEWEST_TO_TELL:
            rows = [own.split(self.grammar.delimiter.encode()) for own in lines]
            if b'"' in rows[0] and all(len(cells) == width for cells in rows):
                raise InputError(
                    f"{self.header.source}, row {line}: a lone quote makes one cell of the next "
                    f"{len(lines) - 1:,} rows.\nIf it is a ditto mark, write the value out."
                )

    def _unpadded(self, text: bytes | bytearray) -> bytes | bytearray:
        if self.aligned:
            return re.sub(PADDING.encode(), rb"\1", text)
        if b'"' in text and b' "' in text and self.grammar.delimiter != " ":
            return self.grammar.padded_quote.sub(rb"\1", text)
        return text

    def _split(self, text: bytes | bytearray, most_rows: int) -> Grid | None:
        return split(text, self.grammar.delimiter, (most_rows, len(self.header.names)), self.places)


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
