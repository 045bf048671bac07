"""Tables from pandas, NumPy and anything with the Arrow interface, for the Python API."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survforest_cli.errors import InputError, quoted
from survforest_cli.io.table import Table, from_arrow, plain_types


def has_names(data: Any) -> bool:
    """Whether the data's columns have names of their own, and not only places."""
    if isinstance(data, pd.DataFrame):
        return not isinstance(data.columns, pd.RangeIndex)
    if isinstance(data, dict):
        return True
    return _is_arrow_table(data) or bool(getattr(getattr(data, "dtype", None), "names", None))


def _is_arrow_table(data: Any) -> bool:
    """A polars or pandas Series has the same interface, but is one column."""
    is_flat = len(getattr(data, "shape", ())) == 1
    return hasattr(data, "__arrow_c_stream__") and not (is_flat or isinstance(data, pd.DataFrame))


def columns_of(data: Any) -> dict[str, Any]:
    """The columns by name. An array's are named x0, x1 and so on."""
    if _is_arrow_table(data):
        table = pa.table(data)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        pairs = [(str(name), column) for name, column in _frame(data).items()]
    if len(columns := dict(pairs)) < len(pairs):
        raise InputError("The data has duplicate column names. Rename or remove one of each.")
    return columns


def _frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "toarray"):  # SciPy's sparse matrices
        data = data.toarray()
    elif isinstance(data, dict) and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]  # one row
    elif not isinstance(data, list | dict | pd.Series):
        data = np.asarray(data)
        if data.ndim != (1 if data.dtype.names else 2):
            raise InputError(
                f"X must be a table of rows and columns, not {data!r:.60}.\n"
                "Reshape your data, or read the file with pandas first."
            )
    frame = pd.DataFrame(data)
    return frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame


def index_of(data: Any, rows: int) -> pd.Index:
    """The index of a pandas object; for anything else, the rows' positions."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else pd.RangeIndex(rows)


def as_table(data: Any, outcome: dict[str, Any] | None = None, source: str = "the data") -> Table:
    """A Table of a DataFrame or array, with any outcome columns joined by position."""
    own, outcome = columns_of(data), outcome or {}
    if len({len(column) for column in (*own.values(), *outcome.values())}) > 1:
        raise InputError("X and y have different numbers of rows.")
    for name in own.keys() & outcome.keys():
        if not _same(own[name], outcome[name]):
            raise InputError(
                f"X and y both have a column {quoted(name)}, with different values.\n"
                "Rename the one in X if it is a feature, or else drop it."
            )
    columns = own | outcome
    return from_arrow(plain_types(pa.table({n: _arrow(c) for n, c in columns.items()})), source)


def _same(one: Any, other: Any) -> bool:
    """Whether two columns have equal values, of whatever types: True is 1."""
    first, second = (pd.Series(_arrow(column).to_pylist(), dtype=object) for column in (one, other))
    return bool(((first == second) | (first.isna() & second.isna())).all())


def _arrow(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column
    if isinstance(getattr(column, "dtype", None), pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.kind == "c":
        raise InputError("Complex data not supported. Give the real and imaginary parts apart.")
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException:  # objects of mixed types are read as their text would be
        return pa.array(pd.Series(column).astype("string"))


def outcome_columns(
    y: Any, time: str | None, event: str | None, no_censoring: bool
) -> tuple[dict[str, Any], str | None, str | None]:
    """The columns of y, and the names of its time and event where its form tells them."""
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if fields and len(fields) == 2 and y.dtype[0] == np.bool_:  # scikit-survival's order
        event, time = event or fields[0], time or fields[1]
        return {event: y[fields[0]].copy(), time: y[fields[1]].copy()}, time, event
    if has_names(y):
        return columns_of(y), time, event
    if not no_censoring or np.asarray(y).ndim != 1:
        raise InputError(
            "y must be a DataFrame, or a structured array of (event, time).\n"
            "If it is only times, and each ends in the event, add --no-censoring."
        )
    return {time or "time": np.asarray(y)}, time or "time", event


def warn_if_unaligned(X: Any, y: Any) -> None:
    """pandas would match rows by their index, so a user may expect that here too."""
    indexed = all(isinstance(data, pd.DataFrame | pd.Series) for data in (X, y))
    if indexed and len(X) == len(y) and not X.index.equals(y.index):
        warnings.warn(
            "X and y have different indexes, and their rows are matched by position. "
            "To match them by index, give y.loc[X.index].",
            stacklevel=5,
        )
