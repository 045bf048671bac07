"""Hash rows by their content, to recognise training data in any order or file format."""

import dataclasses

import numpy as np

from survforest_cli.kernels.runtime.random import GOLDEN, mix
from survforest_cli.kernels.types import Array, Sample, UInt32
from survforest_cli.survival.outcome import Outcome

SKETCH_SIZE = 1024  # hashes kept for each view; the smallest are a random sample of the rows
CELLS_AT_ONCE, FEWEST_ROWS = 1 << 17, 16  # that are hashed together, and stay in cache
ROUGH_BITS = 13  # dropped from a float32 time, which leaves three digits
# A view of a row leaves a part of it out, so that some view survives a change to any one column.
VIEWS = ("whole", "no time", "no event", "even features", "odd features")
# A partial view matches by chance more often, so it must be rarer and match more to count.
MOST_CHANCE, MOST_PARTIAL_CHANCE, LEAST_PARTIAL_SHARE = 0.5, 0.2, 0.5
FEWEST_OUTCOMES = 20  # distinct ones; with fewer, another table could have the same by chance


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """What lets a model recognise its training rows without holding them."""

    rows: str  # a digest of the rows' features and outcomes
    subjects: str  # a digest of those with their subject numbers
    timeless: str  # a digest of the rows' codes and statuses, without times
    outcomes: str  # a digest of their times and statuses alone
    chances: tuple[float, ...]  # by view: the chance that a new subject matches a training row
    sketch: UInt32  # for each view in turn, the training rows' smallest hashes: a MinHash sketch
    sketch_sizes: tuple[int, ...]  # by view

    def matches(self, hashes: Array) -> bool:
        """Whether these `row_hashes` are exactly those of the training rows, in any order."""
        return self.rows == digest(hashes)

    def share_seen(self, codes: Array, source: Array, outcome: Outcome) -> float:
        """Estimate the share of these rows that were training rows, beyond chance matches.

        `codes` is (rows, padded columns), and `source` is each column's feature.
        """
        timeless, outcomes, views = _views(codes, source, outcome)
        if digest(timeless) == self.timeless and np.unique(timeless).size > outcome.subjects / 2:
            return 1.0
        if digest(outcomes) == self.outcomes and np.unique(outcomes).size >= FEWEST_OUTCOMES:
            return 1.0
        shares = [self._share_in_view(at, hashes) for at, hashes in enumerate(views)]
        if not source.any():  # every new value of a lone feature falls in some training row's bin
            shares[VIEWS.index("no time")] = 0.0
        return max([shares[0], *(share for share in shares[1:] if share > LEAST_PARTIAL_SHARE)])

    def _share_in_view(self, view: int, hashes: Array) -> float:
        most = MOST_PARTIAL_CHANCE if view else MOST_CHANCE
        if view >= len(self.chances) or self.chances[view] > most:
            return 0.0
        sketch = np.split(self.sketch, np.cumsum(self.sketch_sizes))[view]
        if sketch.size == SKETCH_SIZE:
            hashes = hashes[hashes <= sketch[-1]]
        seen, by_chance = int(np.isin(hashes, sketch).sum()), self.chances[view] * hashes.size
        # Matches must beat chance by four Poisson standard deviations, and five rows more.
        if seen < 5 + by_chance + 4 * by_chance**0.5:
            return 0.0
        return (seen - by_chance) / (hashes.size - by_chance)


def row_hashes(values: Array, outcome: Outcome) -> Array:
    """By row: a hash of its features and outcome, as float32, which every format keeps."""
    hashes = hash_numbers(values)
    for column in (outcome.time, outcome.status, outcome.entry):
        if column is not None:
            hashes = mix(hashes + hash_numbers(column[None]))
    return hashes


def hash_numbers(matrix: Array) -> Array:
    """One uint64 hash for each row of values (features, rows), rounded to float32."""
    hashes = np.empty(matrix.shape[1], np.uint64)
    size = max(CELLS_AT_ONCE // len(matrix), FEWEST_ROWS)
    for start in range(0, hashes.size, size):
        bits = _float32_bits(matrix[:, start : start + size]).astype(np.uint64)
        hashes[start : start + size] = _combine(bits)
    return hashes


def _float32_bits(numbers: Array) -> Array:
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)
    rounded[np.isnan(rounded)] = np.inf  # NaN has many bit patterns
    return rounded.view(np.uint32)


