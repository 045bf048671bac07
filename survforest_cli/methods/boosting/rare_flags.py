"""Finish the effects of rare flags.

Stopping early and blending both suit the bulk of the rows, and so leave a strong effect on a few
of them half fitted. Where such an effect is beyond doubt, one stump takes it the rest of the way.
"""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure, spent
from survforest_cli.kernels.types import TREE_LAYOUT, Array, Sample, Trees

RARE = 0.02  # of the rows
CERTAIN, UNFINISHED = 25.0, 3.0  # chi-squares: against the whole sample, and against the model
PRIOR_EVENTS = 0.5


class Flag(NamedTuple):
    """A cut of one column that sets a few rows apart."""

    column: int
    threshold: int
    right: bool  # whether the rare rows are those above the threshold
    rows: Array


def strong_flags(sample: Sample, observed: Array, expected: Array) -> list[Flag]:
    """The columns that nearly always have one extreme code, and matter when they do not."""
    x, flags = sample.x[:, : sample.columns], []
    for right, usual in ((True, x.min(0)), (False, x.max(0))):
        counts = np.count_nonzero(x != usual, axis=0)
        for column in np.flatnonzero((counts > 0) & (counts <= RARE * len(x))).tolist():
            rows = np.flatnonzero(x[:, column] != usual[column])
            if _deviance(observed[rows].sum(), expected[rows].sum()) > CERTAIN:
                flags.append(Flag(column, int(usual[column]) - (not right), right, rows))
    return flags


def stumps(flags: list[Flag], exposure: Exposure) -> list[Trees]:
    """A tree of one split for each unfinished flag, fitted in turn since flags may overlap."""
    survived, fatal, found = exposure.survived.sum(1), exposure.fatal.astype(float), []
    for flag in flags:
        events = exposure.events[flag.rows]
        expected = survived[flag.rows].sum() + events @ spent(fatal[flag.rows])
        if _deviance(events.sum(), expected) > UNFINISHED:
            rise = round(math.log((events.sum() + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)), 2)
            survived[flag.rows] *= math.exp(rise)
            fatal[flag.rows] *= math.exp(rise)
            found.append(_stump(flag, rise))
    return found


def _deviance(observed: float, expected: float) -> float:
    """The Poisson deviance of a count, which is about a chi-square."""
    observed, expected = observed + PRIOR_EVENTS, expected + PRIOR_EVENTS
    return 2 * (observed * math.log(observed / expected) - observed + expected)


def _stump(flag: Flag, rise: float) -> Trees:
    arrays: dict[str, list[float]] = {
        "node_start": [0, 3],
        "left": [2, 0, 0],
        "threshold": [flag.threshold, -1, -1],
        "term_start": [0, 1, 1, 1],
        "column": [flag.column],
        "coefficient": [1],
        "tally_start": [0, 0, flag.right, 1],
        "step": [0],
        "at_risk": [0],
        "events": [rise],
        "competing": [],
    }
    return Trees(*(np.array(arrays[name], kind) for name, (kind, _) in TREE_LAYOUT.items()))
