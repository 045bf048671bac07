"""Read a scored table: the outcome beside any tool's predictions."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.io import cells
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.predict.forecast import row_sums
from survforest_cli.predict.outputs import label, parse_horizons
from survforest_cli.survival.history import Rows
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, read_history

SCORED_COLUMN = re.compile(r"(risk|survival)_(\d*\.?\d+(?:e[+-]?\d+)?)", re.IGNORECASE)


def read_scored(data: Tables, options: EvaluateOptions) -> tuple[Rows, Predictions]:
    """The rows that count, and their predictions, which may be only a ranking. NaN is none."""
    columns = _scored_columns(data.table, options.at)
    advice = "\nTo evaluate a model, give it first: survforest evaluate MODEL DATA."
    ranking = _ranking_column(data.table.header, columns, options.score, advice)
    history = read_history(data)
    rows = history.at_moment(options.landmark, options.given) or history.at_entry()
    times = parse_horizons(options.at).times if options.at else _event_time_quartiles(rows.outcome)
    return rows, _predictions(rows.table, rows.outcome, columns, ranking, times)


def read_rival(
    table: Table, places: Array, outcome: Outcome, horizons: Array, options: EvaluateOptions
) -> Predictions:
    """The predictions in these `places` of a table, where -1 is a row that it lacks."""
    columns = _scored_columns(table, [*map(label, horizons)])
    # With two scored tables, --score may be meant for the other one.
    score = options.score if table.header.lookup(options.score or "") or not columns else None
    ranking = _ranking_column(table.header, columns, score, "")
    found = _predictions(table.take(places.clip(0)), outcome, columns, ranking, horizons)
    ranked = np.where(places[:, None] < 0, np.nan, found.ranking)
    return dataclasses.replace(found, ranking=ranked)


def scored_horizons(table: Table) -> tuple[str, ...]:
    """The times at which a table has predictions."""
    return tuple(map(label, _scored_columns(table, ())))


def _ranking_column(
    header: Header, columns: dict[float, str], score: str | None, advice: str
) -> str | None:
    ranking = header.find(score, "--score") if score else None
    if not (columns or ranking or (ranking := header.lookup("score"))):
        raise InputError(
            f"{header.source} has no column such as risk_365 or survival_365. Name a ranking "
            f"with --score.{advice}"
        )
    if not ranking and header.lookup("score"):
        log.info("Ranking by the risks. To rank by the column 'score', add --score score.")
    return ranking


def _predictions(
    table: Table, outcome: Outcome, columns: dict[float, str], ranking: str | None, times: Array
) -> Predictions:
    """The `times` are the horizons if there is only a ranking."""
    only_risks = all(name.lower().startswith("risk") for name in columns.values())
    if outcome.competing_events and not only_risks:
        raise InputError(
            "With competing events, survival does not give the risk. Use risk_T columns."
        )
    risk = np.array([_read_risk(table, name) for name in columns.values()]).T
    score = cells.numbers(table, ranking) if ranking else row_sums(risk)
    if not columns:
        alike = np.broadcast_to(score[:, None], (score.size, 1 + times.size))
        return Predictions(times, alike, None, times, None)
    times = np.array(list(columns))
    order = np.argsort(list(columns))
    ranked = np.vstack([score, risk.T]).T
    return Predictions(times, ranked, ranked[:, 1:], times[order], risk[:, order])


def _event_time_quartiles(outcome: Outcome) -> Array:
    event = outcome.status == EVENT
    events = outcome.time[event] if event.any() else outcome.time
    return np.unique(np.quantile(events, [0.25, 0.5, 0.75], method="lower"))


def _scored_columns(table: Table, at: Sequence[str]) -> dict[float, str]:
    """The name of the column for each horizon. Risk is preferred to survival."""
    source = table.header.source
    found = {}
    for match in filter(None, map(SCORED_COLUMN.fullmatch, table.header.names)):
        if float(match[2]) not in found or match[1].lower() == "risk":
            found[float(match[2])] = match[0]
    if not found:
        return found
    limits.check(len(found), limits.HORIZONS, "horizons")
    wanted = parse_horizons(at).times.tolist() or list(found)
    if absent := [label(time) for time in wanted if time not in found]:
        raise InputError(f"{source} has no prediction at {listing(absent)}.")
    return {time: found[time] for time in wanted}


def _read_risk(table: Table, name: str) -> Array:
    values = cells.numbers(table, name)
    if (wrong := abs(values - 0.5) > 0.5 + 1e-9).any():
        cause = f"{values[wrong][0]:g} is not a probability"
        raise table.error(wrong.argmax(), name, cause, "Give values from 0 to 1.")
    return values if name.lower().startswith("risk") else 1 - values
