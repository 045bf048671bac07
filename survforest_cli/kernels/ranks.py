"""The loops of the metrics: concordant pairs by a Fenwick tree, and Brier scores over time."""

from typing import NamedTuple

from survforest_cli.kernels.runtime.jit import as_float, helper, kernel, unsigned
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


class Followed(NamedTuple):
    """Some rows, and the first of a run of times by which each had entered, and had ended."""

    row: Array  # its place among the risks
    entered: Array
    ended: Array
    case: Array  # 1.0 if it ended in the event
    weight: Array  # while it is at risk
    failure_weight: Array  # once it has ended


@kernel
def sum_squared_errors(rows: Followed, risk: Array, at_risk: Array, ended: Array) -> None:
    """By time, add the weighted squared errors of (rows, times) of risks to one sum or other."""
    for at in range(rows.row.size):
        own = risk[rows.row[at]]
        case, weight, failure_weight = rows.case[at], rows.weight[at], rows.failure_weight[at]
        for time in range(unsigned(rows.entered[at]), unsigned(rows.ended[at])):
            at_risk[time] += weight * as_float(own[time]) ** 2
        if failure_weight > 0:
            for time in range(unsigned(rows.ended[at]), unsigned(ended.size)):
                ended[time] += failure_weight * (case - own[time]) ** 2
