"""Rank a small training sample fairly, out of bag.

Leaving a row out tilts a tree against it, and tilts the trees that keep it in its favour. When
the features tell little, that tilt decides the order of the out-of-bag risks, and concordance
falls well below a half. So each pair of rows is compared by the trees that left both out, and a
row is ranked by the pairs that it wins: a tournament of leave-pair-out predictions.
"""

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import slices

MOST_ROWS = 500  # beyond this, the tilt costs under 0.03 of concordance on pure noise
STEPS_AT_ONCE = 8  # which bounds the totals that are held for every tree and row
LEVELS = 4095  # risks are rounded to whole numbers, whose float32 sums are exact


def tournament(model: Model, inputs: Inputs, times: Array) -> Array | None:
    """(rows, 1 + times): wins by the score and at each time. None if risks rank well enough."""
    if not 0 < inputs.subject.size <= MOST_ROWS:
        return None
    grid, scored = model.grid, model.grid.reference_steps.size
    steps, place = np.unique(np.r_[grid.reference_steps, grid.steps_at(times)], return_inverse=True)
    batches = (steps[part] for part in slices(steps.size, STEPS_AT_ONCE))
    parts = [model.fitted.risks_by_tree(grid, batch, inputs) for batch in batches]
    if parts[0] is None:
        return None
    risks = [risk for part in parts if part is not None for risk in part.transpose(2, 0, 1)]
    score = np.mean([risks[at] for at in place[:scored]], axis=0)
    return np.column_stack([_wins(risk) for risk in (score, *(risks[at] for at in place[scored:]))])


def _wins(risk: Array) -> Array:
    """Each row's wins less its losses. `risk` is (trees, rows), and NaN for a row in the bag."""
    left_out = ~np.isnan(risk)
    whole = np.rint(np.nan_to_num(risk) * LEVELS).astype(np.float32)
    totals = whole.T @ left_out.astype(np.float32)  # [i, j]: of i, over trees that lack both
    return np.sign(totals - totals.T).sum(1)
