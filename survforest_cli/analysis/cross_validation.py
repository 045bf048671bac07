"""Refit a model without each fold, with its encoding and tuning redone."""

import dataclasses

import numpy as np

from survforest_cli.analysis.options import Evaluating
from survforest_cli.data.cohort import Cohort
from survforest_cli.errors import InputError
from survforest_cli.kernels.types import Array
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, Risks, predict_risks, prepare
from survforest_cli.model.scoring import label
from survforest_cli.parallel import Workers


def cross_validate(
    model: Model, cohort: Cohort, times: Array, options: Evaluating, workers: Workers
) -> Risks:
    folds, subject, asked = options.folds or 2, cohort.outcome.subject, model.asked
    if folds > cohort.outcome.subjects:
        raise InputError(f"--folds {folds} is more than the number of subjects.")
    if model.timeline.binned:  # all folds must be judged on the same periods
        edges = ",".join(map(label, (0, *model.timeline.times)))
        asked = dataclasses.replace(asked, intervals=edges)
    # Dealing subjects out in order of their last status gives each fold its share of events.
    status = np.bincount(subject, cohort.outcome.status)
    turn = np.argsort(status + np.random.default_rng(options.seed).random(status.size))
    fold = np.argsort(turn)[subject] % folds
    risks = Risks(np.empty((len(cohort), times.size), order="F"), np.empty(len(cohort)))
    landmarks = model.timeline.times[model.timeline.landmarks - 1]
    for number in range(folds):
        held, features = fold == number, model.encoding.features
        refit = fit(cohort.take(~held), features, model.roles, asked, workers).model
        inputs = Inputs(prepare(refit, cohort.values[:, held]))
        # A fold's own score has its own scale, so all are ranked by their risks at the same times.
        risk = predict_risks(refit, inputs, np.r_[times, landmarks], workers).risk
        risks.risk[held], risks.score[held] = risk[:, : times.size], risk[:, times.size :].mean(1)
    return risks
