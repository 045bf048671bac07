"""Read a column of dates as days since 1970, however they are spelled.

A day is a whole number, unless an `exact` reading keeps the time of day as its fraction.
"""

import contextlib
import datetime
import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.errors import InputError, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Table, from_arrow
from survforest_cli.kernels.types import Array

EPOCH, SECONDS = datetime.datetime(1970, 1, 1), 86_400  # in a day
ORDERS = ("dmy", "mdy", "ymd")
NO_ORDER = "none"  # the form of a file whose dates have had no need of an order
DAY_ZERO = {"excel": -25_569, "sas": -3653, "stata": -3653}  # of dates that are kept as numbers
DAYS_TO_1904 = 1462  # from Excel's usual day 0; some workbooks count from there
SPELLINGS = "dmy, mdy, ymd or a pattern such as %d/%m/%Y; or for numbers excel, sas or stata"
TIME_OF_DAY = r"(?i)([t :]|, )\d\d?:\d\d.*$"
CLOCK = (
    r"(?i)[t :](?P<h>\d\d?):(?P<m>\d\d):?(?P<s>\d\d(?:\.\d+)?)? ?(?P<half>[ap]m)?"
    r" ?(?:(?P<sign>[+-])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?"
)
LONGEST_TIME = 5000  # where dates are day numbers, a column of smaller numbers holds plain times
# Patterns for text whose separators have become spaces. These can be read in only one way.
CLEAR = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%Y %b")  # a month stands for its first day
MONTH = re.compile(r"(?i)([a-z]+|\d+)([-/. ,]+|m)([a-z]+|\d+)")  # and not 2016-Q2 or 2016-W07
IN_DOUBT = re.compile(r"\d\d?\D\d\d?\D\d+")  # such as 03/04/2026
BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
FIRST_ROWS, FIRST_DATES = 20_000, 12  # that show whether a column holds dates
YEARS_AHEAD = 15  # a two-digit year further ahead than this is of the century before
EXAMPLE = datetime.datetime(2026, 11, 23, tzinfo=datetime.UTC)  # to try a pattern on


def parse_format(text: str) -> str:
    """A strptime pattern as it is, or else one of ORDERS or DAY_ZERO: DD/MM/YYYY is dmy."""
    form = text if "%" in text else text.lower() if text.lower() in DAY_ZERO else _order_of(text)
    if not form or ("%" in form and _day(EXAMPLE.strftime(form), form) is None):
        raise InputError(f"--date-format takes {SPELLINGS}, not {quoted(text)}.")
    return form


def _order_of(form: str | None) -> str | None:
    letters = "".join(re.findall("%([dmbBYy])", form)) if form and "%" in form else form or ""
    order = "".join(dict.fromkeys(re.findall("[dmy]", letters.lower().replace("b", "m"))))
    return order if order in ORDERS else None


def today(exact: bool = False) -> float:
    """Today's day number, or with `exact` this second's."""
    since = datetime.datetime.now() - EPOCH
    return since.days + (since.seconds / SECONDS if exact else 0)


def parse_day(text: str, form: str | None, option: str, exact: bool = False) -> float:
    """A date that was typed in an option. Its order may be that of the table's dates."""
    if text.lower() == "today":
        return today(exact)
    date, order = re.sub(TIME_OF_DAY, "", text), _order_of(form)
    readings = {_day(date, own) for own in ([order] if order else ORDERS)} - {None}
    if len(readings) != 1:
        raise InputError(f"{option} takes a date such as 2026-06-30, or today, not {quoted(text)}.")
    if not exact:
        return readings.pop() or 0
    typed = from_arrow(pa.table({option: [text]}), "The options")
    return float(to_millisecond((readings.pop() or 0) + time_of_day(typed, option) / SECONDS)[0])


def to_millisecond(days: Array) -> Array:
    """Exact days, rounded so that one moment has one number however it was worked out."""
    return np.round(days * (1000 * SECONDS)) / (1000 * SECONDS)


def iso(day: float) -> str:
    """A day number as 2026-06-30, or if it has a fraction as 2026-06-30T14:05:00."""
    return str(np.datetime64(round(day * SECONDS), "s")).removesuffix("T00:00:00")


