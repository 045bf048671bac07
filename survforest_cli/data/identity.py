"""Know rows by their content, whatever their order or file format."""

import dataclasses

import numpy as np

from survforest_cli.data.outcome import Outcome
from survforest_cli.kernels.chance import GOLDEN, mix
from survforest_cli.kernels.types import Array, Sample

SKETCH_SIZE = 1024
ROUGH_BITS = 13  # dropped from a float32 time, which leaves three digits


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    rows: str  # a digest of the rows
    subjects: str  # and of which has which subject number
    timeless: str  # and of their codes and events, with no times
    chance: float  # that a new subject's row looks like a training row anyway
    sketch: Array  # the smallest hashes of how the rows look

    def matches(self, hashes: Array) -> bool:
        return self.rows == digest(hashes)

    def share_seen(self, codes: Array, outcome: Outcome) -> float:
        """Roughly the share of these rows that were fingerprinted, beyond chance."""
        timeless, looks = _looks(codes, outcome)
        if digest(timeless) == self.timeless and np.unique(timeless).size > outcome.subjects / 2:
            return 1.0
        if self.sketch.size == SKETCH_SIZE:
            looks = looks[looks <= self.sketch[-1]]
        seen, by_chance = int(np.isin(looks, self.sketch).sum()), self.chance * looks.size
        if seen < 5 + by_chance + 4 * by_chance**0.5 or self.chance > 0.5:
            return 0.0
        return (seen - by_chance) / (looks.size - by_chance)


def row_hashes(values: Array, outcome: Outcome) -> Array:
    """Hashes of features and outcome, at the precision that every format keeps."""
    hashes = _hash_numbers(values)
    for column in (outcome.time, outcome.status, outcome.entry):
        if column is not None:
            hashes = mix(hashes + _hash_numbers(column[None]))
    return hashes


def _hash_numbers(matrix: Array) -> Array:
    hashes = np.empty(matrix.shape[1], np.uint64)
    size = max((1 << 17) // len(matrix), 16)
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


def _looks(codes: Array, outcome: Outcome) -> tuple[Array, Array]:
    """Hashes that survive rounding: without the time, and with its first digits."""
    timeless = mix(_combine(codes.view(np.uint64).T) + outcome.status)
    looks = mix(timeless + (_float32_bits(outcome.time) >> ROUGH_BITS))
    return timeless, (looks >> np.uint64(32)).astype(np.uint32)


def first_alike(sample: Sample) -> Array:
    """For each row, the first that has the same columns and outcome."""
    words = np.vstack([sample.x.view(np.uint64).T, sample.step, sample.entry, sample.status])
    _, first, kind = np.unique(_combine(mix(words)), return_index=True, return_inverse=True)
    return first[kind].astype(np.uint32)


def digest(hashes: Array) -> str:
    return f"{hashes.size}-{int(hashes.sum()):016x}"


def subjects_digest(hashes: Array, subject: Array) -> str:
    return digest(mix(hashes + subject))


def fingerprint(hashes: Array, subject: Array, codes: Array, outcome: Outcome) -> Fingerprint:
    timeless, looks = _looks(codes, outcome)
    pairs = np.sort(looks.astype(np.uint64) << np.uint64(32) | subject)
    pairs = pairs[np.r_[True, pairs[1:] != pairs[:-1]]]
    distinct, holders = np.unique(pairs >> np.uint64(32), return_counts=True)
    # As Good and Turing had it, a new row is as likely to be a repeat as an old one was.
    chance = round(float(holders[holders > 1].sum() / holders.sum()), 4)
    digests = digest(hashes), subjects_digest(hashes, subject), digest(timeless)
    return Fingerprint(*digests, chance, distinct[:SKETCH_SIZE].astype(np.uint32))


def canonical_order(hashes: Array, outcome: Outcome) -> tuple[Array, Array]:
    """An order of the rows that depends only on their content, and subjects numbered by it."""
    by_subject = np.zeros(outcome.subject.max() + 1, np.uint64)
    np.add.at(by_subject, outcome.subject, hashes)
    key = mix(hashes + mix(by_subject[outcome.subject]))
    order = np.lexsort((outcome.weight, key)) if np.ptp(outcome.weight) else np.argsort(key)
    first_row = np.full(by_subject.size, order.size)
    np.minimum.at(first_row, outcome.subject[order], np.arange(order.size))
    return order, first_row[outcome.subject].astype(np.uint32)
