"""Predicted curves."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.types import LEAST_SURVIVAL, Array

# Rows are predicted in blocks that stay near the processor.
BLOCK_ROWS, FEWEST_BLOCK_ROWS, BLOCK_CELLS = 4096, 64, 1 << 20


class Curves(NamedTuple):
    """Two arrays whose last axis is time. With no competing event, they add up to 1."""

    risk: Array  # the cumulative incidence of the event
    survival: Array  # the chance of no event of either kind

    def lookup(self, steps: Array) -> "CurvesAt":
        """A way to read these curves by step, where `steps` are those of their last axis."""
        return lambda asked: Curves(*(pick(curve, places(steps, asked)) for curve in self))


# Gives some rows' curves at the steps asked for, and works out no more of them than that needs.
# The steps are one vector for all rows, or a matrix with each row's own.
CurvesAt = Callable[[Array], Curves]


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A `CurvesAt` of one cause, with each row's hazard multiplied by its own factor."""

    inner: CurvesAt
    factor: Array

    def __call__(self, steps: Array) -> Curves:
        survival = self.inner(steps).survival ** self.factor[..., None]
        return Curves(1 - survival, survival)


def places(steps: Array, asked: Array) -> Array:
    """Where each asked step is among `steps`."""
    return np.minimum(np.searchsorted(steps, asked), steps.size - 1)


def pick(matrix: Array, columns: Array) -> Array:
    """The same columns of every row, or with a matrix of columns each row's own."""
    return matrix.take(columns, -1) if columns.ndim == 1 else np.take_along_axis(matrix, columns, 1)


def cumulative_hazard(survival: Array) -> Array:
    """H = -log S."""
    return -np.log(np.maximum(survival, LEAST_SURVIVAL))
