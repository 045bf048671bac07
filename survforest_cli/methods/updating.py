"""Carry a model to a new population, with a new baseline and slope (van Houwelingen 2000).

Each cause's hazard is multiplied by exp(shift + (slope - 1) * level). The shift has its own value
in each of a few periods. A row's level is the log of its cumulative hazard, less the mean in the
new population. For a Cox model, the slope multiplies the linear predictor.
"""

import dataclasses
from typing import ClassVar, Self

import numpy as np

from survforest_cli.errors import InputError, log, require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import CENSORED, COMPETING, EVENT, Array, within
from survforest_cli.methods.curves import Curves, CurvesAt, cumulative_hazard, pick
from survforest_cli.methods.interface import Description, Fitted, Predictor, Stored, read_in_blocks
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

EVENTS_PER_PERIOD, MOST_PERIODS = 50, 5
FEWEST_EVENTS = 10
LEAST_SLOPE = 0.05  # at 0 every row would get the same risk, and below it the order would turn
LEAST_HAZARD = 1e-4  # so that a row with no risk has a level too
RIDGE = 0.05  # too weak to matter, except that a period with no event keeps a finite shift
NEWTON_STEPS = 50


@dataclasses.dataclass(frozen=True)
class Updated:
    """Any fitted model, with a new baseline and slope for each cause."""

    kind: ClassVar = "updated"
    array_types: ClassVar = {"starts": "i8", "shift": "f8", "slope": "f8", "centre": "f8"}

    inner: Fitted
    starts: Array  # by period: the step after which it begins
    shift: Array  # (causes, periods)
    slope: Array  # by cause
    centre: Array  # by cause: the mean level

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return self.inner.prepare(encoding, values, codes)

    def sources(self, encoding: Encoding) -> Array:
        return self.inner.sources(encoding)

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        needed = np.unique(np.r_[steps, self.starts, grid.reference_steps])
        if grid.causes > 1:  # the causes' shares of the hazard change at every step
            needed = np.arange(needed[-1] + 1)
        return _Predictor(self, self.inner.predictor(grid, needed, workers), grid, needed)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        return self.inner.risks_by_tree(grid, steps, inputs)  # which rank the rows nearly alike

    def sketch(self, number: int) -> Fitted:
        return dataclasses.replace(self, inner=self.inner.sketch(number))

    def describe(self, encoding: Encoding) -> Description:
        return self.inner.describe(encoding)

    def stored(self) -> Stored:
        return Stored({}, {name: getattr(self, name) for name in self.array_types}, [self.inner])

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        return cls(stored.parts[0], **stored.arrays)

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        starts, causes = self.starts, grid.causes
        require(starts.ndim == 1 and starts[0] == 0 and (np.diff(starts) > 0).all(), "periods")
        require(starts[-1] < len(grid) and self.shift.shape == (causes, starts.size), "shifts")
        require(self.slope.shape == self.centre.shape == (causes,), "slopes")
        require(within(self.slope, 0) and np.isfinite(self.shift.sum() + self.centre).all(), "line")
        self.inner.check(encoding, grid)


class _Predictor:
    def __init__(self, update: Updated, inner: Predictor, grid: TimeGrid, steps: Array) -> None:
        self.update, self.inner, self.steps, self.causes = update, inner, steps, grid.causes
        self.reference = np.searchsorted(steps, grid.reference_steps)
        period = np.maximum(np.searchsorted(update.starts, steps) - 1, 0)
        self.baseline = np.exp(update.shift[:, period])
        self.block_rows = inner.block_rows
        self.row_cells = inner.row_cells + 2 * grid.causes * steps.size

    def curves(self, inputs: Inputs) -> CurvesAt:
        return self._updated(self.inner.curves(inputs))

    def altered(
        self, inputs: Inputs, other: Array, encoding: Encoding
    ) -> tuple[CurvesAt, CurvesAt]:
        own, altered = self.inner.altered(inputs, other, encoding)
        return self._updated(own), self._updated(altered)

    def _updated(self, curves_at: CurvesAt) -> CurvesAt:
        update, hazards = self.update, _hazards(curves_at(self.steps), self.causes)
        for cause, hazard in enumerate(hazards):
            level = _level(np.cumsum(hazard, -1), self.reference) - update.centre[cause]
            hazard *= np.exp((update.slope[cause] - 1) * level)[..., None] * self.baseline[cause]
        total = hazards.sum(0)
        survival = np.exp(-np.cumsum(total, -1))
        if self.causes == 1:
            return Curves(1 - survival, survival).lookup(self.steps)
        lost = -np.diff(survival, prepend=1)
        risk = np.cumsum(lost * hazards[0] / np.maximum(total, 1e-300), -1)
        return Curves(risk, survival).lookup(self.steps)


def _hazards(curves: Curves, causes: int) -> Array:
    """(causes, ..., steps): each cause's hazard since the step before. The first step is 0."""
    total = np.diff(cumulative_hazard(curves.survival), prepend=0).clip(0)
    if causes == 1:
        return total[None]
    lost = -np.diff(curves.survival, prepend=1)
    share = (np.diff(curves.risk, prepend=0) / np.maximum(lost, 1e-300)).clip(0, 1)
    return np.array([total * share, total * (1 - share)])


