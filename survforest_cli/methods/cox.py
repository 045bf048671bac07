"""`cox`: an elastic-net Cox model for each cause. Cross-validation chooses any open penalty."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, log
from survforest_cli.kernels.elastic_net import EXTREME, Problem, begin_path, continue_path, new_net
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.kernels.workspace import new_risk_sets
from survforest_cli.methods.cox_fitted import FOLDS, Cox
from survforest_cli.methods.cox_terms import (
    Spline,
    choose_splines,
    contrasts,
    spline_places,
    with_splines,
)
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.life_table import sum_at_risk
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.partial_likelihood import RiskSets, fit_cox
from survforest_cli.survival.time_grid import TimeGrid, event_time_grid

ALPHA = 0.1  # mostly ridge, which predicts better than the lasso
PENALTIES = 40  # the values of lambda that are tried
TOLERANCE = 1e-7
# A fold's path is given up this many penalties past its best, once it is this much worse.
PATIENCE, LIKELIHOOD_LOST = 6, 10
SEPARATED = 18  # a range of log hazard ratios that is seen only when one runs off to infinity
MOST_FREE_TERMS = 500  # with no penalty, Newton's method needs a matrix of terms by terms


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
    covariance = None
    if asked.penalty == 0:
        found = [_without_penalty(data, (design / spread).T, fold, cause) for cause in causes]
        slope, covariance = map(np.array, zip(*found, strict=True))
        penalty = np.zeros(sample.causes)
    else:
        z = np.zeros((design.shape[1], padded(len(design))), np.float32)
        np.divide(design.T, spread[:, None], out=z[:, : len(design)], casting="same_kind")
        regression = Regression(sample, z, fold, alpha)
        chosen = [_choose(regression, cause, asked.penalty, workers) for cause in causes]
        penalty, slope = map(np.array, zip(*chosen, strict=True))
    slope /= spread
    hazard = np.empty((*slope.shape[:2], sample.steps))
    # A baseline without a fold would be low for a fold with many events, and rank them last.
    for cause, left_out in np.ndindex(slope.shape[:2]):
        hazard[cause, left_out] = _baseline(sample, design @ slope[cause, left_out], cause + 1)
    for terms, mix in mixes:
        slope[..., terms] = slope[..., terms] @ mix.T
    errors = [] if covariance is None else _errors(data, splines, covariance, spread, mixes)
    cox = Cox(asked.seed, centre, slope, hazard * data.grid.damping, penalty, splines, errors)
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


def _without_penalty(data: TrainingData, z: Array, fold: Array, cause: int) -> tuple[Array, Array]:
    """The slopes without each fold and then with all, and the covariance of the last.

    They come from the rows' exact times, and not from the time grid.
    """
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
        sets = RiskSets(CensoringWeights(kept if kept.weight.any() else outcome), cause)
        found = fit_cox(sets, z.take(sets.rows, axis=1))
        slopes.append(found.slope)
    if np.ptp(found.slope @ z) > SEPARATED:
        log.warning("A hazard ratio may be infinite, as when a level has no events. Add a penalty.")
    return np.array(slopes), np.linalg.pinv(found.information, 1e-13, hermitian=True)


def _errors(
    data: TrainingData,
    splines: Sequence[Spline],
    covariance: Array,
    spread: Array,
    mixes: list[tuple[Array, Array]],
) -> list[list[float]]:
    """By cause, the standard error of each contrast. They need equal weights and no clusters."""
    outcome = data.cohort.outcome
    if np.ptp(outcome.weight) or outcome.subjects < len(outcome):
        return []
    rows = []
    for contrast in contrasts(data.encoding, splines):
        change = np.zeros(spread.size)
        change[contrast.terms] = contrast.change
        for terms, mix in mixes:
            change[terms] = change[terms] @ mix
        rows.append(change / spread)
    return np.sqrt(((rows @ covariance) * rows).sum(-1).clip(0)).round(10).tolist()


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


def _baseline(sample: Sample, log_risk: Array, cause: int) -> Array:
    """Efron's hazard by step. Tied failures of either cause leave the risk set bit by bit."""
    mass = sample.weight * np.exp(np.clip(log_risk, -EXTREME, EXTREME))
    at_risk = sum_at_risk(sample.entry, sample.step, mass, sample.steps)
    failed = np.flatnonzero(sample.status)
    at = sample.step[failed].astype(int) - 1
    tied, tied_mass = np.bincount(at), np.bincount(at, mass[failed])
    gone = (np.arange(at.size) - (np.cumsum(tied) - tied)[at]) / tied[at]
    inverse = 1 / np.maximum(at_risk[at] - gone * tied_mass[at], 1e-30) / tied[at]
    events = np.bincount(at, (sample.weight * (sample.status == cause))[failed], sample.steps)
    return events * np.bincount(at, inverse, sample.steps)
