"""A cohort in a few numbers for each feature, as in the first table of a paper."""

from collections.abc import Sequence

import numpy as np

from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import Array

MOST_FEATURES, MOST_LEVELS = 100, 12  # no reader wants more


def profile(features: Sequence[Feature], values: Array) -> list[list[float]]:
    """For each of the first features, unweighted: a number's quartiles, or else counts of rows.

    A boolean counts no and yes, and a category its commonest levels in training.
    """
    found = []
    for feature, own in zip(features[:MOST_FEATURES], values, strict=False):
        present = own[~np.isnan(own)]
        if feature.kind == "number":
            found.append(np.quantile(present, [0.25, 0.5, 0.75]).tolist() if present.size else [])
        elif feature.kind == "boolean":
            found.append(np.bincount(present >= 0.5, minlength=2).tolist())
        else:
            counts = np.bincount(present.astype(int), minlength=len(feature.levels))
            found.append(counts[:MOST_LEVELS].tolist())
    return found
