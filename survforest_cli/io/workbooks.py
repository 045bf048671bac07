"""Read one sheet of an Excel or OpenDocument workbook.

People lay out a sheet as they do a CSV file, with titles, empty rows and totals. So its cells go
through the CSV reader, and then the columns of dates get their type back.
"""

import contextlib
import csv
import dataclasses
import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.io import cells
from survforest_cli.io.csv import open_csv
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Piece, Request, Source, Table, concatenate, refusing_damage
from survforest_cli.kernels.types import Array

EXACT_WHOLE_NUMBERS = 2**53  # a float holds every whole number below this
SMALL_AREA = 1 << 20  # cells, which load in a moment even if they are empty
SPARSEST = 100  # cells for each filled one; a real table is far fuller
FILLED_CELL = rb'c r="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)'
XLS_1904 = bytes.fromhex("2200 0200 0100 0e00 0200")  # the Date1904 record, and the next one's head


def open_workbook(file: IO[bytes], source: str, reading: Reading) -> Source:
    """Open the sheet that --sheet names, or the only one that holds a table."""
    with refusing_damage(source, "spreadsheet"):
        book = _Book(file, source)
        sheet = book.choose(reading.sheet)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        from_1904 = book.counts_from_1904()
    if len(filled := np.argwhere(np.array(rows, object) != "")):
        _refuse_strays(filled, f"{source}, {quoted(sheet.name)}")
    with contextlib.suppress(calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded):
        _fill_merged(rows, sheet.merged_cell_ranges)
    margin = sheet.start[1] if sheet.start else 0  # empty rows stay, so that row numbers are true
    rows = [row[margin:] for row in rows]
    text, mark = io.StringIO(), reading.decimal or "."
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([_text(cell, mark) for cell in row] for row in rows)
    text.seek(0)
    opened = open_csv(text, source, dataclasses.replace(reading, delimiter="\t"))
    header = dataclasses.replace(opened.header, from_1904=from_1904)
    dated = {str(cell) for row in rows for cell in row if isinstance(cell, datetime.date)}

    def pieces(request: Request) -> Iterator[Piece]:
        # A column must have one type in every piece, so the whole sheet decides it.
        table = concatenate([piece() for piece in opened.pieces(request)], header)
        first, *rest = _with_dates(table, dated).pieces(request)
        yield lambda: dataclasses.replace(first(), skipped=table.skipped)
        yield from rest

    return Source(header, pieces)


