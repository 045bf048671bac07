"""Spend a budget of rows on those that carry the information.

With a rare cause, one failure says as much as many rows without it. So its rows are kept, and the
rest are thinned and weighted to stand for those that are dropped, as in a case-cohort study.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from survforest_cli.io import cells
from survforest_cli.io.reading import read_whole
from survforest_cli.io.table import Piece, Request, Source, Table
from survforest_cli.kernels.types import CENSORED, EVENT, Array, Sample
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import locate

RARE = 0.2  # of the rows; past four other rows for each failure, more of them add little
ENOUGH_ROWS = 250_000  # to learn from, and as many as a booster has the time and memory for
# A longer file is read in part. No tree or booster would take a third of the rows that are kept.
LONGEST_FILE, ROWS_READ = 5_000_000, 1_500_000


def choose_rows(group: Array, rare: Array, budget: int) -> tuple[Array, Array]:
    """Some evenly spaced rows of each group, and by group the share that is kept.

    Each `rare` group gets an equal part of the budget, and so do all the others together. What a
    small group cannot use goes to the larger ones.
    """
    pool = np.cumsum(rare) * rare  # by group; 0 for all that are not rare
    by_row = pool.astype(np.min_scalar_type(pool.max()))[group]  # NumPy then sorts by radix
    counts = np.bincount(by_row, minlength=pool.max() + 1)
    members = np.split(np.argsort(by_row, kind="stable"), np.cumsum(counts)[:-1])
    sizes = np.sort(counts)
    part = ((budget - np.cumsum(sizes) + sizes) / np.arange(sizes.size, 0, -1)).max()
    spacing = np.maximum(counts / part, 1)
    pairs = zip(members, spacing, strict=True)
    chosen = [rows[np.arange(0, rows.size - 0.5, gap).round().astype(int)] for rows, gap in pairs]
    return np.sort(np.concatenate(chosen)), 1 / spacing[pool]


def thin(sample: Sample, budget: int) -> tuple[Array, Sample]:
    """About so many rows at most, spread evenly over time: their places, and their sample.

    An event keeps its weight, so that a chi-square still counts the events that it has.
    """
    if sample.step.size <= budget:
        return np.arange(sample.step.size), sample
    rare = np.bincount(sample.status, minlength=EVENT + 1) < RARE * sample.step.size
    rare[CENSORED] = False
    rows, share = choose_rows(sample.status, rare, budget)
    kept = sample.take(rows)
    return rows, kept._replace(
        weight=kept.weight * (share[EVENT] / share[kept.status]).astype("f4")
    )


def rows_worth_keeping(status: Array) -> int:
    """A forest's budget. Its trees draw different bags, so only a rare event leaves rows idle."""
    return max(ENOUGH_ROWS, round(np.count_nonzero(status == EVENT) / RARE))


class _TooLong(Exception):
    """The file has more than LONGEST_FILE rows."""


def read_thinned(
    reopen: Callable[[], AbstractContextManager[Source]], roles: OutcomeRoles, jobs: int
) -> Table:
    """All of a table, unless it is very long. Its outcome then says which rows to read."""

    def read(change: Callable[[Table], Table]) -> Table:
        def pieces(request: Request) -> Iterator[Piece]:
            for piece in source.pieces(request):
                yield functools.partial(lambda own: change(own()), piece)

        with reopen() as source:
            return read_whole(Source(source.header, pieces), jobs)

    def if_short(table: Table) -> Table:
        if table.positions.max(initial=0) > LONGEST_FILE:
            raise _TooLong
        return table

    try:
        return read(if_short)
    except _TooLong:
        pass  # leaving this block frees the rows so far
    with reopen() as source:
        weight = _worth_reading(source, roles, jobs)
    table = read(lambda own: own.take(np.flatnonzero(weight[own.positions])))
    key = roles.id and table.header.lookup(roles.id)
    if key and len(cells.levels(table, key).names) < len(table):
        return read(lambda own: own)  # a subject's rows may be parts of one lifetime
    return dataclasses.replace(table, stands_for=weight[table.positions])


def _worth_reading(source: Source, roles: OutcomeRoles, jobs: int) -> Array:
    """By position: a weight, or 0. Any rare value of the event is kept, whatever it means."""
    roles = locate(source.header, dataclasses.replace(roles, id=None, weights=None))
    name = roles.event or roles.end or roles.time or ""
    table = read_whole(source, jobs, [name])
    if roles.event:
        group = cells.levels(table, name).code
    else:  # an empty end is the only sign of censoring
        group = np.asarray(cells.without_missing(cells.as_text(table, name), ()).is_valid()) * 1
    rows, share = choose_rows(group, np.bincount(group) < RARE * group.size, ROWS_READ)
    return np.bincount(table.positions[rows], 1 / share[group[rows]], table.positions[-1] + 1)
