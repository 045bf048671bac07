"""Read a table for training: find its outcome, its subjects and its features."""

import dataclasses

from survforest_cli.errors import InputError, log, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.keys import find_key, has_copies
from survforest_cli.features.kinds import select_features
from survforest_cli.features.landmark_features import Chosen, Timeline, follow_visits
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.questions import screened
from survforest_cli.features.schema import Schema
from survforest_cli.features.values import Feature
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers
from survforest_cli.survival.calendar import Calendar
from survforest_cli.survival.history import History
from survforest_cli.survival.landmarks import Landmarking
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables, read_history

LOW_EFFECTIVE_SHARE = 0.1  # of the rows; ordinary survey weights leave far more


@dataclasses.dataclass(frozen=True)
class Study:
    """The training data, read and checked, so that the table's text can be freed."""

    cohort: Cohort
    schema: Schema
    features: tuple[Feature, ...]
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # with the reasons
    table_columns: int | None = None  # how many the table has, apart from the outcome's
    table_rows: int | None = None  # how many it has, if only some were read
    copies_grouped: bool = False  # whether rows that are copies of each other were made one subject
    landmarking: Landmarking | None = None  # if features change, and the rows are landmarks
    lifetimes: Outcome | None = None  # from which those rows were taken
    # (features, rows) of values that are also normal for new data, beside the training rows'
    also_normal: tuple[Array, ...] = ()
    timeline: Timeline | None = None  # what the clocks are learned from, beside the landmarks
    calendar: Calendar | None = None  # the days from which the cohort's times count


def read_study(data: Tables, choice: FeatureRoles, workers: Workers, linear: bool = False) -> Study:
    """Read the outcome and features, find any unnamed subject ID, and leave out leaks.

    A `linear` method is one regression, whose coefficients are to be read.
    """
    history = read_history(data, answered=(*choice.exclude, *choice.trust))
    roles, entry = history.roles, history.at_entry()
    table, outcome = entry.table, entry.outcome
    found = select_features(table, choice, roles.columns, outcome, workers)
    if not roles.id and (key := find_key(table, found, outcome)):
        if table.stands_for is not None:  # thinning has broken its lifetimes up
            raise InputError(f"Rows that share a {quoted(key)} are one lifetime. Name it in --id.")
        log.warning(
            f"Rows that share a value of {quoted(key)} are one lifetime, so it is used as --id."
        )
        exclude = tuple(name for name in choice.exclude if table.header.lookup(name) != key)
        choice = dataclasses.replace(choice, exclude=exclude)
        data = data._replace(roles=dataclasses.replace(roles, id=key))
        return read_study(data, choice, workers, linear)
    found, last = screened(history, entry, found, choice, workers)
    chosen = Chosen(entry, found)
    if history.visits or (history.earlier and not linear):
        chosen = follow_visits(history, chosen, last, choice, linear, workers)
    return _checked_study(history, chosen, choice)


def _checked_study(history: History, chosen: Chosen, choice: FeatureRoles) -> Study:
    """Refuse rows that cannot be learned from, and group those that are copies."""
    roles, (table, outcome, *_), found = history.roles, chosen.rows, chosen.found
    if not found.features:
        reasons = (f"\n{quoted(name)}: {why}" for name, why in list(found.left_out.items())[:10])
        raise InputError(f"{table.header.source} has no usable feature.{''.join(reasons)}")
    cohort = Cohort(found.values, outcome)
    copies = not roles.id and has_copies(cohort)
    if copies:
        log.info("Some rows are copies of others. They all count, but are resampled together.")
        cohort = cohort.with_copies_grouped()
    _warn_of_uneven_weights(table, outcome)
    names, timeline = table.header.names, Timeline.of(history, chosen.landmarking, found.features)
    return Study(
        cohort,
        Schema(roles, history.events, choice, table.header.na),
        found.features,
        left_out={name: found.left_out[name] for name in names if name in found.left_out},
        table_columns=len({*names} - {*roles.columns}),
        table_rows=None if table.stands_for is None else round(table.stands_for.sum()),
        copies_grouped=copies,
        landmarking=chosen.landmarking,
        lifetimes=history.outcome,
        also_normal=chosen.also_normal,
        timeline=timeline,
        calendar=chosen.rows.calendar,
    )


def _warn_of_uneven_weights(table: Table, outcome: Outcome) -> None:
    if outcome.effective_size < LOW_EFFECTIVE_SHARE * len(outcome):
        log.warning(
            f"The weights are so uneven that {len(outcome):,} rows have an effective sample size "
            f"of {outcome.effective_size:,.1f}. Check the largest, in row "
            f"{table.rows[outcome.weight.argmax()]}, or cap them."
        )
