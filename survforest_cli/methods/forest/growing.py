"""Grow a forest in batches of trees, which are joined as they arrive."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from survforest_cli.errors import log
from survforest_cli.kernels.growing import grow_trees
from survforest_cli.kernels.types import Sample, Trees
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.forest.fitted import Forest
from survforest_cli.methods.forest.parameters import ForestParameters, why_none_held_out
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.trees import empty_trees, first_trees, join
from survforest_cli.parallel import Workers, slices

BATCH_EFFORT = 400_000  # rows; a batch then takes about a tenth of a second
COLUMNS_PER_EFFORT = 16  # drawn columns that cost as much as all the rest of a row's work
FIRST_ROOM = 100_000  # nodes
TERMS_PER_NODE, TALLIES_PER_NODE = 8, 4  # a first guess


class TreeTask(NamedTuple):
    """One task: some of a forest's trees, by their numbers."""

    parameters: ForestParameters
    trees: slice


def fit_forest(data: TrainingData, parameters: ForestParameters, workers: Workers) -> Result:
    """Grow a forest with these parameters as they stand."""
    sample = data.sample
    count, effort = parameters.trees, tree_effort(sample, parameters)
    # A forest that takes less time than starting joblib is one batch.
    size = count if count * effort <= 2 * BATCH_EFFORT else max(BATCH_EFFORT // effort, 2)
    batches = [TreeTask(parameters, trees) for trees in slices(count, size)]
    with contextlib.closing(workers.map(grow_batch, sample, batches, "Growing trees")) as parts:
        trees = join(parts, count)
    if not trees.left.any() and parameters.max_depth and not data.quick:
        log.warning(
            "No tree made a split, so every row gets the same prediction. "
            "Add rows, or lower --min-leaf, --min-split or the other limits on splitting."
        )
    why = why_none_held_out(parameters.sampling, parameters.sample_fraction, parameters.resample)
    forest = Forest(trees, parameters.bagging, parameters.aggregate)
    return Result(Fitted(data.encoding, data.grid, forest), vars(parameters), why_none_held_out=why)


def tree_effort(sample: Sample, parameters: ForestParameters) -> int:
    """Roughly the time that one tree takes, counted in rows of a narrow oblique forest."""
    return sample.step.size * parameters.effort * max(parameters.mtry // COLUMNS_PER_EFFORT, 1)


def grow_batch(sample: Sample, batch: TreeTask) -> Trees:
    """Grow some trees on one thread. A tree depends only on its number, whatever its batch."""
    return join(_grow_parts(sample, batch), batch.trees.stop - batch.trees.start)


def _grow_parts(sample: Sample, batch: TreeTask) -> Iterator[Trees]:
    """The kernel fills the room that it is given, and is then given twice as much."""
    parameters, first, room = batch.parameters, batch.trees.start, FIRST_ROOM
    search, work = parameters.search(sample), parameters.workspace(sample)
    while first < batch.trees.stop:
        tallies = TALLIES_PER_NODE * room + sample.steps
        sizes = {"trees": batch.trees.stop - first, "nodes": room, "tallies": tallies}
        sizes["terms"] = TERMS_PER_NODE * room + sample.columns
        trees = empty_trees(sizes, sample.causes)
        if grown := grow_trees(search, sample, parameters.rules, work, first, trees):
            yield first_trees(trees, grown)
        first, room = first + grown, 2 * room
