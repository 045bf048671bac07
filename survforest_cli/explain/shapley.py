"""Shapley values: each feature's fair share of the gap between a row's risk and a typical one.

A sample mixes the row with a background row, and then changes one feature at a time from the
background's value to the row's own. A feature's share is its mean change in risk (Owen 1972).
Three things make a few dozen samples enough:

- Each mix is paired with its opposite, which is exact for the effects of one or two features.
- The background rows are spread evenly over each feature, and no two features are correlated.
- What a feature does alone is known for the whole background, and corrects the rows that were
  drawn. So a rare level counts even if none was. This is a control variate.

A pilot on made-up rows says how many samples the model needs, and how exact they are.
"""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.errors import InputError
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.drift import GROUP_OF_CODE, GROUPS
from survforest_cli.features.encoding import NUMBER, Encoding
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, slices
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import Outputs, of_cause
from survforest_cli.survival.forecast import DECIMALS, Forecast, row_sums
from survforest_cli.survival.hazards import Hazards

BACKGROUND_ROWS = 512  # a level that is rarer than one in these moves a typical risk very little
TOLERANCE = 0.08  # the mean error over the mean contribution: a tenth, less the pilot's own error
# With fewer pairs the pilot misjudges the error. Only a model of noise asks for more.
FEWEST_PAIRS, MOST_PAIRS = 20, 256
WIDE = 200  # features; with more, the most pairs fall, so that the time stays in proportion
EVERY_ROW = 100  # of the user's background, so many are all used in every round
PILOT_ROWS, PILOT_REPEATS = 8, 3
BLOCK_CELLS = 1 << 21  # of the hazards that are held at once
RARER_LEVELS, MISSING = GROUPS - 2, GROUPS - 1  # the last two groups of a feature's counts


class Shares(NamedTuple):
    """Some rows' explanations. With the baseline, the contributions add up to the risk."""

    contribution: Array  # (rows, horizons, features)
    se: Array  # its sampling error
    baseline: Array  # (rows, horizons): the background's mean risk
    risk: Array


class Design(NamedTuple):
    """Pairs of samples. Both arrays are (pairs, features)."""

    drawn: Array  # the background row that gives each value
    own: Array  # whether the first of the pair has the explained row's value, or the second


class Background:
    """The rows to compare with: the user's, or made up, since a model holds no training rows."""

    def __init__(self, outputs: Outputs, values: Array | None) -> None:
        model, self.made_up = outputs.model, values is None
        if values is None:
            if not model.normal:
                raise InputError(
                    "This model is too old to know its typical rows. Refit it, or use explain "
                    "with --background."
                )
            counts = enumerate(model.normal.features[0])
            values = np.array([_quantiles(model.encoding, *own) for own in counts])
        self.x, self.features = model.inputs(values).x, len(model.encoding.reported)
        source = model.encoding.reported_source
        self.source = np.pad(source, (0, self.x.shape[1] - source.size))  # padding never changes

    def __len__(self) -> int:
        return len(self.x)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """(count, features) of row numbers. Made-up features are drawn apart from each other."""
        if self.made_up:
            return (len(self) * _even_shares(rng, count, self.features)).astype(int)
        return np.resize(rng.permutation(len(self)), count)[:, None].repeat(self.features, 1)

    def rows(self, drawn: Array) -> Array:
        """As the model reads them. Kernels need C order, which indexing would not give."""
        return np.take_along_axis(self.x, drawn.take(self.source, 1), 0)

    def design(self, rng: np.random.Generator, pairs: int) -> Design:
        """The mixes hold every number of the row's own features equally often."""
        if not self.made_up:
            lap = min(len(self), EVERY_ROW)
            pairs = lap * math.ceil(pairs / lap)
        sizes = (_even_shares(rng, pairs, 1) * (self.features + 1) / 2).astype(int)
        own = _even_shares(rng, pairs, self.features).argsort(1).argsort(1) < sizes
        return Design(self.draw(rng, pairs), own)


