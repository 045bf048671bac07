"""Predicted curves, and their recalibration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import Array

FLOOR = 1e-12
# Rows are predicted in blocks that stay near the processor.
BLOCK_ROWS, BLOCK_CELLS = 4096, 1 << 20


class Curves(NamedTuple):
    """The last axis is time. With no competing event, the two add up to 1."""

    risk: Array  # of the event
    survival: Array  # free of any event

    def at(self, columns: Array) -> "Curves":
        return Curves(*(pick(curve, columns) for curve in self))


# Gives some rows' curves at any columns, and works out no more of them than that needs.
Lookup = Callable[[Array], Curves]


def pick(matrix: Array, columns: Array) -> Array:
    """The same columns of every row, or with a matrix of columns each row's own."""
    return matrix.take(columns, -1) if columns.ndim == 1 else np.take_along_axis(matrix, columns, 1)


class Calibration(NamedTuple):
    """Multiplies each row's hazard by exp(shift + stretch * its log hazard).

    The factor does not depend on time, so curves stay monotone, whatever horizons are asked for.
    """

    shift: float = 0.0
    stretch: float = 0.0

    def apply(self, curves: Curves, log_hazard: Array) -> Curves:
        factor = np.exp(self.shift + self.stretch * log_hazard)
        survival = curves.survival ** factor[..., None]
        return Curves(1 - survival, survival)


def cumulative_hazard(survival: Array) -> Array:
    return -np.log(np.maximum(survival, FLOOR))


def log_hazard(at_landmarks: Curves) -> Array:
    """One number for a row's level of risk."""
    return np.log(np.maximum(cumulative_hazard(at_landmarks.survival.mean(-1)), 1e-6))
