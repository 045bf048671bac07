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
from survforest_cli.predict.forecast import DECIMALS, Forecast, ratio, score_steps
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


def horizons_for(grid: TimeGrid, labels: Sequence[str], conditional: bool = False) -> Horizons:
    """The horizons of --at, or the default ones, if the model can answer for them."""
    horizons = parse_horizons(labels or [*map(label, grid.default_horizons())])
    if horizons.times.max() > grid.follow_up:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmax()]} is past the model's "
            f"follow-up.\nChoose times from 0 to {label(grid.follow_up)}."
        )
    if not conditional and horizons.times.min() < grid.start:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmin()]} is before anyone in the "
            f"training data had entered.\nChoose times from {grid.times[0]:g} to "
            f"{label(grid.follow_up)}, or count from each row's own time with --given."
        )
    return horizons


class Outputs:
    """One kind of prediction, from the start or `conditional` on the time already survived."""

    def __init__(
        self, model: Model, kind: str, at: Sequence[str], conditional: bool, workers: Workers
    ) -> None:
        self.kind, self.grid = kind, (grid := model.grid)
        if kind == "hazard" and not grid.periods:
            raise InputError("--type hazard needs a model fitted with --method discrete.")
        if kind not in AT_HORIZONS and at:
            raise InputError(f"--at does not apply to --type {kind}, which is a single column.")
        if kind == "score" and conditional:
            raise InputError("--given does not apply to --type score. Rank by --type risk.")
        if kind == "hazard" and not at and not conditional:
            at = [*map(label, grid.times)]
        self.horizons = horizons_for(grid, at, conditional)
        at_each = [f"{kind}_{text}" for text in self.horizons.labels]
        self.names = at_each if kind in AT_HORIZONS else [kind]
        steps = score_steps(grid) if kind == "score" else grid.steps_for(self.horizons.times)
        if conditional or kind == "median":
            steps = grid.every_step()
        elif kind in ("hazard", "rmst"):
            steps = np.arange(steps.max() + 1)
        self.predictor = model.fitted.predictor(grid, steps, workers)

    def predict(self, inputs: Inputs, given: Array | None = None) -> Array:
        """(rows, names), with NaN where there is no answer. `given` is each row's time so far."""

        def read(at_steps: CurvesAt, rows: slice) -> Array:
            own_time = None if given is None else given[rows, None]
            return self._read(Forecast(self.grid, at_steps), own_time)

        results = read_in_blocks(self.predictor, inputs, read, len(self.names), Workers(1))
        if self.kind == "median" and given is None:
            return results  # which are the user's own times, to all their digits
        return results.round(DECIMALS) + 0.0  # adding 0 turns -0 into 0

    def _read(self, forecast: Forecast, given: Array | None) -> Array:
        if self.kind == "score":
            return forecast.score()[:, None]
        start, alive = np.zeros(1), np.ones(1)
        if given is not None:
            start = self._followed(np.where(given < self.grid.start, np.nan, given))
            alive = forecast.unsmoothed(np.nan_to_num(start)).survival
        if self.kind == "median":
            return forecast.median(alive) - start
        end = self._followed(start + self.horizons.times)
        unknown, start = np.isnan(end), np.nan_to_num(start)
        end = np.where(unknown, self.grid.follow_up, end)
        if self.kind == "hazard":
            reached, following, share = self.grid.steps_around(end)
            answer = forecast.hazard(np.where(share > ON_AN_EDGE, following, reached))
        elif self.kind == "rmst":
            answer = ratio(forecast.area(start, end), alive)
        else:
            risk, survival = forecast.at(end) if given is None else forecast.ahead(start, end)
            answer = risk if self.kind == "risk" else survival
        if self.kind == "cumhaz":
            answer = np.log(ratio(np.ones(1), answer))
        return np.where(unknown, np.nan, answer)

    def _followed(self, times: Array) -> Array:
        """NaN past follow-up."""
        return np.where(times <= self.grid.follow_up * (1 + ROUNDING), times, np.nan)
