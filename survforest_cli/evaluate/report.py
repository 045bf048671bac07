"""Measure every metric for a set of predictions, and lay the figures out as a report."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.evaluate import brier
from survforest_cli.evaluate.calibration import THRESHOLDS, Risks, benefit_of_treating_all
from survforest_cli.evaluate.metrics import (
    AT_HORIZON,
    LABELS,
    OVERALL,
    AtHorizon,
    Observed,
    Overall,
)
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.risk_groups import Group, groups_between, quantile_groups
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers
from survforest_cli.survival.censoring import KnownStatus
from survforest_cli.survival.outcome import Outcome

THREADED_HORIZONS = 50_000  # below this many rows, threads would only contend for Python
CURVES = ("net_benefit", "smooth_calibration")
ALL_TIME = -1  # in place of a horizon's number

# A metric, or the estimates of a table, by the horizon's number and the name.
Figures = dict[tuple[int, str], Any]


class Estimate(NamedTuple):
    """A figure, which is NaN if it has no meaning, and its 95% interval if it has one."""

    value: float
    interval: tuple[float, float] | None = None


class CalibrationGroup(NamedTuple):
    """One row of the calibration table."""

    risk_group: int
    rows: int
    predicted: float
    observed: Estimate


class RiskGroup(NamedTuple):
    """The rows between two of the cuts of --risk-groups."""

    risk_from: float
    risk_to: float
    rows: int
    events: int
    predicted: float
    observed: Estimate


class SmoothPoint(NamedTuple):
    """One point of the smooth calibration curve."""

    predicted: float
    observed: Estimate


class NetBenefit(NamedTuple):
    """One row of the decision curve."""

    threshold: float
    model: Estimate
    treat_all: float


class HorizonReport(NamedTuple):
    """The results at one horizon."""

    time: float
    at_risk: int
    events: int
    metrics: dict[str, Estimate]
    reason: str | None  # why some metrics have no meaning here
    calibration: list[CalibrationGroup]
    net_benefit: list[NetBenefit]
    smooth_calibration: list[SmoothPoint]
    risk_groups: list[RiskGroup]


class Report(NamedTuple):
    """The results for one set of rows."""

    rows: int
    events: int
    metrics: dict[str, Estimate]
    horizons: list[HorizonReport]


class Judge:
    """Measures one set of predictions, under the rows' own weights or a bootstrap round's.

    It gives the metrics and `CURVES` that are in `names`, calibration in so many `groups`, and
    the risk groups between any `cuts`. If it has only a `part` of the horizons, the first part
    has the metrics over all follow-up.
    """

    def __init__(
        self,
        outcome: Outcome,
        predicted: Predictions,
        names: Collection[str] = LABELS,
        groups: int = 0,
        cuts: Sequence[float] = (),
        part: slice = slice(0, None),
    ) -> None:
        self.predicted, self.names = predicted, names
        self.horizons: dict[int, float] = dict([*enumerate(predicted.horizons.tolist())][part])
        self.errors = brier.OverTime(outcome, predicted)
        self.risks: dict[int, Risks] = {}
        self.groups: dict[tuple[int, str], list[Group]] = {}
        if predicted.risk is None:
            return
        for at, time in self.horizons.items():
            risk = np.ascontiguousarray(predicted.risk[:, at])
            self.risks[at] = Risks(risk)
            if groups:
                self.groups[at, "calibration"] = quantile_groups(outcome, risk, time, groups)
            if cuts:
                self.groups[at, "risk_groups"] = groups_between(outcome, risk, time, np.array(cuts))

    def figures(self, observed: Observed, workers: Workers) -> Figures:
        """Every estimate. A table is absent at a horizon that lacks cases or controls."""
        team = workers if len(observed.outcome) > THREADED_HORIZONS else Workers(1)
        tasks = (functools.partial(self._at, observed, at) for at in self.horizons)
        parts = team.together(lambda: self._overall(observed), *tasks)
        numbered = zip([ALL_TIME, *self.horizons], parts, strict=True)
        return {(at, name): value for at, part in numbered for name, value in part.items()}

    def _overall(self, observed: Observed) -> dict[str, Any]:
        if 0 not in self.horizons:
            return {}
        overall = Overall(observed, self.errors)
        wanted = (m for m in OVERALL if m.name in self.names and m.applies(self.predicted))
        return {metric.name: metric.compute(overall) for metric in wanted}

    def _at(self, observed: Observed, at: int) -> dict[str, Any]:
        risks = self.risks.get(at)
        here = AtHorizon(observed, self.horizons[at], self.predicted.ranks[1 + at], risks)
        found: dict[str, Any] = {
            m.name: m.compute(here) if here.known.informative or not m.compares else np.nan
            for m in AT_HORIZON
            if m.name in self.names and m.applies(self.predicted)
        }
        if risks is None or not here.known.informative:
            return found
        if "net_benefit" in self.names:
            found["net_benefit"] = risks.net_benefit(here.known)
        if "smooth_calibration" in self.names:
            found["smooth_calibration"] = here.smooth().observed
        for name in ("calibration", "risk_groups"):
            if groups := self.groups.get((at, name)):
                found[name] = np.array([g.observed(observed.outcome.weight) for g in groups])
        return found

    def report(
        self, observed: Observed, figures: Figures, intervals: Mapping[tuple[int, str], Array]
    ) -> Report:
        """`intervals` has the bounds of some figures, each as (estimates, 2)."""
        outcome = observed.outcome

        def estimates(at: int, name: str) -> list[Estimate]:
            values = np.atleast_1d(figures.get((at, name), []))
            bounds = intervals.get((at, name), np.full((values.size, 2), np.nan))
            return [
                Estimate(value, None if np.isnan(value + low) else (low, high))
                for value, (low, high) in zip(values.tolist(), bounds.tolist(), strict=True)
            ]

        def metrics(at: int) -> dict[str, Estimate]:
            return {name: estimates(at, name)[0] for name in LABELS if (at, name) in figures}

        def grouped(at: int, name: str) -> list[tuple[Group, Estimate]]:
            return list(zip(self.groups.get((at, name), []), estimates(at, name), strict=False))

        def horizon(at: int, time: float) -> HorizonReport:
            known = observed.known_at(time)
            benefits = THRESHOLDS, estimates(at, "net_benefit"), benefit_of_treating_all(known)
            curve = estimates(at, "smooth_calibration")
            return HorizonReport(
                time=time,
                at_risk=outcome.number_at_risk(time),
                events=int(known.case.sum()),
                metrics=metrics(at),
                reason=_why_undefined(known),
                calibration=[
                    CalibrationGroup(number, group.rows.size, group.predicted, risk)
                    for number, (group, risk) in enumerate(grouped(at, "calibration"), 1)
                ],
                net_benefit=[
                    NetBenefit(float(threshold), model, float(everyone))
                    for threshold, model, everyone in zip(*benefits, strict=False)
                ],
                smooth_calibration=[
                    SmoothPoint(float(self.risks[at].points[place]), risk)
                    for place, risk in enumerate(curve)
                ],
                risk_groups=[
                    RiskGroup(g.bounds[0], g.bounds[1], g.rows.size, g.events, g.predicted, risk)
                    for g, risk in grouped(at, "risk_groups")
                ],
            )

        horizons = [horizon(at, time) for at, time in self.horizons.items()]
        return Report(len(outcome), outcome.events, metrics(ALL_TIME), horizons)


def _why_undefined(known: KnownStatus) -> str | None:
    if known.informative:
        return None
    if known.risk:
        return "no control: no one is followed past this time"
    return "no case: no event by this time"


def measure(
    outcome: Outcome, predicted: Predictions, workers: Workers, names: Collection[str] = LABELS
) -> Report:
    """The metrics of these `names`, with no intervals."""
    judge = Judge(outcome, predicted, names)
    observed = Observed(outcome)
    return judge.report(observed, judge.figures(observed, workers), {})
