"""Correct a forest that is too timid or too bold, by its out-of-bag predictions.

Each row's events are regressed on its level of risk, with the hazard that it was predicted to
live through as the exposure. An event is only known to lie within its step, which matters when
times are coarse. This holds under weights, late entry and start-stop rows.
"""

import dataclasses

import numpy as np

from survforest_cli.kernels.chance import chance_left_out
from survforest_cli.kernels.types import EVENT, Array, Sample
from survforest_cli.model.checkup import checked_rows
from survforest_cli.model.curves import Calibration, Curves, cumulative_hazard, log_hazard
from survforest_cli.model.forest import bagging_of
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, Predictor, predictor_blocks
from survforest_cli.model.settings import Settings
from survforest_cli.parallel import Workers

PENALTY = np.array([1.0, 15.0])  # on shift and stretch; it keeps small samples near no change
STRETCH_RANGE = (-0.6, 1.5)
FEWEST_TREES = 30  # out of bag; with fewer, their noise would be mistaken for boldness
FEWEST_LEFT = 0.02  # survival; a step that ends nearly everyone has no usable hazard
KNOTS = np.linspace(0.1, 0.9, 9)  # shares of the events; the thin tail beyond is left out


def can_recalibrate(settings: Settings, sample: Sample) -> bool:
    """Scaling one hazard by itself is not sound beside a competing one."""
    left_out = (settings.trees or 0) * chance_left_out(bagging_of(settings))
    return sample.causes == 1 and settings.resample != "periods" and left_out >= FEWEST_TREES


def recalibrate(model: Model, sample: Sample, workers: Workers) -> Model:
    timeline, rows = model.timeline, checked_rows(sample)
    last = np.count_nonzero(timeline.life_table.survival > FEWEST_LEFT) - 1
    knots = np.unique(np.r_[0, timeline.steps_reaching(KNOTS.tolist())].clip(max=last))
    if knots.size < 2:
        return model
    steps = np.r_[knots, timeline.landmarks]
    predictor = Predictor(model, steps, workers)
    inputs = Inputs(sample.x[rows], sample.subject[rows])
    blocks = predictor_blocks(predictor, inputs)
    parts = workers.each(lambda part: predictor.forecast(inputs.take(part)).at_steps(steps), blocks)
    curves = Curves(*map(np.concatenate, zip(*parts, strict=True)))
    level = log_hazard(curves.at(np.arange(knots.size, steps.size)))
    hazard = cumulative_hazard(curves.survival[:, : knots.size])
    clock = cumulative_hazard(timeline.life_table.survival)

    def hazard_by(step: Array) -> Array:
        """Between knots, a row's hazard follows the whole sample's."""
        position = np.interp(clock[step], clock[knots], np.arange(knots.size))
        low = np.minimum(position.astype(int), knots.size - 2)
        before, after = (hazard[np.arange(step.size), low + side] for side in (0, 1))
        return before + (position - low) * (after - before)

    step, weight, known = sample.step[rows], sample.weight[rows], np.isfinite(level)
    fails = (sample.status[rows] == EVENT) & (step <= knots[-1])
    survived = hazard_by(step - fails)
    exposure, fatal = survived - hazard_by(sample.entry[rows]), hazard_by(step) - survived
    if not (weight * exposure)[known].sum() > 0:
        return model
    columns = (level, weight * fails, weight * exposure, np.maximum(fatal, 1e-9))
    calibration = _fit_line(*(column[known] for column in columns))
    return dataclasses.replace(model, calibration=calibration)


def _fit_line(level: Array, events: Array, exposure: Array, fatal: Array) -> Calibration:
    """`fatal` is the hazard over the step of a row's event."""
    centre, line = np.average(level, weights=exposure), np.zeros(2)
    x = np.array([np.ones(level.size), level - centre])
    for _ in range(15):
        factor = np.exp(line @ x)
        within = np.minimum(factor * fatal, 30)
        observed, expected = events * within / np.expm1(within), exposure * factor
        information = (x * (expected + events - observed)) @ x.T + np.diag(PENALTY)
        step = np.linalg.solve(information, x @ (observed - expected) - PENALTY * line)
        line += step / max(1, abs(step).max())
        line[1] = np.clip(line[1], *STRETCH_RANGE)
    # Rounding hides the last bits, which the order of a sum can change.
    return Calibration(round(float(line[0] - line[1] * centre), 4), round(float(line[1]), 4))
