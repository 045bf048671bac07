"""Sum up a subject's past visits as features: how recent, how many, their means and their trends.

A visit counts for exp(-its age / scale), so a summary at the scale of 30 days is of about the last
30 days. Such weights have no edge for a visit to fall over, and they predict better than windows.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.io import cells
from survforest_cli.kernels.fading import fill_fading
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.calendar import as_of_day
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.visits import JUST_NOW, NO_OWNER, ONE_KIND, Past, Visits

VISITS = "(visits)"  # the name of those with no kind
RECENCY = "time since"
MOST_SCALES, SCALE_RATIO = 4, 3  # closer scales would be nearly copies of each other
MOST_SUMMARIES = 200  # with many series each has fewer scales, which bounds time and memory
EVENTS_PER_SUMMARY = 8  # with fewer, means add more noise than they take from the last value
# Follow-up that ends on a visit for this share of survivors, beyond chance, was ended by the visit.
ENDS_ON_VISITS = 0.25


class Series(NamedTuple):
    """One kind of visit, or one column of it, as it is summarised."""

    name: str  # of the feature that holds its last value
    kind: str
    column: str | None  # with none, the visits themselves are counted
    scales: tuple[float, ...]  # ascending; none for a column that has no mean

    def means(self, unit: str) -> list[str]:
        """The names of its means, or of its counts."""
        what = "mean" if self.column else "count"
        return [self._named(f"{what} over {f'{scale:g} {unit}'.strip()}") for scale in self.scales]

    def names(self, unit: str) -> list[str]:
        """Those of all its summaries, in the order that `summarise` gives them."""
        if self.column:
            return [*self.means(unit), self._named("trend")] if self.scales else []
        # Visits of no kind have the time since the last visit, as every landmark has.
        return self.means(unit) + [self._named(RECENCY)] * bool(self.kind)

    def _named(self, summary: str) -> str:
        return f"(visit {summary})" if self.name == VISITS else f"{self.name} ({summary})"


def summarise(series: Collection[Series], unit: str, rows: Rows) -> dict[str, pa.Array]:
    """The last value and the summaries of each series, from nothing later than a row's moment."""
    history, columns = rows.history, {}
    assert history and history.visits and rows.so_far is not None
    visits, calendar = history.visits, history.calendar
    days = calendar.unit if calendar and visits.dated else 1
    for kind in dict.fromkeys(own.kind for own in series):
        past = visits.past(kind, history.owner, rows.so_far, calendar)
        for own in (own for own in series if own.kind == kind):
            column = own.column and visits.table.header.find(own.column, "a feature of the model")
            if column and kind:
                columns[own.name] = visits.latest(column, past)
            if not (names := own.names(unit)):
                continue
            values = visits.numbers(column) if column else visits.index.time
            counts, means = _fading(visits, values, past, np.multiply(own.scales, days))
            if column:
                found = [*means, means[0] - means[-1]]
            else:
                fading = np.exp(-np.nan_to_num(past.since) / np.c_[[*own.scales]])
                found = [*(counts * fading).round(6), past.since]
            columns |= dict(zip(names, map(pa.array, found), strict=False))
    return columns


def as_if_steady(
    series: Collection[Series], unit: str, given: dict[str, Array]
) -> dict[str, Array]:
    """The other summaries of series that have always been as some `given` features say.

    That is a column's last value, or one count of a kind of visit.
    """
    found: dict[str, Array] = {}
    for own in (own for own in series if own.scales):
        means, names = own.means(unit), own.names(unit)
        if own.column and own.name in given:
            found |= dict.fromkeys(means, given[own.name]) | {names[-1]: 0 * given[own.name]}
        for name in () if own.column else set(means) & set(given):
            rate = given[name] / own.scales[means.index(name)]
            since = 0.5 / np.where(rate > 0, rate, np.nan)  # half of the gap between visits
            found |= zip(names, [*np.multiply.outer(own.scales, rate), since], strict=False)
    return found


def as_if_just_seen(series: Collection[Series], unit: str, rows: Rows) -> dict[str, Array]:
    """For a table of current values, as if each had been measured at a steady pace until now.

    Nothing is known of kinds of visit that have no value.
    """
    table, so_far, measured = rows.table, rows.so_far, {own.kind for own in series if own.column}
    assert so_far is not None
    found = {name: np.full(len(table), np.nan) for own in series for name in own.names(unit)}
    for own in (own for own in series if own.scales and own.kind in measured):
        if not own.column:
            gap = own.scales[0] / 2
            counts = [1 - scale * np.expm1(-so_far / scale) / gap for scale in own.scales]
            found |= zip(own.names(unit), [*counts, 0 * so_far], strict=False)
        elif name := table.header.lookup(own.name):
            found |= as_if_steady([own], unit, {own.name: cells.numbers(table, name)})
    return found


