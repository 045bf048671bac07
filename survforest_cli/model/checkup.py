"""The training rows and times on which out-of-bag predictions are judged during a fit."""

from typing import NamedTuple

import numpy as np

from survforest_cli.data.censoring import FollowUp
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.model.prediction import Inputs

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_ROWS = 20_000


class Checkup(NamedTuple):
    inputs: Inputs
    steps: Array
    case: Array  # (rows, steps)
    weight: Array  # (rows, steps); each column adds up to 1


def new_checkup(sample: Sample, timeline: Timeline) -> Checkup:
    rows = slice(None, None, -(-sample.step.size // MOST_ROWS))
    # Censoring at a step comes after it, so those rows are known to be event-free there.
    time = sample.step + 0.5 * (sample.status == 0)
    entry = sample.entry.astype(float) if sample.delayed else None
    outcome = Outcome(time, sample.status, sample.weight.astype(float), sample.subject, entry)
    follow_up, steps = FollowUp(outcome.take(rows)), np.unique(timeline.steps_reaching(QUANTILES))
    knowns = [follow_up.known_at(step) for step in steps]
    case, weight = [known.case for known in knowns], [known.weight for known in knowns]
    inputs = Inputs(np.ascontiguousarray(sample.x[rows]), sample.subject[rows].copy())
    return Checkup(inputs, steps, np.column_stack(case), np.column_stack(weight))
