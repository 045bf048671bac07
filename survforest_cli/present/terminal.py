"""Values as text, and tables of them on the terminal, where users' brackets are never markup."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import rich

from survforest_cli.errors import printable

SHOWN_ROWS, MOST_LISTED = 1000, 50  # of a result, and of a list in a summary
NOISE = 1e-7  # risks have seven decimals, so a smaller figure is only rounding
LONGEST_CELL = 80  # characters
WIDEST_COLUMN, COLUMN_GAP = 40, 3  # characters; longer text is folded


class TextTable(NamedTuple):
    """The first column names the rows."""

    heads: list[str]
    rows: list[list[str]]


def cell(value: Any, decimals: int | None = None) -> str:
    """Any value as short, harmless text on one line."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.{decimals}f}" if decimals else f"{value:.6g}"
    text = str(value)
    if len(text) > LONGEST_CELL:  # names that differ at all usually differ at one end
        text = f"{text[: LONGEST_CELL - 23]}...{text[-20:]}"
    return printable(text).replace("\n", "\\n")


def decimals_for(size: float, fewest: int = 3, digits: int = 3) -> int:
    """Enough decimals to show so many digits of a small number, such as a rare event's risk."""
    if not NOISE < abs(size) < 1:
        return fewest
    return max(fewest, digits - 1 - math.floor(math.log10(abs(size))))


def number_text(value: float | None) -> str:
    """A metric, to three decimals or three digits."""
    return cell(value, decimals_for(value or 0))


def percent_text(share: float) -> str:
    """To one decimal, or two digits."""
    return "-" if math.isnan(share) else f"{share:.{decimals_for(100 * share, 1, 2)}%}"


def time_text(time: float, unit: str | None, named: bool = False) -> str:
    """Such as "5 years". With no unit it is "5", or "time 5" if it must be `named`."""
    if unit:
        return f"{time:.6g} {unit.removesuffix('s') if time == 1 else unit}"
    return f"time {time:.6g}" if named else f"{time:.6g}"


def time_axis(unit: str | None, after: str | None = None) -> str:
    """The label of an axis of time, perhaps counted `after` something."""
    return "Time" + (f" after {after}" if after else "") + (f" ({unit})" if unit else "")


def deadline(horizon: float, unit: str | None, after: str | None) -> str:
    """Such as "by 5 years", or "by 30 days after 2026-06-30"."""
    return f"by {time_text(horizon, unit, named=True)}" + (f" after {after}" if after else "")


def bar(length: float) -> str:
    """A bar of so many characters, in a form that the terminal can show."""
    mark = "█" if rich.get_console().encoding.startswith("utf") else "#"
    return mark * round(length)


def say(text: str, style: str = "") -> None:
    """Print a line, with no markup."""
    rich.get_console().print(
        printable(text), style=style, markup=False, highlight=False, emoji=False
    )


def show(
    heads: Sequence[str],
    rows: Iterable[Sequence[str]],
    text_columns: Iterable[int] = (0,),
    keyed: bool = True,
) -> None:
    """Print a table. One that is too wide is continued below, so that no digit is cut off.

    Each part repeats the first column if the rows are `keyed` by it, and otherwise numbers them.
    """
    console = rich.get_console()
    rows = list(rows)
    left = set(text_columns)
    widths = [max(map(len, column)) + COLUMN_GAP for column in zip(heads, *rows, strict=True)]
    if not keyed and sum(min(width, WIDEST_COLUMN) for width in widths) > console.width:
        numbered = ([str(number), *row] for number, row in enumerate(rows, 1))
        show(["row", *heads], numbered, [at + 1 for at in left])
        return
    shown: list[int] = []
    for column, width in enumerate(widths):
        used = sum(min(widths[at], WIDEST_COLUMN) for at in shown)
        if len(shown) > 1 and used + min(width, WIDEST_COLUMN) > console.width:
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


def show_table(table: pa.Table, as_typed: Iterable[str] = (), total: int = 0) -> None:
    """Numbers get four decimals, except in the columns that are `as_typed` by the user.

    `total` counts the rows of the whole result, if the table is only its start.
    """
    decimals = [None if name in set(as_typed) else 4 for name in table.column_names]
    columns = [column.to_pylist() for column in table[:SHOWN_ROWS].columns]
    rows = ([*map(cell, row, decimals)] for row in zip(*columns, strict=True))
    text = [at for at, column in enumerate(table.columns) if column.type == pa.string()]
    keyed = decimals[0] is None or not pa.types.is_floating(table.column(0).type)
    show(table.column_names, rows, text, keyed)
    say_if_cut(max(total, len(table)))


def say_rest(count: int, what: str) -> None:
    """Say so if a list in a summary has more items than were shown."""
    if count > MOST_LISTED:
        say(f"... and {count - MOST_LISTED:,} more {what}; --json lists them all.", "dim")


def say_if_cut(total: int) -> None:
    """Say so if a table has more rows than were shown."""
    if total > SHOWN_ROWS:
        say(f"The first {SHOWN_ROWS:,} of {total:,} rows. Use -o or a pipe for them all.", "dim")
