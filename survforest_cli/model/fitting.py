"""Fit a model to a study: make the time grid, encode the rows, and call the method."""

import dataclasses

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import fit_encoding
from survforest_cli.features.profile import profile
from survforest_cli.features.study import Study
from survforest_cli.kernels.types import EVENT, Array, Sample
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.replicates import add_replicates
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import METHODS
from survforest_cli.model.model import Model, Training
from survforest_cli.parallel import Workers
from survforest_cli.survival.residuals import null_residuals


def fit(study: Study, asked: Settings, workers: Workers) -> tuple[Model, Array]:
    """The model, and the codes of the training rows as it saw them, in the file's order."""
    cohort = study.cohort
    outcome = study.cohort.outcome.pooled()
    method = METHODS[asked.method].load()
    if not outcome.weight[outcome.status == EVENT].any():
        raise InputError(f"There are no events among the {len(outcome):,} rows, so nothing to fit.")
    scaled = dataclasses.replace(outcome, weight=outcome.weight / outcome.weight.mean())
    grid, (_, subject) = workers.together(
        lambda: method.time_grid(scaled, asked), lambda: cohort.by_content
    )
    placed = grid.place(outcome)
    residuals = null_residuals(grid, placed)
    encoding = fit_encoding(study.features, cohort.values, residuals, workers)
    codes = cohort.codes(encoding, workers)
    fingerprint, order = workers.together(
        lambda: cohort.fingerprint(encoding, codes), lambda: cohort.time_order(placed)
    )
    cohort.hold_out_level_scores(encoding, residuals, cohort.values, Inputs(codes, subject))
    sample = Sample(
        x=codes.take(order, axis=0),
        step=placed.time[order].astype(np.uint16),
        entry=placed.start[order].astype(np.uint16),
        status=placed.status[order].astype(np.uint8),
        weight=residuals.weight[order].astype(np.float32),
        subject=subject[order],
        columns=encoding.columns,
        steps=len(grid),
        causes=grid.causes,
        delayed=bool(placed.start.any()),
    )
    data = TrainingData(sample, grid, encoding, dataclasses.replace(cohort, outcome=outcome), order)
    result = method.fit(data, asked, workers)
    if asked.replicates:
        result = add_replicates(method, data, asked, result, workers)
    model = Model(
        schema=study.schema,
        asked=asked,
        encoding=encoding,
        grid=grid,
        fitted=result.fitted,
        fingerprint=fingerprint,
        training=_training(study, asked, result),
        landmarking=study.landmarking,
    )
    return model, codes


def _training(study: Study, asked: Settings, result: Result) -> Training:
    outcome = study.lifetimes or study.cohort.outcome
    roles, remarks = study.schema.roles, list(result.remarks)
    if study.landmarking:
        every = f"{study.landmarking.spacing:.3g} {roles.time_unit or ''}".strip()
        remarks.insert(0, f"Features change, so the rows are landmarks, one every {every}.")
    used = {n: result.chosen.get(n, given) for n, given in vars(asked).items() if asked.applies(n)}
    return Training(
        rows=len(study.cohort),
        subjects=outcome.subjects if study.landmarking else study.cohort.outcome.subjects,
        events=outcome.events,
        competing_events=outcome.competing_events,
        effective_size=round(outcome.effective_size, 1) if roles.weights else None,
        table_columns=study.table_columns,
        left_out=study.left_out,
        copies_grouped=study.copies_grouped,
        settings={name: value for name, value in used.items() if value is not None},
        tuned=result.tuned,
        why_none_held_out=result.why_none_held_out,
        remarks=remarks,
        profile=profile(study.features, study.cohort.values),
    )
