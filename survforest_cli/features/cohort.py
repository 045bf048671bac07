"""Rows with their features and outcome, and those rows as a method reads them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import log
from survforest_cli.features.encoding import Encoding
from survforest_cli.features.fingerprints import (
    Fingerprint,
    canonical_order,
    fingerprint,
    row_hashes,
)
from survforest_cli.features.level_columns import LevelScorer
from survforest_cli.features.values import Feature
from survforest_cli.kernels.runtime.random import mix
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import Residuals

ENCODING_BLOCK = 1 << 15  # rows in one task
NEW_SUBJECTS = np.empty(0, np.uint32)
MOST_FEATURES, MOST_LEVELS = 100, 12  # in a profile; no reader wants more


class Inputs(NamedTuple):
    """Rows to predict. Training rows have subject numbers, and are then predicted out of bag."""

    x: Array  # (rows, columns)
    subject: Array = NEW_SUBJECTS

    def take(self, rows: slice | Array) -> "Inputs":
        return Inputs(self.x[rows], self.subject[rows] if self.subject.size else self.subject)


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Features and outcome, in the file's order."""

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
        """By row, a hash of its content."""
        return row_hashes(self.values, self.outcome)

    @functools.cached_property
    def by_content(self) -> tuple[Array, Array]:
        """An order of the rows, and their subjects' numbers, that no reordering can change."""
        return canonical_order(self.hashes, self.outcome)

    def some_subjects(self, most_rows: int) -> Array:
        """About so many rows at most, in whole subjects and in order of content."""
        rows, subject = self.by_content
        # Subjects with many rows tend to have low numbers, so the numbers are scrambled first.
        return rows[mix(subject[rows].astype(np.uint64)) % np.uint64(rows.size) < most_rows]

    def codes(self, encoding: Encoding, workers: Workers) -> Array:
        """The (rows, columns) of int8 codes."""
        blocks = [self.values[:, rows] for rows in slices(len(self), ENCODING_BLOCK)]
        return np.concatenate(workers.each(encoding.codes, blocks))

    def fingerprint(self, encoding: Encoding, codes: Array) -> Fingerprint:
        """What a model keeps in order to recognise these rows."""
        subject = self.by_content[1]
        return fingerprint(self.hashes, subject, codes, encoding.bins.source, self.outcome)

    def hold_out_level_scores(
        self, encoding: Encoding, residuals: Residuals, values: Array, rows: Inputs
    ) -> None:
        """In the codes of training subjects' rows, use level scores that have not seen them."""
        LevelScorer(encoding, self.values, residuals).hold_out(self.by_content[1], values, *rows)

    def time_order(self, placed: Outcome) -> Array:
        """The rows by step. Events come before censoring, and other ties go by content."""
        when, order = 2 * placed.time + (placed.status == CENSORED), self.by_content[0]
        narrow = when.astype(np.min_scalar_type(when.max()))  # NumPy then sorts by radix
        return order[np.argsort(narrow[order], kind="stable")]


def sample_rows(count: int, most: int, rng: np.random.Generator) -> Array:
    """All the rows, or a random `most` of them, in order."""
    if count <= most:
        return np.arange(count)
    log.info(f"Using a random {most:,} of the {count:,} rows. --rows changes this.")
    return np.sort(rng.choice(count, most, replace=False))


def profile(features: Sequence[Feature], values: Array) -> list[list[float]]:
    """The first features in a few numbers each, unweighted, as in the first table of a paper.

    A number has its quartiles. A boolean counts no and yes, and a category its commonest levels.
    """
    found = []
    for feature, own in zip(features[:MOST_FEATURES], values, strict=False):
        present = own[~np.isnan(own)]
        if feature.kind == "number":
            found.append(np.quantile(present, [0.25, 0.5, 0.75]).tolist() if present.size else [])
        elif feature.kind == "boolean":
            found.append(np.bincount(present >= 0.5, minlength=2).tolist())
        else:
            counts = np.bincount(present.astype(int), minlength=len(feature.levels))
            found.append(counts[:MOST_LEVELS].tolist())
    return found
