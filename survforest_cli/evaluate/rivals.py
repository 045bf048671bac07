"""Predictions that others made: scored tables, and the rivals that --against names."""

import contextlib
import dataclasses
import itertools
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.features.leaks import find_leaks
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.schema import Schema
from survforest_cli.features.values import Feature
from survforest_cli.io import cells
from survforest_cli.io.options import Reading
from survforest_cli.io.reading import read_table
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.model.model import Model
from survforest_cli.model.storage import MANIFEST, load
from survforest_cli.options import flag
from survforest_cli.parallel import Workers
from survforest_cli.predict.outputs import label, parse_horizons
from survforest_cli.survival.forecast import row_sums
from survforest_cli.survival.history import Rows
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, read_history
from survforest_cli.survival.strata import FEWEST_ROWS

Against = Mapping[str, Model | Table]  # by the name that each has in the report
SAME_TIME = 1e-3  # relative; another tool may have rounded the times that it copied
TIME = r"_(\d*\.?\d+(?:e[+-]?\d+)?)"  # at the end of a column's name
MOST_LEVELS = 100  # text with more values is an ID, a date or a remark


def read_scored(
    data: Tables, landmark: str | None, options: EvaluateOptions
) -> tuple[Rows, Predictions]:
    """The rows that count, and their predictions, which may be only a ranking. NaN is none."""
    columns = _scored_columns(data.table, options.at, options.cause)
    advice = "\nTo evaluate a model, give it first: survforest evaluate MODEL DATA."
    ranking = _ranking_column(data.table.header, columns, options.score, advice)
    history = read_history(data)
    rows = history.at_moment(landmark, options.given) or history.at_entry()
    schema = Schema(history.roles, history.events, FeatureRoles(), ())
    cause = schema.cause_number(options.cause) if options.cause else EVENT
    rows = rows._replace(outcome=rows.outcome.about(cause))
    times = parse_horizons(options.at).times if options.at else _event_time_quartiles(rows.outcome)
    return rows, _predictions(rows.table, rows.outcome, columns, ranking, times)


def other_columns(
    table: Table, rows: Rows, options: EvaluateOptions
) -> tuple[list[Feature], Array]:
    """The columns that may tell who is observed, and their (features, rows) of values.

    No one chose them, so any that cannot be read, or may have been recorded later, is passed over.
    """
    assert rows.history
    places = np.searchsorted(table.positions, rows.table.positions)
    risks = _scored_columns(table, options.at, options.cause).values()
    taken = {*rows.history.roles.columns, *risks, *table.header.repeated}
    names = [] if options.censoring == "marginal" else sorted(set(table.header.names) - taken)
    values = np.empty((len(names), len(table)))
    done = cells.fill_plain_numbers(table, dict(enumerate(names)), values)
    found = {
        at: Feature(name, "number", 0) if at in done else _read_any(table, name, values[at])
        for at, name in enumerate(names)
    }
    features = {at: feature for at, feature in found.items() if feature}
    if not features or np.count_nonzero(rows.outcome.time) < 2 * FEWEST_ROWS:
        return [], np.empty((0, places.size))
    whole = len(features) == len(names) and np.array_equal(places, np.arange(len(table)))
    values = values if whole else values[np.ix_(np.array([*features]), places)]
    leaks = find_leaks([*features.values()], values, rows.outcome)
    kept = [feature.name not in leaks for feature in features.values()]
    return [*itertools.compress(features.values(), kept)], values[kept] if leaks else values


def _read_any(table: Table, name: str, values: Array) -> Feature | None:
    """Fill in a column's values, if it has numbers or a few levels."""
    with contextlib.suppress(InputError):
        kind = cells.plain(table, name).type
        if cells.is_text(kind) or cells.is_numeric(kind):
            parsed = cells.parse_numbers(table, name)
            if not parsed.strays.size:
                values[:] = parsed.numbers
                return Feature(name, "number", 0)
        found = cells.levels(table, name)
        if len(found.names) <= MOST_LEVELS:
            values[:] = found.code
            return Feature(name, "category", 0, levels=tuple(found.names))
    return None


def read_rival(
    table: Table, places: Array, outcome: Outcome, horizons: Array, options: EvaluateOptions
) -> Predictions:
    """The predictions in these `places` of a table, where -1 is a row that it lacks."""
    columns = _scored_columns(table, [*map(label, horizons)], options.cause)
    # With two scored tables, --score may be meant for the other one.
    score = options.score if table.header.lookup(options.score or "") or not columns else None
    ranking = _ranking_column(table.header, columns, score, "")
    found = _predictions(table.take(places.clip(0)), outcome, columns, ranking, horizons)
    ranked = np.where(places[:, None] < 0, np.nan, found.ranking)
    return dataclasses.replace(found, ranking=ranked)


def scored_horizons(table: Table, cause: str | None) -> tuple[str, ...]:
    """The times at which a table has predictions."""
    return tuple(map(label, _scored_columns(table, (), cause)))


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
        return Predictions(times, alike, None)
    times = np.array(list(columns))
    order = np.argsort(list(columns))
    ranked = np.vstack([score, risk.T]).T
    curves = np.ascontiguousarray(risk[:, order], np.float32)
    return Predictions(times, ranked, ranked[:, 1:], times[order], curves)


def _event_time_quartiles(outcome: Outcome) -> Array:
    event = outcome.status == EVENT
    events = outcome.time[event] if event.any() else outcome.time
    return np.unique(np.quantile(events, [0.25, 0.5, 0.75], method="lower"))


def _scored_columns(table: Table, at: Sequence[str], cause: str | None) -> dict[float, str]:
    """The name of the column for each horizon. Risk is preferred to survival."""
    source = table.header.source
    found = {}
    kinds = f"(risk)_{re.escape(cause)}" if cause else "(risk|survival)"
    for match in filter(
        None, map(re.compile(kinds + TIME, re.IGNORECASE).fullmatch, table.header.names)
    ):
        if float(match[2]) not in found or match[1].lower() == "risk":
            found[float(match[2])] = match[0]
    if cause and not found:
        raise InputError(
            f"{source} has no column such as risk_{cause}_365, which predict --cause writes.\n"
            "If its risk_T columns are that cause's, name it in --event-value and not in --cause."
        )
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
