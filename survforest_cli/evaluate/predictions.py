"""Predictions in the form in which they are judged, whoever made them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, slices
from survforest_cli.predict.outputs import of_cause, score_and_risks
from survforest_cli.survival.time_grid import TimeGrid

MOST_CELLS = 12_000_000  # risks that are held in double precision at once
TOURNAMENT_ROWS = 500  # beyond this, the tilt costs under 0.03 of concordance on pure noise
STEPS_AT_ONCE = 8  # which bounds the totals that are held for every tree and row
LEVELS = 4095  # risks are rounded to whole numbers, whose float32 sums are exact
BY_ROW = ("ranking", "risk", "curves")  # the fields of `Predictions` that have rows


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Rankings, and risks if there are any."""

    horizons: Array
    ranking: Array  # (rows, 1 + horizons): over all follow-up, then at each; higher is riskier
    risk: Array | None  # (rows, horizons)
    times: Array = dataclasses.field(default_factory=lambda: np.empty(0))  # ascending
    curves: Array | None = None  # (rows, times) of float32 risks, for the integrated scores
    periods: TimeGrid | None = None  # a discrete model's; `times` are then among its periods
    sample: str = "scored"  # or test, out-of-bag, cross-validated or recalibration

    def take(self, rows: Array | slice) -> "Predictions":
        by_row = {name: getattr(self, name) for name in BY_ROW}
        return dataclasses.replace(self, **{k: v[rows] for k, v in by_row.items() if v is not None})


Models = Mapping[str | None, Predictions]  # ours under None, then each rival's under its name


def joined(parts: Sequence[Predictions]) -> Predictions:
    """Their rows together. They are a test only if every part is."""
    first = next((part for part in parts if part.sample != "test"), parts[0])
    fields = (name for name in BY_ROW if getattr(first, name) is not None)
    by_row: dict[str, Any] = {k: np.concatenate([getattr(p, k) for p in parts]) for k in fields}
    return dataclasses.replace(first, **by_row)


def grid_about(model: Model) -> TimeGrid:
    """Its grid, with the life table of the cause that is judged."""
    grid = model.grid
    own = of_cause(grid.failures, model.cause)
    return dataclasses.replace(grid, failures=np.array([own, grid.failures.sum(0) - own]))


def predict(
    model: Model,
    inputs: Inputs,
    horizons: Array,
    times: Array,
    workers: Workers,
    given: Array | None = None,
) -> Predictions:
    """A model's predictions at the horizons and times. A row that is in every bag has NaN."""
    count, both = len(inputs.x), np.r_[horizons, times]
    ranking = np.empty((count, 1 + horizons.size), order="F")
    curves = np.empty((count, times.size), np.float32)

    def fill() -> None:
        for rows in slices(count, MOST_CELLS // both.size):
            so_far = None if given is None else given[rows]
            found = score_and_risks(model, inputs.take(rows), both, workers, so_far)
            ranking[rows], curves[rows] = np.split(found, [1 + horizons.size], axis=1)

    from_start = given is None or model.landmarking
    _, wins = workers.together(
        fill, lambda: _tournament(model, inputs, horizons) if from_start else None
    )
    risk, periods = ranking[:, 1:], grid_about(model) if model.grid.periods else None
    if wins is not None:
        ranking = np.where(np.isnan(ranking), np.nan, wins)
    sample = "out-of-bag" if inputs.subject.size else "test"
    return Predictions(horizons, ranking, risk, times, curves, periods, sample)


def _tournament(model: Model, inputs: Inputs, times: Array) -> Array | None:
    """(rows, 1 + times): wins by the score and at each time. None if risks rank well enough.

    Leaving a row out tilts a tree against it, and tilts the trees that keep it in its favour. When
    the features tell little, that tilt decides the order of the out-of-bag risks, and concordance
    falls well below a half. So each pair of rows is compared by the trees that left both out, and
    a row is ranked by the pairs that it wins.
    """
    if not 0 < inputs.subject.size <= TOURNAMENT_ROWS:
        return None
    grid, scored = model.grid, model.grid.reference_steps.size
    steps, place = np.unique(np.r_[grid.reference_steps, grid.steps_at(times)], return_inverse=True)
    batches = (steps[part] for part in slices(steps.size, STEPS_AT_ONCE))
    parts = [model.fitted.risks_by_tree(batch, inputs) for batch in batches]
    if parts[0] is None:
        return None
    own = (of_cause(part, model.cause) for part in parts if part is not None)
    risks = [risk for part in own for risk in part.transpose(2, 0, 1)]
    score = np.mean([risks[at] for at in place[:scored]], axis=0)
    return np.column_stack([_wins(risk) for risk in (score, *(risks[at] for at in place[scored:]))])


def _wins(risk: Array) -> Array:
    """Each row's wins less its losses. `risk` is (trees, rows), and NaN for a row in the bag."""
    left_out = ~np.isnan(risk)
    whole = np.rint(np.nan_to_num(risk) * LEVELS).astype(np.float32)
    totals = whole.T @ left_out.astype(np.float32)  # [i, j]: of i, over trees that lack both
    return np.sign(totals - totals.T).sum(1)
