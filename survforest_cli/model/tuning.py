"""Choose the settings that the user left open, with small pilot forests scored out of bag.

A small forest's error is swollen by its own randomness, which would favour smooth settings.
Each pilot is therefore two independent forests. The product of their errors estimates the
squared error of a forest with endless trees.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Array
from survforest_cli.model.checkup import Checkup
from survforest_cli.model.forest import Batch, Seedbed, grow_batch, tree_effort
from survforest_cli.model.forest_curves import ForestCurves
from survforest_cli.model.settings import MANY, Settings
from survforest_cli.parallel import Workers

EVIDENCE = {"oblique": 2.5, "discrete": 1.0}  # standard errors by which a change must win
FEWEST_EVENTS = {"oblique": 100, "discrete": 20}
PILOT_EFFORT, FEWEST_TREES, MOST_TREES = 250_000, 12, 100  # for each half of a pilot

Changes = list[dict[str, Any]]


class Trial(NamedTuple):
    seedbed: Seedbed
    timeline: Timeline
    checkup: Checkup
    recalibrates: bool


def _columns_per_split(now: Settings, columns: int) -> Changes:
    mtry = now.mtry or 1
    plain = {"mtry": min(3 * mtry, columns), "cuts": 4, "shrinkage": 0.0, "early_share": 0.0}
    return [{"mtry": math.ceil(mtry / 2), "early_share": 0.0}, plain]


def _step_and_depth(now: Settings, columns: int) -> Changes:
    leaf = 4 * (now.min_leaf or 1)
    larger_leaves = {"min_leaf": leaf, "min_split": 2 * leaf}
    return [{"step": "full"}, {"min_statistic": 3.0}, {"min_statistic": 14.0}, larger_leaves]


def _node_size(now: Settings, columns: int) -> Changes:
    sizes = (round((now.min_split or 2) * factor) for factor in (0.15, 0.4, 2.5, 6))
    return [{"min_split": min(max(size, 2), MANY)} for size in sizes]


def _columns_and_cuts(now: Settings, columns: int) -> Changes:
    more = min(3 * (now.mtry or 1), columns + 1)
    return [{"cuts": 1}, {"mtry": more}, {"mtry": more, "cuts": 1}]


ROUNDS: dict[str, tuple[Callable[[Settings, int], Changes], ...]] = {
    "oblique": (_columns_per_split, _step_and_depth),
    "discrete": (_columns_and_cuts, _node_size),
}


def tune(trial: Trial, asked: Settings, settings: Settings, workers: Workers) -> Settings | None:
    """None if there are too few events to choose by."""
    sample, checkup = trial.seedbed.sample, trial.checkup
    if checkup.case[:, -1].sum() < FEWEST_EVENTS[settings.method]:
        return None
    trees = int(np.clip(PILOT_EFFORT // tree_effort(sample, settings), FEWEST_TREES, MOST_TREES))
    risks: dict[Settings, Array] = {}
    for changes_of in ROUNDS[settings.method]:
        rivals = [_changed(settings, asked, c) for c in changes_of(settings, sample.columns)]
        candidates = list(dict.fromkeys([settings, *rivals]))
        if len(candidates) == 1:
            continue
        new = [candidate for candidate in candidates if candidate not in risks]
        pilots = [_pilot(candidate, trees, half) for candidate in new for half in (1, 2)]
        halves = list(workers.map(_out_of_bag_risk, trial, pilots, "Tuning"))
        risks |= dict(zip(new, np.reshape(halves, (len(new), 2, *checkup.case.shape)), strict=True))
        losses = [_losses(risks[candidate], trial) for candidate in candidates]
        settings = candidates[_winner(np.array(losses), checkup, EVIDENCE[settings.method])]
    return settings


def _changed(settings: Settings, asked: Settings, change: dict[str, Any]) -> Settings:
    left_open = {name: value for name, value in change.items() if getattr(asked, name) is None}
    return dataclasses.replace(settings, **left_open)


def _pilot(settings: Settings, trees: int, half: int) -> Batch:
    pilot = dataclasses.replace(settings, seed=settings.seed ^ half)
    if pilot.resample == "periods" or (pilot.sampling, pilot.sample_fraction) == ("subsample", 1):
        # These leave no subject out of bag, and the bootstrap of subjects is the nearest that does.
        resample = pilot.resample and "subjects"
        pilot = dataclasses.replace(pilot, resample=resample, sampling="bootstrap")
    return Batch(pilot, slice(0, trees))


def _out_of_bag_risk(trial: Trial, pilot: Batch) -> Array:
    trees = grow_batch(trial.seedbed, pilot)
    forest = ForestCurves(trees, pilot.settings, trial.timeline, trial.checkup.steps, Workers(1))
    return forest.curves(*trial.checkup.inputs)(np.arange(trial.checkup.steps.size)).risk


def _losses(halves: Array, trial: Trial) -> Array:
    """Each row's Brier score, after the stretch that recalibration would give."""
    case, weight = trial.checkup.case, trial.checkup.weight
    overall = (weight * case).sum(0)
    outcome, (first, second) = case - overall, np.nan_to_num(halves - overall)
    stretch = 1.0
    if trial.recalibrates:
        signal = max((weight * first * second).sum(), 1e-12)
        stretch = np.clip((weight * outcome * (first + second) / 2).sum() / signal, 0.8, 1.3)
    return (weight * (outcome - stretch * first) * (outcome - stretch * second)).sum(1)


def _winner(losses: Array, checkup: Checkup, evidence: float) -> int:
    """The best of the candidates that clearly beat the first, or else the first."""
    subject = np.unique(checkup.inputs.subject, return_inverse=True)[1]
    gains = np.array([np.bincount(subject, losses[0] - loss) for loss in losses])
    clear = gains.mean(1) > evidence * gains.std(1) / math.sqrt(gains.shape[1])
    return int((gains.mean(1) * clear).argmax())
