"""Finish sharp effects on a few rows or on one period: a rare flag, a far tail, a renewal month.

Stopping early and blending both suit the bulk of the rows and periods, and so leave such an effect
half fitted. Where one is beyond doubt, a stump takes it the rest of the way.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.kernels.boosting.multipliers import Exposure, spent
from survforest_cli.kernels.types import Array, Sample, Trees
from survforest_cli.kernels.workspace import CODES
from survforest_cli.methods.poisson import Periods
from survforest_cli.methods.trees import trees_from
from survforest_cli.survival.life_table import poisson_deviance

RARE = 0.02  # of the rows; a larger group is fitted well enough, unless it differs in one period
CERTAIN, UNFINISHED = (
    25.0,
    3.0,
)  # chi-squares: against a block's surroundings, and against the model
SHARP = 3.0  # times the hazard of its surroundings, or as many times less
BAND = 16  # the codes that surround a block: half a standard deviation
PRIOR_EVENTS = 0.5


class Block(NamedTuple):
    """One side of a column's cut, in some periods."""

    column: int
    threshold: int
    right: bool  # whether the rows are those above the threshold
    periods: range


def sharp_blocks(sample: Sample, columns: Array, periods: Periods, cause: int) -> Iterator[Block]:
    """The blocks, of one period or of all, whose hazard breaks from that of the cells round them.

    Hazards are ratios to the whole sample's, so a block with no such cells is compared with that.
    """
    count = periods.count
    spans = [*(range(at, at + 1) for at in range(count)), range(count)]
    inside = np.c_[np.eye(count), np.ones(count)]  # (periods, spans)
    near = np.maximum(inside, np.eye(count, count + 1, 1) + np.eye(count, count + 1, -1))
    for column in columns.tolist():
        code = sample.x[:, column].astype(np.intp) + CODES // 2
        cells, rows = _events_by_cell(code, sample, periods, cause), np.bincount(code, None, CODES)
        for right in (False, True):
            # By depth into the column from this end, and by span
            order = slice(None, None, -1 if right else 1)
            sums, size = cells[:, order].cumsum(1), rows[order].cumsum()
            observed, expected = own = sums @ inside
            around = sums[:, np.minimum(np.arange(CODES) + BAND, CODES - 1)] @ near - own
            usual = expected * np.divide(*(around.clip(0) + PRIOR_EVENTS))
            sharp = (observed > SHARP * usual) | (usual > SHARP * observed)
            sharp[:, -1] &= size <= RARE * code.size
            sharp[size == code.size] = False
            evidence = np.zeros(sharp.shape)
            evidence[sharp] = _deviance(observed[sharp], usual[sharp])
            for span in np.flatnonzero(evidence.max(0) > CERTAIN).tolist():
                depth = int(evidence[:, span].argmax())
                threshold = (CODES - 2 - depth if right else depth) - CODES // 2
                # The other side is off too, since the whole sample's hazard has the effect in it.
                yield from (Block(column, threshold, s, spans[span]) for s in (right, not right))


def _events_by_cell(code: Array, sample: Sample, periods: Periods, cause: int) -> Array:
    """(2, codes, periods): those observed, and those expected at the whole sample's hazard."""

    def summed(step: Array, amount: Array) -> Array:
        cell = code * periods.count + periods.period[step]
        return np.bincount(cell, amount, CODES * periods.count).reshape(CODES, -1)

    def passed(step: Array) -> Array:
        ending = summed(step, sample.weight)
        later = ending.sum(1, keepdims=True) - ending.cumsum(1)
        return later + summed(step, sample.weight * periods.share[step])

    lived = passed(sample.step) - (passed(sample.entry) if sample.delayed else 0)
    observed = summed(sample.step, sample.weight * (sample.status == cause + 1))
    return np.array([observed, lived.clip(0) * periods.hazard[cause]])


def stumps(
    blocks: list[Block], x: Array, exposure: Exposure, periods: int, direction: Array
) -> list[Trees]:
    """A tree of one split for each unfinished block, fitted in turn since they may overlap."""
    found = []
    for block in blocks:
        rows = np.flatnonzero((x[:, block.column] > block.threshold) == block.right)
        start, stop = block.periods.start, block.periods.stop
        cells, last = (rows, slice(start, stop)), exposure.period[rows]
        ended = rows[(start <= last) & (last < stop)]
        events = exposure.events[ended]
        expected = exposure.survived[cells].sum(dtype=float) + events @ spent(exposure.fatal[ended])
        rise = round(math.log((events.sum() + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)), 2)
        allowed = direction[block.column] * (rise if block.right else -rise) >= 0
        if allowed and _deviance(events.sum(), expected) > UNFINISHED:
            exposure.survived[cells] *= math.exp(rise)
            exposure.fatal[ended] *= math.exp(rise)
            found.append(_stump(block, rise, periods))
    return found


def _deviance(observed: Any, expected: Any) -> Any:
    return poisson_deviance(observed + PRIOR_EVENTS, expected + PRIOR_EVENTS)


def _stump(block: Block, rise: float, periods: int) -> Trees:
    steps = [step for step in (block.periods.start, block.periods.stop) if step < periods]
    return trees_from(
        node_start=[0, 3],
        left=[2, 0, 0],
        threshold=[block.threshold, -1, -1],
        term_start=[0, 1, 1, 1],
        column=[block.column],
        coefficient=[1],
        tally_start=[0, 0, block.right * len(steps), len(steps)],
        step=steps,
        at_risk=[0] * len(steps),
        events=[rise, -rise][: len(steps)],
    )
