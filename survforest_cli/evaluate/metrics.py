"""The table of metrics. The terminal, CSV, JSON, plots and page all read it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.evaluate import brier, calibration, concordance
from survforest_cli.evaluate.concordance import Pairs
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.survival.censoring import CensoringWeights
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.partial_likelihood import RiskSets


class Observed:
    """What happened, in the forms that the metrics need. All models are judged against one."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.weights = CensoringWeights(outcome)
        self.pairs = Pairs(self.weights)
        self.known_at = cache(self.weights.known_at)
        self.risk_sets = cache(partial(RiskSets, self.weights, EVENT, subdistribution=True))


class Overall:
    """What the metrics over all follow-up are computed from."""

    def __init__(self, observed: Observed, errors: brier.OverTime) -> None:
        self.observed = observed
        self.errors = errors
        self.rank = errors.predicted.ranks[0]
        self.periods: Any = errors.predicted.periods
        self.concordances = cache(partial(observed.pairs.harrell_and_uno, self.rank))
        self.integrated = cache(partial(errors.integrated, observed.weights))

    def discrete_c(self) -> float:
        return concordance.discrete_c(self.observed.outcome, self.rank, self.periods)

    def prediction_error(self) -> float:
        return self.errors.prediction_error(self.observed.weights, self.periods)


class AtHorizon:
    """What the metrics at one horizon are computed from. `risks` is None for a bare ranking."""

    def __init__(self, observed: Observed, horizon: float, rank: Array, risks: Any) -> None:
        self.observed, self.horizon, self.rank, self.risks = observed, horizon, rank, risks
        self.known = observed.known_at(horizon)
        self.smooth = cache(lambda: risks.smooth(observed.risk_sets(horizon)))

    def concordance(self) -> float:
        return self.observed.pairs.until(self.horizon, self.rank)

    def expected(self) -> float:
        return calibration.expected_risk(self.observed.outcome, self.known, self.risks.risk)

    def observed_expected(self) -> float:
        return self.known.risk / (self.expected() or np.nan)


class Metric(NamedTuple):
    """One figure of a report."""

    name: str  # in JSON and CSV
    label: str  # for people
    meaning: str  # one line, for a reader who is no statistician
    compute: Callable[[Any], float]  # from an `Overall`, or an `AtHorizon`
    needs: str = "risks"  # or only a "ranking"; or a discrete model's "periods"
    compares: bool = True  # whether it has no meaning without both cases and controls

    def applies(self, predicted: Predictions) -> bool:
        has = {"ranking": predicted.ranking, "risks": predicted.risk, "periods": predicted.periods}
        return has[self.needs] is not None


OVERALL = (
    Metric(
        "harrell_c",
        "Harrell's C",
        "How often the one who has the event first was ranked higher. 0.5 is chance.",
        lambda o: o.concordances()[0],
        "ranking",
    ),
    Metric(
        "uno_c",
        "Uno's C",
        "Harrell's C, weighted so that it does not depend on censoring.",
        lambda o: o.concordances()[1],
        "ranking",
    ),
    Metric(
        "discrete_c",
        "Discrete C",
        "Concordance within each period, averaged over the periods.",
        Overall.discrete_c,
        "periods",
    ),
    Metric(
        "integrated_brier",
        "Integrated Brier",
        "The Brier score, averaged up to the last horizon. Lower is better.",
        lambda o: o.integrated()[0],
    ),
    Metric(
        "scaled_integrated_brier",
        "Scaled integrated Brier",
        "The share of that error saved over giving everyone one risk. Higher is better.",
        lambda o: o.integrated()[1],
    ),
    Metric(
        "integrated_prediction_error",
        "Integrated prediction error",
        "The Brier score, averaged over the periods in which events fall. Lower is better.",
        Overall.prediction_error,
        "periods",
    ),
)
AT_HORIZON = (
    Metric(
        "auc",
        "AUC",
        "How often one with the event by the horizon outranks one without. 0.5 is chance.",
        lambda h: concordance.auc(h.known, h.rank),
        "ranking",
    ),
    Metric(
        "concordance",
        "C to the horizon",
        "Uno's C, for the risks at the horizon and the events up to it.",
        AtHorizon.concordance,
        "ranking",
    ),
    Metric(
        "brier",
        "Brier",
        "The mean squared gap between the risk and what happened. Lower is better.",
        lambda h: brier.brier(h.known, h.risks.risk),
        compares=False,
    ),
    Metric(
        "scaled_brier",
        "Scaled Brier",
        "The share of that error saved over giving everyone one risk. Higher is better.",
        lambda h: brier.scaled_brier(h.known, h.risks.risk),
    ),
    Metric(
        "observed_risk",
        "Observed risk",
        "The share who had the event by the horizon, allowing for censoring.",
        lambda h: h.known.observed,
        compares=False,
    ),
    Metric(
        "predicted_risk",
        "Predicted risk",
        "The mean of the predicted risks.",
        AtHorizon.expected,
        compares=False,
    ),
    Metric(
        "observed_expected",
        "Observed / expected",
        "1 is right. Over 1, the risks are too low on average; under 1, too high.",
        AtHorizon.observed_expected,
    ),
    Metric(
        "calibration_slope",
        "Calibration slope",
        "1 is right. Under 1, the risks are too extreme; over 1, too alike.",
        lambda h: h.risks.slope(h.known),
    ),
    Metric(
        "ici",
        "ICI",
        "The mean gap between predicted risk and the smooth calibration curve. 0 is right.",
        lambda h: h.smooth().ici,
    ),
    Metric("e50", "E50", "Half of those gaps are smaller than this.", lambda h: h.smooth().e50),
    Metric("e90", "E90", "Nine in ten are smaller than this.", lambda h: h.smooth().e90),
)
METRICS = {metric.name: metric for metric in (*OVERALL, *AT_HORIZON)}
LABELS = {name: metric.label for name, metric in METRICS.items()}
