"""Rank a model's features, or pairs of them: what the `importance` command does."""

import itertools
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.permutation import lost_accuracy
from survforest_cli.evaluate.predictions import predict
from survforest_cli.evaluate.results import as_columns, weigh
from survforest_cli.explain.options import ImportanceOptions
from survforest_cli.features.cohort import Inputs, sample_rows
from survforest_cli.kernels.types import Array
from survforest_cli.methods.table import METHODS
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs, horizons_for
from survforest_cli.predict.recognition import read_test_set
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.reading import Tables

DECIMALS = 9
LEADING, PAIRED_ROWS = 8, 2000  # the features that are paired, and the rows on which they are
RISK_RANGE = (0.005, 0.98)  # outside it, the logarithm is mostly noise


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
    pairs, strength = _rank_pairs(model, rng.permutation(inputs.x), names, options, workers)
    first, second = map(list, zip(*pairs, strict=True))
    return Importance(first, strength, None, options.kind, test_set.sample, second)


def _rank_pairs(
    model: Model, x: Array, ranked: list[str], options: ImportanceOptions, workers: Workers
) -> tuple[list[tuple[str, str]], Array]:
    """The pairs of leading features, strongest first, and the spread of each one's joint effect.

    The rows are in a random order. Each takes one, the other and both of two features from its
    neighbour. If their effects only multiply the hazard, the two single changes in its logarithm
    add up to the joint one. The measure is how far they do not.
    """
    x, outputs = x[:PAIRED_ROWS], Outputs(model, PredictOptions(at=options.at), workers)
    places = {name: at for at, name in enumerate(model.encoding.reported)}
    sources = model.encoding.reported_source
    given = np.full(len(x), model.landmarking.earliest) if model.landmarking else None

    def level(names: tuple[str, ...]) -> Array:
        columns = np.flatnonzero(np.isin(sources, [places[n] for n in names]))
        mixed = x.copy()
        mixed[:, columns] = np.roll(x[:, columns], 1, axis=0)
        risk = outputs.predict(Inputs(mixed), given).values
        return np.log(-np.log1p(-np.where(risk == risk.clip(*RISK_RANGE), risk, np.nan)))

    sets = [names for size in range(3) for names in itertools.combinations(ranked[:LEADING], size)]
    found = dict(zip(sets, workers.each(level, sets, "Pairing features"), strict=True))
    pairs = [(names[0], names[1]) for names in sets if len(names) == 2]
    gaps = [found[a, b] - found[(a,)] - found[(b,)] + found[()] for a, b in pairs]
    # A gap is the difference of four independent joint effects.
    importance = np.array([_size(gap) / 2 for gap in gaps]).round(7)
    order = np.argsort(-importance, kind="stable")
    return [pairs[at] for at in order], importance[order]


def _size(gap: Array) -> float:
    """The root mean square, over the rows, of a row's mean over its usable horizons."""
    usable = np.isfinite(gap).sum(1)
    means = np.nansum(gap, 1) / usable.clip(1)
    return float(np.sqrt(np.square(means).sum() / max(np.count_nonzero(usable), 1)))
