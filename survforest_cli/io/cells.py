"""Read a column as numbers or as levels, whichever format it came in."""

import collections
import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.errors import InputError, quoted
from survforest_cli.io.layout import PLAIN_DECIMAL
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import slices

ZERO_WORDS = frozenset({"none", "nil"})  # missing, unless they stand among counts
MISSING_WORDS = {"", ".", "-", "--", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "\\n"}
MISSING_WORDS |= {"null", "#null!", "missing", *ZERO_WORDS}
IF_NOT_DATA = " If this is a units or totals row, delete it."
CORRECT_IT = "Correct it, or name it in --na if it means missing."
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
# Words that go together. F beside N is more likely a category than two ways to say no.
MATCHED_WORDS = ({"t", "f", "true", "false"}, {"y", "n", "yes", "no", "true", "false"})
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^[+-]?inf(inity)?$"
DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d{4}-(0\d|1[0-2])$"
    r"|\d\d?[- ]?[a-z]{3,9}[- ]?\d\d(\d\d)?$|[a-z]{3,9}\.? \d\d?,? \d{4}"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d{4}$)([ t].*)?$"
)
FIRST_CELLS = 32  # on which text that is not numbers usually fails
STACKED_CELLS, FEWEST_STACKED = 1 << 17, 16  # what stays in cache; columns that repay stacking
# For each other decimal mark: makes it a point, and makes any point unreadable, since it may group
POINT_FOR = {",": bytes.maketrans(b",.", b".,"), "": bytes.maketrans(b".", b",")}
DATE_SAMPLE = 1000  # cells that are enough to tell whether a column holds dates
# A number such as 1,234,567.8, and one such as 1,234, whose mark could be of either kind
GROUPED = r"^[+-]?[1-9]\d{{0,2}}({0}\d{{3}})+({1}\d*)?$"
ONE_GROUP = r"^[+-]?[1-9]\d{{0,2}}{0}\d{{3}}$"
SPACED = r"[+-]?\d{1,3}(\s\d{3})+([.,]\d*)?"  # such as 68 532,0


class Parsed(NamedTuple):
    """A column read as numbers. A stray is a cell that is neither a number nor missing."""

    numbers: Array  # NaN where a cell is missing or stray
    strays: Array  # their indices


class Levels(NamedTuple):
    """A column read as categories."""

    names: list[str]  # the empty one stands for missing
    code: Array  # by row: a position in the names

    def by_row(self) -> list[str]:
        """Each row's level."""
        return np.array(self.names, object)[self.code].tolist()


def is_text(kind: pa.DataType) -> bool:
    """Whether an Arrow type is a string."""
    return kind in (pa.string(), pa.large_string())


def is_numeric(kind: pa.DataType) -> bool:
    """Whether an Arrow type casts straight to floats, as booleans and nulls also do."""
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests) or pa.types.is_null(kind)


def is_plain(kind: pa.DataType) -> bool:
    """Whether a column of this type can be read as numbers or as levels."""
    return is_text(kind) or is_numeric(kind) or pa.types.is_dictionary(kind)


def is_boolean(levels: Iterable[str]) -> bool:
    """Whether these levels only say yes, no or missing."""
    words = set(map(spelling, levels)) - MISSING_WORDS - {"0", "1"}
    return any(words <= matched for matched in MATCHED_WORDS)


def says_yes_or_no(labels: Iterable[str]) -> bool:
    """Whether some value labels include both a yes and a no."""
    return {TRUTH.get(label.casefold()) for label in labels} >= {0, 1}


def plain(table: Table, name: str) -> pa.ChunkedArray:
    """The column, decoded if it is a dictionary or has value labels."""
    column = table.column(name)
    if labels := table.header.labels.get(name):
        return _labelled(column, labels, table.header.na)
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _labelled(column: Any, labels: dict[Any, str], na: tuple[str, ...]) -> pa.ChunkedArray:
    """As text. A code keeps its own spelling if it has no label, or is named in --na."""
    codes = column.unique()
    texts = [text if text in na else labels.get(code, text) for code, text in spelled_codes(codes)]
    return pa.chunked_array([pa.array(texts, pa.string())]).take(pc.index_in(column, codes))


def spelled_codes(codes: pa.Array) -> Iterator[tuple[Any, str]]:
    """Each code as the value labels know it, and as --na would name it."""
    return zip(codes.to_pylist(), codes.cast(pa.string()).to_pylist(), strict=True)


def as_text(table: Table, name: str) -> pa.ChunkedArray:
    """The column as text, without surrounding spaces. NaN becomes null."""
    column = plain(table, name)
    try:
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        if pa.types.is_decimal(column.type):  # 0 is printed as 0E-10, and 2 as 2.0000000000
            return pc.replace_substring_regex(text, r"^(0)E-\d+$|\.0*$|(\.\d*[1-9])0+$", r"\1\2")
        return text
    except pa.ArrowException:
        raise InputError(
            f"{table.header.source}: column {quoted(name)} holds {column.type}, "
            "which is neither numbers nor text. Convert it first."
        ) from None


