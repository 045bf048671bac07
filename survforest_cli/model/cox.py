"""`cox`: an elastic-net Cox model for each cause, with lambda chosen by cross-validation."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli.data.life_table import sum_at_risk
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.chance import mix
from survforest_cli.kernels.elastic_net import EXTREME, Problem, begin_path, continue_path, new_net
from survforest_cli.kernels.lanes import padded
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.kernels.workspace import new_risk_sets
from survforest_cli.parallel import Workers

FOLDS = 5
LAMBDAS = 40
TOLERANCE = 1e-7
PATIENCE = 6  # lambdas past a fold's best before its path is given up


@dataclasses.dataclass(frozen=True)
class Cox:
    """The models that leave out each fold, then the one of all rows.

    The former give each training row an honest prediction, as a forest's bags do.
    """

    centre: Array  # by column
    slope: Array  # (causes, FOLDS + 1, columns), in the columns' own units
    hazard: Array  # (causes, FOLDS + 1, steps): the baseline, for a row at the centre
    penalty: Array  # by cause


class Regression(NamedTuple):
    sample: Sample
    z: Array  # (columns, padded rows)
    fold: Array
    alpha: float
    efron: bool = True


class Path(NamedTuple):
    cause: int
    fold: int  # FOLDS leaves nothing out
    penalties: Array
    start: Array | None = None  # slopes near the first answer, if not zeros


def fit_cox(
    sample: Sample, design: Array, timeline: Timeline, alpha: float, seed: int, workers: Workers
) -> Cox:
    """`design` is in the sample's order."""
    centre = np.average(design, axis=0, weights=sample.weight)
    design = design - centre
    spread = np.sqrt(np.einsum("r,rc,rc->c", sample.weight, design, design) / sample.weight.sum())
    spread[spread < 1e-12 * (1 + abs(centre))] = np.inf
    z = np.zeros((design.shape[1], padded(len(design))), np.float32)
    np.divide(design.T, spread[:, None], out=z[:, : len(design)], casting="same_kind")
    regression = Regression(sample, z, fold_of(sample.subject, seed), alpha)
    chosen = [_choose(regression, cause + 1, workers) for cause in range(sample.causes)]
    slope = np.array([slopes for _, slopes in chosen]) / spread
    hazard = np.empty((*slope.shape[:2], sample.steps))
    # A baseline without a fold would be low for a fold with many events, and rank them last.
    for cause, fold in np.ndindex(slope.shape[:2]):
        hazard[cause, fold] = _baseline(sample, design @ slope[cause, fold], cause + 1)
    return Cox(centre, slope, hazard * timeline.damping, np.array([best for best, _ in chosen]))


def fold_of(subject: Array, seed: int) -> Array:
    return (mix(subject.astype(np.uint64) + mix(np.array([seed], np.uint64))) % FOLDS).astype(int)


def _choose(regression: Regression, cause: int, workers: Workers) -> tuple[float, list[Array]]:
    """The best lambda, and the slopes there without each fold and then with all."""
    sample, columns = regression.sample, len(regression.z)
    net = new_net(regression.z, regression.alpha, TOLERANCE, regression.efron)
    sets, rows = new_risk_sets(sample.step.size, sample.steps), _all_rows(sample)
    top = begin_path(net, sets, sample, rows, sample.weight, cause)[2]
    floor = (0.01 if columns > rows.size else 1e-3) * min(10 * max(regression.alpha, 1e-3), 1)
    penalties = max(top, 1e-9) * np.geomspace(1, floor, LAMBDAS)
    paths = [Path(cause, fold, penalties) for fold in range(FOLDS)]
    folds = list(workers.map(_trace, regression, paths, "Cross-validating"))
    length = min(len(likelihood) for likelihood, _ in folds)
    best = int(np.sum([likelihood[:length] for likelihood, _ in folds], axis=0).argmax())
    by_fold = [slopes[best] for _, slopes in folds]
    start = np.mean(by_fold, axis=0) if best else None  # the largest lambda leaves exact zeros
    last = Path(cause, FOLDS, penalties[best : best + 1], start)
    return float(penalties[best]), [*by_fold, next(follow_path(regression, last))[1]]


def _trace(regression: Regression, path: Path) -> tuple[list[float], list[Array]]:
    likelihood, slopes = [], []
    for held_out, slope in follow_path(regression, path):
        likelihood.append(held_out)
        slopes.append(slope)
        # Far past the best lambda, fits are slow and of no use.
        if len(likelihood) - np.argmax(likelihood) > PATIENCE and held_out < max(likelihood) - 10:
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
