"""Which pairs of features act together, so that the effect of one depends on the other.

Each row takes one, the other and both of two features from a random partner. If their effects only
multiply the hazard, the two single changes in its logarithm add up to the joint one. The measure
is how far they do not.
"""

import itertools
from typing import NamedTuple

import numpy as np

from survforest_cli.explain.options import ImportanceOptions
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs

LEADING, MOST_ROWS = 8, 2000
RISK_RANGE = (0.005, 0.98)  # outside it, the logarithm is mostly noise


class Interactions(NamedTuple):
    """The pairs from the strongest down."""

    pairs: list[tuple[str, str]]
    importance: Array  # the standard deviation of the joint effect, as a log hazard ratio


def rank_pairs(
    model: Model, x: Array, ranked: list[str], options: ImportanceOptions, workers: Workers
) -> Interactions:
    """For the leading features of the `ranked`, on rows in a random order."""
    x, outputs = x[:MOST_ROWS], Outputs(model, PredictOptions(at=options.at), workers)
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
    return Interactions([pairs[at] for at in order], importance[order])


def _size(gap: Array) -> float:
    """The root mean square, over the rows, of a row's mean over its usable horizons."""
    usable = np.isfinite(gap).sum(1)
    means = np.nansum(gap, 1) / usable.clip(1)
    return float(np.sqrt(np.square(means).sum() / max(np.count_nonzero(usable), 1)))
