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
    News,
    Rival,
    moments_of,
    origin_of,
)
from survforest_cli.methods.clocks.seasons import PHASES, fit_seasons
from survforest_cli.methods.clocks.tenure import Tenure, fit_tenure
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import BLOCK_ROWS
from survforest_cli.methods.poisson import LARGEST_LOG, LEAST_HAZARD, Prior, fit_multiplier
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.landmarks import DATE, SO_FAR, Landmarking
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

# Every period ahead sees every failure, from another landmark. In all, one counts so many times.
REPEATS = 2.5
NEAR = 0.1  # of a typical lifetime; the trees heed later periods less, since news fades by then
SETTLING = 1 / 8  # of a typical lifetime: how long a subject is new
NEW_ROWS = 30_000  # on which the start is calibrated
FEW_FAILURES = 600  # with so many, the trees and the method start from equal weights
# In failures' worth of belief: that the slopes on the trees and the method are as they start, and
# stay so with the time ahead; that a period's shift is that of the one before; that the start needs
# no shift of its own
FIRMNESS, STEADYING, NEW_FIRMNESS = (100, 100, 30, 30), 20.0, 5.0
FIRMER = 9  # times more of that belief in the slopes, where failures are few


class EncodedRows(NamedTuple):
    """Encoded rows to learn from."""

    inputs: Inputs
    outcome: Outcome

    def take(self, rows: Array | slice) -> "EncodedRows":
        return EncodedRows(self.inputs.take(rows), self.outcome.take(rows))


class Course(NamedTuple):
    """What the clocks are learned from."""

    lifetimes: EncodedRows  # on their own clock
    moments: EncodedRows  # weighted, and followed from there
    encoding: Encoding
    grid: TimeGrid  # of the time ahead
    plan: Landmarking
    unit: float  # of time, in days; 0 with no dates


def fit_clocks(course: Course, method: Fitted | None, seed: int, workers: Workers) -> Clocks:
    """`method` is the chosen method's fit at the landmarks."""
    changing = _changing_columns(course)
    # Trees must not split on the date, or what happened once would be taken to last.
    names = np.array([feature.name for feature in course.encoding.features])
    usable = (course.encoding.kind != BYTE) & (names[course.encoding.bins.source] != DATE)
    changing |= names[course.encoding.bins.source] == SO_FAR
    base = _fit_base(course, np.flatnonzero(usable & ~changing), seed, workers)
    news = _fit_news(course, base, method, np.flatnonzero(usable & changing), seed, workers)
    method = method if news.weights[:, 2].any() else None
    return Clocks(base, news, method)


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
    tenure = fit_tenure(outcome, origin, causes, course.plan.step, course.unit)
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
    grid, lifetimes, finest = course.grid, course.lifetimes.outcome, course.plan.finest
    ends = finest * 2 ** np.arange(np.log2(grid.follow_up / finest) - 1)
    knots = np.unique(np.r_[0, grid.steps_at(ends * (1 + 1e-9)), len(grid)])
    edges, periods = grid.edges[knots], knots.size - 1
    lifetime = float(f"{np.mean(lifetimes.time - lifetimes.start):.3g}")
    worth = np.minimum(NEAR * lifetime / edges[1:], 1)

    offsets = Offsets(base, method, course.encoding, edges, workers)
    exposures, rivals = offsets.of(course.moments)
    exposures = [_in_failures(own, periods) for own in exposures]
    counted = [_reweighted(own, REPEATS * worth / worth.sum()) for own in exposures]
    booster = boost_exposures(course.moments.inputs, columns, counted, periods, seed, workers)

    sums, fading = TreeSums(booster, periods), 1 - np.sqrt(worth)
    terms = np.stack([sums.logs(course.moments.inputs), rivals], 1, dtype="f4")
    blends = workers.each(
        lambda cause: _blend(exposures[cause], terms[cause], fading, bool(method)),
        range(grid.causes),
    )

    # People predict at the start far more often than at any other one moment, so it is calibrated.
    new = course.lifetimes.take(np.flatnonzero(lifetimes.start == 0)[:NEW_ROWS])
    shifts = np.zeros((grid.causes, 1, periods))
    if len(new.outcome):
        exposures, rivals = offsets.of(new)
        terms = np.stack([np.ones_like(rivals), sums.logs(new.inputs), rivals], 1)
        for cause, blend in enumerate(blends):
            exposure = _multiplied(exposures[cause], (blend[:, None] * terms[cause]).sum(0))
            prior = Prior(NEW_FIRMNESS * np.eye(periods))
            shifts[cause] = fit_multiplier(exposure, terms[cause, :0], prior, decimals=2).shifts
    return News(knots, booster, np.hstack([blends, shifts]), SETTLING * lifetime)


