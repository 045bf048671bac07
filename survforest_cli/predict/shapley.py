"""Shapley values: each feature's fair share of the gap between a row's risk and a typical one.

A walk starts at a background row, and takes on the row's own values one feature at a time. Each
step's change in risk goes to that feature, so the shares add up exactly. A second walk in the
reverse order cancels the luck of the order for any effect of one or two features. Only what three
or more do together is left to chance.

With many features the walks are long, so each pair of them uses a sketch of the model: a quarter
of its trees. The little by which their shares then miss the whole model's gap is shared out too.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import SKETCHES
from survforest_cli.model.model import Model
from survforest_cli.parallel import slices
from survforest_cli.predict.background import typical_values
from survforest_cli.predict.outputs import Outputs
from survforest_cli.survival.forecast import row_sums

PAIRS = 8  # of walks in a round, at least
FEW_FEATURES, PAIRS_IF_FEW = 12, 24  # short walks are cheap, so they are many, and use no sketch
REPEATS = 2  # of the pairs are walked again in a new order, to show the sampling error
BLOCK_CELLS, BLOCK_ROWS = 1 << 22, 1 << 15  # of the rows along the walks


class Shares(NamedTuple):
    """Some rows' explanations. With the baseline, the contributions add up to the risk."""

    contribution: Array  # (rows, horizons, features)
    se: Array  # its sampling error
    baseline: Array  # (rows, horizons): the background's mean risk
    risk: Array


class Shapley:
    """Every row takes the same walks, so its result does not depend on its batch."""

    def __init__(
        self,
        model: Model,
        outputs_of: Callable[[Model], Outputs],
        background: Array | None = None,
        rounds: int = 1,
    ) -> None:
        features = len(model.encoding.features)
        limits.check(features, limits.EXPLAINED, "features to explain", "Fit with --select.")
        few = features <= FEW_FEATURES
        fewest = PAIRS_IF_FEW if few else PAIRS
        if background is None:
            background, laps = typical_values(model, fewest * rounds), 1
        else:
            laps = rounds * math.ceil(fewest / background.shape[1])
        self.background = model.inputs(background).x
        self.source = model.encoding.bins.source

        # In each lap, one pair of walks starts from each background row. The repeats come last.
        self.pairs = laps * len(self.background)
        lap, row = np.divmod(np.r_[: self.pairs, :REPEATS], len(self.background))
        self.starts = self.background[row].repeat(2, axis=0)
        self.turn = _turns(row.size, features)

        self.whole = outputs_of(model)
        self.sketches = [self.whole]
        if not few:
            sketches = map(model.fitted.sketch, range(SKETCHES))
            self.sketches = [outputs_of(dataclasses.replace(model, fitted=s)) for s in sketches]
        # A background row moves on to another sketch each time that it is walked from.
        sketch = row + lap
        sketch[self.pairs :] += 1
        self.sketch_of = sketch.repeat(2) % len(self.sketches)
        most = min(BLOCK_CELLS // self.background.shape[1], BLOCK_ROWS) * len(self.sketches)
        self.block_rows = max(most // self.turn.size, 1)

    def explain(self, x: Array, given: Array | None) -> Shares:
        """For rows as the model reads them, with their times so far."""
        blocks = slices(len(x), self.block_rows) or [slice(0)]
        parts = [self._sample(x[rows], None if given is None else given[rows]) for rows in blocks]
        shares, se, movement = map(np.concatenate, zip(*parts, strict=True))
        risk, baseline = self.whole.predict(Inputs(x), given).values, self._baseline(len(x), given)
        shares += _shared_out(risk - baseline - row_sums(shares), movement)
        return Shares(shares, se, baseline, risk)

    def _baseline(self, rows: int, given: Array | None) -> Array:
        """(rows, horizons): the background's mean risk, after each row's own time so far."""
        count = len(self.background)
        moments, which = np.unique(np.zeros(rows) if given is None else given, return_inverse=True)
        x, so_far = np.tile(self.background, (moments.size, 1)), moments.repeat(count)
        risks = _risks(self.whole, x, None if given is None else so_far)
        return _add_up(risks.reshape(moments.size, count, risks.shape[1]))[which] / count

    def _sample(self, x: Array, given: Array | None) -> tuple[Array, Array, Array]:
        """Each (rows, horizons, features): the mean step, its error, and how far the steps went."""
        steps = np.empty((len(x), len(self.turn), len(self.whole.names), self.turn.shape[1]))
        for number, outputs in enumerate(self.sketches):
            walks = np.flatnonzero(self.sketch_of == number)
            steps[:, walks] = self._steps(outputs, walks, x, given)
        forward, backward = steps[:, ::2], steps[:, 1::2]
        pairs = (forward + backward) / 2
        gaps = pairs[:, self.pairs :] - pairs[:, :REPEATS]
        mean = (_add_up(pairs[:, : self.pairs]) + _add_up(gaps) / 2) / self.pairs
        # The repeats show how much error there is in all. It lies with the features whose steps
        # depend most on the order.
        variance = row_sums(_add_up(np.square(gaps))) / (2 * REPEATS)
        variances = _shared_out(variance, _add_up(np.square(forward - backward)))
        se = np.sqrt(variances * (self.pairs - REPEATS / 2)) / self.pairs
        return mean, se, _add_up(abs(steps))

    def _steps(self, outputs: Outputs, walks: Array, x: Array, given: Array | None) -> Array:
        """(rows, walks, horizons, features): the change in risk when each feature's turn comes.

        A step to the same value changes nothing, so only the other steps are predicted.
        """
        starts, turn, columns = self.starts[walks], self.turn[walks], self.source.size
        # Which points along each walk are new: its start, and each step that changes a column
        differs = x[:, None, :columns] != starts[:, :columns]
        moves = np.zeros((len(x), walks.size, turn.shape[1] + 1), bool)
        row, walk, column = np.nonzero(differs)
        moves[:, :, 0] = True
        moves[row, walk, 1 + turn[walk, self.source[column]]] = True
        # At such a point, the columns whose turn has passed are the row's own.
        row, walk, step = np.nonzero(moves)
        turns = np.zeros((walks.size, x.shape[1]), np.int16)
        turns[:, :columns] = turn[:, self.source]
        mixed = np.where(turns[walk] < step[:, None].astype(np.int16), x[row], starts[walk])
        risks = _risks(outputs, mixed, None if given is None else given[row])
        # Every other point has the risk of the last new one.
        along = risks[np.cumsum(moves).reshape(moves.shape) - 1]
        return np.take_along_axis(np.diff(along, axis=2), turn[None, :, :, None], 2).swapaxes(2, 3)


def _turns(pairs: int, features: int) -> Array:
    """(walks, features): the step at which each feature becomes the row's own."""
    rng = np.random.default_rng(0)
    turns = []
    for _ in range(pairs):
        forward = rng.permutation(features)
        turns += [forward, features - 1 - forward]
    return np.array(turns)


def _risks(outputs: Outputs, x: Array, given: Array | None) -> Array:
    """A made-up row whose survival ran out before the given time is as much at risk as can be."""
    return np.nan_to_num(outputs.predict(Inputs(x), given).values, nan=1)


def _shared_out(amount: Array, weights: Array) -> Array:
    """In proportion to the last axis of the weights, or equally if they are all 0."""
    weights = weights + 1e-100
    return weights * (amount / row_sums(weights))[..., None]


def _add_up(numbers: Array) -> Array:
    """Over the second axis, a whole slice at a time, which rounds alike in a batch of any size."""
    return np.asarray(sum(numbers.swapaxes(0, 1)))
