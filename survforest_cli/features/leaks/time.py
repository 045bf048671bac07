"""Columns that tell when follow-up ended.

An honest feature may predict the times of events, and a date of enrolment may fix the times of
censoring. Only a column that was recorded afterwards knows both, so most tests ask for both.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from survforest_cli.errors import quoted
from survforest_cli.features.leaks.event import MOST_GROUPS
from survforest_cli.features.leaks.finding import EVIDENCE, SLIPS, Finding
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.outcome import Outcome

MOST_ROWS, MOST_COLUMNS, SCREENED_ROWS = 1000, 128, 64
FEWEST_ROWS = 15  # on which a relation is judged
# Correlations with the time: one worth a closer look, a suspicious one, and a damning one.
NOTABLE, SUSPECT, DAMNING = 0.25, 0.6, 0.8
SUSPECT_UNCENSORED, DAMNING_UNCENSORED = 0.7, 0.98  # where only events vary in their times
PAIR_FIT, PAIR_FIT_UNCENSORED = 0.85, 0.99  # the R² at which two columns give the time
EQUAL_SHARE = 0.1  # of the rows, in which another endpoint's time equals ours


def time_copies(features: Sequence[Feature], values: Array, outcome: Outcome) -> Iterator[Finding]:
    """Features that only restate the time: in other units, rounded, or in bands."""
    return _copies(*_suspects(features, values, outcome))


def _copies(columns: Array, x: Array, outcome: Outcome) -> Iterator[Finding]:
    for at in np.flatnonzero(abs(_correlations(x, _ranks(outcome.time)[None])) > NOTABLE):
        if is_monotone(x[at], outcome.time):
            yield Finding(columns[at], "a copy of the time")


def time_leaks(features: Sequence[Feature], values: Array, outcome: Outcome) -> Iterator[Finding]:
    """Copies of the time, other endpoints, running totals, and pairs that add up to the time."""
    columns, x, outcome = _suspects(features, values, outcome)
    copies = list(_copies(columns, x, outcome))
    yield from copies
    own = [features[column] for column in columns]
    lived = outcome.time - outcome.start
    sides = _sides(outcome)
    notable = abs(_correlations(x, _ranks(lived)[None])[:, 0]) > NOTABLE
    cleared = np.isin(columns, [copy.feature for copy in copies], invert=True)
    for at in np.flatnonzero(cleared & (notable | ~(x > outcome.time).any(1))).tolist():
        found = list(_other_time(own, x, at, outcome) if own[at].kind == "number" else ())
        cleared[at] = not found
        yield from (finding._replace(feature=columns[finding.feature]) for finding in found)
    numbers = np.flatnonzero(cleared & [feature.kind == "number" for feature in own])
    for at, evidence in _pairs([own[at] for at in numbers], x[numbers], lived, sides):
        yield Finding(columns[numbers[at]], evidence)
    if not sides:
        return
    both = len(sides) == 2
    suspect, damning = (SUSPECT, DAMNING) if both else (SUSPECT_UNCENSORED, DAMNING_UNCENSORED)
    for at in np.flatnonzero(notable).tolist():
        weakest, least = _rank_correlation(x[at], lived, sides)
        if least > suspect:
            how = "among events and censored rows alike" if both else "very closely"
            evidence = f"it follows the time {how} (rank correlation {weakest:.2f})"
            yield Finding(columns[at], evidence, least > damning)


def _sides(outcome: Outcome) -> list[Array]:
    """The rows with an event, and the censored ones, if enough of them differ in their times."""
    lived, censored = outcome.time - outcome.start, outcome.status == CENSORED
    dropouts = censored & (lived < lived.max())  # the rest all saw the study end
    sides = [rows for rows in (~censored, dropouts) if rows.sum() >= FEWEST_ROWS]
    sides = [rows for rows in sides if np.ptp(lived[rows])]
    # A date of enrolment rightly follows the censored rows, so they cannot speak alone.
    return sides if sides and not censored[sides[0]].any() else []


def _suspects(
    features: Sequence[Feature], values: Array, outcome: Outcome
) -> tuple[Array, Array, Outcome]:
    """Some columns, their values in an even sample of the rows, and those rows' outcome.

    Of a wide table, they are the first columns and those that are most correlated with the time.
    """
    sides = (outcome.status != CENSORED, outcome.status == CENSORED)
    by_time = (rows[np.argsort(outcome.time[rows])] for rows in map(np.flatnonzero, sides))
    rows = np.hstack([rows[:: 1 + 2 * rows.size // MOST_ROWS] for rows in by_time])
    columns = np.arange(len(features))
    if columns.size > 2 * MOST_COLUMNS:
        few = rows[:: 1 + rows.size // SCREENED_ROWS]
        strength = abs(_correlations(values[:, few], outcome.time[None, few])[:, 0])
        columns = np.union1d(columns[:MOST_COLUMNS], np.argsort(-strength)[:MOST_COLUMNS])
    x, outcome = values[np.ix_(columns, rows)], outcome.take(rows)
    for at, column in enumerate(columns.tolist()):
        if 2 < len(features[column].levels) <= min(MOST_GROUPS, rows.size / 10):
            level = x[at].astype(int)  # levels have no order, so each stands for its mean time
            x[at] = (np.bincount(level, outcome.time) / np.bincount(level).clip(1))[level]
    return columns, x, outcome


def _ranks(values: Array) -> Array:
    ascending = np.sort(values)
    return (np.searchsorted(ascending, values) + np.searchsorted(ascending, values, "right")) / 2


def _correlations(one: Array, other: Array) -> Array:
    """Between the rows of two matrices. A missing value counts as its row's mean."""

    def standardised(x: Array) -> Array:
        known = np.isfinite(x)
        x = np.where(known, x, 0)
        x /= abs(x).max(1, keepdims=True, initial=1e-300)  # so that no square overflows
        x = (x - x.sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(1)) * known
        return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)

    return standardised(one) @ standardised(other).T


