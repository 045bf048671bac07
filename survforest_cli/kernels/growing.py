"""Grow the trees of any forest. A method supplies only the search for a node's split."""

import sys
from typing import Any

from numba.extending import overload

from survforest_cli.kernels.leaves import record_leaf
from survforest_cli.kernels.periods import draw_periods, merge_alike
from survforest_cli.kernels.runtime.jit import HELPER_OPTIONS, as_int, helper, kernel, unsigned
from survforest_cli.kernels.runtime.random import (
    below,
    chance_left_out,
    derive,
    mix,
    times_drawn,
    tree_key,
)
from survforest_cli.kernels.types import COMPETING, EVENT, Array, Bagging, Rules, Sample, Trees
from survforest_cli.kernels.workspace import Node, Pending, Split, Workspace

# A named tuple of a method's own settings and scratch memory. The module that defines its class
# also defines the `find_split` that goes with it.
Search = Any
COMPETING_SHARE = 0.5  # a split on a competing cause must be twice as strong to win
NO_LINK = -1  # a right child is the next node, so only a left child needs a link from its parent


def find_split(search: Search, *arguments: Any) -> Split:
    """The best split of a node for one cause, or the `best` so far if none beats it."""
    raise NotImplementedError("compiled code calls the method's own, by the overload below")


@overload(find_split, strict=False, jit_options=HELPER_OPTIONS | {"forceinline": False})
def _compile_one_method(
    search: Any, sample: Any, rules: Any, work: Any, node: Any, cause: Any, best: Any
) -> Any:
    """Choosing by type keeps the other methods out of the compilation."""
    return sys.modules[search.instance_class.__module__].find_split


@kernel
def grow_trees(
    search: Search, sample: Sample, rules: Rules, work: Workspace, first: int, trees: Trees
) -> int:
    """Grow trees first, first + 1, ... until `trees` is full. Returns how many are complete."""
    trees.node_start[0] = trees.term_start[0] = trees.tally_start[0] = 0
    for grown in range(trees.node_start.size - 1):
        size = draw_bag(sample, rules.bagging, first + grown, work)
        end = grow_tree(search, sample, rules, work, size, trees, trees.node_start[grown])
        if end < 0:
            return grown
        if end == trees.node_start[grown] + 1:
            record_whole_sample(sample, rules, work, trees, end - 1)
        trees.node_start[grown + 1] = end
    return trees.node_start.size - 1


@helper
def draw_bag(sample: Sample, bagging: Bagging, tree: int, work: Workspace) -> int:
    """Draw one tree's bag into `work.rows`, and seed its random numbers. Returns the bag's size."""
    key, left_out = tree_key(bagging, tree), chance_left_out(bagging)
    work.stream[0] = mix(key)
    for column in range(work.columns.size):
        work.columns[column] = column
    by_period = work.period_draws.size > 0
    if by_period:
        draw_periods(sample, bagging, key, work)
    size = 0
    for row in range(sample.step.size):
        draws = times_drawn(bagging, left_out, derive(key, sample.subject[row]))
        work.bag_weight[row] = sample.weight[row] * (1 if by_period else draws)
        work.rows[unsigned(size)] = row
        size += (work.bag_weight[row] > 0) & (sample.entry[row] < sample.step[row])
    return merge_alike(sample, work) if work.first_alike.size else size


@helper
def record_whole_sample(
    sample: Sample, rules: Rules, work: Workspace, trees: Trees, root: int
) -> None:
    """Refill the only leaf of a tree that has no split, from every row of the sample.

    Its bag's curve would be noisier, and would rank each row left out against its own outcome.
    """
    size = draw_bag(sample, Bagging(0, 1.0, False), 0, work)
    node, start = Node(0, work.rows[:size], 1, sample.steps), trees.tally_start[root]
    trees.tally_start[root + 1] = record_leaf(rules.leaves, sample, work, node, trees, start)


