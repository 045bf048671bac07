"""Limit the rows that a costly analysis looks at."""

import numpy as np

from survforest_cli.errors import log
from survforest_cli.kernels.types import Array


def sample_rows(count: int, most: int, rng: np.random.Generator) -> Array:
    """All the rows, or a random `most` of them, in order."""
    if count <= most:
        return np.arange(count)
    log.info(f"Using a random {most:,} of the {count:,} rows. --rows changes this.")
    return np.sort(rng.choice(count, most, replace=False))
