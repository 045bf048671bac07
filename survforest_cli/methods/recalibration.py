"""Correct a model that is too timid or too bold.

Each row's hazard is multiplied by exp(shift + stretch * level), where its level is the log of its
predicted cumulative hazard. The factor is the same at all times, so curves stay monotone.
"""

import dataclasses
import math
from typing import ClassVar, Self

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import EVENT, Array, Sample
from survforest_cli.methods.curves import CurvesAt, Scaled, cumulative_hazard
from survforest_cli.methods.interface import Description, Fitted, Predictor, Stored, read_in_blocks
from survforest_cli.methods.trial import spread_rows
from survforest_cli.parallel import Workers
from survforest_cli.survival.time_grid import TimeGrid

PENALTY = np.array([1.0, 15.0])  # on shift and stretch; it keeps small samples near no change
STRETCH_RANGE = (-0.6, 1.5)  # at -1, every row would get the same risk
NEWTON_STEPS = 15
LEAST_HAZARD = 1e-6  # so that a row with no risk has a level too
FEWEST_LEFT = 0.02  # survival; a step that ends nearly everyone has no usable hazard
KNOTS = np.linspace(0.1, 0.9, 9)  # shares of the events; the thin tail beyond is left out


@dataclasses.dataclass(frozen=True)
class Recalibrated:
    """Any fitted model, with its hazards shifted and stretched."""

    kind: ClassVar = "recalibrated"
    array_types: ClassVar[dict[str, str]] = {}

    inner: Fitted
    shift: float
    stretch: float

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return self.inner.prepare(encoding, values, codes)

    def sources(self, encoding: Encoding) -> Array:
        return self.inner.sources(encoding)

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        inner = self.inner.predictor(grid, np.union1d(steps, grid.reference_steps), workers)
        return _Predictor(self, inner, grid.reference_steps)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        return self.inner.risks_by_tree(grid, steps, inputs)  # which rank the rows alike

    def sketch(self, number: int) -> Fitted:
        return dataclasses.replace(self, inner=self.inner.sketch(number))

    def describe(self, encoding: Encoding) -> Description:
        fields, lines, tables = self.inner.describe(encoding)
        line = (
            f"Calibrated out of bag: each log hazard is multiplied by {1 + self.stretch:.2f} "
            f"(1 + stretch), and {self.shift:.2f} is added (shift)."
        )
        return Description(fields | {"recalibration": self.stored().fields}, [*lines, line], tables)

    def stored(self) -> Stored:
        return Stored({"shift": self.shift, "stretch": self.stretch}, {}, [self.inner])

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        return cls(stored.parts[0], stored.fields["shift"], stored.fields["stretch"])

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        require(math.isfinite(self.shift + self.stretch), "calibration")
        self.inner.check(encoding, grid)


class _Predictor:
    def __init__(self, line: Recalibrated, inner: Predictor, reference_steps: Array) -> None:
        self.line, self.inner, self.reference_steps = line, inner, reference_steps
        self.block_rows, self.row_cells = inner.block_rows, inner.row_cells

    def curves(self, inputs: Inputs) -> CurvesAt:
        return self._corrected(self.inner.curves(inputs))

    def altered(
        self, inputs: Inputs, other: Array, encoding: Encoding
    ) -> tuple[CurvesAt, CurvesAt]:
        own, altered = self.inner.altered(inputs, other, encoding)
        return self._corrected(own), self._corrected(altered)

    def _corrected(self, curves_at: CurvesAt) -> CurvesAt:
        level = _level(curves_at(self.reference_steps).survival)
        return Scaled(curves_at, np.exp(self.line.shift + self.line.stretch * level))


def _level(survival: Array) -> Array:
    """One number for a row's level of risk, from its survival at the reference steps."""
    return np.log(np.maximum(cumulative_hazard(survival.mean(-1)), LEAST_HAZARD))


def recalibrate(fitted: Fitted, sample: Sample, grid: TimeGrid, workers: Workers) -> Fitted:
    """Fit the shift and stretch to out-of-bag predictions, for a sample with one cause.

    This is a Poisson regression of each row's event on its level, with the hazard that it was
    predicted to live through as the exposure. It holds under weights and late entry.
    """
    last = np.count_nonzero(grid.life_table.survival > FEWEST_LEFT) - 1
    knots = np.unique(np.r_[0, grid.steps_reaching(KNOTS.tolist())].clip(max=last))
    if knots.size < 2:
        return fitted
    rows, steps = spread_rows(sample), np.r_[knots, grid.reference_steps]
    predictor = fitted.predictor(grid, np.unique(steps), workers)
    inputs = Inputs(sample.x[rows], sample.subject[rows])
    survival = read_in_blocks(
        predictor, inputs, lambda at, _: at(steps).survival, steps.size, workers
    )
    level, hazard = _level(survival[:, knots.size :]), cumulative_hazard(survival[:, : knots.size])
    overall = cumulative_hazard(grid.life_table.survival)

    def hazard_by(step: Array) -> Array:
        """Each row's cumulative hazard at its own step. Between knots it follows the sample's."""
        position = np.interp(overall[step], overall[knots], np.arange(knots.size))
        low = np.minimum(position.astype(int), knots.size - 2)
        before, after = (hazard[np.arange(step.size), low + side] for side in (0, 1))
        return before + (position - low) * (after - before)

    step, weight, known = sample.step[rows], sample.weight[rows], np.isfinite(level)
    fails = (sample.status[rows] == EVENT) & (step <= knots[-1])
    survived = hazard_by(step - fails)
    exposure, fatal = survived - hazard_by(sample.entry[rows]), hazard_by(step) - survived
    if not (weight * exposure)[known].sum() > 0:
        return fitted
    columns = (level, weight * fails, weight * exposure, np.maximum(fatal, 1e-9))
    return Recalibrated(fitted, *_fit_line(*(column[known] for column in columns)))


def _fit_line(level: Array, events: Array, exposure: Array, fatal: Array) -> tuple[float, float]:
    """The shift and stretch, by Newton's method. All four arrays are by row.

    An event is only known to lie within its step, which matters when times are coarse. So it adds
    log(1 - exp(-h)) to the likelihood, where h is `fatal`, the hazard over that step.
    """
    centre, line = np.average(level, weights=exposure), np.zeros(2)
    x = np.array([np.ones(level.size), level - centre])
    for _ in range(NEWTON_STEPS):
        factor = np.exp(line @ x)
        within = np.minimum(factor * fatal, 30)  # short of overflow
        observed, expected = events * within / np.expm1(within), exposure * factor
        information = (x * (expected + events - observed)) @ x.T + np.diag(PENALTY)
        move = np.linalg.solve(information, x @ (observed - expected) - PENALTY * line)
        line += move / max(1, abs(move).max())
        line[1] = np.clip(line[1], *STRETCH_RANGE)
    # Rounding hides the last bits, which the order of a sum can change.
    return round(float(line[0] - line[1] * centre), 4), round(float(line[1]), 4)
