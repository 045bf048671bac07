"""Fit the three clocks in turn, each with those before it as its offset."""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import BYTE, Encoding
from survforest_cli.kernels.boosting.multipliers import Exposure
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.methods.boosting.booster import TreeSums
from survforest_cli.methods.boosting.folds import boost_exposures
from survforest_cli.methods.clocks.fitted import (
    Base,
    BaseReader,
    Clocks,
    LevelReader,
    News,
    moments_of,
    origin_of,
)
from survforest_cli.methods.clocks.seasons import PHASES, fit_seasons
from survforest_cli.methods.clocks.tenure import Tenure, fit_tenure
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import BLOCK_ROWS
from survforest_cli.methods.poisson import LEAST_HAZARD, Prior, fit_multiplier
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.landmarks import DATE, SO_FAR, Landmarking
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

GROWTH = 2  # of the periods ahead, each over the one before
# Every period ahead sees every failure, from another landmark. In all, one counts so many times.
REPEATS = 2.5
NEAR = 0.1  # of a typical lifetime; later periods count less, since news has faded by then
# The blend's slopes on the method's level, the base's level and the trees, whose slope is counted
# from 1; and then how much each has changed by the far future.
BLEND = Prior(
    np.array([2.0, 5, 5, 5, 10, 5]), np.r_[0, -1, -1, -1, -1, -1], np.r_[2, 0, 1, 1, 1, 1]
)
STEADYING = 20.0  # failures' worth of belief that a period's shift is that of the one before


class Rows(NamedTuple):
    """Encoded rows to learn from."""

    inputs: Inputs
    outcome: Outcome

    def take(self, rows: Array) -> "Rows":
        return Rows(self.inputs.take(rows), self.outcome.take(rows))


class Course(NamedTuple):
    """What the clocks are learned from."""

    lifetimes: Rows  # on their own clock
    moments: Rows  # weighted, and followed from there
    encoding: Encoding
    grid: TimeGrid  # of the time ahead
    plan: Landmarking
    unit: float  # of time, in days; 0 with no dates


def fit_clocks(course: Course, method: Fitted | None, seed: int, workers: Workers) -> Fitted:
    """`method` is the chosen method's fit at the landmarks."""
    changing = _changing_columns(course)
    # Trees must not split on the date, or what happened once would be taken to last.
    names = np.array([feature.name for feature in course.encoding.features])
    usable = (course.encoding.kind != BYTE) & (names[course.encoding.bins.source] != DATE)
    changing |= names[course.encoding.bins.source] == SO_FAR
    base = _fit_base(course, np.flatnonzero(usable & ~changing), seed, workers)
    news = _fit_news(course, base, method, np.flatnonzero(usable & changing), seed, workers)
    method = method if news.weights[:, 1].any() else None
    return Fitted(course.encoding, course.grid, Clocks(base, news, method))


def _changing_columns(course: Course) -> Array:
    """Whether each column is of a feature that has two values in some subject."""
    (x, subject), encoding = course.moments.inputs, course.encoding
    _, first, which = np.unique(subject, return_index=True, return_inverse=True)
    differs = (x != x[first[which]]).any(0)[: encoding.columns]
    return np.isin(encoding.bins.source, encoding.bins.source[differs])


def _exposure(lived: Array, last: Array, period: Array, outcome: Outcome, cause: int) -> Exposure:
    """From (rows, periods) of the hazard before each row's last step, and the hazard in that."""
    fails = outcome.status == cause + 1
    survived = np.zeros((len(lived), padded(lived.shape[1])), "f4")
    survived[:, : lived.shape[1]] = lived
    # A row that ends by another cause lives through half of that step.
    survived[np.arange(len(lived)), period] += np.where(fails, 0, last / 2)
    survived *= outcome.weight[:, None]
    fatal, events = last.clip(LEAST_HAZARD).astype("f4"), (outcome.weight * fails).astype("f4")
    return Exposure(survived, fatal, period.astype("u2"), events)


def _fit_base(course: Course, columns: Array, seed: int, workers: Workers) -> Base:
    """The whole sample's clocks, each subject's ratio to them, and the seasons of what is left."""
    (inputs, outcome), causes = course.lifetimes, course.grid.causes
    origin = origin_of(*moments_of(course.encoding, inputs.x), course.unit)
    tenure = fit_tenure(outcome, origin, causes, course.plan.grain, course.unit)
    clock_of = tenure.clock_at(outcome.time, origin)
    before = np.maximum(outcome.time - tenure.tick * (outcome.status != CENSORED), outcome.start)
    times = (tenure.positions(time, origin) for time in (outcome.start, before, outcome.time))
    boosters, seasons = [], np.ones((causes, sum(PHASES)))
    for number, (clock, *positions) in enumerate(zip(tenure.clocks, *times, strict=True)):
        entered, lived, ended = map(clock.by_period, positions)
        own = dataclasses.replace(outcome, status=outcome.status * (clock_of == number))
        period = (np.searchsorted(clock.knots, positions[-1]) - 1).clip(0)
        parts = zip((lived - entered).clip(0), (ended - lived).sum(-1).clip(0), strict=True)
        exposures = [_exposure(*part, period, own, cause) for cause, part in enumerate(parts)]
        boosters.append(
            boost_exposures(inputs, columns, exposures, clock.knots.size, seed, workers)
        )
        if course.unit and not number:
            ratios = np.exp(TreeSums(boosters[0], clock.knots.size).logs(inputs))
            seasons = _fit_seasons(tenure, own, origin, ratios * (ended - entered))
    return Base(tenure, tuple(boosters), seasons)


