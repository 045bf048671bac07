"""Cut CSV text into chunks of whole records.

pyarrow's streaming reader drops the rows after an unclosed quote, and cannot say on which line
anything is.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted

FEWEST_HEAD_LINES, HEAD_LINES, HEAD_CHARACTERS = 8, 100, 1 << 20
TOTALS = rb'(?im)^[\s,;|"]*((?:grand )?totals?|sum):?"?\s*[,;|\t]'


class Grammar(NamedTuple):
    """Regular expressions for CSV with one separator. A record may span lines, inside quotes."""

    delimiter: str
    record: re.Pattern[bytes]
    records: re.Pattern[bytes]  # as many whole records as there are
    empty: re.Pattern[bytes]  # a record with nothing in any cell
    padded_quote: re.Pattern[bytes]  # a quoted cell, with any spaces before it


def first_lines(text: TextIO) -> list[str]:
    """Read enough lines to find the layout, dropping any byte-order mark."""
    lines: list[str] = []
    size = 0
    while len(lines) < FEWEST_HEAD_LINES or (len(lines) < HEAD_LINES and size < HEAD_CHARACTERS):
        if not (line := text.readline(limits.RECORD_BYTES + 1)):
            break
        limits.check(len(line), limits.RECORD_BYTES, "characters on one line")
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
) -> Iterator[tuple[bytes, int]]:
    """Yield about `size` characters of whole records at a time, with the line they begin on.

    `start` is text that has already been read, and `line` is its first line's number.
    """
    rest = b""
    following = start + _read_lines(text, size)
    while True:
        # Reading more each time keeps a long search for a closing quote linear.
        current, following = following, _read_lines(text, max(size, len(rest)))
        chunk = rest + as_utf8(current, source, line + rest.count(b"\n"))
        if chunk and not chunk.endswith(b"\n"):
            chunk += b"\n"
        complete = grammar.records.match(chunk) if b'"' in chunk else None
        end = complete.end() if complete else len(chunk)
        chunk, rest = chunk[:end], chunk[end:]
        next_line = line + count_lines(chunk)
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


def count_lines(chunk: bytes) -> int:
    """The number of newlines. Faster than bytes.count, and it lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))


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
