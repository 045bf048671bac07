"""Add up a booster's trees, which are small and split on one column at a time.

Such a tree is quicker swept than walked. Each split in turn looks at its column in every row, many
rows to a vector, and moves those that have got as far as it.
"""

import numpy as np

from survforest_cli.kernels.runtime.eights import EIGHT
from survforest_cli.kernels.runtime.jit import kernel, unsigned
from survforest_cli.kernels.summing import Increments, LeafTable, add_table_if_full, fill_table
from survforest_cli.kernels.types import Array, Trees, within

MOST_NODES = 255  # so that a node's number is one byte


def can_sweep(trees: Trees) -> bool:
    """Whether the trees are small enough, and every split compares one code with another."""
    splits = trees.left > 0
    return (
        within(np.diff(trees.node_start), 1, MOST_NODES)
        and np.array_equal(np.diff(trees.term_start), splits)
        and within(trees.coefficient, 1, 1)
        and within(trees.threshold[splits], -128, 127)
    )


@kernel
def sweep(
    trees: Trees, increments: Increments, columns: Array, table: LeafTable, totals: Array
) -> None:
    """Add the increments of each row's leaves to its totals. `columns` is (columns, rows)."""
    rows, count = columns.shape[1], trees.node_start.size - 1
    for tree in range(count):
        root, reached = trees.node_start[tree], table.reached[tree % EIGHT]
        fill_table(trees, increments, tree, table)
        for row in range(rows):
            reached[row] = 0
        for node in range(trees.node_start[tree + 1] - root):
            at = unsigned(root + node)
            here, right, left = np.uint8(node), np.uint8(node + 1), np.uint8(trees.left[at])
            if left:
                codes = columns[trees.column[trees.term_start[at]]]
                cut = np.int8(trees.threshold[at])
                for row in range(rows):
                    # Arithmetic, since a condition would become a store of only some lanes.
                    child = right if codes[row] > cut else left
                    reached[row] += (child - here) * (reached[row] == here)
        add_table_if_full(table, tree, count, totals)
