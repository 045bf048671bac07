"""How far a model's hazards may be wrong, as its own out-of-bag rows show.

A Poisson regression sets the events against the hazards that were predicted for them. It has a term
for each period of time and each band of each feature. Its estimates are the model's bias there, and
their covariance reflects the events behind each. Calendar months are tallied apart.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import Cohort, Inputs
from survforest_cli.features.values import Feature
from survforest_cli.kernels.boosting.multipliers import spent
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import Array, Float32, Int64, are_offsets, within
from survforest_cli.methods.clocks.fitted import Clocks
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.poisson import Periods, choose_knots
from survforest_cli.parallel import Workers
from survforest_cli.survival.calendar import Calendar
from survforest_cli.survival.landmarks import DATE, SO_FAR
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

MOST_ROWS = 15_000  # of subjects who fail, and again of the others; enough for an error of about 1%
MOST_BANDS, MOST_LEVELS = 250, 120  # the covariance grows with the square of the bands
QUANTILES, FEW_VALUES = (0.1, 0.35, 0.65, 0.9), 12  # between bands, unless each value can have one
YEARS, MONTH = 12, 30.44  # of the calendar that are tallied; in days
NEAR_DAYS = 60  # after a landmark; later periods are so long that they would blur the months


class Bands(NamedTuple):
    """One feature's values, cut into bands. The last is for missing values and unseen levels."""

    feature: int
    tops: list[float]  # the largest value in each band, but for the last two


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """The terms are the periods, and then the bands. Errors are shares of the hazard."""

    knots: Int64  # step 0, and the steps at which periods end
    bands: list[Bands]
    bias: Float32  # (causes, terms)
    covariance: Float32  # (causes, terms, terms)
    months: Float32 | None = None  # (causes, 2, years, 12): events observed, and expected
    seasonal: bool = False  # whether the model fitted a season of its own to those months

    @classmethod
    def of_life_table(cls, grid: TimeGrid) -> "Uncertainty":
        """All that can be said for a model of an older format: the events in each period."""
        knots = choose_knots(grid)
        events = np.add.reduceat(grid.failures, knots[:-1], axis=1)
        return cls(knots, [], 0 * events, np.eye(knots.size - 1) / events[:, None].clip(1))

    def period_shares(self, grid: TimeGrid, cause: int, start: Array, end: Array) -> Array:
        """(periods, rows): how each row's hazard between two times is divided among the periods."""
        hazard = np.r_[0, np.cumsum(grid.step_hazards[cause])]

        def passed(times: Array) -> Array:
            # The last period goes on for ever, and no stretch of time is quite without hazard.
            extra = (times - grid.times[-1]).clip(0) + 1e-6 * times
            return np.interp(times, grid.edges, hazard) + extra * grid.shape[-1] / grid.follow_up

        bounds = passed(np.r_[grid.edges[self.knots[:-1]], np.inf])[:, None]
        overlap = np.diff(bounds.clip(passed(start), passed(end)), axis=0)
        return overlap / overlap.sum(0).clip(1e-300)

    def calendar_error(self, cause: int, day: float, days: float) -> tuple[float, float]:
        """The bias and variance that all rows share, over so many `days` after a day.

        A month's excess counts as a season so far as other years foretell it. If the day is not
        known, and so is infinite, the season is part of the variance.
        """
        if self.months is None:
            return 0.0, 0.0
        (observed, expected), bias, least = self.months[cause].astype(float), 0.0, 0.0
        expected *= observed.sum() / max(expected.sum(), 1e-9)
        excess = observed - expected
        if np.isfinite(day):
            total = expected.sum(0) + 1
            foretold = (excess.sum(0) - excess) / (total - expected)
            trust = np.sum(foretold * excess) / (np.sum(foretold**2 * expected) + 1)
            # A model's own season has seen every year, so only the other years can judge it fairly.
            trust = np.clip(trust, float(self.seasonal), 1)
            ahead = _months(day + 1 + np.arange(np.clip(days, 1, 366 * YEARS))) % 12
            weight = np.bincount(ahead, minlength=12) / ahead.size
            bias = trust * weight @ (excess.sum(0) / total)
            least = trust**2 * max(weight**2 @ (1 / total) - 1 / total.sum(), 0)
            excess -= trust * foretold * expected

        def variance(months: int) -> float:
            """Between runs of so many months, beyond chance."""
            off, size = (np.convolve(own.ravel(), np.ones(months)) for own in (excess, expected))
            # The overall level was fitted to these runs, which hides a part of their variance.
            share = (size / max(expected.sum(), 1e-9)).clip(max=0.5)
            beyond = np.sum(off**2 * (1 + share) / (1 - share) - size * (1 + share))
            return float(max(beyond, 0) / (size @ size + 1))

        # Long runs are few, and may by luck agree better than single months allow.
        months = int(np.clip(round(days / MONTH), 1, max((expected > 0).sum() // 3, 1)))
        return bias, max(variance(months), variance(1) / months, least)

    def check(self, features: int, grid: TimeGrid) -> None:
        """Raise ValueError if any size or index is wrong."""
        terms = self.knots.size - 1 + sum(len(own.tops) + 2 for own in self.bands)
        require(are_offsets(self.knots, 1) and within(self.knots, 0, len(grid)), "periods")
        require(all(own.feature in range(features) for own in self.bands), "bands")
        require(self.covariance.shape == (*self.bias.shape, terms), "covariance")
        require(self.bias.shape == (grid.causes, terms), "bias")
        require(self.months is None or self.months.shape == (grid.causes, 2, YEARS, 12), "months")


def band_of(bands: list[Bands], values: Array) -> Array:
    """(bands, rows): each row's band in each feature, numbered across all of them."""
    places, first = np.empty((len(bands), values.shape[1]), int), 0
    for place, (feature, tops) in zip(places, bands, strict=True):
        place[:] = first + np.searchsorted([*tops, np.inf], values[feature])
        first += len(tops) + 2
    return places


def measure_uncertainty(
    fitted: Fitted, cohort: Cohort, inputs: Inputs, calendar: Calendar | None, workers: Workers
) -> Uncertainty:
    """`inputs` are the cohort's rows, out of bag. The `calendar` says when their clocks began."""
    grid, (rows, outcome) = fitted.grid, _case_cohort(cohort)
    periods, features = Periods(grid, choose_knots(grid)), fitted.encoding.features
    sample = grid.sample(inputs.x[rows], grid.place(outcome))
    hazards = np.diff(fitted.hazards(inputs.take(rows), periods.knots, workers).cumulative)
    values = cohort.values[:, rows]
    bands = _choose_bands(features, values)
    member = np.zeros((rows.size, sum(len(own.tops) + 2 for own in bands)))
    member[np.arange(rows.size), band_of(bands, values)] = 1
    found, months = [], []
    for cause, own in enumerate(hazards):
        exposure = periods.exposure(sample, cause, np.nan_to_num(own) / periods.hazard[cause])
        expected = exposure.survived[:, : periods.count].astype(float)
        observed, last = np.zeros_like(expected), (np.arange(rows.size), exposure.period)
        observed[last] = exposure.events * ~np.isnan(own[:, 0])  # a row in every bag is left out
        expected[last] += observed[last] * spent(exposure.fatal)
        found.append(_regression(observed, expected, member, outcome.subject))
        if calendar:
            edges = np.r_[grid.edges[periods.knots[:-1]], grid.follow_up]
            near = edges[:-1] * calendar.unit < NEAR_DAYS
            near |= SO_FAR not in (own.name for own in features)
            tallied = observed * near, expected * near
            months.append(_by_month(*tallied, edges, outcome, calendar.take(rows)))
    # Rounding hides the last bits, which the number of threads in a matrix product can change.
    bias, covariance = ((np.round(own, 8) + 0.0).astype("f4") for own in zip(*found, strict=True))
    seasonal = isinstance(fitted.learner, Clocks) and bool(
        np.ptp(fitted.learner.base.seasons[:, :12])
    )
    by_month = np.array(months, "f4") if calendar else None
    return Uncertainty(periods.knots, bands, bias, covariance, by_month, seasonal)


def _case_cohort(cohort: Cohort) -> tuple[Array, Outcome]:
    """Some whole subjects, weighted to stand for all. Those who fail are sampled apart."""
    rows, subject = cohort.by_content
    outcome = dataclasses.replace(cohort.outcome, subject=subject).take(rows)
    fails = (np.bincount(outcome.subject, outcome.status) > 0).astype(int)[outcome.subject]
    chance = (MOST_ROWS / np.bincount(fails)[fails]).clip(max=1)
    kept = mix(outcome.subject.astype(np.uint64)) / 2.0**64 < chance
    weight = outcome.weight / outcome.weight.mean() / chance
    return rows[kept], dataclasses.replace(outcome, weight=weight).take(kept)


def _choose_bands(features: tuple[Feature, ...], values: Array) -> list[Bands]:
    """As many features as have room. Categories come first, since totals are grouped by them."""
    bands, room = [], MOST_BANDS
    for at in np.argsort([not own.levels for own in features], kind="stable")[:room].tolist():
        present = values[at][~np.isnan(values[at])]
        tops = np.unique(present)[:-1]
        if features[at].levels:
            tops = np.arange(min(len(features[at].levels) - 1.0, MOST_LEVELS))
        elif tops.size >= FEW_VALUES:
            tops = np.unique(np.quantile(present, QUANTILES, method="lower"))
        if tops.size + 2 <= room and features[at].name != DATE:
            bands.append(Bands(at, tops.tolist()))
            room -= tops.size + 2
    return bands


def _regression(
    observed: Array, expected: Array, member: Array, subject: Array
) -> tuple[Array, Array]:
    """One Newton step from no bias, and its sandwich covariance, under a prior variance of 1.

    The events are (rows, periods), and `member` is (rows, bands) of 1 or 0.
    """
    crossed, rooted = expected.T @ member, member * np.sqrt(expected.sum(1, keepdims=True))
    information = np.block([[np.diag(expected.sum(0)), crossed], [crossed.T, rooted.T @ rooted]])
    residuals, order = observed - expected, np.argsort(subject, kind="stable")
    scores = np.hstack([residuals, member * residuals.sum(1, keepdims=True)])
    firsts = np.unique(subject[order], return_index=True)[1]
    if firsts.size < subject.size:  # a subject's rows err together
        scores = np.add.reduceat(scores[order], firsts)
    spread = scores.T @ scores
    # Where there happened to be no event, the residuals alone would claim too much certainty.
    spread = spread + np.diag(1.0 + (np.diag(information) - np.diag(spread)).clip(0))
    inverse = np.linalg.inv(information + np.eye(len(information)))
    return inverse @ scores.sum(0, float), inverse @ spread @ inverse


def _by_month(
    observed: Array, expected: Array, edges: Array, outcome: Outcome, calendar: Calendar
) -> Array:
    """(2, YEARS, 12). What is expected of a row in a period is spread evenly over its days."""
    times = edges[:, None].clip(outcome.start, outcome.time)
    days = np.floor(calendar.days(times)).astype(int)
    times[-1], first = outcome.time, days.min() - 1
    opening, closing = np.minimum(days[:-1], days[1:] - 1) - first, days[1:] - first
    rate, size = (expected.T / (closing - opening)).ravel(), closing.max() + 2
    change = np.bincount(opening.ravel() + 1, rate, size) - np.bincount(
        closing.ravel() + 1, rate, size
    )
    events = observed.sum(1)
    daily = np.bincount(closing[-1], events, size), np.cumsum(change).round(9).clip(0)
    month = _months(first + np.arange(size))
    month -= 12 * (month[-1] // 12 + 1 - YEARS)
    tally = [np.bincount(month[month >= 0], own[month >= 0], 12 * YEARS) for own in daily]
    # In these units a count is its own variance, under weights and with several rows for a subject.
    unit = (np.bincount(outcome.subject, events)[outcome.subject] @ events + 1) / (events.sum() + 1)
    return np.reshape(tally, (2, YEARS, 12)) / unit


def _months(days: Array) -> Array:
    """From day numbers to months since January 1970."""
    return days.astype(int).astype("M8[D]").astype("M8[M]").astype(int)
