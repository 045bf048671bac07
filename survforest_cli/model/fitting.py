"""Fit a model of any method to a cohort."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.data.cohort import Arranged, Cohort, arrange, encode_all, new_sample, time_order
from survforest_cli.data.encoding import fit_encoding
from survforest_cli.data.features import Feature
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.residuals import null_residuals
from survforest_cli.data.timeline import (
    Placed,
    Timeline,
    continuous_grid,
    new_timeline,
    period_grid,
)
from survforest_cli.errors import InputError, log
from survforest_cli.kernels.types import EVENT, Sample, Trees
from survforest_cli.model.checkup import new_checkup
from survforest_cli.model.cox import Cox, fit_cox
from survforest_cli.model.defaults import Size, with_defaults
from survforest_cli.model.forest import Seedbed, grow_forest, new_seedbed
from survforest_cli.model.model import Model, Training
from survforest_cli.model.recalibration import can_recalibrate, recalibrate
from survforest_cli.model.settings import Settings
from survforest_cli.model.tuning import Trial, tune
from survforest_cli.parallel import Workers

TIME_POINTS = 1000
POOLED_TIME_POINTS = 250  # pooled counts are summed at every point, whatever the horizons


class Fit(NamedTuple):
    model: Model
    arranged: Arranged


def fit(
    cohort: Cohort,
    features: Sequence[Feature],
    roles: OutcomeRoles,
    asked: Settings,
    workers: Workers,
) -> Fit:
    outcome = cohort.outcome
    (timeline, placed), _ = workers.together(
        lambda: _timeline(outcome, asked), lambda: cohort.hashes
    )
    residuals = null_residuals(timeline, placed, outcome.weight)
    encoding = fit_encoding(features, cohort.values, residuals, workers)
    arranged = arrange(cohort, encode_all(encoding, cohort.values, workers), encoding, residuals)
    # The discrete forest tests nothing, and counts its node sizes in weighted person-periods.
    weight = residuals.weight / (residuals.weight.mean() if asked.method == "discrete" else 1)
    sample = new_sample(arranged, placed, weight, encoding.columns, timeline)
    settings = with_defaults(asked, _size(outcome, sample))
    _, events, rivals = np.bincount(outcome.status, minlength=3).tolist()
    training = Training(len(outcome), outcome.subjects, events, rivals, arranged.fingerprint)

    def model_of(fitted: Trees | Cox, settings: Settings, training: Training) -> Model:
        return Model(asked, settings, roles, encoding, timeline, fitted, training)

    if asked.method == "cox":
        design = encoding.linear(cohort.values, arranged.codes)[time_order(arranged, placed)]
        cox = fit_cox(sample, design, timeline, settings.alpha or 0, asked.seed, workers)
        return Fit(model_of(cox, settings, training), arranged)
    seedbed = new_seedbed(sample, encoding, asked.method)
    if not _is_tuned(asked):
        return Fit(model_of(_grow(seedbed, settings, workers), settings, training), arranged)
    tuned, recalibrates = None, can_recalibrate(settings, sample)
    if not outcome.start_stop:  # such a subject has no single curve to score
        trial = Trial(seedbed, timeline, new_checkup(sample, timeline), recalibrates)
        tuned = tune(trial, asked, settings, workers)
    if tuned:
        changed = [name for name, value in vars(tuned).items() if value != getattr(settings, name)]
        settings, training = tuned, dataclasses.replace(training, tuned=changed)
    trees = _grow(seedbed, settings, workers)
    model = model_of(trees, settings, training)
    if recalibrates and trees.left.any():
        model = recalibrate(model, sample, workers)
    return Fit(model, arranged)


def _grow(seedbed: Seedbed, settings: Settings, workers: Workers) -> Trees:
    trees = grow_forest(seedbed, settings, workers)
    if not trees.left.any() and settings.max_depth:
        log.warning(
            "No tree made a split, so every row gets the same prediction. "
            "Add rows, or lower --min-leaf, --min-split or the other limits on splitting."
        )
    return trees


def _is_tuned(asked: Settings) -> bool:
    """Giving the discrete forest a node size asks for the paper's method as it stands."""
    left_open = asked.method == "oblique" or (asked.method == "discrete" and not asked.min_split)
    return asked.tune and left_open


def _timeline(outcome: Outcome, asked: Settings) -> tuple[Timeline, Placed]:
    if not outcome.weight[outcome.status == EVENT].any():
        raise InputError(f"There are no events among the {len(outcome):,} rows, so nothing to fit.")
    scaled = dataclasses.replace(outcome, weight=outcome.weight / outcome.weight.mean())
    if asked.method == "discrete":
        edges = period_grid(scaled, asked.intervals)
        return new_timeline(scaled, edges, periods=True, binned=bool(asked.intervals))
    most = asked.time_points or TIME_POINTS
    pools = asked.method == "cif" or (
        asked.method != "cox" and (outcome.entry is not None or _is_outcome_sampled(outcome))
    )
    thinned = POOLED_TIME_POINTS if pools and not asked.time_points else most
    return new_timeline(scaled, continuous_grid(scaled, most, thinned), False, False)


def _size(outcome: Outcome, sample: Sample) -> Size:
    periods = int(sample.step.sum()) - int(sample.entry.sum())
    spread = float(sample.weight.std() / sample.weight.mean())
    events = int(np.count_nonzero(sample.status))
    sampled = _is_outcome_sampled(outcome)
    return Size(len(outcome), events, sample.columns, periods, sample.delayed, spread, sampled)


def _is_outcome_sampled(outcome: Outcome) -> bool:
    """Whether cases weigh clearly more or less than the rest, as in a case-cohort study."""
    case = outcome.status == EVENT
    if case.all() or not np.ptp(outcome.weight):
        return False
    lighter, heavier = sorted(outcome.weight[rows].mean() for rows in (case, ~case))
    return bool(heavier > 1.5 * lighter)


def why_none_held_out(settings: Settings) -> str | None:
    if settings.resample == "periods":
        return "no whole subject is out of bag with --resample periods"
    if settings.sampling == "subsample" and settings.sample_fraction == 1:
        return "no row is ever out of bag"
    return None
