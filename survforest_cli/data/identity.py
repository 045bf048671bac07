"""Know rows by their content, whatever their order or file format."""

import dataclasses

import numpy as np

from survforest_cli.data.outcome import Outcome
from survforest_cli.data.timeline import Placed
from survforest_cli.kernels.chance import GOLDEN, mix
from survforest_cli.kernels.types import CENSORED, Array

SKETCH_SIZE = 1024


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    digest: str
    subjects: str  # a digest of which row has which subject number
    sketch: Array  # the smallest row hashes; empty if chance alone often makes two rows equal

    def matches(self, hashes: Array) -> bool:
        return self.digest == _digest(hashes)

    def share_seen(self, hashes: Array) -> float:
        """An estimate of the share of these rows that were among the fingerprinted."""
        if self.sketch.size == 0:
            return 0.0
        short = _shortened(hashes)
        comparable = short if self.sketch.size < SKETCH_SIZE else short[short <= self.sketch[-1]]
        seen = int(np.isin(comparable, self.sketch).sum())
        return seen / comparable.size if seen >= 5 else 0.0


def row_hashes(values: Array, outcome: Outcome) -> Array:
    """Hashes of features and outcome, at the precision that every format keeps."""
    hashes = _hash_rows(values)
    for column in (outcome.time, outcome.status, outcome.entry):
        if column is not None:
            hashes = mix(hashes + _hash_rows(column[None]))
    return hashes


def _hash_rows(matrix: Array) -> Array:
    hashes = np.empty(matrix.shape[1], np.uint64)
    factors = mix(np.arange(1, len(matrix) + 1, dtype=np.uint64) * GOLDEN) | np.uint64(1)
    size = max((1 << 17) // len(matrix), 16)
    for start in range(0, hashes.size, size):
        with np.errstate(over="ignore"):
            rounded = matrix[:, start : start + size].astype(np.float32) + np.float32(0)
        rounded[np.isnan(rounded)] = np.inf  # NaN has many bit patterns
        bits = rounded.view(np.uint32).astype(np.uint64)
        bits ^= bits >> np.uint64(19)
        hashes[start : start + size] = mix(np.einsum("f,fr->r", factors, bits))
    return hashes


def _digest(hashes: Array) -> str:
    return f"{hashes.size}-{int(hashes.sum()):016x}"


def _shortened(hashes: Array) -> Array:
    return (hashes >> np.uint64(32)).astype(np.uint32)


def subjects_digest(hashes: Array, subject: Array) -> str:
    return _digest(mix(hashes + subject))


def fingerprint(hashes: Array, subject: Array) -> Fingerprint:
    ordered = np.sort(hashes)
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    telling = distinct.size >= max(0.99 * hashes.size, 100)
    sketch = _shortened(distinct[: SKETCH_SIZE * telling])
    return Fingerprint(_digest(hashes), subjects_digest(hashes, subject), sketch)


def canonical_order(hashes: Array, outcome: Outcome, placed: Placed) -> tuple[Array, Array]:
    """The rows in time order, and each row's subject, numbered by that order."""
    own = mix(hashes + _hash_rows((outcome.weight / outcome.weight.max())[None]))
    by_subject = np.zeros(outcome.subject.max() + 1, np.uint64)
    np.add.at(by_subject, outcome.subject, own)
    when = (2 * placed.step + (placed.status == CENSORED)).astype(np.uint64)
    tiebreak = mix(own + by_subject[outcome.subject]) >> np.uint64(17)
    order = np.argsort(when << np.uint64(47) | tiebreak)
    first_row = np.full(by_subject.size, order.size)
    np.minimum.at(first_row, outcome.subject[order], np.arange(order.size))
    return order, first_row[outcome.subject].astype(np.uint32)
