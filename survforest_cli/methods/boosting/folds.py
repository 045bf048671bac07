"""Grow boosters, each once without each fold of the subjects, until the held-out rows say stop."""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.boosting.multipliers import Exposure
from survforest_cli.kernels.boosting.rounds import DEPTH, boost, favour_strong_columns, new_booster
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Sample, Trees
from survforest_cli.methods.boosting.booster import FOLDS, Booster
from survforest_cli.methods.poisson import Periods
from survforest_cli.methods.trees import count_of, empty_trees, first_trees, join_groups
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.thinning import RARE

OVERRUN = 1.25  # the mean of the folds is less noisy than any one, and so bears more trees
MONOTONE_OVERRUN = 1.1  # less, since the noise of monotone trees all leans one way
EFFORT, FEWEST_ROUNDS, MOST_ROUNDS = 8_000_000, 80, 250  # effort is rows times rounds
# A tree draws a share of as many columns as make so many cells. Few rows need trees that differ.
CELLS, FEWEST_COLUMNS, MOST_COLUMNS = 200_000, 32, 256
MANY_ROWS = 20_000  # up to which the rate is slow enough for any share of events
FEW_ROWS, SHARE_IF_FEW, SHARE = 4000, 0.5, 0.8


class Boosting(NamedTuple):
    """What every task shares."""

    sample: Sample
    periods: Periods
    forest: list[Array]  # by cause, (rows, periods): the forest's log ratios, out of bag
    seed: int
    direction: Array  # by column: 1 if the event's risk must not fall with it, -1 not rise, or 0

    def direction_of(self, cause: int) -> Array:
        """The same for a cause's hazard. A rise in a competing one would lower the event's risk."""
        return -self.direction if cause else self.direction


class Task(NamedTuple):
    """One booster, without one fold."""

    cause: int  # from 0
    from_forest: bool  # whether it starts from the forest's hazard, or from the sample's
    fold: int


def grow_boosters(
    job: Boosting, kinds: list[tuple[int, bool]], workers: Workers
) -> list[list[Trees]]:
    """For each cause and start, its folds' trees."""
    tasks = [Task(*kind, fold) for kind in kinds for fold in range(FOLDS)]
    overrun = MONOTONE_OVERRUN if job.direction.any() else OVERRUN
    return _stopped_together(list(workers.map(boost_fold, job, tasks, "Boosting")), overrun)


def boost_exposures(
    rows: Inputs,
    columns: Array,
    exposures: list[Exposure],
    periods: int,
    seed: int,
    workers: Workers,
) -> Booster:
    """Multipliers of any hazard, from each cause's exposure to it. Trees split only `columns`."""
    x = np.zeros((len(rows.x), padded(max(columns.size, 1))), np.int8)
    x[:, : columns.size] = rows.x[:, columns]
    shared = Inputs(x, rows.subject), max(columns.size, 1), exposures, periods, seed
    tasks = [Task(cause, False, fold) for cause in range(len(exposures)) for fold in range(FOLDS)]
    causes = _stopped_together(list(workers.map(_boost_exposure, shared, tasks, "Boosting")))
    trees, fold_start = join_groups([trees for folds in causes for trees in folds])
    column = columns[trees.column].astype(trees.column.dtype)
    return Booster(trees._replace(column=column), fold_start, seed)


def _stopped_together(
    results: list[tuple[Trees, Array]], overrun: float = OVERRUN
) -> list[list[Trees]]:
    """Each booster's trees, up to the round that is best over all of its folds.

    A round chosen by each fold for itself would flatter its held-out rows.
    """
    boosters = []
    for folds in (results[part] for part in slices(len(results), FOLDS)):
        best = round(overrun * int(np.nan_to_num(sum(gains for _, gains in folds)).argmax()))
        boosters.append([first_trees(trees, min(best, count_of(trees))) for trees, _ in folds])
    return boosters


def boost_fold(job: Boosting, task: Task) -> tuple[Trees, Array]:
    """From the forest's hazard, or from the whole sample's."""
    order, trained = _held_out_last(job.sample.subject, job.seed, task.fold)
    sample, periods = job.sample.take(order), job.periods
    start = np.exp(job.forest[task.cause][order]) if task.from_forest else None
    exposure, direction = periods.exposure(sample, task.cause, start), job.direction_of(task.cause)
    # Many rows with few events bear no longer steps than fewer rows would.
    worth = min(order.size, max(round(np.count_nonzero(exposure.events) / RARE), MANY_ROWS))
    return _grow(sample.x, direction, exposure, periods.count, trained, [job.seed, *task], worth)


def _boost_exposure(
    shared: tuple[Inputs, int, list[Exposure], int, int], task: Task
) -> tuple[Trees, Array]:
    rows, columns, exposures, periods, seed = shared
    order, trained = _held_out_last(rows.subject, seed, task.fold)
    exposure = Exposure(*(own[order] for own in exposures[task.cause]))
    return _grow(
        rows.x[order], np.zeros(columns), exposure, periods, trained, [seed, *task], order.size
    )


def _held_out_last(subject: Array, seed: int, fold: int) -> tuple[Array, int]:
    """An order of the rows, and how many of them are fitted."""
    held = fold_of(subject, seed, FOLDS) == fold
    return np.argsort(held, kind="stable"), int(np.sum(~held))


def _grow(
    x: Array,
    direction: Array,
    exposure: Exposure,
    periods: int,
    trained: int,
    seeds: list[int],
    worth: int,
) -> tuple[Trees, Array]:
    """The trees, and after each round the gain in the held-out rows' log-likelihood.

    The rows are `worth` so many with a common event.
    """
    rows = len(x)
    room = min(max(CELLS // rows, FEWEST_COLUMNS), MOST_COLUMNS, direction.size)
    mtry = math.ceil(room * (SHARE_IF_FEW if rows < FEW_ROWS else SHARE))
    seed = int(np.random.SeedSequence([*map(int, seeds)]).generate_state(1, "u8")[0])
    booster = new_booster(x, direction, exposure, periods, trained, mtry, seed)
    favour_strong_columns(booster)
    rounds = int(np.clip(EFFORT // rows, FEWEST_ROUNDS, MOST_ROUNDS))
    leaves = rounds * 2**DEPTH
    sizes = {"trees": rounds, "nodes": 2 * leaves, "terms": leaves}
    trees, gains = empty_trees(sizes | {"tallies": leaves * periods}), np.zeros(rounds + 1)
    grown = boost(booster, _first_rate(worth), trees, gains)
    gains[grown:] = gains[grown]
    return first_trees(trees, grown), gains


def _first_rate(rows: int) -> float:
    """0.07 up to 1,000 rows, and then rising with their cube root: more rows bear longer steps."""
    return round(0.07 * max(rows / 1000, 1) ** 0.33, 2)
