"""Made-up rows that are typical of the training data, against which a risk is explained."""

import numpy as np

from survforest_cli.features.drift import GROUP_OF_CODE, GROUPS, Normal
from survforest_cli.features.encoding import NUMBER, Encoding
from survforest_cli.kernels.types import Array


def typical_values(encoding: Encoding, normal: Normal, rows: int) -> Array:
    """(features, rows). Each feature has its evenly spaced quantiles, in an order of its own."""
    rng, shares = np.random.default_rng(0), (np.arange(rows) + 0.5) / rows
    values = np.empty((len(encoding.features), rows))
    for at, counts in enumerate(normal.features[0]):
        running = np.r_[0, np.cumsum(counts)] / counts.sum()
        group = np.searchsorted(running, shares, "right") - 1
        within = (shares - running[group]) / np.diff(running)[group]
        # A group is a level's position, or 0 or 1, except that all the rarer levels share one.
        rarer = max(len(encoding.features[at].levels) - (GROUPS - 2), 1)
        own = group + np.floor(within * rarer) * (group == GROUPS - 2)
        if encoding.features[at].kind == "number":
            own[:] = [_number(encoding, at, *place) for place in zip(group, within, strict=True)]
        values[at] = rng.permutation(np.where(group == GROUPS - 1, np.nan, own))
    return values


def _number(encoding: Encoding, at: int, group: int, within: float) -> float:
    """The start of the bin that is so far through one group of a feature's codes."""
    column, low = encoding.column_start[at], encoding.features[at].low
    if column == encoding.column_start[at + 1] or encoding.kind[column] != NUMBER:
        return low
    bins = slice(*encoding.bins.start[column : column + 2])
    starts = np.r_[low, encoding.bins.edge[bins][1:]]
    starts = starts[GROUP_OF_CODE[encoding.bins.code[bins].view(np.uint8)] == group]
    # Bins are equally wide in normal scores, so the outermost hold few of their group.
    place = {0: within**0.3, GROUPS - 2: 1 - (1 - within) ** 0.3}.get(group, within)
    return float(starts[int(place * starts.size)]) if starts.size else low
