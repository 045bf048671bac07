"""The horizons, and the columns that `predict` gives for each --type."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.methods.curves import CurvesAt
from survforest_cli.methods.interface import read_in_blocks
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import DECIMALS, NO_ONE, Forecast, ratio, score_steps
from survforest_cli.predict.tail import tail_of
from survforest_cli.survival.time_grid import ROUNDING, TimeGrid

ON_AN_EDGE = 1e-9  # a time this small a share into an interval still belongs to the one before
AT_HORIZONS = ("risk", "survival", "cumhaz", "hazard", "rmst")


class Horizons(NamedTuple):
    """The times at which predictions are wanted."""

    labels: tuple[str, ...]  # as typed
    times: Array


def label(time: float) -> str:
    """A number in full, as it would be typed."""
    return np.format_float_positional(time, trim="-")


def parse_horizons(labels: Sequence[str]) -> Horizons:
    """The horizons of --at."""
    limits.check(len(labels), limits.HORIZONS, "horizons")
    times = []
    for text in labels:
        try:
            times.append(float(text))
        except ValueError:
            times.append(np.nan)
        if re.fullmatch(r"0\d\d", text):
            raise InputError("Commas separate the horizons in --at, so write 1000 and not 1,000.")
        if not 0 <= times[-1] < np.inf:
            raise InputError(f"A horizon must be a time of 0 or more, not {quoted(text)}.")
    if len(set(times)) < len(times):
        raise InputError("--at names a horizon twice.")
    return Horizons(tuple(labels), np.array(times))


def horizons_for(
    grid: TimeGrid, labels: Sequence[str], conditional: bool = False, extrapolate: bool = False
) -> Horizons:
    """The horizons of --at, or the default ones, if the model can answer for them."""
    horizons = parse_horizons(labels or [*map(label, grid.default_horizons())])
    if horizons.times.max() > grid.follow_up and not extrapolate:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmax()]} is past the model's "
            f"follow-up.\nChoose times from 0 to {label(grid.follow_up)}. With predict or "
            "explain, add --extrapolate to go further."
        )
    if not conditional and horizons.times.min() < grid.start:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmin()]} is before anyone in the "
            f"training data had entered.\nChoose times from {grid.times[0]:g} to "
            f"{label(grid.follow_up)}, or count from each row's own time with --given."
        )
    return horizons


class Predicted(NamedTuple):
    """Some rows' results."""

    values: Array  # (rows, names), with NaN where there is no answer
    beyond: Array  # (rows, names): whether it reaches past what the training data shows
    level: Array  # by row: its `Forecast.level`, if that was asked for


