"""The training rows and times on which pilot forests are judged."""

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


def checked_rows(sample: Sample) -> Array:
    """Spread evenly over time."""
    return np.arange(0, sample.step.size, -(-sample.step.size // MOST_ROWS))


def new_checkup(sample: Sample, timeline: Timeline) -> Checkup:
    rows = checked_rows(sample)
    # Censoring at a step comes after it, so those rows are known to be event-free there.
    time = sample.step + 0.5 * (sample.status == 0)
    entry = sample.entry.astype(float) if sample.delayed else None
    outcome = Outcome(time, sample.status, sample.weight.astype(float), sample.subject, entry)
    follow_up, steps = FollowUp(outcome.take(rows)), np.unique(timeline.steps_reaching(QUANTILES))
    knowns = [follow_up.known_at(step) for step in steps]
    case, weight = [known.case for known in knowns], [known.weight for known in knowns]
    inputs = Inputs(sample.x[rows], sample.subject[rows])
    return Checkup(inputs, steps, np.column_stack(case), np.column_stack(weight))
