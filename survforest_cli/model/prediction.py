"""Predict curves with a model of any method."""

from typing import NamedTuple

import numpy as np

from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Array
from survforest_cli.model.cox import Cox
from survforest_cli.model.cox_curves import CoxCurves
from survforest_cli.model.curves import (
    BLOCK_CELLS,
    Calibration,
    Curves,
    Lookup,
    cumulative_hazard,
    log_hazard,
)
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

    def forecast(self, inputs: Inputs) -> "Forecast":
        return Forecast(self, self.engine.curves(*inputs))


class Forecast:
    """Some rows' curves, to be read at any of the predictor's steps."""

    def __init__(self, predictor: Predictor, lookup: Lookup) -> None:
        self.steps, self.model, self.lookup = predictor.steps, predictor.model, lookup
        self.level: Array | None = None
        if predictor.calibrated:
            self.level = log_hazard(self.at_steps(self.model.timeline.landmarks))

    def at_steps(self, steps: Array) -> Curves:
        """At the same steps for every row, or with a matrix of steps at each row's own."""
        curves = self.lookup(np.minimum(np.searchsorted(self.steps, steps), self.steps.size - 1))
        return curves if self.level is None else self.model.calibration.apply(curves, self.level)

    def at(self, times: Array) -> Curves:
        """The curves from the start of follow-up."""
        start = np.array([self.model.timeline.start])
        return self._smoothed(self.unsmoothed(times), np.zeros(1, int), start, times)

    def ahead(self, start: Array, end: Array) -> Curves:
        """The curves at `end`, for those who are free of any event at `start`."""
        before, after = self.unsmoothed(start), self.unsmoothed(end)
        parts = (after.risk - before.risk, after.survival)
        curves = Curves(*(ratio(part, before.survival).clip(0, 1) for part in parts))
        timeline = self.model.timeline
        risk, survival = self._smoothed(curves, timeline.steps_at(start), start, end)
        least = timeline.smoother.least_risk(start, end) if timeline.smoother else 0
        return Curves(np.maximum(risk, least), np.minimum(survival, 1 - least))

    def _smoothed(self, curves: Curves, first: Array, start: Array, end: Array) -> Curves:
        smoother, last = self.model.timeline.smoother, self.model.timeline.steps_at(end)
        if not (smoother and (short := smoother.is_short(first, last)).any()):
            return curves
        hazard = smoother.hazard(
            lambda steps: cumulative_hazard(self.at_steps(steps).survival),
            (first, last),
            (start, end),
        )
        opening, closing = map(self.at_steps, smoother.window(first))
        lost = opening.survival - closing.survival
        event_share = np.where(lost > 1e-12, (closing.risk - opening.risk) / lost.clip(1e-12), 1)
        survival = np.exp(-hazard) * ratio(opening.survival, opening.survival)
        smooth = ((1 - survival) * event_share.clip(0, 1), survival)
        return Curves(*(np.where(short, new, old) for new, old in zip(smooth, curves, strict=True)))

    def unsmoothed(self, times: Array) -> Curves:
        before, after, share = self.model.timeline.steps_around(times)
        earlier = self.at_steps(before)
        if not share.any():
            return earlier
        pairs = zip(earlier, self.at_steps(after), strict=True)
        return Curves(*(first + share * (second - first) for first, second in pairs))

    def hazard(self, steps: Array) -> Array:
        """The chance of the event within each step, for those who reach it; NaN if none do."""
        before, after = self.at_steps(np.maximum(steps - 1, 0)), self.at_steps(steps)
        return ratio(after.risk - before.risk, before.survival).clip(0, 1)

    def score(self) -> Array:
        """One number for ranking: the mean risk at the landmarks, or the discrete paper's sum."""
        timeline = self.model.timeline
        risk = self.at_steps(timeline.landmarks).risk
        if not self.model.discrete:
            return row_sums(risk) / 4
        periods, steps = max(len(timeline) + timeline.binned, 2), every_step(timeline)[1:]
        total = row_sums(np.nan_to_num(self.hazard(steps)) * (periods - steps))
        return np.where(np.isnan(risk[:, 0]), np.nan, total)


def row_sums(matrix: Array) -> Array:
    """Added from left to right, since `sum` picks its order by the shape of the batch."""
    return np.cumsum(matrix, axis=-1)[..., -1]


def every_step(timeline: Timeline) -> Array:
    return np.arange(len(timeline) + 1)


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
        forecast = predictor.forecast(inputs.take(rows))
        risks.risk[rows] = forecast.at(times).risk.round(DECIMALS)
        risks.score[rows] = forecast.score().round(DECIMALS)

    workers.each(fill, predictor_blocks(predictor, inputs), "Predicting")
    return risks


def predictor_blocks(predictor: Predictor, inputs: Inputs) -> list[slice]:
    """Blocks of equal size, so that threads finish together."""
    rows = len(inputs.x)
    count = -(-rows // predictor.block_rows)
    return slices(rows, max(-(-rows // (count + count % 2 if count > 1 else 1)), 1))
