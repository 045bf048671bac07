"""Notice where new data is unlike the training data, and say so."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.features.drift import feature_drift, stability_index
from survforest_cli.features.values import SURPRISES, Surprises, by_column, describe_surprises
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import EVENT
from survforest_cli.model.model import Model
from survforest_cli.predict.options import Checks
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid

MOST_TIME_RATIO = 5.0  # between typical event times; the nearest units, days and weeks, differ by 7
NOTABLE_SHARE = 0.1  # of a column, out of range; new data of the same kind has far fewer
FEWEST_NOTABLE = 10  # values; a few prove nothing


class Drift(NamedTuple):
    """Population stability indexes."""

    features: dict[str, float]
    risk: float


@dataclasses.dataclass
class RunCounts:
    """What a run of `predict` has met so far."""

    rows: int = 0
    skipped: int = 0  # empty rows
    inactive: int = 0  # rows that had ended, or not begun
    extrapolated: int = 0  # cells
    surprises: Surprises = dataclasses.field(default_factory=Surprises)
    groups: Any = 0  # (features + 1, groups): the rows in each group; the last is for the risk
    totals: Any = 0  # with --totals, the `Totals`

    def add(self, other: "RunCounts") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def drift(self, model: Model) -> Drift | None:
        """How far the rows are from the model's normal ones; None if that was not watched."""
        if not (model.normal and np.ndim(self.groups)):
            return None
        own = model.encoding.features
        outside = np.array([self.surprises["out_of_range", feature.name] for feature in own])
        features = feature_drift(model.normal, own, self.groups[:-1], outside)
        risk = stability_index(model.normal.risk, self.groups[-1])
        return Drift(features, round(float(risk), 4))

    def enforce(self, model: Model, checks: Checks) -> None:
        """Raise if the run fails --strict or --max-drift."""
        if not self.rows and (checks.strict or checks.max_drift is not None):
            raise InputError("The table has a header and no rows. Check how it was exported.")
        if checks.strict and self.surprises:
            findings = "; ".join(describe_surprises(self.surprises))
            raise InputError(f"--strict refuses this input: {findings}.")
        if checks.max_drift is not None:
            self._refuse_drift(model, checks.max_drift, _ignored(model, checks))

    def _refuse_drift(self, model: Model, most: float, ignored: set[str]) -> None:
        features, risk = self.drift(model) or ({}, 0)
        indexes = {quoted(name): features[name] for name in features if name not in ignored}
        indexes["the risk"] = risk
        if over := [name for name, index in indexes.items() if index > most]:
            worst = sorted(over, key=lambda name: indexes[name])[::-1][:10]
            found = ", ".join(f"{name} ({indexes[name]:.2f})" for name in worst)
            raise InputError(
                f"The rows have drifted from the training data by more than {most:g}: {found}.\n"
                "Check how they were exported. If the population has changed, fit again. "
                "If a column is meant to move, as a month does, name it in --drift-ignore."
            )

    def document(self, model: Model) -> dict[str, Any]:
        """As `--summary` saves it."""
        columns = {kind: by_column(self.surprises, kind) for kind in SURPRISES}
        totals = {kind: sum(counts.values()) for kind, counts in columns.items()}
        drift = self.drift(model)
        return {
            "rows": self.rows,
            "skipped_empty_rows": self.skipped,
            "inactive_rows": self.inactive,
            **totals,
            "extrapolated": self.extrapolated,
            "columns": columns,
            "drift": drift._asdict() if drift else None,
        }

    def announce(self, model: Model, conditional: bool) -> None:
        """A note, or a warning if an unattended job's owner should look."""
        scored = self.rows - self.inactive
        parts = [f"Scored {counted(scored, 'row')}", *describe_surprises(self.surprises)]
        for count, noun, what in (
            (self.skipped, "empty row", "skipped"),
            (self.inactive, "row", "left empty, as ended or not begun"),
            (self.extrapolated, "result", "extrapolated"),
        ):
            if count:
                parts.append(f"{counted(count, noun)} {what}")
        unanswered = conditional and by_column(self.surprises, "empty_results")
        notable = self.skipped or unanswered or by_column(self.surprises, "unseen_levels")
        message = f"{'; '.join(parts)}."
        if unanswered and not self.extrapolated:
            message += " For results past follow-up, add --extrapolate."
        (log.warning if notable else log.info)(message)
        _warn_of_lost_columns(model, scored, self.surprises)


def report_surprises(model: Model, table: Table, surprises: Surprises) -> None:
    """For the commands that read a whole table: a warning if it seems unlike the training data."""
    if findings := describe_surprises(surprises):
        most_outside = max(by_column(surprises, "out_of_range").values(), default=0)
        many_outside = most_outside >= max(FEWEST_NOTABLE, NOTABLE_SHARE * len(table))
        notable = many_outside or by_column(surprises, "unseen_levels")
        (log.warning if notable else log.info)(f"{table.header.source}: {'; '.join(findings)}.")
        _warn_of_lost_columns(model, len(table), surprises)


def _warn_of_lost_columns(model: Model, rows: int, surprises: Surprises) -> None:
    """Name the features that have lost over half of the values that they had in training."""
    lost = []
    for feature in model.encoding.features:
        filled = surprises["filled_values", feature.name]
        share_in_training = 1 - feature.missing / model.training.rows
        if filled >= FEWEST_NOTABLE and 1 - filled / rows < share_in_training / 2:
            lost.append(feature.name)
    if lost:
        log.warning(f"Far more values are missing than in training in {listing(lost)}.")


def check_time_scale(grid: TimeGrid, outcome: Outcome, source: str) -> None:
    """Warn if both the typical event time and the length of follow-up are far from training's."""
    usual = float(grid.edges[grid.steps_reaching([0.5])[0]])
    events = outcome.time[outcome.status == EVENT]
    if events.size and usual and (own := float(np.median(events))):
        ratios = np.array([own / usual, outcome.time.max() / grid.follow_up])
        if (ratios > MOST_TIME_RATIO).all() or (ratios < 1 / MOST_TIME_RATIO).all():
            log.warning(
                f"The median event time is {own:g} in {source}, and was {usual:g} in training. "
                "If the time scales differ, as days and years do, convert the times first."
            )


def limits_drift(model: Model, checks: Checks) -> bool:
    """Whether --max-drift applies. A model that cannot know is refused before any row is scored."""
    if checks.max_drift is not None and not model.normal:
        raise InputError("--max-drift needs a model fitted by 0.2.0 or later. Fit it again.")
    _ignored(model, checks)
    return checks.max_drift is not None


def _ignored(model: Model, checks: Checks) -> set[str]:
    """The features that --drift-ignore names, themselves or by what they are reported under."""
    features = model.encoding.features
    names = {*model.encoding.reported, *(own.name for own in features), *model.training.left_out}
    named = Header("The model", tuple(sorted(names))).find_all(
        checks.drift_ignore, "--drift-ignore"
    )
    return {own.name for own in features if own.name in named or own.reported in named}
