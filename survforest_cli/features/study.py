"""Read a table for training: find its outcome, its subjects and its features."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.keys import find_key, has_copies, refuse_repeats
from survforest_cli.features.kinds import Selection, select_features
from survforest_cli.features.leaks.search import Leak, find_copies, find_leaks
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.values import Feature, read_values
from survforest_cli.io import cells
from survforest_cli.io.table import Table, concatenate
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.parallel import Workers
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.landmarks import CLOCKS, Landmarking, plan_landmarks
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, read_history

UNVARYING = ("empty", "constant")
LOW_EFFECTIVE_SHARE = 0.1  # of the rows; ordinary survey weights leave far more


@dataclasses.dataclass(frozen=True)
class Study:
    """The training data, read and checked, so that the table's text can be freed."""

    cohort: Cohort
    roles: OutcomeRoles
    features: tuple[Feature, ...]
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # with the reasons
    na: tuple[str, ...] = ()  # the user's own words for a missing value
    table_columns: int | None = None  # how many the table has, apart from the outcome's
    copies_grouped: bool = False  # whether rows that are copies of each other were made one subject
    landmarking: Landmarking | None = None  # if features change, and the rows are landmarks
    lifetimes: Outcome | None = None  # from which those rows were taken
    # (features, rows) of values that are also normal for new data, beside the training rows'
    also_normal: tuple[Array, ...] = ()


def read_study(data: Tables, choice: FeatureRoles, workers: Workers) -> Study:
    """Read the outcome and features, find any unnamed subject ID, and leave out leaks."""
    history = read_history(data)
    roles, (table, outcome, *_) = history.roles, history.at_entry()
    found = select_features(table, choice, roles.columns, outcome, workers)
    if not roles.id and (key := find_key(table, found, outcome)):
        log.warning(
            f"Rows that share a value of {quoted(key)} are one lifetime, so it is used as --id."
        )
        exclude = tuple(name for name in choice.exclude if table.header.lookup(name) != key)
        choice = dataclasses.replace(choice, exclude=exclude)
        return read_study(data._replace(roles=dataclasses.replace(roles, id=key)), choice, workers)
    if history.hindsight:
        found = _without_leaks(found, _certain_leaks, history.hindsight)
    found, landmarking = _without_leaks(found, find_leaks, outcome), None
    normal: tuple[Array, ...] = ()
    if history.visits:
        last, plan = _at_end(history, found, choice, workers), plan_landmarks(history)
        stacked = plan.rows(history)
        if data.visits or _changes(history, stacked, last):
            landmarking = plan
            table, outcome, found = _at_landmarks(history, plan, stacked, last, choice, workers)
            normal = _usual_moments(history, plan, found)
        else:
            found = found.without(last.left_out)
    if not found.features:
        reasons = (f"\n{quoted(name)}: {why}" for name, why in list(found.left_out.items())[:10])
        raise InputError(f"{table.header.source} has no usable feature.{''.join(reasons)}")
    cohort = Cohort(found.values, outcome)
    copies = not roles.id and has_copies(cohort)
    if not (roles.id or found.named):
        refuse_repeats(found, outcome, table.header.source)
    if copies:
        log.info("Some rows are copies of others. They all count, but are resampled together.")
    if outcome.effective_size < LOW_EFFECTIVE_SHARE * len(outcome):
        log.warning(
            f"The weights are so uneven that {len(outcome):,} rows have an effective sample size "
            f"of {outcome.effective_size:,.1f}. Check the largest, in row "
            f"{table.rows[outcome.weight.argmax()]}, or cap them."
        )
    places = {name: place for place, name in enumerate(table.header.names)}
    left_out = dict(sorted(found.left_out.items(), key=lambda item: places[item[0]]))
    table_columns = len(table.header.names) - len(roles.columns)
    cohort = cohort.with_copies_grouped() if copies else cohort
    return Study(
        cohort,
        roles,
        found.features,
        left_out,
        table.header.na,
        table_columns,
        copies_grouped=copies,
        landmarking=landmarking,
        lifetimes=history.outcome,
        also_normal=normal,
    )


def _at_end(
    history: History, first: Selection, choice: FeatureRoles, workers: Workers
) -> Selection:
    """The columns as they last stood, less those that were ruled out on entry or leak by then.

    A column that is empty or constant at one moment may yet change, and so is not ruled out.
    """
    table, outcome, *_ = history.at_end()
    last = select_features(table, choice, history.roles.columns, outcome, workers)
    ruled_out = {name: why for name, why in first.left_out.items() if why not in UNVARYING}
    return _without_leaks(last.without(ruled_out), find_copies, outcome, bool(history.spans))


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
    table, outcome, so_far, since = stacked
    assert so_far is not None
    table, wanted = plan.with_clocks(table, so_far, since), {*_candidates(last), *CLOCKS}
    choice = FeatureRoles(
        features=(*choice.features, *CLOCKS) if choice.features else (),
        exclude=tuple(name for name in last.left_out if name not in wanted),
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
        assert rows.so_far is not None
        table = plan.with_clocks(rows.table, rows.so_far, rows.since)
        normal.append(read_values(table, found.features)[0][:, kept])
    return tuple(normal)


def _certain_leaks(*given: Any) -> dict[str, Leak]:
    return {name: leak for name, leak in find_leaks(*given).items() if leak.certain}


def _without_leaks(
    found: Selection, search: Callable[..., dict[str, Leak]], *more: Any
) -> Selection:
    """Leave out the certain leaks, and warn of the doubtful. A feature asked for by name stays."""
    leaks = {} if found.named else search(found.features, found.values, *more)
    for leak in dict.fromkeys(leaks.values()):
        names = listing(name for name in leaks if leaks[name] == leak)
        if leak.certain:
            log.warning(f"Left out {names}: {leak.evidence}. --features brings it back.")
        else:
            log.warning(
                f"Column {names} may give the outcome away: {leak.evidence}. If it was "
                "recorded after follow-up began, use --exclude. If not, list it in --features."
            )
    return found.without({name: leak.evidence for name, leak in leaks.items() if leak.certain})
