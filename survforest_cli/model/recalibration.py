"""Correct a forest that is too timid or too bold, by its out-of-bag predictions."""

import dataclasses

import numpy as np

from survforest_cli.model.checkup import Checkup
from survforest_cli.model.cloglog import cloglog, fit_line
from survforest_cli.model.curves import Calibration, Curves, log_hazard
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Predictor, predictor_blocks
from survforest_cli.parallel import Workers

PENALTY = (1.0, 15.0)  # on the shift and the stretch, which keeps small samples near no change
STRETCH_RANGE = (-0.6, 1.5)
INDEPENDENT_TIMES = 5 / 3  # a row's five outcomes say about as much as this many


def recalibrate(model: Model, checkup: Checkup, workers: Workers) -> Model:
    predictor = Predictor(model, np.r_[checkup.steps, model.timeline.landmarks], workers)
    parts = workers.local().map(
        lambda _, rows: predictor.curves(checkup.inputs.take(rows)),
        None,
        predictor_blocks(predictor, checkup.inputs),
    )
    curves = Curves(*map(np.concatenate, zip(*parts, strict=True)))
    level = log_hazard(curves.at(predictor.columns(model.timeline.landmarks)))
    known = (checkup.weight > 0) & np.isfinite(level)[:, None]
    if not known.any():
        return model
    level = np.broadcast_to(level[:, None], known.shape)[known]
    shift, stretch = fit_line(
        level - level.mean(),
        checkup.case[known],
        checkup.weight[known] * (len(known) * INDEPENDENT_TIMES / checkup.steps.size),
        cloglog(curves.risk[:, predictor.columns(checkup.steps)][known]),
        PENALTY,
    )
    if np.isnan(shift):
        return model
    stretch = float(np.clip(stretch, *STRETCH_RANGE))
    # Rounding hides the last bits, which the order of a sum can change.
    calibration = Calibration(round(float(shift - stretch * level.mean()), 4), round(stretch, 4))
    return dataclasses.replace(model, calibration=calibration)
