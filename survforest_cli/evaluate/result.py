"""A finished evaluation, and the curves that its plots need."""

from typing import NamedTuple

import numpy as np

from survforest_cli.evaluate.comparison import Results, Rival
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.report import HorizonReport, measure
from survforest_cli.evaluate.risk_groups import IncidenceCurve, groups_between
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome

PLOTTED_TIMES = 50


class Evaluation(NamedTuple):
    """The results, and what they were measured on."""

    sample: str  # test, out-of-bag, cross-validated, recalibration or scored
    overall: Results
    groups: dict[str, Results]  # by value of `options.grouped_by`
    options: EvaluateOptions
    outcome: Outcome
    predicted: Predictions
    rivals: list[Rival]
    source: str  # the table's name
    time_unit: str | None
    from_the_start: bool  # and not from a landmark
    name: str = "the model"
    model: Model | None = None
    values: Array | None = None  # (features, rows), if there is a model
    warnings: tuple[str, ...] = ()  # that were logged on the way

    def over_time(self) -> list[list[HorizonReport]]:
        """For a plot: the AUC and Brier score at many times, ours and then each rival's."""
        if self.predicted.risk is None:
            return []
        theirs = [rival.predicted for rival in self.rivals]
        return [self._over_time(predicted) for predicted in (self.predicted, *theirs)]

    def _over_time(self, predicted: Predictions) -> list[HorizonReport]:
        if predicted.risk is None or predicted.risk_over_time is None:
            return []
        count = int(np.searchsorted(predicted.times, predicted.horizons.max(), "right"))
        picks = np.arange(count - 1, -1, -max(count // PLOTTED_TIMES, 1))
        times = np.r_[predicted.times[picks], predicted.horizons.max()]
        times, first = np.unique(times, return_index=True)
        last = predicted.risk[:, predicted.horizons.argmax()]
        risk = np.c_[predicted.risk_over_time[:, picks], last][:, first]
        picked = Predictions(times, np.c_[predicted.ranking[:, 0], risk], risk, times, None)
        return measure(self.outcome, picked, Workers(1), ("auc", "brier", "observed_risk")).horizons

    def incidence(self, horizon: int, ticks: Array) -> list[IncidenceCurve]:
        """For a plot: the curve of each risk group, at the horizon of this number."""
        assert self.predicted.risk is not None
        risk = self.predicted.risk[:, horizon]
        time = self.predicted.horizons[horizon]
        groups = groups_between(self.outcome, risk, time, np.array(self.options.cuts))
        return [group.curve(ticks) for group in groups]
