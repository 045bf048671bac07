"""One number for each level of a many-level category: its excess of events, shrunk."""

from typing import NamedTuple

import numpy as np

from survforest_cli.data.timeline import Placed, Timeline
from survforest_cli.kernels.types import EVENT, RIVAL, Array

FOLDS = 10
CODES_PER_LOG = 64


class Residuals(NamedTuple):
    """Each row's events of one cause, and those expected with no features."""

    observed: Array
    expected: Array


def null_residuals(timeline: Timeline, placed: Placed, weight: Array) -> list[Residuals]:
    residuals = []
    for cause, failures in ((EVENT, timeline.events), (RIVAL, timeline.rivals)):
        if failures.any():
            hazard = np.r_[0, np.cumsum(failures * timeline.life_table.share)]
            expected = weight * (hazard[placed.step] - hazard[placed.entry])
            residuals.append(Residuals(weight * (placed.status == cause), expected))
    return residuals


def level_scores(level: Array, levels: int, residuals: Residuals) -> Array:
    observed, expected = (np.bincount(level, amounts, levels) for amounts in residuals)
    return _scores(observed, expected, _prior_events(observed, expected))


def held_out_scores(level: Array, levels: int, residuals: Residuals, subject: Array) -> Array:
    """Each training row's score from the other folds, so that it never sees its own outcome."""
    cell = level * FOLDS + subject % FOLDS
    observed, expected = (
        np.bincount(cell, amounts, levels * FOLDS).reshape(levels, FOLDS) for amounts in residuals
    )
    prior = _prior_events(observed.sum(1), expected.sum(1))
    observed, expected = (np.maximum(s.sum(1, keepdims=True) - s, 0) for s in (observed, expected))
    return _scores(observed, expected, prior).ravel()[cell]


def _prior_events(observed: Array, expected: Array) -> float:
    """The inverse of the variance between levels, by the method of moments."""
    excess = np.square(observed - expected).sum() - expected.sum()
    return float(np.clip(np.square(expected).sum() / max(excess, 1e-9), 1, 1e6))


def _scores(observed: Array, expected: Array, prior: float) -> Array:
    ratio = np.log((observed + prior) / (expected + prior))
    return np.clip(np.rint(CODES_PER_LOG * ratio), -127, 127).astype(np.int8)
