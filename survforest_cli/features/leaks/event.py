"""Columns that tell whether the event happened."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from survforest_cli.features.leaks.finding import EVIDENCE, SLIPS, Finding
from survforest_cli.features.values import Feature, count_groups
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.survival.outcome import Outcome

DISAGREEMENTS = 0.15  # the share by which two records of one event may differ
MOST_ROWS, FIRST_ROWS = 50_000, 64
# A column's values are sorted into groups. Few values get a group each. Of many, the smallest
# and largest do, since "none" is usually one of those, and the rest share one.
MOST_GROUPS = 30
SMALLEST, LARGEST, BETWEEN, MISSING = 0, 1, 2, MOST_GROUPS


def event_leaks(
    features: Sequence[Feature], values: Array, outcome: Outcome, at_end: bool = False
) -> Iterator[Finding]:
    """The features whose values tell the rows with an event from the rest too well.

    Values `at_end` of follow-up may rightly foretell the event, or be blank in short lifetimes.
    """
    rows = slice(None, None, math.ceil(len(outcome) / MOST_ROWS))
    values, outcome = values[:, rows], outcome.take(rows)
    columns, group = _grouped(features, values)
    needed = EVIDENCE + math.log(len(features))
    if not at_end:
        for at in _blank_after_the_end(group, outcome.time, needed):
            yield Finding(columns[at], "blank in just the rows whose follow-up ended first")
    slack = SLIPS if at_end else DISAGREEMENTS
    event, ended = outcome.status == EVENT, outcome.status != CENSORED
    for side in [event] if np.array_equal(event, ended) else [event, ended]:
        if side.all() or not side.any():
            continue
        # (no event or event, columns, groups)
        counts = np.stack([count_groups(group[:, own], MISSING + 1) for own in (~side, side)])
        for at, evidence, certain in _telling(counts, group, side, outcome, needed, slack):
            yield Finding(columns[at], evidence, certain)
        if _log_ways(side) > needed:
            for at in _separating(values, side):
                yield Finding(at, "its values for events and for the rest do not overlap")
        for at, which, has_event in _one_sided(counts, group, side, outcome, needed):
            column, whom = columns[at], "events" if has_event else "rows with no event"
            filled = counts[:, at, :MISSING].sum(1)
            if filled[1 - has_event] == 0 and features[column].missing:
                most = 2 * filled.sum() >= counts[has_event, at].sum()
                yield Finding(column, f"it is filled only for {whom} ({filled.sum():,})", most)
            else:
                value = _describe(features[column], values[column, group[at] == which], which)
                count = counts[has_event, at, which]
                yield Finding(column, f"it is {value} only for {whom} ({count:,})", False)


def _log_ways(side: Array) -> float:
    """The log of the number of ways to choose which rows have the event."""
    fewer = min(side.sum(), (~side).sum())
    return math.lgamma(side.size + 1) - math.lgamma(fewer + 1) - math.lgamma(side.size - fewer + 1)


def _telling(
    counts: Array, group: Array, side: Array, outcome: Outcome, needed: float, slack: float
) -> Iterator[Finding]:
    """The grouped columns in which each group is on one side, but for a `slack` share of rows."""
    fewer = min(side.sum(), (~side).sum())
    # Each group could have been given to either side, which takes a bit from the evidence.
    beyond_chance = _log_ways(side) - math.log(2) * counts.any(0).sum(1) > needed
    # Blanks may fall on both sides, if there are few of them.
    mixed = counts.min(0)
    blanks = mixed[:, MISSING] * (4 * counts[:, :, MISSING].sum(0) < side.size)
    wrong = mixed.sum(1) - blanks
    for at in np.flatnonzero(beyond_chance & (wrong <= slack * fewer)).tolist():
        says_event = (counts[1, at] > counts[0, at])[group[at]]
        certain = wrong[at] <= SLIPS * fewer or _knows_censoring(says_event, side, outcome)
        right = f"{side.size - mixed[at].sum():,} of {side.size:,} rows"
        yield Finding(at, f"it tells whether the event happened, in {right}", certain)


def _grouped(features: Sequence[Feature], values: Array) -> tuple[Array, Array]:
    """The columns that have ties or gaps, and their rows' groups."""
    low, high, gaps = np.array([(f.low, f.high, f.missing) for f in features]).T[..., None]
    first = values[:, :FIRST_ROWS]
    one_each = (high - low < MOST_GROUPS) & ~(first % 1 > 0).any(1, keepdims=True)
    tied = ((first == low) | (first == high)).sum(1, keepdims=True) > 2
    columns = np.flatnonzero(one_each | tied | (gaps > 0))
    x, low, high, one_each = values[columns], low[columns], high[columns], one_each[columns]
    extreme = np.where(x == low, SMALLEST, np.where(x == high, LARGEST, BETWEEN))
    group = np.where(one_each, x - low, extreme)
    distinct = (np.diff(np.sort(x[:, :FIRST_ROWS]), axis=1) > 0).sum(1)
    for at in np.flatnonzero(~one_each[:, 0] & (distinct < FIRST_ROWS // 4)).tolist():
        codes, own = np.unique(x[at], return_inverse=True)  # such as 10, 20 and 99
        if codes.size <= MOST_GROUPS:
            group[at] = own
    group[np.isnan(x)] = MISSING
    for at, column in enumerate(columns.tolist()):
        if "" in (levels := features[column].levels):
            group[at, x[at] == levels.index("")] = MISSING
    return columns, group.astype(np.uint8)


def _blank_after_the_end(group: Array, time: Array, needed: float) -> Iterator[int]:
    """Columns such as "employed in week 20", which is blank for those who had left by then."""
    blank = group == MISSING
    for at in np.flatnonzero(blank.any(1) & ~blank.all(1)).tolist():
        latest = time[blank[at]].max()
        evidence = -math.log((time <= latest).mean()) * blank[at].sum()
        if latest <= time[~blank[at]].min() and evidence > needed:
            yield at


def _knows_censoring(says_event: Array, side: Array, outcome: Outcome) -> bool:
    """Whether it spares those who were censored early, which an honest feature cannot foresee."""
    early = says_event[~side & (outcome.time < np.median(outcome.time[side]))]
    return bool(early.size * says_event.mean() > EVIDENCE and early.mean() < says_event.mean() / 4)


def _separating(values: Array, side: Array) -> Array:
    """The columns in which one threshold divides the two sides."""
    found = np.arange(len(values))
    for part in (slice(8), slice(None)):  # nearly every column fails on a few rows
        one, other = (values[np.ix_(found, np.flatnonzero(s)[part])] for s in (side, ~side))
        found = found[(one.max(1) < other.min(1)) | (one.min(1) > other.max(1))]
    return found


def _one_sided(
    counts: Array, group: Array, side: Array, outcome: Outcome, needed: float
) -> Iterator[tuple[int, int, int]]:
    """Each column, group and side, where the group is never on the other side but should be."""
    for has_event, share in enumerate((1 - side.mean(), side.mean())):
        evidence = -math.log(share) * counts[has_event] * (counts[1 - has_event] == 0)
        filled = counts[:, :, :MISSING].sum(2)
        evidence[:, SMALLEST] += -math.log(share) * filled[has_event] * (filled[1 - has_event] == 0)
        for at in np.flatnonzero(evidence.max(1) > needed).tolist():
            which = int(evidence[at].argmax())
            rows = group[at] == which if filled[1 - has_event, at] else group[at] != MISSING
            # A new product has no events yet either, but nor has it had the time for any.
            if has_event or _expected_events(outcome, side)[rows].sum() > needed:
                yield at, which, has_event


def _expected_events(outcome: Outcome, failed: Array) -> Array:
    """By row: the overall rate of events, times its time at risk."""
    exposure = outcome.time - outcome.start
    return exposure * failed.sum() / max(exposure.sum(), 1e-300)


def _describe(feature: Feature, values: Array, group: int) -> str:
    if group == MISSING:
        return "missing"
    if np.unique(values).size != 1:
        return "any of its rarer values"
    value = values[0]
    if feature.kind == "boolean":
        return "set" if value else "not set"
    return repr(feature.levels[int(value)][:60]) if feature.levels else f"{value:g}"
