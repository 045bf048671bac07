"""Tables from pandas and NumPy, for the Python API."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survforest_cli.errors import InputError
from survforest_cli.io.arrow_types import plain_types
from survforest_cli.io.table import Table, from_arrow


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a DataFrame. An array's columns are named x0, x1 and so on."""
    if isinstance(data, pd.DataFrame):
        return data
    frame = pd.DataFrame(data.toarray() if hasattr(data, "toarray") else data)  # SciPy's sparse
    return frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame


def as_table(data: Any, outcome: dict[str, Any] | None = None) -> Table:
    """A Table of a DataFrame or array, with any outcome columns joined by position."""
    columns = {str(name): column for name, column in as_frame(data).items()}
    if len(columns) < as_frame(data).shape[1]:
        raise InputError("The data has duplicate column names. Rename or remove one of each.")
    columns |= outcome or {}
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError("X and y have different numbers of rows.")
    return from_arrow(plain_types(pa.table({n: _arrow(c) for n, c in columns.items()})), "the data")


def _arrow(column: Any) -> pa.Array:
    if isinstance(getattr(column, "dtype", None), pd.SparseDtype):
        column = column.sparse.to_dense()
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException:  # objects of mixed types are read as their text would be
        return pa.array(pd.Series(column).astype("string"))


def outcome_columns(
    y: Any, time: str | None, event: str | None
) -> tuple[dict[str, Any], str | None, str | None]:
    """The columns of y, and the names of its time and event where its form tells them."""
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if fields and len(fields) == 2 and y.dtype[0] == np.bool_:  # scikit-survival's order
        event, time = event or fields[0], time or fields[1]
        return {event: y[fields[0]].copy(), time: y[fields[1]].copy()}, time, event
    if not (fields or isinstance(y, pd.DataFrame)):
        raise InputError("y must be a DataFrame, or a structured array of (event, time).")
    return {str(name): column for name, column in pd.DataFrame(y).items()}, time, event
