"""Fit a model to a study: make the time grid, encode the rows, and call the method."""

import dataclasses

import numpy as np

from survforest_cli.errors import InputError, quoted
from survforest_cli.features.cohort import Cohort, Inputs, profile
from survforest_cli.features.encoding import MOST_DUMMIES, MOST_EXACT_DUMMIES, fit_encoding
from survforest_cli.features.level_columns import LevelScorer
from survforest_cli.features.study import Study
from survforest_cli.io.table import Header
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.methods.clocks.fitting import Course, EncodedRows, fit_clocks
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import Method, Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import METHODS
from survforest_cli.model.model import Model, Training
from survforest_cli.parallel import Workers
from survforest_cli.survival.landmarks import SO_FAR
from survforest_cli.survival.options import DAYS_IN
from survforest_cli.survival.thinning import thin
from survforest_cli.survival.time_grid import Residuals, even_grid, null_residuals

METHOD_ROWS = 10_000  # of the landmarks; where there are more, the boosters do most of the work


def fit(
    study: Study, asked: Settings, workers: Workers, quick: bool = False
) -> tuple[Model, Array]:
    """The model, and the codes of the training rows as it saw them, in the file's order."""
    if not (study.timeline and any(own.name == SO_FAR for own in study.features)):
        study = _without_clocks(study)
    cohort = study.cohort
    outcome = study.cohort.outcome
    method, direction = METHODS[asked.method].load(), _directions(study, asked)
    if not outcome.weight[outcome.status == EVENT].any():
        raise InputError(f"There are no events among the {len(outcome):,} rows, so nothing to fit.")
    scaled = dataclasses.replace(outcome, weight=outcome.weight / outcome.weight.mean())
    grid, (_, subject) = workers.together(
        lambda: method.time_grid(scaled, asked), lambda: cohort.by_content
    )
    placed = grid.place(outcome)
    residuals = null_residuals(grid, placed)
    dummies = MOST_EXACT_DUMMIES if asked.penalty == 0 else MOST_DUMMIES
    encoding = fit_encoding(study.features, cohort.values, residuals, workers, dummies)
    if asked.boosts:
        # At landmarks a subject's rows repeat its numbers, which would then pass for codes.
        may_be_code = (direction == 0) & (study.landmarking is None)
        encoding = LevelScorer(encoding, cohort.values, residuals).with_interactions(may_be_code)
    codes = cohort.codes(encoding, workers)
    fingerprint, order = workers.together(
        lambda: cohort.fingerprint(encoding, codes), lambda: cohort.time_order(placed)
    )
    cohort.hold_out_level_scores(encoding, residuals, cohort.values, Inputs(codes, subject))
    rows = dataclasses.replace(placed, weight=residuals.weight, subject=subject).take(order)
    sample = grid.sample(codes.take(order, axis=0), rows)._replace(columns=encoding.columns)
    data = TrainingData(sample, grid, encoding, cohort, order, direction, quick)
    if study.timeline:
        result = _with_clocks(study, method, data, residuals, asked, workers)
    else:
        result = method.fit(data, asked, workers)
    model = Model(
        schema=study.schema,
        asked=asked,
        fitted=result.fitted,
        fingerprint=fingerprint,
        training=_training(study, asked, result),
        landmarking=study.landmarking,
        on_spans=not study.landmarking and len(study.lifetimes or outcome) < len(outcome),
    )
    return model, codes


def _directions(study: Study, asked: Settings) -> Array:
    """By feature: 1 for --increasing, and -1 for --decreasing. One left out changes no risk."""
    if asked.monotone and study.landmarking:
        raise InputError(
            "--increasing and --decreasing cannot be guaranteed for features that change.\n"
            "Fit to one row for each subject, or leave these options out."
        )
    names = [feature.name for feature in study.features]
    header = Header("The table of features", (*names, *study.left_out))
    rising = header.find_all(asked.increasing, "--increasing")
    falling = header.find_all(asked.decreasing, "--decreasing")
    for feature in (own for own in study.features if own.name in rising + falling):
        if feature.name in rising and feature.name in falling:
            raise InputError(f"{quoted(feature.name)} is in both --increasing and --decreasing.")
        if feature.kind == "category":
            raise InputError(
                f"{quoted(feature.name)} is a category, whose levels have no order to follow.\n"
                "For --increasing or --decreasing, write it as numbers."
            )
    return np.array([(name in rising) - (name in falling) for name in names])