class Offsets:
    """What the base and the method say of rows to learn from, in the periods between `edges`."""

    def __init__(
        self, base: Base, method: Fitted | None, encoding: Encoding, edges: Array, workers: Workers
    ) -> None:
        self.base, self.edges, self.workers = BaseReader(base, encoding), edges, workers
        self.rival = method and Rival(method, edges, workers)

    def of(self, rows: EncodedRows) -> tuple[list[Exposure], Array]:
        """By cause: the exposure to the base, and the method's (rows, periods) of differences."""
        rows = rows._replace(outcome=rows.outcome.until(self.edges[-1]))
        blocks = [rows.take(block) for block in slices(len(rows.outcome), BLOCK_ROWS)]
        hazards, rivals = map(np.hstack, zip(*self.workers.each(self._read, blocks), strict=True))
        period = (np.searchsorted(self.edges, rows.outcome.time * (1 - 1e-9)) - 1).clip(0)
        exposures = [
            _exposure(own[:, :-1], own[:, -1], period, rows.outcome, cause)
            for cause, own in enumerate(hazards)
        ]
        return exposures, rivals

    def _read(self, rows: EncodedRows) -> tuple[Array, Array]:
        """The hazards are those lived through in each period, and then that of the last step."""
        (inputs, outcome), base = rows, self.base
        subjects = base.subjects(inputs)
        before = (outcome.time - base.tenure.tick * (outcome.status != CENSORED)).clip(0)
        ahead = np.c_[np.minimum(self.edges, before[:, None]), outcome.time]
        steady, due = map(np.diff, base.cumulative(subjects, ahead))
        hazards = (steady * base.season(subjects, ahead) + due).clip(0)
        whole = np.diff(base.cumulative(subjects, self.edges)[0])
        rival = self.rival.logs(inputs, whole) if self.rival else 0 * whole
        return hazards.astype("f4"), rival.astype("f4")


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


def _multiplied(exposure: Exposure, logs: Array) -> Exposure:
    factor = np.exp(logs.clip(max=LARGEST_LOG))
    fatal = exposure.fatal * factor[np.arange(len(factor)), exposure.period]
    return exposure._replace(survived=exposure.survived[:, : logs.shape[1]] * factor, fatal=fatal)


def _blend(exposure: Exposure, terms: Array, fading: Array, has_method: bool) -> Array:
    """One cause's shifts, and slopes on its trees and the method, which change with `fading`.

    That rises from 0 toward 1 with the time ahead. A few failures could not tell which of the two
    is better, and on so few it is the method, so the slopes start from there.
    """
    periods, centres = fading.size, terms.mean(1, keepdims=True)
    exposure = _reweighted(exposure, np.full(periods, REPEATS / periods))
    few = 1 / (1 + (exposure.events.sum() / REPEATS / FEW_FAILURES) ** 2)
    trust, firmness = has_method * few, np.multiply(FIRMNESS, 1 + FIRMER * few)
    start, terms = np.array([1 - trust, trust], "f4"), terms - centres
    exposure = _multiplied(exposure, np.einsum("t,trp->rp", start, terms))
    steps, free = np.diff(np.eye(periods), axis=0), np.full(periods, -np.inf)
    penalty = np.diag(np.r_[np.full(periods, 0.01), firmness])
    penalty[:periods, :periods] += STEADYING * steps.T @ steps
    prior = Prior(penalty, lowest=np.r_[free, -start, -np.inf, -np.inf])
    terms = np.concatenate([terms, terms * fading.astype("f4")])
    shift, slopes, _ = fit_multiplier(exposure, terms, prior, decimals=2)
    slopes = (start + slopes[:2])[:, None] + np.outer(slopes[2:], fading)
    return np.vstack([shift - (centres[:, 0] * slopes).sum(0), slopes]).round(3)
