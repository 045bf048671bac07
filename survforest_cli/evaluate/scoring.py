"""Choose the rows that are to be judged at one moment, and get every model's predictions."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, log
from survforest_cli.evaluate.cross_validation import Folds, cross_validate, deal_folds, refitted
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Models, Predictions, joined, predict
from survforest_cli.evaluate.recalibration import was_recalibrated_to
from survforest_cli.evaluate.results import as_columns
from survforest_cli.evaluate.rivals import (
    Against,
    check_outcome,
    matching_rows,
    other_columns,
    read_rival,
    read_scored,
)
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.values import Feature
from survforest_cli.io import dates
from survforest_cli.io.table import Table, concatenate
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import usual_rows
from survforest_cli.predict.outputs import horizons_for, label
from survforest_cli.predict.recognition import read_test_set, view_of
from survforest_cli.survival.history import Rows
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, locate
from survforest_cli.survival.strata import Covariate
from survforest_cli.survival.time_grid import TimeGrid
from survforest_cli.survival.visits import JUST_NOW

MOST_TIMES = 100  # over which the Brier score is integrated
MOST_CELLS = 25_000_000  # rows times those times; a large table gets fewer, to bound memory
FEWEST_TIMES = 20
MOST_KINDS = 4  # of visit, that are reported apart


class Scored(NamedTuple):
    """Rows with their outcome and every model's predictions."""

    table: Table  # with no column but that of --by, so that the rest can be freed
    outcome: Outcome  # in which the cause that is judged is the event
    models: Models
    features: Sequence[Feature]  # our model's, or a scored table's other columns
    values: Array  # (features, rows)
    from_the_start: bool  # and not from a later moment
    landmarks: Sequence[str] = ()  # each as a time, or as YYYY-MM-DD
    landmark: Array | None = None  # by row: its place among them, if there are several
    moments: Mapping[str, Array] = {}  # which rows fall on a visit, and on each rare kind

    @property
    def columns(self) -> list[Covariate]:
        """What may tell a row's chance of being observed."""
        return as_columns(self.features, self.values)

    def take(self, rows: Array) -> "Scored":
        return self._replace(
            table=self.table.take(rows),
            outcome=self.outcome.take(rows),
            models={name: predicted.take(rows) for name, predicted in self.models.items()},
            values=self.values[:, rows],
            moments={name: own[rows] for name, own in self.moments.items()},
            landmark=None if self.landmark is None else self.landmark[rows],
        )


def pooled(parts: Sequence[Scored]) -> Scored:
    """The rows of several landmarks together. A subject keeps one number in all of them."""
    first = parts[0]
    if len(parts) == 1:
        return first
    landmarks = [part.landmarks[0] for part in parts]
    if len(set(landmarks)) < len(landmarks):
        raise InputError("--landmark names a moment twice.")
    outcomes = [part.outcome for part in parts]
    fields = zip(
        *((own.time, own.status, own.weight, own.subject) for own in outcomes), strict=True
    )
    places = [{feature.name: at for at, feature in enumerate(part.features)} for part in parts]
    shared = [f for f in first.features if all(f.name in own for own in places)]
    values = (p.values[[at[f.name] for f in shared]] for p, at in zip(parts, places, strict=True))
    return Scored(
        table=concatenate([part.table for part in parts]),
        outcome=Outcome(*map(np.concatenate, fields)),
        models={name: joined([part.models[name] for part in parts]) for name in first.models},
        features=shared,
        values=np.hstack([*values]),
        from_the_start=False,
        landmarks=landmarks,
        landmark=np.repeat(np.arange(len(parts)), [*map(len, outcomes)]),
    )