def _without_clocks(study: Study) -> Study:
    """A study that has lost its timeline is fitted at its landmarks alone."""
    if not study.landmarking:
        return study
    features = (
        dataclasses.replace(own, exact=False, origin=own.origin and own.name)
        for own in study.features
    )
    return dataclasses.replace(study, features=tuple(features), timeline=None)


def _with_clocks(
    study: Study,
    method: Method,
    data: TrainingData,
    residuals: Residuals,
    asked: Settings,
    workers: Workers,
) -> Result:
    """Fit the method at some landmarks, blind to the clocks, and then the clocks round it."""
    assert study.timeline and study.landmarking
    cohort, encoding, plan = study.cohort, data.encoding, study.landmarking
    # Subjects keep the numbers that tell the method's bags. One with no landmark is in none.
    numbers = study.timeline.ids.copy()
    numbers[cohort.outcome.subject] = cohort.by_content[1]

    def encoded(own: Cohort) -> EncodedRows:
        inputs = Inputs(own.codes(encoding, workers), numbers[own.outcome.subject])
        cohort.hold_out_level_scores(encoding, residuals, own.values, inputs)
        weight = own.outcome.weight / own.outcome.weight.mean()
        outcome = dataclasses.replace(own.outcome, weight=weight)
        return EncodedRows(inputs, outcome).take(own.by_content[0])

    # The clocks are the last features, so the method is given the columns before them.
    columns = int(encoding.column_start[[own.exact for own in encoding.features].index(True)])
    rows, sample = thin(data.sample._replace(columns=columns), METHOD_ROWS)
    quick = data.quick or rows.size < len(cohort)
    part = data._replace(sample=sample, order=data.order[rows], quick=quick)
    result = method.fit(part, asked, workers) if columns else None

    scaled = dataclasses.replace(cohort.outcome, weight=residuals.weight)
    grid = data.grid if data.grid.periods else even_grid(scaled, plan.step)
    unit = DAYS_IN[plan.unit] if study.schema.roles.start else 0
    lifetimes, moments = map(encoded, study.timeline[:2])
    course = Course(lifetimes, moments, encoding, grid, plan, unit)
    clocks = fit_clocks(course, result and result.fitted, asked.seed, workers)
    fitted, remarks = Fitted(encoding, grid, clocks), [*clocks.base.remarks()]
    return (result or Result(fitted, {}))._replace(fitted=fitted, remarks=remarks)


def _training(study: Study, asked: Settings, result: Result) -> Training:
    outcome = study.lifetimes or study.cohort.outcome
    roles, remarks = study.schema.roles, list(result.remarks)
    if study.landmarking:
        every = f"{study.landmarking.spacing:.3g} {roles.time_unit or ''}".strip()
        remarks.insert(0, f"Features change, so the rows are landmarks, one every {every}.")
    if study.table_rows:
        remarks.append(
            f"The table has {study.table_rows:,} rows. The counts are of those that were read: "
            "rare outcomes first, and a weighted sample of the rest."
        )
    used = {n: result.chosen.get(n, given) for n, given in vars(asked).items() if asked.applies(n)}
    return Training(
        rows=len(study.cohort),
        subjects=outcome.subjects if study.landmarking else study.cohort.outcome.subjects,
        events=outcome.events,
        competing_events=outcome.competing_events,
        effective_size=round(outcome.effective_size, 1) if roles.weights else None,
        table_columns=study.table_columns,
        table_rows=study.table_rows,
        left_out=study.left_out,
        copies_grouped=study.copies_grouped,
        settings={name: value for name, value in used.items() if value not in (None, ())},
        tuned=result.tuned,
        why_none_held_out=result.why_none_held_out,
        remarks=remarks,
        profile=profile(study.features, study.cohort.values),
    )
