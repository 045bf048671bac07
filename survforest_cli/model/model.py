"""A model: all that is saved, and all that prediction needs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import require
from survforest_cli.features.cohort import MOST_FEATURES, NEW_SUBJECTS, Inputs
from survforest_cli.features.drift import GROUPS, Normal
from survforest_cli.features.encoding import Encoding
from survforest_cli.features.fingerprints import Fingerprint
from survforest_cli.features.schema import Schema
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import Array, within
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.settings import Settings
from survforest_cli.model.uncertainty import Uncertainty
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
    table_rows: int | None = None  # if the table was so long that only some were read
    accuracy: Accuracy | None = None
    leans_on: dict[str, float] = dataclasses.field(default_factory=dict)  # shares, largest first
    selection: dict[str, float | None] | None = None  # Harrell's C by number of features
    profile: Sequence[list[float]] = ()  # by feature, as features/cohort.py gives it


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
    fitted: Fitted
    fingerprint: Fingerprint
    training: Training
    landmarking: Landmarking | None = None  # if so, its curves start at the moment of prediction
    on_spans: bool = False  # whether it learned from start-stop rows, each with its own values
    normal: Normal | None = None  # what drift is measured from
    uncertainty: Uncertainty | None = None  # for the ranges of totals
    recalibration: Recalibration | None = None  # if so, it made the last adjustment
    replicates: tuple[Fitted, ...] = ()  # pairs of refits, on parts of the subjects
    replicate_scales: tuple[float, ...] = ()  # by pair: from its squared gap to the whole sample's
    cause: int = 0  # whose risk is meant where none is named, from 0 for the event

    @property
    def encoding(self) -> Encoding:
        return self.fitted.encoding

    @property
    def grid(self) -> TimeGrid:
        return self.fitted.grid

    @property
    def roles(self) -> OutcomeRoles:
        """The outcome's options, as `fit` settled them."""
        return self.schema.roles

    @property
    def replicated_features(self) -> tuple[Feature, ...]:
        """Its own features, and any others that --select kept in a replicate."""
        fits = self.fitted, *self.replicates
        return (*{own.name: own for fitted in fits for own in fitted.encoding.features}.values(),)

    def inputs(
        self, values: Array, codes: Array | None = None, subject: Array = NEW_SUBJECTS
    ) -> Inputs:
        """Rows as the fitted model reads them, from their (features, rows) of values."""
        return self.fitted.inputs(values, codes, subject)

    def about(self, cause: str | None) -> Self:
        """The model as it is evaluated or explained for the cause that --cause names."""
        return replace(self, cause=self.schema.cause_number(cause) - 1) if cause else self

    def as_fitted(self) -> Self:
        """Without any recalibration."""
        if not self.recalibration:
            return self
        both = self.fitted, *self.replicates
        fitted, *replicates = (replace(own, adjustments=own.adjustments[:-1]) for own in both)
        return replace(self, fitted=fitted, replicates=tuple(replicates), recalibration=None)

    def check(self) -> None:
        """Raise ValueError, naming the part, if a model from a file does not fit together."""
        roles, plan, normal = self.roles, self.landmarking, self.normal
        features, causes = self.encoding.features, len(self.schema.causes)
        for fitted in (self.fitted, *self.replicates):
            fitted.check()
            require(fitted.grid.causes <= causes, "parts")
        scales = np.array(self.replicate_scales)
        require(len(self.replicates) == 2 * scales.size and within(scales, 0), "replicates")
        timed = roles.time and (roles.event or roles.no_censoring)
        require(timed or (roles.start and roles.end), "outcome")
        statuses = {*self.schema.events.statuses.values(), self.cause + 1}
        require(0 < causes <= limits.CAUSES and statuses <= set(range(causes + 1)), "causes")
        if plan:
            plan.check()
        if normal:
            require(normal.features.shape[1:] == (len(features), GROUPS), "drift")
            require(normal.long_waits.shape == (len(features),), "drift")
            require(normal.risk.shape[1:] == (GROUPS,) and normal.edges.size < GROUPS - 1, "drift")
        if self.uncertainty:
            self.uncertainty.check(len(features), self.grid)
        for known in (self.fingerprint, self.recalibration and self.recalibration.fingerprint):
            require(not known or len(known.sketch_sizes) == len(known.chances), "fingerprint")
        if self.recalibration:
            require(self.fitted.adjustments and self.fitted.adjustments[-1].slope, "recalibration")
        described = min(len(features), MOST_FEATURES)
        require(len(self.training.profile) in (0, described), "the features' profile")
