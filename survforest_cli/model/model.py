"""A fitted model: all that is saved, and all that prediction needs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from survforest_cli.data.encoding import Encoding
from survforest_cli.data.identity import Fingerprint
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Trees
from survforest_cli.model.cox import Cox
from survforest_cli.model.curves import Calibration
from survforest_cli.model.settings import Settings


@dataclasses.dataclass(frozen=True)
class Training:
    """What is remembered of the training data."""

    rows: int
    subjects: int
    events: int
    competing_events: int
    fingerprint: Fingerprint
    tuned: Sequence[str] | None = None  # the settings that tuning changed, if it ran
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    accuracy: dict[str, Any] | None = None
    effective_size: float | None = None  # Kish's, if there were weights
    columns: int | None = None  # of the table, apart from the outcome's
    copies_grouped: bool = False  # whether rows that are copies were made one subject


@dataclasses.dataclass(frozen=True)
class Model:
    asked: Settings
    settings: Settings  # with every choice made
    roles: OutcomeRoles
    encoding: Encoding
    timeline: Timeline
    fitted: Trees | Cox
    training: Training
    calibration: Calibration = Calibration()  # noqa: RUF009
    na: tuple[str, ...] = ()  # the user's words for a missing value, which hold for new data too

    @property
    def discrete(self) -> bool:
        return self.settings.method == "discrete"

    @property
    def competing(self) -> bool:
        return bool(self.timeline.rivals.any())
