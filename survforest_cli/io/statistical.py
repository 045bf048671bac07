"""Read Stata, SAS and SPSS files. Every kind of missing value that they declare becomes null."""

import re
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyreadstat

from survforest_cli.errors import InputError
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Header, Source, Table

READERS: dict[str, Any] = {
    "Stata": pyreadstat.read_dta,
    "SPSS": pyreadstat.read_sav,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
# A date is a number with a display format. pyreadstat converts the commonest of those, and leaves
# numbers for these. Each has the seconds in its unit; Stata and SAS both count from 1960.
DAY, EPOCH = 86_400, np.datetime64("1960-01-01")
OTHER_DATES = {
    r"%-?t[cC].*": 0.001,
    r"(DATEAMPM|DATETIME|MDYAMPM|NLDATM\w*|DT[A-Z]+|[BE]8601D[NTXZ]|IS8601D[NTZ])[\d.]*": 1,
    r"%-?t?d.*": DAY,
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN|NLDATE\w*"
    r"|(WEEK|WORD)DAT[EX]|EURDFDE|([BE]|IS)8601DA)[\d.]*": DAY,
}
SPSS_DATES, SPSS_EPOCH = ("MOYR", "QYR", "WKYR"), np.datetime64("1582-10-14")  # in seconds
STATA_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}  # in each of these units


def open_statistical(file: IO[bytes], kind: str, source: str, reading: Reading) -> Source:
    """Read the whole file. Its value labels go in the header, and its cells keep their codes."""
    encoding = None if reading.encoding == Reading.encoding else reading.encoding
    try:
        values, about = READERS[kind](file, output_format="dict", encoding=encoding)
    except UnicodeError:
        raise InputError(
            f"{source} does not say how its text is encoded, and it is not UTF-8.\n"
            "Name the encoding with --encoding, such as cp1252."
        ) from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise InputError(
            f"{source} is not a readable {kind} file: {error}.\nCopy or save it again."
        ) from None
    stored, shown = about.readstat_variable_types, about.original_variable_types
    columns = {name: _column(own, stored[name], shown[name] or "") for name, own in values.items()}
    labels = {
        name: {code: str(label) for code, label in own.items()}
        for name, own in about.variable_value_labels.items()
        if not pa.types.is_temporal(columns[name].type)
    }
    mark, cells = reading.decimal, pa.table(columns)
    header = Header(source, tuple(columns), mark or ".", bool(mark), reading.na, labels)
    rows = np.arange(1, cells.num_rows + 1)
    return Source(header, Table(header, cells, rows, rows).pieces)


def _column(values: list[Any], stored: str, display: str) -> pa.Array:
    column = pa.array(values, from_pandas=True)
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return column
    if months := STATA_MONTHS.get(display.replace("-", "")[:3]):
        return pa.array(_after(EPOCH, column, months, "M").astype("M8[D]"))
    if display.startswith(SPSS_DATES):
        return pa.array(_after(SPSS_EPOCH, column, 1, "s").astype("M8[D]"))
    for pattern, seconds in OTHER_DATES.items():
        if re.fullmatch(pattern, display):
            moments = _after(EPOCH, column, seconds * 1000, "ms")
            return pa.array(moments.astype("M8[D]") if seconds == DAY else moments)
    if stored == "float":  # Stata's default type, in which 60.3 is stored as 60.29999924
        return column.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    return column


def _after(epoch: np.datetime64, column: pa.Array, size: float, unit: str) -> Any:
    counts = np.asarray(column.cast(pa.float64())) * size
    return epoch.astype(f"M8[{unit}]") + counts.round().astype(f"m8[{unit}]")
