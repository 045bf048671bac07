"""Divide rows by a column, for --by and --folds-by."""

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.errors import log, quoted
from survforest_cli.features.level_order import in_order
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.survival.outcome import Outcome

FEW_VALUES = 12  # a number with more than this is cut at its quartiles
MISSING = "(missing)"


def subgroups(table: Table, outcome: Outcome, name: str, cut_numbers: bool) -> dict[str, Array]:
    """The rows of each of a column's values, in the order that a reader expects."""
    names, level = (cut_numbers and _quartiles(table, name)) or _levels(table, name)
    present = np.flatnonzero(np.bincount(level, outcome.weight))
    return {names[number] or MISSING: np.flatnonzero(level == number) for number in present}


def _levels(table: Table, name: str) -> tuple[list[str], Array]:
    found = cells.levels(table, name)
    distinct = set(found.names)
    limits.check(len(distinct), limits.GROUPS, f"groups in {quoted(name)}", "Group them first.")
    places = {level: place for place, level in enumerate(in_order(distinct, table, name))}
    return list(places), np.array([places[level] for level in found.names])[found.code]


def _quartiles(table: Table, name: str) -> tuple[list[str], Array] | None:
    """None unless the column holds many different numbers."""
    kind = table.column(name).type
    if pa.types.is_dictionary(kind) or not (cells.is_text(kind) or cells.is_numeric(kind)):
        return None
    parsed = cells.parse_numbers(table, name)
    values = parsed.numbers
    present = parsed.numbers[~np.isnan(parsed.numbers)]
    if parsed.strays.size or np.unique(present).size <= FEW_VALUES:
        return None
    log.info(f"{quoted(name)} has many values, so it is cut at its quartiles.")
    cuts = np.unique(np.quantile(present, [0.25, 0.5, 0.75], method="lower"))
    # Each group is named by the values that it holds, so no bound is in doubt.
    level = np.where(np.isnan(values), cuts.size + 1, np.searchsorted(cuts, values))
    spans = (values[level == number] for number in range(cuts.size + 1))
    ends = [(own.min(), own.max()) if own.size else () for own in spans]
    for digits in range(4, 18):
        texts = [[_rounded(end, digits) for end in dict.fromkeys(pair)] for pair in ends]
        if len({text for pair in texts for text in pair}) == sum(map(len, texts)):
            break
    return [*(" to ".join(pair) for pair in texts), ""], level


def _rounded(value: float, digits: int) -> str:
    whole = len(f"{abs(value):.0f}")
    return np.format_float_positional(value, max(digits, whole), fractional=False, trim="-")
