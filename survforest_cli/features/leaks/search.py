"""Find the columns that give the outcome away, by their values.

A leak was recorded at or after the end of follow-up, so it will not exist when a prediction is
needed. It makes a model look far better than it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.features.leaks.event import Finding, event_leaks
from survforest_cli.features.leaks.time import time_copies, time_leaks
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import Array
from survforest_cli.survival.outcome import Outcome

ENOUGH_TO_JUDGE = 20  # with fewer rows, an honest feature can look like anything


class Leak(NamedTuple):
    """Why a feature is suspected of giving the outcome away."""

    evidence: str  # a phrase for the warning
    certain: bool  # if not, an honest feature could look the same, and only the user knows


def find_leaks(features: Sequence[Feature], values: Array, outcome: Outcome) -> dict[str, Leak]:
    """The suspect features by name, from their (features, rows) of values on entry."""
    if not _can_judge(features, outcome):
        return {}
    found = [*event_leaks(features, values, outcome), *time_leaks(features, values, outcome)]
    return _by_name(features, found)


def find_copies(
    features: Sequence[Feature], values: Array, outcome: Outcome, spans: bool
) -> dict[str, Leak]:
    """The same from their last values, which rightly foretell much. So only outright copies count.

    A count of visits rightly grows with the time, but a span must not know when it will end.
    """
    if not _can_judge(features, outcome):
        return {}
    found = [leak for leak in event_leaks(features, values, outcome, at_end=True) if leak[2]]
    return _by_name(features, [*found, *(time_copies(features, values, outcome) if spans else ())])


def _can_judge(features: Sequence[Feature], outcome: Outcome) -> bool:
    """A lone feature that tells the outcome is surely meant, as in a demonstration."""
    return len(outcome) >= ENOUGH_TO_JUDGE and len(features) > 1


def _by_name(features: Sequence[Feature], found: list[Finding]) -> dict[str, Leak]:
    leaks: dict[str, Leak] = {}
    for at, evidence, certain in sorted(found, key=lambda leak: (not leak[2], leak[0])):
        leaks.setdefault(features[at].name, Leak(evidence, certain))
    return leaks


def is_row_number(values: Array, time: Array, named_like_one: bool) -> bool:
    """Whether whole numbers only count or label the rows. In a sorted file they tell the time."""
    span = np.ptp(values)
    if values.size < ENOUGH_TO_JUDGE or span < values.size - 1 or (values % 1).any():
        return False
    steps = np.diff(time[np.argsort(values)])
    follows_time = bool((steps >= 0).all() or (steps <= 0).all())
    suspect = span == values.size - 1 or follows_time or named_like_one
    return bool(suspect) and np.unique(values).size == values.size
