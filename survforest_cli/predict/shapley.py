"""Shapley values: each feature's fair share of the gap between a row's risk and a typical one.

A walk starts at a background row, and takes on the row's own values one feature at a time. Each
step's change in risk goes to that feature, so the shares add up exactly. A second walk in the
reverse order cancels the luck of the order for any effect of one or two features. Only what three
or more do together is left to chance.
"""

from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError
from survforest_cli.features.background import typical_values
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import slices
from survforest_cli.predict.outputs import Outputs

# Pairs of walks, at least. Short walks are cheap, so a model of few features gets twice as many.
PAIRS, FEW_FEATURES = 12, 12
REPEATS = 4  # of the pairs are walked again in a new order, to show the sampling error
BLOCK_CELLS, BLOCK_ROWS = 1 << 22, 1 << 15  # of the rows along the walks


class Shares(NamedTuple):
    """Some rows' explanations. With the baseline, the contributions add up to the risk."""

    contribution: Array  # (rows, horizons, features)
    se: Array  # its sampling error
    baseline: Array  # (rows, horizons): the background's mean risk
    risk: Array


class Shapley:
    """Every row takes the same walks, so its result does not depend on its batch."""

    def __init__(self, model: Model, outputs: Outputs, background: Array | None = None) -> None:
        features = len(model.encoding.features)
        limits.check(features, limits.EXPLAINED, "features to explain", "Fit with --select.")
        fewest = PAIRS * (2 if features <= FEW_FEATURES else 1)
        if background is None:
            if not model.normal:
                raise InputError(
                    "This model is too old to know its typical rows. Add --background."
                )
            background = typical_values(model.encoding, model.normal, fewest)
        x = model.inputs(background).x
        self.pairs = len(x) * -(-fewest // len(x))
        self.starts = x[np.r_[: self.pairs, :REPEATS] % len(x)].repeat(2, axis=0)
        rng = np.random.default_rng(0)
        forward = [rng.permutation(features) for _ in range(self.pairs + REPEATS)]
        # (walks, features): the step at which each feature becomes the row's own
        self.turn = np.array([turn for own in forward for turn in (own, features - 1 - own)])
        self.outputs, self.source = outputs, model.encoding.bins.source
        self.block_rows = max(min(BLOCK_CELLS // x.shape[1], BLOCK_ROWS) // self.turn.size, 1)

    def explain(self, x: Array, given: Array | None) -> Shares:
        """For rows as the model reads them, with their times so far."""
        blocks = slices(len(x), self.block_rows) or [slice(0)]
        parts = [self._block(x[rows], None if given is None else given[rows]) for rows in blocks]
        return Shares(*map(np.concatenate, zip(*parts, strict=True)))

    def _block(self, x: Array, given: Array | None) -> Shares:
        risks = self._along_walks(x, given)  # (rows, walks, steps + 1, horizons)
        # A mixed row whose survival ran out before the given time is as much at risk as can be.
        risks = np.where(np.isnan(risks[:, :1, -1:]), np.nan, np.nan_to_num(risks, nan=1))
        steps = np.take_along_axis(np.diff(risks, axis=2), self.turn[None, :, :, None], 2)
        pairs = (steps[:, ::2] + steps[:, 1::2]) / 2
        gaps = pairs[:, self.pairs :] - pairs[:, :REPEATS]
        # `sum` adds whole slices in turn, which rounds alike in a batch of any size.
        total = sum(pairs[:, : self.pairs].swapaxes(0, 1)) + sum(gaps.swapaxes(0, 1)) / 2
        variance = sum(np.square(gaps).swapaxes(0, 1)) / REPEATS / 2
        error = np.sqrt(variance * (self.pairs - REPEATS / 2)) / self.pairs
        baseline = sum(risks[:, : 2 * self.pairs : 2, 0].swapaxes(0, 1)) / self.pairs
        contribution, se = (np.swapaxes(part, 1, 2) for part in (total / self.pairs, error))
        return Shares(contribution, se, np.asarray(baseline), risks[:, 0, -1])

    def _along_walks(self, x: Array, given: Array | None) -> Array:
        """The risk before each walk's first step, and after every step.

        A step to the same value changes nothing, so only the other steps are predicted.
        """
        (walks, features), columns = self.turn.shape, self.source.size
        differs = x[:, None, :columns] != self.starts[:, :columns]
        moves = np.zeros((len(x), walks, features + 1), bool)
        row, walk, column = np.nonzero(differs)
        moves[row, walk, 1 + self.turn[walk, self.source[column]]] = moves[:, :, 0] = True
        row, walk, step = np.nonzero(moves)
        turns = np.zeros((walks, x.shape[1]), np.int16)
        turns[:, :columns] = self.turn[:, self.source]
        mixed = np.where(turns[walk] < step[:, None].astype(np.int16), x[row], self.starts[walk])
        risk = self.outputs.predict(Inputs(mixed), None if given is None else given[row]).values
        return risk[np.cumsum(moves).reshape(moves.shape) - 1]
