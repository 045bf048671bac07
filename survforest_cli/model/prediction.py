"""Predict curves with a model of any method."""

from typing import NamedTuple

import numpy as np

from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Array
from survforest_cli.model.cox import Cox
from survforest_cli.model.cox_curves import CoxCurves
from survforest_cli.model.curves import BLOCK_CELLS, Calibration, Curves, log_hazard
from survforest_cli.model.forest_curves import ForestCurves
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, slices

DECIMALS = 7
EVERY_TREE = np.empty(0, np.uint32)


class Inputs(NamedTuple):
    """Encoded rows. With subjects, each is predicted by the trees that left it out."""

    x: Array
    subject: Array = EVERY_TREE

    def take(self, rows: slice | Array) -> "Inputs":
        return Inputs(self.x[rows], self.subject[rows] if self.subject.size else self.subject)


class Predictor:
    """A model made ready for some steps, to which it adds those that its score needs."""

    def __init__(self, model: Model, steps: Array, workers: Workers, scores: bool = False) -> None:
        self.model, timeline = model, model.timeline
        self.calibrated = model.calibration != Calibration()
        needed = timeline.landmarks[: 4 * (scores or self.calibrated)]
        if scores and model.discrete:
            needed = every_step(timeline)
        self.steps = np.union1d(steps, needed)
        self.engine: ForestCurves | CoxCurves
        if isinstance(model.fitted, Cox):
            self.engine = CoxCurves(model.fitted, model.settings.seed, self.steps)
        else:
            self.engine = ForestCurves(model.fitted, model.settings, timeline, self.steps, workers)
        self.block_rows = max(min(BLOCK_CELLS // self.engine.slots, self.engine.block_rows), 64)

    def columns(self, steps: Array) -> Array:
        return np.searchsorted(self.steps, steps)

    def at(self, curve: Array, times: Array) -> Array:
        """A curve's values at some times, or with a matrix of times at each row's own."""
        before, after, share = self.model.timeline.steps_around(times)

        def values(steps: Array) -> Array:
            columns = np.minimum(self.columns(steps), self.steps.size - 1)
            return curve[..., columns] if steps.ndim == 1 else np.take_along_axis(curve, columns, 1)

        earlier = values(before)
        return earlier + share * (values(after) - earlier) if share.any() else earlier

    def curves(self, inputs: Inputs) -> Curves:
        return self.calibrate(self.engine.curves(*inputs))

    def calibrate(self, curves: Curves) -> Curves:
        if not self.calibrated:
            return curves
        level = log_hazard(curves.at(self.columns(self.model.timeline.landmarks)))
        return self.model.calibration.apply(curves, level)

    def score(self, curves: Curves) -> Array:
        """One number for ranking: the mean risk at the landmarks, or the discrete paper's sum."""
        timeline = self.model.timeline
        if not self.model.discrete:
            return row_sums(curves.risk[:, self.columns(timeline.landmarks)]) / 4
        periods = max(len(timeline) + timeline.binned, 2)
        return row_sums(np.nan_to_num(period_hazards(curves)) * (periods - self.steps[1:]))


def row_sums(matrix: Array) -> Array:
    """Added from left to right, since `sum` picks its order by the shape of the batch."""
    return np.cumsum(matrix, axis=-1)[..., -1]


def every_step(timeline: Timeline) -> Array:
    return np.arange(len(timeline) + 1)


def period_hazards(curves: Curves) -> Array:
    """From curves at every step. NaN once nobody is left."""
    return ratio(np.diff(curves.risk), curves.survival[:, :-1]).clip(0, 1)


def ratio(part: Array, whole: Array) -> Array:
    return part / np.where(whole > 1e-9, whole, np.nan)


def prepare(model: Model, values: Array, codes: Array | None = None) -> Array:
    """The columns that the model's method reads."""
    codes = model.encoding.codes(values) if codes is None else codes
    return model.encoding.linear(values, codes) if isinstance(model.fitted, Cox) else codes


class Risks(NamedTuple):
    risk: Array  # (rows, times)
    score: Array


def predict_risks(model: Model, inputs: Inputs, times: Array, workers: Workers) -> Risks:
    """Rounded as `predict` prints them, so that both ways to evaluate agree."""
    predictor = Predictor(model, model.timeline.steps_for(times), workers, scores=True)
    risks = Risks(np.empty((len(inputs.x), len(times)), order="F"), np.empty(len(inputs.x)))

    def fill(rows: slice) -> None:
        curves = predictor.curves(inputs.take(rows))
        risks.risk[rows] = predictor.at(curves.risk, times).round(DECIMALS)
        risks.score[rows] = predictor.score(curves).round(DECIMALS) + 0 * curves.risk[:, 0]

    workers.each(fill, predictor_blocks(predictor, inputs), "Predicting")
    return risks


def predictor_blocks(predictor: Predictor, inputs: Inputs) -> list[slice]:
    """Blocks of equal size, so that threads finish together."""
    rows = len(inputs.x)
    count = -(-rows // predictor.block_rows)
    return slices(rows, max(-(-rows // (count + count % 2 if count > 1 else 1)), 1))
