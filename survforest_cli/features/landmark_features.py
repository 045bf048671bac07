"""Choose the features and rows to learn from, when subjects change over time."""

import dataclasses
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, log, printable, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.kinds import UNVARYING, FoundFeatures, select_features
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.values import Feature, read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Table, concatenate
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.parallel import Workers
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.landmarks import (
    ADDED,
    CLOCKS,
    DATE,
    SINCE,
    Draws,
    Landmarking,
    plan_landmarks,
)
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.summaries import VISITS, Series, choose_series, ends_on_visits
from survforest_cli.survival.visits import Visits

# A state, such as a plan, mostly stays from one visit to the next, and has one value at a time.
# A column that switches at this share of the visits says what each row is instead.
SWITCHING, SWITCHING_AT_ONCE = 0.25, 0.1


class Chosen(NamedTuple):
    """The rows to learn from, and their features."""

    rows: Rows
    found: FoundFeatures
    landmarking: Landmarking | None = None  # if features change, and the rows are landmarks
    also_normal: tuple[Array, ...] = ()  # as in a Study


class Timeline(NamedTuple):
    """What the clocks are learned from. Subjects are numbered as at the landmarks."""

    lifetimes: Cohort  # each with its values on entry, and its outcome on its own clock
    moments: Cohort  # the landmarking's `weighted_rows`
    ids: Array  # by subject: a hash of its ID

    @classmethod
    def of(
        cls, history: History, plan: Landmarking | None, features: Sequence[Feature]
    ) -> "Timeline | None":
        """None for a model with no clocks."""
        if not (plan and any(feature.exact for feature in features)):
            return None
        lived = history.take(np.flatnonzero(history.outcome.time > history.outcome.start))
        entry, moments = lived.at(lived.outcome.start), plan.weighted_rows(history)
        first, later = (read_values(plan.describe(own), features)[0] for own in (entry, moments))
        ids = np.zeros(history.outcome.subject.max() + 1, np.uint32)
        ids[history.outcome.subject] = Draws(history).ids
        return cls(Cohort(first, lived.outcome), Cohort(later, moments.outcome), ids)

    def part(self, subjects: Array | None = None, features: Array | None = None) -> "Timeline":
        """For only these subjects, or these features."""
        cohorts = [self.lifetimes, self.moments]
        if subjects is not None:
            cohorts = [own.take(np.isin(own.outcome.subject, subjects)) for own in cohorts]
        if features is not None:
            cohorts = [Cohort(own.values[features], own.outcome) for own in cohorts]
        return Timeline(cohorts[0], cohorts[1], self.ids)


def follow_visits(
    history: History,
    on_entry: Chosen,
    last: FoundFeatures,
    choice: FeatureRoles,
    linear: bool,
    workers: Workers,
) -> Chosen:
    """The rows at landmarks, if features change or are joined from a table of visits.

    `last` has the columns as they last stood. A `linear` method takes start-stop rows as they are,
    and gets no means, which would be nearly copies of the last value and blur its coefficient.
    """
    visits, roles = history.visits, history.roles
    if visits and visits.ids and not roles.visit_kind:
        _ask_about_kinds(visits, last)
    plan = plan_landmarks(history)
    rows, changes = plan.rows(history), history.earlier or roles.visit_kind
    if not (changes or (visits and visits.joined) or _changes(history, rows, last)):
        return on_entry._replace(found=on_entry.found.without(last.left_out))
    ruled_out = {name: why for name, why in last.left_out.items() if why not in UNVARYING}
    if linear and history.spans:
        rows = _followed_spans(history)
        found = _read_again(rows.table, rows.outcome, _candidates(last), choice, workers)
        return Chosen(rows, found.without(ruled_out))
    if leaky := ends_on_visits(history):
        log.warning(
            "Survivors are censored at their last visit, so a long gap would give the event away. "
            "The times of visits are not used. If events were recorded after the last visits, "
            "censor survivors when that recording ended, or every risk will be too high."
        )
    series = _wanted_series(history, last, choice, {*ruled_out, *roles.columns}, timed=not leaky)
    words = [own.name for own in series if own.column and own.kind and not own.scales]
    if linear:
        series = tuple(own._replace(scales=()) if own.column else own for own in series)
    plan = dataclasses.replace(plan, series=series)
    table, origins = plan.describe(rows), _origins(plan)
    unused = [SINCE] * leaky + [DATE] * linear
    if visits and roles.visit_kind:  # each kind has columns of its own in place of these
        unused += [SINCE, roles.visit_kind, *visits.kinds, *(own.column or "" for own in series)]
    names = {*_candidates(last), *origins}.difference(unused)
    names |= {own.name for own in series if own.column}
    choice = dataclasses.replace(choice, categorical=(*choice.categorical, *words))
    found = _read_again(table, rows.outcome, names, choice, workers)
    left_out = {name: why for name, why in found.left_out.items() if name not in origins}
    found = _by_origin(found._replace(left_out=left_out | ruled_out), origins, linear)
    used = {feature.name for feature in found.features}
    series = tuple(own for own in series if used & {own.name, *own.names(plan.unit)})
    plan = dataclasses.replace(plan, series=series)
    return Chosen(rows._replace(table=table), found, plan, _usual_moments(history, plan, found))


