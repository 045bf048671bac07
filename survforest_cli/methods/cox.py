"""`cox`: an elastic-net Cox model for each cause, with its penalty chosen by cross-validation."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.elastic_net import EXTREME, Problem, begin_path, continue_path, new_net
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Sample, within
from survforest_cli.kernels.workspace import new_risk_sets
from survforest_cli.methods.curves import BLOCK_CELLS, BLOCK_ROWS, Curves, CurvesAt, places
from survforest_cli.methods.interface import Description, Predictor, Result, Stored, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.life_table import sum_at_risk
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid, event_time_grid

ALPHA = 0.1  # mostly ridge, which predicts better than the lasso
FOLDS = 5
PENALTIES = 40  # the values of lambda that are tried
TOLERANCE = 1e-7
# A fold's path is given up this many penalties past its best, once it is this much worse.
PATIENCE, LIKELIHOOD_LOST = 6, 10


@dataclasses.dataclass(frozen=True)
class Cox:
    """The coefficients that leave out each fold, then those of all rows.

    The former give each training row an honest prediction, as a forest's bags do.
    """

    kind: ClassVar = "cox"
    array_types: ClassVar = dict.fromkeys(("centre", "slope", "hazard", "penalty"), "f8")

    seed: int  # of the folds
    centre: Array  # by column
    slope: Array  # (causes, FOLDS + 1, columns), in the columns' own units
    hazard: Array  # (causes, FOLDS + 1, steps): the baseline, for a row at the centre
    penalty: Array  # by cause

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return encoding.linear(values, codes)

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        return _Predictor(self, steps)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        return None

    def describe(self, encoding: Encoding) -> Description:
        fields: dict[str, Any] = {"lambda": self.penalty.tolist()}
        tables = []
        for title, slopes in zip(
            ("Coefficients", "Competing coefficients"), self.slope, strict=False
        ):
            named = dict(zip(encoding.column_names(), (slopes[FOLDS] + 0.0).tolist(), strict=True))
            fields[title.lower().replace(" ", "_")] = named
            tables.append((title, "Log hazard ratio", {k: v for k, v in named.items() if v}))
        return Description(fields, (), tables)

    def stored(self) -> Stored:
        return Stored({"seed": self.seed}, {name: getattr(self, name) for name in self.array_types})

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        return cls(int(stored.fields["seed"]), **stored.arrays)

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        causes, columns = grid.causes, encoding.columns
        require(self.centre.shape == (columns,) and self.penalty.shape == (causes,), "centres")
        require(self.slope.shape == (causes, FOLDS + 1, columns), "coefficients")
        require(self.hazard.shape == (causes, FOLDS + 1, len(grid)), "baseline")
        require(within(self.hazard, 0), "hazards")


class _Predictor:
    """S(t) = exp(-H(t) exp(x'b)), with one H and b for each cause."""

    def __init__(self, cox: Cox, steps: Array) -> None:
        self.cox, self.steps = cox, steps
        self.hazard = np.insert(cox.hazard[..., : steps[-1]], 0, 0, axis=-1)
        self.cumulative = np.cumsum(self.hazard[0], axis=-1)[:, steps]
        self.block_rows = min(BLOCK_ROWS, BLOCK_CELLS // cox.centre.size)
        # With a competing event, a row needs two hazards and two curves at every step.
        self.row_cells = steps.size if len(cox.slope) == 1 else 4 * int(steps[-1] + 1)

    def curves(self, inputs: Inputs) -> CurvesAt:
        fold = self._folds(inputs.subject)
        return self._from_log_risk(self._terms(inputs.x, fold).sum(-1), fold)

    def altered(
        self, inputs: Inputs, other: Array, encoding: Encoding
    ) -> tuple[CurvesAt, CurvesAt]:
        fold = self._folds(inputs.subject)
        terms = self._terms(inputs.x, fold)
        running = np.cumsum(np.insert(self._terms(other, fold) - terms, 0, 0, axis=-1), axis=-1)
        shifts, log_risk = np.diff(running[..., encoding.column_start]), terms.sum(-1)
        altered = self._from_log_risk(log_risk[..., None] + shifts, fold[:, None])
        return self._from_log_risk(log_risk, fold), altered

    def _folds(self, subject: Array) -> Array:
        return fold_of(subject, self.cox.seed, FOLDS) if subject.size else np.array([FOLDS])

    def _terms(self, x: Array, fold: Array) -> Array:
        """(causes, rows, columns). A matrix product's rounding would depend on the batch."""
        return np.ascontiguousarray((x - self.cox.centre) * self.cox.slope[:, fold])

    def _from_log_risk(self, log_risk: Array, fold: Array) -> CurvesAt:
        ratio = np.exp(np.clip(log_risk, -EXTREME, EXTREME))[..., None]
        if len(ratio) > 1:
            event, competing = ratio * self.hazard[:, fold]
            survival = np.exp(-np.cumsum(event + competing, axis=-1))
            lost = -np.diff(survival, prepend=1, axis=-1)
            risk = np.cumsum(lost * event / np.maximum(event + competing, 1e-300), axis=-1)
            return Curves(risk, survival).lookup(np.arange(risk.shape[-1]))

        def curves_at(steps: Array) -> Curves:
            baseline = self.cumulative[fold[..., None], places(self.steps, steps)]
            survival = np.exp(-ratio[0] * baseline)
            return Curves(1 - survival, survival)

        return curves_at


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
    """Standardise the columns, cross-validate the penalty for each cause, and add the baselines."""
    sample, alpha = data.sample, ALPHA if asked.alpha is None else asked.alpha
    codes = sample.x[np.argsort(data.order)]
    design = data.encoding.linear(data.cohort.values, codes)[data.order]
    centre = np.average(design, axis=0, weights=sample.weight)
    design -= centre
    spread = np.sqrt(np.einsum("r,rc,rc->c", sample.weight, design, design) / sample.weight.sum())
    spread[spread < 1e-12 * (1 + abs(centre))] = np.inf  # a constant column gets no slope
    z = np.zeros((design.shape[1], padded(len(design))), np.float32)
    np.divide(design.T, spread[:, None], out=z[:, : len(design)], casting="same_kind")
    regression = Regression(sample, z, fold_of(sample.subject, asked.seed, FOLDS), alpha)
    chosen = [_choose(regression, cause + 1, workers) for cause in range(sample.causes)]
    penalty, slope = map(np.array, zip(*chosen, strict=True))
    slope /= spread
    hazard = np.empty((*slope.shape[:2], sample.steps))
    # A baseline without a fold would be low for a fold with many events, and rank them last.
    for cause, fold in np.ndindex(slope.shape[:2]):
        hazard[cause, fold] = _baseline(sample, design @ slope[cause, fold], cause + 1)
    cox = Cox(asked.seed, centre, slope, hazard * data.grid.damping, penalty)
    return Result(cox, {"alpha": alpha})


def _choose(regression: Regression, cause: int, workers: Workers) -> tuple[float, list[Array]]:
    """The best lambda, and the slopes there without each fold and then with all."""
    sample, columns = regression.sample, len(regression.z)
    net = new_net(regression.z, regression.alpha, TOLERANCE, regression.efron)
    sets, rows = new_risk_sets(sample.step.size, sample.steps), _all_rows(sample)
    top = begin_path(net, sets, sample, rows, sample.weight, cause)[2]
    # As in glmnet, the path ends sooner on wide data. Near ridge it starts higher, so goes further.
    floor = (0.01 if columns > rows.size else 1e-3) * min(10 * max(regression.alpha, 1e-3), 1)
    penalties = max(top, 1e-9) * np.geomspace(1, floor, PENALTIES)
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
        if (
            len(likelihood) - np.argmax(likelihood) > PATIENCE
            and held_out < max(likelihood) - LIKELIHOOD_LOST
        ):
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
