"""The columns that `predict` gives."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.kernels.aggregation import fill_areas
from survforest_cli.kernels.types import Array
from survforest_cli.model.curves import pick
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import (
    DECIMALS,
    Forecast,
    Inputs,
    Predictor,
    every_step,
    ratio,
)
from survforest_cli.parallel import Workers, slices

AT_HORIZONS = ("risk", "survival", "cumhaz", "hazard", "rmst")


class Horizons(NamedTuple):
    labels: tuple[str, ...]  # as typed
    times: Array


def label(time: float) -> str:
    return np.format_float_positional(time, trim="-")


def parse_horizons(labels: Sequence[str]) -> Horizons:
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


def horizons_for(model: Model, labels: Sequence[str], conditional: bool = False) -> Horizons:
    timeline = model.timeline
    horizons = parse_horizons(labels or [*map(label, timeline.default_horizons())])
    if horizons.times.max() > timeline.follow_up:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmax()]} is past the model's "
            f"follow-up.\nChoose times from 0 to {label(timeline.follow_up)}."
        )
    if not conditional and horizons.times.min() < timeline.start:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmin()]} is before anyone in the "
            f"training data had entered.\nChoose times from {timeline.times[0]:g} to "
            f"{label(timeline.follow_up)}, or count from each row's own time with --given."
        )
    return horizons


class Scorer:
    """One kind of prediction, from the start or given the time already survived."""

    def __init__(
        self, model: Model, kind: str, at: Sequence[str], conditional: bool, workers: Workers
    ) -> None:
        if kind == "hazard" and not model.discrete:
            raise InputError("--type hazard needs a model fitted with --method discrete.")
        if kind not in AT_HORIZONS and at:
            raise InputError(f"--at does not apply to --type {kind}, which is a single column.")
        if kind == "score" and conditional:
            raise InputError("--given does not apply to --type score. Rank by --type risk.")
        self.kind, self.timeline = kind, model.timeline
        if kind == "hazard" and not at and not conditional:
            at = [*map(label, self.timeline.times)]
        self.horizons = horizons_for(model, at, conditional)
        steps = self.timeline.steps_for(self.horizons.times)
        if conditional or kind == "median":
            steps = every_step(self.timeline)
        elif kind in ("hazard", "rmst"):
            steps = np.arange(steps.max() + 1)
        self.predictor = Predictor(
            model, steps[: steps.size * (kind != "score")], workers, kind == "score"
        )

    @property
    def names(self) -> list[str]:
        if self.kind not in AT_HORIZONS:
            return [self.kind]
        return [f"{self.kind}_{text}" for text in self.horizons.labels]

    def predict(self, inputs: Inputs, given: Array | None = None) -> Array:
        """(rows, columns), with NaN where there is no answer."""
        results = np.empty((len(inputs.x), len(self.names)), order="F")
        for rows in slices(len(results), self.predictor.block_rows):
            forecast = self.predictor.forecast(inputs.take(rows))
            results[rows] = self._read(forecast, None if given is None else given[rows, None])
        return results if self.kind == "median" and given is None else results.round(DECIMALS) + 0.0

    def _read(self, forecast: Forecast, given: Array | None) -> Array:
        if self.kind == "score":
            return forecast.score()[:, None]
        start, alive = np.zeros(1), np.ones(1)
        if given is not None:
            start = self._followed(np.where(given < self.timeline.start, np.nan, given))
            alive = forecast.unsmoothed(np.nan_to_num(start)).survival
        if self.kind == "median":
            return self._median(forecast, alive) - start
        end = self._followed(start + self.horizons.times)
        times = np.nan_to_num(start), np.nan_to_num(end, nan=self.timeline.follow_up)
        answer = self._between(forecast, *times, alive, given is not None)
        return np.where(np.isnan(end), np.nan, answer)

    def _followed(self, times: Array) -> Array:
        """NaN past follow-up."""
        return np.where(times <= self.timeline.follow_up * (1 + 1e-12), times, np.nan)

    def _between(
        self, forecast: Forecast, start: Array, end: Array, alive: Array, conditional: bool
    ) -> Array:
        """By the start, a share `alive` has had no event."""
        if self.kind == "hazard":
            reached, following, share = self.timeline.steps_around(end)
            return forecast.hazard(np.where(share > 1e-9, following, reached))
        if self.kind == "rmst":
            return ratio(self._area(forecast, start, end), alive)
        risk, survival = forecast.ahead(start, end) if conditional else forecast.at(end)
        if self.kind == "risk":
            return risk
        return survival if self.kind == "survival" else np.log(ratio(np.ones(1), survival))

    def _median(self, forecast: Forecast, alive: Array) -> Array:
        """By bisection, since a curve never rises."""
        last, edges = len(self.timeline), self.timeline.edges

        def left_at(steps: Array) -> Array:
            return ratio(forecast.at_steps(steps).survival, alive).round(DECIMALS)

        halves = left_at(np.array([last])) <= 0.5
        above = np.zeros(halves.shape, int)  # the last step with over half left
        for power in reversed(range(last.bit_length())):
            trial = np.minimum(above + (1 << power), last - 1)
            above = np.where(left_at(trial) > 0.5, trial, above)
        time = edges[above + 1]
        if self.timeline.binned:
            high, low = left_at(above), left_at(above + 1)
            time = (time - (time - edges[above]) * ratio(0.5 - low, high - low)).round(DECIMALS)
        return np.where(halves, time, np.nan)

    def _area(self, forecast: Forecast, start: Array, end: Array) -> Array:
        """The area under the survival curve between two times."""
        edges, steps = self.timeline.edges, self.predictor.steps
        survival = np.ascontiguousarray(forecast.at_steps(steps).survival)
        areas = np.empty(survival.shape)
        fill_areas(survival, np.diff(edges[steps]), self.timeline.binned, areas)

        def up_to(times: Array) -> Array:
            step = self.timeline.steps_at(times)
            height = (pick(survival, step) + forecast.unsmoothed(times).survival) / 2
            return pick(areas, step) + height * (times - edges[step])

        return up_to(end) - up_to(start)