class _Task(NamedTuple):
    """What every model in one evaluation is asked."""

    data: Tables
    roles: OutcomeRoles
    rows: Rows
    landmark: str | None
    horizons: Array
    times: Array  # over which the Brier score is integrated
    options: EvaluateOptions
    workers: Workers
    folds: Folds | None = None

    def predict(self, model: Model, inputs: Inputs | None = None) -> Predictions:
        """The model's predictions for the rows."""
        data, rows, options, workers = self.data, self.rows, self.options, self.workers
        if self.folds:
            return cross_validate(self.folds, model, rows, self.horizons, self.times)
        if options.refit:
            assert self.landmark
            model = refitted(model, data, self.landmark, self.horizons, workers)
        if inputs is None:
            new_data = options.new_data
            inputs = read_test_set(model, data, workers, new_data, self.landmark, rows=rows).inputs
        predicted = predict(
            model, inputs, self.horizons, self.times, workers, rows.so_far, rows.outcome
        )
        if was_recalibrated_to(model, data, self.landmark, options.new_data, workers):
            return dataclasses.replace(predicted, sample="recalibration")
        return predicted


def score_model(
    model: Model,
    data: Tables,
    landmark: str | None,
    horizons: Array,
    options: EvaluateOptions,
    workers: Workers,
    against: Against,
) -> Scored:
    """On new data, out of bag, by cross-validation, or by a refit to what was known then."""
    folds = inputs = None
    if options.cross_validated or options.refit:
        history = model.schema.read(data)
        rows = history.at_moment(landmark, options.given) or usual_rows(model, history)
        cohort = view_of(model, rows, workers).cohort
        if options.cross_validated:
            folds = deal_folds(model, data, history, options, workers)
    else:
        rows, cohort, inputs = read_test_set(
            model, data, workers, options.new_data, landmark, options.given
        )
    # The cohort makes one subject of rows that are copies, but numbers them anew at each landmark.
    outcome = (rows if len(options.landmark) > 1 else cohort).outcome.about(model.cause + 1)
    with np.errstate(over="ignore"):
        values = cohort.values.astype(np.float32)  # enough for the strata and the page
    del cohort  # to make room for a rival's
    roles = data.roles if data.roles.time else model.roles
    roles = dataclasses.replace(roles, id=data.roles.id or model.roles.id)
    size = len(data.table) * len(options.landmark) or len(outcome)  # the same at every landmark
    times = _integration_times(model.grid, horizons.max(), size)
    task = _Task(data, roles, rows, landmark, horizons, times, options, workers, folds)
    rivals = _rivals(task, against, model)  # first, as reading their features takes most memory
    models = _together(task.predict(model, inputs), rivals)
    features, from_the_start = model.encoding.features, rows.so_far is None
    scored = Scored(
        _narrowed(rows.table, options), outcome, models, features, values, from_the_start
    )
    if not (landmark or options.given):
        scored = scored._replace(moments=_moments(model, rows))
    why = "never out of bag" if from_the_start else "that the model cannot follow so far"
    return _predicted_by_all(scored._replace(landmarks=_spelled(rows, landmark)), why)


def score_table(
    data: Tables, landmark: str | None, options: EvaluateOptions, workers: Workers, against: Against
) -> Scored:
    """On a table that holds its own predictions."""
    rows, ours = read_scored(data, landmark, options)
    roles = locate(data.table.header, data.roles)
    task = _Task(data, roles, rows, landmark, ours.horizons, ours.times, options, workers)
    models = _together(ours, _rivals(task, against, None))
    others = other_columns(data.table, rows, options)
    scored = Scored(
        _narrowed(rows.table, options), rows.outcome, models, *others, rows.so_far is None
    )
    return _predicted_by_all(
        scored._replace(landmarks=_spelled(rows, landmark)), "with no prediction"
    )


def _moments(model: Model, rows: Rows) -> dict[str, Array]:
    """A visit may be a sign of danger, and errors just after one would be lost among the rest."""
    plan, history = model.landmarking, rows.history
    if not (plan and history and history.visits and rows.since is not None):
        return {}
    assert rows.so_far is not None
    since = {"at a visit": rows.since}
    # The rarer a kind, the more of its visits have a landmark.
    kinds = sorted(filter(None, plan.visit_shares), key=lambda kind: -plan.visit_shares[kind])
    for kind in kinds[:MOST_KINDS]:
        past = history.visits.past(kind, history.owner, rows.so_far, history.calendar)
        since[f"at {kind}"] = past.since
    return {name: own < JUST_NOW for name, own in since.items()}