def _combine(words: Array) -> Array:
    """One hash for each column of a uint64 matrix."""
    factors = mix(np.arange(1, len(words) + 1, dtype=np.uint64) * GOLDEN) | np.uint64(1)
    return mix(np.einsum("f,fr->r", factors, words ^ (words >> np.uint64(19))))


def _views(codes: Array, source: Array, outcome: Outcome) -> tuple[Array, Array, list[Array]]:
    """By row: a hash without the time, one of the outcome, and a short one for each view.

    They are made from the codes and the time's first digits, so they survive rounding.
    `source` is each column's feature.
    """
    words, odd = codes.view(np.uint64).T, np.zeros(codes.shape[1], np.uint8)
    odd[: source.size] = 255 * (source % 2)
    odd_bytes = odd.view(np.uint64)[:, None]
    features, time = _combine(words), _float32_bits(outcome.time) >> ROUGH_BITS
    timeless, outcomes = mix(features + outcome.status), mix(mix(time * GOLDEN) + outcome.status)
    halves = (_combine(words & mask) + outcomes for mask in (~odd_bytes, odd_bytes))
    views = (timeless + time, timeless, features + time * GOLDEN, *halves)
    return timeless, outcomes, [(mix(view) >> np.uint64(32)).astype(np.uint32) for view in views]


def first_alike(sample: Sample) -> Array:
    """For each row, the first that has the same columns and outcome."""
    words = np.vstack([sample.x.view(np.uint64).T, sample.step, sample.entry, sample.status])
    _, first, kind = np.unique(_combine(mix(words)), return_index=True, return_inverse=True)
    return first[kind].astype(np.uint32)


def digest(hashes: Array) -> str:
    """The count and sum of the hashes, which do not depend on their order."""
    return f"{hashes.size}-{int(hashes.sum()):016x}"


def subjects_digest(hashes: Array, subject: Array) -> str:
    """A digest that also changes if any row gets another subject number."""
    return digest(mix(hashes + subject))


def fingerprint(
    hashes: Array, subject: Array, codes: Array, source: Array, outcome: Outcome
) -> Fingerprint:
    """Summarise the training rows. `hashes` are their `row_hashes`; see also `share_seen`."""
    timeless, outcomes, views = _views(codes, source, outcome)
    chances, sketches = zip(*(_sketch(view, subject) for view in views), strict=True)
    digests = digest(hashes), subjects_digest(hashes, subject), digest(timeless), digest(outcomes)
    return Fingerprint(*digests, chances, np.concatenate(sketches), tuple(map(len, sketches)))


def _sketch(hashes: Array, subject: Array) -> tuple[float, Array]:
    """The chance that a new subject's hash is among these, and the smallest of them."""
    pairs = np.sort(hashes.astype(np.uint64) << np.uint64(32) | subject)
    hashes = pairs[np.r_[True, pairs[1:] != pairs[:-1]]] >> np.uint64(32)
    new = np.r_[True, hashes[1:] != hashes[:-1], True]
    # The Good-Turing estimate: a new row is as likely to be a repeat as an old one was.
    chance = round(1 - float((new[:-1] & new[1:]).mean()), 4)
    return chance, hashes[new[:-1]][:SKETCH_SIZE].astype(np.uint32)


def canonical_order(hashes: Array, outcome: Outcome) -> tuple[Array, Array]:
    """An order of the rows that depends only on their content, and subjects numbered by it."""
    by_subject = np.zeros(outcome.subject.max() + 1, np.uint64)
    np.add.at(by_subject, outcome.subject, hashes)
    key = mix(hashes + mix(by_subject[outcome.subject]))
    order = np.lexsort((outcome.weight, key)) if np.ptp(outcome.weight) else np.argsort(key)
    first_row = np.full(by_subject.size, order.size)
    np.minimum.at(first_row, outcome.subject[order], np.arange(order.size))
    return order, first_row[outcome.subject].astype(np.uint32)
