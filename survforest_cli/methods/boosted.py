"""`boosted`: gradient boosting of the hazard, with no forest under it."""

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
    booster = boost_alone(data.sample, data.grid, asked.seed, workers)
    return Result(Fitted(data.encoding, data.grid, None, (booster,)), {})
