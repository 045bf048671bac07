"""A Cox model's curves at chosen steps."""

import numpy as np

from survforest_cli.data.encoding import Encoding
from survforest_cli.kernels.elastic_net import EXTREME
from survforest_cli.kernels.types import Array
from survforest_cli.model.cox import FOLDS, Cox, fold_of
from survforest_cli.model.curves import BLOCK_CELLS, BLOCK_ROWS, Curves, Lookup


class CoxCurves:
    def __init__(self, cox: Cox, seed: int, steps: Array) -> None:
        self.cox, self.seed, self.steps = cox, seed, steps
        self.hazard = np.insert(cox.hazard[..., : steps[-1]], 0, 0, axis=-1)
        self.cumulative = np.cumsum(self.hazard[0], axis=-1)[:, steps]
        self.block_rows = min(BLOCK_ROWS, BLOCK_CELLS // cox.centre.size)
        self.slots = steps.size if len(cox.slope) == 1 else 4 * int(steps[-1] + 1)

    def curves(self, x: Array, subject: Array) -> Lookup:
        """From the model that left a row out, if the rows' subjects are given."""
        fold = self._folds(subject)
        return self._from_log_risk(self._terms(x, fold).sum(-1), fold)

    def altered(
        self, x: Array, other: Array, subject: Array, encoding: Encoding
    ) -> tuple[Lookup, Lookup]:
        """The curves, and those (rows, features, steps) with one feature taken from `other`."""
        fold = self._folds(subject)
        terms = self._terms(x, fold)
        running = np.cumsum(np.insert(self._terms(other, fold) - terms, 0, 0, axis=-1), axis=-1)
        shifts, log_risk = np.diff(running[..., encoding.column_start]), terms.sum(-1)
        altered = self._from_log_risk(log_risk[..., None] + shifts, fold[:, None])
        return self._from_log_risk(log_risk, fold), altered

    def _folds(self, subject: Array) -> Array:
        return fold_of(subject, self.seed) if subject.size else np.array([FOLDS])

    def _terms(self, x: Array, fold: Array) -> Array:
        """(causes, rows, columns). A matrix product's rounding would depend on the batch."""
        return np.ascontiguousarray((x - self.cox.centre) * self.cox.slope[:, fold])

    def _from_log_risk(self, log_risk: Array, fold: Array) -> Lookup:
        risk = np.exp(np.clip(log_risk, -EXTREME, EXTREME))[..., None]
        if len(risk) > 1:
            return self._competing(*risk * self.hazard[:, fold]).at(self.steps).at

        def lookup(columns: Array) -> Curves:
            survival = np.exp(-risk[0] * self.cumulative[fold[..., None], columns])
            return Curves(1 - survival, survival)

        return lookup

    @staticmethod
    def _competing(event: Array, rival: Array) -> Curves:
        survival = np.exp(-np.cumsum(event + rival, axis=-1))
        lost = -np.diff(survival, prepend=1, axis=-1)
        incidence = np.cumsum(lost * event / np.maximum(event + rival, 1e-300), axis=-1)
        return Curves(incidence, survival)
