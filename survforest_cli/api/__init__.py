"""The Python API: the commands, with DataFrames in and out."""

from survforest_cli.api.estimator import SurvivalForest, load
from survforest_cli.api.results import evaluate_scored
from survforest_cli.errors import InputError

__all__ = ["InputError", "SurvivalForest", "evaluate_scored", "load"]
