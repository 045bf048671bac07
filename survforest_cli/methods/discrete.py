"""`discrete`: the discrete-time forest of Schmid et al. (2020).

Each period that a subject lives through is one observation, a person-period, which either has the
event or not. Trees classify these, with the period as one more column.
"""

import dataclasses
import math

import numpy as np

from survforest_cli.features.fingerprints import first_alike
from survforest_cli.kernels.growing import Search
from survforest_cli.kernels.splits.discrete import PeriodSplits
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.kernels.workspace import NONE_ALIKE, Workspace, new_workspace
from survforest_cli.methods.forest import parameters
from survforest_cli.methods.forest.growing import fit_forest
from survforest_cli.methods.forest.tuning import Changes, Tuning
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.recipe import fit_tuned, thinned
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid, period_grid

BAG_ROWS = 200_000  # at most; each stands for many person-periods
SMALLEST_SPLIT, MOST_NODES = 100, 200  # a node to split has this many, and 1/200 of the bag's
MOST_DISTINCT = 0.8  # the share of rows, up to which merging their repeats pays


@dataclasses.dataclass(frozen=True, kw_only=True)
class Discrete(parameters.ForestParameters):
    """Sizes count person-periods."""

    aggregate: str = "hazard"
    min_leaf: int = 1
    split: str = "hellinger"
    # By row, the first that is just like it. Periods and categories make many rows alike, and
    # growing each set as one weighted row gives the same trees several times sooner.
    first_alike: Array = dataclasses.field(compare=False)

    def search(self, sample: Sample) -> Search:
        return PeriodSplits(hellinger=self.split == "hellinger")

    def workspace(self, sample: Sample) -> Workspace:
        by_period = self.resample == "periods"
        return new_workspace(sample, self.cuts, self.max_depth, by_period, self.first_alike)


def time_grid(outcome: Outcome, asked: Settings) -> TimeGrid:
    """Whole-number times are periods as they stand, and --intervals groups any others."""
    return period_grid(outcome, asked.intervals)


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """Tuned and corrected, unless --no-tune or a node size asks for the paper's method."""
    # This forest tests nothing, so its weights need only keep the number of person-periods.
    weight = data.sample.weight / data.sample.weight.mean(dtype=float)
    data = thinned(data._replace(sample=data.sample._replace(weight=weight.astype("f4"))), asked)
    sample = data.sample
    sampling = "bootstrap" if asked.resample == "periods" else "subsample"
    bag, alike = parameters.bag_defaults(asked, sample, sampling, BAG_ROWS), first_alike(sample)
    in_bag = (
        float((sample.step - sample.entry) @ sample.weight.astype(float)) * bag["sample_fraction"]
    )
    distinct = np.count_nonzero(alike == np.arange(alike.size))
    defaults = bag | {"mtry": math.isqrt(sample.columns + 1)}
    defaults["min_split"] = max(SMALLEST_SPLIT, round(in_bag / MOST_NODES))
    defaults["first_alike"] = alike if distinct <= MOST_DISTINCT * alike.size else NONE_ALIKE
    chosen = Discrete.chosen(asked, sample.columns + 1, **defaults)  # the period is a column too
    if not asked.boosts:
        return fit_forest(data, chosen, workers)
    tuning = Tuning((_columns_and_cuts, _node_size), evidence=1.0, fewest_events=20)
    return fit_tuned(data, asked, chosen, tuning, workers)


def _columns_and_cuts(now: Discrete, columns: int) -> Changes:
    more = min(3 * now.mtry, columns + 1)
    return [{"cuts": 1}, {"mtry": more}, {"mtry": more, "cuts": 1}]


def _node_size(now: Discrete, columns: int) -> Changes:
    return [{"min_split": max(round(now.min_split * by), 2)} for by in (0.15, 0.4, 2.5, 6)]
