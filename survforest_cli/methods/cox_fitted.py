"""A fitted Cox model: its curves, its hazard ratios and its part of the model file."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.elastic_net import EXTREME
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, within
from survforest_cli.methods.cox_terms import (
    Spline,
    contrasts,
    spline_places,
    term_names,
    with_splines,
)
from survforest_cli.methods.curves import BLOCK_CELLS, BLOCK_ROWS, Curves, CurvesAt, places
from survforest_cli.methods.interface import Description, Predictor, Stored
from survforest_cli.parallel import Workers
from survforest_cli.survival.time_grid import TimeGrid

FOLDS = 5
NORMAL_95 = 1.959964  # standard errors to either side


@dataclasses.dataclass(frozen=True)
class Cox:
    """The coefficients that leave out each fold, then those of all rows.

    The former give each training row an honest prediction, as a forest's bags do.
    """

    kind: ClassVar = "cox"
    array_types: ClassVar = dict.fromkeys(("centre", "slope", "hazard", "penalty"), "f8")

    seed: int  # of the folds
    centre: Array  # by term: the encoding's columns, then those of any splines
    slope: Array  # (causes, FOLDS + 1, terms), in the terms' own units
    hazard: Array  # (causes, FOLDS + 1, steps): the baseline, for a row at the centre
    penalty: Array  # by cause
    splines: Sequence[Spline] = ()
    errors: Sequence[Sequence[float]] = ()  # by cause and contrast, where they are valid

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return with_splines(encoding.linear(values, codes), self.splines)

    def sources(self, encoding: Encoding) -> Array:
        curved = [spline.column for spline in self.splines for _ in range(spline.size)]
        return encoding.bins.source[[*range(encoding.columns), *curved]]

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        return _Predictor(self, steps)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        return None

    def sketch(self, number: int) -> Self:
        return self

    def describe(self, encoding: Encoding) -> Description:
        names = term_names(encoding, self.splines)
        fields: dict[str, Any] = {"lambda": self.penalty.tolist()}
        for cause, prefix in enumerate(("", "competing_")[: len(self.slope)]):
            slopes = (self.slope[cause, FOLDS] + 0.0).tolist()
            fields[f"{prefix}coefficients"] = dict(zip(names, slopes, strict=True))
            fields[f"{prefix}hazard_ratios"] = list(self._hazard_ratios(encoding, cause))
        if self.splines:
            fields["knots"] = {names[spline.column]: spline.knots for spline in self.splines}
        return Description(fields)

    def _hazard_ratios(self, encoding: Encoding, cause: int) -> Iterator[dict[str, Any]]:
        for at, contrast in enumerate(contrasts(encoding, self.splines)):
            slopes = self.slope[cause, FOLDS, contrast.terms]
            margin = NORMAL_95 * self.errors[cause][at] if self.errors else 0
            logs = slopes @ contrast.change + np.array([0, -margin, margin])
            ratio, *interval = np.exp(logs.clip(-EXTREME, EXTREME)).tolist()
            yield {
                "name": contrast.feature,
                "comparison": contrast.comparison,
                "reference": contrast.reference,
                "hazard_ratio": ratio,
                "hazard_ratio_ci": interval if self.errors else None,
                "shrunk_to_zero": bool(
                    self.penalty[cause] and not (slopes * contrast.change).any()
                ),
            }

    def stored(self) -> Stored:
        optional = {"splines": [spline._asdict() for spline in self.splines], "errors": self.errors}
        fields = {"seed": self.seed} | {name: value for name, value in optional.items() if value}
        return Stored(fields, {name: getattr(self, name) for name in self.array_types})

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        splines = [Spline(**entry) for entry in stored.fields.get("splines", ())]
        errors = stored.fields.get("errors", ())
        return cls(int(stored.fields["seed"]), **stored.arrays, splines=splines, errors=errors)

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        for spline in self.splines:
            require(spline.column in range(encoding.columns) and spline.size > 0, "splines")
            require((np.diff(spline.knots) > 0).all() and len(spline.compared) == 2, "knots")
        causes, columns = grid.causes, encoding.columns + sum(s.size for s in self.splines)
        if self.errors:
            count = len(list(contrasts(encoding, self.splines)))
            require(np.array(self.errors, float).shape == (causes, count), "standard errors")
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
        change = self._terms(other, fold) - terms
        for spline, own in spline_places(encoding.columns, self.cox.splines):
            change[..., spline.column] = change[..., own].sum(-1)
        running = np.cumsum(np.insert(change, 0, 0, axis=-1), axis=-1)
        shifts, log_risk = np.diff(running[..., encoding.column_start]), terms.sum(-1)
        altered = self._from_log_risk(log_risk[..., None] + shifts, fold[:, None])
        return self._from_log_risk(log_risk, fold), altered

    def _folds(self, subject: Array) -> Array:
        return fold_of(subject, self.cox.seed, FOLDS) if subject.size else np.array([FOLDS])

    def _terms(self, x: Array, fold: Array) -> Array:
        """(causes, rows, terms). A matrix product's rounding would depend on the batch."""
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
