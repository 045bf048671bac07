"""The population stability index (PSI): how far new rows have drifted from what is normal.

Values are counted in about ten groups. The index is the sum over groups of (new share - normal
share) * log(new share / normal share). Over 0.25 is commonly taken for a large shift.
"""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.features.encoding import Encoding
from survforest_cli.features.values import Feature, count_groups
from survforest_cli.kernels.types import UNIT, Array, Float64, UInt16
from survforest_cli.survival.landmarks import SINCE, SO_FAR
from survforest_cli.survival.summaries import RECENCY

GROUPS = 11  # the last is for missing values and unseen levels
DECILES = np.arange(1, 10) / 10
# A number's code is its normal score, so fixed cuts of the codes are its deciles.
CUTS = [UNIT * statistics.NormalDist().inv_cdf(share) for share in DECILES]
GROUP_OF_CODE = np.searchsorted(CUTS, np.arange(256).astype(np.int8), "left").astype(np.uint8)
SURELY_SOME = 12  # rows that are expected in some groups; chance leaves none 1 time in 100,000
BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)


class Normal(NamedTuple):
    """Counts by group in a few populations, such as all who ever joined and those still active.

    New rows that are like any blend of two of them have not drifted.
    """

    features: UInt16  # (populations, features, GROUPS)
    risk: UInt16  # (populations, GROUPS)
    edges: Float64  # between the groups of the risk
    long_waits: Float64  # by feature: from when a time since a visit shows a lack of them
    outside: Float64 | None = None  # by feature: the share that may be past the training range


def long_wait(feature: Feature, values: Array) -> float:
    """Twice the top decile of the times since a visit, which allows for a late one."""
    return 2 * np.quantile(np.r_[0, values[values > 0]], 0.9) if _is_recency(feature) else 0.0


def count_features(encoding: Encoding, values: Array, codes: Array, long_waits: Array) -> Array:
    """(features, GROUPS) for rows of these values and codes. Rare levels share a group."""
    first = encoding.column_start[:-1].clip(max=encoding.columns - 1)
    group = GROUP_OF_CODE[codes.view(np.uint8).T[first]]
    levels = [at for at, feature in enumerate(encoding.features) if feature.kind != "number"]
    group[levels] = np.nan_to_num(values[levels]).clip(0, GROUPS - 2)
    group[np.isnan(values)] = GROUPS - 1
    # What matters of visits is a long wait for one. That a newcomer has had none is normal.
    names = [feature.name for feature in encoding.features]
    so_far = values[names.index(SO_FAR)] if SO_FAR in names else np.inf
    for at, feature in enumerate(encoding.features):
        if _is_recency(feature):
            wait = np.where(np.isnan(values[at]), so_far, values[at])
            # The other groups stay apart, since `explain` makes its typical rows from them.
            group[at] = np.where(wait > long_waits[at], GROUPS - 1, group[at] % (GROUPS - 1))
    return count_groups(group, GROUPS)


def _is_recency(feature: Feature) -> bool:
    return bool(feature.origin) and feature.name.endswith((SINCE, f"({RECENCY})"))


def count_risks(edges: Array, risk: Array) -> Array:
    """(GROUPS) for rows of these risks."""
    return np.bincount(np.searchsorted(edges, risk[~np.isnan(risk)]), None, GROUPS)


def feature_drift(
    normal: Normal, features: Sequence[Feature], counts: Array, outside: Array
) -> dict[str, float]:
    """Each feature's index, from its `count_features` and its number of values out of range.

    What is made from a subject's past moves with the calendar, as everyone's tenure does. Of that,
    only a lack of visits is a fault.
    """
    # A decile hardly notices a tenth of the rows at 999, so such values are judged apart as well.
    size, share = normal.features[0].sum(-1), 0 if normal.outside is None else normal.outside
    usual = 2 + share * size  # a new row is past either end as often as an old one was at it
    in_range = np.c_[size - usual, usual].clip(0)[None], np.c_[counts.sum(-1) - outside, outside]
    indexes = stability_index(normal.features, counts) + stability_index(*in_range)
    halves = [0, GROUPS - 1]  # the rows with a recent visit, and those with none
    old, new = (np.add.reduceat(own, halves, -1, float) for own in (normal.features, counts))
    risen = (new[:, 1] * old[..., 0] >= new[:, 0] * old[..., 1]).all(0)
    lacking = stability_index(old, new) * risen
    return {
        feature.name: round(float((lacking if feature.origin else indexes)[at]), 4)
        for at, feature in enumerate(features)
        if _is_recency(feature) or not feature.origin
    }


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
            # The true index is infinite if a column has lost all of its values but one.
            lost = size * np.where(counts > 0, 0, usual).sum(-1) > SURELY_SOME
            index = index + (lost & (np.count_nonzero(counts, axis=-1) == 1))
            indexes.append(index - limit * (1 / size + 1 / sizes[[one, other]].min()))
    return np.min(indexes, axis=0).clip(0)


def _shares(counts: Array) -> Array:
    return (counts / counts.sum(-1, keepdims=True)).clip(1e-12)