class Sampler:
    """Estimates the contributions to one cause's risk at some horizons."""

    def __init__(self, outputs: Outputs, background: Background, given: float | None) -> None:
        """`given` is a time so far for the background, if the explained rows have them."""
        self.outputs, self.background, predictor = outputs, background, outputs.predictor
        cells = (1 + background.features) * max(predictor.row_cells, len(outputs.names))
        self.block = max(min(BLOCK_CELLS // cells, predictor.block_rows // 8), 1)
        # What each background value does alone, in each of two rows: (2, rows, horizons, features)
        count, rng = len(background), np.random.default_rng(1)
        hosts = background.rows(background.draw(rng, 2)).repeat(count, 0)
        start = None if given is None else np.full(2 * count, given)
        alone = self._changes(hosts, np.tile(background.x, (2, 1)), start)
        self.alone = alone.reshape(2, count, *alone.shape[1:])
        self.alone -= self.alone.mean(1, keepdims=True)

    def estimate(self, x: Array, given: Array | None, design: Design) -> Array:
        """(2, rows, horizons, features): the mean change, and its variance if drawn at random."""
        one, other = np.take_along_axis(self.alone, design.drawn[None, :, None], 1)
        alone = (one + other) / 2
        centred, found = alone - alone.mean(0), []
        # Where the drawn rows hardly differ, the slope is taken to be 1.
        prior = np.square(self.alone).mean((0, 1)).sum(-1) / 100 + 1e-100
        for rows in slices(len(x), max(self.block // (2 * len(alone)), 1)) or [slice(0)]:
            change = self._pairs(x[rows], None if given is None else given[rows], design)
            slope = prior - row_sums(_add_up(change * centred))
            slope = (slope / (prior + np.square(centred).sum((0, 2))))[..., None]
            change += slope[:, None] * alone
            mean = _add_up(change) / len(alone)
            spread = _add_up(np.square(change - mean[:, None])) / len(alone) ** 2
            found.append([mean, spread + np.square(slope * (one - other).mean(0) / 2)])
        return np.concatenate(found, 1)

    def risks(self, hazards: Hazards, start: Array | None, times: Array) -> Array:
        """A made-up row whose survival ran out before the start is as much at risk as can be."""
        curves = Forecast(self.outputs.model.grid, hazards, start, self.outputs.with_tail).curves(
            times
        )
        return np.nan_to_num(of_cause(curves.risk, self.outputs.causes[0]), nan=1)

    def _pairs(self, x: Array, given: Array | None, design: Design) -> Array:
        """(rows, pairs, horizons, features): how much the row's own value raises the risk."""
        own, drawn = np.r_[design.own, ~design.own], np.tile(design.drawn, (2, 1))
        columns, rows = own.take(self.background.source, 1), self.background.rows(drawn)
        mixed = np.where(columns, x[:, None], rows).reshape(-1, x.shape[1])
        other = np.where(columns, rows, x[:, None]).reshape(-1, x.shape[1])
        changes = self._changes(mixed, other, None if given is None else given.repeat(len(own)))
        changes = changes.reshape(len(x), len(own), *changes.shape[1:]) * (0.5 - own[:, None])
        return np.add(*np.split(changes, 2, axis=1))

    def _changes(self, x: Array, other: Array, given: Array | None) -> Array:
        """(rows, horizons, features): the change in risk if one feature is taken from `other`."""
        times, count = self.outputs.horizons.times, 1 + self.background.features
        changes = np.empty((len(x), times.size, count - 1))
        for rows in slices(len(x), self.block):
            hazards = self.outputs.predictor.altered(Inputs(x[rows]), other[rows])
            start = None if given is None else np.tile(given[rows], count)[:, None]
            risks = self.risks(hazards, start, times).reshape(count, -1, times.size)
            changes[rows] = np.moveaxis(risks[1:] - risks[0], 0, 2)
        return changes


class Shapley:
    """Every row gets the same samples, so its result depends on no other row or horizon."""

    def __init__(
        self,
        outputs: Outputs,
        conditional: bool,
        values: Array | None,
        rounds: int,
        workers: Workers,
    ) -> None:
        """`outputs` are the risks to explain, and `values` any background of the user's."""
        model, features = outputs.model, len(outputs.model.encoding.reported)
        limits.check(features, limits.EXPLAINED, "features to explain", "Fit with --select.")
        count = features * len(outputs.names)
        limits.check(count, limits.CONTRIBUTIONS, "contributions to a row", "Use fewer horizons.")
        # A landmark model's curves already start at the moment of prediction.
        self.outputs, self.conditional = outputs, conditional and not model.landmarking
        self.background = background = Background(outputs, values)
        start = model.grid.start if self.conditional else None
        self.sampler, (pairs, self.efficiency) = workers.together(
            lambda: Sampler(outputs, background, start), lambda: _pilot(outputs, background)
        )
        rng = np.random.default_rng(0)
        self.typical = background.rows(background.draw(rng, len(background)))
        self.hazards = outputs.predictor.hazards(Inputs(self.typical))
        self.designs = [background.design(rng, pairs) for _ in range(rounds)]

    def explain(self, x: Array, given: Array | None) -> Shares:
        """For rows as the model reads them, with their times so far."""
        risk = self.outputs.predict(Inputs(x), given).values
        start = given if self.conditional else None
        found = sum(self.sampler.estimate(x, start, design) for design in self.designs)
        shares, variance = np.asarray(found) / len(self.designs)
        variance *= self.efficiency / len(self.designs)
        baseline = self._baseline(len(x), start)
        # What the shares lack of the gap goes to the least certain, and none to an unused feature.
        weights = variance + 1e-12 * np.square(shares) + 1e-100
        shares += weights * ((risk - baseline - row_sums(shares)) / row_sums(weights))[..., None]
        return Shares(shares, np.sqrt(variance), baseline, risk)

    def _baseline(self, rows: int, given: Array | None) -> Array:
        """(rows, horizons): the background's mean risk, after each row's own time so far."""
        times, count = self.outputs.horizons.times, len(self.typical)
        moments, which = np.unique(np.zeros(rows) if given is None else given, return_inverse=True)
        means = np.empty((moments.size, times.size))
        for part in slices(moments.size, max(BLOCK_CELLS // 8 // (count * times.size), 1)):
            start = None if given is None else moments[part].repeat(times.size)
            risks = self.sampler.risks(self.hazards, start, np.tile(times, moments[part].size))
            means[part] = (row_sums(risks.T) / count).reshape(-1, times.size)
        return means[which].round(DECIMALS)


def _pilot(outputs: Outputs, background: Background) -> tuple[int, Array]:
    """The pairs that are needed, and by feature a design's variance over that of random draws."""
    model, rng = outputs.model, np.random.default_rng(2)
    usual = Outputs(model, PredictOptions(cause=outputs.options.cause), Workers(1))
    sampler = Sampler(usual, background, None)
    typical = Background(outputs, None) if model.normal else background
    x = typical.rows(typical.draw(rng, PILOT_ROWS))
    designs = [background.design(rng, FEWEST_PAIRS) for _ in range(PILOT_REPEATS)]
    shares, variance = np.stack([sampler.estimate(x, None, design) for design in designs], 1)
    errors = (shares - shares.mean(0)) * math.sqrt(PILOT_REPEATS / (PILOT_REPEATS - 1))
    error = (abs(errors).sum((0, 1, 3)) / abs(shares).sum((0, 1, 3)).clip(1e-9)).mean()
    most = MOST_PAIRS * min(WIDE / background.features, 1)
    pairs = np.clip(len(designs[0].own) * (error / TOLERANCE) ** 2, FEWEST_PAIRS, most)
    found, foretold = (own.sum((0, 1, 2)) + 1e-20 for own in (np.square(errors), variance))
    return round(pairs), (found / foretold).round(4).clip(1e-4)


def _even_shares(rng: np.random.Generator, rows: int, columns: int) -> Array:
    """Each column has a point in each equal part of 0 to 1, and is nearly uncorrelated with others.

    This is a Latin hypercube, decorrelated as by Owen (1994).
    """
    points, rank = rng.random((rows, columns)), min(rows - 1, columns)
    for _ in range(8):  # it has settled by then
        left, _, right = np.linalg.svd(points - points.mean(0), full_matrices=False)
        points = (left[:, :rank] @ right[:rank]).round(9).argsort(0, kind="stable").argsort(0)
    return (points + rng.random(points.shape)) / rows


def _add_up(numbers: Array) -> Array:
    """Over the second axis, a whole slice at a time, which rounds alike in a batch of any size."""
    return np.asarray(sum(numbers.swapaxes(0, 1)))


def _quantiles(encoding: Encoding, at: int, counts: Array) -> Array:
    """One feature's values at even shares of the training rows, from its counts by group.

    The summaries of one series are drawn at one share, so that they agree with each other.
    """
    feature, running = encoding.features[at], np.r_[0, np.cumsum(counts)] / counts.sum()
    shares = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS
    if feature.origin and "time since" in feature.name:  # a long one goes with few visits
        shares = 1 - shares
    group = np.searchsorted(running, shares, "right") - 1
    within = (shares - running[group]) / np.diff(running)[group]
    if feature.kind == "number":
        values = np.empty(shares.shape)
        for number in np.unique(group).tolist():
            values[group == number] = _numbers(encoding, at, number, within[group == number])
    else:  # a group is a level's position, or 0 or 1, except that all the rarer levels share one
        rarer = max(len(feature.levels) - RARER_LEVELS, 1)
        values = group + np.floor(within * rarer) * (group == RARER_LEVELS)
    return np.where(group == MISSING, np.nan, values)


def _numbers(encoding: Encoding, at: int, group: int, within: Array) -> Array | float:
    """The starts of the bins that are so far through one group of a feature's codes."""
    column, low = encoding.column_start[at], encoding.features[at].low
    if column == encoding.column_start[at + 1] or encoding.kind[column] != NUMBER:
        return low
    bins = slice(*encoding.bins.start[column : column + 2])
    starts = np.r_[low, encoding.bins.edge[bins][1:]]
    starts = starts[GROUP_OF_CODE[encoding.bins.code[bins].view(np.uint8)] == group]
    # Bins are equally wide in normal scores, so the outermost hold few of their group.
    place = {0: within**0.3, GROUPS - 2: 1 - (1 - within) ** 0.3}.get(group, within)
    return (
        starts[(place * starts.size).astype(int).clip(max=starts.size - 1)] if starts.size else low
    )
