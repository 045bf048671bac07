"""Whole predicted curves, in the form that scikit-survival gives them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import slices
from survforest_cli.predict.outputs import label
from survforest_cli.survival.time_grid import TimeGrid


@dataclasses.dataclass(frozen=True, eq=False)
class StepFunction:
    """One row's curve. It has the value `y[i]` from the time `x[i]` until the next."""

    x: Array
    y: Array

    @property
    def domain(self) -> tuple[float, float]:
        """The first and last times at which it is known."""
        return float(self.x[0]), float(self.x[-1])

    def __call__(self, times: Any) -> Any:
        """Its value at a time, or at each of several."""
        first, last = self.domain
        if not np.all((np.asarray(times) >= first) & (np.asarray(times) <= last)):
            raise InputError(f"The curve is known only from time {first:g} to {last:g}.")
        return self.y[np.searchsorted(self.x, times, "right") - 1]


def times_of(grid: TimeGrid) -> Array:
    """The start, the times at which curves change, and the end of follow-up."""
    return np.unique(np.r_[grid.start, grid.times, grid.follow_up].clip(grid.start, grid.follow_up))


def predict(method: Callable[..., Any], X: Any, kind: str, times: Array, as_array: bool) -> Array:
    """Each row's curve, from a forest's `predict`: as (rows, times), or as step functions."""
    parts = [[*map(label, times[part])] for part in slices(times.size, limits.HORIZONS)]
    values = np.hstack([method(X, type=kind, at=at).iloc[:, -len(at) :] for at in parts])
    return values if as_array else np.array([StepFunction(times, row) for row in values], object)
