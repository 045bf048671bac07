"""`boosted`: gradient boosting of the hazard, with no forest under it."""

import numpy as np

from survforest_cli.errors import listing
from survforest_cli.features.encoding import MISSING
from survforest_cli.methods.boosting.correction import boost_alone
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.interface import Result, TrainingData
from survforest_cli.methods.settings import Settings
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import TimeGrid, event_time_grid


def time_grid(outcome: Outcome, asked: Settings) -> TimeGrid:
    """The event times. The booster groups them into periods of its own."""
    return event_time_grid(outcome, asked.time_points)


def fit(data: TrainingData, asked: Settings, workers: Workers) -> Result:
    """It has nothing to tune: held-out folds say when to stop."""
    encoding, remarks = data.encoding, []
    # That a value is missing says nothing of its size, so such a flag is free.
    direction = data.direction[encoding.bins.source] * (encoding.kind != MISSING)
    booster = boost_alone(data.sample, data.grid, direction, asked.seed, workers)
    for sign, verb in ((1, "falls"), (-1, "rises")):
        if names := [encoding.features[at].name for at in np.flatnonzero(data.direction == sign)]:
            remarks.append(f"The risk never {verb} with a rise in {listing(names, len(names))}.")
    if remarks:
        remarks.append("A forest could not guarantee that, so the model is the booster alone.")
    fitted = Fitted(encoding, data.grid, None, (booster,), monotone=bool(direction.any()))
    return Result(fitted, {}, remarks=remarks)
