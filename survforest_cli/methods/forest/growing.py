"""Grow a forest in batches of trees, and join them as they arrive so that none is held twice."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import log
from survforest_cli.kernels.growing import grow_trees
from survforest_cli.kernels.types import TREE_LAYOUT, Sample, Trees, tree_array_length, tree_sizes
from survforest_cli.methods.forest.fitted import Forest
from survforest_cli.methods.forest.parameters import ForestParameters, why_none_held_out
from survforest_cli.methods.interface import Result
from survforest_cli.parallel import Workers, slices

BATCH_EFFORT = 400_000  # rows; a batch then takes about a tenth of a second
COLUMNS_PER_EFFORT = 16  # drawn columns that cost as much as all the rest of a row's work
FIRST_ROOM = 100_000  # nodes
TERMS_PER_NODE, TALLIES_PER_NODE = 8, 4  # a first guess
SPARE_ROOM = 1.25  # beyond what the trees so far foretell; memory that is never touched is free


class Batch(NamedTuple):
    """One task: some of a forest's trees, by their numbers."""

    parameters: ForestParameters
    trees: slice


def fit_forest(sample: Sample, parameters: ForestParameters, workers: Workers) -> Result:
    """Grow a forest with these parameters as they stand."""
    count, effort = parameters.trees, tree_effort(sample, parameters)
    # A forest that takes less time than starting joblib is one batch.
    size = count if count * effort <= 2 * BATCH_EFFORT else max(BATCH_EFFORT // effort, 2)
    batches = [Batch(parameters, trees) for trees in slices(count, size)]
    with contextlib.closing(workers.map(grow_batch, sample, batches, "Growing trees")) as parts:
        trees = join(parts, count)
    if not trees.left.any() and parameters.max_depth:
        log.warning(
            "No tree made a split, so every row gets the same prediction. "
            "Add rows, or lower --min-leaf, --min-split or the other limits on splitting."
        )
    why = why_none_held_out(parameters.sampling, parameters.sample_fraction, parameters.resample)
    forest = Forest(trees, parameters.bagging, parameters.aggregate)
    return Result(forest, vars(parameters), why_none_held_out=why)


def tree_effort(sample: Sample, parameters: ForestParameters) -> int:
    """Roughly the time that one tree takes, counted in rows of a narrow oblique forest."""
    return sample.step.size * parameters.effort * max(parameters.mtry // COLUMNS_PER_EFFORT, 1)


def grow_batch(sample: Sample, batch: Batch) -> Trees:
    """Grow some trees on one thread. A tree depends only on its number, whatever its batch."""
    return join(_grow_parts(sample, batch), batch.trees.stop - batch.trees.start)


def _grow_parts(sample: Sample, batch: Batch) -> Iterator[Trees]:
    """The kernel fills the room that it is given, and is then given twice as much."""
    parameters, first, room = batch.parameters, batch.trees.start, FIRST_ROOM
    search, work = parameters.search(sample), parameters.workspace(sample)
    while first < batch.trees.stop:
        tallies = TALLIES_PER_NODE * room + sample.steps
        sizes = {"trees": batch.trees.stop - first, "nodes": room, "tallies": tallies}
        sizes["terms"] = TERMS_PER_NODE * room + sample.columns
        trees = empty_trees(sizes | {"competing_tallies": tallies if sample.causes > 1 else 0})
        if grown := grow_trees(search, sample, parameters.rules, work, first, trees):
            yield first_trees(trees, grown)
        first, room = first + grown, 2 * room


def empty_trees(sizes: dict[str, int]) -> Trees:
    """Room for so many trees, nodes, terms and tallies."""
    layout = TREE_LAYOUT.items()
    return Trees(*(np.empty(tree_array_length(name, sizes), kind) for name, (kind, _) in layout))


def first_trees(trees: Trees, count: int) -> Trees:
    """A view of the first `count` trees."""
    sizes = tree_sizes(trees, count)
    return Trees(*(a[: tree_array_length(name, sizes)] for name, a in trees._asdict().items()))


def join(parts: Iterable[Trees], count: int) -> Trees:
    """One forest from parts that hold `count` trees in all."""
    parts = iter(parts)
    forest = next(parts)
    held = room = _sizes(forest)
    for part in parts:
        needed = {kind: held[kind] + size for kind, size in _sizes(part).items()}
        if any(needed[kind] > room[kind] for kind in room):
            growth = SPARE_ROOM * count / needed["trees"]
            room = {kind: math.ceil(size * growth) for kind, size in needed.items()}
            earlier, forest = first_trees(forest, held["trees"]), empty_trees(room)
            for source, target in zip(earlier, forest, strict=True):
                target[: source.size] = source
        _append(forest, held, part)
        held = needed
    return first_trees(forest, count)


def _sizes(trees: Trees) -> dict[str, int]:
    return tree_sizes(trees, trees.node_start.size - 1)


def _append(forest: Trees, held: dict[str, int], part: Trees) -> None:
    for name, source, target in zip(Trees._fields, part, forest, strict=True):
        end = tree_array_length(name, held)
        items = source[1:] + target[end - 1] if name.endswith("_start") else source
        target[end : end + items.size] = items
