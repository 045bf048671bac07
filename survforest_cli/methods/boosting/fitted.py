"""A boosted model, and its curves.

For each cause, a row's hazard in period k is

    the whole sample's hazard * exp(power * the forest's log ratio to it + shift[k] + g(x, k)).

g adds up the leaves of the boosted trees. Each fold of the subjects has trees that were grown
without it. A training row uses those, and any other row the mean over the folds.
"""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import NEW_SUBJECTS, Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels import summing, walking
from survforest_cli.kernels.boosting.sweeping import can_sweep, sweep
from survforest_cli.kernels.rewalking import new_alteration, new_trail, sum_changes
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array, Bagging, Trees, are_offsets, within
from survforest_cli.methods.boosting.periods import Periods
from survforest_cli.methods.curves import BLOCK_ROWS, CurvesAt
from survforest_cli.methods.interface import Description, Fitted, Predictor, Stored
from survforest_cli.methods.trees import ARRAY_TYPES, check_trees, join_groups, shape_of, some_trees
from survforest_cli.parallel import Workers
from survforest_cli.survival.time_grid import TimeGrid

FOLDS = 4
SCALE = 2.0**30  # leaves are added in fixed point, as a forest's are
NO_BAGS = Bagging(0, 1.0, False)


@dataclasses.dataclass(frozen=True)
class Boosted:
    """A forest with a boosted correction, or with no forest the booster alone."""

    kind: ClassVar = "boosted"
    array_types: ClassVar = ARRAY_TYPES | {"knots": "i8", "shift": "f8", "fold_start": "i8"}

    forest: Fitted | None
    seed: int  # of the folds
    power: list[float]  # by cause
    knots: Array  # step 0, and the steps at which periods end
    shift: Array  # (causes, periods)
    # In a leaf's tally, `step` is a period, and `events` is how much g rises from there on.
    trees: Trees
    fold_start: Array  # where each fold's trees begin, for one cause after the other

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        return codes

    def sources(self, encoding: Encoding) -> Array:
        return encoding.bins.source

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        return _Predictor(self, grid, steps, workers)

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        return None

    def sketch(self, number: int) -> Self:
        """One fold's trees for each cause, which then stand for all of the folds."""
        start, folds = self.fold_start, range(number, self.fold_start.size - 1, FOLDS)
        parts = [some_trees(self.trees, start[fold], start[fold + 1]) for fold in folds]
        trees, cause_start = join_groups(parts)
        return dataclasses.replace(
            self,
            forest=self.forest and self.forest.sketch(number),
            trees=trees._replace(events=trees.events * FOLDS),
            fold_start=cause_start.repeat(FOLDS)[FOLDS - 1 :],  # the other folds are empty
        )

    def describe(self, encoding: Encoding) -> Description:
        inner = self.forest.describe(encoding) if self.forest else Description({})
        own = {"trees": int(self.fold_start[-1]), "periods": self.knots.size - 1}
        return inner._replace(
            fields=inner.fields | {"boosting": own | {"forest_power": self.power}}
        )

    def stored(self) -> Stored:
        arrays = {"knots": self.knots, "shift": self.shift, "fold_start": self.fold_start}
        fields = {"seed": self.seed, "power": self.power}
        parts = [self.forest] if self.forest else []
        return Stored(fields, arrays | self.trees._asdict(), parts)

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        fields, arrays, parts = stored
        trees = Trees(*map(arrays.pop, Trees._fields))
        power = [*map(float, fields["power"])]
        return cls(parts[0] if parts else None, int(fields["seed"]), power, trees=trees, **arrays)

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        knots, start = self.knots, self.fold_start
        require(are_offsets(knots, 1) and (knots[0], knots[-1]) == (0, len(grid)), "periods")
        require(self.shift.shape == (len(self.power), knots.size - 1), "shifts")
        require(len(self.power) == grid.causes and within(np.array(self.power), 0, 1), "powers")
        require(are_offsets(start) and start.size == grid.causes * FOLDS + 1, "folds")
        require(start[-1] == self.trees.node_start.size - 1, "the number of boosted trees")
        require(within(self.trees.step, 0, knots.size - 2), "leaf periods")
        check_trees(self.trees, encoding.columns, most_leaves=1)
        require(can_sweep(self.trees), "boosted splits")
        if self.forest:
            require(self.forest.kind != "cox", "a correction of a model that reads other inputs")
            self.forest.check(encoding, grid)