def _read_again(
    table: Table, outcome: Outcome, names: Collection[str], choice: FeatureRoles, workers: Workers
) -> FoundFeatures:
    """These columns in other rows. They have been screened already, on entry and at the end."""
    categorical = {*table.header.find_all(choice.categorical, "--categorical")} & {*names}
    if not names:
        return FoundFeatures((), np.empty((0, len(table))), {}, set(), set())
    anew = FeatureRoles(features=(*names,), categorical=(*categorical,))
    return select_features(table, anew, (), outcome, workers)


def _followed_spans(history: History) -> Rows:
    """The start-stop rows, cut to the time in which their lifetimes are followed."""
    assert history.spans and history.visits
    (table, spans, *_), run = history.spans, history.visits.owner
    lifetime = np.full(run.max() + 1, -1)
    lifetime[history.owner] = np.arange(len(history.outcome))
    own = history.take(lifetime[run])
    spans = spans.until(own.outcome.time).entering(np.maximum(spans.start, own.outcome.start))
    kept = np.flatnonzero((spans.time > spans.start) & (lifetime[run] >= 0))
    return Rows(table.take(kept), spans.take(kept), history=own.take(kept))


def _ask_about_kinds(visits: Visits, last: FoundFeatures) -> None:
    """Raise a question if a column seems to say what each visit is. Its values would be mixed."""
    index = visits.index
    same_owner = (np.diff(index.key // index.times.size) == 0) & (index.key[:-1] >= 0)
    for name in (own.name for own in last.features if own.kind == "category"):
        if name not in visits.measured or name in last.asked or not same_owner.any():
            continue
        switches = (np.diff(cells.levels(visits.table, name).code[index.row]) != 0)[same_owner]
        at_once = switches & (np.diff(index.key) == 0)[same_owner]
        # A log has little beside the kind, such as an amount.
        is_log = visits.joined and len(visits.measured) <= 2 and switches.mean() > SWITCHING
        if is_log or at_once.mean() > SWITCHING_AT_ONCE:
            word = printable(shlex.quote(name))
            raise InputError(
                f"{visits.table.header.source}: {quoted(name)} may say what each row is, such as "
                f"an event's type or a test's name. If so, add:\n  --visit-kind {word}\n"
                f"If it is a state, of which only the last value counts, add:\n  --trust {word}"
            )


def _candidates(last: FoundFeatures) -> list[str]:
    """A column that is empty or constant at the end may yet have changed."""
    unvarying = [name for name, why in last.left_out.items() if why in UNVARYING]
    return [*(feature.name for feature in last.features), *unvarying]


def _changes(history: History, stacked: Rows, last: FoundFeatures) -> bool:
    """Whether any feature is seen to have two values in one subject."""
    views = history.at_entry(), history.at_end(), stacked
    subject = np.concatenate([rows.outcome.subject for rows in views])
    table = concatenate([rows.table for rows in views])
    codes = (cells.levels(table, name).code.astype(int) for name in _candidates(last))
    subjects = history.outcome.subjects
    return any(np.unique(code * (subject.max() + 1) + subject).size > subjects for code in codes)


def _wanted_series(
    history: History,
    last: FoundFeatures,
    choice: FeatureRoles,
    unwanted: Collection[str],
    timed: bool,
) -> tuple[Series, ...]:
    """--features may name a series by its column or by its kind. A category has no mean."""
    names, series = _candidates(last), choose_series(history, unwanted, timed)
    categories = {feature.name for feature in last.features if feature.kind == "category"}
    return tuple(
        own._replace(scales=()) if own.column in categories else own
        for own in series
        if not choice.features or own.column in names or own.kind in names
    )


def _origins(plan: Landmarking) -> dict[str, str]:
    """For each feature that landmarks add, what it is reported as a part of."""
    origins = {name: name for name in ADDED} | {SINCE: VISITS}
    return origins | {name: own.name for own in plan.series for name in own.names(plan.unit)}


def _by_origin(found: FoundFeatures, origins: dict[str, str], linear: bool) -> FoundFeatures:
    """With each summary beside the column that it comes from, and the clocks last."""
    origins = {name: name for name in origins} if linear else origins
    features = [
        dataclasses.replace(
            own, origin=origins.get(own.name), exact=own.name in CLOCKS and not linear
        )
        for own in found.features
    ]
    rank = {own.reported: at for at, own in enumerate(features)}
    rank |= {name: len(features) + at for at, name in enumerate(CLOCKS)}
    order = sorted(range(len(features)), key=lambda at: rank[features[at].reported])
    return found._replace(features=tuple(features[at] for at in order), values=found.values[order])


def _usual_moments(history: History, plan: Landmarking, found: FoundFeatures) -> tuple[Array, ...]:
    """The values of those who had just entered, and of those who were still there at the end."""
    outcome = history.outcome
    survivors = history.take(np.flatnonzero(outcome.status == CENSORED))
    views = history.at(outcome.start), survivors.seen_at(survivors.outcome.time)
    return tuple(read_values(plan.describe(rows), found.features)[0] for rows in views)