def _fit_seasons(tenure: Tenure, outcome: Outcome, origin: Array, hazards: Array) -> Array:
    """Each lifetime's (causes, rows, periods) of steady hazard is spread over the period's days."""
    edges = np.clip(
        np.r_[tenure.clocks[0].knots, np.inf], *np.c_[outcome.start, outcome.time].T[..., None]
    )
    days = np.ceil(origin[:, None] + edges * tenure.unit - 1e-6).astype(int)
    first, size = days.min(), np.ptp(days) + 2
    days, factors = days - first, []
    for cause, hazard in enumerate(hazards, 1):
        daily = outcome.weight[:, None] * hazard / np.diff(days).clip(1)
        rises = np.diff(daily, prepend=0, append=0)
        expected = np.cumsum(np.bincount(1 + days.ravel(), rises.ravel(), size)).clip(0)
        observed = np.bincount(days[:, -1], outcome.weight * (outcome.status == cause), size)
        factors.append(fit_seasons(first, observed, expected))
    return np.array(factors)


def _fit_news(
    course: Course, base: Base, method: Fitted | None, columns: Array, seed: int, workers: Workers
) -> News:
    """Boost what the base leaves unexplained, and then blend the trees with the method."""
    (inputs, outcome), grid, plan = course.moments, course.grid, course.plan
    outcome = outcome.until(grid.edges[-1])
    ends = plan.finest * GROWTH ** np.arange(
        np.log(grid.follow_up / plan.finest) / np.log(GROWTH) - 1
    )
    knots = np.unique(np.r_[0, grid.steps_at(ends * (1 + 1e-9)), len(grid)])
    edges, periods = grid.edges[knots], knots.size - 1
    period = (np.searchsorted(edges, outcome.time * (1 - 1e-9)) - 1).clip(0)
    before = (outcome.time - base.tenure.tick * (outcome.status != CENSORED)).clip(0)
    reader = BaseReader(base, course.encoding)
    level_of = method and LevelReader(method, workers)

    def read(rows: slice) -> Array:
        """The base's hazard in each period and in the last step, and the two levels."""
        own = inputs.take(rows)
        subjects = reader.subjects(own)
        ahead = np.c_[np.minimum(edges, before[rows, None]), outcome.time[rows]]
        steady, due = map(np.diff, reader.cumulative(subjects, ahead))
        level = level_of(own) if level_of else 0 * subjects.level
        hazards = (steady * reader.season(subjects, ahead) + due).clip(0)
        return np.dstack([hazards, level, subjects.level]).astype("f4")

    found = np.hstack(workers.each(read, slices(len(outcome), BLOCK_ROWS)))
    lifetimes = course.lifetimes.outcome
    worth = np.minimum(NEAR * np.mean(lifetimes.time - lifetimes.start) / edges[1:], 1)
    exposures = [
        _in_failures(_exposure(own[:, :periods], own[:, periods], period, outcome, cause), periods)
        for cause, own in enumerate(found)
    ]
    counted = [_reweighted(own, REPEATS * worth / worth.sum()) for own in exposures]
    booster = boost_exposures(inputs, columns, counted, periods, seed, workers)
    boosts = TreeSums(booster, periods).logs(inputs).astype("f4")
    weights = workers.each(
        lambda cause: _blend(exposures[cause], found[cause], boosts[cause], 1 - np.sqrt(worth)),
        range(grid.causes),
    )
    return News(knots, booster, np.array(weights))


def _in_failures(exposure: Exposure, periods: int) -> Exposure:
    """With weights by which each failure counts once in each period, as evidence is judged."""
    rows = np.bincount(exposure.period, exposure.events > 0, periods)
    total = np.bincount(exposure.period, exposure.events, periods)
    # Wide periods see one failure from several landmarks. The narrowest sees each only once.
    failures = np.minimum(rows, rows[(rows > 0).argmax()])
    return _reweighted(exposure, failures / total.clip(1e-300))


def _reweighted(exposure: Exposure, by_period: Array) -> Exposure:
    scale = np.resize(by_period, exposure.survived.shape[1]).astype("f4")
    events = exposure.events * scale[exposure.period]
    return exposure._replace(survived=exposure.survived * scale, events=events)


def _blend(exposure: Exposure, found: Array, boosts: Array, fading: Array) -> Array:
    """One cause's weights for the news. `fading` rises from 0 toward 1 with the time ahead."""
    periods, factor = fading.size, np.exp(boosts)
    fatal = exposure.fatal * factor[np.arange(len(factor)), exposure.period]
    exposure = exposure._replace(survived=exposure.survived[:, :periods] * factor, fatal=fatal)
    exposure = _reweighted(exposure, np.full(periods, REPEATS / periods))
    method, base = found[:, -2, None], found[:, -1, None]
    terms = np.array(np.broadcast_arrays(method, base, boosts), "f4")
    terms = np.concatenate([terms, terms * fading.astype("f4")])
    # The shifts are believed to be alike from one period to the next.
    steps, free = np.diff(np.eye(periods), axis=0), np.full(periods, np.inf)
    penalty = np.diag(np.r_[np.full(periods, 0.01), BLEND.penalty])
    penalty[:periods, :periods] += STEADYING * steps.T @ steps
    prior = Prior(penalty, np.r_[-free, BLEND.lowest], np.r_[free, BLEND.highest])
    shift, slopes, _ = fit_multiplier(exposure, terms, prior, decimals=2)
    return np.vstack([shift, np.outer(slopes[3:], fading) + np.c_[slopes[:3] + np.r_[0, 0, 1]]])
