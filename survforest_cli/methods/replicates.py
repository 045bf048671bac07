"""Small refits on half of the subjects, which show how far a risk moves with the training sample.

An estimate from half of a sample strays from the whole sample's about as far as that one strays
from other whole samples. That is stability, and not a confidence interval: it knows no bias.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from survforest_cli.errors import InputError, require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.methods.interface import (
    Description,
    Fitted,
    Method,
    Predictor,
    Result,
    Stored,
    TrainingData,
)
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.time_grid import TimeGrid

# A refit has this share of the forest's trees, within a range. Fewer could not be corrected.
TREE_SHARE, FEWEST_TREES, MOST_TREES = 1 / 7, 30, 50


@dataclasses.dataclass(frozen=True)
class Replicated:
    """Any fitted model, with its replicates kept beside it."""

    kind: ClassVar = "replicated"
    array_types: ClassVar[dict[str, str]] = {}

    inner: Fitted
    replicates: Sequence[Fitted]

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return self.inner.prepare(encoding, values, codes)

    def sources(self, encoding: Encoding) -> Array:
        return self.inner.sources(encoding)

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        return self.inner.predictor(grid, steps, workers)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        return self.inner.risks_by_tree(grid, steps, inputs)

    def sketch(self, number: int) -> Fitted:
        return self.inner.sketch(number)

    def describe(self, encoding: Encoding) -> Description:
        return self.inner.describe(encoding)

    def stored(self) -> Stored:
        return Stored({}, {}, [self.inner, *self.replicates])

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        return cls(stored.parts[0], stored.parts[1:])

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        values = np.zeros((len(encoding.features), 0))
        codes = encoding.codes(values)
        own = self.prepare(encoding, values, codes).dtype
        for fitted in (self.inner, *self.replicates):
            fitted.check(encoding, grid)
            require(fitted.prepare(encoding, values, codes).dtype == own, "replicates")


def add_replicates(
    method: Method, data: TrainingData, asked: Settings, result: Result, workers: Workers
) -> Result:
    """Refit on both halves of several random divisions, with the settings that were chosen."""
    assert asked.replicates
    chosen = {k: v for k, v in result.chosen.items() if k in vars(asked) and asked.applies(k)}
    if asked.method == "discrete" and not asked.min_split:
        chosen.pop("min_split")  # giving it would turn the correction off
    if "trees" in chosen:
        few = np.clip(TREE_SHARE * chosen["trees"], FEWEST_TREES, MOST_TREES)
        chosen["trees"] = min(chosen["trees"], int(few))
    settings = dataclasses.replace(asked, **chosen)
    shared, numbers = (method.fit, data, settings), range(asked.replicates)
    replicates = list(workers.map(_refit, shared, numbers, "Replicating"))
    return result._replace(fitted=Replicated(result.fitted, replicates))


def _refit(shared: tuple[Any, TrainingData, Settings], number: int) -> Fitted:
    fit, data, settings = shared
    division, side = divmod(number, 2)
    fold = fold_of(data.sample.subject, settings.seed ^ (division + 1) << 20, 2)
    rows = np.flatnonzero(fold == side)
    sample, cohort = data.sample.take(rows), data.cohort.take(data.order[rows])
    if not (sample.status == EVENT).any():
        raise InputError("There are too few events for --replicates: half of the rows have none.")
    half = data._replace(sample=sample, cohort=cohort, order=np.arange(rows.size))
    own = dataclasses.replace(settings, seed=settings.seed ^ (number + 1))
    return fit(half, own, Workers(1)).fitted
