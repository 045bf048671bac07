"""Join batches of trees into one forest as they arrive, so that none is held twice."""

import math
from collections.abc import Iterable

import numpy as np

from survforest_cli.kernels.types import TREE_LAYOUT, Trees, tree_array_length, tree_sizes

SPARE_ROOM = 1.25  # beyond what the trees so far foretell; memory that is never touched is free


def empty_trees(sizes: dict[str, int]) -> Trees:
    layout = TREE_LAYOUT.items()
    return Trees(*(np.empty(tree_array_length(name, sizes), kind) for name, (kind, _) in layout))


def first_trees(trees: Trees, count: int) -> Trees:
    sizes = tree_sizes(trees, count)
    return Trees(*(a[: tree_array_length(name, sizes)] for name, a in trees._asdict().items()))


def join(parts: Iterable[Trees], count: int) -> Trees:
    """The parts hold `count` trees in all."""
    parts = iter(parts)
    forest = next(parts)
    held = room = _sizes(forest)
    for part in parts:
        needed = {kind: held[kind] + size for kind, size in _sizes(part).items()}
        if any(needed[kind] > room[kind] for kind in room):
            growth = SPARE_ROOM * count / needed["trees"]
            room = {kind: math.ceil(size * growth) for kind, size in needed.items()}
            earlier, forest = first_trees(forest, held["trees"]), empty_trees(room)
            for source, target in zip(earlier, forest, strict=True):
                target[: source.size] = source
        _append(forest, held, part)
        held = needed
    return first_trees(forest, count)


def _sizes(trees: Trees) -> dict[str, int]:
    return tree_sizes(trees, trees.node_start.size - 1)


def _append(forest: Trees, held: dict[str, int], part: Trees) -> None:
    for name, source, target in zip(Trees._fields, part, forest, strict=True):
        end = tree_array_length(name, held)
        items = source[1:] + target[end - 1] if name.endswith("_start") else source
        target[end : end + items.size] = items
