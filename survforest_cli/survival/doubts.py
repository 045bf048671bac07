"""Stop and ask where dates have a second reading that would change the outcome.

Each question ends with the option for either answer, and a model remembers the one that is given.
"""

import re
import shlex
from collections.abc import Collection, Iterator

import numpy as np

from survforest_cli.errors import InputError, listing, quoted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.calendar import as_of_day, read_dates
from survforest_cli.survival.history import History
from survforest_cli.survival.options import OutcomeRoles

MOST_COLUMNS = 200  # that are looked at; an export that needs these questions is not a wide one
FIRST_ROWS = 500  # on which a column is tried first, since most fail at once
FEWEST = 5  # rows that make a pattern
ENOUGH = 20  # rows that make a share worth judging
NEARLY_ALL = 0.95  # of the rows, which allows for typing slips
MOST_STATES = 12  # values in a column that says how a row ended
STATE_NAME = re.compile(
    r"(?i)(?<!pr)event|stat(us)?([^a-z]|$)|outcome|reason|cause|^delta$|(?<!li)cens(?!us)|cnsr|exit"
    r"|died|dead|death|deceas|alive|surviv|relaps|fail|churn|active|cancel|default|attrit|termin"
)
CONTACT_NAME = re.compile(r"(?i)contact|follow|alive|cens|cnsr|seen|observ|last.?(fu|known|visit)")
MANY = 0.2  # the share of rows that, if misread, would move the first quartile of the times
# If this share of the ends or of the follow-up is false, risks are off by about as much of
# themselves. Less is not worth a question.
MATERIAL = 0.03
FEWEST_ABSENT = 14  # ends that were due; that none comes is a chance of one in a million
PILE = 5  # times the ends on any other day; a year's end or a growing business gives less
STRAY_ENDS = 0.005  # the share of ends that may lie before a window, as typing slips do
LONG_SILENCE = 3  # times the longest later one, since ends may be recorded only once a year


def other_columns(table: Table, roles: OutcomeRoles, answered: Collection[str]) -> list[str]:
    """The columns with no role, of which the user has said nothing."""
    taken = {name.casefold() for name in (*roles.columns, *answered)}
    names = (name for name in table.header.names if name not in table.header.repeated)
    return [name for name in names if name.casefold() not in taken][:MOST_COLUMNS]


def ask_about_dates(rows: History, unit_given: bool, answered: Collection[str]) -> None:
    """Raise every question about a table with --start and --end at once."""
    questions = [
        *_states(rows, answered),
        *_last_contacts(rows, other_columns(rows.table, rows.roles, answered)),
        *_late_window(rows),
        *([] if unit_given else _short_durations(rows)),
    ]
    if questions:
        raise InputError(f"{rows.table.header.source}: " + "\n".join(questions))


def _states(rows: History, answered: Collection[str]) -> Iterator[str]:
    """With no --event every end is one, yet a column or a pile of ends may say that some aren't."""
    roles, ended, time = rows.roles, rows.outcome.status != CENSORED, rows.outcome.time
    if roles.event or roles.no_censoring or not (rows.calendar and ended.any()):
        return
    end = rows.calendar.days(time)
    endless = ~(read_dates(rows.table, roles.end or "", roles) < dates.today() + 1)
    going = end == end.max() if ended.all() else ~ended  # they may have the export's date
    # A plan that is new, and whose members have had no time to leave, is no state.
    others = ~going & (time <= time[going].max(initial=0))
    first, explained = rows.table.take(slice(FIRST_ROWS)), False
    for name in other_columns(rows.table, roles, ()):
        plain = cells.is_plain(first.column(name).type)
        if not plain or len(cells.levels(first, name).names) > MOST_STATES:
            continue
        found = cells.levels(rows.table, name)
        code, values = found.code, np.array(found.names)[np.unique(found.code[ended])]
        if STATE_NAME.search(name):  # only rows with no end can show that it is something else
            is_state = _differ(code[endless], code[ended], 0)
        else:
            is_state = _differ(code[going], code[others], 0.02 + 1 / (1 + going.sum()))
            is_state &= others.sum() - np.bincount(code[others], minlength=1).max() >= FEWEST
        if is_state and values.size > 1:
            explained, option = True, shlex.quote(name)
            if name.casefold() not in map(str.casefold, answered):
                yield (
                    f"every end would count as the event, but {quoted(name)} has {listing(values)} "
                    f"there.\nIf it says which ends are the event, add --event {option}. If they "
                    f"all are, add --no-censoring. In fit, --exclude {option} or --trust {option} "
                    "says so too."
                )
                return
    busiest = np.unique(end[~going], return_counts=True)[1].max(initial=0)
    if ended.all() and not explained and going.sum() > max(ENOUGH, PILE * busiest):
        yield (
            f"every end would count as the event, but {going.mean():.0%} are on the last day, "
            f"{dates.iso(end.max())}.\nIf that is the date of the export, give --as-of "
            f"{dates.iso(end.max() - 1)}. If they all are events, add --no-censoring."
        )


