"""Read a table for training: find its outcome, its subjects and its features."""

import dataclasses

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.keys import find_key, has_copies, refuse_repeats
from survforest_cli.features.kinds import Selection, select_features
from survforest_cli.features.leaks.search import find_leaks
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.values import Feature
from survforest_cli.io.table import Table
from survforest_cli.parallel import Workers
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import locate, read_outcome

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


def read_study(table: Table, roles: OutcomeRoles, choice: FeatureRoles, workers: Workers) -> Study:
    """Read the outcome and features, find any unnamed subject ID, and leave out leaks."""
    table, outcome, roles = read_outcome(table, locate(table.header, roles))
    found = select_features(table, choice, roles.columns, outcome, workers)
    if not roles.id and (key := find_key(table, found, outcome)):
        log.warning(
            f"Rows that share a value of {quoted(key)} are one lifetime, so it is used as --id."
        )
        exclude = tuple(name for name in choice.exclude if table.header.lookup(name) != key)
        choice = dataclasses.replace(choice, exclude=exclude)
        return read_study(table, dataclasses.replace(roles, id=key), choice, workers)
    found = _without_leaks(found, outcome, table.header.source)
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
    return Study(cohort, roles, found.features, left_out, table.header.na, table_columns, copies)


def _without_leaks(found: Selection, outcome: Outcome, source: str) -> Selection:
    """Leave out the certain leaks, and warn of the doubtful. A feature asked for by name stays."""
    leaks = {} if found.named else find_leaks(found.features, found.values, outcome)
    for leak in dict.fromkeys(leaks.values()):
        names = listing(name for name in leaks if leaks[name] == leak)
        if leak.certain:
            log.warning(f"Left out {names}: {leak.evidence}. --features brings it back.")
        else:
            log.warning(
                f"Column {names} may give the outcome away: {leak.evidence}. If it was "
                "recorded after follow-up began, use --exclude. If not, list it in --features."
            )
    found = found.without({name: leak.evidence for name, leak in leaks.items() if leak.certain})
    if not found.features:
        reasons = (f"\n{quoted(name)}: {why}" for name, why in list(found.left_out.items())[:10])
        raise InputError(f"{source} has no usable feature.{''.join(reasons)}")
    return found
