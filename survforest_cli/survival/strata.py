"""Sort rows into strata that have a like chance of being observed.

Censoring weights let those who are followed stand in for those who are not, so the two must be
alike. Where the features tell who is censored, or who enters late, each row needs its own chance of
being observed (Gerds and Schumacher 2006). A Cox regression, fitted out of fold, scores that
chance. Rows with like scores then share a Kaplan-Meier curve, which may have any shape: a new plan
whose follow-up stops short is nothing like a proportional hazard.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.partial_likelihood import CoxRiskSets, fit_cox, hazard_ratio

FITTED_ROWS = 10_000  # at most; a dependence that matters shows in so many
MOST_COLUMNS, MOST_LEVELS, MOST_TERMS = 32, 32, 10  # which bound the time
FALSE_ALARMS = 0.05  # at most this share of tables with independent censoring get strata
FOLDS = 5
ROUGH_GAIN = 0.1  # in chi-square; stopping here keeps a slope moderate if a group stands apart
CUTS = np.array([0.02, *np.arange(1, 10) / 10, 0.98])  # quantiles, at which a hazard may jump
MOST_STRATA = 12  # these leave about 2% of a normal score's variance unaccounted for
INNER_STRATA = 3  # strata of censoring that each stratum of entry may have in any case
FEWEST_ROWS = 40  # in a stratum, for its own curve
DISTINCT = 4.0  # the chi-square at which two strata are worth telling apart
SLIGHT = 0.12  # a spread of log hazard ratios that hardly matters; rounding the times can give it
NEGLIGIBLE = 0.01  # a share of a score's variance; a forest uses every feature a little


class Covariate(NamedTuple):
    """Something that was known of each row at its start: a feature, or a model's score."""

    name: str
    values: Array
    levels: Sequence[str] = ()  # if it is a category; the commonest come first


class Strata(NamedTuple):
    """Each row's stratum, and what decided it."""

    stratum: Array
    columns: list[Covariate]  # empty if all rows are alike


class _Term(NamedTuple):
    column: Covariate
    shape: Callable[[Array], Array]

    def at(self, rows: Array | slice) -> Array:
        return self.shape(self.column.values[rows])


