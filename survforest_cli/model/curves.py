"""Predicted curves, and their recalibration."""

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
        return Curves(self.risk[..., columns], self.survival[..., columns])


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