@helper
def grow_tree(
    search: Search,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    size: int,
    trees: Trees,
    root: int,
) -> int:
    """Append one tree in preorder. Returns the end of its nodes, or -1 if there is no room."""
    index = root
    waiting = push(work.pending, 0, Pending(NO_LINK, 0, 0, size, 1, sample.steps))
    while waiting:
        waiting -= 1
        parent, depth, start, stop, first, last = peek(work.pending, waiting)
        if not has_room(trees, index, sample):
            return -1
        if parent != NO_LINK:
            trees.left[parent] = index - root
        node, split = Node(depth, work.rows[start:stop], first, last), Split(0.0, 0, 0)
        # A competing cause goes first, so that only its statistic is discounted.
        searches = min(sample.causes, 2) if depth < rules.max_depth else 0
        for remaining in range(searches, 0, -1):
            cause = draw_competing_cause(sample, work, node) if remaining > 1 else EVENT
            split = Split(split.statistic * COMPETING_SHARE, split.threshold, split.terms)
            split = find_split(search, sample, rules, work, node, cause, split)
        record_split(work, split, trees, index)
        tallies = trees.tally_start[index]
        if split.statistic == 0:
            tallies = record_leaf(rules.leaves, sample, work, node, trees, tallies)
        else:
            middle = start + partition(sample, work, node.rows, split)
            # Every row has early periods, so the left side of a period split keeps them all.
            # The right side is finished first, and only reorders its own rows.
            left_stop, left_last = (middle, last) if split.terms else (stop, split.threshold)
            right_first = first if split.terms else split.threshold + 1
            left = Pending(index, depth + 1, start, left_stop, first, left_last)
            right = Pending(NO_LINK, depth + 1, middle, stop, right_first, last)
            waiting = push(work.pending, push(work.pending, waiting, left), right)
        index += 1
        trees.tally_start[index] = tallies
    return index


@helper
def draw_competing_cause(sample: Sample, work: Workspace, node: Node) -> int:
    """The cause of a random competing event in the node. Searching for all would cost too much."""
    cause, seen = COMPETING, 0
    for i in range(node.rows.size if sample.causes > COMPETING else 0):
        status = as_int(sample.status[node.rows[i]])
        if status >= COMPETING:
            seen += 1
            cause = status if below(work.stream, seen) == 0 else cause
    return cause


@helper
def push(stack: Array, height: int, item: Pending) -> int:
    """Put a node on the stack, and return the new height."""
    top = stack[height]
    top[0], top[1], top[2], top[3], top[4], top[5] = item
    return height + 1


@helper
def peek(stack: Array, height: int) -> Pending:
    """The node at this height of the stack."""
    top = stack[height]
    return Pending(top[0], top[1], top[2], top[3], top[4], top[5])


@helper
def has_room(trees: Trees, index: int, sample: Sample) -> bool:
    """Whether the arrays can take one more node, of the largest possible size."""
    return (
        index < trees.left.size
        and trees.term_start[index] + sample.columns <= trees.column.size
        and trees.tally_start[index] + sample.steps <= trees.step.size
    )


@helper
def record_split(work: Workspace, split: Split, trees: Trees, index: int) -> None:
    """Write a node's terms and threshold. `left` stays 0 until its left child is grown."""
    start = trees.term_start[index]
    for term in range(split.terms):
        trees.column[start + term] = work.best.column[term]
        trees.coefficient[start + term] = work.best.coefficient[term]
    trees.term_start[index + 1] = start + split.terms
    trees.left[index] = 0
    trees.threshold[index] = split.threshold if split.terms else -1


@helper
def partition(sample: Sample, work: Workspace, rows: Array, split: Split) -> int:
    """Move the left rows to the front, keeping their order. Returns how many they are."""
    projection = work.best.projection
    if split.terms == 0:
        for i in range(rows.size):
            projection[i] = sample.step[rows[i]]
    left = 0
    for i in range(rows.size):
        rows[unsigned(left)] = work.spare[unsigned(i - left)] = rows[i]
        left += projection[i] <= split.threshold
    for i in range(rows.size - left):
        rows[unsigned(left + i)] = work.spare[i]
    return left
