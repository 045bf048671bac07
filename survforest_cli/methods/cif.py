"""`cif`: the conditional inference forest of Hothorn et al. (2006).

A permutation test picks each split's feature, so one with many values has no advantage.
"""

import dataclasses

import numpy as np

from survforest_cli.features.encoding import DUMMY
from survforest_cli.kernels.growing import Search
from survforest_cli.kernels.splits.permutation import permutation_test
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.methods.forest import parameters
from survforest_cli.methods.forest.growing import fit_forest
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

FEWEST_DRAWN = 5  # features for each split, as in party


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cif(parameters.ForestParameters):
    """A category's dummies are one group of columns, which are tested together."""

    group_start: Array
    significance: float = 0.5

    def search(self, sample: Sample) -> Search:
        return permutation_test(sample, self.group_start, self.significance)


def time_grid(outcome: Outcome, asked: Settings) -> TimeGrid:
    """This forest pools its leaves' counts."""
    return parameters.time_grid(outcome, asked, pools=True)


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """The forest as published, with no tuning."""
    sample, encoding = data.sample, data.encoding
    joins_previous = (encoding.kind == DUMMY) & (np.diff(encoding.bins.source, prepend=-1) == 0)
    defaults = parameters.continuous_defaults(asked, sample, aggregate="pooled")
    defaults["mtry"] = max(defaults["mtry"], FEWEST_DRAWN)
    defaults["group_start"] = np.flatnonzero(np.r_[~joins_previous, True])
    return fit_forest(data, Cif.chosen(asked, sample.columns, **defaults), workers)