def _spelled(rows: Rows, landmark: str | None) -> list[str]:
    if not (landmark and rows.history):
        return []
    day = rows.history.landmark_day(landmark)
    return [label(float(landmark)) if day is None else dates.iso(day)]


def _integration_times(grid: TimeGrid, last: float, rows: int) -> Array:
    """Even steps up to the last horizon, or a discrete model's periods."""
    room = max(MOST_CELLS // rows, FEWEST_TIMES)
    if grid.periods:
        return grid.times[:: math.ceil(len(grid) / room)]
    return np.linspace(0, last, min(room, MOST_TIMES) + 1)


def _narrowed(table: Table, options: EvaluateOptions) -> Table:
    names = [table.header.find(options.grouped_by, "--by")] if options.grouped_by else []
    return dataclasses.replace(table, cells=table.cells.select(names))


def _together(ours: Predictions, rivals: dict[str, Predictions]) -> Models:
    models: dict[str | None, Predictions] = {None: ours}
    for name, theirs in rivals.items():
        # The discrete metrics need its risks in each of our periods.
        periods = None if theirs.risk is None else ours.periods
        models[name] = dataclasses.replace(theirs, periods=periods)
    return models


def _rivals(task: _Task, against: Against, model: Model | None) -> dict[str, Predictions]:
    rivals = {}
    for name, other in against.items():
        try:
            if isinstance(other, Table):
                rivals[name] = _scored(task, other)
            else:
                if model:
                    check_outcome(model.roles, other.roles, name)
                # Beside a model whose trees stay as they are, a rival must not be grown anew.
                fixed = model and model.recalibration and not other.recalibration
                rivals[name] = _modelled(task._replace(folds=None) if fixed else task, other)
        except InputError as error:
            raise InputError(f"--against {name}: {error}") from None
    return rivals


def _modelled(task: _Task, model: Model) -> Predictions:
    rows = task.rows._replace(table=task.rows.table.with_na(model.schema.na))
    data = task.data
    if not (model.roles.visit_time or data.roles.visit_time):  # the visits are for another model
        data = data._replace(visits=None)
    horizons_for(model.grid, [*map(label, task.horizons)], conditional=rows.so_far is not None)
    if model.landmarking and rows.so_far is None:
        if rows.outcome.start.any():
            raise InputError("It predicts from landmarks. Add --landmark or --given.")
        rows = rows._replace(so_far=np.zeros(len(rows.outcome)))
    return task._replace(data=data, rows=rows).predict(model.about(task.options.cause))


def _scored(task: _Task, scored: Table) -> Predictions:
    if task.rows.so_far is not None and not (task.landmark or task.options.given):
        raise InputError("Say when its predictions were made, with --landmark or --given.")
    places = matching_rows(scored, task.data.table, task.rows, task.roles)
    return read_rival(scored, places, task.rows.outcome, task.horizons, task.options)


def _predicted_by_all(scored: Scored, why_empty: str) -> Scored:
    """The rows for which every model has a prediction. The others are counted in a warning."""
    kept = np.ones(len(scored.outcome), bool)
    where = "".join(f", at the landmark {landmark}" for landmark in scored.landmarks)
    for name, predicted in scored.models.items():
        why = f"with no prediction from {name}" if name else why_empty
        why += where
        empty = kept & np.isnan(predicted.ranking).any(1)
        kept &= ~empty
        if not scored.outcome.weight[kept].any():
            raise InputError(f"There are only rows {why}. Use other data, horizons or --folds.")
        if empty.any():
            log.warning(f"Left out {counted(int(empty.sum()), 'row')} {why}.")
    return scored if kept.all() else scored.take(np.flatnonzero(kept))
