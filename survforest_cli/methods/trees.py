"""Make, join, measure and check the flat arrays that hold trees."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from survforest_cli.errors import require
from survforest_cli.kernels import walking
from survforest_cli.kernels.types import (
    Array,
    Trees,
    are_offsets,
    tree_array_length,
    tree_sizes,
    within,
)

ARRAY_TYPES = {name: hint.__metadata__[0] for name, hint in Trees.__annotations__.items()}
SPARE_ROOM = 1.25  # beyond what the trees so far foretell; memory that is never touched is free


def count_of(trees: Trees) -> int:
    """How many trees there are."""
    return trees.node_start.size - 1


def empty_trees(sizes: dict[str, int], causes: int = 1) -> Trees:
    """Room for so many trees, nodes, terms and tallies."""
    trees = Trees(*(np.empty(tree_array_length(name, sizes), k) for name, k in ARRAY_TYPES.items()))
    return trees._replace(events=np.empty((sizes["tallies"], causes), ARRAY_TYPES["events"]))


def trees_from(**lists: Sequence[float]) -> Trees:
    """Trees of one cause that are written out by hand. An array that is not given is empty."""
    trees = Trees(*(np.array(lists.get(name, ()), kind) for name, kind in ARRAY_TYPES.items()))
    return trees._replace(events=trees.events.reshape(-1, 1))


def first_trees(trees: Trees, count: int) -> Trees:
    """A view of the first `count` trees."""
    sizes = tree_sizes(trees, count)
    return Trees(*(a[: tree_array_length(name, sizes)] for name, a in trees._asdict().items()))


def join(parts: Iterable[Trees], count: int) -> Trees:
    """One forest from parts that hold `count` trees in all. None is held twice."""
    parts = iter(parts)
    forest = next(parts)
    held = room = _sizes(forest)
    for part in parts:
        needed = {kind: held[kind] + size for kind, size in _sizes(part).items()}
        if any(needed[kind] > room[kind] for kind in room):
            growth = SPARE_ROOM * count / needed["trees"]
            room = {kind: math.ceil(size * growth) for kind, size in needed.items()}
            earlier = first_trees(forest, held["trees"])
            forest = empty_trees(room, part.events.shape[1])
            for source, target in zip(earlier, forest, strict=True):
                target[: len(source)] = source
        _append(forest, held, part)
        held = needed
    return first_trees(forest, count)


def join_groups(parts: list[Trees]) -> tuple[Trees, Array]:
    """All the trees, and where each part's begin."""
    start = np.cumsum([0, *map(count_of, parts)])
    return join(parts, int(start[-1])), start


def _sizes(trees: Trees) -> dict[str, int]:
    return tree_sizes(trees, count_of(trees))


def _append(forest: Trees, held: dict[str, int], part: Trees) -> None:
    for name, source, target in zip(Trees._fields, part, forest, strict=True):
        end = tree_array_length(name, held)
        items = source[1:] + target[end - 1] if name.endswith("_start") else source
        target[end : end + len(items)] = items


def shape_of(trees: Trees) -> walking.Shape:
    """What a walker must have room for. Its fan is -1 if the nodes are not linked as trees."""
    nodes = int(np.diff(trees.node_start).max(initial=1))
    fan = walking.widest_fan(trees, np.empty((nodes, 2), np.int64))
    splits = (trees.left.size - trees.node_start.size + 1) // 2
    return walking.Shape(nodes, fan, trees.column.size / max(splits, 1))


def check_trees(trees: Trees, columns: int, causes: int, most_leaves: int) -> None:
    """Raise ValueError unless these can be walked, and a row reaches at most so many leaves."""
    require(count_of(trees) >= 0 and are_offsets(trees.node_start, 1), "nodes")
    require(are_offsets(trees.term_start) and are_offsets(trees.tally_start), "offsets")
    sizes = _sizes(trees)
    for name, array in trees._asdict().items():
        shape = (tree_array_length(name, sizes), causes)[: 1 + (name == "events")]
        require(array.shape == shape, f"the size of {name}")
    require(within(trees.column, 0, columns - 1), "split columns")
    is_leaf, has_terms = trees.left == 0, np.diff(trees.term_start) > 0
    require(not has_terms[is_leaf].any(), "terms in a leaf")  # a walk would go on past it
    require((trees.threshold[~is_leaf & ~has_terms] < 0).all(), "period splits")
    require(1 <= shape_of(trees).fan <= most_leaves, "links between nodes")