def matching(text: Any, pattern: str | bytes) -> Array:
    """By cell, whether it matches the regular expression in any letter case. Nulls do not."""
    found = pc.match_substring_regex(text, pattern, ignore_case=True)
    return np.asarray(pc.fill_null(found, False), bool)


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column has a date, time or duration type, or text that is mostly dates."""
    column = plain(table, name)
    if not is_text(column.type):
        return pa.types.is_temporal(column.type)
    for cells in (column[: 10 * DATE_SAMPLE], column):  # the first rows usually hold enough
        text = without_missing(pc.utf8_trim_whitespace(cells), table.header.na).drop_null()
        if len(text := text[:DATE_SAMPLE]) == DATE_SAMPLE:
            break
    return 2 * int(matching(text, DATE).sum()) > len(text)


def parse_numbers(table: Table, name: str) -> Parsed:
    """Read a column as numbers, noting the cells that are not. `checked` refuses those."""
    column, header = plain(table, name), table.header
    if name in header.labels and not says_yes_or_no(header.labels[name].values()):
        column = table.column(name)  # yes and no are read by their labels, since 2 may code either
    if pa.types.is_temporal(column.type):  # a duration's ticks would pass for numbers
        return Parsed(np.full(len(table), np.nan), np.arange(len(table)))
    if (found := _plain_numbers(column, header)) is not None:
        return Parsed(found, np.empty(0, int))
    text = _with_decimal_points(table, name, without_missing(as_text(table, name), header.na))
    with contextlib.suppress(pa.ArrowInvalid):
        return Parsed(to_floats(text, header.na), np.empty(0, int))
    return _with_strays(text, header.na)


def _plain_numbers(
    column: pa.ChunkedArray, header: Header, spared: frozenset[str] = frozenset()
) -> Array | None:
    """The quick way to read numbers. None unless each cell is a bare number, or missing."""
    with contextlib.suppress(pa.ArrowException):
        if not is_text(column.type):
            return to_floats(column, header.na) if is_numeric(column.type) else None
        if header.decimal != ".":
            column = _translated(column, POINT_FOR[header.decimal])
        with contextlib.suppress(pa.ArrowInvalid):
            return to_floats(column, header.na)
        for part in (column[:FIRST_CELLS], column):  # a category fails on its first few
            found = to_floats(without_missing(part, header.na, spared), header.na)
        return found
    return None


def _translated(text: pa.ChunkedArray, table: bytes) -> pa.Array:
    """As bytes.translate, which is many times quicker than replacing cell by cell."""
    joined = pa.concat_arrays([pa.array([], text.type), *text.chunks])
    valid, starts, content = joined.buffers()
    changed = pa.py_buffer(content.to_pybytes().translate(table))
    return pa.Array.from_buffers(text.type, len(text), [valid, starts, changed])


def fill_plain_numbers(
    table: Table, names: Mapping[int, str], values: Array, spared: frozenset[str] = frozenset()
) -> set[int]:
    """Read short columns in stacks, since their cost is in the calls and not in the cells.

    `names` gives the column for some rows of `values` (columns, table rows). Returns those that
    were filled. A stack is left to the caller if it holds anything but finite numbers and missing
    values, or one of the `spared` words.
    """
    size, done = STACKED_CELLS // max(len(table), 1), set[int]()
    if min(size, len(names)) < FEWEST_STACKED:
        return done
    by_type = collections.defaultdict(list)
    for key, name in names.items():
        if name not in table.header.labels and not _starts_with_word(column := table.column(name)):
            by_type[column.type].append((key, column.chunks))
    for kind, columns in by_type.items():
        for part in slices(len(columns), size):
            keys, chunks = zip(*columns[part], strict=True)
            stack = pa.chunked_array(itertools.chain(*chunks), kind)
            found = _plain_numbers(stack, table.header, spared)
            if found is not None and not np.isinf(found).any():
                values[list(keys)] = found.reshape(len(keys), len(table))
                done.update(keys)
    return done


def _starts_with_word(column: pa.ChunkedArray) -> bool:
    """Such a column would spoil its whole stack."""
    first = column[0].as_py() if len(column) and is_text(column.type) else None
    return bool(first and first[0].isalpha() and first.lower() not in MISSING_WORDS)


def _with_strays(text: pa.ChunkedArray, na: tuple[str, ...]) -> Parsed:
    """This is usually a category, so each distinct cell is parsed only once."""
    encoded = text.combine_chunks().dictionary_encode("encode")
    distinct = pc.replace_substring(encoded.dictionary, "\N{MINUS SIGN}", "-")
    valid, code = matching(distinct, NUMBER), np.asarray(encoded.indices)
    is_stray = ~valid & np.asarray(distinct.is_valid())
    numbers = to_floats(pc.if_else(valid, distinct, None), na)
    return Parsed(numbers[code], np.flatnonzero(is_stray[code]))


def to_floats(column: Any, na: tuple[str, ...]) -> Array:
    """Cast to float64, with NaN for codes in `na`, such as -99. Arrow raises on other text.

    A float32 becomes the decimal that it stands for, as it would in CSV: 0.3, not 0.30000001.
    """
    if pa.types.is_decimal(column.type):  # the direct cast is not correctly rounded
        column = column.cast(pa.string())
    # Arrow words an error for every stray cell, so it is quicker to fail on a few.
    column[:FIRST_CELLS].cast(pa.float64(), safe=False)
    found = np.asarray(column.cast(pa.float64(), safe=False))
    if pa.types.is_float32(column.type):
        from survforest_cli.kernels.binning import shorten  # late: `fit` reads while Numba loads

        shorten(found := found.copy(), found.view(np.int64))
    codes = [float(word) for word in na if re.match(NUMBER, word)]
    return np.where(np.isin(found, codes), np.nan, found) if codes else found


def without_missing(text: Any, na: tuple[str, ...], spared: frozenset[str] = frozenset()) -> Any:
    """The text with null for each word that means missing, except the `spared` ones."""
    words = pa.array([*MISSING_WORDS - spared, *(word.lower() for word in na)])
    return pc.if_else(pc.is_in(pc.utf8_lower(text), words), None, text)


def _with_decimal_points(table: Table, name: str, text: Any) -> Any:
    """Rewrite numbers in the one form that pyarrow reads, where their meaning is certain."""
    header = table.header
    if header.decimal == "." and not pc.any(pc.match_substring(text, ",")).as_py():
        return text
    mark = header.decimal
    if not mark:
        shown = [m for m in ",." if matching(text, f"^{PLAIN_DECIMAL.format(f'[{m}]')}$").any()]
        if not shown:
            _refuse_doubtful(table, name, text, matching(text, ONE_GROUP.format("[.,]")))
        mark = shown[0] if shown else "."
    other = "." if mark == "," else ","
    grouped = matching(text, GROUPED.format(f"[{other}]", f"[{mark}]"))
    if grouped.any():
        doubtful = matching(text, ONE_GROUP.format(f"[{other}]"))
        if not header.decimal_stated and np.array_equal(doubtful, grouped):
            _refuse_doubtful(table, name, text, doubtful)
        text = pc.if_else(grouped, pc.replace_substring(text, other, ""), text)
    return pc.replace_substring(text, ",", ".") if mark == "," else text


def _refuse_doubtful(table: Table, name: str, text: Any, doubtful: Array) -> None:
    if doubtful.any():
        index = int(doubtful.argmax())
        cause = f"{quoted(text[index].as_py())} could have a thousands separator or a decimal mark"
        raise table.error(index, name, cause, "Say which with --decimal . or --decimal ,")


def checked(
    table: Table, name: str, parsed: Parsed, remedy: str = "", expected: str = "a number"
) -> Array:
    """The parsed numbers. Raises, naming the cell, unless each is finite or missing."""
    if parsed.strays.size:
        index = int(parsed.strays[0])
        cell = str(table.column(name)[index].as_py())
        advice = CORRECT_IT
        if re.fullmatch(SPACED, cell.strip()):
            advice = "Save the numbers without spaces between their thousands."
        elif "," in cell:
            advice = "Correct it, or set --decimal , if the whole file has decimal commas."
        if index in (0, len(table) - 1) and parsed.strays.size == 1:
            advice += IF_NOT_DATA
        cause = f"{quoted(cell.strip())} is not {expected}"
        raise table.error(index, name, cause, f"{advice} {remedy}".strip())
    if (infinite := np.isinf(parsed.numbers)).any():
        remedy = "Replace it with a finite number, or leave the cell empty."
        raise table.error(infinite.argmax(), name, "the value is infinite", remedy)
    return parsed.numbers


def numbers(table: Table, name: str) -> Array:
    """Read a column that must hold finite numbers, with NaN where one is missing."""
    return checked(table, name, parse_numbers(table, name))


def levels(table: Table, name: str) -> Levels:
    """Read a column as categories. Only blanks and --na words are missing: NA may be a country."""
    text = pc.fill_null(as_text(table, name), "").combine_chunks().dictionary_encode()
    na = {word.casefold() for word in table.header.na}
    names = ["" if level.casefold() in na else level for level in text.dictionary.to_pylist()]
    return Levels(names, np.asarray(text.indices))


def spelling(level: str) -> str:
    """A level's normal form for comparing, which ignores letter case and a trailing .0."""
    folded = unicodedata.normalize("NFKC", level).strip().casefold()
    return re.sub(r"^(-?\d+)[.,]0+(e\+0+)?$", r"\1", folded)
