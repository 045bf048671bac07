"""Find the columns that give the outcome away, by their values.

A leak was recorded at or after the end of follow-up, so it makes a model look far better than it
is. An honest feature may predict the events, and a date of enrolment may fix the censoring. But
neither is ever sure of the event, and neither knows when both kinds of row will end.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import quoted
from survforest_cli.features.kinds import FEW_VALUES
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.survival.outcome import Outcome

EXAMINED_ROWS, MOST_COLUMNS = 2000, 256  # at most; a leak that matters shows in so many rows
SCREENED_ROWS = 100  # on which the columns of a wider table are ranked
FEWEST_ROWS = 15  # on which a relation is judged
EVIDENCE = 14.0  # -log of the chance of a coincidence: about one test in a million
SLIPS = 0.02  # the share of rows that may break a pattern, as mistakes in typing do
MATERIAL = 0.1  # a pattern in a smaller share of the rows or events barely flatters a model
DISAGREEMENTS = 0.15  # misses plus false alarms: two records of one event differ by up to this
# Honest features of public cohorts stay below the first of each pair. The second applies where no
# one drops out: only the events can speak then, and a strong feature does predict those.
CORRELATION, PAIR_FIT = (0.6, 0.9), (0.85, 0.97)
CAPPED = "it is hardly ever after the time (if it holds entry times, name it in --entry)"
CONVERTED = "it is hardly ever above a multiple of the time, like a time in other units"


class Finding(NamedTuple):
    """Why a column is suspected."""

    evidence: str
    certain: bool = False  # if not, an honest column could look the same, and only the user knows


class Ends:
    """How and when the rows ended, in the forms that every column is compared with."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, time = outcome, outcome.time
        self.lived, self.failed = time - outcome.start, outcome.status != CENSORED
        # Times are compared among the events, and among dropouts if those are spread out too.
        # Dropouts cannot speak alone, since a date of enrolment rightly follows their times.
        dropped_out, self.sides = ~self.failed & (self.lived < self.lived.max()), list[Array]()
        for rows in (self.failed, dropped_out):
            if (
                rows.sum() < FEWEST_ROWS
                or self.lived[rows].std() < self.lived[self.failed].std() / 3
            ):
                break
            self.sides.append(rows)
        # The times by which 10%, 15% and so on of the events had happened, and the very end.
        shares, events = np.arange(MATERIAL, 1, 0.05), time[self.failed | ~self.failed.any()]
        self.times = np.r_[np.quantile(events, shares, method="lower"), np.inf]
        self.causes, self.events, self.dropouts = (
            self._by_time(rows) for rows in (outcome.status == EVENT, self.failed, ~self.failed)
        )

    def _by_time(self, ended: Array) -> Array:
        """(2, rows, times): such ends by each time, as seen and as expected by Nelson-Aalen."""
        start, time = self.outcome.start, self.outcome.time
        at = np.sort(time[ended])
        at_risk = np.searchsorted(np.sort(start), at) - np.searchsorted(np.sort(time), at)
        hazard = np.r_[0, np.cumsum(1 / at_risk)]
        first, last = (np.minimum(own[:, None], self.times) for own in (start, time))
        expected = hazard[at.searchsorted(last, "right")] - hazard[at.searchsorted(first, "right")]
        return np.stack([ended[:, None] & (time[:, None] <= self.times), expected])


@np.errstate(all="ignore")  # what overflows, or has no logarithm, shows no pattern
def find_leaks(
    features: Sequence[Feature], values: Array, outcome: Outcome, origin: Array | None = None
) -> dict[str, Finding]:
    """Among the values on entry. `origin` has the days on which dated rows began."""
    rows, columns = _sample(values, outcome)
    features, x = [features[at] for at in columns], values[np.ix_(columns, rows)]
    ends, found = Ends(outcome.take(rows)), dict[str, Finding]()
    numbers = {f.name: own for f, own in zip(features, x, strict=True) if f.kind == "number"}
    for at in _worth_testing(x, ends):
        feature, column, groups = features[at], x[at], _groups(features[at], x[at])
        findings = [
            *_tells_event(column, groups, ends, DISAGREEMENTS),
            *_follows_time(feature, column, ends),
            *_is_spared(feature, column, groups, ends),
            *_tells_early_event(groups, ends),
        ]
        if findings:
            found[feature.name] = max(findings, key=lambda finding: finding.certain)
    for name, column in numbers.items():
        evidence, equal = _other_time(column, ends.outcome) or ("", np.zeros(rows.size, bool))
        if evidence and not (name in found and (found[name].certain or evidence == CONVERTED)):
            found[name] = Finding(evidence)
        if name in found:  # then so is a flag that says if it is blank, or only repeats our time
            absent = ~(column > 0) if evidence else np.isnan(column)
            # It may count our event as one of its own, or not.
            ways = [(~absent & ~equal, absent | own) for own in (equal & ~ends.failed, equal)]
            for flag, own in zip(features, np.nan_to_num(x, nan=np.inf), strict=True):
                if any(_is_flag(own, *way, evidence != CONVERTED) for way in ways):
                    found.setdefault(flag.name, Finding(f"it is the flag of {quoted(name)}"))
    rest = {name: column for name, column in numbers.items() if name not in found}
    return found | dict(_pairs(rest, ends.outcome.start if origin is None else origin[rows], ends))