def is_dated(table: Table, name: str, form: str | None) -> bool:
    """Whether a column that could also hold plain times holds dates."""
    first = table.take(slice(FIRST_ROWS))
    if cells.holds_dates(first, name):
        return True
    if form in DAY_ZERO:
        numbers = cells.parse_numbers(first, name).numbers
        if (numbers > LONGEST_TIME).sum() > (numbers <= LONGEST_TIME).sum():
            return True
    texts = [text for text in _distinct(first, name, form)[0][:FIRST_DATES] if text]
    days = np.array([_day(text, form) for text in texts], float)
    # Some large numbers, such as 31530101, would be dates of other ages than 1900 to 2100.
    return 2 * ((days > -25_567) & (days < 47_482)).sum() > len(texts)


def time_of_day(table: Table, name: str) -> Array:
    """The seconds that follow a date in text, less any offset from UTC; 0 if there are none."""
    found = pc.extract_regex(cells.as_text(table, name), CLOCK)
    hour, minute, second, half, sign, zone_hours, zone_minutes = (
        pc.fill_null(pc.struct_field(found, at), "") for at in range(7)
    )
    h, m, s, zone_h, zone_m = (
        np.asarray(pc.utf8_lpad(part, 1, "0").cast(pa.float64()))
        for part in (hour, minute, second, zone_hours, zone_minutes)
    )
    if (wrong := (h > 24) | (m > 59) | (s > 60)).any():
        raise table.error(wrong.argmax(), name, "this is not a time of day", "Correct it.")
    h = np.where(cells.matching(half, "."), h % 12 + 12 * cells.matching(half, "p"), h)
    ahead = np.where(cells.matching(sign, "-"), -1, 1) * (60 * zone_h + zone_m)
    return (60 * h + m - ahead) * 60 + s


class Order:
    """Finds the one order of day and month that fits all the dates that it is shown."""

    def __init__(self) -> None:
        self.fitting = set(ORDERS)
        self.example: tuple[Table, str, int, str] | None = None  # a date that needs an order

    @property
    def in_doubt(self) -> bool:
        """Whether some date needs an order, and more than one still fits."""
        return bool(self.example) and len(self.fitting) > 1

    def see(self, table: Table, name: str) -> "Order":
        """Rule out the orders that this column's dates do not fit."""
        if not cells.is_text(cells.plain(table, name).type):
            return self
        texts, code = _distinct(table, name, None)
        example = None
        for at, text in enumerate(texts):
            if not IN_DOUBT.fullmatch(text):
                continue
            # A two-digit year comes first only between dashes, as in ISO dates.
            orders = ORDERS if "-" in text else ORDERS[:2]
            days = {order: day for order in orders if (day := _day(text, order)) is not None}
            if days and not self.fitting & days.keys():
                cause = f"{quoted(text)} has day and month in another order than earlier dates"
                raise table.error((code == at).argmax(), name, cause, "Spell them all alike.")
            self.fitting &= days.keys() or self.fitting
            if days and (not (self.example or example) or len(set(days.values())) > 1):
                example = at, text
        if example:
            self.example = table, name, int((code == example[0]).argmax()), example[1]
        return self

    def settled(self) -> str | None:
        """None if no date has needed an order. Raises if it is in doubt."""
        if self.example and self.in_doubt:
            table, name, index, text = self.example
            remedy = f"Say which with --date-format {' or '.join(sorted(self.fitting))}."
            raise table.error(index, name, f"{quoted(text)} has two readings", remedy)
        return min(self.fitting) if self.example else None


