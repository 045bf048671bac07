"""Target encoding: a few numbers for each level of a category that has many.

A level's score is log((O + k) / (E + k)), for its observed and expected events. The k prior events
shrink rare levels toward 0 (empirical Bayes, with a gamma-Poisson model). Its slopes and its timing
are shrunk in the same way. Each is also found without each fold of the subjects, for that fold's
training rows, so that no row's own outcome leaks into its columns.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import UNIT, Array

FOLDS = 10
CODES_PER_LOG = 64  # so that int8 covers hazard ratios from about 1/7 to 7
CLEAR = 3.5  # standard errors by which levels must differ more than chance would have them
TYPICAL = 0.1  # a variance between levels, which says how much more a large one should count
TINY = 1e-9


class Levels(NamedTuple):
    """Some rows' levels, numbered from 0. There are `size`, of which the last is for missing."""

    level: Array
    size: int
    fold: Array | int = 0

    @classmethod
    def of(cls, values: Array, edges: Array, subject: Array | int = 0) -> "Levels":
        """Each bin of a column is a level."""
        level = np.where(np.isnan(values), edges.size, np.searchsorted(edges[1:], values, "right"))
        return cls(level, edges.size + 1, subject % FOLDS)

    def sums(self, *amounts: Array) -> Array:
        """(amounts, levels, 1 + folds): over all of a level's rows, and then without each fold."""
        cell, cells = self.level * FOLDS + self.fold, self.size * FOLDS
        by_fold = np.reshape([np.bincount(cell, a, cells) for a in amounts], (-1, self.size, FOLDS))
        by_fold[:, -1] = 0
        whole = by_fold.sum(-1, keepdims=True)
        return np.concatenate([whole, whole - by_fold], -1)


class Scores(NamedTuple):
    """One number for each level."""

    codes: Array  # (levels, 1 + folds) int8, as in `Levels.sums`
    evidence: float  # that the levels differ in it, in standard errors


def excess(levels: Levels, observed: Array, expected: Array) -> Scores:
    """The log of each level's hazard ratio, from each row's weighted events."""
    events, usual = levels.sums(observed, expected)
    prior = _prior_events(events[:, 0], usual[:, 0])
    evidence = _spread((events - usual)[:, 0], usual[:, 0], 1)[1]
    return Scores(_codes(CODES_PER_LOG * np.log((events + prior) / (usual + prior))), evidence)


def slopes(levels: Levels, observed: Array, expected: Array, column: Array) -> Scores:
    """How much more steeply each level's hazard rises with a column, by one Newton step."""
    z = _standardised(column, expected)
    moments = expected * z, expected * z * z
    events, usual, at_events, first, second = levels.sums(
        observed, expected, observed * z, *moments
    )
    prior = _prior_events(events[:, 0], usual[:, 0])
    ratio = (events + prior) / (usual + prior)
    score, information = at_events - ratio * first, ratio * (second - first**2 / (usual + prior))
    score -= information * score[:, 0].sum() / (information[:, 0].sum() + TINY)
    return _shrunk(score, information, moments[1] @ (z * z) / (expected.sum() + TINY))


def timing(levels: Levels, observed: Array, hazard: Array) -> Scores:
    """How early each level's events come, by the sample's `hazard` that they had lived through."""
    earliness, events = levels.sums(observed * _standardised(np.exp(-hazard), observed), observed)
    return _shrunk(earliness, events, 0)


def have_no_order(levels: Levels, observed: Array, expected: Array) -> bool:
    """Whether neighbouring levels clearly differ, and nearly as much as any two do."""
    sums = levels.sums(observed, expected)[..., 0]
    events, usual = sums[:, sums[1] > 0]
    both, share = events[1:] + events[:-1], usual[1:] / (usual[1:] + usual[:-1])
    near, evidence = _spread(events[1:] - both * share, both * share * (1 - share), 1)
    # The pairs overlap, which makes the standard error a quarter larger.
    return evidence > 1.25 * CLEAR and near > _spread(events - usual, usual, 1)[0] / 2


def _shrunk(score: Array, information: Array, kurtosis: float) -> Scores:
    """Each level's effect by empirical Bayes, in standard deviations of the true effects."""
    variance, evidence = _spread(score[:, 0], information[:, 0], kurtosis)
    return Scores(_codes(UNIT * score * variance**0.5 / (1 + information * variance)), evidence)


def _spread(score: Array, information: Array, kurtosis: float) -> tuple[float, float]:
    """The variance of the levels' true effects, and the standard errors by which it exceeds 0."""
    weight = (1 + TYPICAL * information) ** -2
    surplus = max(weight @ (score**2 - information), 0)
    noise = np.sqrt(weight**2 @ (2 * information**2 + kurtosis * abs(information)))
    return surplus / (weight @ information**2 + TINY), surplus / (noise + TINY)


def _prior_events(observed: Array, expected: Array) -> float:
    """The inverse of the variance between levels' ratios, by the method of moments."""
    surplus = np.square(observed - expected).sum() - expected.sum()
    return float(np.clip(np.square(expected).sum() / max(surplus, TINY), 1, 1e6))


def _standardised(column: Array, weight: Array) -> Array:
    share = weight / (weight.sum() + TINY)
    centred = column - share @ column
    return centred / np.sqrt(share @ centred**2 + TINY)


def _codes(numbers: Array) -> Array:
    return np.clip(np.rint(numbers), -127, 127).astype(np.int8)