def _level(cumulative: Array, reference: Array) -> Array:
    return np.log(np.maximum(cumulative[..., reference].mean(-1), LEAST_HAZARD))


def fit_update(
    fitted: Fitted, grid: TimeGrid, inputs: Inputs, outcome: Outcome, workers: Workers
) -> Updated:
    """A Poisson regression for each cause, with the hazard that a row lived through as exposure.

    It holds under weights and late entry. Follow-up past the model's own is not used.
    """
    if grid.causes == 1 and (outcome.status == COMPETING).any():
        raise InputError(
            "These rows have competing events, and the model was fitted with none.\n"
            "Fit a model with --competing, or count them as censored."
        )
    placed = grid.place(outcome)
    steps = placed.time[(placed.status == EVENT) & (placed.weight > 0)]
    if steps.size < FEWEST_EVENTS:
        raise InputError(
            f"Recalibrating needs at least {FEWEST_EVENTS} events within the model's follow-up, "
            f"and there are {steps.size}."
        )
    periods = int(np.clip(steps.size // EVENTS_PER_PERIOD, 1, MOST_PERIODS))
    cuts = np.quantile(steps, np.arange(1, periods) / periods, method="lower")
    starts = np.unique(np.r_[0, cuts[cuts < steps.max()]]).astype(np.int64)
    lived = _exposures(fitted, grid, inputs, placed, starts, workers)
    known = np.isfinite(lived).all((1, 2))  # a row that is in every bag has no prediction
    placed, weight = placed.take(known), placed.weight[known] / placed.weight[known].mean()
    during = np.searchsorted(starts, placed.time)[:, None] - 1 == np.arange(starts.size)
    lines = []
    for cause, own in enumerate(lived[known].transpose(1, 2, 0), 1):
        level, fatal, exposure = own[0], own[1], own[2:].T
        # Those who fail of the other cause were at risk for about half of their last step.
        other = (placed.status != cause) & (placed.status != CENSORED)
        exposure = (exposure + during * (other * fatal / 2)[:, None]) * weight[:, None]
        events = during * (weight * (placed.status == cause))[:, None]
        centre = np.average(level, weights=weight)
        if events.any():
            lines.append((*_fit_line(level - centre, events, exposure, fatal), centre))
        else:
            log.warning("There are no competing events here, so their hazard is left as it was.")
            lines.append((np.zeros(starts.size), 1.0, centre))
    # Rounding hides the last bits, which the order of a sum can change.
    return Updated(fitted, starts, *(np.array(part).round(6) for part in zip(*lines, strict=True)))


def _exposures(
    fitted: Fitted, grid: TimeGrid, inputs: Inputs, placed: Outcome, starts: Array, workers: Workers
) -> Array:
    """(rows, causes, 2 + periods): the level, the last step's hazard, and that survived."""
    steps, bounds = grid.every_step(), np.r_[starts, len(grid)]
    entry, last = placed.start.astype(int)[:, None], placed.time[:, None]
    survived = np.maximum(last - (placed.status != CENSORED)[:, None], entry)

    def read(curves_at: CurvesAt, rows: slice) -> Array:
        columns = []
        for hazard in _hazards(curves_at(steps), grid.causes):
            cumulative = np.cumsum(hazard, -1)
            by_period = np.diff(pick(cumulative, bounds.clip(entry[rows], survived[rows])))
            columns += [
                _level(cumulative, grid.reference_steps),
                pick(hazard, last[rows]),
                by_period,
            ]
        return np.column_stack(columns)

    predictor, width = fitted.predictor(grid, steps, workers), grid.causes * (2 + starts.size)
    found = read_in_blocks(predictor, inputs, read, width, workers)
    return found.reshape(len(found), grid.causes, -1)


def _fit_line(level: Array, events: Array, exposure: Array, fatal: Array) -> tuple[Array, float]:
    """The shifts and the slope, by Newton's method. `events` and `exposure` are (rows, periods).

    An event is only known to lie within its step, which matters when times are coarse. So it adds
    log(1 - exp(-h)) to the likelihood, where h is `fatal`, the hazard over that step.
    """
    line = np.zeros(events.shape[1] + 1)  # the shifts, then the slope less 1
    for _ in range(NEWTON_STEPS):
        factor = np.exp(line[:-1] + line[-1] * level[:, None])
        last_step = np.clip(factor * fatal[:, None], 1e-9, 30)
        observed, expected = events * last_step / np.expm1(last_step), exposure * factor
        gap, variance = observed - expected, expected + events - observed
        information = np.diag(np.r_[variance.sum(0), level**2 @ variance.sum(1)] + RIDGE)
        information[-1, :-1] = information[:-1, -1] = level @ variance
        score = np.r_[gap.sum(0), level @ gap.sum(1)] - RIDGE * line
        move = np.linalg.solve(information, score)
        if line[-1] + move[-1] < LEAST_SLOPE - 1:  # the slope stops there, and the shifts go on
            move = np.r_[score[:-1] / information.diagonal()[:-1], LEAST_SLOPE - 1 - line[-1]]
        line += move / max(1, abs(move).max())
        if abs(move).max() < 1e-8:
            break
    return line[:-1], float(1 + line[-1])