class Outputs:
    """One kind of prediction, from the start or `conditional` on the time already survived."""

    def __init__(
        self,
        model: Model,
        kind: str,
        at: Sequence[str],
        workers: Workers,
        conditional: bool = False,
        extrapolate: bool = False,
        with_level: bool = False,
    ) -> None:
        grid = model.grid
        self.kind, self.grid, self.landmarking = kind, grid, model.landmarking
        self.extrapolate, self.with_level = extrapolate, with_level
        # A landmark model's curves already start at the moment of prediction.
        conditional = conditional and not model.landmarking
        if kind == "hazard" and not grid.periods:
            raise InputError("--type hazard needs a model fitted with --method discrete.")
        if kind not in AT_HORIZONS and at:
            raise InputError(f"--at does not apply to --type {kind}, which is a single column.")
        if kind == "score" and conditional:
            raise InputError("--given and --as-of do not apply to --type score. Rank by risk.")
        if kind == "hazard" and not at and not conditional:
            at = [*map(label, grid.times)]
        self.horizons = horizons_for(grid, at, conditional, extrapolate)
        at_each = [f"{kind}_{text}" for text in self.horizons.labels]
        self.names = at_each if kind in AT_HORIZONS else [kind]
        times = self.horizons.times.clip(max=grid.follow_up)
        steps = score_steps(grid) if kind == "score" else grid.steps_for(times)
        if conditional or kind == "median":
            steps = grid.every_step()
        elif kind in ("hazard", "rmst"):
            steps = np.arange(steps.max() + 1)
        if extrapolate or with_level:
            steps = np.union1d(steps, np.r_[0, grid.reference_steps])
        self.predictor = model.fitted.predictor(grid, steps, workers)

    def predict(self, inputs: Inputs, given: Array | None = None) -> Predicted:
        """`given` is each row's time so far."""
        width, plan = len(self.names), self.landmarking

        def read(at_steps: CurvesAt, rows: slice) -> Array:
            forecast = Forecast(self.grid, at_steps)
            answer = self._read(forecast, None if given is None or plan else given[rows, None])
            return np.c_[answer, forecast.level()] if self.with_level else answer

        results = read_in_blocks(self.predictor, inputs, read, width + self.with_level, Workers(1))
        values, start = results[:, :width], np.zeros(1) if given is None else given[:, None]
        ahead = {"median": values, "score": np.zeros(1)}.get(self.kind, self.horizons.times)
        reach = plan.reach if plan else self.grid.follow_up
        beyond = np.broadcast_to(start + ahead > reach * (1 + ROUNDING), values.shape)
        if plan:
            values[np.broadcast_to(~(start >= plan.earliest), values.shape)] = np.nan
            values[beyond & (not self.extrapolate)] = np.nan
        if self.kind != "median" or given is not None:  # else the user's own times, to every digit
            values = values.round(DECIMALS) + 0.0  # adding 0 turns -0 into 0
        return Predicted(values, beyond & ~np.isnan(values), results[:, -1])

    def _read(self, forecast: Forecast, given: Array | None) -> Array:
        if self.kind == "score":
            return forecast.score()[:, None]
        grid, last = self.grid, self.grid.follow_up
        start = np.zeros(1) if given is None else np.where(given < grid.start, np.nan, given)
        within = np.nan_to_num(start).clip(max=last)
        alive = np.ones(1) if given is None else forecast.unsmoothed(within).survival
        tail = tail_of(grid, forecast.at_steps) if self.extrapolate else None
        # The tail takes over at the end of follow-up, or at once where the curve has run out.
        spent = ~(alive > NO_ONE) | (start >= last)
        turn = np.where(spent, start, last)
        if self.kind == "median":
            median = np.where(start > last, np.nan, forecast.median(alive))
            if tail:
                at_last = forecast.unsmoothed(np.array([last])).survival
                left = np.where(spent, 1, ratio(at_last, alive))
                later = turn + np.log(2 * left.clip(0.5)) / tail.rate
                median = np.where(np.isnan(median) | spent, later, median)
            return median - start
        end = start + self.horizons.times
        past, until = end > last * (1 + ROUNDING), np.nan_to_num(end).clip(max=last)
        unknown = np.isnan(end) | (past & (not tail))
        if self.kind == "hazard":
            reached, following, share = grid.steps_around(until)
            answer = forecast.hazard(np.where(share > ON_AN_EDGE, following, reached))
            if tail:
                width = np.diff(grid.edges)[-1]
                answer = np.where(past | spent, tail.share * -np.expm1(-tail.rate * width), answer)
            return np.where(unknown, np.nan, answer)
        risk, survival = forecast.at(until) if given is None else forecast.ahead(within, until)
        area = ratio(forecast.area(within, until), alive) if self.kind == "rmst" else alive
        if tail:
            survival = np.where(spent, 1, survival)
            lost = survival * -np.expm1(-tail.rate * (end - turn).clip(0))
            risk, survival = np.where(spent, 0, risk) + tail.share * lost, survival - lost
            area = np.where(spent, 0, area) + lost / tail.rate
        answer = {"risk": risk, "rmst": area}.get(self.kind, survival)
        if self.kind == "cumhaz":
            answer = np.log(ratio(np.ones(1), answer))
        return np.where(unknown, np.nan, answer)
