"""Random numbers from SplitMix64 (Steele et al. 2014).

Whether a subject is in a tree's bag is a pure function of the seed, the tree and the subject.
Out-of-bag prediction therefore needs nothing stored, and outlives any library's generators.
"""

import math
from typing import Any

import numpy as np

from survforest_cli.kernels.runtime.jit import as_int, helper
from survforest_cli.kernels.types import Array, Bagging

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
MOST_DRAWS = 16  # of one subject in a bootstrap; it ends the loop if rounding leaves a remainder


@helper
def mix(bits: Any) -> Any:
    """Scramble a uint64, or in plain Python an array of them."""
    bits = (bits ^ (bits >> np.uint64(30))) * MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


@helper
def derive(key: Any, index: Any) -> Any:
    """An independent key for each index."""
    return mix(np.uint64(key) + (np.uint64(index) + np.uint64(1)) * GOLDEN)


@helper
def tree_key(bagging: Bagging, tree: int) -> Any:
    """The key from which all of one tree's randomness derives."""
    return derive(derive(bagging.seed, 0), tree)


@helper
def uniform(key: Any) -> float:
    """The number in [0, 1) that a key's top 53 bits give."""
    return as_int(key >> np.uint64(11)) * 2.0**-53


@helper
def below(stream: Array, limit: int) -> int:
    """The stream's next integer in [0, limit)."""
    stream[0] += GOLDEN
    return as_int(mix(stream[0]) >> np.uint64(32)) * limit >> 32


@helper
def chance_left_out(bagging: Bagging) -> float:
    """The probability that a subject is out of bag in one tree."""
    return math.exp(-bagging.fraction) if bagging.replace else 1 - bagging.fraction


@helper
def times_drawn(bagging: Bagging, left_out: float, key: Any) -> int:
    """How often a key's subject is in the bag: 0 or 1, or in a bootstrap a Poisson count."""
    remaining = uniform(key) - left_out
    if not bagging.replace:
        return as_int(remaining >= 0)
    count, chance = 0, left_out
    while remaining >= 0 and count < MOST_DRAWS:
        count += 1
        chance *= bagging.fraction / count
        remaining -= chance
    return count


def fold_of(subject: Array, seed: int, folds: int) -> Array:
    """Each subject's fold, by a hash, so that nothing need be stored to find it again."""
    return (mix(subject.astype(np.uint64) + mix(np.array([seed], np.uint64))) % folds).astype(int)


def left_out_by_tree(bagging: Bagging, trees: int, subject: Array) -> Array:
    """(trees, subjects): whether each is out of bag. NumPy code that agrees with the kernels."""
    with np.errstate(over="ignore"):
        keys = derive(tree_key(bagging, np.arange(trees))[:, None], subject)  # type: ignore[arg-type]
    return np.less(uniform(keys), chance_left_out(bagging))


@helper
def draw_next(stream: Array, columns: Array, drawn: int) -> int:
    """Move a random one of columns[drawn:] to columns[drawn], and return it."""
    pick = drawn + below(stream, columns.size - drawn)
    columns[drawn], columns[pick] = columns[pick], columns[drawn]
    return columns[drawn]
