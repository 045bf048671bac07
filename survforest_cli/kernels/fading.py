"""Counts and means of a subject's past visits, in which each visit fades as it gets older."""

import math

from survforest_cli.kernels.runtime.jit import kernel
from survforest_cli.kernels.types import Array


@kernel
def fill_fading(
    time: Array, value: Array, first: Array, last: Array, scale: float, count: Array, mean: Array
) -> None:
    """For each run of visits from `first` through `last`, as of the last one that has a value.

    A visit counts for exp(-its age / scale). Runs with the same first visit go on from one
    another, so the runs must be in order of their last.
    """
    begun, visit, weight, level, before = -1, 0, 0.0, 0.0, 0.0
    for run in range(last.size):
        if first[run] != begun:
            begun = visit = first[run]
            weight, level, before = 0.0, 0.0, time[visit]
        while visit <= last[run]:
            if not math.isnan(value[visit]):
                weight = 1 + weight * math.exp((before - time[visit]) / scale)
                level += (value[visit] - level) / weight
                before = time[visit]
            visit += 1
        count[run], mean[run] = weight, level if weight else math.nan
