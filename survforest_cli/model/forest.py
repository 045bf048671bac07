"""Grow a forest: settings become rules and a search, and trees are grown in batches."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli.data.encoding import DUMMY, Encoding
from survforest_cli.data.identity import first_alike
from survforest_cli.kernels import axis, cox_path, discrete, inference, oblique
from survforest_cli.kernels.growing import Search, grow_trees
from survforest_cli.kernels.types import (
    EVENT_TIMES,
    EVERY_CHANGE,
    ONE_HAZARD,
    Array,
    Bagging,
    Rules,
    Sample,
    Trees,
)
from survforest_cli.kernels.workspace import NO_LEADERS, new_workspace
from survforest_cli.model.joining import empty_trees, first_trees, join
from survforest_cli.model.settings import Settings
from survforest_cli.parallel import Workers, slices

ITERATIONS = {"diagonal": 1, "full": 3}
EFFORT = {"orsf": 20, "orsf-cv": 80, "rsf": 4, "cif": 4, "discrete": 4}  # a row, against oblique
MOST_DISTINCT = 0.8  # the share of rows, up to which merging their repeats pays
FIRST_ROOM = 100_000  # nodes
BATCH_EFFORT = 400_000  # rows; a batch then takes about a tenth of a second


class Seedbed(NamedTuple):
    """All that a worker needs besides the settings."""

    sample: Sample
    group_start: Array
    leader: Array = NO_LEADERS


class Batch(NamedTuple):
    settings: Settings
    trees: slice


def new_seedbed(sample: Sample, encoding: Encoding, method: str) -> Seedbed:
    joins_previous = (encoding.kind == DUMMY) & (np.diff(encoding.steps.source, prepend=-1) == 0)
    leader = first_alike(sample) if method == "discrete" else NO_LEADERS
    if np.count_nonzero(leader == np.arange(leader.size)) > MOST_DISTINCT * leader.size:
        leader = NO_LEADERS
    return Seedbed(sample, np.flatnonzero(np.r_[~joins_previous, True]), leader)


def bagging_of(settings: Settings) -> Bagging:
    return Bagging(settings.seed, settings.sample_fraction or 1.0, settings.sampling == "bootstrap")


def rules_of(settings: Settings) -> Rules:
    continuous = EVERY_CHANGE if settings.aggregate in ("pooled", "weighted") else EVENT_TIMES
    return Rules(
        bagging=bagging_of(settings),
        mtry=settings.mtry or 1,
        cuts=settings.cuts or 0,
        tries=settings.tries or 1,
        threshold=settings.min_statistic or 0.0,
        min_leaf=settings.min_leaf or 1,
        min_leaf_events=settings.min_leaf_events or 0,
        min_split=settings.min_split or 2,
        min_split_events=settings.min_split_events or 1,
        max_depth=settings.max_depth or 0,
        leaves=ONE_HAZARD if settings.method == "discrete" else continuous,
    )


def search_of(settings: Settings, seedbed: Seedbed) -> Search:
    sample, mtry = seedbed.sample, settings.mtry or 1
    match settings.method:
        case "oblique":
            shrinkage, early = settings.shrinkage or 0.0, settings.early_share or 0.0
            iterations = ITERATIONS[settings.step or "diagonal"]
            return oblique.scoring_step(sample, mtry, iterations, shrinkage, early)
        case "orsf" | "orsf-cv":
            alpha, gamma = settings.alpha or 0.0, settings.gamma or 0.0
            return cox_path.cox_path(sample, mtry, alpha, gamma, settings.method == "orsf-cv")
        case "rsf":
            return axis.AxisCuts(settings.cuts == 0)
        case "cif":
            return inference.permutation_test(
                sample, seedbed.group_start, settings.significance or 1.0
            )
    return discrete.PeriodSplits(settings.split == "hellinger")


def tree_effort(sample: Sample, settings: Settings) -> int:
    return sample.step.size * EFFORT.get(settings.method, 1) * max((settings.mtry or 1) // 16, 1)


def grow_forest(seedbed: Seedbed, settings: Settings, workers: Workers) -> Trees:
    count, effort = settings.trees or 1, tree_effort(seedbed.sample, settings)
    # A forest that takes less time than starting joblib is one batch.
    size = count if count * effort <= 2 * BATCH_EFFORT else max(BATCH_EFFORT // effort, 2)
    batches = [Batch(settings, trees) for trees in slices(count, size)]
    with contextlib.closing(workers.map(grow_batch, seedbed, batches, "Growing trees")) as parts:
        return join(parts, count)


def grow_batch(seedbed: Seedbed, batch: Batch) -> Trees:
    return join(_grow_parts(seedbed, batch), batch.trees.stop - batch.trees.start)


def _grow_parts(seedbed: Seedbed, batch: Batch) -> Iterator[Trees]:
    """The kernel fills the room that it is given, and is then given twice as much."""
    sample, settings = seedbed.sample, batch.settings
    rules, search = rules_of(settings), search_of(settings, seedbed)
    by_period = settings.resample == "periods"
    work = new_workspace(sample, rules.cuts, rules.max_depth, by_period, seedbed.leader)
    first, room = batch.trees.start, FIRST_ROOM
    while first < batch.trees.stop:
        sizes = {"trees": batch.trees.stop - first, "nodes": room}
        sizes |= {"terms": 8 * room + sample.columns, "tallies": 4 * room + sample.steps}
        trees = empty_trees(sizes | {"rival_tallies": sizes["tallies"] * (sample.causes > 1)})
        if grown := grow_trees(search, sample, rules, work, first, trees):
            yield first_trees(trees, grown)
        first, room = first + grown, 2 * room
