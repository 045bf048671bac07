"""One number for each level of a many-level category: its excess of events, shrunk."""

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.residuals import Residuals

FOLDS = 10
CODES_PER_LOG = 64


def level_scores(level: Array, levels: int, residuals: Residuals, cause: int) -> Array:
    """`level` is each row's position among the levels, or NaN if it is none of them."""
    level = np.nan_to_num(level, nan=levels).astype(np.int64)
    observed, expected = _totals(level, levels + 1, residuals, cause)[:, :-1]
    return _scores(observed, expected, _prior_events(observed, expected))


def held_out_scores(
    level: Array, levels: int, residuals: Residuals, cause: int, subject: Array
) -> Array:
    """Each training row's score from the other folds, so that it never sees its own outcome."""
    cell = np.nan_to_num(level, nan=levels).astype(np.int64) * FOLDS + subject % FOLDS
    by_fold = _totals(cell, (levels + 1) * FOLDS, residuals, cause).reshape(2, -1, FOLDS)
    by_fold[:, -1] = 0  # an unseen level has no excess
    whole = by_fold.sum(-1)
    observed, expected = np.maximum(whole[..., None] - by_fold, 0)
    return _scores(observed, expected, _prior_events(whole[0], whole[1])).ravel()[cell]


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
