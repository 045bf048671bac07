"""What each row's outcome says before any feature is looked at."""

from typing import NamedTuple

import numpy as np

from survforest_cli.data.timeline import Placed, Timeline
from survforest_cli.kernels.types import EVENT, RIVAL, Array


class Residuals(NamedTuple):
    """By cause and row, for each unit of weight."""

    observed: Array
    expected: Array
    weight: Array  # by row


def null_residuals(timeline: Timeline, placed: Placed, weight: Array) -> Residuals:
    """The weights are scaled so that a test's nominal variance is its true one.

    That is Kish's effective sample size if the weights are unrelated to the outcome.
    """
    causes = [EVENT, RIVAL][: 1 + bool(timeline.rivals.any())]
    jumps = np.array([timeline.events, timeline.rivals])[: len(causes)] * timeline.life_table.share
    hazard = np.insert(np.cumsum(jumps, axis=1), 0, 0, axis=1)
    observed = np.equal.outer(causes, placed.status)
    expected = hazard[:, placed.step] - hazard[:, placed.entry]
    weight = weight / weight.max()
    nominal = weight * (np.square(observed - expected).sum(0) + 1e-12)
    return Residuals(observed, expected, weight * (nominal.sum() / (weight * nominal).sum()))