def find_strata(
    outcome: Outcome, scores: Sequence[Covariate], features: Sequence[Covariate]
) -> Strata:
    """By the chance of entering late, and within those by the chance of being censored.

    The `scores` are those of the models that are to be judged.
    """
    columns, alike = [*scores, *features], Strata(np.zeros(len(outcome), int), [])
    sample, fold, own = _sample(outcome, columns[0].values)
    if sample.size < 2 * FEWEST_ROWS:
        return alike
    stratum, used = alike.stratum, dict[str, Covariate]()
    for ends in (_entries(own), _censorings(own)):
        if terms := _choose_terms(ends, columns, sample):
            log_ratio = _out_of_fold(ends, terms, sample, fold)
            if log_ratio.std() < SLIGHT:
                continue
            count, inner = stratum.max() + 1, np.zeros_like(stratum)
            most = max(MOST_STRATA // count, INNER_STRATA)
            for rows in (stratum == number for number in range(count)):
                inner[rows] = _cut(log_ratio[rows], ends.status.mean(), most)
            stratum = np.unique(stratum * MOST_STRATA + inner, return_inverse=True)[1]
            used |= {term.column.name: term.column for term in terms}
    if stratum.any() and _differ(own, stratum[sample], [s.values[sample] for s in scores]):
        return Strata(stratum, list(used.values()))
    return alike


def _sample(outcome: Outcome, tie_break: Array) -> tuple[Array, Array, Outcome]:
    """The rows to fit, every row's fold, and the outcome of the former.

    Subjects are dealt out in order of time, which is fair and the same for any order of the file.
    """
    order = np.lexsort((tie_break, outcome.status, outcome.time))
    first = np.full(outcome.subject.max() + 1, len(outcome))
    np.minimum.at(first, outcome.subject[order], np.arange(len(outcome)))
    turn = np.unique(first, return_inverse=True)[1][outcome.subject]
    number, skipped = np.divmod(turn, math.ceil(len(outcome) / FITTED_ROWS))
    sample = order[((skipped == 0) & (outcome.weight > 0))[order]]
    return sample, number % FOLDS, outcome.take(sample)


def _differ(outcome: Outcome, stratum: Array, scores: Sequence[Array]) -> bool:
    """Whether the strata differ in their events or scores. If not, they would only add noise."""
    sizes = np.bincount(stratum).clip(1)
    bar = 2 * sizes.size + 2  # a chi-square that chance passes about once in a hundred
    weights = CensoringWeights(outcome)
    for cause in np.unique(outcome.status[weights.failed]):
        sets = CoxRiskSets(weights, cause)
        expected = np.bincount(stratum, _expected(sets, np.zeros(len(outcome))))
        seen = np.bincount(stratum, sets.weight * (outcome.status == cause))
        if (np.square(seen - expected) / expected.clip(1)).sum() > bar:  # the log-rank test
            return True
    for rank in (np.unique(score, return_inverse=True)[1] for score in scores):
        between = (np.square(np.bincount(stratum, rank - rank.mean())) / sizes).sum()
        if between > (bar + NEGLIGIBLE * rank.size) * rank.var():
            return True
    return False


def _censorings(outcome: Outcome) -> Outcome:
    """With censoring as the event. It comes after any failure at its time."""
    weights = CensoringWeights(outcome)
    time = 2.0 * weights.step + ~weights.failed
    # That all who remain are censored at the very end says nothing of any of them.
    status = (outcome.status == CENSORED) & (weights.step < weights.times.size)
    entry = None if outcome.entry is None else 2.0 * weights.entry + 1
    return dataclasses.replace(outcome, time=time, status=status.astype(np.uint8), entry=entry)


def _entries(outcome: Outcome) -> Outcome:
    """With time run backward, so that entry is the event, for those who are at risk then."""
    status = (outcome.start > outcome.start.min()).astype(np.uint8)
    return dataclasses.replace(outcome, time=-outcome.start, status=status, entry=-outcome.time)


def _choose_terms(ends: Outcome, columns: Sequence[Covariate], sample: Array) -> list[_Term]:
    """Add the term with the best score test, for as long as chance cannot explain it."""
    if not ends.status.any():
        return []
    sets = CoxRiskSets(CensoringWeights(ends))
    expected = _expected(sets, np.zeros(len(ends)))
    residual = sets.weight * ends.status - expected
    terms = [t for own in _screened(columns, sample, residual) for t in _terms(own, sample)]
    x = np.array([term.at(sample) for term in terms], np.float32).reshape(-1, sample.size)
    x -= x.mean(1, keepdims=True)
    tests = max(len(terms), 1) * max(len(columns) / MOST_COLUMNS, 1)
    bar, chosen = 2 * np.log(tests / FALSE_ALARMS), list[int]()
    rest = x.copy()  # what the chosen terms do not account for
    while terms and len(chosen) < MOST_TERMS:
        chi_square = _score_tests(rest, residual, expected * sets.weight, ends.subject)
        chi_square[chosen] = 0
        if chi_square.max() < bar:
            break
        chosen.append(int(chi_square.argmax()))
        last = rest[chosen[-1]] / np.linalg.norm(rest[chosen[-1]])
        rest -= np.outer(rest @ last, last)
        own = x[chosen].astype(float)
        expected = _expected(sets, fit_cox(sets, own, tolerance=ROUGH_GAIN).slope @ own)
        residual = sets.weight * ends.status - expected
    return [terms[at] for at in chosen]


def _expected(sets: CoxRiskSets, log_ratio: Array) -> Array:
    """By row: the weight of events that a Cox model expects of it."""
    mass = sets.weight * hazard_ratio(log_ratio)
    return mass * sets.exposure(sets.mean_weight / sets.sums(mass).clip(1e-300))


def _score_tests(x: Array, residual: Array, variance: Array, subject: Array) -> Array:
    """By term. The variance is the model's or the one seen among subjects, whichever is larger."""
    parts = x * residual.astype(np.float32)
    score = parts.sum(1)
    if np.bincount(subject).max() > 1:
        order = np.argsort(subject)
        parts = np.add.reduceat(parts[:, order], np.unique(subject[order], True)[1], axis=1)
    seen, modelled = np.square(parts).sum(1), np.square(x) @ variance.astype(np.float32)
    return np.square(score) / np.maximum(seen, modelled).clip(1e-3)


def _screened(columns: Sequence[Covariate], sample: Array, residual: Array) -> Sequence[Covariate]:
    """Of a wide table, the first columns, and those that follow the residuals best."""
    if len(columns) <= MOST_COLUMNS:
        return columns
    x = np.array([column.values[sample] for column in columns], float)
    x = np.nan_to_num(x - np.nansum(x, 1, keepdims=True) / np.isfinite(x).sum(1)[:, None].clip(1))
    strength = np.zeros(len(columns))
    for shape in (x, abs(x)):
        strength = np.maximum(strength, abs(shape @ residual) / shape.std(1).clip(1e-300))
    strength[0] = np.inf
    return [columns[at] for at in np.sort(np.argsort(-strength)[:MOST_COLUMNS])]


def _terms(column: Covariate, sample: Array) -> list[_Term]:
    """Each common level; or a number's trend, its bend and its steps; and being missing."""
    values = column.values[sample].astype(float)
    known = np.sort(values[~np.isnan(values)])
    shapes: list[Callable[..., Array]] = [np.isnan] if known.size < values.size else []
    if column.levels:
        levels = np.argsort(-np.bincount(known.astype(int)), kind="stable")[:MOST_LEVELS]
        shapes += [lambda x, level=level: x == level for level in levels]
    elif known.size:
        knots = np.unique(known[(np.r_[0.001, CUTS, 0.999] * known.size).astype(int)])
        shapes += [lambda x, cut=cut: x > cut for cut in knots[:-1]]
        # The logit of the rank is nearly a normal score, and no outlier can sway it.
        ranks = (known.searchsorted(knots) + known.searchsorted(knots, "right")) / (2 * known.size)
        scores = np.log(ranks / (1 - ranks)) / 2

        def trend(x: Array) -> Array:
            return np.nan_to_num(np.interp(x, knots, scores))

        shapes += [trend, lambda x: abs(trend(x))] if knots.size > 2 else []
    return [_Term(column, shape) for shape in shapes]


def _out_of_fold(ends: Outcome, terms: list[_Term], sample: Array, fold: Array) -> Array:
    """Every row's log hazard ratio, by slopes that were fitted without its subject."""
    x = np.array([term.at(sample) for term in terms], float)
    centre = x.mean(1)
    x -= centre[:, None]
    slopes = np.zeros((FOLDS, len(terms)))
    for number in np.unique(fold):
        if (kept := fold[sample] != number).any():
            sets = CoxRiskSets(CensoringWeights(ends.take(kept)))
            slopes[number] = fit_cox(sets, x[:, kept], tolerance=ROUGH_GAIN).slope
    score = np.zeros(fold.size)
    for at, term in enumerate(terms):
        score += slopes[fold, at] * (term.at(slice(None)) - centre[at])
    return score


def _cut(score: Array, rate: float, most: int) -> Array:
    """Each row's stratum. Neighbours are merged, the most alike first, by Ward's criterion.

    A stratum's log hazard is known about as well as the `rate` of its rows that have the event.
    """
    fine = np.linspace(0, 1, 4 * MOST_STRATA + 1)
    cuts = np.unique(np.r_[np.quantile(score, fine), score.min() + fine * np.ptp(score)])
    cell = np.searchsorted(cuts, score)
    starts = np.flatnonzero(np.bincount(cell))
    counts, totals = np.bincount(cell), np.bincount(cell, score)
    while starts.size > 1:
        size, total = np.add.reduceat(counts, starts), np.add.reduceat(totals, starts)
        cost = rate * np.diff(total / size) ** 2 / (1 / size[:-1] + 1 / size[1:])
        if starts.size <= most and cost.min() > DISTINCT:
            small = np.minimum(size[:-1], size[1:]) < FEWEST_ROWS
            if not small.any():
                break
            cost[~small] = np.inf
        starts = np.delete(starts, cost.argmin() + 1)
    return np.searchsorted(starts, cell, "right") - 1
