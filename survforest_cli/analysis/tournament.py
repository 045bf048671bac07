"""Rank a small training sample fairly, out of bag.

Leaving a row out tilts a tree against it, and tilts the trees that keep it in its favour. When
the features tell little, that tilt decides the order of the out-of-bag risks, and concordance
falls well below a half. So each pair of rows is compared by the trees that left both out, and a
row is ranked by the pairs that it wins: a tournament of leave-pair-out predictions.
"""

import numpy as np

from survforest_cli.kernels.types import Array, Trees
from survforest_cli.model.forest_curves import risks_by_tree
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs

MOST_ROWS = 500  # beyond this, the tilt costs under 0.03 of concordance on pure noise
LEVELS = 4095  # risks are rounded to whole numbers, whose float32 sums are exact


def tournament(model: Model, inputs: Inputs, times: Array) -> Array | None:
    """(rows, 1 + times): wins by the score and at each time. None if risks rank well enough."""
    # A discrete tree always splits on the period, and a leaf with late entry has no curve.
    applies = isinstance(model.fitted, Trees) and not (model.discrete or model.timeline.prior)
    if not (applies and 0 < inputs.subject.size <= MOST_ROWS):
        return None
    assert isinstance(model.fitted, Trees)
    timeline = model.timeline
    steps, place = np.unique(np.r_[timeline.landmarks, timeline.steps_at(times)], False, True)
    wins = []
    for part in (slice(at, at + 8) for at in range(0, steps.size, 8)):
        wins.append(risks_by_tree(model.fitted, model.settings, timeline, steps[part], *inputs))
    risk = np.concatenate(wins, axis=-1)
    score = risk[..., place[:4]].mean(-1)
    return np.column_stack([_wins(score), *(_wins(risk[..., at]) for at in place[4:])])


def _wins(risk: Array) -> Array:
    """Each row's wins less its losses. `risk` is (trees, rows), and NaN for a row in the bag."""
    left_out = ~np.isnan(risk)
    whole = np.rint(np.nan_to_num(risk) * LEVELS).astype(np.float32)
    totals = whole.T @ left_out.astype(np.float32)  # [i, j]: of i, over trees that lack both
    return np.sign(totals - totals.T).sum(1)