def read_days(table: Table, name: str, form: str | None, exact: bool = False) -> Array:
    """Each row's day number, or NaN. `form` is from `parse_format`, or None if it is not known."""
    column = cells.plain(table, name)
    if pa.types.is_timestamp(column.type) and exact:
        moments = column.cast(pa.timestamp("ms", column.type.tz), safe=False).cast(pa.int64())
        return np.asarray(moments.cast(pa.float64())) / (1000 * SECONDS)
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return np.asarray(column.cast(pa.date32(), safe=False).cast(pa.int32()).cast(pa.float64()))
    if form in DAY_ZERO and not cells.holds_dates(table, name):
        numbers = cells.numbers(table, name) + DAY_ZERO[form]
        if form == "excel" and table.header.from_1904:
            numbers += DAYS_TO_1904
        return to_millisecond(numbers) if exact else np.floor(numbers)
    texts, code = _distinct(table, name, form)
    if (not form or form in DAY_ZERO) and any(map(IN_DOUBT.fullmatch, texts)):
        form = Order().see(table, name).settled()
    found = [_day(text, form) if text else np.nan for text in texts]
    if None in found:
        at = found.index(None)
        raise table.error((code == at).argmax(), name, *_not_a_date(texts[at], form))
    days = np.array(found, float)[code]
    if not exact:
        return np.floor(days)
    return to_millisecond(days if _reads_time(form) else days + time_of_day(table, name) / SECONDS)


def _not_a_date(text: str, form: str | None) -> tuple[str, str]:
    """The cause and the remedy."""
    remedy = f"{cells.CORRECT_IT} Or give its pattern, as in --date-format %b-%y."
    if re.match(cells.NUMBER, text):
        remedy = "If it counts days, say from when with --date-format excel, sas or stata."
    elif form == NO_ORDER and IN_DOUBT.fullmatch(text):
        remedy = "Say whether the day or the month comes first, with --date-format dmy or mdy."
    order = _order_of(form)
    return f"{quoted(text)} is not a date{f' in the order {order}' if order else ''}", remedy


def _reads_time(form: str | None) -> bool:
    return bool(re.search("%[HIcX]", form or ""))


def _distinct(table: Table, name: str, form: str | None) -> tuple[list[str], Array]:
    """The distinct days as text, where the empty one is missing, and each row's among them."""
    text = pc.fill_null(cells.as_text(table, name), "").combine_chunks().dictionary_encode()
    days = text.dictionary
    if not _reads_time(form):
        days = pc.replace_substring_regex(days, TIME_OF_DAY, "")
    days = cells.without_missing(days, (*table.header.na, "nat", "0000-00-00"))
    days = pc.fill_null(days, "").dictionary_encode()
    return days.dictionary.to_pylist(), np.asarray(days.indices)[np.asarray(text.indices)]


@functools.lru_cache(1 << 16)  # each batch of a table has much the same days
def _day(text: str, form: str | None) -> float | None:
    """By the user's pattern if that fits, and else by the usual spellings."""
    text = re.sub(r"^(\d+)\.0$", r"\1", text)
    if form and "%" in form:
        # A spreadsheet drops the zero that begins 01022026.
        padded = text.zfill(len(EXAMPLE.strftime(form))) if len(text) > 4 else text
        if (day := _by_pattern(padded if text.isdigit() else text, form)) is not None:
            return day
        text = re.sub(TIME_OF_DAY, "", text)
    with contextlib.suppress(ValueError):
        return (datetime.date.fromisoformat(text) - EPOCH.date()).days
    if re.match(cells.NUMBER, text):
        return None
    # A month's first three letters are enough, and a weekday or the "th" of "4th" adds nothing.
    words = re.findall(r"\d+|[a-z]{3}", re.sub(r"([a-z]{3})[a-z]+", r"\1", text.lower()))
    spaced = " ".join(words[-3:] if len(words) == 4 and words[0].isalpha() else words)
    months = MONTHS if MONTH.fullmatch(text) else ()
    patterns = (*CLEAR, *BY_ORDER.get(_order_of(form) or "", ()), *months)
    days = (_by_pattern(spaced, pattern) for pattern in patterns)
    return next((day for day in days if day is not None), None)


def _by_pattern(text: str, pattern: str) -> float | None:
    try:
        moment = datetime.datetime.strptime(text, pattern)
    except (ValueError, re.error):  # the latter, if a pattern has one field twice
        return None
    if "%y" in pattern and moment.year > datetime.date.today().year + YEARS_AHEAD:
        moment = moment.replace(year=moment.year - 100)
    offset = moment.utcoffset() or datetime.timedelta()
    return (moment.replace(tzinfo=None) - offset - EPOCH) / datetime.timedelta(1)
