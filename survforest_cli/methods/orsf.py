"""`orsf` and `orsf-cv`: the oblique random survival forest of Jaeger et al. (2019).

A node's candidate directions are elastic-net Cox models: one of each size, or with `orsf-cv` the
two that cross-validation picks.
"""

import dataclasses
from typing import ClassVar

from survforest_cli.kernels.growing import Search
from survforest_cli.kernels.splits.cox_path import cox_path
from survforest_cli.kernels.types import Sample
from survforest_cli.methods.forest import parameters
from survforest_cli.methods.forest.growing import fit_forest
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers

time_grid = parameters.time_grid


@dataclasses.dataclass(frozen=True, kw_only=True)
class Orsf(parameters.ForestParameters):
    """The defaults are those of the authors' package."""

    effort: ClassVar[int] = 20
    cross_validates: ClassVar[bool] = False

    cuts: int = 25
    min_statistic: float = 0.455  # the chi-square of a p-value of 0.5
    min_leaf_events: int = 1
    min_split_events: int = 5
    alpha: float = 0.5
    gamma: float = 0.5

    def search(self, sample: Sample) -> Search:
        return cox_path(sample, self.mtry, self.alpha, self.gamma, self.cross_validates)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossValidatedOrsf(Orsf):
    """The same, with the penalty chosen by five folds in each node."""

    effort: ClassVar[int] = 80
    cross_validates: ClassVar[bool] = True

    alpha: float = 0.05


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """The forest as published, with no tuning."""
    parameters.refuse_every_cut(asked)
    kind = CrossValidatedOrsf if asked.method == "orsf-cv" else Orsf
    defaults = parameters.continuous_defaults(asked, data.sample)
    return fit_forest(data, kind.chosen(asked, data.sample.columns, **defaults), workers)