class _Book:
    """A workbook. calamine reads its cells; what it cannot tell is looked up in the file."""

    def __init__(self, file: IO[bytes], source: str) -> None:
        self.content, self.source = file.read(), source
        self.book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(self.content))
        self.zip = zipfile.ZipFile(file) if self.content.startswith(b"PK") else None

    def _part(self, name: str) -> bytes:
        """A file inside an .xlsx; nothing in other formats."""
        return self.zip.read(name) if self.zip and name in self.zip.namelist() else b""

    def counts_from_1904(self) -> bool:
        """As Excel for Mac once did. calamine allows for it only in cells that show a date."""
        if not self.zip:
            return XLS_1904 in self.content
        return bool(re.search(rb'date1904="(1|true)"', self._part("xl/workbook.xml")))

    def choose(self, wanted: str | None) -> Any:
        """The sheet that --sheet names, or the only one that holds a table."""
        source, listed = self.source, self.book.sheets_metadata
        names = [s.name for s in listed if s.typ == calamine.SheetTypeEnum.WorkSheet]
        if wanted:
            known = {str(number): name for number, name in enumerate(names, 1)}
            known |= {name.strip().casefold(): name for name in names}
            if (name := known.get(wanted.strip().casefold())) is None:
                raise InputError(f"{source} has no sheet {quoted(wanted)}, only {listing(names)}.")
            return self._load(name)
        shown = {s.name for s in listed if s.visible == calamine.SheetVisibleEnum.Visible}
        sheets = [self._load(name) for name in names if name in shown]
        filled = [sheet for sheet in sheets if sheet.height]
        tables = [sheet for sheet in filled if sheet.height > 1 and sheet.width > 1] or filled
        if not tables:
            raise InputError(f"{source} is empty: no visible sheet holds anything.")
        if len(tables) > 1:
            raise InputError(
                f"{source} has tables on the sheets {listing(sheet.name for sheet in tables)}.\n"
                "Choose one with --sheet."
            )
        if len(filled) > 1:
            log.info(f"Read the sheet {quoted(tables[0].name)} of {source}.")
        return tables[0]

    def _load(self, name: str) -> Any:
        """calamine makes room for every cell out to the farthest, so look for strays first."""
        xml = self._sheet_xml(name)
        corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', xml)
        large = corner and _column_number(corner[1]) * int(corner[2]) > max(len(xml), SMALL_AREA)
        if large and (filled := re.findall(FILLED_CELL, xml)):
            places = np.array([(int(row), _column_number(column)) for column, row in filled])
            _refuse_strays(places - 1, f"{self.source}, {quoted(name)}")
        try:
            return self.book.get_sheet_by_name(name, load_merged_cells=True)
        except calamine.MergedCellsNotSupported:  # OpenDocument
            return self.book.get_sheet_by_name(name, load_merged_cells=False)

    def _sheet_xml(self, name: str) -> bytes:
        if not (links := self._part("xl/_rels/workbook.xml.rels")):
            return b""
        targets = {link.get("Id"): link.get("Target", "") for link in ElementTree.XML(links)}
        sheets = ElementTree.XML(self._part("xl/workbook.xml")).iterfind(".//{*}sheet")
        keys = [
            s.get(key) for s in sheets if s.get("name") == name for key in s.attrib if "}id" in key
        ]
        return self._part(posixpath.join("/xl", targets[keys[0]])[1:])


def _refuse_strays(filled: Array, sheet: str) -> None:
    """Refuse a cell that would add rows of nothing. `filled` has each cell's row and column."""
    row, column = filled.T
    lowest, farthest = row.argmax(), column.argmax()
    area = (row[lowest] + 1) * (column[farthest] + 1)
    counts = np.bincount(row)
    in_table = column[row == np.flatnonzero(counts == counts.max())[-1]]  # in the fullest row
    beside = not np.isin(column[row == row[lowest]], range(in_table[0], in_table[-1] + 1)).any()
    if beside or area > max(SMALL_AREA, SPARSEST * row.size):
        places = [lowest] if beside else [lowest, farthest]
        names = dict.fromkeys(f"{_column_name(column[at] + 1)}{row[at] + 1}" for at in places)
        raise InputError(
            f"{sheet}: the sheet reaches out to the cell {' and to '.join(names)}, past its table."
            "\nDelete what lies outside the table."
        )


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    return 26 * _column_number(letters[:-1]) + letters[-1] - ord("@") if letters else 0


def _column_name(number: int) -> str:
    return _column_name((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def _fill_merged(rows: list[list[Any]], ranges: Any) -> None:
    """A cell that is merged down several rows is stored in the first, and meant for them all."""
    for (top, column), (bottom, right) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            if column == right and column < len(row):
                row[column] = rows[top][column]


def _text(cell: Any, decimal_mark: str) -> str:
    """A cell's full value on one line, however the sheet displays it."""
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) < EXACT_WHOLE_NUMBERS
        return str(int(cell)) if is_whole else repr(cell).replace(".", decimal_mark)
    if isinstance(cell, calamine.CellError):
        return cell.value
    return " ".join(str(cell).splitlines())


def _with_dates(table: Table, dated: set[str]) -> Table:
    """A column in which some dates were typed as text stays text, with the others in ISO form."""
    written = pa.array(dated, pa.string())
    for name in set(table.cells.column_names) - table.header.repeated:
        if not pc.any(pc.is_in(table.column(name), written)).as_py():
            continue
        text = cells.without_missing(cells.as_text(table, name), table.header.na)
        for kind in (pa.date32(), pa.timestamp("us")):
            with contextlib.suppress(pa.ArrowInvalid):
                table = table.with_column(name, text.cast(kind))
                break
    return table
