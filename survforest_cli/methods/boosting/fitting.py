"""Fit the booster alone, or as a correction to a forest.

A correction has two boosters. A fresh one starts from the whole sample's hazard, and finds what a
poor forest would hide. A residual one starts from the forest's out-of-bag hazard. Their held-out
predictions say how to blend the two with the forest, and whether that helps at all.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import EVENT, Array, Sample, Trees
from survforest_cli.methods.boosting.blending import balance, blend
from survforest_cli.methods.boosting.fitted import Boosted, TreeSums
from survforest_cli.methods.boosting.folds import Problem, grow_boosters
from survforest_cli.methods.boosting.periods import Periods, choose_knots
from survforest_cli.methods.boosting.stumps import far_tails, rare_flags, spikes, stumps
from survforest_cli.methods.curves import CurvesAt
from survforest_cli.methods.interface import Fitted, Result, read_in_blocks
from survforest_cli.methods.trees import count_of, first_trees, join_groups
from survforest_cli.methods.trial import new_trial, spread_rows
from survforest_cli.parallel import Workers
from survforest_cli.survival.time_grid import TimeGrid

FEWEST_EVENTS = 100  # with fewer, stopping early flatters a booster too much to judge it
MOST_ROWS = 250_000  # that are boosted, which bounds its time and memory


class Correction(NamedTuple):
    """One cause's part of a `Boosted` model, while it is being fitted."""

    power: float
    shift: Array  # by period
    folds: list[Trees]
    helps: bool
    logs: Array  # (spread rows, periods): the held-out log ratios that result


def boost_alone(sample: Sample, grid: TimeGrid, seed: int, workers: Workers) -> Boosted:
    """One fresh booster for each cause."""
    problem = Problem(_thinned(sample), Periods(grid, choose_knots(grid)), [], seed)
    boosters = grow_boosters(problem, [(cause, False) for cause in range(grid.causes)], workers)
    rows, corrections = spread_rows(problem.sample), []
    for cause, folds in enumerate(boosters):
        correction = Correction(0.0, np.zeros(1), folds, True, _held_out(problem, folds, rows))
        corrections.append(_finished(problem, cause, correction))
    return _model(problem, None, corrections)


def correct(result: Result, sample: Sample, grid: TimeGrid, seed: int, workers: Workers) -> Result:
    """Add a correction to a forest, unless held-out rows show that it would add nothing."""
    fails = (sample.status == EVENT) & (sample.weight > 0)
    if np.unique(sample.subject[fails]).size < FEWEST_EVENTS:
        return result
    sample, periods = _thinned(sample), Periods(grid, choose_knots(grid))
    forest = _out_of_bag(result.fitted, sample, grid, periods, workers)
    problem, causes = Problem(sample, periods, forest, seed), range(grid.causes)
    kinds = [(cause, from_forest) for cause in causes for from_forest in (False, True)]
    boosters = grow_boosters(problem, kinds, workers)
    corrections = []
    for cause, fresh, residual in zip(causes, boosters[::2], boosters[1::2], strict=True):
        corrections.append(_finished(problem, cause, _blended(problem, cause, fresh, residual)))
    if not any(correction.helps for correction in corrections):
        return result._replace(remarks=["Boosting added nothing, so the forest stands alone."])
    trial, rows = new_trial(sample, grid), spread_rows(sample)

    def scaled_brier(logs: list[Array]) -> float:
        return trial.scaled_brier(periods.curves(np.array(logs))(trial.steps).risk)

    before = scaled_brier([ratios[rows] for ratios in forest])
    after = scaled_brier([correction.logs for correction in corrections])
    remark = (
        f"A boosted correction took the out-of-bag scaled Brier from {before:.3f} to {after:.3f}."
    )
    return result._replace(fitted=_model(problem, result.fitted, corrections), remarks=[remark])


def _thinned(sample: Sample) -> Sample:
    """About MOST_ROWS rows at most, in whole subjects."""
    return sample.take(mix(sample.subject.astype("u8")) % np.uint64(sample.step.size) < MOST_ROWS)


def _out_of_bag(
    forest: Fitted, sample: Sample, grid: TimeGrid, periods: Periods, workers: Workers
) -> list[Array]:
    """The forest's log ratios. A row that is in every bag gets the whole sample's hazard."""

    def read(curves_at: CurvesAt, _: slice) -> Array:
        return np.nan_to_num(np.hstack([*periods.log_ratios(curves_at)]))

    predictor = forest.predictor(grid, periods.knots, workers)
    inputs = Inputs(sample.x, sample.subject)
    logs = read_in_blocks(predictor, inputs, read, grid.causes * periods.count, workers)
    return [np.ascontiguousarray(part, "f4") for part in np.hsplit(logs, grid.causes)]


def _held_out(problem: Problem, folds: list[Trees], rows: Array) -> Array:
    """(rows, periods): each row's sum over the trees that left out its fold."""
    sums = TreeSums(*join_groups(folds), problem.periods.count, problem.seed)
    return sums.logs(0, Inputs(problem.sample.x[rows], problem.sample.subject[rows]))


def _blended(problem: Problem, cause: int, fresh: list[Trees], residual: list[Trees]) -> Correction:
    """Both boosters become one list of trees for each fold, with their leaves scaled."""
    rows = spread_rows(problem.sample)
    forest = problem.forest[cause][rows]
    logs = [_held_out(problem, booster, rows) for booster in (fresh, residual)]
    found = blend(problem.periods.exposure(problem.sample.take(rows), cause, forest), forest, *logs)

    def scaled(trees: Trees, scale: float) -> Trees:
        kept = first_trees(trees, count_of(trees) if scale else 0)
        return kept._replace(events=kept.events * np.float32(scale))

    pairs = zip(fresh, residual, strict=True)
    folds = [join_groups([scaled(f, found.fresh), scaled(r, found.residual)])[0] for f, r in pairs]
    total = found.shift + found.power * forest + found.fresh * logs[0] + found.residual * logs[1]
    return Correction(found.power, np.array([found.shift]), folds, found.helps, total)


def _finished(problem: Problem, cause: int, correction: Correction) -> Correction:
    """Balance each period's expected events, and then finish the effects that are half fitted."""
    sample, periods = problem.sample, problem.periods
    power, shift, folds, helps, logs = correction
    extra = balance(periods.exposure(sample.take(spread_rows(sample)), cause, logs), periods.count)
    shift, logs = shift + extra, logs + extra
    searches = rare_flags, far_tails, spikes
    if effects := [effect for search in searches for effect in search(sample, periods, cause)]:
        whole = _held_out(problem, folds, np.arange(sample.step.size)) + shift
        whole += power * problem.forest[cause] if power else 0
        added = stumps(effects, periods.exposure(sample, cause, whole), periods.count)
        folds, helps = [join_groups([trees, *added])[0] for trees in folds], helps or bool(added)
    return Correction(power, shift, folds, helps, logs)


def _model(problem: Problem, forest: Fitted | None, corrections: list[Correction]) -> Boosted:
    power, shift = [c.power for c in corrections], np.array([c.shift for c in corrections])
    trees, fold_start = join_groups([trees for c in corrections for trees in c.folds])
    forest = forest if any(power) else None  # a forest with no say would only slow predictions
    return Boosted(forest, problem.seed, power, problem.periods.knots, shift, trees, fold_start)
