"""What a model says of some rows: each cause's hazard, and the curves that follow from it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from survforest_cli.kernels.hazards import fill_running_sums
from survforest_cli.kernels.types import LARGEST_HAZARD, Array

Function = TypeVar("Function", bound=Callable[..., Any])
TINY = 1e-300  # keeps a division or a logarithm finite


def translated(function: Function) -> Function:
    """Mark a step of prediction that is not plain NumPy, and so has a twin in `export/kernels.py`.

    `export` runs all the other code as it is, on tensors in place of arrays.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        for argument in arguments:
            if twins := getattr(getattr(argument, "x", argument), "twins", None):  # x is of Inputs
                return twins[call](*arguments)
        return function(*arguments)

    return cast(Function, call)


class Curves(NamedTuple):
    """At any time, a row's risks and its survival add up to 1."""

    risk: Array  # (causes, rows, times): the cumulative incidence of each cause
    survival: Array  # (rows, times): the chance of no event of any kind

    @classmethod
    def under(cls, hazard: Array) -> "Curves":
        """After one stretch with these (causes, rows, times) of hazards, which keep their mix."""
        if len(hazard) == 1:
            survival = np.exp(-hazard[0])
            return cls(1 - survival[None], survival)
        total = hazard.sum(0)
        survival = np.exp(-total)
        return cls(hazard * ((1 - survival) / np.maximum(total, TINY)), survival)

    def then(self, hazard: Array) -> "Curves":
        """After a further stretch with these hazards."""
        risk, survival = Curves.under(hazard)
        return Curves(self.risk + self.survival * risk, self.survival * survival)

    def hazard_until(self, later: "Curves") -> Array:
        """The reverse of `then`. A survival of 0 counts as LARGEST_HAZARD."""
        before, after = (
            np.minimum(-np.log(s.clip(TINY)), LARGEST_HAZARD) for _, s in (self, later)
        )
        total = (after - before).clip(0)
        if len(self.risk) == 1:
            return total[None]
        lost = (later.risk - self.risk).clip(0)
        return lost * (total / lost.sum(0).clip(TINY))

    def where(self, condition: Array, other: "Curves") -> "Curves":
        """These curves where the condition holds, and elsewhere the other ones."""
        return Curves(*(np.where(condition, *pair) for pair in zip(self, other, strict=True)))


class Hazards(NamedTuple):
    """Each cause's cumulative hazard, at some steps of a time grid: the knots.

    The time between two knots is a period. Within it, every row's hazard is spread as `shape` is,
    and its causes keep their mix. With no shape, hazards can be read at the knots only.
    """

    knots: Array  # ascending from step 0
    cumulative: Array  # (causes, rows, knots); NaN for a row with no prediction
    shape: Array | None = None  # by step from 0: a cumulative hazard, usually the whole sample's

    @classmethod
    def of_periods(cls, knots: Array, by_period: Array, shape: Array | None = None) -> "Hazards":
        """From (causes, rows, periods) of the hazard within each period."""
        return cls(knots, running_sums(by_period), shape)

    @classmethod
    def of_curves(cls, knots: Array, risk: Array, survival: Array) -> "Hazards":
        """The reverse of `curves`. With one cause, `risk` is empty. May overwrite `survival`."""
        if len(risk) > 1:
            before, after = (
                Curves(risk[..., s], survival[:, s]) for s in (slice(-1), slice(1, None))
            )
            return cls.of_periods(knots, before.hazard_until(after))
        logs = np.log(survival.clip(TINY, 1, out=survival), out=survival)
        return cls(knots, np.negative(logs, out=logs)[None])

    def curves(self) -> Curves:
        """At the knots, by the method of Aalen and Johansen."""
        if len(self.cumulative) == 1:
            return Curves.under(self.cumulative)
        survival = np.exp(-self.cumulative.sum(0))
        within = Curves.under(np.diff(self.cumulative))
        return Curves(running_sums(within.risk * survival[:, :-1]), survival)

    def at(self, steps: Array) -> Array:
        """(causes, rows, steps) of cumulative hazards. A matrix gives each row its own steps."""
        if np.array_equal(steps, self.knots):
            return self.cumulative
        before = self.knot_before(steps)
        known = self.knots[before] == steps if self.shape is None else steps <= self.knots[-1]
        if not known.all():
            raise LookupError("these hazards were not predicted for all of the steps")
        passed = pick(self.cumulative, before)
        if self.shape is None or np.array_equal(self.knots[before], steps):
            return passed
        after = np.minimum(before + 1, self.knots.size - 1)
        opening, closing = self.shape[self.knots[before]], self.shape[self.knots[after]]
        share = (self.shape[steps] - opening) / (closing - opening).clip(TINY)
        return passed + share * (pick(self.cumulative, after) - passed)

    def knot_before(self, steps: Array) -> Array:
        """The place of the last knot at or before each step."""
        return np.searchsorted(self.knots, steps, "right") - 1


@translated
def running_sums(amounts: Array) -> Array:
    """Along the last axis, with a 0 in front."""
    *outer, count = amounts.shape
    rows = int(np.prod(outer))
    sums = np.empty((rows, count + 1))
    fill_running_sums(np.ascontiguousarray(amounts, float).reshape(rows, count), sums)
    return sums.reshape(*outer, count + 1)


@translated
def pick(matrix: Array, columns: Array) -> Array:
    """From (..., rows, columns): the same columns of every row, or with a matrix each row's own."""
    if columns.ndim == 1:
        return matrix.take(columns, -1)
    *outer, rows, width = matrix.shape
    return matrix.reshape(*outer, rows * width).take(columns + width * np.arange(rows)[:, None], -1)
