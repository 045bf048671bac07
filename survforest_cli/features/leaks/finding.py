"""What the tests for leaks report, and the standards of evidence that they share."""

from typing import NamedTuple

ENOUGH_TO_JUDGE = 20  # with fewer rows, an honest feature can look like anything
EVIDENCE = 14.0  # -log of the chance of a coincidence: about one table in a million
SLIPS = 0.02  # the share of rows that may break a pattern, as mistakes in typing do


class Finding(NamedTuple):
    """Why a feature is suspected of giving the outcome away."""

    feature: int  # its position
    evidence: str  # a phrase for the warning
    certain: bool = True  # if not, an honest feature could look the same, and only the user knows
