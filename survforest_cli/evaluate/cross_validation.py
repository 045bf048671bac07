"""Refit a model without each fold, with its encoding and tuning redone."""

import dataclasses

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.study import Study
from survforest_cli.kernels.types import Array
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import score_and_risks
from survforest_cli.predict.outputs import label
from survforest_cli.predict.recognition import View


def cross_validate(
    model: Model,
    cohort: Cohort,
    judged: View,
    times: Array,
    options: EvaluateOptions,
    workers: Workers,
) -> Array:
    """(rows, 1 + times): each row's score and risks, from the model that left out its fold.

    The models learn from `cohort`, and the `judged` rows are of the same subjects.
    """
    folds, subject, asked, grid = options.folds, cohort.outcome.subject, model.asked, model.grid
    assert folds
    if folds > cohort.outcome.subjects:
        raise InputError(f"--folds {folds} is more than the number of subjects.")
    if grid.binned:  # all folds must be judged on the same periods
        asked = dataclasses.replace(asked, intervals=",".join(map(label, grid.edges)))
    # Dealing subjects out in order of their last status gives each fold its share of events.
    others, so_far = judged.cohort.outcome.subject, judged.rows.so_far
    status = np.bincount(subject, cohort.outcome.status > 0, others.max() + 1) > 0
    turn = np.argsort(status + np.random.default_rng(options.seed).random(status.size))
    fold = np.argsort(turn) % folds
    results = np.empty((others.size, 1 + times.size), order="F")
    all_times = np.r_[times, grid.edges[grid.reference_steps]]
    for number in range(folds):
        held, kept = fold[others] == number, cohort.take(fold[subject] != number)
        study = Study(kept, model.roles, model.encoding.features, landmarking=model.landmarking)
        refit, _ = fit(study, asked, workers)
        inputs, given = (
            refit.inputs(judged.cohort.values[:, held]),
            None if so_far is None else so_far[held],
        )
        found = score_and_risks(refit, inputs, all_times, workers, given)
        risk = found[:, 1:]
        # A fold's own score has its own scale, so all are ranked by their risks at the same times.
        score = risk[:, times.size :].mean(1) if given is None or model.landmarking else found[:, 0]
        results[held] = np.c_[score, risk[:, : times.size]]
    return results
