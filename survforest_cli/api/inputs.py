"""Turn the user's DataFrames, arrays and forests into what the commands read from files."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from survforest_cli.errors import InputError, listing
from survforest_cli.io.frames import as_table, outcome_columns, warn_if_unaligned
from survforest_cli.io.table import Source, Table
from survforest_cli.model.model import Model
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables, locate


def tables_of(X: Any, y: Any, visits: Any, roles: OutcomeRoles, training: bool = False) -> Tables:
    """The user's data as the commands would have read it, with the columns of y joined to X."""
    second = None if visits is None else as_table(visits, source="the visits")
    if y is None:
        return Tables(as_table(X), roles, second)
    warn_if_unaligned(X, y)
    columns, time, event = outcome_columns(y, roles.time, roles.event, roles.no_censoring)
    roles = dataclasses.replace(roles, time=time, event=event)
    table = as_table(X, columns)
    # Any other column of y would otherwise become a feature.
    if training and (spare := columns.keys() - set(locate(table.header, roles).columns)):
        raise InputError(f"y has columns with no role in the outcome: {listing(sorted(spare))}.")
    return Tables(table, roles, second)


def source_of(data: Tables) -> Source:
    """The table as if it were an open file, to be scored in batches."""
    return Source(data.table.header, data.table.pieces)


def rivals_of(against: Mapping[str, Any] | None) -> dict[str, Model | Table]:
    """Each fitted forest's model, and each table of scores."""
    if not isinstance(against, Mapping | None):
        raise InputError("against takes a dict of forests or scored tables, by name.")
    return {
        name: rival.model_ if hasattr(rival, "model_") else as_table(rival, source=name)
        for name, rival in (against or {}).items()
    }
