"""The population stability index (PSI): how far new rows have drifted from what is normal.

Values are counted in about ten groups. The index is the sum over groups of (new share - normal
share) * log(new share / normal share). Over 0.25 is commonly taken for a large shift.
"""

import itertools
import statistics
from typing import NamedTuple

import numpy as np

from survforest_cli.features.encoding import Encoding
from survforest_cli.features.values import count_groups
from survforest_cli.kernels.types import UNIT, Array, Float64, UInt16
from survforest_cli.survival.landmarks import SINCE

GROUPS = 11  # the last is for missing values and unseen levels
DECILES = np.arange(1, 10) / 10
# A number's code is its normal score, so fixed cuts of the codes are its deciles.
CUTS = [UNIT * statistics.NormalDist().inv_cdf(share) for share in DECILES]
GROUP_OF_CODE = np.searchsorted(CUTS, np.arange(256).astype(np.int8), "left").astype(np.uint8)
BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)


class Normal(NamedTuple):
    """Counts by group in a few populations, such as all who ever joined and those still active.

    New rows that are like any blend of two of them have not drifted.
    """

    features: UInt16  # (populations, features, GROUPS)
    risk: UInt16  # (populations, GROUPS)
    edges: Float64  # between the groups of the risk


def count_features(encoding: Encoding, values: Array, codes: Array) -> Array:
    """(features, GROUPS) for rows of these values and codes. Rare levels share a group."""
    first = encoding.column_start[:-1].clip(max=encoding.columns - 1)
    group = GROUP_OF_CODE[codes.view(np.uint8).T[first]]
    levels = [at for at, feature in enumerate(encoding.features) if feature.kind != "number"]
    group[levels] = np.nan_to_num(values[levels]).clip(0, GROUPS - 2)
    group[np.isnan(values)] = GROUPS - 1
    for at, feature in enumerate(encoding.features):
        if feature.name == SINCE:  # a visit that was very long ago is as good as none
            group[at, values[at] > 2 * _top_decile(encoding, at)] = GROUPS - 1
    return count_groups(group, GROUPS)


def _top_decile(encoding: Encoding, at: int) -> float:
    column = encoding.column_start[at]
    bins = slice(*encoding.bins.start[column : column + 2])
    top = encoding.bins.edge[bins][1:][encoding.bins.code[bins][1:] > CUTS[-1]]
    return float(top.min(initial=encoding.features[at].high))


def count_risks(edges: Array, risk: Array) -> Array:
    """(GROUPS) for rows of these risks."""
    return np.bincount(np.searchsorted(edges, risk[~np.isnan(risk)]), None, GROUPS)


def stability_index(normal: Array, counts: Array) -> Array:
    """From (populations, ..., GROUPS) and (..., GROUPS), less what chance alone could give."""
    normal = normal[normal.reshape(len(normal), -1).any(1)].astype(float)
    used = normal.any(0) | (counts > 0)
    sizes, size = normal.sum(-1), max(counts.sum(-1).max(), 1)
    # Half a row in each group keeps an empty one finite.
    shares, new = (_shares(own + 0.5 * used) for own in (normal, counts))
    # For like rows, the index over 1/n + 1/m is a chi-square. One in 10,000 is above this limit.
    freedom, indexes = used.sum(-1) - 1, []
    limit = freedom + 4 * np.sqrt(2 * freedom.clip(0)) + 8
    for one, other in itertools.combinations_with_replacement(range(len(normal)), 2):
        for blend in BLENDS if one != other else BLENDS[:1]:
            usual = (1 - blend) * shares[one] + blend * shares[other]
            index = ((new - usual) * np.log(new / usual)).sum(-1)
            indexes.append(index - limit * (1 / size + 1 / sizes[[one, other]].min()))
    return np.min(indexes, axis=0).clip(0)


def _shares(counts: Array) -> Array:
    return (counts / counts.sum(-1, keepdims=True)).clip(1e-12)
