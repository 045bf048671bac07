"""Fit again on parts of the subjects, to learn how far another training sample would move a risk.

Two parts that share no subject are independent samples, so the gap between their fits is the gap
that a sample of their size has from another. The first pairs are halves. The others are smaller,
to save time, and tell which rows are less steady than others. How fast the gap closes with more
subjects depends on the method and the data, so it is measured from the two sizes, and carried on
to the whole sample (Bertail, Politis and Romano 1999).
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.selection import choices, select
from survforest_cli.features.study import Study
from survforest_cli.kernels.runtime.random import fold_of
from survforest_cli.kernels.types import Array
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.settings import Settings
from survforest_cli.model.fitting import fit
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.outputs import score_and_risks
from survforest_cli.predict.stability import steady_scale

# The halves have as many rows in all as the study has, and so do the smaller parts. Each may have
# so many more, which take about as long as starting the program.
SPARE_ROWS = 10_000
FEWEST_EVENTS = 50  # in a part; with fewer, its fit says little about a larger one
EVENTS_PER_TERM = 10  # the usual rule for a regression with no penalty
FEWEST_TREES = 100  # with fewer, the trees' own noise would widen the range
COMPARED_ROWS = 1000


class Part(NamedTuple):
    """One task: one of the first two `parts` of a division of the subjects."""

    division: int
    parts: int
    side: int


def with_replicates(model: Model, study: Study, workers: Workers) -> Model:
    """`study` is the one from before any --select, so that each replicate chooses for itself."""
    pairs, rows = math.ceil((model.asked.replicates or 0) / 2), len(study.cohort)
    room = 1 + SPARE_ROWS / rows
    halved = int(min(room, pairs // 2))
    parts = max(math.ceil(2 * (pairs - halved) / room), 4)
    terms = model.encoding.columns if model.asked.penalty == 0 else 0
    fewest = max(FEWEST_EVENTS, EVENTS_PER_TERM * terms)
    parts = max(min(parts, model.training.events // fewest), 2)
    divisions = enumerate([2] * halved + [parts] * (pairs - halved))
    tasks = [Part(*division, side) for division in divisions for side in (0, 1)]
    replicates = tuple(workers.map(_refit, (study, _settings(model)), tasks, "Replicating"))
    gaps = _squared_gaps(model, study, replicates, workers) + 1e-12
    half, small = gaps[:halved].mean(), gaps[halved:].mean()
    rate = np.log(small / half) / math.log(max(parts / 2, 2))
    # A variance does not rise with more subjects, nor fall faster than they grow.
    whole = max(half / 2 ** rate.clip(0, 1), small / parts)
    scales = [whole / half] * halved + [whole / small] * (pairs - halved)
    rounded = tuple(float(f"{scale:.3g}") for scale in scales)
    return dataclasses.replace(model, replicates=replicates, replicate_scales=rounded)


def _settings(model: Model) -> Settings:
    """The user's own, with half of the trees, and as many features as --select kept."""
    asked, trees = model.asked, model.training.settings.get("trees")
    trees = trees and max(trees // 2, min(trees, FEWEST_TREES))
    kept = str(len(choices(model.encoding.features)))
    return dataclasses.replace(asked, trees=trees, select=asked.select and kept)


def _refit(shared: tuple[Study, Settings], task: Part) -> Fitted:
    study, asked = shared
    seed, workers = asked.seed ^ (task.division + 1) << 20, Workers(1)
    asked, subject = dataclasses.replace(asked, seed=seed ^ task.side), study.cohort.by_content[1]
    if timeline := study.timeline:  # it also has subjects that have no landmark
        subject = timeline.ids[study.cohort.outcome.subject]
        fold = fold_of(timeline.ids, seed, task.parts)
        timeline = timeline.part(np.flatnonzero(fold == task.side))
    cohort = study.cohort.take(fold_of(subject, seed, task.parts) == task.side)
    study = dataclasses.replace(study, cohort=cohort, timeline=timeline)
    try:
        if asked.select:
            study = select(study, asked, False, workers).study
        return fit(study, asked, workers, quick=True)[0].fitted
    except InputError as error:
        raise InputError(f"There is too little data for --replicates. In one: {error}") from None


def _squared_gaps(
    model: Model, study: Study, replicates: tuple[Fitted, ...], workers: Workers
) -> Array:
    """By pair, the mean over rows that no fit has seen: training values, paired at random."""
    values = study.cohort.values[:, study.cohort.by_content[0][:COMPARED_ROWS]]
    values = np.random.default_rng(0).permuted(values, axis=1)
    times = np.array(model.grid.default_horizons())

    def risks(own: Fitted) -> Array:
        inputs = own.inputs(own.encoding.pick(study.features, values))
        found = score_and_risks(dataclasses.replace(model, fitted=own), inputs, times, Workers(1))
        return steady_scale(found[:, 1:])

    found = np.array(workers.each(risks, replicates))
    return np.square(np.nan_to_num(found[::2] - found[1::2])).mean((1, 2))
