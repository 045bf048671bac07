"""Choose the features and rows to learn from, when subjects have several visits."""

from typing import NamedTuple

import numpy as np

from survforest_cli.features.kinds import UNVARYING, Selection, select_features
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.values import read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Table, concatenate
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.parallel import Workers
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.landmarks import CLOCKS, Landmarking, plan_landmarks
from survforest_cli.survival.outcome import Outcome


class Chosen(NamedTuple):
    """The rows to learn from, and their features."""

    table: Table
    outcome: Outcome
    found: Selection
    landmarking: Landmarking | None = None  # if features change, and the rows are landmarks
    also_normal: tuple[Array, ...] = ()  # as in a Study


def follow_visits(
    history: History,
    on_entry: Chosen,
    last: Selection,
    choice: FeatureRoles,
    joined: bool,
    workers: Workers,
) -> Chosen:
    """The rows at landmarks, if features change or are `joined` from a table of visits."""
    plan = plan_landmarks(history)
    stacked = plan.rows(history)
    if not (joined or _changes(history, stacked, last)):
        return on_entry._replace(found=on_entry.found.without(last.left_out))
    table, outcome, found = _at_landmarks(history, plan, stacked, last, choice, workers)
    return Chosen(table, outcome, found, plan, _usual_moments(history, plan, found))


def _candidates(last: Selection) -> list[str]:
    unvarying = [name for name, why in last.left_out.items() if why in UNVARYING]
    return [*(feature.name for feature in last.features), *unvarying]


def _changes(history: History, stacked: Rows, last: Selection) -> bool:
    """Whether any feature is seen to have two values in one subject."""
    views = history.at_entry(), history.at_end(), stacked
    subject = np.concatenate([rows.outcome.subject for rows in views])
    table = concatenate([rows.table for rows in views])
    codes = (cells.levels(table, name).code.astype(int) for name in _candidates(last))
    subjects = history.outcome.subjects
    return any(np.unique(code * (subject.max() + 1) + subject).size > subjects for code in codes)


def _at_landmarks(
    history: History,
    plan: Landmarking,
    stacked: Rows,
    last: Selection,
    choice: FeatureRoles,
    workers: Workers,
) -> tuple[Table, Outcome, Selection]:
    """The rows to learn from, when features change."""
    table, outcome = plan.describe(stacked), stacked.outcome
    wanted = {*_candidates(last), *CLOCKS}
    choice = FeatureRoles(
        features=(*choice.features, *CLOCKS) if choice.features else (),
        exclude=tuple(name for name in last.left_out if name not in wanted),
        trust=choice.trust,
        categorical=choice.categorical,
    )
    found = select_features(table, choice, history.roles.columns, outcome, workers)
    left_out = {name: why for name, why in found.left_out.items() if name not in CLOCKS}
    left_out |= {name: last.left_out[name] for name in choice.exclude}
    return table, outcome, found._replace(left_out=left_out)


def _usual_moments(history: History, plan: Landmarking, found: Selection) -> tuple[Array, ...]:
    """The values of those who had just entered, and of those who were still there at the end."""
    outcome, normal = history.outcome, []
    first, last = history.at(outcome.start), history.at_end()
    for rows, kept in ((first, slice(None)), (last, outcome.status == CENSORED)):
        normal.append(read_values(plan.describe(rows), found.features)[0][:, kept])
    return tuple(normal)
