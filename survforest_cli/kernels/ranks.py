"""Count concordant pairs in O(n log n), with a Fenwick tree."""

from typing import NamedTuple

from survforest_cli.kernels.runtime.jit import helper, kernel
from survforest_cli.kernels.types import Array


class Queue(NamedTuple):
    """The rows to be compared with, in the order in which they join the comparison."""

    rank: Array  # of the prediction, from 0, equal for ties; int64
    weight: Array  # negative takes a row out again


@kernel
def weigh_lower_ranks(
    queue: Queue, met: Array, rank: Array, tree: Array, tied: Array, lower: Array
) -> None:
    """Fill `lower`: the weight that ranks below each query, with ties counting half.

    Query q has `rank[q]` and is compared with the first `met[q]` rows of the queue; `met` ascends.
    `tree` and `tied` are zeroed scratch arrays by rank.
    """
    added = 0
    for query in range(met.size):
        while added < met[query]:
            insert(tree, queue.rank[added], queue.weight[added])
            tied[queue.rank[added]] += queue.weight[added]
            added += 1
        lower[query] = weight_below(tree, rank[query]) + tied[rank[query]] / 2


@helper
def insert(tree: Array, rank: int, weight: float) -> None:
    """Add weight at a rank of the Fenwick tree."""
    node = rank + 1
    while node < tree.size:
        tree[node] += weight
        node += node & -node


@helper
def weight_below(tree: Array, rank: int) -> float:
    """The total weight at lower ranks."""
    weight = 0.0
    while rank > 0:
        weight += tree[rank]
        rank -= rank & -rank
    return weight
