"""Find the rows that belong to one subject, when the user has named no ID."""

import numpy as np

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.identifiers import IDENTIFIERS, NAMED_ID
from survforest_cli.features.kinds import Selection
from survforest_cli.features.leaks.time import is_monotone
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.lifetimes import is_subject_key
from survforest_cli.survival.outcome import Outcome

MOST_KEYS = 100  # columns that are tried as the subject key, text first
FEWEST_SUBJECTS = 12
FIRST_ROWS = 16  # enough to show that most measurements are not whole numbers
MOST_PAIRS = 500  # of rows with one event time, that are compared column by column


def find_key(table: Table, found: Selection, outcome: Outcome) -> str | None:
    """The column that names the subjects, where some have several rows."""
    labels = [
        name
        for name, why in found.left_out.items()
        if why in IDENTIFIERS and cells.is_plain(table.column(name).type)
    ]
    keys = {name: _as_numbers(table, name) for name in labels[:MOST_KEYS]}
    for name, key in (keys | _many_valued(found)).items():
        # A copy of the time also has one value for each outcome.
        if is_subject_key(key, outcome) and not is_monotone(key, outcome.time):
            return name
    for name, key in keys.items():
        if found.left_out[name] == NAMED_ID and np.unique(key).size < key.size:
            log.warning(
                f"Column {quoted(name)} repeats. If its rows belong together, name it in --id, "
                "or out-of-bag accuracy will be too high."
            )
    return None


def _many_valued(found: Selection) -> dict[str, Array]:
    """The values of the features that could be keys: large categories, and then whole numbers."""
    whole = (found.values[:, :FIRST_ROWS] % 1 > 0).sum(1) == 0
    many = [
        (feature, values)
        for feature, values, is_whole in zip(found.features, found.values, whole, strict=True)
        if is_whole
        and feature.high - feature.low >= FEWEST_SUBJECTS
        and feature.name not in found.asked
    ]
    many.sort(key=lambda pair: pair[0].kind != "category")
    return {feature.name: values for feature, values in many[:MOST_KEYS]}


def _as_numbers(table: Table, name: str) -> Array:
    """A label's own values if they are numbers, or else a code for each."""
    column = table.column(name)
    if cells.is_numeric(column.type):
        return cells.parse_numbers(table, name).numbers
    return cells.levels(table, name).code.astype(float)


def has_copies(cohort: Cohort) -> bool:
    """Whether whole rows repeat, as after a bad join or upsampling, and not just by chance."""
    ascending = np.sort(cohort.hashes)
    repeats = bool((ascending[1:] == ascending[:-1]).any())
    return repeats and is_subject_key(hash_numbers(cohort.values), cohort.outcome)


def refuse_repeats(found: Selection, outcome: Outcome, source: str) -> None:
    """Refuse subjects with several rows that no one column names, such as by site and number."""
    failed = np.flatnonzero(outcome.status != CENSORED)
    failed = failed[np.argsort(outcome.time[failed], kind="stable")]
    tied = np.flatnonzero(np.diff(outcome.time[failed]) == 0)
    tied = tied[:: 1 + tied.size // MOST_PAIRS]
    if tied.size < FEWEST_SUBJECTS:
        return
    one, other = (np.nan_to_num(found.values[:, failed[tied + step]]) for step in (0, 1))
    differ = (one != other).any(0)  # whole copies are harmless once they are grouped
    if differ.sum() < FEWEST_SUBJECTS:
        return
    one, other = one[:, differ], other[:, differ]
    unrelated = np.roll(other, differ.sum() // 2, 1)
    alike, by_chance = (one == other).mean(1), (one == unrelated).mean(1)
    shared = np.flatnonzero(alike - by_chance > (1 - by_chance) / 2)
    if shared.size and is_subject_key(hash_numbers(found.values[shared]), outcome):
        raise InputError(
            f"{source}: rows that agree in {listing(found.features[at].name for at in shared)} "
            "also share their outcome, so they seem to repeat one subject.\n"
            "Add a column that names each subject, and give it in --id. If every row is a subject "
            "of its own, list the features in --features."
        )
