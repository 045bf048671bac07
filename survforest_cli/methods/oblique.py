"""`oblique`, the default: a forest that splits on a weighted sum of columns.

The weights are one damped Cox scoring step in the node, after Jaeger et al. (2023).
"""

import dataclasses
import math
from typing import ClassVar

from survforest_cli.kernels.growing import Search
from survforest_cli.kernels.splits.oblique import cox_score
from survforest_cli.kernels.types import Sample
from survforest_cli.methods.forest import parameters
from survforest_cli.methods.forest.growing import fit_forest
from survforest_cli.methods.forest.tuning import Changes, Tuning
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.recipe import fit_tuned, thinned
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.thinning import rows_worth_keeping
from survforest_cli.survival.time_grid import TimeGrid

ITERATIONS = {"diagonal": 1, "full": 3}  # of conjugate gradients, for each --step


@dataclasses.dataclass(frozen=True, kw_only=True)
class Oblique(parameters.ForestParameters):
    """Its defaults were chosen on public cohorts and simulations."""

    effort: ClassVar[int] = 1

    cuts: int = 2
    tries: int = 4
    min_statistic: float = 6.0
    min_split_events: int = 5
    step: str = "diagonal"
    shrinkage: float = 2.0
    early_share: float = 0.5

    def search(self, sample: Sample) -> Search:
        return cox_score(sample, self.mtry, ITERATIONS[self.step], self.shrinkage, self.early_share)


def time_grid(outcome: Outcome, asked: Settings) -> TimeGrid:
    """Thinning gives the rows unequal weights, and the trees' counts are then pooled."""
    idle = len(outcome) > parameters.UNEQUAL_WEIGHTS * rows_worth_keeping(outcome.status)
    return parameters.time_grid(outcome, asked, pools=idle and asked.thins)


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """The forest, tuned, recalibrated and corrected unless --no-tune was given."""
    parameters.refuse_every_cut(asked)
    data = thinned(data, asked)
    sample, mtry = data.sample, math.ceil(2 * math.sqrt(data.sample.columns))
    # A direction with many terms fits noise, which only a larger leaf averages away.
    smallest_leaf = min(max(round(math.sqrt(mtry)), 5), 10)
    defaults = parameters.continuous_defaults(asked, sample, smallest_leaf=smallest_leaf)
    chosen = Oblique.chosen(asked, sample.columns, **defaults | {"mtry": mtry})
    if not asked.tune:
        return fit_forest(data, chosen, workers)
    tuning = Tuning((_columns_per_split, _step_and_depth), evidence=2.5, fewest_events=100)
    return fit_tuned(data, asked, chosen, tuning, workers)


def _columns_per_split(now: Oblique, columns: int) -> Changes:
    """Fewer columns suit a few strong features, and more suit many weak ones."""
    more = {"mtry": min(3 * now.mtry, columns), "cuts": 4, "shrinkage": 0.0, "early_share": 0.0}
    return [{"mtry": math.ceil(now.mtry / 2), "early_share": 0.0}, more]


def _step_and_depth(now: Oblique, columns: int) -> Changes:
    larger_leaves = {"min_leaf": 4 * now.min_leaf, "min_split": 8 * now.min_leaf}
    return [{"step": "full"}, {"min_statistic": 3.0}, {"min_statistic": 14.0}, larger_leaves]
