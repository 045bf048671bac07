"""Every metric for a set of predictions, with confidence intervals."""

import dataclasses
import functools
from typing import Any

import numpy as np

from survforest_cli.analysis import calibration, metrics
from survforest_cli.analysis.concordance import Pairs, ranks
from survforest_cli.data.censoring import FollowUp, Known, from_baseline
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.parallel import Workers

Report = dict[str, Any]
OVERALL = ("harrell_c", "uno_c", "integrated_brier", "scaled_integrated_brier")
DISCRETE = ("discrete_c", "integrated_prediction_error")
AT_HORIZON = (
    "auc",
    "concordance",
    "brier",
    "scaled_brier",
    "observed_risk",
    "predicted_risk",
    "observed_expected",
    "calibration_slope",
)


@dataclasses.dataclass(frozen=True)
class Predictions:
    score: Array
    horizons: Array
    order: Array  # (rows, horizons): what ranks the rows at each, which is usually their risk
    risk: Array | None  # (rows, horizons); None if there is only a ranking
    grid: Array  # times to integrate over
    grid_risk: Array | None
    periods: Timeline | None = None  # a discrete model's; the grid is then among its times

    def take(self, rows: Array) -> "Predictions":
        by_row = {name: getattr(self, name) for name in ("score", "order", "risk", "grid_risk")}
        return dataclasses.replace(self, **{k: v[rows] for k, v in by_row.items() if v is not None})

    @functools.cached_property
    def score_rank(self) -> Array:
        return ranks(self.score)

    @functools.cached_property
    def risk_ranks(self) -> list[Array]:
        return [ranks(column) for column in self.order.T]


def measure(outcome: Outcome, predicted: Predictions, workers: Workers, groups: int = 0) -> Report:
    """With risk groups, also the calibration and net benefit tables."""
    pairs = Pairs(FollowUp(outcome))
    report: Report = {"rows": len(outcome), "events": int((outcome.status == EVENT).sum())}
    report["harrell_c"], report["uno_c"] = pairs.harrell_and_uno(predicted.score_rank)
    if predicted.periods:
        report["discrete_c"] = metrics.discrete_c(outcome, predicted.score_rank, predicted.periods)
    if outcome.start_stop:
        rows, outcome = from_baseline(outcome)
        pairs, predicted = Pairs(FollowUp(outcome)), predicted.take(rows)
    rank_of = predicted.risk_ranks
    report |= _integrated(pairs.follow_up, predicted)

    def at_horizon(column: int) -> Report:
        horizon = float(predicted.horizons[column])
        risk = None if predicted.risk is None else predicted.risk[:, column]
        known = pairs.follow_up.known_at(horizon)
        result = _at_horizon(pairs, known, horizon, risk, rank_of[column])
        if groups and known.informative and risk is not None:
            result["calibration"] = list(calibration.risk_groups(outcome, risk, horizon, groups))
            result["net_benefit"] = list(calibration.net_benefit(known, risk))
        return result

    team = workers if len(outcome) > 50_000 else Workers(1)
    report["horizons"] = team.each(at_horizon, range(predicted.horizons.size))
    return report


def _integrated(follow_up: FollowUp, predicted: Predictions) -> Report:
    if predicted.grid_risk is None:
        return {}
    last = predicted.horizons.max()
    # The value at the last time is never used, so any column can stand for it.
    before = np.searchsorted(predicted.grid, last)
    times = np.r_[predicted.grid[:before], last]
    plain, scaled = metrics.integrated_brier(follow_up, times, predicted.grid_risk)
    report = {"integrated_brier": plain, "scaled_integrated_brier": scaled}
    if predicted.periods:
        error = metrics.prediction_error(
            follow_up, predicted.grid, predicted.grid_risk, predicted.periods
        )
        report["integrated_prediction_error"] = error
    return report


def _at_horizon(
    pairs: Pairs, known: Known, horizon: float, risk: Array | None, rank: Array
) -> Report:
    outcome = pairs.follow_up.outcome
    entered = True if outcome.entry is None else outcome.entry <= horizon
    result: Report = {
        "time": int(horizon) if horizon.is_integer() else horizon,
        "at_risk": int(((outcome.time >= horizon) & entered).sum()),
        "events": int(known.case.sum()),
        **dict.fromkeys(AT_HORIZON[:2] if risk is None else AT_HORIZON, np.nan),
    }
    if risk is not None:
        result |= metrics.at_horizon(known, risk, rank)
        result["predicted_risk"] = calibration.expected_risk(outcome, known, risk)
        result["observed_risk"] = known.risk if known.complete else np.nan
    if not known.informative:
        lacking = "control: no one is followed past" if known.risk else "case: no event by"
        return result | {"reason": f"no {lacking} this time"}
    result["concordance"] = pairs.until(horizon, rank)
    if risk is None:
        return result | {"auc": metrics.auc(known, rank)}
    return result | {
        "observed_expected": known.risk / (result["predicted_risk"] or np.nan),
        "calibration_slope": calibration.calibration_slope(known, risk),
    }


def add_intervals(
    report: Report,
    outcome: Outcome,
    predicted: Predictions,
    seeds: list[Any],
    groups: int,
    workers: Workers,
) -> None:
    """Percentile intervals from resampled subjects, each given as NAME_ci."""
    subject = np.unique(outcome.subject, return_inverse=True)[1]
    subjects = int(subject.max()) + 1

    def replicate(seed: Any) -> Report:
        drawn = np.bincount(
            np.random.default_rng(seed).integers(subjects, size=subjects), None, subjects
        )
        weight = outcome.weight * drawn[subject]
        if not weight.any():
            weight = outcome.weight
        return measure(dataclasses.replace(outcome, weight=weight), predicted, Workers(1), groups)

    # On small samples the work is mostly Python's, and threads would only contend.
    team = workers if len(outcome) > 5000 else dataclasses.replace(workers, jobs=1)
    replicates = team.each(replicate, seeds, "Bootstrapping")
    _add_percentiles(report, replicates, (*OVERALL, *DISCRETE))
    for column, result in enumerate(report["horizons"]):
        others = [replicate["horizons"][column] for replicate in replicates]
        _add_percentiles(result, others, AT_HORIZON)
        for table, name in (("calibration", "observed"), ("net_benefit", "model")):
            tables = [other[table] for other in others if table in other]
            for at, row in enumerate(result.get(table, ())):
                _add_percentiles(row, [rows[at] for rows in tables], (name,))


def _add_percentiles(result: Report, replicates: list[Report], names: tuple[str, ...]) -> None:
    for name in filter(result.__contains__, names):
        values = np.array([replicate[name] for replicate in replicates], float)
        values = values[~np.isnan(values)]
        defined = 2 * values.size > len(replicates) and not np.isnan(result[name])
        result[f"{name}_ci"] = np.quantile(values, [0.025, 0.975]).tolist() if defined else None
