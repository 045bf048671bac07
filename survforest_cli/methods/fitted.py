"""A fitted model: a learner's hazards, multiplied by each of its adjustments in turn."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from survforest_cli.errors import require
from survforest_cli.features.cohort import NEW_SUBJECTS, Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import Array
from survforest_cli.methods.adjustment import Adjuster, Adjustment
from survforest_cli.methods.interface import BLOCK_ROWS, Learner, Predictor, read_in_blocks
from survforest_cli.parallel import Workers
from survforest_cli.survival.hazards import Hazards
from survforest_cli.survival.time_grid import TimeGrid


@dataclasses.dataclass(frozen=True)
class Fitted:
    """All that is needed to go from the values of features to hazards."""

    encoding: Encoding
    grid: TimeGrid
    learner: Learner | None  # with none, the adjustments start from the whole sample's hazard
    adjustments: tuple[Adjustment, ...] = ()
    monotone: bool = False  # whether any further adjustment must keep each period's order of rows

    @property
    def reads_codes(self) -> bool:
        """Whether its inputs are int8 codes, as trees need."""
        return bool(self.inputs(np.zeros((len(self.encoding.features), 0))).x.dtype == np.int8)

    def adjusted(self, adjustment: Adjustment) -> Self:
        """With one more adjustment."""
        return dataclasses.replace(self, adjustments=(*self.adjustments, adjustment))

    def inputs(
        self, values: Array, codes: Array | None = None, subject: Array = NEW_SUBJECTS
    ) -> Inputs:
        """Rows as the learner reads them, from their (features, rows) of values."""
        x = self.encoding.codes(values) if codes is None else codes
        if self.learner:
            x = self.learner.prepare(self.encoding, values, x)
        return Inputs(x, subject)

    def predictor(self, steps: Array, workers: Workers) -> Predictor:
        """The model, made ready to give hazards at these steps."""
        if self.grid.causes > 1 and self.adjustments:
            # Multiplying one cause changes how many are left to fail of the others. That must not
            # depend on which steps are asked for. A pooled hazard has fixed periods of its own.
            pooled = any(adjustment.power is not None for adjustment in self.adjustments)
            steps = np.r_[steps, len(self.grid)] if pooled else self.grid.every_step()
        return _Predictor(self, np.union1d(steps, 0), workers)

    def hazards(self, inputs: Inputs, steps: Array, workers: Workers) -> Hazards:
        """Of any number of rows, with these steps as their knots. They ascend from 0."""

        def read(hazards: Hazards, _: slice) -> Array:
            return np.hstack([*hazards.at(steps)])

        causes, predictor = self.grid.causes, _Predictor(self, steps, workers)
        found = read_in_blocks(predictor, inputs, read, causes * steps.size, workers)
        return Hazards(steps, np.array(np.hsplit(found, causes), order="C"))

    def negated(self, x: Array) -> Array:
        """The columns mirrored about their means, as if their coefficients were reversed."""
        if own := getattr(self.learner, "negated", None):
            return own(x)
        return np.clip(np.rint(2 * x.mean(0)).astype(np.int16) - x, -127, 127).astype(np.int8)

    def risks_by_tree(self, steps: Array, inputs: Inputs) -> Array | None:
        """Each tree's risks, unless boosting has made the model rank the rows otherwise."""
        if not self.learner or any(adjustment.booster for adjustment in self.adjustments):
            return None
        return self.learner.risks_by_tree(self.encoding, self.grid, steps, inputs)

    def describe(self, causes: Sequence[str]) -> dict[str, Any]:
        """Its fields in the summary. `causes` are their names."""
        fields = self.learner.describe(self.encoding, causes) if self.learner else {}
        for adjustment in self.adjustments:
            fields |= adjustment.describe()
        return fields

    def check(self) -> None:
        """Raise ValueError if any size or index is wrong. The kernels check none."""
        self.encoding.check()
        self.grid.check()
        if self.learner:
            self.learner.check(self.encoding, self.grid)
        else:
            require(self.adjustments, "nothing was learned")
        for adjustment in self.adjustments:
            require(self.reads_codes or not adjustment.booster, "trees with no codes to split")
            adjustment.check(self.encoding.columns, self.grid)


class _Predictor:
    """The learner, and then each adjustment, which says what steps it needs of the one before."""

    def __init__(self, fitted: Fitted, steps: Array, workers: Workers) -> None:
        self.encoding, self.grid = fitted.encoding, fitted.grid
        self.row_cells = self.grid.causes * steps.size
        self.adjusters: list[Adjuster] = []
        for adjustment in reversed(fitted.adjustments):
            self.adjusters.insert(0, Adjuster(adjustment, self.grid, steps))
            steps = self.adjusters[0].steps_read
            self.row_cells = max(self.row_cells, self.grid.causes * steps.size)
        learner = fitted.learner
        self.learner = learner and learner.predictor(self.encoding, self.grid, steps, workers)
        self.block_rows = self.learner.block_rows if self.learner else BLOCK_ROWS
        self.row_cells = max(self.row_cells, self.learner.row_cells if self.learner else 0)
        self.whole_sample = Hazards.of_periods(
            self.grid.every_step(), self.grid.step_hazards[:, None]
        )

    def hazards(self, inputs: Inputs) -> Hazards:
        hazards = self.learner.hazards(inputs) if self.learner else self.whole_sample
        for adjuster in self.adjusters:
            hazards = adjuster.apply(hazards, adjuster.sums.logs(inputs) if adjuster.sums else None)
        return hazards

    def altered(self, inputs: Inputs, other: Array) -> Hazards:
        hazards = self.learner.altered(inputs, other) if self.learner else self.whole_sample
        for adjuster in self.adjusters:
            sums = adjuster.sums
            boosts = sums.altered(inputs, other, self.encoding) if sums else None
            hazards = adjuster.apply(hazards, boosts)
        return hazards
