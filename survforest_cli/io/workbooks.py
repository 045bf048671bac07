"""Read one sheet of an Excel or OpenDocument workbook.

People lay out a sheet as they do a CSV file, with titles, empty rows and totals. So its cells go
through the CSV reader, and then the columns of dates get their type back.
"""

import contextlib
import csv
import dataclasses
import datetime
import io
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import python_calamine as calamine

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.io import cells
from survforest_cli.io.csv import open_csv
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Piece, Request, Source, Table, concatenate

EXACT_WHOLE_NUMBERS = 2**53  # a float holds every whole number below this


def open_workbook(file: IO[bytes], source: str, reading: Reading) -> Source:
    """Open the sheet that --sheet names, or the only one that holds a table."""
    try:
        sheet = _sheet(calamine.CalamineWorkbook.from_filelike(file), source, reading.sheet)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise InputError(
            f"{source} is not a readable spreadsheet: {error}.\n"
            "Save it again without a password, or as CSV."
        ) from None
    with contextlib.suppress(calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded):
        _fill_merged(rows, sheet.merged_cell_ranges)
    margin = sheet.start[1] if sheet.start else 0  # empty rows stay, so that row numbers are true
    rows = [row[margin:] for row in rows]
    text, mark = io.StringIO(), reading.decimal or "."
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([_text(cell, mark) for cell in row] for row in rows)
    text.seek(0)
    opened = open_csv(text, source, dataclasses.replace(reading, delimiter="\t"))
    columns = zip(opened.header.names, zip(*rows, strict=True), strict=False)
    dated = {name for name, own in columns if any(isinstance(c, datetime.date) for c in own)}

    def pieces(request: Request) -> Iterator[Piece]:
        # A column must have one type in every piece, so the whole sheet decides it.
        table = concatenate([piece() for piece in opened.pieces(request)])
        first, *rest = _with_dates(table, dated).pieces(request)
        yield lambda: dataclasses.replace(first(), skipped=table.skipped)
        yield from rest

    return Source(opened.header, pieces)


def _sheet(book: Any, source: str, wanted: str | None) -> Any:
    names = [s.name for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    if wanted:
        known = {str(number): name for number, name in enumerate(names, 1)}
        known |= {name.strip().casefold(): name for name in names}
        if (name := known.get(wanted.strip().casefold())) is None:
            raise InputError(f"{source} has no sheet {quoted(wanted)}. It has {listing(names)}.")
        return _load(book, name)
    shown = {s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible}
    sheets = [_load(book, name) for name in names if name in shown]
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


def _load(book: Any, name: str) -> Any:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(name, load_merged_cells=False)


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
    for name in dated.intersection(table.cells.column_names):
        text = cells.without_missing(cells.as_text(table, name), table.header.na)
        for kind in (pa.date32(), pa.timestamp("us")):
            with contextlib.suppress(pa.ArrowInvalid):
                table = table.with_column(name, text.cast(kind))
                break
    return table