def is_monotone(column: Array, time: Array) -> bool:
    """Whether a column only rises, or only falls, with the time."""
    known = ~np.isnan(column)
    column, time = column[known], time[known]
    if column.size - np.unique(column, return_counts=True)[1].max(initial=0) < FEWEST_ROWS:
        return False
    # Tied times must agree too, or a column that tells nothing but the period would pass.
    steps = np.diff(column[np.argsort(time)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _rank_correlation(column: Array, time: Array, sides: list[Array]) -> tuple[float, float]:
    """Spearman's correlation on the side where it is weaker, and its lower confidence limit."""
    found = []
    for side in sides:
        rows = side & ~np.isnan(column)
        if rows.sum() < FEWEST_ROWS:
            return 0.0, 0.0
        rho = _correlations(_ranks(column[rows])[None], _ranks(time[rows])[None]).item()
        # Two standard errors down, on the scale of Fisher's z.
        found.append((rho, math.tanh(math.atanh(0.9999 * abs(rho)) - 2 / math.sqrt(rows.sum()))))
    weakest, least = min(found, key=lambda pair: pair[1])
    return weakest, least if found[0][0] * found[-1][0] > 0 else 0.0


def _other_time(
    features: Sequence[Feature], x: Array, at: int, outcome: Outcome
) -> Iterator[Finding]:
    """A column that often equals the time, or never passes it, with any flag that belongs to it."""
    known = ~np.isnan(x[at]) & (outcome.time > 0)
    if known.sum() < FEWEST_ROWS:
        return
    column, time, censored = x[at, known], outcome.time[known], outcome.status[known] == CENSORED
    unit = np.quantile(column / time, [0.05, 0.95], method="nearest")
    for factor in (1.0, *unit[unit > 0]):  # the other endpoint may have other units
        equal = abs(column - factor * time) <= (0 if factor == 1 else 0.005 * factor * time)
        before, after = (column < factor * time) & ~equal, (column > factor * time) & ~equal
        # A loan's term also bounds its time and often equals it, but has few values.
        varied = np.unique(time[equal]).size >= max(min(10, np.unique(time).size - 1), 4)
        one_side = min(before.sum(), after.sum()) <= SLIPS * (~equal).sum()
        by_chance = (column == np.roll(time, time.size // 3)).mean()
        exact = factor == 1 and equal.mean() > 10 * by_chance
        # The time at a few prices is a running total, and the price is no event flag.
        varied &= np.unique((column / time)[~equal].round(2)).size > min((~equal).sum() / 4, 8)
        if equal.mean() >= EQUAL_SHARE and varied and (one_side or exact):
            never = f", and never {'after' if before.sum() > after.sum() else 'before'} it"
            evidence = f"equal to ours in {equal.mean():.0%} of rows{never if one_side else ''}"
            yield Finding(at, f"another endpoint's time: {evidence}")
            yield from _flags(features, x[:, known], at, equal & censored, ~equal)
            return
    # By chance, each value would pass the time of this share of the rows.
    passes = np.searchsorted(np.sort(time), column).sum() / time.size
    has_entry = outcome.entry is not None
    if not has_entry and (column <= time).all() and passes > EVIDENCE:
        yield Finding(at, "it is never after the time. If it holds entry times, name it in --entry")
        near = column > 0.9 * time  # another endpoint may have been rounded down
        yield from _flags(features, x[:, known], at, near & censored, ~near)


def _flags(
    features: Sequence[Feature], x: Array, other: int, quiet: Array, apart: Array
) -> Iterator[Finding]:
    """Two-valued columns that mark the endpoint whose time is column `other`.

    In `quiet` rows neither endpoint happened, and in rows `apart` one came before the other.
    """
    if min(quiet.sum(), apart.sum()) < FEWEST_ROWS:
        return
    error = 0.5 * math.sqrt(1 / quiet.sum() + 1 / apart.sum())  # of a difference in shares, at most
    for at, feature in enumerate(features):
        if feature.high - feature.low == 1:
            at_rest, marked = ((x[at, rows] == feature.high).mean() for rows in (quiet, apart))
            gap, name = abs(marked - at_rest), quoted(features[other].name)
            if gap > max(0.5, 4 * error) or (at_rest in (0, 1) and gap > 0.3):
                yield Finding(at, f"the event flag of {name}")
            elif at == other + 1 and gap > 2 * error:  # a flag usually stands after its time
                yield Finding(at, f"it could be the event flag of {name}", False)


def _pairs(
    features: Sequence[Feature], x: Array, time: Array, sides: list[Array]
) -> Iterator[tuple[int, str]]:
    """Of two columns whose ratio or difference is the time, the one that was recorded later."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (np.log(x), np.log(time), True), (x, time, False)
    needed = PAIR_FIT if len(sides) == 2 else PAIR_FIT_UNCENSORED
    used, everyone = set[int](), np.ones(time.size, bool)
    for z, target, logged in scales:
        r, between = _correlations(z, target[None]), _correlations(z, z)
        fit = (r**2 + r.T**2 - 2 * r * r.T * between) / (1 - between**2).clip(1e-6)
        fit = np.triu(fit, 1) * (fit > np.maximum(r, r.T) ** 2 + 0.01)  # each must add something
        # `fit` is each pair's R². Only the best 20 that show promise get a full regression.
        for place in np.argsort(-fit, axis=None)[: min((fit > 0.4).sum(), 20)]:
            pair = list(divmod(int(place), len(z)))
            fits = [_regress(z[pair][:, rows], target[rows]) for rows in (everyone, *sides)]
            if used & set(pair) or min(share for share, _ in fits) < needed:
                continue
            share, slopes = fits[0]
            # The total of a rate is the one that follows the time. The end of a span is the
            # one that the time is added to.
            later = int(np.argmax(abs(r[pair, 0]) if logged else slopes))
            other, how = quoted(features[pair[1 - later]].name), f"(R² {share:.2f})"
            used.add(pair[later])
            if logged and slopes[later] > 0 > slopes[1 - later]:
                yield pair[later], f"a running total: about {other} times the time {how}"
            else:
                yield pair[later], f"together with {other} it gives the time {how}"


def _regress(x: Array, target: Array) -> tuple[float, Array]:
    """The R² and slopes of a least-squares fit to the rows with no value missing."""
    rows = np.isfinite(x).all(0) & np.isfinite(target)
    if rows.sum() < FEWEST_ROWS or not np.ptp(target[rows]):
        return 0.0, np.zeros(len(x))
    x, target = x[:, rows].T - x[:, rows].mean(1), target[rows] - target[rows].mean()
    slopes = np.linalg.lstsq(x, target)[0]
    return 1 - float(np.square(target - x @ slopes).sum() / np.square(target).sum()), slopes
