"""Dependence as a table in long form."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from survforest_cli.explain.dependence import STATISTICS, Dependence
from survforest_cli.io.writing import numbers_column
from survforest_cli.predict.outputs import label


def dependence_table(results: list[Dependence], individual: bool) -> pa.Table:
    """One row for each cell and horizon, or if `individual` for each input row as well.

    `value` is a number if every feature is, and otherwise text.
    """
    table = pa.concat_tables(_long_form(result, individual) for result in results)
    for name, which in (("value", 0), ("by_value", 1))[: len(results[0].grids)]:
        if all(result.grids[which].feature.kind == "number" for result in results):
            at = table.column_names.index(name)
            table = table.set_column(at, name, table[name].cast(pa.float64()))
    return table


def _long_form(result: Dependence, individual: bool) -> pa.Table:
    numbers = result.summary.transpose(0, 2, 1)[:, None]  # (cells, 1, times, statistics)
    if individual and result.individual is not None:
        numbers = result.individual[..., None]
    cell, row, time = np.indices(numbers.shape[:3]).reshape(3, -1)
    columns = {}
    keys = (("feature", "value"), ("by", "by_value"))
    for (name, value), grid, labels in zip(
        keys, result.grids, _labels(result, individual), strict=False
    ):
        columns[name] = pa.repeat(grid.feature.name, cell.size)
        place = row if individual and result.observed else cell
        columns[value] = pa.array(labels, pa.string()).take(place)
    columns["time"] = pa.array(result.times[time])
    if individual:
        columns["row"] = pa.array(result.rows[row])
    names = ["risk"] if individual else STATISTICS
    named = zip(names, numbers.reshape(cell.size, -1).T, strict=True)
    return pa.table(columns | {name: numbers_column(column) for name, column in named})


def _labels(result: Dependence, individual: bool) -> Iterator[list[str | None]]:
    """For each grid: its label in each cell, or each row's own value."""
    if not (individual and result.observed):
        cells = itertools.product(*(grid.labels for grid in result.grids))
        yield from map(list, zip(*cells, strict=True))
        return
    for grid, values in zip(result.grids, result.own_values, strict=True):
        names = dict([*enumerate(grid.feature.levels), *zip(grid.values, grid.labels, strict=True)])
        yield [None if np.isnan(value) else names.get(value, label(value)) for value in values]
