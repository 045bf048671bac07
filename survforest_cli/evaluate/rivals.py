"""What --against names: other models, and other tools' scored tables, matched to our rows."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.io import cells
from survforest_cli.io.options import Reading
from survforest_cli.io.reading import read_table
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.archive import MANIFEST
from survforest_cli.model.model import Model
from survforest_cli.model.storage import load
from survforest_cli.options import flag
from survforest_cli.parallel import Workers
from survforest_cli.survival.history import Rows
from survforest_cli.survival.options import OutcomeRoles

Against = Mapping[str, Model | Table]  # by the name that each has in the report
SAME_TIME = 1e-3  # relative; another tool may have rounded the times that it copied


def read_against(paths: Sequence[str], reading: Reading, workers: Workers) -> Against:
    """Open each file as a model or as a table."""
    if len(set(paths)) < len(paths):
        raise InputError("--against names a file twice.")
    return {
        path: load(path, workers) if _is_model(path) else read_table(path, reading, workers.jobs)
        for path in paths
    }


def _is_model(path: str) -> bool:
    """By its name, or else by the manifest in it, since some tables are zip files too."""
    if Path(path).suffix == ".sforest":
        return True
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as file:
        return MANIFEST in file.namelist()


def check_outcome(ours: OutcomeRoles, theirs: OutcomeRoles, name: str) -> None:
    """Both models are judged on our outcome, which is unfair to one that learned another."""
    if ours.time_unit and theirs.time_unit and ours.time_unit != theirs.time_unit:
        raise InputError(
            f"It counts time in {theirs.time_unit}, and not in {ours.time_unit}.\n"
            "Fit both with the same --time-unit."
        )
    roles = ("time", "start", "end", "event", "event_value", "competing")
    if other := [flag(role) for role in roles if getattr(ours, role) != getattr(theirs, role)]:
        log.warning(f"{name} was fitted with another {listing(other)}. It is judged on ours.")


def matching_rows(scored: Table, data: Table, rows: Rows, roles: OutcomeRoles) -> Array:
    """For each of our rows, its place in a scored table, or -1. They match by ID or by order."""
    ours, theirs = (table.header.lookup(roles.id or "") for table in (rows.table, scored))
    ids = cells.levels(scored, theirs).by_row() if ours and theirs else []
    if ours and ids and len(set(ids)) == len(ids):
        places = {name: place for place, name in enumerate(ids)}
        found = np.array([places.get(name, -1) for name in cells.levels(rows.table, ours).by_row()])
        if found.max() < 0:
            raise InputError(f"None of its IDs in {quoted(theirs)} is in {data.header.source}.")
        return found
    if len(scored) != len(data):
        raise InputError(
            f"It has {len(scored):,} rows, and {data.header.source} has {len(data):,}.\n"
            "Give the same rows in the same order, or an --id column with one row for each."
        )
    if (ours and ids and ids != cells.levels(data, ours).by_row()) or _times_differ(
        scored, data, roles
    ):
        raise InputError(
            f"Its rows are not those of {data.header.source} in the same order.\n"
            "Sort them alike, or give both an --id column with one row for each."
        )
    log.info(f"The rows of {scored.header.source} are matched by their order.")
    return np.searchsorted(data.positions, rows.table.positions)


def _times_differ(scored: Table, data: Table, roles: OutcomeRoles) -> bool:
    own, name = (table.header.lookup(roles.time or "") for table in (data, scored))
    if not (own and name):
        return False
    ours = cells.parse_numbers(data, own).numbers
    theirs = cells.parse_numbers(scored, name).numbers
    return not np.allclose(theirs, ours, rtol=SAME_TIME, equal_nan=True)
