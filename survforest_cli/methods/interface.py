"""What a method must provide.

A `Method` turns `TrainingData` into a `Fitted` model, whose main part is a `Learner`: a forest or a
Cox model. A learner's `Predictor` gives each cause's hazard for encoded rows.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from survforest_cli.features.cohort import Cohort, Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.hazards import Hazards, translated
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

if TYPE_CHECKING:
    from survforest_cli.methods.fitted import Fitted

# Rows are predicted in blocks that stay near the processor.
BLOCK_ROWS, FEWEST_BLOCK_ROWS, BLOCK_CELLS = 4096, 64, 1 << 20


class TrainingData(NamedTuple):
    """What a method learns from."""

    sample: Sample  # the encoded rows, in time order
    grid: TimeGrid
    encoding: Encoding
    cohort: Cohort  # the same rows before encoding, in the file's order
    order: Array  # for each row of the sample, its place in the file
    direction: Array  # by feature: 1 for --increasing, -1 for --decreasing, and otherwise 0
    quick: bool = False  # one of dozens of fits, which tunes briefly and gives no warnings


class Result(NamedTuple):
    """A fitted model, and what the summary says about how it was fitted."""

    fitted: "Fitted"
    chosen: Mapping[str, Any]  # the value that each option ended up with
    tuned: list[str] | None = None  # the options that tuning changed, if it ran
    why_none_held_out: str | None = None  # if training rows have no honest predictions
    remarks: Sequence[str] = ()  # plain lines about what happened


class Method(Protocol):
    """What a method's file defines."""

    def time_grid(self, outcome: Outcome, asked: Settings) -> TimeGrid:
        """The times at which the model's curves may change."""

    def fit(self, data: TrainingData, asked: Settings, workers: Workers) -> Result:
        """Make every choice that the user left open, and fit."""


class Predictor(Protocol):
    """A model made ready for some steps of the time grid."""

    block_rows: int  # the most rows that are worth predicting at once
    row_cells: int  # the numbers that it holds for each row

    def hazards(self, inputs: Inputs) -> Hazards:
        """They can be read at those steps. They are out of bag if the inputs have subjects."""

    def altered(self, inputs: Inputs, other: Array) -> Hazards:
        """For the rows as they are, and then again for each feature taken from `other`."""


class Learner(Protocol):
    """A dataclass of what a method has learned. `kind` is its name in `table.LEARNERS`."""

    kind: ClassVar[str]

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        """The encoding's (rows, columns) as its predictor reads them."""

    def predictor(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, workers: Workers
    ) -> Predictor:
        """`steps` are distinct, and ascend from 0."""

    def risks_by_tree(
        self, encoding: Encoding, grid: TimeGrid, steps: Array, inputs: Inputs
    ) -> Array | None:
        """(causes, trees, rows, steps), NaN for a row in the bag; None if trees have no risks."""

    def describe(self, encoding: Encoding, causes: Sequence[str]) -> dict[str, Any]:
        """Its fields in the summary. `causes` are their names."""

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        """Raise ValueError if any size or index is wrong. The kernels check none."""


def block_rows(predictor: Predictor) -> int:
    """The rows to predict at once, so that their numbers stay in the processor's cache."""
    return max(min(BLOCK_CELLS // predictor.row_cells, predictor.block_rows), FEWEST_BLOCK_ROWS)


@translated
def read_in_blocks(
    predictor: Predictor,
    inputs: Inputs,
    read: Callable[[Hazards, slice], Array],
    width: int,
    workers: Workers,
) -> Array:
    """Predict any number of rows. `read` takes `width` numbers from each row's hazards."""
    rows = len(inputs.x)
    results = np.empty((rows, width), order="F")
    blocks = -(-rows // block_rows(predictor))
    if blocks > 1 and workers.jobs > 1:
        blocks += blocks % 2  # with an even number of equal blocks, threads finish together

    def fill(block: slice) -> None:
        results[block] = read(predictor.hazards(inputs.take(block)), block)

    workers.each(fill, slices(rows, -(-rows // blocks) if rows else 1), "Predicting")
    return results


def field_prefixes(causes: Sequence[str]) -> list[str]:
    """By cause, what its fields in a summary begin with. A lone competing cause needs no name."""
    if len(causes) <= 2:
        return ["", "competing_"][: len(causes)]
    return ["", *(f"competing_{name}_" for name in causes[1:])]
