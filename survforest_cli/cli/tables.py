"""Rich tables for the terminal. Cells are Text, so that users' brackets are never markup."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import rich

from survforest_cli.cli.messages import printable

MOST_ROWS = 1000
LONGEST_CELL = 80  # characters
BAR_WIDTH = 24


def cell(value: Any, decimals: int | None = None) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.{decimals}f}" if decimals else f"{value:.6g}"
    text = str(value)
    if len(text) > LONGEST_CELL:  # names that differ at all usually differ at one end
        text = f"{text[: LONGEST_CELL - 23]}...{text[-20:]}"
    return printable(text).replace("\n", "\\n")


def say(text: str, style: str = "") -> None:
    rich.get_console().print(
        printable(text), style=style, markup=False, highlight=False, emoji=False
    )


def show(
    heads: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Iterable[int] = (0,)
) -> None:
    """A table too wide for the terminal is continued below, so that no digit is cut off."""
    console, rows, left = rich.get_console(), list(rows), set(text_columns)
    widths = [max(map(len, column)) + 3 for column in zip(heads, *rows, strict=True)]
    shown: list[int] = []
    for column, width in enumerate(widths):
        used = sum(min(widths[at], 40) for at in shown)
        if len(shown) > 1 and used + min(width, 40) > console.width:
            console.print(_table(heads, rows, shown, left))
            shown = [0]
        shown.append(column)
    console.print(_table(heads, rows, shown, left))


def _table(
    heads: Sequence[str], rows: list[Sequence[str]], shown: list[int], left: set[int]
) -> Any:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for at in shown:
        justify: Any = "left" if at in left else "right"
        table.add_column(
            Text(cell(heads[at])), justify=justify, overflow="fold", no_wrap=at not in left
        )
    for row in rows:
        table.add_row(*(Text(row[at]) for at in shown))
    return table


def show_table(table: pa.Table, total: int, as_typed: Iterable[str] = ()) -> None:
    """Numbers get four decimals, except in the columns that are the user's own."""
    decimals = [None if name in set(as_typed) else 4 for name in table.column_names]
    columns = [column.to_pylist() for column in table[:MOST_ROWS].columns]
    rows = ([*map(cell, row, decimals)] for row in zip(*columns, strict=True))
    text = [at for at, column in enumerate(table.columns) if column.type == pa.string()]
    show(table.column_names, rows, text)
    if total > MOST_ROWS:
        say(f"The first {MOST_ROWS:,} of {total:,} rows. Use -o or a pipe for them all.", "dim")


def show_importance(table: pa.Table, sample: str) -> None:
    records = table[:MOST_ROWS].to_pylist()
    scale = BAR_WIDTH / max(records[0]["importance"], 1e-12)
    mark = "█" if rich.get_console().encoding.startswith("utf") else "#"
    rows = (
        (cell(name), cell(value, 4), cell(error, 4), mark * round(max(value, 0) * scale))
        for name, value, error in map(dict.values, records)
    )
    show([*table.column_names, ""], rows, (0, 3))
    say(f"Fall in scaled Brier score ({sample}); se is over subjects, for this model.", "dim")
    if len(table) > MOST_ROWS:
        say(f"The first {MOST_ROWS:,} of {len(table):,} features. Use -o for them all.", "dim")
