"""A model: all that is saved, and all that prediction needs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from survforest_cli.features.cohort import NEW_SUBJECTS, Inputs
from survforest_cli.features.drift import Normal
from survforest_cli.features.encoding import Encoding
from survforest_cli.features.fingerprints import Fingerprint
from survforest_cli.features.schema import Schema
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import Fitted
from survforest_cli.methods.settings import Settings
from survforest_cli.survival.landmarks import Landmarking
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.time_grid import TimeGrid

NOT_SELECTED = "not selected"  # why --select leaves a column out


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """Out-of-bag accuracy, measured once by `fit`. None stands for a figure with no meaning."""

    rows: int
    harrell_c: float | None
    horizons: list[dict[str, float | None]]  # each has its time, and some metrics by name


@dataclasses.dataclass(frozen=True)
class Training:
    """What is remembered of the training data, and of how the model was fitted to it."""

    rows: int
    subjects: int
    events: int
    competing_events: int
    effective_size: float | None  # Kish's, if there were weights
    table_columns: int | None  # of the table, apart from the outcome's
    left_out: dict[str, str]  # the reason for each column that is not a feature
    copies_grouped: bool  # whether rows that are copies were made one subject
    settings: dict[str, Any]  # the value that each of the method's options ended up with
    tuned: list[str] | None  # the options that tuning changed, if it ran
    why_none_held_out: str | None  # if training rows have no honest predictions
    remarks: list[str]  # plain lines about what happened while fitting
    accuracy: Accuracy | None = None
    selection: dict[str, float | None] | None = None  # Harrell's C by number of features
    profile: Sequence[list[float]] = ()  # by feature, as features/profile.py gives it


@dataclasses.dataclass(frozen=True)
class Recalibration:
    """What is remembered of the rows that `recalibrate` fitted the model to."""

    rows: int
    events: int
    as_of: str | None  # their last day, if they had dates
    fingerprint: Fingerprint


@dataclasses.dataclass(frozen=True)
class Model:
    """How to read a table, and what was learned from one."""

    schema: Schema
    asked: Settings  # kept so that cross-validation can fit again in the same way
    encoding: Encoding
    grid: TimeGrid
    fitted: Fitted
    fingerprint: Fingerprint
    training: Training
    landmarking: Landmarking | None = None  # if so, its curves start at the moment of prediction
    normal: Normal | None = None  # what drift is measured from
    recalibration: Recalibration | None = None

    @property
    def roles(self) -> OutcomeRoles:
        """The outcome's options, as `fit` settled them."""
        return self.schema.roles

    def inputs(
        self, values: Array, codes: Array | None = None, subject: Array = NEW_SUBJECTS
    ) -> Inputs:
        """Rows as the fitted model reads them, from their (features, rows) of values."""
        codes = self.encoding.codes(values) if codes is None else codes
        return Inputs(self.fitted.prepare(self.encoding, values, codes), subject)
