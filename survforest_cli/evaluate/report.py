"""Measure every metric for a set of predictions, with bootstrap intervals."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.evaluate import calibration
from survforest_cli.evaluate.metrics import AT_HORIZON, LABELS, OVERALL, AtHorizon, Overall
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.types import EVENT
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome

# Below these numbers of rows, the work is mostly Python's, and threads would only contend.
THREADED_HORIZONS, THREADED_BOOTSTRAP = 50_000, 5000


@dataclasses.dataclass
class Estimate:
    """A figure, which is NaN if it has no meaning, and its 95% interval if it has one."""

    value: float
    interval: tuple[float, float] | None = None


class RiskGroup(NamedTuple):
    """One row of the calibration table."""

    risk_group: int
    rows: int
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
    calibration: list[RiskGroup]
    net_benefit: list[NetBenefit]


class Report(NamedTuple):
    """The results for one set of rows."""

    rows: int
    events: int
    metrics: dict[str, Estimate]
    horizons: list[HorizonReport]

    def estimates(self) -> dict[Any, Estimate]:
        """Every estimate, under a key that is the same in every bootstrap round."""
        found: dict[Any, Estimate] = dict(self.metrics)
        for at in self.horizons:
            found |= {(at.time, name): estimate for name, estimate in at.metrics.items()}
            found |= {(at.time, "group", row.risk_group): row.observed for row in at.calibration}
            found |= {(at.time, "benefit", row.threshold): row.model for row in at.net_benefit}
        return found


def measure(
    outcome: Outcome,
    predicted: Predictions,
    workers: Workers,
    groups: int = 0,
    names: Collection[str] = LABELS,
) -> Report:
    """The metrics of these `names`. With risk `groups`, also calibration and net benefit."""
    overall, ranks = Overall(outcome, predicted), predicted.ranks

    def over_all_time() -> dict[str, Estimate]:
        wanted = (m for m in OVERALL if m.name in names and m.applies(predicted))
        return {metric.name: Estimate(metric.compute(overall)) for metric in wanted}

    def at_horizon(column: int) -> HorizonReport:
        time = float(predicted.horizons[column])
        risk = None if predicted.risk is None else predicted.risk[:, column]
        known = overall.weights.known_at(time)
        at = AtHorizon(overall.pairs, time, known, ranks[1 + column], risk)
        metrics = {
            m.name: Estimate(m.compute(at) if known.informative or not m.compares else np.nan)
            for m in AT_HORIZON
            if m.name in names and m.applies(predicted)
        }
        lacking = "control: no one is followed past" if known.risk else "case: no event by"
        reason = None if known.informative else f"no {lacking} this time"
        at_risk = int(((outcome.start <= time) & (time <= outcome.time)).sum())
        report = HorizonReport(time, at_risk, int(known.case.sum()), metrics, reason, [], [])
        if groups and known.informative and risk is not None:
            rows = enumerate(calibration.risk_groups(outcome, risk, time, groups), 1)
            report.calibration.extend(RiskGroup(n, r, p, Estimate(o)) for n, (r, p, o) in rows)
            benefits = calibration.net_benefit(known, risk)
            report.net_benefit.extend(NetBenefit(t, Estimate(m), a) for t, m, a in benefits)
        return report

    team = workers if len(outcome) > THREADED_HORIZONS else Workers(1)
    metrics, *horizons = team.together(
        over_all_time, *(functools.partial(at_horizon, at) for at in range(predicted.horizons.size))
    )
    return Report(len(outcome), int((outcome.status == EVENT).sum()), metrics, horizons)


def add_intervals(
    report: Report,
    outcome: Outcome,
    predicted: Predictions,
    options: EvaluateOptions,
    workers: Workers,
) -> None:
    """Percentile intervals from resampled subjects, with the predictions held fixed."""
    subject = np.unique(outcome.subject, return_inverse=True)[1]
    subjects, estimates = int(subject.max()) + 1, report.estimates()

    def one_round(number: int) -> list[float]:
        drawn = np.random.default_rng([options.seed, number]).integers(subjects, size=subjects)
        weight = outcome.weight * np.bincount(drawn, None, subjects)[subject]
        resampled = dataclasses.replace(outcome, weight=weight) if weight.any() else outcome
        found = measure(resampled, predicted, Workers(1), options.groups).estimates()
        return [found[key].value if key in found else np.nan for key in estimates]

    team = workers if len(outcome) > THREADED_BOOTSTRAP else dataclasses.replace(workers, jobs=1)
    rounds = np.array(team.each(one_round, range(options.bootstrap), "Bootstrapping"))
    for estimate, values in zip(estimates.values(), rounds.T, strict=True):
        defined = values[~np.isnan(values)]
        if 2 * defined.size > values.size and not np.isnan(estimate.value):
            estimate.interval = tuple(np.quantile(defined, [0.025, 0.975]).tolist())
