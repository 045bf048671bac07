"""Read another tool's predictions."""

import re

import numpy as np

from survforest_cli import limits
from survforest_cli.analysis.options import Evaluating
from survforest_cli.analysis.report import Predictions
from survforest_cli.data import cells
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import Outcome, locate, read_outcome
from survforest_cli.data.table import Table
from survforest_cli.errors import InputError, listing
from survforest_cli.kernels.types import RIVAL, Array
from survforest_cli.model.prediction import row_sums
from survforest_cli.model.scoring import label, parse_horizons

SCORED_COLUMN = re.compile(r"(risk|survival)_(\d*\.?\d+(?:e[+-]?\d+)?)", re.IGNORECASE)


def read_scored(
    table: Table, roles: OutcomeRoles, options: Evaluating
) -> tuple[Outcome, Predictions]:
    columns = _scored_columns(table, options)
    outcome = read_outcome(table, locate(table.header, roles))[0]
    if (outcome.status == RIVAL).any() and not all(
        n.lower().startswith("risk") for n in columns.values()
    ):
        raise InputError(
            "With competing events, survival does not give the risk. Use risk_T columns."
        )
    risk = np.array([_read_risk(table, name) for name in columns.values()]).T
    score = _read_present(table, "score") if "score" in table.header.names else row_sums(risk)
    times, order = np.array(list(columns)), np.argsort(list(columns))
    predicted = Predictions(score, times, risk, times[order], risk[:, order])
    return outcome, predicted


def _scored_columns(table: Table, options: Evaluating) -> dict[float, str]:
    """By horizon."""
    source, found = table.header.source, {}
    for match in filter(None, map(SCORED_COLUMN.fullmatch, table.header.names)):
        if float(match[2]) not in found or match[1].lower() == "risk":
            found[float(match[2])] = match[0]
    if not found:
        raise InputError(
            f"{source} has no column such as risk_365 or survival_365.\n"
            "To evaluate a model, give it first: survforest evaluate MODEL DATA."
        )
    limits.check(len(found), limits.HORIZONS, "horizons")
    wanted = parse_horizons(options.at).times.tolist() or list(found)
    if absent := [label(time) for time in wanted if time not in found]:
        raise InputError(f"{source} has no prediction at {listing(absent)}.")
    return {time: found[time] for time in wanted}


def _read_present(table: Table, name: str) -> Array:
    values = cells.numbers(table, name)
    if (missing := np.isnan(values)).any():
        raise table.error(missing.argmax(), name, "the prediction is missing", "Delete the row.")
    return values


def _read_risk(table: Table, name: str) -> Array:
    values = _read_present(table, name)
    if (wrong := abs(values - 0.5) > 0.5 + 1e-9).any():
        cause = f"{values[wrong][0]:g} is not a probability"
        raise table.error(wrong.argmax(), name, cause, "Give values from 0 to 1.")
    return values if name.lower().startswith("risk") else 1 - values
