"""Finish the effects of rare flags, of far tails, and of spikes such as a renewal month.

Stopping early and blending both suit the bulk of the rows and periods, and so leave a strong effect
on a few of them half fitted. Where such an effect is beyond doubt, one stump takes it the rest of
the way.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure, spent
from survforest_cli.kernels.types import Array, Sample, Trees
from survforest_cli.kernels.workspace import CODES
from survforest_cli.methods.poisson import Periods
from survforest_cli.methods.trees import trees_from
from survforest_cli.survival.life_table import poisson_deviance

RARE = 0.02  # of the rows
CERTAIN, UNFINISHED = 25.0, 3.0  # chi-squares: against the whole sample, and against the model
PRIOR_EVENTS = 0.5
SPIKE = 3.0  # times the hazard of the periods on either side, or of the rows just short of a tail
BAND = 16  # the codes that are just short: half a standard deviation


class Effect(NamedTuple):
    """One side of a column's cut, in some periods."""

    column: int
    threshold: int
    right: bool  # whether the rows are those above the threshold
    rows: Array
    periods: range


def rare_flags(sample: Sample, periods: Periods, cause: int) -> Iterator[Effect]:
    """The columns that nearly always have one extreme code, and matter when they do not."""
    x = sample.x[:, : sample.columns]
    observed, expected = _events(sample, periods, cause)
    for right, usual in ((True, x.min(0)), (False, x.max(0))):
        counts = np.count_nonzero(x != usual, axis=0)
        for column in np.flatnonzero((counts > 0) & (counts <= RARE * len(x))).tolist():
            rows, cut = np.flatnonzero(x[:, column] != usual[column]), int(usual[column])
            if _deviance(observed[rows].sum(), expected[rows].sum()) > CERTAIN:
                yield Effect(column, cut - (not right), right, rows, range(periods.count))


def far_tails(sample: Sample, periods: Periods, cause: int) -> Iterator[Effect]:
    """The ends of columns, where a few rows fail far more than those just short of them."""
    by_row, most = _events(sample, periods, cause), RARE * sample.step.size
    if most <= 2 * CERTAIN:  # so small a tail cannot be beyond doubt
        return
    for column, sign in itertools.product(range(sample.columns), (1, -1)):
        depth = 127 - sign * sample.x[:, column].astype(np.intp)  # in codes, from this end
        # By depth: the sums over the tail that ends there, and over that tail with its band
        rows = np.cumsum(np.bincount(depth, minlength=CODES))
        sums = np.cumsum([np.bincount(depth, own, CODES + BAND) for own in by_row], axis=1)
        observed, expected = sums[:, :CODES]
        nearby = sums[:, BAND:]
        usual = (
            expected * (nearby[0] - observed + PRIOR_EVENTS) / (nearby[1] - expected + PRIOR_EVENTS)
        )
        found = np.flatnonzero((observed > SPIKE * usual + CERTAIN) & (rows <= most))
        if found.size:
            end = max(found.tolist(), key=lambda at: _deviance(observed[at], usual[at]))
            cut, own = sign * (127 - end) - (sign > 0), np.flatnonzero(depth <= end)
            yield Effect(column, cut, sign > 0, own, range(periods.count))


def _events(sample: Sample, periods: Periods, cause: int) -> tuple[Array, Array]:
    """By row: those observed, and those expected at the whole sample's hazard."""
    passed = periods.passed(np.arange(sample.steps + 1)) @ periods.hazard[cause]
    expected = sample.weight * (passed[sample.step] - passed[sample.entry])
    return sample.weight * (sample.status == cause + 1), expected


def spikes(sample: Sample, periods: Periods, cause: int) -> Iterator[Effect]:
    """The periods in which the rows with a flag fail far more than just before and after."""
    x = sample.x[:, : sample.columns]
    low, high = x.min(0), x.max(0)
    flags = np.flatnonzero(((x == low) | (x == high)).all(0) & (low < high))
    if flags.size == 0 or periods.count < 3:
        return
    exposure = periods.exposure(sample, cause, None)
    events = exposure.events[:, None] * (exposure.period[:, None] == np.arange(periods.count))
    beside = np.eye(periods.count, k=1) + np.eye(periods.count, k=-1)
    for right in (True, False):
        sides = ((x[:, flags] == high[flags]) == right).T.astype("f4")
        observed = sides @ events.astype("f4")
        expected = sides @ exposure.survived[:, : periods.count]
        usual = expected * (observed @ beside + PRIOR_EVENTS) / (expected @ beside + PRIOR_EVENTS)
        for at, period in np.argwhere(observed > SPIKE * usual + CERTAIN).tolist():
            column, rows = int(flags[at]), np.flatnonzero(sides[at])
            # The other rows have a dip there, since the whole sample's hazard has the spike.
            for side, own in ((right, rows), (not right, np.flatnonzero(sides[at] == 0))):
                yield Effect(column, int(low[column]), side, own, range(period, period + 1))


def stumps(
    effects: list[Effect], exposure: Exposure, periods: int, direction: Array
) -> list[Trees]:
    """A tree of one split for each unfinished effect, fitted in turn since they may overlap."""
    found = []
    for effect in effects:
        cells = effect.rows, slice(effect.periods.start, effect.periods.stop)
        ended = effect.rows[np.isin(exposure.period[effect.rows], effect.periods)]
        events = exposure.events[ended]
        expected = exposure.survived[cells].sum(dtype=float) + events @ spent(exposure.fatal[ended])
        allowed = direction[effect.column] * (events.sum() - expected) * (effect.right - 0.5) >= 0
        if allowed and _deviance(events.sum(), expected) > UNFINISHED:
            rise = round(math.log((events.sum() + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)), 2)
            exposure.survived[cells] *= math.exp(rise)
            exposure.fatal[ended] *= math.exp(rise)
            found.append(_stump(effect, rise, periods))
    return found


def _deviance(observed: float, expected: float) -> float:
    return float(poisson_deviance(observed + PRIOR_EVENTS, expected + PRIOR_EVENTS))


def _stump(effect: Effect, rise: float, periods: int) -> Trees:
    steps = [step for step in (effect.periods.start, effect.periods.stop) if step < periods]
    return trees_from(
        node_start=[0, 3],
        left=[2, 0, 0],
        threshold=[effect.threshold, -1, -1],
        term_start=[0, 1, 1, 1],
        column=[effect.column],
        coefficient=[1],
        tally_start=[0, 0, effect.right * len(steps), len(steps)],
        step=steps,
        at_risk=[0] * len(steps),
        events=[rise, -rise][: len(steps)],
    )
