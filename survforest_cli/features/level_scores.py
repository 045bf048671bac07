"""Target encoding: one number for each level of a category that has many.

A level's score is log((O + k) / (E + k)), for its observed and expected events. The k prior events
shrink rare levels toward 0 (empirical Bayes, with a gamma-Poisson model).
"""

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.residuals import Residuals

FOLDS = 10
CODES_PER_LOG = 64  # so that int8 covers hazard ratios from about 1/7 to 7


def level_scores(level: Array, levels: int, residuals: Residuals, cause: int) -> Array:
    """Each level's int8 score. `level` is each row's position among them, or NaN for none."""
    level = np.nan_to_num(level, nan=levels).astype(np.int64)
    observed, expected = _totals(level, levels + 1, residuals, cause)[:, :-1]
    return _scores(observed, expected, _prior_events(observed, expected))


def held_out_scores(
    level: Array, levels: int, residuals: Residuals, cause: int, subject: Array
) -> Array:
    """For each of `cell_of`, the score from the other folds, into which no own outcome can leak."""
    cell = cell_of(level, levels, subject)
    by_fold = _totals(cell, (levels + 1) * FOLDS, residuals, cause).reshape(2, -1, FOLDS)
    by_fold[:, -1] = 0  # an unseen level has no excess
    whole = by_fold.sum(-1)
    observed, expected = np.maximum(whole[..., None] - by_fold, 0)
    return _scores(observed, expected, _prior_events(whole[0], whole[1])).ravel()


def cell_of(level: Array, levels: int, subject: Array) -> Array:
    """One number for each row's level and its subject's fold."""
    return np.nan_to_num(level, nan=levels).astype(np.int64) * FOLDS + subject % FOLDS


def _totals(group: Array, groups: int, residuals: Residuals, cause: int) -> Array:
    amounts = (residuals.observed[cause], residuals.expected[cause])
    return np.array([np.bincount(group, residuals.weight * amount, groups) for amount in amounts])


def _prior_events(observed: Array, expected: Array) -> float:
    """The inverse of the variance between levels, by the method of moments."""
    excess = np.square(observed - expected).sum() - expected.sum()
    return float(np.clip(np.square(expected).sum() / max(excess, 1e-9), 1, 1e6))


def _scores(observed: Array, expected: Array, prior: float) -> Array:
    ratio = np.log((observed + prior) / (expected + prior))
    return np.clip(np.rint(CODES_PER_LOG * ratio), -127, 127).astype(np.int8)
