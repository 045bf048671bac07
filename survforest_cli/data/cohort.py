"""Features and outcome together, and their arrangement for the kernels."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.data.encoding import SCORE, Encoding
from survforest_cli.data.identity import Fingerprint, canonical_order, fingerprint, row_hashes
from survforest_cli.data.level_scores import held_out_scores
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.residuals import Residuals
from survforest_cli.data.timeline import Placed, Timeline
from survforest_cli.kernels.types import CENSORED, Array, Sample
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

    def with_copies_grouped(self) -> "Cohort":
        """Rows that are alike in everything become one subject, so that a tree has all or none."""
        subject = np.unique(self.hashes, return_inverse=True)[1]
        return Cohort(self.values, dataclasses.replace(self.outcome, subject=subject))

    @functools.cached_property
    def hashes(self) -> Array:
        return row_hashes(self.values, self.outcome)


class Arranged(NamedTuple):
    """Training rows as the trees see them, still in the file's order."""

    codes: Array
    subject: Array
    order: Array  # by content
    fingerprint: Fingerprint


def encode_all(encoding: Encoding, values: Array, workers: Workers) -> Array:
    def encode(rows: slice) -> Array:
        return encoding.codes(values[:, rows])

    return np.concatenate(workers.each(encode, slices(values.shape[1], ENCODING_BLOCK)))


def arrange(cohort: Cohort, codes: Array, encoding: Encoding, residuals: Residuals) -> Arranged:
    """The codes of level scores are replaced by held-out ones."""
    order, subject = canonical_order(cohort.hashes, cohort.outcome)
    known_by = fingerprint(cohort.hashes, subject, codes, encoding.steps.source, cohort.outcome)
    for column in np.flatnonzero(encoding.kind == SCORE):
        source, cause = encoding.steps.source[column], int(encoding.detail[column])
        levels = len(encoding.features[source].levels)
        codes[:, column] = held_out_scores(cohort.values[source], levels, residuals, cause, subject)
    return Arranged(codes, subject, order, known_by)


def time_order(arranged: Arranged, placed: Placed) -> Array:
    """Events come before censoring, and other ties are in order of content."""
    when = 2 * placed.step + (placed.status == CENSORED)
    narrow = when.astype(np.min_scalar_type(when.max()))  # NumPy then sorts by radix
    return arranged.order[np.argsort(narrow[arranged.order], kind="stable")]


def new_sample(
    arranged: Arranged, placed: Placed, weight: Array, columns: int, timeline: Timeline
) -> Sample:
    order = time_order(arranged, placed)
    return Sample(
        x=arranged.codes.take(order, axis=0),
        step=placed.step[order].astype(np.uint16),
        entry=placed.entry[order].astype(np.uint16),
        status=placed.status[order].astype(np.uint8),
        weight=weight[order].astype(np.float32),
        subject=arranged.subject[order],
        columns=columns,
        steps=len(timeline),
        causes=1 + bool(timeline.rivals.any()),
        delayed=bool(placed.entry.any()),
    )
