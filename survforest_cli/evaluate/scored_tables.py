"""Read a scored table: the outcome beside any tool's predictions."""

import re

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import COMPETING, EVENT, Array
from survforest_cli.predict.forecast import row_sums
from survforest_cli.predict.outputs import label, parse_horizons
from survforest_cli.survival.history import Rows
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, read_history

SCORED_COLUMN = re.compile(r"(risk|survival)_(\d*\.?\d+(?:e[+-]?\d+)?)", re.IGNORECASE)


def read_scored(data: Tables, options: EvaluateOptions) -> tuple[Rows, Predictions]:
    """The rows that count, and their predictions, which may be only a ranking. NaN is none."""
    columns, header = _scored_columns(data.table, options), data.table.header
    ranking = header.find(options.score, "--score") if options.score else None
    if not (columns or ranking or (ranking := header.lookup("score"))):
        raise InputError(
            f"{header.source} has no column such as risk_365 or survival_365. Name a ranking "
            "with --score.\nTo evaluate a model, give it first: survforest evaluate MODEL DATA."
        )
    if not ranking and header.lookup("score"):
        log.info("Ranking by the risks. To rank by the column 'score', add --score score.")
    history = read_history(data)
    table, outcome, *_ = rows = (
        history.at_moment(options.landmark, options.given) or history.at_entry()
    )
    if (outcome.status == COMPETING).any() and not all(
        n.lower().startswith("risk") for n in columns.values()
    ):
        raise InputError(
            "With competing events, survival does not give the risk. Use risk_T columns."
        )
    risk = np.array([_read_risk(table, name) for name in columns.values()]).T
    score = cells.numbers(table, ranking) if ranking else row_sums(risk)
    if not columns:
        times = parse_horizons(options.at).times if options.at else _event_time_quartiles(outcome)
        alike = np.broadcast_to(score[:, None], (score.size, 1 + times.size))
        return rows, Predictions(times, alike, None, times, None)
    times, order = np.array(list(columns)), np.argsort(list(columns))
    ranked = np.vstack([score, risk.T]).T
    return rows, Predictions(times, ranked, ranked[:, 1:], times[order], risk[:, order])


def _event_time_quartiles(outcome: Outcome) -> Array:
    event = outcome.status == EVENT
    events = outcome.time[event] if event.any() else outcome.time
    return np.unique(np.quantile(events, [0.25, 0.5, 0.75], method="lower"))


def _scored_columns(table: Table, options: EvaluateOptions) -> dict[float, str]:
    """The name of the column for each horizon. Risk is preferred to survival."""
    source, found = table.header.source, {}
    for match in filter(None, map(SCORED_COLUMN.fullmatch, table.header.names)):
        if float(match[2]) not in found or match[1].lower() == "risk":
            found[float(match[2])] = match[0]
    if not found:
        return found
    limits.check(len(found), limits.HORIZONS, "horizons")
    wanted = parse_horizons(options.at).times.tolist() or list(found)
    if absent := [label(time) for time in wanted if time not in found]:
        raise InputError(f"{source} has no prediction at {listing(absent)}.")
    return {time: found[time] for time in wanted}


def _read_risk(table: Table, name: str) -> Array:
    values = cells.numbers(table, name)
    if (wrong := abs(values - 0.5) > 0.5 + 1e-9).any():
        cause = f"{values[wrong][0]:g} is not a probability"
        raise table.error(wrong.argmax(), name, cause, "Give values from 0 to 1.")
    return values if name.lower().startswith("risk") else 1 - values
