"""The table of metrics. The terminal, CSV, JSON and plots all read it, so a new one is one line."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.evaluate import brier, calibration, concordance
from survforest_cli.evaluate.concordance import Pairs
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.kernels.types import Array
from survforest_cli.survival.censoring import CensoringWeights, KnownStatus
from survforest_cli.survival.outcome import Outcome


class Overall:
    """What the metrics over all follow-up are computed from."""

    def __init__(self, outcome: Outcome, predicted: Predictions) -> None:
        self.outcome, self.predicted, self.rank = outcome, predicted, predicted.ranks[0]
        self.periods: Any = predicted.periods
        self.weights = CensoringWeights(outcome)
        self.pairs = Pairs(self.weights)
        self.concordances = cache(partial(self.pairs.harrell_and_uno, self.rank))
        self.integrated = cache(partial(brier.integrated, self.weights, predicted))

    def discrete_c(self) -> float:
        return concordance.discrete_c(self.outcome, self.rank, self.periods)

    def error(self) -> float:
        return brier.prediction_error(self.weights, self.predicted, self.periods)


class AtHorizon(NamedTuple):
    """What the metrics at one horizon are computed from."""

    pairs: Pairs
    horizon: float
    known: KnownStatus
    rank: Array
    risk: Any  # by row; None if there is only a ranking

    def expected(self) -> float:
        return calibration.expected_risk(self.pairs.weights.outcome, self.known, self.risk)

    def observed_expected(self) -> float:
        return self.known.risk / (self.expected() or np.nan)


class Metric(NamedTuple):
    """One figure of a report. docs/validation.md says what each means."""

    name: str  # in JSON and CSV
    label: str  # for people
    compute: Callable[[Any], float]  # from an `Overall`, or an `AtHorizon`
    needs: str = "risks"  # or only a "ranking"; or a discrete model's "periods"
    compares: bool = True  # whether it has no meaning without both cases and controls

    def applies(self, predicted: Predictions) -> bool:
        has = {"ranking": predicted.ranking, "risks": predicted.risk, "periods": predicted.periods}
        return has[self.needs] is not None


OVERALL = (
    Metric("harrell_c", "Harrell's C", lambda o: o.concordances()[0], "ranking"),
    Metric("uno_c", "Uno's C", lambda o: o.concordances()[1], "ranking"),
    Metric("discrete_c", "Discrete C", Overall.discrete_c, "periods"),
    Metric("integrated_brier", "Integrated Brier", lambda o: o.integrated()[0]),
    Metric("scaled_integrated_brier", "Scaled integrated Brier", lambda o: o.integrated()[1]),
    Metric("integrated_prediction_error", "Integrated prediction error", Overall.error, "periods"),
)
AT_HORIZON = (
    Metric("auc", "AUC", lambda h: concordance.auc(h.known, h.rank), "ranking"),
    Metric("concordance", "Concordance", lambda h: h.pairs.until(h.horizon, h.rank), "ranking"),
    Metric("brier", "Brier", lambda h: brier.brier(h.known, h.risk), compares=False),
    Metric("scaled_brier", "Scaled Brier", lambda h: brier.scaled_brier(h.known, h.risk)),
    Metric("observed_risk", "Observed risk", lambda h: h.known.observed, compares=False),
    Metric("predicted_risk", "Predicted risk", AtHorizon.expected, compares=False),
    Metric("observed_expected", "Observed / expected", AtHorizon.observed_expected),
    Metric("calibration_slope", "Calibration slope", lambda h: calibration.slope(h.known, h.risk)),
)
LABELS = {metric.name: metric.label for metric in (*OVERALL, *AT_HORIZON)}
