"""Record what is normal for a model's rows and risks, so that drift can be measured."""

import numpy as np

from survforest_cli.features.drift import DECILES, Normal, count_features, count_risks, long_wait
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.study import Study
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs
from survforest_cli.survival.forecast import DECIMALS

COUNTED_ROWS, RISK_ROWS = 10_000, 1000  # of each population; fewer are predicted than counted
NEW_ROWS = 2000  # that stand for the population of `recalibrate`
FEWEST_ROWS = 150  # a smaller population allows so much for chance that it would hide any drift


def find_normal(model: Model, study: Study, codes: Array) -> Normal:
    """All the rows are normal, and so are the censored, since nightly scores are for such rows.

    Their risks are normal both as the model gives them, and out of bag as new rows would have.
    """
    encoding = model.encoding
    outputs = _levels_of(model)
    order, subject = study.cohort.by_content
    rows = order[:COUNTED_ROWS]
    values, codes = study.cohort.values[:, rows], codes[rows]
    censored = study.cohort.outcome.status[rows] == CENSORED
    waits = np.array([*map(long_wait, encoding.features, study.cohort.values)])
    everyone = count_features(encoding, values, codes, waits)
    features = [everyone, count_features(encoding, values[:, censored], codes[censored], waits)]
    inputs = model.inputs(values[:, :RISK_ROWS], codes[:RISK_ROWS])
    levels = []
    out_of_bag = inputs._replace(subject=subject[rows[:RISK_ROWS]])
    for own in (inputs,) if model.training.why_none_held_out else (inputs, out_of_bag):
        level = outputs.predict(own).level
        levels += [level, level[censored[:RISK_ROWS]]]
    for other in study.also_normal:
        other = _some(other, RISK_ROWS)
        features.append(count_features(encoding, other, encoding.codes(other), waits))
        levels.append(outputs.predict(model.inputs(other)).level)
    edges = np.unique(np.quantile(levels[0], DECILES, method="lower")).round(DECIMALS)
    risks = [count_risks(edges, own) for own in levels]
    return Normal(_large(features), _large(risks), edges, waits)


def widen_normal(normal: Normal, old: Model, new: Model, values: Array) -> Normal:
    """After `recalibrate`, its rows are normal too, and risks are grouped on the new scale."""
    values = _some(values, NEW_ROWS)
    codes = new.encoding.codes(values)
    inputs = new.inputs(values, codes)
    before, after = (np.sort(_levels_of(model).predict(inputs).level) for model in (old, new))
    edges = np.interp(normal.edges, np.r_[0, before, 1], np.r_[0, after, 1]).round(DECIMALS)
    counts = count_features(new.encoding, values, codes, normal.long_waits)
    features = np.concatenate([normal.features, [counts]]).astype(np.uint16)
    risk = np.vstack([normal.risk, count_risks(edges, after)]).astype(np.uint16)
    low, high = np.array([[own.low, own.high] for own in new.encoding.features]).T[..., None]
    outside = ((values < low) | (values > high)).mean(1)
    return Normal(features, risk, edges, normal.long_waits, outside)


def _levels_of(model: Model) -> Outputs:
    return Outputs(model, PredictOptions(type="score"), Workers(1), with_level=True)


def _some(values: Array, rows: int) -> Array:
    """At most so many rows, chosen by their content and not by the file's order."""
    return values[:, np.argsort(hash_numbers(values))[:: 1 + values.shape[1] // rows]]


def _large(counts: list[Array]) -> Array:
    """The populations that are large enough, beside the first."""
    sizes = np.array([own.sum(-1).max() for own in counts])
    return np.array(counts, np.uint16)[sizes >= min(FEWEST_ROWS, sizes[0] / 4)]
