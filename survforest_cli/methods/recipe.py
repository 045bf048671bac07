"""The default's recipe: tune a forest, grow it, calibrate it, and add a boosted correction."""

import dataclasses

import numpy as np

from survforest_cli.kernels.runtime.random import chance_left_out
from survforest_cli.methods.boosting.correction import correct
from survforest_cli.methods.calibration import calibrate
from survforest_cli.methods.forest.fitted import Forest
from survforest_cli.methods.forest.growing import fit_forest
from survforest_cli.methods.forest.parameters import ForestParameters
from survforest_cli.methods.forest.tuning import Tuning, tune
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.trial import TRIAL_ROWS
from survforest_cli.parallel import Workers
from survforest_cli.survival.thinning import rows_worth_keeping, thin

# With many rows the correction carries much of the prediction, so fewer trees cost little.
FOREST_EFFORT, SMALLEST_FOREST = 2_000_000, 150  # effort is rows times trees
# Out-of-bag trees for each row. With fewer, their noise looks like overconfidence.
TREES_TO_CALIBRATE, TREES_TO_CORRECT = 30, 10


def thinned(data: TrainingData, asked: Settings) -> TrainingData:
    """Without the rows that a rare event leaves idle, if the settings allow it."""
    if not asked.thins:
        return data
    rows, sample = thin(data.sample, rows_worth_keeping(data.sample.status))
    return data._replace(sample=sample, order=data.order[rows])


def fit_tuned(
    data: TrainingData,
    asked: Settings,
    defaults: ForestParameters,
    tuning: Tuning,
    workers: Workers,
) -> Result:
    """Take each step as far as the data allows."""
    sample = data.sample
    if not asked.trees:
        trees = np.clip(FOREST_EFFORT // sample.step.size, SMALLEST_FOREST, defaults.trees)
        defaults = dataclasses.replace(defaults, trees=int(trees))
    by_subject = defaults.resample == "subjects"
    out_of_bag = defaults.trees * chance_left_out(defaults.bagging) if by_subject else 0
    calibrates = out_of_bag >= TREES_TO_CALIBRATE

    parameters, tuned = tune(data, asked, defaults, tuning, calibrates, workers)
    result = fit_forest(data, parameters, workers)._replace(tuned=tuned)
    forest = result.fitted.learner
    assert isinstance(forest, Forest)
    if out_of_bag < TREES_TO_CORRECT or not forest.trees.left.any():
        return result
    if calibrates:
        fitted = calibrate(result.fitted, thin(sample, TRIAL_ROWS)[1], workers)
        result = result._replace(fitted=fitted)
    return correct(result, sample, asked.seed, workers)
