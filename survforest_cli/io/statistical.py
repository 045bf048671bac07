"""Read Stata, SAS and SPSS files. Every kind of missing value that they declare becomes null."""

import dataclasses
import io
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyreadstat

from survforest_cli.errors import InputError
from survforest_cli.io.cells import to_floats
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Source, Table, new_header, refusing_damage

READ_ALONE = """
import pickle, sys
read, content, options = pickle.load(sys.stdin.buffer)
try:
    result = read(content, **options)
except Exception as error:
    result = error
pickle.dump(result, sys.stdout.buffer)
"""
DAY = 86_400
# A date is a number with a display format. pyreadstat knows only some formats, and mistakes
# DTDATE's unit. For each kind of file: the formats, the seconds in their unit, and what they show.
SAS_DATES = [
    (r"DATEAMPM|DATETIME|MDYAMPM|NLDATM\w*|DT[A-Z]+|([BE]|IS)8601D[NTXZ]", 1, "moment"),
    (r"TIME(AMPM)?|HHMM|TOD|([BE]|IS)8601TM", 1, "time"),
    (r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN", DAY, "day"),
    (r"NLDATE\w*|(WEEK|WORD)DAT[EX]|WEEK[UVW]|EURDFDE|([BE]|IS)8601DA", DAY, "day"),
]
DATES: dict[str, Sequence[tuple[str, float, str]]] = {
    "Stata": [
        (r"%-?tcHH:MM(:SS)?", 0.001, "time"),
        (r"%-?t[cC].*", 0.001, "moment"),
        (r"%-?t?d.*", DAY, "day"),
    ],
    "SPSS": [
        (r"[AEJS]?DATE|MOYR|QYR|WKYR", 1, "day"),
        (r"DATETIME|YMDHMS", 1, "moment"),
        (r"D?TIME", 1, "time"),
    ],
    "SAS": SAS_DATES,
    "SAS transport": SAS_DATES,
}
EPOCH, SPSS_EPOCH = np.datetime64("1960-01-01"), np.datetime64("1582-10-14")
STATA_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}  # in each of these units
STATA_WEEKS = 52  # in every year, since the last takes the days that are left over
MOST_SECONDS = 10_000 * 365 * DAY  # a number further from the epoch is no date, whatever its format
CARD = 80  # bytes; a SAS transport file is padded with spaces to a whole number of these


def _read_sav(file: IO[bytes], **options: Any) -> Any:
    """In a process of its own, since damage to its header can crash pyreadstat outright."""
    task = pickle.dumps((pyreadstat.read_sav, io.BytesIO(file.read()), options))
    done = subprocess.run([sys.executable, "-P", "-c", READ_ALONE], input=task, capture_output=True)
    result = OSError("its reader crashed") if done.returncode else pickle.loads(done.stdout)
    if isinstance(result, Exception):
        raise result
    return result


READERS: dict[str, Any] = {
    "Stata": pyreadstat.read_dta,
    "SPSS": _read_sav,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}


def open_statistical(file: IO[bytes], kind: str, source: str, reading: Reading) -> Source:
    """Read the whole file. Its value labels go in the header, and its cells keep their codes."""
    encoding = None if reading.encoding == Reading.encoding else reading.encoding
    with refusing_damage(source, f"{kind} file"):
        try:
            values, about = READERS[kind](
                file, output_format="dict", encoding=encoding, disable_datetime_conversion=True
            )
        except UnicodeError:
            raise InputError(
                f"{source} does not say how its text is encoded, and it is not UTF-8.\n"
                "Name the encoding with --encoding, such as cp1252."
            ) from None
        if None in values:
            raise ValueError("a column has no name")
        if kind == "SAS transport":
            _check_ending(file, about.number_rows, sum(about.variable_storage_width.values()))
        stored, shown = about.readstat_variable_types, about.original_variable_types
        columns = {n: _column(own, kind, stored[n], shown[n] or "") for n, own in values.items()}
        cells = pa.table(columns)
    labels = {
        name: {code: str(label) for code, label in own.items()}
        for name, own in about.variable_value_labels.items()
        if not pa.types.is_temporal(columns[name].type)
    }
    header = dataclasses.replace(new_header(source, cells.column_names, reading), labels=labels)
    rows = np.arange(1, cells.num_rows + 1)
    return Source(header, Table(header, cells, rows, rows).pieces)


def _check_ending(file: IO[bytes], rows: int, row_bytes: int) -> None:
    """pyreadstat stops quietly where a transport file does. Only version 8 counts its rows."""
    file.seek(0)
    content = file.read()
    heading = content.index(b"HEADER RECORD*******OBS")
    stated = int(content[heading + 48 : heading + 63].strip() or 0)
    left_over = content[heading + CARD + rows * row_bytes :]
    if len(content) % CARD or left_over.strip(b" \0") or rows < stated:
        raise EOFError(f"it ends early, after row {rows:,}")


def _column(values: list[Any], kind: str, stored: str, display: str) -> pa.Array:
    column = pa.array(values, from_pandas=True)
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return column
    counts, period = np.asarray(column.cast(pa.float64())), display.replace("-", "")[:3]
    if period == "%tw":
        years, weeks = np.divmod(counts, STATA_WEEKS)
        return pa.array(_after(EPOCH, years, "Y").astype("M8[D]") + (7 * weeks).astype("m8[D]"))
    if period in STATA_MONTHS:
        return pa.array(_after(EPOCH, counts * STATA_MONTHS[period], "M").astype("M8[D]"))
    for pattern, unit, shows in DATES[kind]:
        if re.fullmatch(rf"({pattern})[\d.]*", display) and not any(
            abs(counts) > MOST_SECONDS / unit
        ):
            moments = _after(SPSS_EPOCH if kind == "SPSS" else EPOCH, counts * (unit * 1000), "ms")
            found = pa.array(moments.astype("M8[D]" if shows == "day" else "M8[us]"))
            return found.cast(pa.time64("us")) if shows == "time" else found
    if stored == "float":  # Stata's default type, in which 60.3 is stored as 60.29999924
        return pa.array(to_floats(column.cast(pa.float32()), ()), from_pandas=True)
    return column


def _after(epoch: np.datetime64, counts: Any, unit: str) -> Any:
    return epoch.astype(f"M8[{unit}]") + counts.round().astype(f"m8[{unit}]")
