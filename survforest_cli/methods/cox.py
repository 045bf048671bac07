"""`cox`: an elastic-net Cox model for each cause. Cross-validation chooses any open penalty."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, log
from survforest_cli.kernels.elastic_net import Problem, begin_path, continue_path, new_net
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.kernels.workspace import new_risk_sets
from survforest_cli.methods.cox_fitted import FOLDS, Complete, Cox
from survforest_cli.methods.cox_terms import (
    Spline,
    choose_splines,
    contrasts,
    is_filled,
    spline_places,
    with_splines,
)
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.partial_likelihood import CoxRiskSets, fit_cox, score_residuals
from survforest_cli.survival.time_grid import TimeGrid, event_time_grid

ALPHA = 0.1  # mostly ridge, which predicts better than the lasso
PENALTIES = 40  # the values of lambda that are tried
TOLERANCE = 1e-7
# A fold's path is given up this many penalties past its best, once it is this much worse.
PATIENCE, LIKELIHOOD_LOST = 6, 10
SEPARATED = 18  # a range of log hazard ratios that is seen only when one runs off to infinity
MOST_FREE_TERMS = 500  # with no penalty, Newton's method needs a matrix of terms by terms
# A log hazard ratio with this standard error, for a change of one standard deviation, is infinite
# or cannot be told from another. A single event would give an error of about 1.
UNDETERMINED = 10.0


class Regression(NamedTuple):
    """What every task of one fit shares."""

    sample: Sample
    z: Array  # (columns, padded rows), standardised
    fold: Array  # by row
    alpha: float
    efron: bool = True


class Path(NamedTuple):
    """One task: fits at falling penalties, without one fold."""

    cause: int
    fold: int  # FOLDS leaves nothing out
    penalties: Array
    start: Array | None = None  # slopes near the first answer, if not zeros


def time_grid(outcome: Outcome, asked: Settings) -> TimeGrid:
    """The event times, at which the baseline hazard has its jumps."""
    return event_time_grid(outcome, asked.time_points)


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """Standardise the terms, find the slopes for each cause, and add the baselines."""
    sample, alpha = data.sample, ALPHA if asked.alpha is None else asked.alpha
    codes, values = sample.x[np.argsort(data.order)], data.cohort.values
    splines = choose_splines(data.encoding, values, asked.knots) if asked.knots else []
    design = with_splines(data.encoding.linear(values, codes)[data.order], splines)
    centre = np.average(design, axis=0, weights=sample.weight)
    design -= centre
    mixes = _separate_curves(design, sample.weight, data.encoding.columns, splines)
    spread = np.sqrt(np.einsum("r,rc,rc->c", sample.weight, design, design) / sample.weight.sum())
    spread[spread < 1e-12 * (1 + abs(centre))] = np.inf  # a constant column gets no slope
    fold, causes = fold_of(sample.subject, asked.seed, FOLDS), range(1, sample.causes + 1)

    def in_units(slope: Array) -> Array:
        slope = slope / spread
        for terms, mix in mixes:
            slope[..., terms] = slope[..., terms] @ mix.T
        return slope

    complete = None
    errors: list[list[float | None]] = []
    if asked.penalty == 0:
        z = (design / spread).T
        slope = np.array([_without_penalty(data, z, fold, cause) for cause in causes])
        penalty = np.zeros(sample.causes)
        complete, errors = _on_complete_rows(data, z, in_units(np.eye(len(z))), splines)
    else:
        z = np.zeros((design.shape[1], padded(len(design))), np.float32)
        np.divide(design.T, spread[:, None], out=z[:, : len(design)], casting="same_kind")
        regression = Regression(sample, z, fold, alpha)
        chosen = [_choose(regression, cause, asked.penalty, workers) for cause in causes]
        penalty, slope = map(np.array, zip(*chosen, strict=True))
    hazard = _baselines(sample, design, slope / spread) * data.grid.damping
    cox = Cox(asked.seed, centre, in_units(slope), hazard, penalty, splines, errors, complete)
    return Result(
        Fitted(data.encoding, data.grid, cox), {} if asked.penalty == 0 else {"alpha": alpha}
    )


def _separate_curves(
    design: Array, weight: Array, columns: int, splines: Sequence[Spline]
) -> list[tuple[Array, Array]]:
    """Make each spline's terms uncorrelated, in place. Returns their places and how they mix.

    As they come, they are nearly copies of each other, and a penalty would straighten any curve.
    """
    mixes = []
    for _, terms in spline_places(columns, splines):
        triangle = np.linalg.qr(design[:, terms] * np.sqrt(weight / weight.sum())[:, None], "r")
        mix = np.linalg.pinv(triangle, 1e-9)
        design[:, terms] = design[:, terms] @ mix
        mixes.append((terms, mix))
    return mixes


def _without_penalty(data: TrainingData, z: Array, fold: Array, cause: int) -> list[Array]:
    """The slopes without each fold and then with all, from the exact times and not the grid."""
    outcome = data.cohort.outcome.take(data.order)
    events = int((outcome.status == cause).sum())
    if len(z) > min(events, MOST_FREE_TERMS):
        raise InputError(
            f"{len(z):,} terms are too many for --penalty 0, with {events:,} events of a kind.\n"
            "Leave --penalty out, or use fewer features or knots."
        )
    slopes: list[Array] = []
    for left_out in range(FOLDS + 1):
        kept = dataclasses.replace(outcome, weight=outcome.weight * (fold != left_out))
        sets = CoxRiskSets(CensoringWeights(kept if kept.weight.any() else outcome), cause)
        slopes.append(fit_cox(sets, z.take(sets.rows, axis=1)).slope)
    if np.ptp(slopes[-1] @ z) > SEPARATED and not data.quick:
        log.warning("A hazard ratio may be infinite, as when a level has no events. Merge it.")
    return slopes


def _on_complete_rows(
    data: TrainingData, z: Array, to_units: Array, splines: Sequence[Spline]
) -> tuple[Complete | None, list[list[float | None]]]:
    """The fit that gives the hazard ratios, and by cause each contrast's standard error.

    A confounder that is filled in is only partly adjusted for, so rows with a blank are left out.
    The errors are robust where there are weights, or subjects who fail more than once.
    """
    blank = np.zeros(len(data.order), bool)
    for feature, values in zip(data.encoding.features, data.cohort.values, strict=True):
        if is_filled(feature):
            blank |= values == feature.levels.index("") if feature.levels else np.isnan(values)
    rows = np.flatnonzero(~blank[data.order])
    outcome, causes = data.cohort.outcome.take(data.order[rows]), data.sample.causes
    if np.bincount(outcome.status, outcome.weight > 0, causes + 1)[1:].min() < len(z):
        return None, []
    changes = [to_units[:, c.terms] @ c.change for c in contrasts(data.encoding, splines)]
    change, slopes, errors = np.reshape(changes, (-1, len(z))), [], []
    for cause in range(1, causes + 1):
        sets = CoxRiskSets(CensoringWeights(outcome), cause)
        x, subject = z.take(rows[sets.rows], axis=1), outcome.subject[sets.rows]
        slope, information = fit_cox(sets, x)
        # What the rows cannot tell must get a huge variance, where a pseudo-inverse would give 0.
        sizes, directions = np.linalg.eigh(information)
        reach = change @ directions / sizes.clip(1e-8) @ directions.T
        variance = (reach * change).sum(1)
        known = variance < UNDETERMINED**2 * np.square(change).sum(1)
        if np.ptp(sets.weight) or np.bincount(subject[sets.events]).max() > 1:
            parts = reach @ score_residuals(sets, x, slope)
            variance = np.array([np.square(np.bincount(subject, own)).sum() for own in parts])
        slopes.append(slope @ to_units)
        errors.append(np.where(known, np.sqrt(variance).round(10), np.array(None)).tolist())
    return Complete(rows.size, np.array(slopes)), errors


def _choose(
    regression: Regression, cause: int, asked: float | None, workers: Workers
) -> tuple[float, list[Array]]:
    """The `asked` or the best lambda, and the slopes there without each fold and then with all."""
    sample, columns = regression.sample, len(regression.z)
    net = new_net(regression.z, regression.alpha, TOLERANCE, regression.efron)
    sets, rows = new_risk_sets(sample.step.size, sample.steps), _all_rows(sample)
    top = begin_path(net, sets, sample, rows, sample.weight, cause)[2]
    # As in glmnet, the path ends sooner on wide data. Near ridge it starts higher, so goes further.
    floor = (0.01 if columns > rows.size else 1e-3) * min(10 * max(regression.alpha, 1e-3), 1)
    penalties = max(top, 1e-9) * np.geomspace(1, floor, PENALTIES)
    if asked is not None:
        penalties = np.r_[penalties[penalties > asked], asked]
        paths = [Path(cause, fold, penalties) for fold in range(FOLDS + 1)]
        return asked, list(workers.map(_end_of_path, regression, paths, "Fitting"))
    paths = [Path(cause, fold, penalties) for fold in range(FOLDS)]
    folds = list(workers.map(_trace, regression, paths, "Cross-validating"))
    length = min(len(likelihood) for likelihood, _ in folds)
    best = int(np.sum([likelihood[:length] for likelihood, _ in folds], axis=0).argmax())
    by_fold = [slopes[best] for _, slopes in folds]
    start = np.mean(by_fold, axis=0) if best else None  # the largest lambda leaves exact zeros
    last = Path(cause, FOLDS, penalties[best : best + 1], start)
    return float(penalties[best]), [*by_fold, next(follow_path(regression, last))[1]]


def _end_of_path(regression: Regression, path: Path) -> Array:
    return list(follow_path(regression, path))[-1][1]


def _trace(regression: Regression, path: Path) -> tuple[list[float], list[Array]]:
    likelihood, slopes = [], []
    for held_out, slope in follow_path(regression, path):
        likelihood.append(held_out)
        slopes.append(slope)
        # Far past the best lambda, fits are slow and of no use.
        since_best = len(likelihood) - np.argmax(likelihood)
        if since_best > PATIENCE and held_out < max(likelihood) - LIKELIHOOD_LOST:
            break
    return likelihood, slopes


def follow_path(regression: Regression, path: Path) -> Iterator[tuple[float, Array]]:
    """At each lambda, the held-out log-likelihood and the standardised slopes."""
    sample, rows = regression.sample, _all_rows(regression.sample)
    net = new_net(regression.z, regression.alpha, TOLERANCE, regression.efron)
    whole, sets = (new_risk_sets(rows.size, sample.steps) for _ in range(2))
    begin_path(net, whole, sample, rows, sample.weight, path.cause)
    weight = sample.weight * (regression.fold != path.fold)
    times, total, _ = begin_path(net, sets, sample, rows, weight, path.cause)
    problem = Problem(rows.size, times, max(total, 1e-30), sample.delayed)
    if path.start is not None:
        net.slope[:] = path.start
        net.log_risk[:] = np.einsum("c,cr->r", path.start.astype(np.float32), regression.z)
    for penalty in path.penalties:
        yield continue_path(net, sets, whole, problem, penalty), net.slope.copy()


def _all_rows(sample: Sample) -> Array:
    return np.arange(sample.step.size, dtype=np.uint32)


def _baselines(sample: Sample, design: Array, slope: Array) -> Array:
    """(causes, fits, steps) of Efron's hazard. Tied failures of any cause leave bit by bit.

    All rows count, since a baseline without a fold would be low for a fold with many events.
    """
    failed, weight = np.sign(sample.status), sample.weight.astype(float)
    outcome = Outcome(sample.step, failed, weight, sample.subject, sample.entry)
    sets = CoxRiskSets(CensoringWeights(outcome))
    events = sets.rows[sets.events]
    step, hazard = sample.step[events] - 1, np.empty((*slope.shape[:2], sample.steps))
    failing = np.bincount(step, weight[events], sample.steps).clip(1e-300)
    for cause, fit in np.ndindex(slope.shape[:2]):
        jumps = sets.jumps((design @ slope[cause, fit])[sets.rows])
        own = np.bincount(step, (weight * (sample.status == cause + 1))[events], sample.steps)
        hazard[cause, fit] = np.bincount(step, jumps, sample.steps) * own / failing
    return hazard
