"""Fit the booster alone, or as a correction to a forest.

A correction has two boosters. A fresh one starts from the whole sample's hazard, and finds what a
poor forest would hide. A residual one starts from the forest's out-of-bag hazard. Their held-out
predictions say how to blend the two with the forest, and whether that helps at all.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import EVENT, Array, Sample, Trees
from survforest_cli.methods.adjustment import Adjustment, log_ratios
from survforest_cli.methods.boosting.booster import Booster, TreeSums
from survforest_cli.methods.boosting.folds import Boosting, grow_boosters
from survforest_cli.methods.boosting.stumps import sharp_blocks, stumps
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import Result
from survforest_cli.methods.poisson import Periods, Prior, choose_knots, fit_multiplier
from survforest_cli.methods.trees import count_of, first_trees, join_groups
from survforest_cli.methods.trial import TRIAL_ROWS, new_trial
from survforest_cli.parallel import Workers
from survforest_cli.survival.hazards import Hazards
from survforest_cli.survival.thinning import ENOUGH_ROWS, thin
from survforest_cli.survival.time_grid import TimeGrid

FEWEST_EVENTS = 100  # with fewer, stopping early flatters a booster too much to judge it

# A blend's weights are a shift, the forest's power less 1, and the two boosters' scales. The fresh
# booster should take its weight from the forest, so that their sum stays near 1.
BLEND = Prior(
    np.diag([100.0, 0, 20, 10]) + 60 * np.outer([0, 1, 1, 0], [0, 1, 1, 0]),
    lowest=np.array([-5.0, -1, 0, 0]),
    highest=np.array([5.0, 0, 3, 3]),
)
BANDWIDTH = 0.15  # of the smoothing over time, as a share of the periods
FAIR_EVENTS = 5000  # with this many the unfairness fades, and half of the smoothing is undone
EVIDENCE = 1.0  # the chi-square that a correction must exceed; the penalty tames a weak one
STEADYING = 5.0  # events' worth of belief that a period needs no shift of its own


class Correction(NamedTuple):
    """One cause's part of the adjustment, while it is being fitted."""

    power: float
    shift: Array  # by period
    folds: list[Trees]
    helps: bool
    logs: Array  # (trial rows, periods): the held-out log ratios that result


def boost_alone(
    sample: Sample, grid: TimeGrid, direction: Array, seed: int, workers: Workers
) -> Adjustment:
    """One fresh booster for each cause, monotone in each column that has a `direction`."""
    sample = thin(sample, ENOUGH_ROWS)[1]
    job = Boosting(sample, Periods(grid, choose_knots(grid)), [], seed, direction)
    boosters = grow_boosters(job, [(cause, False) for cause in range(grid.causes)], workers)
    rows, corrections = thin(sample, TRIAL_ROWS)[0], []
    for cause, folds in enumerate(boosters):
        correction = Correction(0.0, np.zeros(1), folds, True, _held_out(job, folds, rows))
        corrections.append(_finished(job, cause, correction))
    return _adjustment(job, corrections)


def correct(result: Result, sample: Sample, seed: int, workers: Workers) -> Result:
    """Add a correction to a forest, unless held-out rows show that it would add nothing."""
    fails, grid = (sample.status == EVENT) & (sample.weight > 0), result.fitted.grid
    if np.unique(sample.subject[fails]).size < FEWEST_EVENTS:
        return result
    sample, periods = thin(sample, ENOUGH_ROWS)[1], Periods(grid, choose_knots(grid))
    forest = _out_of_bag(result.fitted, sample, periods, workers)
    job = Boosting(sample, periods, forest, seed, np.zeros(sample.columns))
    causes = range(grid.causes)
    kinds = [(cause, from_forest) for cause in causes for from_forest in (False, True)]
    boosters = grow_boosters(job, kinds, workers)
    corrections = []
    for cause, fresh, residual in zip(causes, boosters[::2], boosters[1::2], strict=True):
        corrections.append(_finished(job, cause, _blended(job, cause, fresh, residual)))
    if not any(correction.helps for correction in corrections):
        return result._replace(remarks=["Boosting added nothing, so the forest stands alone."])

    # This trial decides nothing. It only tells the summary what the correction did.
    trial, rows = new_trial(sample, grid, stratified=False), thin(sample, TRIAL_ROWS)[0]

    def scaled_brier(logs: list[Array]) -> float:
        by_period = periods.hazard[:, None] * np.exp(logs)
        return trial.scaled_brier(Hazards.of_periods(periods.knots, by_period, grid.shape))

    before = scaled_brier([ratios[rows] for ratios in forest])
    after = scaled_brier([correction.logs for correction in corrections])
    remark = (
        f"A boosted correction took the out-of-bag scaled Brier from {before:.3f} to {after:.3f}."
    )
    fitted = result.fitted
    if not any(correction.power for correction in corrections):
        # A forest with no say would only slow predictions.
        fitted = dataclasses.replace(fitted, learner=None, adjustments=())
    return result._replace(fitted=fitted.adjusted(_adjustment(job, corrections)), remarks=[remark])


