"""A hazard on three clocks. For a subject at tenure s on the date d, the hazard u later is

    (steady(s + u) * season(d + u) + due days(s + u)) * news(u).

The first part rests on what never changes in the subject. The news is what its past says now,
which fades as u grows. It comes from boosted trees and from the chosen method, each weighed by how
well it did on subjects that it had not seen.
"""

import calendar
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import Array, Float64, Int64, are_offsets, within
from survforest_cli.methods.boosting.booster import Booster, TreeSums
from survforest_cli.methods.clocks.seasons import PHASES, Seasons
from survforest_cli.methods.clocks.tenure import Tenure
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import BLOCK_ROWS, Predictor
from survforest_cli.methods.poisson import LARGEST_LOG
from survforest_cli.parallel import Workers
from survforest_cli.survival.hazards import Hazards, running_sums
from survforest_cli.survival.landmarks import DATE, SO_FAR, YEAR
from survforest_cli.survival.time_grid import TimeGrid

METHOD_SHARES = 0.2, 0.95  # of the failures: the method's first period has, and its last ends at
RATIO_RANGE = 0.02, 50.0  # of the method's hazard to the sample's; a forest's can be 0
TINY = 1e-12


class Base(NamedTuple):
    """The hazard by tenure and season, for what never changes in a subject."""

    tenure: Tenure
    boosters: tuple[Booster, ...]  # by clock: a subject's log ratio to the whole sample
    seasons: Float64  # (causes, phases)

    def remarks(self) -> Iterator[str]:
        """What the summary says of the due days and the seasons."""
        for first, every, months in self.tenure.cycles:
            when = f"at time {first:g}" + (f", and again after every {every:g}" if every else "")
            yield f"Events fall due {f'every {months} calendar months' if months else when}."
        by_month = self.seasons[0, : PHASES[0]]
        if np.ptp(by_month):
            low, high = (calendar.month_name[1 + at] for at in by_month.argsort()[[0, -1]])
            ratio = by_month.max() / by_month.min()
            yield f"The hazard is {ratio:.1f} times as high in {high} as in {low}."


class News(NamedTuple):
    """The log multiplier of the base, in each period of the time ahead."""

    knots: Int64  # step 0, and the steps at which periods end
    booster: Booster
    # (causes, 4, periods): a shift, and the slopes on the trees, the method and a row's newness
    weights: Float64
    settling: float  # the time so far over which newness fades


@dataclasses.dataclass(frozen=True)
class Clocks:
    """The learner of a model whose rows are landmarks."""

    kind: ClassVar = "clocks"

    base: Base
    news: News
    method: Fitted | None  # fitted at the landmarks, and read only for each row's level

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return codes

    def predictor(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, workers: Workers
    ) -> Predictor:
        return _Predictor(self, encoding, grid, steps, workers)

    def risks_by_tree(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, inputs: Inputs
    ) -> Array | None:
        return None

    def describe(self, encoding: Encoding, causes: Sequence[str]) -> dict[str, Any]:
        months, weekdays = np.split(self.base.seasons[0], np.cumsum(PHASES)[:-1])
        clocks = {
            "due_days": [cycle._asdict() for cycle in self.base.tenure.cycles],
            "month_factors": months.tolist(),
            "weekday_factors": np.roll(weekdays, 3).tolist(),  # from Monday; day 0 was a Thursday
        }
        return (self.method.describe(causes) if self.method else {}) | {"clocks": clocks}

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        (tenure, boosters, seasons), (knots, booster, weights, settling) = self.base, self.news
        require(len(tenure.clocks) == len(boosters) == 1 + len(tenure.cycles), "clocks")
        require(all(own.every is None or own.every > 0 for own in tenure.cycles), "due days")
        for clock, own in zip(tenure.clocks, boosters, strict=True):
            require(clock.cumulative.shape == (grid.causes, clock.positions.size), "tenure")
            require(clock.knots.ndim == 1 and within(np.diff(clock.cumulative), 0), "tenure")
            own.check(encoding.columns, grid.causes, clock.knots.size)
        require(seasons.shape == (grid.causes, sum(PHASES)) and within(seasons, 0), "seasons")
        require(are_offsets(knots, 1) and (knots[0], knots[-1]) == (0, len(grid)), "periods")
        require(weights.shape == (grid.causes, 4, knots.size - 1) and settling > 0, "the news")
        booster.check(encoding.columns, grid.causes, knots.size - 1)
        if self.method:
            self.method.check()
            alike = self.method.encoding.columns == encoding.columns and self.method.reads_codes
            require(alike and self.method.grid.causes == grid.causes, "the method")


class Subjects(NamedTuple):
    """Some rows, each at its moment."""

    so_far: Array  # (rows, 1)
    day: Array  # (rows, 1): the moment's day number, or NaN
    ratios: list[Array]  # by clock: (causes, rows, periods) to the whole sample's hazard


def moments_of(encoding: Encoding, x: Array) -> tuple[Array, Array]:
    """Each row's time so far and day number. Either may be made up, as `importance` does."""
    so_far, years = (encoding.exact_values(x, name) for name in (SO_FAR, DATE))
    day = ((years.clip(0, 9999) - 1970) * YEAR).round(7)
    return np.nan_to_num(so_far).clip(0, 1e12), day