def _differ(going: Array, ended: Array, least: float) -> bool:
    """Whether values that open rows seldom have are ten times as common in those that ended.

    The open rows' share counts as at least `least`, since chance or a strong feature may lower it.
    """
    counts = np.bincount(going, minlength=ended.max(initial=0) + 1)
    seldom = counts <= (1 - NEARLY_ALL) * going.size
    share = max(seldom[going].sum() / max(going.size, 1), least)
    return bool(seldom[ended].sum() >= max(min(FEWEST, going.size), 10 * share * ended.size))


def _last_contacts(rows: History, names: list[str]) -> Iterator[str]:
    """--as-of says that an open row was event-free until then, yet a column may say otherwise."""
    roles = rows.roles
    if roles.as_of and not roles.last_seen and (name := last_contact(rows.table, roles, names)):
        option = shlex.quote(name)
        yield (
            f"rows with no end would count as event-free until {roles.as_of}, but {quoted(name)} "
            f"seems to say when they were last seen.\nIf so, add --last-seen {option}. "
            f"If every event until then is known, drop it with --exclude {option}."
        )


def last_contact(table: Table, roles: OutcomeRoles, names: list[str]) -> str | None:
    """A column of past dates that open rows have, and that the others lack or have as their end."""
    end, today = read_dates(table, roles.end or "", roles), dates.today() + 1
    going = ~(end < today)
    first = table.take(np.flatnonzero(going)[:FIRST_ROWS])
    for name in names if going.any() else ():
        try:
            if not dates.is_dated(first, name, roles.date_format):
                continue
            start, seen = (read_dates(table, own or "", roles) for own in (roles.start, name))
        except InputError:  # a column that has no role need not be readable
            continue
        as_ends = (np.isnan(seen) | (seen == end))[~going]
        start, seen, last = start[going], seen[going], min(as_of_day(roles), today)
        watched = np.nansum(np.fmin(seen, last) - start) / max(np.nansum(last - start), 1)
        if (
            ((seen < start) | (seen >= today)).mean() < 1 - NEARLY_ALL
            and np.isnan(seen).mean() < 0.5
            and (as_ends.sum() > NEARLY_ALL * as_ends.size or CONTACT_NAME.search(name))
            # A first contact is near the start, and one near --as-of would change little.
            and MATERIAL < watched < 1 - MATERIAL
        ):
            return name
    return None


def _late_window(rows: History) -> Iterator[str]:
    """An export may hold everyone who is still there, but only those who left lately.

    That is a fact about the export, so all its ends are evidence, even those after --as-of.
    """
    roles, calendar = rows.roles, rows.calendar
    if not calendar or roles.observed_from or rows.spans:
        return
    end = np.floor(read_dates(rows.table, roles.end or "", roles))
    exported = end.max(where=end <= dates.today(), initial=calendar.origin.max())
    if (ended := end < exported).sum() < ENOUGH:  # open rows may have the export's date
        return
    ends = np.sort(end[ended])
    gaps, first = np.diff(ends), int(STRAY_ENDS * ends.size)
    longest = gaps[first : ends.size - 1 - first].max(initial=1)
    while first and gaps[first - 1] <= longest:
        first -= 1
    day, earliest = ends[first], np.floor(calendar.origin.min())
    if day - earliest < LONG_SILENCE * longest:
        return
    time = calendar.times(np.where(ended, end, exported))
    absent = _expected_before(calendar.times(day - 1), rows.outcome.start, time, ended)
    if absent >= max(FEWEST_ABSENT, MATERIAL * ends.size, 10 * first):
        month = np.datetime64(int(day), "D").astype("M8[M]").astype("M8[D]").astype(int)
        opening = dates.iso(month if day - month <= longest else day)
        yield (
            f"rows start from {dates.iso(earliest)}, but {'almost ' * bool(first)}none ends before "
            f"{dates.iso(day)}, when about {absent:,.0f} would have.\nIf those who ended earlier "
            f"are not in the table, add --observed-from {opening}. "
            f"If there were none, add --observed-from {dates.iso(earliest)}."
        )


def _expected_before(moment: Array, entry: Array, time: Array, ended: Array) -> float:
    """The ends that rows would have had before their moments, at the hazard seen after them."""
    moment = np.clip(moment, entry, time)
    after = time > moment
    times = np.sort(time[after & ended])
    entered, left = (np.searchsorted(np.sort(own[after]), times) for own in (moment, time))
    hazard = np.r_[0, np.cumsum(1 / (entered - left))]  # Nelson-Aalen, with late entry
    until, since = (hazard[np.searchsorted(times, own, "right")] for own in (moment, entry))
    return float((until - since).sum())


def _short_durations(rows: History) -> Iterator[str]:
    """Times of day are dropped by default, which is wrong where much happens within a day."""
    roles, ended = rows.roles, rows.outcome.status != CENSORED
    if (short := np.flatnonzero(ended & (rows.outcome.time <= 1))).size <= MANY * ended.sum():
        return
    start, end = (
        dates.read_days(rows.table.take(short), name or "", roles.date_format, exact=True)
        for name in (roles.start, roles.end)
    )
    share = ((start < end) & (end - start < 1)).sum() / ended.sum()
    if share > MANY and (start % 1).any():
        yield (
            f"{share:.0%} of the ends come within a day of their start.\nTo keep the time of day, "
            "add --time-unit hours or --time-unit minutes. To drop it, add --time-unit days."
        )
