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
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

MOST_CELLS = 6_000_000  # risks that are held in double precision at once
TOURNAMENT_ROWS = 500  # with more events than half of this, the tilt costs under 0.02 of C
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
    outcome: Outcome | None = None,
) -> Predictions:
    """A model's predictions at the horizons and times. A row that is in every bag has NaN.

    With their `outcome`, training rows are ranked fairly even if few have the event.
    """
    count, both = len(inputs.x), np.r_[horizons, times]
    ranking = np.empty((count, 1 + horizons.size), order="F")
    curves = np.empty((count, times.size), np.float32)
    for rows in slices(count, MOST_CELLS // both.size):
        so_far = None if given is None else given[rows]
        found = score_and_risks(model, inputs.take(rows), both, workers, so_far)
        ranking[rows], curves[rows] = np.split(found, [1 + horizons.size], axis=1)
    risk, periods = ranking[:, 1:], grid_about(model) if model.grid.periods else None
    if outcome and inputs.subject.size and (given is None or model.landmarking):
        events = outcome.status == model.cause + 1
        ranking = _untilted(ranking, model, inputs, horizons, events)
    sample = "out-of-bag" if inputs.subject.size else "test"
    return Predictions(horizons, ranking, risk, times, curves, periods, sample)


def _untilted(ranking: Array, model: Model, inputs: Inputs, times: Array, events: Array) -> Array:
    """An out-of-bag ranking that is fair to the rows with the event.

    Leaving a row out tilts a tree against it, and tilts the trees that keep it in its favour. With
    few events and weak features, that tilt decides the order of the risks, and concordance falls
    well below a half. So pairs of rows are compared by the trees that left both out. In a small
    sample, a row is ranked by the pairs that it wins. In a larger one, the events meet a panel of
    the other rows, and each moves by the share of the panel that the tilt had cost it.
    """
    scored = ~np.isnan(ranking[:, 0])
    if len(ranking) <= TOURNAMENT_ROWS:
        by_tree = _risks_by_tree(model, inputs, times)
        wins = np.transpose([_beats(risk, risk).sum(1) for risk in by_tree])
        return np.where(scored[:, None], wins, np.nan) if by_tree else ranking
    cases, others = np.flatnonzero(scored & events), np.flatnonzero(scored & ~events)
    if not 0 < cases.size <= TOURNAMENT_ROWS / 2 <= others.size:
        return ranking
    others = others[np.lexsort((ranking[others, 0], inputs.subject[others]))]  # in any file's order
    panel = others[np.linspace(0, others.size - 1, TOURNAMENT_ROWS // 2).astype(int)]
    fair = ranking.copy()
    for at, risk in enumerate(_risks_by_tree(model, inputs.take(np.r_[cases, panel]), times)):
        own, ordered = ranking[:, at], np.sort(ranking[others, at])
        wins = _beats(*np.split(risk, [cases.size], axis=1)).mean(1)
        tilted_wins = np.sign(own[cases, None] - own[panel]).mean(1)
        share = (ordered.searchsorted(own) + ordered.searchsorted(own, "right")) / (2 * others.size)
        share[cases] += (wins - tilted_wins) / 2
        fair[scored, at] = share[scored]
    return fair


def _risks_by_tree(model: Model, inputs: Inputs, times: Array) -> list[Array]:
    """(trees, rows) of the score, and of the risk at each time; none if the model lacks them."""
    grid, scored = model.grid, model.grid.reference_steps.size
    steps, place = np.unique(np.r_[grid.reference_steps, grid.steps_at(times)], return_inverse=True)
    batches = (steps[part] for part in slices(steps.size, STEPS_AT_ONCE))
    parts = [model.fitted.risks_by_tree(batch, inputs) for batch in batches]
    if parts[0] is None:
        return []
    own = (of_cause(part, model.cause) for part in parts if part is not None)
    risks = [risk for part in own for risk in part.transpose(2, 0, 1)]
    score = np.mean([risks[at] for at in place[:scored]], axis=0)
    return [score, *(risks[at] for at in place[scored:])]


def _beats(one: Array, other: Array) -> Array:
    """By pair of rows: 1 for a win and -1 for a loss, in the trees where neither risk is NaN."""

    def totals(risk: Array, opponents: Array) -> Array:
        whole = np.rint(np.nan_to_num(risk) * LEVELS).astype(np.float32)
        return whole.T @ (~np.isnan(opponents)).astype(np.float32)

    ours = totals(one, other)
    return np.sign(ours - (ours if one is other else totals(other, one)).T)
