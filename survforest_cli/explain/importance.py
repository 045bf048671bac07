"""Rank a model's features, or pairs of them: what the `importance` command does."""

from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.permutation import lost_accuracy
from survforest_cli.evaluate.predictions import predict
from survforest_cli.evaluate.results import as_columns, weigh
from survforest_cli.explain.interactions import rank_pairs
from survforest_cli.explain.options import ImportanceOptions
from survforest_cli.explain.sampling import sample_rows
from survforest_cli.kernels.types import Array
from survforest_cli.methods.table import METHODS
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.outputs import horizons_for
from survforest_cli.predict.recognition import read_test_set
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.reading import Tables

DECIMALS = 9


class Importance(NamedTuple):
    """The features from the most important down."""

    features: list[str]
    importance: Array  # the fall in the scaled Brier score
    se: Array | None  # its standard error over subjects
    kind: str
    sample: str
    partners: list[str] | None = None  # for interactions, whose importance is a log hazard ratio

    @property
    def labels(self) -> list[str]:
        """Each feature's name, or each pair's."""
        if not self.partners:
            return self.features
        return [
            f"{one} and {other}" for one, other in zip(self.features, self.partners, strict=True)
        ]


def rank_features(
    model: Model, data: Tables, options: ImportanceOptions, workers: Workers
) -> Importance:
    """On new data, or out of bag on the training data."""
    if options.kind == "negation" and not METHODS[model.asked.method].has_coefficients:
        raise InputError(
            f"--kind negation reverses coefficients, and --method {model.asked.method} has "
            "none. Use --kind permutation."
        )
    features, rng = model.encoding.features, np.random.default_rng(options.seed)
    if options.kind == "interaction" and len(model.encoding.reported) < 2:
        raise InputError("--kind interaction needs a model with two features or more.")
    model = model.about(options.cause)
    times = horizons_for(model.grid, options.at).times
    test_set = read_test_set(model, data, workers, options.new_data)
    cohort = test_set.cohort
    # Ordering by content makes the result the same for any order of the file's rows.
    chosen = np.argsort(cohort.hashes)[sample_rows(len(cohort), options.rows, rng)]
    inputs, cohort = test_set.inputs.take(chosen), cohort.take(chosen)
    weights = StratifiedWeights.of(cohort.outcome.about(model.cause + 1))
    if options.censoring != "marginal":
        ours = predict(model, inputs, times, np.empty(0), workers)
        weights, _ = weigh(weights.outcome, {None: ours}, as_columns(features, cohort.values))
    alter = model.fitted.negated if options.kind == "negation" else rng.permutation
    total, error = lost_accuracy(model, inputs, weights, alter, times, workers)
    order = np.argsort(-total, kind="stable")
    names = [model.encoding.reported[position] for position in order]
    rounded = total[order].round(DECIMALS) + 0.0, error[order].round(DECIMALS)
    if options.kind != "interaction":
        return Importance(names, *rounded, options.kind, test_set.sample)
    pairs, strength = rank_pairs(model, rng.permutation(inputs.x), names, options, workers)
    first, second = map(list, zip(*pairs, strict=True))
    return Importance(first, strength, None, options.kind, test_set.sample, second)
