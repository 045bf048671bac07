"""Choose the parameters that the user left open, with small pilot forests scored out of bag.

A small forest's error is swollen by its own randomness, which would favour smooth settings.
Each pilot is therefore two independent forests. The product of their errors estimates the
squared error of a forest with endless trees.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.features.encoding import Encoding
from survforest_cli.kernels.types import Array
from survforest_cli.methods.forest.fitted import Forest
from survforest_cli.methods.forest.growing import TreeTask, grow_batch, tree_effort
from survforest_cli.methods.forest.parameters import ForestParameters, why_none_held_out
from survforest_cli.methods.interface import TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.trial import Trial, new_trial
from survforest_cli.parallel import Workers

PILOT_EFFORT, FEWEST_TREES, MOST_TREES = 250_000, 6, 100  # for each half of a pilot
STRETCH_RANGE = (0.8, 1.3)  # the over- or underconfidence that calibration can be trusted with

Changes = list[dict[str, Any]]  # each is tried by itself


class Tuning(NamedTuple):
    """How a method is tuned."""

    rounds: Sequence[Callable[[Any, int], Changes]]  # from the parameters so far and the columns
    evidence: float  # the standard errors by which a change must win
    fewest_events: int  # below which nothing can be learned


def tune(
    data: TrainingData,
    asked: Settings,
    defaults: ForestParameters,
    tuning: Tuning,
    calibrates: bool,
    workers: Workers,
) -> tuple[ForestParameters, list[str] | None]:
    """The best parameters, and which were changed; None if there are too few events to tell.

    In each round, the best so far meets its changed forms.
    """
    trial, best = new_trial(data.sample, data.grid), defaults
    if np.unique(trial.inputs.subject[trial.case[:, -1]]).size < tuning.fewest_events:
        return defaults, None
    trees = int(np.clip(PILOT_EFFORT // tree_effort(trial.sample, best), FEWEST_TREES, MOST_TREES))
    trees = FEWEST_TREES if data.quick else trees
    losses: dict[ForestParameters, Array] = {}
    for changes_of in tuning.rounds:
        changes = changes_of(best, trial.sample.columns)
        left_open = ({k: v for k, v in c.items() if k not in asked.given()} for c in changes)
        changed = (dataclasses.replace(best, **change) for change in left_open)
        candidates = list(dict.fromkeys([best, *changed]))
        if len(candidates) == 1:
            continue
        new = [candidate for candidate in candidates if candidate not in losses]
        pilots = [_pilot(candidate, trees, half) for candidate in new for half in (1, 2)]
        risks = list(workers.map(_out_of_bag_risk, (trial, data.encoding), pilots, "Tuning"))
        for candidate, first, second in zip(new, risks[::2], risks[1::2], strict=True):
            losses[candidate] = _loss(trial, first, second, calibrates)
        compared = np.array([losses[candidate] for candidate in candidates])
        best = candidates[_winner(compared, trial.inputs.subject, tuning.evidence)]
    return best, [n for n in vars(asked) if getattr(best, n, 0) != getattr(defaults, n, 0)]


def _pilot(parameters: ForestParameters, trees: int, half: int) -> TreeTask:
    pilot = dataclasses.replace(parameters, seed=parameters.seed ^ half)
    if why_none_held_out(pilot.sampling, pilot.sample_fraction, pilot.resample):
        # The bootstrap of subjects is the nearest scheme that leaves some out of bag.
        pilot = dataclasses.replace(pilot, resample="subjects", sampling="bootstrap")
    return TreeTask(pilot, slice(0, trees))


def _out_of_bag_risk(shared: tuple[Trial, Encoding], pilot: TreeTask) -> Array:
    (trial, encoding), parameters = shared, pilot.parameters
    forest = Forest(grow_batch(trial.sample, pilot), parameters.bagging, parameters.aggregate)
    predictor = forest.predictor(encoding, trial.grid, np.r_[0, trial.steps], Workers(1))
    return trial.risks(predictor.hazards(trial.inputs))


def _loss(trial: Trial, first: Array, second: Array, calibrates: bool) -> Array:
    """Each row's Brier score from a pilot's two halves, after any stretch by calibration."""
    weight, overall = trial.weight, (trial.weight * trial.case).sum(0)
    outcome, first, second = (np.nan_to_num(x - overall) for x in (trial.case, first, second))
    stretch = 1.0
    if calibrates:
        signal = max((weight * first * second).sum(), 1e-12)
        stretch = np.clip((weight * outcome * (first + second) / 2).sum() / signal, *STRETCH_RANGE)
    return (weight * (outcome - stretch * first) * (outcome - stretch * second)).sum(1)


def _winner(losses: Array, subject: Array, evidence: float) -> int:
    """Of (candidates, rows) losses: the best that clearly beats the first, or else the first."""
    subject = np.unique(subject, return_inverse=True)[1]
    gains = np.array([np.bincount(subject, losses[0] - loss) for loss in losses])
    clear = gains.mean(1) > evidence * gains.std(1) / math.sqrt(gains.shape[1])
    return int(np.where(clear, gains.mean(1), 0).argmax())
