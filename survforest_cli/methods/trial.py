"""The training rows and steps on which out-of-bag predictions are scored while fitting."""

from typing import NamedTuple

import numpy as np

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import CENSORED, Array, Sample
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.forecast import Forecast
from survforest_cli.survival.hazards import Hazards
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.strata import Covariate, find_strata
from survforest_cli.survival.thinning import thin
from survforest_cli.survival.time_grid import TimeGrid

TRIAL_ROWS = 20_000  # enough to tune, calibrate and blend by
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of the event times


class Trial(NamedTuple):
    """Some of a sample's rows, and what is known of them at a few steps."""

    sample: Sample  # the whole of it
    grid: TimeGrid
    inputs: Inputs  # of its TRIAL_ROWS
    steps: Array
    case: Array  # (rows, steps): whether the event had happened
    weight: Array  # (rows, steps): censoring weights; each column adds up to 1

    def risks(self, hazards: Hazards) -> Array:
        """(rows, steps): of the event, from the hazards of its rows."""
        return Forecast(self.grid, hazards).at_steps(self.steps).risk[0]

    def scaled_brier(self, hazards: Hazards) -> float:
        """Over the steps together."""
        risk = self.risks(hazards)
        errors = self.case - risk, self.case - (self.weight * self.case).sum(0)
        own, null = ((self.weight * np.square(error)).sum() for error in errors)
        return float(1 - own / max(null, 1e-300))


def new_trial(sample: Sample, grid: TimeGrid, stratified: bool = True) -> Trial:
    """A trial on at most TRIAL_ROWS, at five quantiles of the event times.

    Unless it is `stratified`, its weights ignore the features, which spares a search for strata.
    """
    rows, steps = thin(sample, TRIAL_ROWS)[1], np.unique(grid.steps_reaching(QUANTILES))
    # Censoring at a step comes after it, so those rows are known to be event-free there.
    time = rows.step + 0.5 * (rows.status == CENSORED)
    entry = rows.entry.astype(float) if rows.delayed else None
    outcome = Outcome(time, rows.status, rows.weight.astype(float), rows.subject, entry)
    stratum = None
    if stratified:
        columns = [Covariate("", codes) for codes in rows.x.T[: rows.columns]]
        stratum = find_strata(outcome, [], columns).stratum
    known = list(map(StratifiedWeights.of(outcome, stratum).known_at, steps))
    case, weight = np.array([k.case for k in known]).T, np.column_stack([k.weight for k in known])
    return Trial(sample, grid, Inputs(rows.x, rows.subject), steps, case, weight)
