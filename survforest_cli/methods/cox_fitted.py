"""A fitted Cox model: its coefficients and baselines, and the hazards that they give."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.elastic_net import EXTREME
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Float64, within
from survforest_cli.methods.cox_terms import (
    Spline,
    contrasts,
    definitions,
    spline_places,
    with_splines,
)
from survforest_cli.methods.interface import BLOCK_CELLS, BLOCK_ROWS, Predictor, field_prefixes
from survforest_cli.parallel import Workers
from survforest_cli.survival.hazards import Hazards, running_sums
from survforest_cli.survival.time_grid import TimeGrid

FOLDS = 5


class Complete(NamedTuple):
    """A fit with no penalty, to the rows in which no feature is missing."""

    rows: int
    slope: Float64  # (causes, terms)


@dataclasses.dataclass(frozen=True)
class Cox:
    """The coefficients that leave out each fold, then those of all rows.

    The former give each training row an honest prediction, as a forest's bags do.
    """

    kind: ClassVar = "cox"

    seed: int  # of the folds
    centre: Float64  # by term: the encoding's columns, then those of any splines
    slope: Float64  # (causes, FOLDS + 1, terms), in the terms' own units
    hazard: Float64  # (causes, FOLDS + 1, steps): the baseline, for a row at the centre
    penalty: Float64  # by cause
    splines: Sequence[Spline] = ()
    # By cause and contrast: the standard error, or None if the rows do not determine the ratio
    errors: Sequence[Sequence[float | None]] = ()
    complete: Complete | None = None  # to which the errors belong; format 2 had none

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return encoding.linear(values, codes)

    def predictor(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, workers: Workers
    ) -> Predictor:
        return _Predictor(self, encoding, steps)

    def risks_by_tree(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, inputs: Inputs
    ) -> Array | None:
        return None

    def negated(self, x: Array) -> Array:
        """Every term mirrored about its mean, those of splines too."""
        terms = with_splines(x, self.splines)
        return 2 * terms.mean(0) - terms

    def describe(self, encoding: Encoding, causes: Sequence[str]) -> dict[str, Any]:
        names = [term["name"] for term in definitions(encoding, self.splines)]
        fields: dict[str, Any] = {"lambda": self.penalty.tolist()}
        for cause, prefix in enumerate(field_prefixes(causes)[: len(self.slope)]):
            slopes = (self.slope[cause, FOLDS] + 0.0).tolist()
            fields[f"{prefix}coefficients"] = dict(zip(names, slopes, strict=True))
        if self.splines:
            fields["knots"] = {names[spline.column]: spline.knots for spline in self.splines}
        return fields

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        for spline in self.splines:
            require(spline.column in range(encoding.columns) and spline.size > 0, "splines")
            require((np.diff(spline.knots) > 0).all() and len(spline.compared) == 2, "knots")
        causes, columns = grid.causes, encoding.columns + sum(s.size for s in self.splines)
        if self.complete:
            count = len(list(contrasts(encoding, self.splines)))
            require(np.array(self.errors, float).shape == (causes, count), "standard errors")
            require(self.complete.slope.shape == (causes, columns), "hazard ratios")
        require(self.centre.shape == (columns,) and self.penalty.shape == (causes,), "centres")
        require(self.slope.shape == (causes, FOLDS + 1, columns), "coefficients")
        require(self.hazard.shape == (causes, FOLDS + 1, len(grid)), "baseline")
        require(within(self.hazard, 0) and 0 <= self.seed < 1 << 63, "hazards")


class _Predictor:
    """H(t) exp(x'b), with one baseline H and slopes b for each cause."""

    def __init__(self, cox: Cox, encoding: Encoding, steps: Array) -> None:
        self.cox, self.encoding = cox, encoding
        self.baseline = running_sums(cox.hazard)
        # The causes' mix changes at every step.
        self.knots = steps if len(cox.slope) == 1 else np.arange(steps[-1] + 1)
        self.block_rows = min(BLOCK_ROWS, BLOCK_CELLS // cox.centre.size)
        self.row_cells = len(cox.slope) * self.knots.size

    def hazards(self, inputs: Inputs) -> Hazards:
        fold = self._folds(inputs.subject)
        return self._from_log_risk(self._terms(inputs.x, fold).sum(-1), fold)

    def altered(self, inputs: Inputs, other: Array) -> Hazards:
        fold, encoding = self._folds(inputs.subject), self.encoding
        terms = self._terms(inputs.x, fold)
        change = self._terms(other, fold) - terms
        for spline, own in spline_places(encoding.columns, self.cox.splines):
            change[..., spline.column] = change[..., own].sum(-1)
        shifts = np.diff(running_sums(change)[..., np.r_[0, encoding.column_start]])
        log_risk = (terms.sum(-1)[..., None] + shifts).swapaxes(1, 2)
        fold = np.tile(fold, log_risk.shape[1] if inputs.subject.size else 1)
        return self._from_log_risk(log_risk.reshape(len(terms), -1), fold)

    def _folds(self, subject: Array) -> Array:
        return fold_of(subject, self.cox.seed, FOLDS) if subject.size else np.array([FOLDS])

    def _terms(self, x: Array, fold: Array) -> Array:
        """(causes, rows, terms). A matrix product's rounding would depend on the batch."""
        if x.shape[1] < self.cox.centre.size:  # negated rows come with their curved terms
            x = with_splines(x, self.cox.splines)
        return np.multiply(x - self.cox.centre, self.cox.slope[:, fold], order="C")

    def _from_log_risk(self, log_risk: Array, fold: Array) -> Hazards:
        ratio = np.exp(np.clip(log_risk, -EXTREME, EXTREME))[..., None]
        knots, shape = self.knots, None
        if len(ratio) == fold.size == 1:  # all rows share one baseline, so one period will do
            knots, shape = np.array([0, self.baseline.shape[-1] - 1]), self.baseline[0, fold[0]]
        return Hazards(knots, ratio * self.baseline[..., knots][:, fold], shape)