def origin_of(so_far: Array, day: Array, unit: float) -> Array:
    """The day number of each row's start. With no date, any day will do."""
    return np.nan_to_num(np.rint(day - so_far * unit)).clip(-1e6, 1e7)


class BaseReader:
    """A base made ready to be read."""

    def __init__(self, base: Base, encoding: Encoding) -> None:
        self.tenure, self.encoding, self.seasons = base.tenure, encoding, Seasons(base.seasons)
        pairs = zip(base.boosters, base.tenure.clocks, strict=True)
        self.sums = [TreeSums(booster, clock.knots.size) for booster, clock in pairs]

    def subjects(self, inputs: Inputs) -> Subjects:
        so_far, day = moments_of(self.encoding, inputs.x)
        return Subjects(so_far[:, None], day[:, None], [_exp(s.logs(inputs)) for s in self.sums])

    def cumulative(self, rows: Subjects, ahead: Array) -> tuple[Array, Array]:
        """Each (causes, rows, times) from the start: the steady hazard, and that of due days."""
        origin = origin_of(rows.so_far, rows.day, self.tenure.unit)
        positions = self.tenure.positions(rows.so_far + ahead, origin)
        parts = zip(self.tenure.clocks, rows.ratios, positions, strict=True)
        steady, *due = (clock.hazard(ratio, position) for clock, ratio, position in parts)
        return steady, sum(due, 0 * steady)

    def season(self, rows: Subjects, ahead: Array) -> Array:
        """(causes, rows, stretches): its mean between these times."""
        return self.seasons.mean(rows.day + ahead * self.tenure.unit)


class Rival:
    """How far the chosen method differs from the base, in each period: a log ratio of hazards."""

    def __init__(self, method: Fitted, edges: Array, workers: Workers) -> None:
        grid, self.widths = method.grid, np.diff(edges)
        # A short period has too few failures for the method, and takes those of a longer one.
        soonest, latest = grid.steps_reaching(METHOD_SHARES)
        ends = grid.steps_at(edges[1:]).clip(soonest, latest)
        self.steps = np.union1d(0, ends)
        self.window = np.searchsorted(self.steps, ends) - 1
        self.predictor = method.predictor(self.steps, workers)
        self.usual = np.diff(running_sums(grid.step_hazards)[:, None, self.steps])

    def logs(self, inputs: Inputs, steady: Array) -> Array:
        """`steady` is the base's hazard in each period. A row that is in every bag is usual."""
        own = np.diff(self.predictor.hazards(inputs).at(self.steps))
        ratio = np.nan_to_num(own / self.usual.clip(TINY), nan=1).clip(*RATIO_RANGE)
        return np.log(ratio[..., self.window] * self.widths / steady.clip(TINY))


class _Predictor:
    """Each step's hazard is counted from the knot before it, so no other step can change it."""

    def __init__(
        self, model: Clocks, encoding: Encoding, grid: TimeGrid, steps: Array, workers: Workers
    ) -> None:
        # The causes' mix changes at every step.
        self.steps = steps if grid.causes == 1 else np.arange(steps[-1] + 1)
        self.period = (np.searchsorted(model.news.knots, self.steps) - 1).clip(0)
        self.count = int(self.period[-1]) + 1
        self.ahead = grid.edges[np.r_[model.news.knots[: self.count + 1], self.steps]]
        self.encoding, self.weights = encoding, model.news.weights[:, :, None, : self.count]
        self.base, self.sums = (
            BaseReader(model.base, encoding),
            TreeSums(model.news.booster, self.count),
        )
        self.settling = model.news.settling
        edges = self.ahead[: self.count + 1]
        self.rival = model.method and Rival(model.method, edges, workers)
        self.block_rows = self.rival.predictor.block_rows if self.rival else BLOCK_ROWS
        self.row_cells = 4 * grid.causes * self.ahead.size

    def hazards(self, inputs: Inputs) -> Hazards:
        rows, weights, knots = self.base.subjects(inputs), self.weights, self.count + 1
        parts = self.base.cumulative(rows, self.ahead)
        logs = weights[:, 0] + weights[:, 1] * self.sums.logs(inputs)
        logs = logs + weights[:, 3] * np.exp(-rows.so_far / self.settling)
        if self.rival:
            logs = logs + weights[:, 2] * self.rival.logs(inputs, np.diff(parts[0][..., :knots]))
        news = _exp(logs)
        factors = news * self.base.season(rows, self.ahead[:knots]), news
        total = np.zeros(1)
        for part, factor in zip(parts, factors, strict=True):
            earlier = running_sums(factor * np.diff(part[..., :knots]).clip(0))
            within = (part[..., knots:] - part[..., self.period]).clip(0)
            total = total + earlier[..., self.period] + factor[..., self.period] * within
        return Hazards(self.steps, total)

    def altered(self, inputs: Inputs, other: Array) -> Hazards:
        source, count = self.encoding.reported_source, 1 + len(self.encoding.reported)
        x = np.tile(inputs.x, (count, 1, 1))
        x[1 + source, :, np.arange(source.size)] = other.T[: source.size]
        return self.hazards(Inputs(np.concatenate(x), np.tile(inputs.subject, count)))


def _exp(logs: Array) -> Array:
    return np.exp(logs.clip(-LARGEST_LOG, LARGEST_LOG))
