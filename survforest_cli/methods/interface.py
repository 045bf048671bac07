"""All that the rest of the program knows about methods.

A `Method` turns `TrainingData` into a `Fitted` model. That makes a `Predictor`, which gives the
curves of encoded rows. A `Fitted` model may wrap others, as a recalibrated one does.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from survforest_cli.features.cohort import Cohort, Inputs
from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.methods.curves import BLOCK_CELLS, FEWEST_BLOCK_ROWS, CurvesAt
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

SKETCHES = 4  # as many as a booster has folds


class TrainingData(NamedTuple):
    """What a method learns from."""

    sample: Sample  # the encoded rows, in time order
    grid: TimeGrid
    encoding: Encoding
    cohort: Cohort  # the same rows before encoding, in the file's order
    order: Array  # for each row of the sample, its place in the file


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
    """A fitted model made ready for some steps of the time grid."""

    block_rows: int  # the most rows that are worth predicting at once
    row_cells: int  # the numbers that it holds for each row

    def curves(self, inputs: Inputs) -> CurvesAt:
        """The rows' curves, each (rows, steps); out of bag if the inputs have subjects."""

    def altered(
        self, inputs: Inputs, other: Array, encoding: Encoding
    ) -> tuple[CurvesAt, CurvesAt]:
        """The curves, and those (rows, features, steps) with one feature taken from `other`."""


class Stored(NamedTuple):
    """A fitted model as the model file holds it. The names in it belong to the file's format."""

    fields: dict[str, Any]  # which JSON can hold
    arrays: dict[str, Array]
    parts: Sequence["Fitted"] = ()  # the models that it wraps


class Description(NamedTuple):
    """What a fitted model adds to the summary."""

    fields: dict[str, Any]  # for JSON and CSV
    lines: Sequence[str] = ()  # for the terminal
    tables: Sequence[tuple[str, str, dict[str, float]]] = ()  # two headings, and the rows


class Fitted(Protocol):
    """What a method has learned. `kind` is its name in the model file, and in `table.KINDS`."""

    kind: ClassVar[str]
    array_types: ClassVar[dict[str, str]]  # the NumPy type of each stored array, in memory

    def prepare(self, encoding: Encoding, values: Array, codes: Array) -> Array:
        """The (rows, columns) that its predictor reads, from the rows' values or their codes."""

    def sources(self, encoding: Encoding) -> Array:
        """For each of those columns, short of any padding, the feature that it is made from."""

    def predictor(self, grid: TimeGrid, steps: Array, workers: Workers) -> Predictor:
        """`steps` are distinct and ascending. Curves can be read at those steps only."""

    def risks_by_tree(self, grid: TimeGrid, steps: Array, inputs: Inputs) -> Array | None:
        """(trees, rows, steps), with NaN for a row in the bag; None if it is no mean of trees."""

    def sketch(self, number: int) -> "Fitted":
        """One of SKETCHES quick, noisy forms of the model, which average to about the whole."""

    def describe(self, encoding: Encoding) -> Description:
        """Its part of the summary."""

    def stored(self) -> Stored:
        """All that `restored` needs."""

    @classmethod
    def restored(cls, stored: Stored) -> Self:
        """The model again, not yet checked."""

    def check(self, encoding: Encoding, grid: TimeGrid) -> None:
        """Raise ValueError if any size or index is wrong. The kernels check none."""


def block_rows(predictor: Predictor) -> int:
    """The rows to predict at once, so that their numbers stay in the processor's cache."""
    return max(min(BLOCK_CELLS // predictor.row_cells, predictor.block_rows), FEWEST_BLOCK_ROWS)


def read_in_blocks(
    predictor: Predictor,
    inputs: Inputs,
    read: Callable[[CurvesAt, slice], Array],
    width: int,
    workers: Workers,
) -> Array:
    """Predict any number of rows. `read` takes `width` numbers from each of a block's curves."""
    rows = len(inputs.x)
    results = np.empty((rows, width), order="F")
    blocks = -(-rows // block_rows(predictor))
    if blocks > 1 and workers.jobs > 1:
        blocks += blocks % 2  # with an even number of equal blocks, threads finish together

    def fill(block: slice) -> None:
        results[block] = read(predictor.curves(inputs.take(block)), block)

    workers.each(fill, slices(rows, -(-rows // blocks) if rows else 1), "Predicting")
    return results
