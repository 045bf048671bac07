"""The columns that `predict` gives."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.kernels.aggregation import fill_areas
from survforest_cli.kernels.types import Array
from survforest_cli.model.curves import Curves
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import (
    DECIMALS,
    Inputs,
    Predictor,
    every_step,
    period_hazards,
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


def horizons_for(model: Model, labels: Sequence[str]) -> Horizons:
    timeline = model.timeline
    horizons = parse_horizons(labels or [*map(label, timeline.default_horizons(model.discrete))])
    if horizons.times.max() > timeline.follow_up:
        raise InputError(
            f"The horizon {horizons.labels[horizons.times.argmax()]} is past the model's "
            f"follow-up.\nChoose times from 0 to {label(timeline.follow_up)}."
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
        self.horizons = horizons_for(model, at)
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
            curves = self.predictor.curves(inputs.take(rows))
            results[rows] = self._from_curves(curves, None if given is None else given[rows, None])
        return results if self.kind == "median" and given is None else results.round(DECIMALS) + 0.0

    def _from_curves(self, curves: Curves, given: Array | None) -> Array:
        if self.kind == "score":
            return (self.predictor.score(curves) + 0 * curves.risk[:, 0])[:, None]
        start, before, alive = np.zeros(1), np.zeros(1), np.ones(1)
        if given is not None:
            start = given
            before, alive = (self._lookup(curve, given) for curve in curves)
        if self.kind == "median":
            return self._median(ratio(curves.survival, alive).round(DECIMALS))[:, None] - start
        end = start + self.horizons.times
        if self.kind == "risk":
            return ratio(self._lookup(curves.risk, end) - before, alive).clip(0, 1)
        if self.kind == "hazard":
            return self._lookup(
                np.insert(period_hazards(curves), 0, 0, axis=1), self._period_end(end)
            )
        if self.kind == "rmst":
            return ratio(self._area(curves.survival, start, end), alive)
        survival = ratio(self._lookup(curves.survival, end), alive).clip(0, 1)
        return survival if self.kind == "survival" else np.log(ratio(np.ones(1), survival))

    def _lookup(self, curve: Array, times: Array) -> Array:
        """Each row's value at its own times; NaN past follow-up."""
        followed = times <= self.timeline.follow_up * (1 + 1e-12)
        return np.where(followed, self.predictor.at(curve, np.where(followed, times, 0)), np.nan)

    def _period_end(self, times: Array) -> Array:
        _, after, share = self.timeline.steps_around(times)
        return np.where(share > 1e-9, self.timeline.edges[after], times)

    def _median(self, survival: Array) -> Array:
        halved, edges = survival <= 0.5, self.timeline.edges
        rows, step = np.arange(len(survival)), halved.argmax(1)
        time = edges[step]
        if self.timeline.binned:
            high, low = survival[rows, step - 1], survival[rows, step]
            time = (time - (time - edges[step - 1]) * ratio(0.5 - low, high - low)).round(DECIMALS)
        return np.where(halved.any(1), time, np.nan)

    def _area(self, survival: Array, start: Array, end: Array) -> Array:
        """The area under the survival curve between two times."""
        edges, areas = self.timeline.edges, np.empty(survival.shape)
        widths = np.diff(edges[self.predictor.steps])
        fill_areas(np.ascontiguousarray(survival), widths, self.timeline.binned, areas)

        def up_to(times: Array) -> Array:
            edge = edges[self.timeline.steps_at(times)]
            height = (self._lookup(survival, edge) + self._lookup(survival, times)) / 2
            return self._lookup(areas, edge) + height * (times - edge)

        return up_to(end) - up_to(start)
