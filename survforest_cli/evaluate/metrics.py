"""Every metric, with its name, its meaning and how it is computed.

A line in `OVERALL` or `AT_HORIZON` is all that a new one needs: the terminal, CSV, JSON, bootstrap,
comparisons and page then have it.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.evaluate import brier, calibration, concordance
from survforest_cli.evaluate.calibration import RiskGroup
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.partial_likelihood import CoxRiskSets


class AtHorizon:
    """What happened by one horizon."""

    def __init__(self, weights: StratifiedWeights, horizon: float) -> None:
        self.horizon = horizon
        self.known, population = weights.at(horizon)
        self.population = calibration.population(weights.outcome, population, self.known)
        self.completed = weights.completed(self.known)

    @cached_property
    def risk_sets(self) -> CoxRiskSets:
        return CoxRiskSets(self.completed, EVENT, self.horizon, subdistribution=True)


class Observed:
    """What happened, in the sample or in a bootstrap round. All models are judged against one."""

    def __init__(self, weights: StratifiedWeights) -> None:
        self.weights, self.outcome = weights, weights.outcome
        self.at = cache(partial(AtHorizon, weights))

    @cached_property
    def pairs(self) -> concordance.Pairs:
        return concordance.Pairs(self.weights)


class Judged:
    """One model's predictions at one horizon, or over all follow-up, as every round shares them."""

    def __init__(
        self, whole: Observed, predicted: Predictions, at: int | None, options: EvaluateOptions
    ) -> None:
        self.whole, self.predicted, self.options = whole, predicted, options
        self.horizon: Any = None if at is None else float(predicted.horizons[at])
        self.rank = concordance.ranks(predicted.ranking[:, 0 if at is None else 1 + at])
        if at is not None and predicted.risk is not None:
            self.risk = np.ascontiguousarray(predicted.risk[:, at])
            self.calibration = calibration.Risks(self.risk)

    @cached_property
    def decisions(self) -> calibration.Decisions:
        return calibration.Decisions(self.risk, self.whole.at(self.horizon).known.risk)

    @cached_property
    def quantile_groups(self) -> list[RiskGroup]:
        outcome, count = self.whole.at(self.horizon).completed.outcome, self.options.groups
        return calibration.quantile_groups(outcome, self.risk, self.horizon, count)

    @cached_property
    def risk_groups(self) -> list[RiskGroup]:
        outcome, cuts = self.whole.at(self.horizon).completed.outcome, self.options.cuts
        return calibration.groups_between(outcome, self.risk, self.horizon, cuts) if cuts else []


class Match:
    """Predictions beside what happened: all that a metric is computed from."""

    def __init__(self, judged: Judged, observed: Observed) -> None:
        self.judged, self.observed = judged, observed
        self.horizon, self.rank, self.predicted = judged.horizon, judged.rank, judged.predicted
        self.outcome, self.weights = observed.outcome, observed.weights
        if self.horizon is not None:
            self.at = observed.at(self.horizon)
            self.known = self.at.known

    @property
    def why_no_comparison(self) -> str | None:
        if self.horizon is None or self.known.informative:
            return None
        if self.known.risk:
            return "no control: no one is followed past this time"
        return "no case: no event by this time"

    @cached_property
    def harrell_and_uno(self) -> tuple[float, float]:
        return self.observed.pairs.harrell_and_uno(self.rank)

    @cached_property
    def integrated_brier(self) -> tuple[float, float]:
        return brier.integrated(self.weights, self.predicted)

    @cached_property
    def brier(self) -> float:
        return brier.brier(self.known, self.judged.risk)

    @cached_property
    def expected(self) -> float:
        return calibration.mean_risk(self.at.population, self.judged.risk)

    @cached_property
    def smooth(self) -> calibration.Smooth:
        return self.judged.calibration.smooth(self.at.risk_sets)

    def observed_in(self, groups: Sequence[RiskGroup]) -> Array:
        weight = self.at.completed.outcome.weight
        return np.array([group.observed(weight) for group in groups])


class Metric(NamedTuple):
    """One figure of a report, or a curve of them."""

    name: str  # in JSON and CSV
    label: str  # for people
    meaning: str  # one line, for a reader who is no statistician
    compute: Callable[[Any], Any]  # from a `Match`
    # The field of `Predictions` that it is computed from. A count needs none, and is exact.
    needs: str | None = "risk"
    compares: bool = True  # whether it has no meaning without both cases and controls
    share: bool = True  # whether it must lie from 0 to 1
    of_model: bool = True  # or the same for every model
    # For a curve: its table's columns, by point. The one that is None takes the estimates.
    columns: Callable[[Match], dict[str, Any]] | None = None
    derived: Callable[[dict[str, Any], float], dict[str, float]] | None = None  # further columns
    rivals: str = "difference"  # what a rival gets: that and its own figure, its "own", or "none"


def _calibration_columns(match: Match) -> dict[str, Any]:
    groups = match.judged.quantile_groups
    return {
        "risk_group": range(1, len(groups) + 1),
        "rows": [group.rows.size for group in groups],
        "predicted": [group.predicted for group in groups],
        "observed": None,
    }


def _risk_group_columns(match: Match) -> dict[str, Any]:
    groups = match.judged.risk_groups
    return {
        "risk_from": [group.bounds[0] for group in groups],
        "risk_to": [group.bounds[1] for group in groups],
        "rows": [group.rows.size for group in groups],
        "events": [group.events for group in groups],
        "predicted": [group.predicted for group in groups],
        "observed": None,
    }


def _net_benefit_columns(match: Match) -> dict[str, Any]:
    decisions = match.judged.decisions
    everyone = decisions.benefit_of_treating_all(match.known)
    return {"threshold": decisions.thresholds, "model": None, "treat_all": everyone}


