"""Backward elimination: fit, drop the least important features, and fit again.

The rows that chose the features would flatter them. So the whole elimination is also done without
each fold of the subjects, and judged on that fold.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.permutation import lost_accuracy
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.results import Results, as_columns, compare
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.kinds import select_features
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.study import Study
from survforest_cli.features.values import Feature
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import METHODS
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import NOT_SELECTED, Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import feature_table
from survforest_cli.predict.outputs import score_and_risks
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.history import Rows
from survforest_cli.survival.strata import find_strata

FOLDS = 3
TREES = 60  # in each of the elimination's fits
RANKING_ROWS = 20_000  # at most, to which those are fitted
TOLERANCE = 0.005  # of Harrell's C; a smaller loss does not matter
SUMMARY_METRICS = ("rows", "harrell_c", "auc", "brier", "scaled_brier")


class Selection(NamedTuple):
    """The study with the chosen features alone, and what cross-validation found."""

    study: Study
    kept: Array  # their places among the features that there were
    reports: dict[int, Results]  # by number of features


def select(study: Study, asked: Settings, measured: bool, workers: Workers) -> Selection:
    """Keep as many features as --select asks. If `measured`, also cross-validate every size."""
    cohort = study.cohort
    count = len(choices(study.features))
    wanted = 1 if asked.select == "auto" else min(int(asked.select or 0), count)
    rows = cohort.some_subjects(RANKING_ROWS)
    subject = cohort.by_content[1]
    cohort = cohort.take(rows)
    quick = _quick(asked)
    reports = {}
    if measured or asked.select == "auto":
        grid = METHODS[asked.method].load().time_grid(cohort.outcome, asked)
        horizons = np.array(grid.default_horizons())
        fold = fold_of(subject[rows], asked.seed, FOLDS)
        reports = _cross_validate(study, cohort, fold, quick, wanted, horizons, workers)
    if asked.select == "auto":
        scores = {size: np.nan_to_num(r["harrell_c"].value) for size, r in reports.items()}
        wanted = min(size for size in scores if scores[size] >= max(scores.values()) - TOLERANCE)
    *_, (kept, _) = _eliminate(study, cohort, quick, wanted, workers)
    chosen = _narrowed(study, study.cohort, kept)
    normal = tuple(values[kept] for values in study.also_normal)
    timeline = study.timeline and study.timeline.part(features=kept)
    chosen = dataclasses.replace(chosen, also_normal=normal, timeline=timeline)
    return Selection(chosen, kept, reports)


def choices(features: Sequence[Feature]) -> list[str]:
    """The user's columns, each of which stays or goes with its summaries. Clocks always stay."""
    return [*dict.fromkeys(own.reported for own in features if not own.exact)]


def with_candidates(model: Model, rows: Rows, workers: Workers) -> Model:
    """The model as if it had every feature that it chose from, so that it can choose again."""
    table = feature_table(model, rows)
    own = model.encoding.features
    names = tuple(name for name, why in model.training.left_out.items() if why == NOT_SELECTED)
    if names:
        own += select_features(table, FeatureRoles(names), (), rows.outcome, workers).features
    encoding = dataclasses.replace(model.encoding, features=own)
    return dataclasses.replace(model, fitted=dataclasses.replace(model.fitted, encoding=encoding))


def _quick(asked: Settings) -> Settings:
    """Small, as it is fitted dozens of times. It keeps any booster, which sees curved effects."""
    changes = {"trees": min(asked.trees or TREES, TREES), "mtry": None}
    changes = {name: value for name, value in changes.items() if asked.applies(name)}
    return dataclasses.replace(asked, select=None, **changes)  # type: ignore[arg-type]


def _weights(study: Study, cohort: Cohort) -> StratifiedWeights:
    """From every feature, so that all sizes are judged alike."""
    strata = find_strata(cohort.outcome, [], as_columns(study.features, cohort.values))
    return StratifiedWeights.of(cohort.outcome, strata.stratum)


def _narrowed(study: Study, cohort: Cohort, kept: Array) -> Study:
    features = tuple(study.features[at] for at in kept)
    dropped = np.delete([feature.name for feature in study.features], kept).tolist()
    left_out = study.left_out | dict.fromkeys(dropped, NOT_SELECTED)
    cohort = Cohort(cohort.values[kept], cohort.outcome)
    return dataclasses.replace(
        study, cohort=cohort, features=features, left_out=left_out, timeline=None
    )


def _eliminate(
    study: Study, cohort: Cohort, quick: Settings, fewest: int, workers: Workers
) -> Iterator[tuple[Array, Model]]:
    """Each set of features with its model, down to the `fewest`."""
    kept, weights = np.arange(len(study.features)), _weights(study, cohort)
    while True:
        own = _narrowed(study, cohort, kept)
        model, codes = fit(own, quick, workers, quick=True)
        yield kept, model
        names = choices(own.features)
        if len(names) <= fewest:
            return
        if reason := model.training.why_none_held_out:
            raise InputError(f"--select needs rows out of bag, and {reason}.")
        inputs = model.inputs(own.cohort.values, codes, own.cohort.by_content[1])
        times = np.array(model.grid.default_horizons())
        rng = np.random.default_rng(quick.seed)
        lost, _ = lost_accuracy(model, inputs, weights, rng.permutation, times, workers)
        worth = dict.fromkeys(names, 0.0)
        for feature, loss in zip(own.features, lost.tolist(), strict=True):
            worth[feature.reported] = worth.get(feature.reported, 0) + loss
        size = max(_next_size(len(names)), fewest)
        best = set(sorted(names, key=lambda name: -worth[name])[:size])
        kept = kept[[feature.exact or feature.reported in best for feature in own.features]]


def _next_size(features: int) -> int:
    """Wide data takes large steps, since every step is a fit."""
    if features > 400:
        return features // 4
    if features > 16:
        return features // 2
    return math.floor(0.8 * features)


def _cross_validate(
    study: Study,
    cohort: Cohort,
    fold: Array,
    quick: Settings,
    fewest: int,
    horizons: Array,
    workers: Workers,
) -> dict[int, Results]:
    risks: dict[int, Array] = {}
    for held in (fold == number for number in range(FOLDS)):
        for kept, model in _eliminate(study, cohort.take(~held), quick, fewest, workers):
            inputs = model.inputs(cohort.values[np.ix_(kept, held)])
            size = len(choices([study.features[at] for at in kept]))
            own = risks.setdefault(size, np.empty((len(cohort), horizons.size)))
            own[held] = score_and_risks(model, inputs, horizons, workers)[:, 1:]
    reports, weights = {}, _weights(study, cohort)
    for size, risk in risks.items():
        predicted = Predictions(horizons, np.c_[risk.mean(1), risk], risk)
        reports[size] = compare(
            weights, {None: predicted}, EvaluateOptions(), workers, SUMMARY_METRICS
        )
    return reports
