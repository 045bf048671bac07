"""Cut CSV text into chunks of whole records, keeping count of the lines for messages."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted

FEWEST_HEAD_LINES, HEAD_LINES, HEAD_CHARACTERS = 8, 100, 1 << 20
PORTION = 1 << 16  # characters that are decoded and checked at a time, while they are in cache
TOTALS = rb'(?im)^[\s,;|"]*((?:grand )?totals?|sum):?"?\s*[,;|\t]'


class Grammar(NamedTuple):
    """Regular expressions for CSV with one separator. A record may span lines, inside quotes."""

    delimiter: str
    record: re.Pattern[bytes]
    records: re.Pattern[bytes]  # as many whole records as there are
    empty: re.Pattern[bytes]  # a record with nothing in any cell
    padded_quote: re.Pattern[bytes]  # a quoted cell, with any spaces before it


class Chunk(NamedTuple):
    """Whole records, as UTF-8."""

    text: bytes | bytearray
    line: int  # on which it begins
    lines: int


def first_lines(text: TextIO) -> list[str]:
    """Read enough lines to find the layout, dropping any byte-order mark."""
    lines: list[str] = []
    size = 0
    while len(lines) < FEWEST_HEAD_LINES or (len(lines) < HEAD_LINES and size < HEAD_CHARACTERS):
        if not (line := _read_line(text)):
            break
        lines.append(line if lines else line.removeprefix("\ufeff"))
        size += len(line)
    return lines


def as_utf8(text: str, source: str, line: int) -> bytes:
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


def grammar_of(delimiter: str) -> Grammar:
    """Compile the expressions for a separator."""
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


def chunks(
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
            encoded = as_utf8(portion, source, line + lines)
            chunk += encoded
            lines += count_lines(encoded)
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


def count_lines(text: bytes) -> int:
    """The number of newlines. Faster than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _portions(text: TextIO, size: int) -> Iterator[str]:
    """So many characters, and then the rest of their last line."""
    while size > 0 and (portion := text.read(min(size, PORTION))):
        yield portion
        size -= len(portion)
    yield _read_line(text)


def _read_line(text: TextIO) -> str:
    line = text.readline(limits.RECORD_BYTES + 1)
    limits.check(len(line), limits.RECORD_BYTES, "characters on one line")
    return line


def _refuse_totals(chunk: bytearray, source: str, line: int) -> None:
    end = len(chunk)
    while end and chunk[end - 1] in b"\n ,;|\t":  # rstrip would copy the whole chunk
        end -= 1
    start = chunk.rfind(b"\n", 0, end) + 1
    label = re.match(TOTALS, chunk[start:])
    if label and start and chunk.find(label[1], 0, start) < 0:
        row = line + chunk.count(b"\n", 0, start)
        raise InputError(
            f"{source}, row {row}: {quoted(label[1].decode())} marks a totals row.\nDelete the row."
        )