class TreeSums:
    """g(x, period) in the first `periods`, from trees that are in groups of one for each fold."""

    def __init__(self, trees: Trees, fold_start: Array, periods: int, seed: int) -> None:
        self.trees, self.fold_start, self.periods, self.seed = trees, fold_start, periods, seed
        self.shape = shape_of(trees)
        wanted = trees.step < periods
        start = np.r_[0, np.cumsum(wanted)][trees.tally_start]
        self.increments = summing.Increments(
            span=np.column_stack([start[:-1], start[1:]]),
            slot=trees.step[wanted].astype("u4"),
            amount=np.rint(trees.events[wanted] * SCALE).astype("i8"),
        )

    def logs(self, group: int, inputs: Inputs) -> Array:
        """(rows, periods)"""
        totals = np.empty((len(inputs.x), self.periods))
        for rows, trees in self._usable_trees(group, inputs):
            columns = inputs.x[rows].T.copy()
            own = summing.new_totals(rows.size, self.periods)
            table = summing.new_table(self.shape.nodes, rows.size, own.shape[1], "u1")
            sweep(trees, self.increments, columns, table, own)
            totals[rows] = own[:, : self.periods]
        return self._mean(totals, inputs)

    def altered(self, group: int, inputs: Inputs, other: Array, encoding: Encoding) -> Array:
        """(rows, features, periods), with one feature taken from `other`."""
        features, columns = len(encoding.features), (encoding.bins.source, encoding.column_start)
        totals = np.empty((len(inputs.x), features, self.periods))
        for rows, trees in self._usable_trees(group, inputs):
            own, counts = np.zeros((rows.size, self.periods), "i8"), np.zeros(rows.size, "i4")
            block = walking.Block(inputs.x[rows], NEW_SUBJECTS, own, counts)
            walker = walking.new_walker(self.shape, *block.x.shape)
            alteration = new_alteration(block.x, other[rows], *columns, self.periods)
            trail = new_trail(rows.size, features, fan=1)
            sum_changes(trees, self.increments, NO_BAGS, block, walker, alteration, trail)
            totals[rows] = (alteration.changes + block.totals).swapaxes(0, 1)
        return self._mean(totals, inputs)

    def _usable_trees(self, group: int, inputs: Inputs) -> Iterator[tuple[Array, Trees]]:
        """Each set of rows with the trees that it may use: its own fold's, or those of all."""
        start = self.fold_start[group * FOLDS :]
        sets = [(np.arange(len(inputs.x)), start[0], start[FOLDS])]
        if inputs.subject.size:
            fold = fold_of(inputs.subject, self.seed, FOLDS)
            sets = [(np.flatnonzero(fold == k), start[k], start[k + 1]) for k in range(FOLDS)]
        for rows, first, stop in sets:
            yield rows, self.trees._replace(node_start=self.trees.node_start[first : stop + 1])

    def _mean(self, rises: Array, inputs: Inputs) -> Array:
        """Running sums as a matrix product, which is quick, and exact for these whole numbers."""
        unit = 1 / (SCALE * (1 if inputs.subject.size else FOLDS))
        return rises @ np.triu(np.full((self.periods, self.periods), unit))


class _Predictor:
    """The forest is only ever read at the knots, and no period after the last step is needed."""

    def __init__(self, model: Boosted, grid: TimeGrid, steps: Array, workers: Workers) -> None:
        needed = max(int(np.searchsorted(model.knots, steps[-1])), 1)
        self.model, self.periods = model, Periods(grid, model.knots[: needed + 1])
        self.sums = TreeSums(model.trees, model.fold_start, self.periods.count, model.seed)
        self.forest = model.forest and model.forest.predictor(grid, self.periods.knots, workers)
        self.block_rows = self.forest.block_rows if self.forest else BLOCK_ROWS
        forest_cells = self.forest.row_cells if self.forest else 0
        self.row_cells = max(forest_cells, self.periods.count * grid.causes, steps.size)

    def curves(self, inputs: Inputs) -> CurvesAt:
        forest = self.forest.curves(inputs) if self.forest else None
        return self._combined(forest, self._boosts(inputs))

    def altered(
        self, inputs: Inputs, other: Array, encoding: Encoding
    ) -> tuple[CurvesAt, CurvesAt]:
        own, altered = self.forest.altered(inputs, other, encoding) if self.forest else (None, None)
        causes = range(self.periods.causes)
        boosts = [self.sums.altered(cause, inputs, other, encoding) for cause in causes]
        return self._combined(own, self._boosts(inputs)), self._combined(altered, boosts)

    def _boosts(self, inputs: Inputs) -> list[Array]:
        return [self.sums.logs(cause, inputs) for cause in range(self.periods.causes)]

    def _combined(self, forest: CurvesAt | None, boosts: list[Array]) -> CurvesAt:
        logs = np.array(boosts)
        ratios = self.periods.log_ratios(forest) if forest else np.zeros(len(logs))
        for cause, power in enumerate(self.model.power):
            logs[cause] += self.model.shift[cause, : self.periods.count]
            logs[cause] += power * ratios[cause]
        return self.periods.curves(logs)
