"""Find a CSV file's separator, header row and decimal mark from its first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from survforest_cli.io.options import Reading

DELIMITERS = ";\t|,"
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
# Spaces that only pad, or a quoted cell, whose own spaces are kept
PADDING = r'(?m)("[^"]*")|^ +| +$| +(?= )'
UNNAMED = "(unnamed {})"
DECIMAL_SAMPLE = 1 << 16  # characters that are searched for the decimal mark
# A decimal that cannot be a group of thousands, as a whole cell.
PLAIN_DECIMAL = r"[+-]?(?:\d*{0}(?:\d{{1,2}}|\d{{4,}})|(?:0|\d{{4,}}){0}\d+)(?:[eE][+-]?\d+)?"


class Layout(NamedTuple):
    """How a CSV file is laid out."""

    delimiter: str
    names: tuple[str, ...]
    header_end: int  # the number of lines up to and including the header
    agreement: float  # the share of rows that are as wide as the header
    aligned: bool = False  # whether runs of spaces pad the cells into columns
    headless: bool = False  # whether the "header" is only the first row of values


def find_layout(lines: list[str], reading: Reading) -> Layout | None:
    """The most plausible layout among the separators; None if every line is blank."""
    text = "".join(lines)
    delimiters = reading.delimiter or [mark for mark in DELIMITERS if mark in text]
    layouts = [_layout(lines, mark, reading.skip_rows is None) for mark in delimiters]
    tables = [layout for layout in layouts if layout and len(layout.names) > 1]
    best = max(tables, key=_plausibility, default=None)
    doubtful = best is None or best.agreement < 0.5 or _is_numeric(best)
    if doubtful and not reading.delimiter and " " in text:
        best = _spaced(lines, reading.skip_rows is None) or best
    return best or _layout(lines, reading.delimiter or ";", False)


def _spaced(lines: list[str], may_have_title: bool) -> Layout | None:
    """Spaces are common inside cells, so they are the separator only if every row agrees."""
    for aligned in (False, True):
        own = [re.sub(PADDING, r"\1", line) for line in lines] if aligned else lines
        layout = _layout(own, " ", may_have_title)
        if layout is None or layout.agreement < 1 or layout.header_end >= len(lines):
            continue
        padded = any(name.startswith("(unnamed") for name in layout.names[1:])
        mixed = any(mark in name for name in layout.names for mark in DELIMITERS)
        if len(layout.names) > 1 and not padded and not mixed:
            return layout._replace(aligned=aligned)
    return None


def _is_numeric(layout: Layout) -> bool:
    return sum(name[0].isdecimal() for name in layout.names) * 2 >= len(layout.names)


def _plausibility(layout: Layout) -> tuple[bool, bool, int, int]:
    # With decimal commas, rows also split evenly at commas, but the "header" is then a data row.
    return not _is_numeric(layout), layout.agreement == 1, -layout.header_end, len(layout.names)


def _layout(lines: list[str], delimiter: str, may_have_title: bool) -> Layout | None:
    rows = _rows(lines, delimiter)
    if not rows:
        return None
    if may_have_title:
        rows = _without_comments(rows)
    widths = collections.Counter(len(cells) for _, cells in rows[1:] or rows)
    width = max(widths, key=lambda size: (size > 1 or not may_have_title, widths[size], size))
    position = _header_position([cells for _, cells in rows], width) if may_have_title else 0
    (end, names), body = rows[position], [cells for _, cells in rows[position + 1 :]]
    if 1 < len(names) == width - 1 and _has_row_names(body, width):
        names = ["", *names]
    agreement = sum(len(cells) == len(names) for cells in body) / len(body) if body else 1
    named = tuple(name or UNNAMED.format(number) for number, name in enumerate(names, 1))
    headless = may_have_title and _is_values(names, body)
    return Layout(delimiter, named, end, agreement, headless=headless)


def _without_comments(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Drop the leading lines that start with #. If values follow them, the last is the header."""
    comments = len(list(itertools.takewhile(lambda row: row[1][0].startswith("#"), rows)))
    if comments in (0, len(rows)):
        return rows
    last, following = rows[comments - 1][1], rows[comments][1]
    body = [cells for _, cells in rows[comments + 1 :]]
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in following]
    is_header = len(last) == len(following) and any(numbers) and not _names_numbers(following, body)
    return rows[comments - is_header :]


def _numeric_columns(row: list[str], body: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    """Each cell of a row that has mostly numbers below it, with those numbers."""
    for cell, *below in zip(row, *(cells for cells in body if len(cells) == len(row)), strict=True):
        numbers = list(filter(NUMBER.fullmatch, below))
        if 2 * len(numbers) > len(below):
            yield cell, numbers


def _names_numbers(row: list[str], body: list[list[str]]) -> bool:
    """Whether a row has a word above a column of numbers, as a header has."""
    words = (cell for cell, _ in _numeric_columns(row, body) if not NUMBER.fullmatch(cell))
    return any(word.casefold() not in ("", ".", "na", "nan", "n/a", "null") for word in words)


def _is_values(row: list[str], body: list[list[str]]) -> bool:
    """Whether a row's numbers are like those below. Names such as 0, 1, 2 or 2024 are not."""
    counting = [cell for cell in row if cell]
    if _names_numbers(row, body) or counting == [*map(str, range(len(counting)))]:
        return False
    inside = []
    for cell, below in _numeric_columns(row, body):
        if NUMBER.fullmatch(cell):
            own, *others = (float(number.replace(",", ".")) for number in (cell, *below))
            inside.append(min(others) <= own <= max(others))
    return len(inside) > 1 and 2 * sum(inside) > len(inside)


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows = []
    try:
        for cells in reader:
            if any(stripped := list(map(str.strip, cells))):
                rows.append((reader.line_num, stripped))
    except csv.Error:  # one enormous cell: the wrong separator, or an unclosed quote
        pass
    return rows


def _header_position(rows: list[list[str]], width: int) -> int:
    """The first row that names nearly every column in use. Titles above it fill a cell or two."""
    fullest = max((sum(map(bool, cells)) for cells in rows if len(cells) == width), default=0)
    for position, cells in enumerate(rows):
        filled = sum(map(bool, cells))
        lacks_corner = not cells[0] or (filled > 1 and _has_row_names(rows[position + 1 :], width))
        if filled + lacks_corner >= fullest or filled > max(2, fullest / 2):
            return position
    return 0


def _has_row_names(body: list[list[str]], width: int) -> bool:
    """R's write.table gives each row a name, and the header no cell for it."""
    return (
        bool(body)
        and all(len(cells) == width and cells[-1] + cells[0] for cells in body)
        and any(cells[-1] for cells in body)
        and all(cells[0].isdigit() for cells in body)
        and len({cells[0] for cells in body}) == len(body)
    )


def find_decimal_mark(body: list[str], delimiter: str) -> str:
    """The decimal mark that the first rows show, or "" if they leave it open."""
    text = "".join(body)[:DECIMAL_SAMPLE]
    if delimiter == "," and '"' not in text:
        return "."
    edge = '"' if delimiter == "," else rf'["\s{re.escape(delimiter)}]'
    commas = len(re.findall(rf"(?<={edge}){PLAIN_DECIMAL.format(',')}(?={edge})", "\n" + text))
    points = len(re.findall(rf"(?<![\w.]){PLAIN_DECIMAL.format('[.]')}(?![\w.])", text))
    if commas > points and (delimiter != "," or 4 * commas >= len(body)):
        return ","
    return "" if delimiter == ";" and not points else "."
