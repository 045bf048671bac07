"""Features and outcome together, and their arrangement for the kernels."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.data.encoding import SCORE, Encoding
from survforest_cli.data.identity import canonical_order, row_hashes
from survforest_cli.data.level_scores import held_out_scores, null_residuals
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.timeline import Placed, Timeline
from survforest_cli.kernels.types import Array, Sample
from survforest_cli.parallel import Workers, slices

ENCODING_BLOCK = 1 << 15


@dataclasses.dataclass(frozen=True)
class Cohort:
    values: Array  # (features, rows)
    outcome: Outcome

    def __len__(self) -> int:
        return len(self.outcome)

    def take(self, rows: Any) -> "Cohort":
        return Cohort(self.values[:, rows], self.outcome.take(rows))

    @functools.cached_property
    def hashes(self) -> Array:
        return row_hashes(self.values, self.outcome)


class Arranged(NamedTuple):
    """Training rows as the trees see them, still in the file's order."""

    codes: Array
    subject: Array
    order: Array


def effective_weights(weight: Array) -> Array:
    """Scaled to add up to Kish's effective sample size, so that tests keep their size."""
    relative = weight / weight.max()
    return relative * (relative.sum() / np.square(relative).sum())


def encode_all(encoding: Encoding, values: Array, workers: Workers) -> Array:
    def encode(_: None, rows: slice) -> Array:
        return encoding.codes(values[:, rows])

    return np.concatenate(
        workers.local().map(encode, None, slices(values.shape[1], ENCODING_BLOCK))
    )


def arrange(
    cohort: Cohort, encoding: Encoding, timeline: Timeline, placed: Placed, workers: Workers
) -> Arranged:
    order, subject = canonical_order(cohort.hashes, cohort.outcome, placed)
    codes = encode_all(encoding, cohort.values, workers)
    for column in np.flatnonzero(encoding.kind == SCORE):
        residuals = null_residuals(timeline, placed, effective_weights(cohort.outcome.weight))
        source = encoding.steps.source[column]
        level, levels = cohort.values[source].astype(int), len(encoding.features[source].levels)
        cause = int(encoding.detail[column])
        codes[:, column] = held_out_scores(level, levels, residuals[cause], subject)
    return Arranged(codes, subject, order)


def new_sample(
    outcome: Outcome, arranged: Arranged, columns: int, timeline: Timeline, placed: Placed
) -> Sample:
    order = arranged.order
    return Sample(
        x=arranged.codes.take(order, axis=0),
        step=placed.step[order].astype(np.uint16),
        entry=placed.entry[order].astype(np.uint16),
        status=placed.status[order].astype(np.uint8),
        weight=effective_weights(outcome.weight)[order].astype(np.float32),
        subject=arranged.subject[order],
        columns=columns,
        steps=len(timeline),
        causes=1 + bool(timeline.rivals.any()),
        delayed=bool(placed.entry.any()),
    )
