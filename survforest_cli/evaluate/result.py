"""A finished evaluation, and the curves that its plots need."""

from typing import NamedTuple

import numpy as np

from survforest_cli.evaluate.comparison import Results, Rival
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.report import HorizonReport, measure
from survforest_cli.evaluate.risk_groups import IncidenceCurve, groups_between
from survforest_cli.kernels.types import COMPETING, Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome

PLOTTED_TIMES = 50


class Evaluation(NamedTuple):
    """The results, and what they were measured on."""

    sample: str  # test, out-of-bag, cross-validated, recalibration or scored
    overall: Results
    groups: dict[str, Results]  # by value of `by`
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

    @property
    def by(self) -> str | None:
        """The column that makes the groups."""
        return self.options.by or self.options.folds_by

    @property
    def competing(self) -> bool:
        """Whether there are competing events."""
        return bool((self.outcome.status == COMPETING).any())

    def over_time(self) -> list[list[HorizonReport]]:
        """For a plot: the AUC and Brier score at many times, ours and then each rival's."""
        if self.predicted.risk is None:
            return []
        return [*map(self._over_time, (self.predicted, *(r.predicted for r in self.rivals)))]

    def _over_time(self, predicted: Predictions) -> list[HorizonReport]:
        if predicted.risk_over_time is None:
            return []
        count = int(np.searchsorted(predicted.times, predicted.horizons.max(), "right"))
        picks = np.arange(count - 1, -1, -max(count // PLOTTED_TIMES, 1))
        risk, times = predicted.risk_over_time[:, picks], predicted.times[picks]
        picked = Predictions(times, np.c_[predicted.ranking[:, 0], risk], risk, times, None)
        return measure(self.outcome, picked, Workers(1), ("auc", "brier", "observed_risk")).horizons

    def incidence(self, horizon: int, ticks: Array) -> list[IncidenceCurve]:
        """For a plot: the curve of each risk group, at the horizon of this number."""
        assert self.predicted.risk is not None
        risk, time = self.predicted.risk[:, horizon], self.predicted.horizons[horizon]
        groups = groups_between(self.outcome, risk, time, np.array(self.options.cuts))
        return [group.curve(ticks) for group in groups]