def _fading(visits: Visits, values: Array, past: Past, scales: Array) -> tuple[Array, Array]:
    """Each (scales, moments): the count as of the last visit, and the mean."""
    seen = np.flatnonzero(past.last >= past.first)
    seen = seen[np.argsort(past.last[seen])]
    first, last = past.first[seen], past.last[seen]
    counts = np.zeros((scales.size, past.last.size))
    means, (count, mean) = np.full_like(counts, np.nan), np.empty((2, seen.size))
    for at, scale in enumerate(scales.tolist()):
        fill_fading(visits.index.time, values, first, last, scale, count, mean)
        counts[at, seen], means[at, seen] = count, mean
    return counts, means


def choose_series(history: History, unwanted: Collection[str], timed: bool) -> tuple[Series, ...]:
    """Every series in the visits, apart from `unwanted` kinds and columns.

    Unless they are `timed`, the visits themselves are not counted.
    """
    visits, outcome = history.visits, history.outcome
    if not (visits and visits.ids):
        return ()
    kinds = [kind for kind in sorted(visits.kinds) if visits.index.key[visits.places(kind)].size]
    remedy = "Give the rarer kinds one name, such as other."
    limits.check(len(kinds), limits.VISIT_KINDS, "kinds of visit", remedy)
    columns = [name for name in visits.measured if name not in unwanted and _changes(visits, name)]
    found = [
        own
        for kind in kinds
        if kind not in unwanted
        for own in _series_of(visits, kind, sorted(columns))
        if own.column or timed
    ]
    room = min(MOST_SUMMARIES, outcome.events // EVENTS_PER_SUMMARY) // max(len(found), 1)
    if not room:
        found = [own._replace(scales=()) if own.column else own for own in found]
    count = min(max(room, 1), MOST_SCALES)
    days = history.calendar.unit if history.calendar and visits.dated else 1
    longest = float((outcome.time - outcome.start).mean()) / 2
    scales = {kind: _scales(_gaps(visits, kind) / days, longest, count) for kind in kinds}
    return tuple(own._replace(scales=own.scales and scales[own.kind]) for own in found)


def _changes(visits: Visits, name: str) -> bool:
    """Whether a column is of the visits, and not of the subject as an age at entry is."""
    if visits.joined and visits.kinds != ONE_KIND:
        return True
    values, row = visits.numbers(name), visits.index.row
    if visits.kinds != ONE_KIND and np.isnan(values).all():
        values = cells.levels(visits.table, name).code[row].astype(float)
    owner = visits.owner[row]
    lowest = np.full(owner.max() + 2, np.inf)
    np.fmin.at(lowest, owner, values)
    return bool(((values > lowest[owner]) & (owner != NO_OWNER)).any())


def _series_of(visits: Visits, kind: str, columns: list[str]) -> Iterator[Series]:
    """With one scale standing for any, where a series has them."""
    yield Series(kind or VISITS, kind, None, (1,))
    for column in columns:
        name = f"{kind}: {column}" if kind and len(columns) > 1 else kind or column
        numeric = not np.isnan(visits.numbers(column)[visits.places(kind)]).all()
        if numeric or (kind and visits.has_values(kind, column)):
            yield Series(name, kind, column, (1,) if numeric else ())


def _gaps(visits: Visits, kind: str) -> Array:
    """Between each owner's distinct times of this kind of visit."""
    index, places = visits.index, visits.places(kind)
    gaps = np.diff(index.time[places])
    return gaps[(gaps > 0) & (np.diff(index.key[places] // index.times.size) == 0)]


def _scales(gaps: Array, longest: float, most: int) -> tuple[float, ...]:
    """From twice a short gap, which takes in a few visits, up to half of a typical lifetime."""
    shortest = 2 * float(np.quantile(gaps, 0.25)) if gaps.size else longest / SCALE_RATIO**most
    longest = max(longest, SCALE_RATIO * shortest)
    count = min(most, 1 + round(math.log(longest / shortest, SCALE_RATIO)))
    scales = np.geomspace(shortest, longest, count) if most > 1 else [(shortest * longest) ** 0.5]
    return tuple(float(f"{scale:.1g}") for scale in scales)


def ends_on_visits(history: History) -> bool:
    """Whether survivors were censored at their last visit, which makes the gaps a leak.

    A long gap is then seen only in those who came back or failed, so it foretells failure.
    """
    visits, outcome, calendar = history.visits, history.outcome, history.calendar
    survivors = np.flatnonzero((outcome.status == CENSORED) & (outcome.time > outcome.start))
    if not (visits and visits.ids and survivors.size):
        return False
    own = history.take(survivors)
    end, start = own.outcome.time, own.outcome.start
    open_ = own.calendar.days(end) >= as_of_day(history.roles) if own.calendar else False
    share = 0.0
    # The middle of a lifetime shows how often any one day has a visit.
    grain = calendar.grain if calendar else float(not (end % 1).any())
    middle = start + (end - start) * np.random.default_rng(0).random(end.size)
    middle = np.floor(middle / grain) * grain if grain else middle
    for moment, sign in ((end, 1), (middle, -1)):
        pasts = (visits.past(kind, own.owner, moment, own.calendar) for kind in visits.kinds)
        share += sign * np.mean(
            np.any([past.since < JUST_NOW for past in pasts], 0) & ~np.array(open_)
        )
    return bool(share > ENDS_ON_VISITS)