OVERALL = (
    Metric("rows", "Rows", "", lambda m: len(m.outcome), None),
    Metric("events", "Events", "", lambda m: m.outcome.events, None),
    Metric(
        "harrell_c",
        "Harrell's C",
        "How often the one who has the event first was ranked higher. 0.5 is chance.",
        lambda m: m.harrell_and_uno[0],
        "ranking",
    ),
    Metric(
        "uno_c",
        "Uno's C",
        "Harrell's C, weighted so that it does not depend on censoring.",
        lambda m: m.harrell_and_uno[1],
        "ranking",
    ),
    Metric(
        "discrete_c",
        "Discrete C",
        "Concordance within each period, averaged over the periods.",
        lambda m: concordance.discrete_c(m.outcome, m.rank, m.predicted.periods),
        "periods",
    ),
    Metric(
        "integrated_brier",
        "Integrated Brier",
        "The Brier score, averaged up to the last horizon. Lower is better.",
        lambda m: m.integrated_brier[0],
        "curves",
    ),
    Metric(
        "scaled_integrated_brier",
        "Scaled integrated Brier",
        "The share of that error saved over giving everyone one risk. Higher is better.",
        lambda m: m.integrated_brier[1],
        "curves",
        share=False,
    ),
    Metric(
        "integrated_prediction_error",
        "Integrated prediction error",
        "The Brier score, averaged over the periods in which events fall. Lower is better.",
        lambda m: brier.prediction_error(m.weights, m.predicted, m.predicted.periods),
        "periods",
    ),
)
AT_HORIZON = (
    Metric(
        "at_risk",
        "At risk",
        "Followed up to the horizon with no earlier event. One at the horizon itself is counted.",
        lambda m: m.outcome.number_at_risk(m.horizon),
        None,
        compares=False,
    ),
    Metric(
        "events",
        "Events",
        "Seen by the horizon.",
        lambda m: int(m.known.case.sum()),
        None,
        compares=False,
    ),
    Metric(
        "auc",
        "AUC",
        "How often one with the event by the horizon outranks one without. 0.5 is chance.",
        lambda m: concordance.auc(m.known, m.rank),
        "ranking",
    ),
    Metric(
        "concordance",
        "C to the horizon",
        "Uno's C, for the risks at the horizon and the events up to it.",
        lambda m: m.observed.pairs.until(m.horizon, m.rank),
        "ranking",
    ),
    Metric(
        "brier",
        "Brier",
        "The mean squared gap between the risk and what happened. Lower is better.",
        lambda m: m.brier,
        compares=False,
    ),
    Metric(
        "scaled_brier",
        "Scaled Brier",
        "The share of that error saved over giving everyone one risk. Higher is better.",
        lambda m: 1 - m.brier / brier.null_brier(m.known),
        share=False,
    ),
    Metric(
        "observed_risk",
        "Observed risk",
        "The share who had the event by the horizon, allowing for censoring.",
        lambda m: m.known.observed,
        of_model=False,
        compares=False,
    ),
    Metric(
        "predicted_risk",
        "Predicted risk",
        "The mean of the predicted risks.",
        lambda m: m.expected,
        compares=False,
    ),
    Metric(
        "observed_expected",
        "Observed / expected",
        "1 is right. Over 1, the risks are too low on average; under 1, too high.",
        lambda m: m.known.risk / (m.expected or np.nan),
        share=False,
    ),
    Metric(
        "calibration_slope",
        "Calibration slope",
        "1 is right. Under 1, the risks are too extreme; over 1, too alike.",
        lambda m: m.judged.calibration.slope(m.known),
        share=False,
    ),
    Metric(
        "ici",
        "ICI",
        "The mean gap between predicted risk and the smooth calibration curve. 0 is right.",
        lambda m: m.smooth.ici,
    ),
    Metric("e50", "E50", "Half of those gaps are smaller than this.", lambda m: m.smooth.e50),
    Metric("e90", "E90", "Nine in ten are smaller than this.", lambda m: m.smooth.e90),
    Metric(
        "calibration",
        "Calibration",
        "Do the predicted risks come true? A curve above the diagonal means that they are too low, "
        "and one below it that they are too high. The points are groups of equal size, and the "
        "histogram shows where the predictions lie.",
        lambda m: m.observed_in(m.judged.quantile_groups),
        columns=_calibration_columns,
        rivals="none",
    ),
    Metric(
        "net_benefit",
        "Net benefit",
        "Would acting on the model do good? Choose the risk at which you would act. The model "
        "helps there if its line is above both acting on all and on none. A net benefit of 0.01 is "
        "worth one more true case found in 100, with no more needless action.",
        lambda m: m.judged.decisions.net_benefit(m.known),
        columns=_net_benefit_columns,
    ),
    Metric(
        "smooth_calibration",
        "Smooth calibration",
        "The observed risk at each predicted one.",
        lambda m: m.smooth.observed,
        columns=lambda m: {"predicted": m.judged.calibration.points, "observed": None},
        rivals="own",
    ),
    Metric(
        "risk_groups",
        "Risk groups",
        "What happened to those in each band of risk.",
        lambda m: m.observed_in(m.judged.risk_groups),
        columns=_risk_group_columns,
        rivals="none",
    ),
    Metric(
        "gains",
        "Gains",
        "The share of the events that falls among the riskiest rows. Lift is how many times more "
        "that is than chance would give.",
        lambda m: concordance.gains(m.known, m.at.population, m.rank),
        "ranking",
        columns=lambda _: {"top": concordance.TOP_SHARES, "captured": None},
        derived=lambda point, captured: {"lift": captured / point["top"]},
    ),
)
METRICS = {metric.name: metric for metric in (*OVERALL, *AT_HORIZON)}
