"""`rsf`: the random survival forest of Ishwaran et al. (2008), which splits on one column."""

import dataclasses

from survforest_cli.kernels.growing import Search
from survforest_cli.kernels.splits.axis import AxisCuts
from survforest_cli.kernels.types import Sample
from survforest_cli.methods.forest import parameters
from survforest_cli.methods.forest.growing import fit_forest
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers

time_grid = parameters.time_grid


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rsf(parameters.ForestParameters):
    """With no cuts to draw, it tries them all."""

    cuts: int = 10
    min_leaf_events: int = 1
    min_split_events: int = 5

    def search(self, sample: Sample) -> Search:
        return AxisCuts(exhaustive=self.cuts == 0)


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """The forest on bootstrap samples, with no tuning."""
    defaults = parameters.continuous_defaults(asked, data.sample, sampling="bootstrap")
    return fit_forest(data, Rsf.chosen(asked, data.sample.columns, **defaults), workers)
