"""Grow boosters, each once without each fold of the subjects, until the held-out rows say stop."""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.rounds import DEPTH, boost, favour_strong_columns, new_booster
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Sample, Trees
from survforest_cli.methods.boosting.booster import FOLDS
from survforest_cli.methods.poisson import Periods
from survforest_cli.methods.trees import count_of, empty_trees, first_trees
from survforest_cli.parallel import Workers, slices

OVERRUN = 1.25  # the mean of the folds is less noisy than any one, and so bears more trees
EFFORT, FEWEST_ROUNDS, MOST_ROUNDS = 8_000_000, 80, 250  # effort is rows times rounds
# A tree draws a share of as many columns as make so many cells. Few rows need trees that differ.
CELLS, FEWEST_COLUMNS, MOST_COLUMNS = 200_000, 32, 256
FEW_ROWS, SHARE_IF_FEW, SHARE = 4000, 0.5, 0.8


class Boosting(NamedTuple):
    """What every task shares."""

    sample: Sample
    periods: Periods
    forest: list[Array]  # by cause, (rows, periods): the forest's log ratios, out of bag
    seed: int


class Task(NamedTuple):
    """One booster, without one fold."""

    cause: int  # from 0
    from_forest: bool  # whether it starts from the forest's hazard, or from the sample's
    fold: int


def grow_boosters(
    job: Boosting, kinds: list[tuple[int, bool]], workers: Workers
) -> list[list[Trees]]:
    """For each cause and start, its folds' trees up to the round that is best over all folds.

    A round chosen by each fold for itself would flatter its held-out rows.
    """
    tasks = [Task(*kind, fold) for kind in kinds for fold in range(FOLDS)]
    results = list(workers.map(boost_fold, job, tasks, "Boosting"))
    boosters = []
    for folds in (results[part] for part in slices(len(tasks), FOLDS)):
        best = round(OVERRUN * int(np.nan_to_num(sum(gains for _, gains in folds)).argmax()))
        boosters.append([first_trees(trees, min(best, count_of(trees))) for trees, _ in folds])
    return boosters


def boost_fold(job: Boosting, task: Task) -> tuple[Trees, Array]:
    """The trees, and after each round the gain in the held-out rows' log-likelihood."""
    held = fold_of(job.sample.subject, job.seed, FOLDS) == task.fold
    order, periods, rows = np.argsort(held, kind="stable"), job.periods, held.size
    sample = job.sample.take(order)
    start = np.exp(job.forest[task.cause][order]) if task.from_forest else None
    exposure, trained = periods.exposure(sample, task.cause, start), int(np.sum(~held))
    room = min(max(CELLS // rows, FEWEST_COLUMNS), MOST_COLUMNS, sample.columns)
    mtry = math.ceil(room * (SHARE_IF_FEW if rows < FEW_ROWS else SHARE))
    seed = int(np.random.SeedSequence([job.seed, *map(int, task)]).generate_state(1, "u8")[0])
    booster = new_booster(sample.x, sample.columns, exposure, periods.count, trained, mtry, seed)
    favour_strong_columns(booster)
    rounds = int(np.clip(EFFORT // rows, FEWEST_ROUNDS, MOST_ROUNDS))
    leaves = rounds * 2**DEPTH
    sizes = {"trees": rounds, "nodes": 2 * leaves, "terms": leaves}
    trees, gains = empty_trees(sizes | {"tallies": leaves * periods.count}), np.zeros(rounds + 1)
    grown = boost(booster, _first_rate(rows), trees, gains)
    gains[grown:] = gains[grown]
    return first_trees(trees, grown), gains


def _first_rate(rows: int) -> float:
    """0.07 up to 1,000 rows, and then rising with their cube root: more rows bear longer steps."""
    return round(0.07 * max(rows / 1000, 1) ** 0.33, 2)
