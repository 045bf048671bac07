"""Made-up rows that are typical of the training data, against which a risk is explained.

A few rows cannot hold every rare level, and their mean risk depends on which they do hold. So
several sets are drawn, and the one whose mean risk is nearest to that of them all is kept.
"""

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.features.drift import GROUP_OF_CODE, GROUPS
from survforest_cli.features.encoding import NUMBER, Encoding
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs

DRAWN_ROWS, FEWEST_SETS = 1024, 4  # in all the sets together
RARER_LEVELS, MISSING = GROUPS - 2, GROUPS - 1  # the last two groups of a feature's counts


def typical_values(model: Model, rows: int) -> Array:
    """(features, rows), for an even number of rows. The features are paired at random."""
    if not model.normal:
        raise InputError(
            "This model is too old to know its typical rows. Refit it, or use explain with "
            "--background."
        )
    rng, sets = np.random.default_rng(0), max(DRAWN_ROWS // rows, FEWEST_SETS)
    values = np.array(
        [
            _quantiles(model.encoding, at, counts, _even_shares(rng, sets, rows))
            for at, counts in enumerate(model.normal.features[0])
        ]
    )
    scores = Outputs(model, PredictOptions(type="score"), Workers(1), with_level=True)
    levels = scores.predict(model.inputs(values.reshape(len(values), -1))).level
    means = levels.reshape(sets, rows).mean(1)
    return values[:, abs(means - means.mean()).argmin()]


def _even_shares(rng: np.random.Generator, sets: int, rows: int) -> Array:
    """(sets, rows): a point in each of so many equal parts of 0 to 1, in a random order.

    The upper half mirrors the lower, so that a set is neither high nor low on the whole.
    """
    offset = (rng.permutation(sets)[:, None] + 0.5) / sets
    lower = (np.arange(rows // 2) + offset) / rows
    return rng.permuted(np.hstack([lower, 1 - lower]), axis=1)


def _quantiles(encoding: Encoding, at: int, counts: Array, shares: Array) -> Array:
    """One feature's values at these shares of the training rows, from its counts by group."""
    feature, running = encoding.features[at], np.r_[0, np.cumsum(counts)] / counts.sum()
    group = np.searchsorted(running, shares, "right") - 1
    within = (shares - running[group]) / np.diff(running)[group]
    if feature.kind == "number":
        values = np.empty(shares.shape)
        for number in np.unique(group).tolist():
            values[group == number] = _numbers(encoding, at, number, within[group == number])
    else:  # a group is a level's position, or 0 or 1, except that all the rarer levels share one
        rarer = max(len(feature.levels) - RARER_LEVELS, 1)
        values = group + np.floor(within * rarer) * (group == RARER_LEVELS)
    return np.where(group == MISSING, np.nan, values)


def _numbers(encoding: Encoding, at: int, group: int, within: Array) -> Array | float:
    """The starts of the bins that are so far through one group of a feature's codes."""
    column, low = encoding.column_start[at], encoding.features[at].low
    if column == encoding.column_start[at + 1] or encoding.kind[column] != NUMBER:
        return low
    bins = slice(*encoding.bins.start[column : column + 2])
    starts = np.r_[low, encoding.bins.edge[bins][1:]]
    starts = starts[GROUP_OF_CODE[encoding.bins.code[bins].view(np.uint8)] == group]
    # Bins are equally wide in normal scores, so the outermost hold few of their group.
    place = {0: within**0.3, GROUPS - 2: 1 - (1 - within) ** 0.3}.get(group, within)
    return (
        starts[(place * starts.size).astype(int).clip(max=starts.size - 1)] if starts.size else low
    )
