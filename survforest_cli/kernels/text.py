"""Split CSV into cells, and read the cells that are short decimals.

Cells are kept as Arrow keeps strings: their bytes end to end, and where each one starts.
"""

import numpy as np

from survforest_cli.kernels.runtime.jit import as_float, as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.lanes import LANES, copy_until
from survforest_cli.kernels.types import Array

NEWLINE, QUOTE, MINUS, ZERO = b'\n"-0'
RAGGED = -1  # in place of a number of rows
SKIPPED = -1  # the place of a column that is not to be read
MARGIN = LANES  # bytes, since a whole vector is copied however short the cell is
UNREAD = np.inf  # which no short decimal is
# A float64 holds any whole number of 15 digits, and an int64 any of 18.
EXACT_DIGITS, MOST_DIGITS = 15, 18
POWERS_OF_TEN = np.array([10**power for power in range(MOST_DIGITS + 1)], float)  # all exact
TILE_ROWS = 4  # are read side by side; more rows of a wide table would not stay in the cache


@kernel
def split_cells(text: Array, delimiter: int, width: int, starts: Array) -> int:
    """Pack the cells at the front of `text`, without separators or quotes, and fill in `starts`.

    The CSV has a MARGIN on each side, and ends in a newline. Returns the number of rows, or RAGGED
    unless each has `width` cells.
    """
    at, end = MARGIN, text.size - MARGIN
    size = cells = rows = starts[0] = 0
    while at < end and cells + 1 < starts.size:
        if text[unsigned(at)] == QUOTE:  # later in a cell, a quote is only a character
            at, size = copy_quoted(text, at + 1, end, size)
            if at == end:
                return RAGGED
        copied = LANES
        while copied == LANES:
            copied = copy_until(text, at, size, delimiter, NEWLINE)
            at, size = at + copied, size + copied
        cells += 1
        starts[unsigned(cells)] = size
        if text[unsigned(at)] == NEWLINE:
            rows += 1
            if cells != rows * width:
                return RAGGED
        at += 1
    return rows if at == end else RAGGED


@helper
def copy_quoted(text: Array, at: int, end: int, size: int) -> tuple[int, int]:
    """Copy up to the closing quote, and give the new `at` and `size`. Two quotes stand for one."""
    while at < end:
        if text[at] == QUOTE:
            at += 1
            if text[at] != QUOTE:
                break
        text[size] = text[at]
        at, size = at + 1, size + 1
    return at, size


@kernel
def read_decimals(
    packed: Array, starts: Array, width: int, mark: int, places: Array, values: Array, first: int
) -> None:
    """Fill `values` (columns, rows), from row `first` on, with the cells at `places` in each row.

    `mark` is the decimal mark. A column whose place is SKIPPED is left alone.
    """
    rows = (starts.size - 1) // width
    for tile in range(0, rows, TILE_ROWS):
        for column in range(places.size):
            place = places[column]
            if place == SKIPPED:
                continue
            for row in range(tile, min(tile + TILE_ROWS, rows)):
                cell = row * width + place
                start, stop = as_int(starts[unsigned(cell)]), as_int(starts[unsigned(cell + 1)])
                values[column, unsigned(first + row)] = short_decimal(packed, start, stop, mark)


@helper
def short_decimal(packed: Array, start: int, stop: int, mark: int) -> float:
    """A cell such as -12.5 as a number, NaN if it is empty, and UNREAD if it is anything else."""
    if start == stop:
        return np.nan
    if stop - start > MOST_DIGITS + 2:  # too long, even with a sign and a mark
        return UNREAD
    negative = as_int(packed[unsigned(start)] == MINUS)
    point, whole = add_digits(packed, start + negative, stop, 0)
    fraction = point + as_int(point < stop and packed[unsigned(point)] == mark)
    end, whole = add_digits(packed, fraction, stop, whole)
    digits = (point - start - negative) + (end - fraction)
    if end < stop or not 0 < digits <= MOST_DIGITS:
        return UNREAD
    power = (1 - 2 * negative) * POWERS_OF_TEN[unsigned(end - fraction)]
    # One division of exact numbers is correctly rounded, and so agrees with any other parser.
    return as_float(whole) / power if digits <= EXACT_DIGITS else long_quotient(whole, power)


@helper
def add_digits(packed: Array, at: int, stop: int, whole: int) -> tuple[int, int]:
    """Where the digits from `at` end, and the number `whole` with them written after it."""
    while at < stop:
        digit = as_int(packed[unsigned(at)]) - ZERO
        if not 0 <= digit <= 9:
            break
        at, whole = at + 1, 10 * whole + digit
    return at, whole


@helper
def long_quotient(whole: int, power: float) -> float:
    """whole / power, correctly rounded, by adding the quotient of the remainder.

    UNREAD if it lies too nearly halfway between two floats to tell which is right.
    """
    rounded = as_float(whole)
    quotient = rounded / power
    remainder = rounded - quotient * power - product_error(quotient, power)
    correction = (remainder + (whole - as_int(rounded))) / power
    if correction == 0:
        return quotient
    less, more = quotient + correction * (1 - 1e-9), quotient + correction * (1 + 1e-9)
    return less if less == more else UNREAD


@helper
def product_error(a: float, b: float) -> float:
    """Exactly what rounding drops from a * b, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


@helper
def halves(number: float) -> tuple[float, float]:
    """Two numbers of 26 bits that add up to this one."""
    scaled = number * (2**27 + 1)
    high = scaled - (scaled - number)
    return high, number - high