def _out_of_bag(forest: Fitted, sample: Sample, periods: Periods, workers: Workers) -> list[Array]:
    """The forest's log ratios. A row that is in every bag gets the whole sample's hazard."""
    hazards = forest.hazards(Inputs(sample.x, sample.subject), periods.knots, workers)
    return [*np.nan_to_num(log_ratios(hazards, periods).astype("f4"), copy=False)]


def _held_out(job: Boosting, folds: list[Trees], rows: Array) -> Array:
    """(rows, periods): each row's sum over the trees that left out its fold."""
    sums = TreeSums(Booster(*join_groups(folds), job.seed), job.periods.count)
    return sums.logs(Inputs(job.sample.x[rows], job.sample.subject[rows]))[0]


def _blended(job: Boosting, cause: int, fresh: list[Trees], residual: list[Trees]) -> Correction:
    """Both boosters become one list of trees for each fold, with their leaves scaled."""
    rows, sample = thin(job.sample, TRIAL_ROWS)
    forest = job.forest[cause][rows]
    terms = np.array([forest, _held_out(job, fresh, rows), _held_out(job, residual, rows)], "f4")
    exposure = job.periods.exposure(sample, cause, np.exp(forest))
    smooth = _smoothed(terms, int(np.count_nonzero(exposure.events)))
    shift, slopes, evidence = fit_multiplier(exposure, terms, BLEND, decimals=2, instruments=smooth)

    def scaled(trees: Trees, scale: float) -> Trees:
        kept = first_trees(trees, count_of(trees) if scale else 0)
        return kept._replace(events=kept.events * np.float32(scale))

    pairs = zip(fresh, residual, strict=True)
    folds = [join_groups([scaled(f, slopes[1]), scaled(r, slopes[2])])[0] for f, r in pairs]
    logs = shift + forest + np.einsum("t,trp->rp", slopes, terms)
    helps = evidence > EVIDENCE and bool(slopes[1:].any())
    return Correction(round(1 + slopes[0], 2), shift, folds, helps, logs)


def _smoothed(terms: Array, events: int) -> Array:
    """The terms smoothed over time, as instruments for the blend.

    The plain likelihood would be unfair to the forest. Its hazard is noisy from one period to the
    next, which a curve averages away, and it lacks the row's own event, which the sample's has.
    """
    periods = terms.shape[-1]
    apart = np.subtract.outer(np.arange(periods), np.arange(periods)) / (BANDWIDTH * periods)
    nearness = np.exp(-(apart**2) / 2)
    smooth = terms @ (nearness / nearness.sum(0)).astype("f4")
    return smooth + (terms - smooth) * np.float32(events / (events + FAIR_EVENTS))


def _finished(job: Boosting, cause: int, correction: Correction) -> Correction:
    """Balance each period's expected events, and then finish the effects that are half fitted."""
    sample, periods = job.sample, job.periods
    power, shift, folds, helps, logs = correction
    exposure = periods.exposure(thin(sample, TRIAL_ROWS)[1], cause, np.exp(logs))
    no_terms, prior = np.empty((0, *logs.shape), "f4"), Prior(STEADYING * np.eye(periods.count))
    extra = fit_multiplier(exposure, no_terms, prior, decimals=3).shifts
    shift, logs = shift + extra, logs + extra
    split = np.unique(np.concatenate([trees.column for trees in folds]))
    if blocks := list(sharp_blocks(sample, split, periods, cause)):
        whole = _held_out(job, folds, np.arange(sample.step.size)) + shift
        whole += power * job.forest[cause] if power else 0
        exposure = periods.exposure(sample, cause, np.exp(whole))
        added = stumps(blocks, sample.x, exposure, periods.count, job.direction_of(cause))
        folds, helps = [join_groups([trees, *added])[0] for trees in folds], helps or bool(added)
    return Correction(power, shift, folds, helps, logs)


def _adjustment(job: Boosting, corrections: list[Correction]) -> Adjustment:
    power, shift = (
        np.array([c.power for c in corrections]),
        np.array([c.shift for c in corrections]),
    )
    booster = Booster(*join_groups([trees for c in corrections for trees in c.folds]), job.seed)
    return Adjustment(job.periods.knots, shift, booster=booster, power=power)
