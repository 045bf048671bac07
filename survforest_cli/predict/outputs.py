"""The horizons, and the columns that `predict` gives for each --type."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import read_in_blocks
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import ForecastOptions
from survforest_cli.survival.forecast import DECIMALS, Forecast, ratio
from survforest_cli.survival.hazards import Hazards
from survforest_cli.survival.tail import tail_steps
from survforest_cli.survival.time_grid import ROUNDING, TimeGrid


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


def _steps_up_to(grid: TimeGrid, times: Array) -> Array:
    return np.arange(grid.steps_for(times).max() + 1)


def _score_steps(grid: TimeGrid, _: Array) -> Array:
    return grid.every_step() if grid.periods else grid.reference_steps


class Output(NamedTuple):
    """One --type."""

    # From the forecast, the points and the options: (rows, points), or that for each cause
    read: Callable[[Forecast, Array, ForecastOptions], Array]
    points: str | None = "at"  # the option that lists its columns, if it has several
    steps: Callable[[TimeGrid, Array], Array] = TimeGrid.steps_for  # that it reads, from time 0
    by_cause: bool = False
    is_time: bool = False  # whether it is a time ahead, which may itself be past follow-up


def _cumulative_hazard(forecast: Forecast, times: Array, _: ForecastOptions) -> Array:
    return np.log(ratio(np.ones(1), forecast.curves(times).survival))


def _quantiles(forecast: Forecast, shares: Array, _: ForecastOptions) -> Array:
    return forecast.quantiles(shares)


OUTPUTS = {
    "risk": Output(lambda forecast, times, _: forecast.curves(times).risk, by_cause=True),
    "survival": Output(lambda forecast, times, _: forecast.curves(times).survival),
    "cumhaz": Output(_cumulative_hazard),
    "hazard": Output(lambda forecast, times, _: forecast.chances(times), "at", _steps_up_to, True),
    "rmst": Output(
        lambda forecast, times, asked: forecast.area(times, asked.discount), "at", _steps_up_to
    ),
    "median": Output(_quantiles, None, lambda grid, _: grid.every_step(), is_time=True),
    "quantile": Output(_quantiles, "quantiles", lambda grid, _: grid.every_step(), is_time=True),
    "score": Output(lambda forecast, *_: forecast.score()[..., None], None, _score_steps, True),
}
AT_HORIZONS = tuple(name for name, output in OUTPUTS.items() if output.points == "at")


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
        options: ForecastOptions,
        workers: Workers,
        conditional: bool = False,
        with_level: bool = False,
    ) -> None:
        self.model, self.options, self.with_level = model, options, with_level
        self.output, grid = OUTPUTS[options.type], model.grid
        # A landmark model's curves already start at the moment of prediction.
        conditional = conditional and not model.landmarking
        _refuse_mismatches(options, grid, conditional)

        at = options.at
        if options.type == "hazard" and not at and not conditional:
            at = (*map(label, grid.times),)
        self.horizons = horizons_for(grid, at, conditional, options.extrapolate)
        self.points = Horizons(("",), np.array([0.5]))
        if self.output.points:
            shares = Horizons(options.quantiles, np.array(options.shares))
            self.points = self.horizons if self.output.points == "at" else shares

        causes = model.schema.causes
        asked = causes if options.cause == ("all",) else options.cause
        self.causes = [*dict.fromkeys(model.schema.cause_number(name) - 1 for name in asked)]
        self.stems = [f"{options.type}_{causes[cause]}" for cause in self.causes] or [options.type]
        self.causes = self.causes or [model.cause]
        self.names = [
            f"{stem}_{point}" if point else stem
            for stem in self.stems
            for point in self.points.labels
        ]

        steps = self.output.steps(grid, self.horizons.times.clip(max=grid.follow_up))
        if conditional:
            steps = grid.every_step()
        # The tail is read far out, which is slow for some models, and so only where it is needed.
        far = conditional or self.output.is_time or self.horizons.times.max() > grid.follow_up
        self.with_tail = bool(options.extrapolate and far)
        if self.with_tail:
            steps = np.r_[steps, tail_steps(grid), grid.steps_for(np.array([grid.follow_up]))]
        if with_level:
            steps = np.r_[steps, grid.reference_steps]
        self.predictor = model.fitted.predictor(steps, workers)

    def predict(self, inputs: Inputs, given: Array | None = None) -> Predicted:
        """`given` is each row's time so far."""
        grid, plan, options = self.model.grid, self.model.landmarking, self.options
        width = len(self.names)

        def read(hazards: Hazards, rows: slice) -> Array:
            start = None if given is None or plan else given[rows, None]
            forecast = Forecast(grid, hazards, start, self.with_tail)
            answer = self.output.read(forecast, self.points.times, options)
            if self.output.by_cause:
                answer = np.hstack([of_cause(answer, cause) for cause in self.causes])
            return np.c_[answer, forecast.level()[0]] if self.with_level else answer

        results = read_in_blocks(self.predictor, inputs, read, width + self.with_level, Workers(1))
        values, start = results[:, :width], np.zeros(1) if given is None else given[:, None]
        ahead = values if self.output.is_time else np.zeros(1)
        if self.output.points == "at":
            ahead = np.tile(self.horizons.times, len(self.stems))
        reach = plan.reach if plan else grid.follow_up
        beyond = start + ahead > reach * (1 + ROUNDING)
        if plan:
            known = (start >= plan.earliest) & (~beyond | options.extrapolate)
            values = np.where(known, values, np.nan)
        if not self.output.is_time or given is not None:  # else the user's own, to every digit
            values = values.round(DECIMALS) + 0.0  # adding 0 turns -0 into 0
        return Predicted(values, beyond & ~np.isnan(values), results[:, -1])


def _refuse_mismatches(options: ForecastOptions, grid: TimeGrid, conditional: bool) -> None:
    kind, output = options.type, OUTPUTS[options.type]
    if kind == "hazard" and not grid.periods:
        raise InputError("--type hazard needs a model fitted with --method discrete.")
    if output.points != "at" and options.at:
        raise InputError(f"--at does not apply to --type {kind}, which has no horizon.")
    if options.cause and not output.by_cause:
        raise InputError(f"--cause does not apply to --type {kind}, which is of any event.")
    if kind == "score" and conditional:
        raise InputError("--given and --as-of do not apply to --type score. Rank by risk.")


def of_cause(by_cause: Array, cause: int) -> Array:
    """One cause's part. A named cause that had no event in training has no risk."""
    return by_cause[cause] if cause < len(by_cause) else 0 * by_cause[0]


def score_and_risks(
    model: Model, inputs: Inputs, times: Array, workers: Workers, given: Array | None = None
) -> Array:
    """(rows, 1 + times), rounded as `predict` prints them, so that both ways to evaluate agree.

    With each row's `given` time, the risks are ahead of that, and the score is the first of them.
    """
    grid, given = model.grid, None if model.landmarking else given
    # A model that was refitted without some rows may end a little sooner than the whole one.
    times = times.clip(max=grid.follow_up) if given is None else times

    def read(hazards: Hazards, rows: slice) -> Array:
        forecast = Forecast(grid, hazards, None if given is None else given[rows, None])
        risk = of_cause(forecast.curves(times).risk, model.cause)
        score = of_cause(forecast.score(), model.cause) if given is None else risk[:, 0]
        return np.column_stack([score, risk]).round(DECIMALS)

    steps = np.r_[grid.steps_for(times), _score_steps(grid, times)]
    predictor = model.fitted.predictor(steps if given is None else grid.every_step(), workers)
    return read_in_blocks(predictor, inputs, read, 1 + times.size, workers)
