"""Read a column of dates as days since 1970, however they are spelled. Times of day are dropped."""

import contextlib
import datetime
import functools
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.errors import InputError, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array

EPOCH = datetime.date(1970, 1, 1).toordinal()
ORDERS = ("dmy", "mdy", "ymd")
DAY_ZERO = {"excel": -25_569, "sas": -3653, "stata": -3653}  # of dates that are kept as numbers
SPELLINGS = "dmy, mdy or ymd (or a pattern such as %d/%m/%Y); or for numbers excel, sas or stata"
TIME_OF_DAY = r"(?i)([t :]|, )\d\d?:\d\d.*$"
CLOCK = r"(?i)[t :](?P<h>\d\d?):(?P<m>\d\d):?(?P<s>\d\d)?[.\d]* ?(?P<half>[ap]m)?"
LONGEST_TIME = 5000  # where dates are day numbers, a column of smaller numbers holds plain times
# Patterns for text whose separators have become spaces. These can be read in only one way.
CLEAR = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
IN_DOUBT = re.compile(r"\d\d?\D\d\d?\D\d+")  # such as 03/04/2026
BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
FIRST_ROWS = 20_000  # that show whether a column holds dates
YEARS_AHEAD = 15  # a two-digit year further ahead than this is of the century before


def parse_format(text: str) -> str:
    """One of ORDERS or DAY_ZERO, from any way to say it, such as DD/MM/YYYY."""
    if (word := text.lower()) in DAY_ZERO:
        return word
    order = "".join(dict.fromkeys(re.findall("[dmy]", word.replace("b", "m"))))
    if order not in ORDERS:
        raise InputError(f"--date-format takes {SPELLINGS}, not {quoted(text)}.")
    return order


def today() -> int:
    """Today's day number."""
    return datetime.date.today().toordinal() - EPOCH


def parse_day(text: str, form: str | None, option: str) -> int:
    """A date that was typed in an option."""
    if text.lower() == "today":
        return today()
    readings = {_day(text, order) for order in ([form] if form in ORDERS else ORDERS)} - {None}
    if len(readings) != 1:
        raise InputError(f"{option} takes a date such as 2026-06-30, or today, not {quoted(text)}.")
    return readings.pop() or 0


def iso(day: float) -> str:
    """A day number as 2026-06-30."""
    return str(np.datetime64(int(day), "D"))


def is_dated(table: Table, name: str, form: str | None) -> bool:
    """Whether a column that could also hold plain times holds dates."""
    first = table.take(slice(FIRST_ROWS))
    compact = cells.matching(cells.as_text(first, name), r"^(19|20)\d{6}$").any()
    numbers = cells.parse_numbers(first, name).numbers
    counted = form in DAY_ZERO and (numbers > LONGEST_TIME).sum() > (numbers <= LONGEST_TIME).sum()
    return bool(counted or compact or cells.holds_dates(first, name))


def time_of_day(table: Table, name: str) -> Array:
    """The seconds since midnight that follow a date in text; 0 if there are none."""
    found = pc.extract_regex(cells.as_text(table, name), CLOCK)
    hour, minute, second, half = (pc.fill_null(pc.struct_field(found, at), "") for at in range(4))
    h, m, s = (
        np.asarray(pc.utf8_lpad(part, 2, "0").cast(pa.int32())) for part in (hour, minute, second)
    )
    h = np.where(cells.matching(half, "."), h % 12 + 12 * cells.matching(half, "p"), h)
    return (60 * h + m) * 60 + s


def find_order(columns: Iterable[tuple[Table, str]]) -> str | None:
    """The one order of day and month that fits all these columns; None if it does not matter."""
    fitting, doubtful = set(ORDERS), None
    for table, name in columns:
        if pa.types.is_temporal(cells.plain(table, name).type):
            continue
        texts, code = _distinct(table, name)
        for at, text in enumerate(texts):
            if IN_DOUBT.fullmatch(text):
                # A two-digit year comes first only between dashes, as in ISO dates.
                orders = ORDERS if "-" in text else ORDERS[:2]
                days = {order: day for order in orders if (day := _day(text, order)) is not None}
                if days and not fitting & days.keys():
                    cause = f"{quoted(text)} has day and month in another order than earlier dates"
                    raise table.error((code == at).argmax(), name, cause, "Spell them all alike.")
                fitting &= days.keys() or fitting
                if days and (not doubtful or len(set(days.values())) > 1):
                    doubtful = table, name, code, at, text
    if doubtful and len(fitting) > 1:
        table, name, code, at, text = doubtful
        remedy = f"Say which with --date-format {' or '.join(sorted(fitting))}."
        raise table.error((code == at).argmax(), name, f"{quoted(text)} has two readings", remedy)
    return fitting.pop() if doubtful else None


def read_days(table: Table, name: str, form: str | None) -> Array:
    """Each row's day number, or NaN. `form` is from `parse_format`, or None if it is not known."""
    column = cells.plain(table, name)
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return np.asarray(column.cast(pa.date32(), safe=False).cast(pa.int32()).cast(pa.float64()))
    if form in DAY_ZERO and not cells.holds_dates(table, name):
        return np.floor(cells.numbers(table, name)) + DAY_ZERO[form]
    (texts, code), order = _distinct(table, name), form if form in ORDERS else None
    if not order and any(map(IN_DOUBT.fullmatch, texts)):
        order = find_order([(table, name)])
    days = [_day(text, order) if text else np.nan for text in texts]
    if None in days:
        at, remedy = days.index(None), cells.CORRECT_IT
        if re.match(cells.NUMBER, texts[at]):
            remedy = "If it counts days, say from when with --date-format excel, sas or stata."
        cause = f"{quoted(texts[at])} is not a date{f' in the order {order}' if order else ''}"
        raise table.error((code == at).argmax(), name, cause, remedy)
    return np.array(days, float)[code]


def _distinct(table: Table, name: str) -> tuple[list[str], Array]:
    """The distinct days as text, where the empty one is missing, and each row's among them."""
    text = pc.fill_null(cells.as_text(table, name), "").combine_chunks().dictionary_encode()
    days = pc.replace_substring_regex(text.dictionary, TIME_OF_DAY, "")
    days = cells.without_missing(days, (*table.header.na, "nat", "0000-00-00"))
    days = pc.fill_null(days, "").dictionary_encode()
    return days.dictionary.to_pylist(), np.asarray(days.indices)[np.asarray(text.indices)]


@functools.lru_cache(1 << 16)  # each batch of a table has much the same days
def _day(text: str, order: str | None) -> int | None:
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(text.removesuffix(".0")).toordinal() - EPOCH
    # A month's first three letters are enough, and a weekday or the "th" of "4th" adds nothing.
    words = re.findall(r"\d+|[a-z]{3}", re.sub(r"([a-z]{3})[a-z]+", r"\1", text.lower()))
    spaced = " ".join(words[-3:] if len(words) == 4 and words[0].isalpha() else words)
    for pattern in (*CLEAR, *BY_ORDER.get(order or "", ())):
        with contextlib.suppress(ValueError):
            date = datetime.datetime.strptime(spaced, pattern)
            if "%y" in pattern and date.year > datetime.date.today().year + YEARS_AHEAD:
                date = date.replace(year=date.year - 100)
            return date.toordinal() - EPOCH
    return None