@np.errstate(all="ignore")
def find_copies(
    features: Sequence[Feature], values: Array, outcome: Outcome, spans: bool
) -> dict[str, Finding]:
    """Among the last values, which rightly foretell much, so that only copies count.

    A count of visits rightly grows with the time, but a span must not know when it will end.
    """
    rows, columns = _sample(values, outcome)
    ends, found = Ends(outcome.take(rows)), dict[str, Finding]()
    for feature, column in ((features[at], values[at, rows]) for at in columns):
        findings = [*_tells_event(column, _groups(feature, column), ends, SLIPS)]
        findings += [own for own in _follows_time(feature, column, ends) if spans and own.certain]
        if findings:
            found[feature.name] = max(findings, key=lambda finding: finding.certain)
    return found


def _sample(values: Array, outcome: Outcome) -> tuple[Array, Array]:
    """The rows to examine, evenly by time among events and the rest, and the columns.

    Of a wide table, those are the first ones, and those that are most related to the outcome.
    """
    failed, by_time = outcome.status != CENSORED, np.argsort(outcome.time, kind="stable")
    by_time = by_time[outcome.time[by_time] > 0]  # who left at once may lack any measurement
    sides = by_time[failed[by_time]], by_time[~failed[by_time]]
    rows = np.hstack([side[:: 1 + 2 * side.size // EXAMINED_ROWS] for side in sides])
    if len(values) <= MOST_COLUMNS:
        return rows, np.arange(len(values))
    few = rows[:: 1 + rows.size // SCREENED_ROWS]
    x, targets = values[:, few], np.array([outcome.time[few], failed[few]])
    strength = abs(_correlations(x, targets)).max(1)
    gaps = np.isnan(x).any(1)
    strength[gaps] += abs(_correlations(np.isnan(x[gaps]) * 1.0, targets)).max(1)
    strength[: MOST_COLUMNS // 2] = np.inf
    return rows, np.sort(np.argsort(-strength)[:MOST_COLUMNS])


def _worth_testing(x: Array, ends: Ends) -> Array:
    """To save time, all but the measurements with no link to the outcome (3 standard errors)."""
    ranked = np.sort(x)
    high = x > ranked[:, x.shape[1] // 2, None]
    link = abs(_correlations(high * 1.0, np.array([ends.lived, ends.failed]))).max(1)
    measured = (x != np.floor(x)).any(1) & ~np.isnan(ranked[:, -1])
    return np.flatnonzero(~measured | (link > 3 / math.sqrt(x.shape[1])))


def _groups(feature: Feature, x: Array) -> dict[str, Array]:
    """The rows with each value. Of many values only the commonest, such as "none", stands apart."""
    blank = x == feature.levels.index("") if "" in feature.levels else np.isnan(x)
    kinds, counts = np.unique(x[~blank], return_counts=True)
    groups, rest = {"blank": blank}, ~blank
    if kinds.size > FEW_VALUES:
        kinds = kinds[counts == counts.max()][: int(counts.max() > MATERIAL * x.size)]
    for kind in kinds:
        groups[quoted(feature.levels[int(kind)]) if feature.levels else f"{kind:g}"] = x == kind
        rest &= x != kind
    groups["anything else" if kinds.size else "filled"] = rest
    return {name: rows for name, rows in groups.items() if rows.any()}


def _tells_event(x: Array, groups: dict[str, Array], ends: Ends, slack: float) -> Iterator[Finding]:
    """Whether the groups, or one threshold, tell the rows that had the event from the rest."""
    had = np.c_[ends.outcome.status == EVENT, ends.failed]
    cuts = np.sort(x)[[(~ends.failed).sum() - 1, ends.failed.sum() - 1]]
    halves = ([x <= cut, ~(x <= cut)] for cut in cuts)
    by_cut = min(_misplaced(own, had, ~had).min() for own in halves)
    wrong = _misplaced([*groups.values()], had, ~had).min()
    # A strong measurement has a threshold that nearly works, so only slips are allowed there.
    if wrong <= slack or by_cut <= SLIPS:
        wrong = min(wrong, by_cut)
        # No honest feature could also mark all those who left before their event was due.
        early = ~ends.failed & (ends.lived < np.median(ends.lived[ends.failed]))
        if wrong == 0 and (early.sum() >= FEWEST_ROWS or np.unique(x).size == 2):
            yield Finding("a copy of the event", certain=True)
        yield Finding(f"it tells whether the event happened, in {1 - wrong / 2:.0%} of rows")


def _tells_early_event(groups: dict[str, Array], ends: Ends) -> Iterator[Finding]:
    """The same for the event by some time, such as "relapsed within two years"."""
    lasted = ends.outcome.time[:, None] > ends.times
    wrong = _misplaced([*groups.values()], ends.events[0], lasted)
    wrong[lasted.mean(0) < MATERIAL] = 1
    if wrong.min() <= DISAGREEMENTS:
        time, right = ends.times[wrong.argmin()], 1 - wrong.min() / 2
        yield Finding(f"it tells whether the event came by time {time:g}, in {right:.0%} of rows")


def _misplaced(groups: list[Array], one: Array, other: Array) -> Array:
    """For (rows, ways) of making two sides: the shares of both that are in the other's groups.

    It is 1 where chance could explain the match, by a G-test.
    """
    counts = np.array(groups, float) @ np.array([one, other], float)
    totals = counts.sum(1, keepdims=True).clip(1)
    chance = totals * counts.sum(0) / totals.sum(0)
    evidence = (counts * np.log(counts.clip(1) / chance.clip(1e-9))).sum((0, 1)) - len(groups)
    return np.where(evidence > EVIDENCE, (counts / totals).min(0).sum(0), 1)


def _is_spared(
    feature: Feature, x: Array, groups: dict[str, Array], ends: Ends
) -> Iterator[Finding]:
    """Whether some rows never end in one way, or for a while in neither, though many should."""
    if len(groups) > 2:
        groups = groups | {f"not {name}": ~rows for name, rows in groups.items()}
    for name, rows in groups.items():
        seen, expected = ends.causes[:, rows, -1].sum(1)
        if seen <= SLIPS * expected and expected > max(EVIDENCE, MATERIAL * ends.outcome.events):
            yield Finding(f"rows where it is {name} have next to no events")
        # Those who enrolled first may all have had the event, but at the usual hazard.
        seen, expected = ends.events[:, rows, -1].sum(1)
        many = seen > max(MATERIAL * ends.failed.sum(), expected + 2 * math.sqrt(expected))
        seen, expected = (rows & ~ends.failed).sum(), rows.sum() * (~ends.failed).mean()
        if seen <= SLIPS * expected and expected > EVIDENCE and many:
            yield Finding(f"rows where it is {name} have next to nothing but events")
    if not feature.levels and (known := np.sort(x[~np.isnan(x)])).size:
        low, high = known[known.size // 4], known[-1 - known.size // 4]
        groups = groups | {f"at most {low:g}": x <= low, f"at least {high:g}": x >= high}
    member = np.array([*groups.values()], float)
    (events, due), (dropouts, due_out) = member @ ends.events, member @ ends.dropouts
    spared = (events <= SLIPS * due) & (dropouts <= SLIPS * due_out) & (due > EVIDENCE)
    # A contract may put off every event, but it cannot stop dropouts or fill in a blank.
    spared &= (due_out > EVIDENCE / 2) | np.isin([*groups], ["filled", "not blank"])[:, None]
    for name, rows, stretch in zip(groups, member, spared, strict=True):
        if stretch.any() and rows.mean() > MATERIAL:
            yield Finding(f"rows where it is {name} never end by time {ends.times[stretch][-1]:g}")


def _follows_time(feature: Feature, x: Array, ends: Ends) -> Iterator[Finding]:
    """Whether the values put the rows in order of time."""
    if len(feature.levels) > x.size / 10:  # levels with so few rows each could fit any times
        return
    if feature.levels:
        level = x.astype(int)  # levels have no order, so each stands for its mean time
        x = (np.bincount(level, ends.lived) / np.bincount(level).clip(1))[level]
    clocks = [ends.lived] if ends.outcome.entry is None else [ends.lived, ends.outcome.time]
    if any(_is_copy(x, time, ends.outcome.status == EVENT) for time in clocks):
        yield Finding("a copy of the time", certain=True)
    known = ~np.isnan(x) & ((x != 0) | (feature.kind == "boolean"))  # a total of nothing stays 0
    sides = [side & known for side in ends.sides]
    if min((rows.sum() for rows in sides), default=0) < FEWEST_ROWS:
        return
    rho = np.array([rank_correlation(x[rows], ends.lived[rows]) for rows in sides])
    error = 1 / np.sqrt([rows.sum() for rows in sides])  # on the scale of Fisher's z
    least = np.tanh(np.arctanh(0.9999 * rho * np.sign(rho[0])) - 2 * error).min()
    # An early enrolment leaves room for later events too, but does not halve the hazard.
    longer = known & (rho[0] * (x - x[known].mean()) > 0)
    seen, expected = ends.events[:, longer, ends.times.size // 3].sum(1)
    if least > CORRELATION[len(sides) == 1] and seen < expected / 2:
        yield Finding(f"it follows the time, with a rank correlation of {min(rho, key=abs):.2f}")


def _is_copy(x: Array, time: Array, event: Array) -> bool:
    """Whether it puts the events in their places in time, among all rows, and has many values.

    A term may place every censored row, and the few loads of a stress test every event.
    """
    rows = np.flatnonzero(~np.isnan(x))
    if rows.size < FEWEST_ROWS or np.unique(x).size < np.clip(np.unique(time).size, 3, FEW_VALUES):
        return False
    events, rows = (own[:: 1 + own.size // 200] for own in (rows[event[rows]], rows))
    order = np.sign(x[events, None] - x[rows]) * np.sign(time[events, None] - time[rows])
    return bool(abs(order.sum()) > (1 - SLIPS / 2) * abs(order).sum() > FEWEST_ROWS**2 / 2)


def _other_time(x: Array, outcome: Outcome) -> tuple[str, Array] | None:
    """If it is the time of something else: the evidence, and the rows where the two times meet."""
    time, known = outcome.time, x > 0
    if known.sum() < FEWEST_ROWS or np.unique(x[x < 0]).size > 1:  # -1 may stand for "never"
        return None
    # In other units, a time that often equals ours has the highest or the lowest ratio to it.
    ratios = np.sort((x / time)[known & (time >= np.median(time[known]))])
    unrelated, whole = np.roll(time, x.size // 3), not (x > np.floor(x)).any()
    for unit in (1.0, ratios[ratios.size // 10], ratios[-1 - ratios.size // 10]):
        # Converted times are rounded: to three digits, say, or to a whole longer unit.
        rounding = 0.005 * x * (unit != 1) + (whole and unit < 0.5)
        equal, by_chance = (abs(x - unit * own) <= rounding for own in (time, unrelated))
        if equal.sum() > max(MATERIAL * known.sum(), 3 * by_chance.sum()):
            # A loan's term has few values, and the total of a few prices has few ratios.
            fewest = min(np.unique(own).size for own in (x[equal], (ratios / unit).round(2)))
            if fewest > min(FEW_VALUES, 0.75 * np.unique(time).size):
                return f"it equals the time in {equal.mean():.0%} of rows", equal
    # Or it is capped by our time, or by the multiple of it that all but a few rows keep under.
    step = np.diff(np.unique(x[x >= 0])).min(initial=np.inf)  # to which it may be rounded
    cap = np.sort(((x - step) / time)[known])[-2 - int(SLIPS / 2 * known.sum())]
    converted = cap > 0 and np.unique((ratios / cap).round(2)).size > FEW_VALUES
    # With no censoring, a strong score of a few grades looks just the same.
    converted &= CENSORED in outcome.status or np.unique(x).size > FEW_VALUES
    ours, other = [(1.0, 0.0, CAPPED)], [(cap, step, CONVERTED)] if converted else []
    for unit, rounding, evidence in other + ours if cap < 0.5 else ours + other:
        own = (x - rounding) / unit
        # By chance, each value would pass the time of this share of the rows.
        expected = np.searchsorted(np.sort(time), own[known]).sum() / time.size
        after = (own > time).sum()
        rare = after <= min(1 + SLIPS * known.sum(), MATERIAL * expected)
        # Each slip takes about 4 from a Poisson count's evidence.
        if rare and expected - 4 * after > EVIDENCE and outcome.entry is None:
            return evidence, x > 0.9 * unit * time  # it may have been rounded down
    return None


def _is_flag(x: Array, happened: Array, did_not: Array, exact: bool) -> bool:
    """Whether it has one value wherever something did not happen, and often another else.

    If those rows are not known `exact`ly, it must be a yes or no that marks all that did happen.
    """
    if min(happened.sum(), did_not.sum()) < FEWEST_ROWS:
        return False
    kinds, counts = np.unique(x[did_not], return_counts=True)
    at_rest, marked = 1 - counts.max() / counts.sum(), x != kinds[counts.argmax()]
    share, gap = marked[happened | did_not].mean(), marked[happened].mean() - at_rest
    error = math.sqrt(share * (1 - share) * (1 / happened.sum() + 1 / did_not.sum()))
    marks_all = marked[happened].mean() > 1 - MATERIAL and np.unique(x).size == 2
    # The gap must be well beyond slips and chance.
    return bool(gap > 4 * max(error, MATERIAL / 2) and (marks_all or (exact and gap > 4 * at_rest)))


def _pairs(numbers: dict[str, Array], start: Array, ends: Ends) -> Iterator[tuple[str, Finding]]:
    """Of two columns whose ratio or difference is the time, the one that was recorded later."""
    if not ends.sides:
        return
    names, x = [*map(quoted, numbers), "the start"], np.array([*numbers.values(), start])
    needed, used = PAIR_FIT[len(ends.sides) == 1], set[int]()
    scales = (np.log(x), np.log(ends.lived), True), (x, ends.lived, False)
    for z, target, logged in scales:
        r, between = _correlations(z, target[None]), _correlations(z, z)
        fit = np.triu((r**2 + r.T**2 - 2 * r * r.T * between) / (1 - between**2).clip(1e-9), 1)
        # `fit` is roughly each pair's R². Only the best 20 that beat both their parts are tried.
        fit *= fit > np.maximum(r**2, r.T**2) + 0.01
        for place in np.argsort(-fit, axis=None)[: min((fit > 0.3).sum(), 20)]:
            pair = list(divmod(int(place), len(z)))
            fits = [_regress(z[pair][:, rows], target[rows]) for rows in ends.sides]
            share, slopes = min(fits, key=lambda own: own[0])
            # The total of a rate follows the time. The end of a span has the time added to it.
            later = pair[int(np.argmax(abs(r[pair, 0]) if logged else slopes))]
            later = min(pair) if later == len(numbers) else later
            if share >= needed and not used & set(pair):
                used.add(later)
                evidence = f"with {names[sum(pair) - later]} it gives the time (R² {share:.2f})"
                yield list(numbers)[later], Finding(evidence)


def _regress(x: Array, target: Array) -> tuple[float, Array]:
    """The R² and slopes of a least-squares fit to the rows with no value missing."""
    rows = np.isfinite(x).all(0)
    if rows.sum() < FEWEST_ROWS or not np.ptp(target[rows]):
        return 0.0, np.zeros(len(x))
    x, target = x[:, rows].T - x[:, rows].mean(1), target[rows] - target[rows].mean()
    slopes = np.linalg.lstsq(x, target)[0]
    return 1 - float(np.square(target - x @ slopes).sum() / np.square(target).sum()), slopes


def rank_correlation(one: Array, other: Array) -> float:
    """Spearman's, of values with none missing."""
    ranks = []
    for values in (one, other):
        _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((np.cumsum(ties) - (ties + values.size) / 2)[which])
    return float(ranks[0] @ ranks[1] / max(math.prod(map(np.linalg.norm, ranks)), 1e-9))


def _correlations(one: Array, other: Array) -> Array:
    """Between the rows of two matrices. A missing value counts as its row's mean."""

    def standardised(x: Array) -> Array:
        known = np.isfinite(x)
        x = np.where(known, x, 0)
        x /= abs(x).max(1, keepdims=True, initial=1e-300)  # so that no square overflows
        x = (x - x.sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(1)) * known
        return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)

    return standardised(one) @ standardised(other).T
