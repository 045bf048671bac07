"""The table of results, which every output reads, and how it is measured.

Every model meets the same bootstrap resamples, so a difference's interval is that of paired data.
"""

import dataclasses
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.evaluate.metrics import AT_HORIZON, METRICS, OVERALL, Judged, Match, Observed
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Models, Predictions
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.strata import Covariate, find_strata

# Below these numbers of rows, threads would only contend for Python.
THREADED_ROUNDS, THREADED_HORIZONS = 5000, 50_000
MOST_CELLS = 2_000_000  # risks that are judged at once; each needs some 200 bytes meanwhile
# In these samples each row also helps to predict the others, so errors are correlated (Bates,
# Hastie and Tibshirani 2023). With weak features that doubles the variance, and the smaller fits
# add a bias. In simulations, intervals then needed this factor to cover 90%.
REUSED, WIDENING = ("cross-validated", "out-of-bag"), 1.6

Part = tuple[str, str]  # some of the rows, by a key and its value, such as ("group", "women")


class Figure(NamedTuple):
    """One row of the table: a metric's estimate, or one point of a curve."""

    metric: str
    time: float | None  # None is all of follow-up
    value: float  # NaN if it has no meaning
    interval: tuple[float, float] | None = None  # 95%
    note: str | None = None  # why it has no meaning
    point: dict[str, Any] | None = None  # a curve's columns, with None in the estimate's place
    sample: str = ""  # how the predictions were made
    rival: str | None = None  # whose it is, if not ours
    difference: bool = False  # whether it is ours minus that rival's
    part: Part | None = None  # None is the whole sample


class Results:
    """A long table of figures."""

    def __init__(self, figures: Collection[Figure]) -> None:
        self.figures = figures

    def __iter__(self) -> Iterator[Figure]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __contains__(self, metric: str) -> bool:
        return any(figure.metric == metric for figure in self)

    def __getitem__(self, metric: str) -> Figure:
        """The first figure of a metric."""
        return next(figure for figure in self if figure.metric == metric)

    def where(self, **fields: Any) -> "Results":
        """The figures that have these values."""
        return Results([f for f in self if all(getattr(f, k) == v for k, v in fields.items())])

    def split(self, *fields: str) -> dict[Any, "Results"]:
        """The figures for each value of these fields, in the table's order."""
        key = operator.attrgetter(*fields)
        parts: dict[Any, list[Figure]] = {}
        for figure in self:
            parts.setdefault(key(figure), []).append(figure)
        return {value: Results(figures) for value, figures in parts.items()}

    def horizons(self) -> dict[float, "Results"]:
        """The figures at each horizon."""
        return {time: at for time, at in self.split("time").items() if time is not None}


def as_columns(features: Sequence[Feature], values: Array) -> list[Covariate]:
    """From (features, rows) of values."""
    return [Covariate(f.name, own, f.levels) for f, own in zip(features, values, strict=True)]


def weigh(
    outcome: Outcome, models: Models, columns: Sequence[Covariate]
) -> tuple[StratifiedWeights, list[Covariate]]:
    """The weights that all the models share, and which columns or scores they depend on."""
    scores = [Covariate(name or "the score", own.ranking[:, 0]) for name, own in models.items()]
    stratum, used = find_strata(outcome, scores, columns)
    return StratifiedWeights.of(outcome, stratum), used


def measure(
    outcome: Outcome,
    columns: Sequence[Covariate],
    predicted: Predictions,
    workers: Workers,
    names: Collection[str],
) -> Results:
    """The metrics of these `names`, with no intervals."""
    weights, _ = weigh(outcome, {None: predicted}, columns)
    return compare(weights, {None: predicted}, EvaluateOptions(), workers, names)


def compare(
    weights: StratifiedWeights,
    models: Models,
    options: EvaluateOptions,
    workers: Workers,
    names: Collection[str] = METRICS,
) -> Results:
    """Each model's figures and each rival's differences, with intervals if there is a bootstrap."""
    places = [None, *range(models[None].horizons.size)]
    size = max(MOST_CELLS // (len(weights.outcome) * len(models)), 1)
    parts = (places[part] for part in slices(len(places), size))
    return Results(
        [f for part in parts for f in _figures(weights, models, part, options, workers, names)]
    )


def _figures(
    weights: StratifiedWeights,
    models: Models,
    places: list[int | None],
    options: EvaluateOptions,
    workers: Workers,
    names: Collection[str],
) -> Iterator[Figure]:
    """At the horizons in these places, where None is all of follow-up."""
    whole, rows = Observed(weights), len(weights.outcome)
    team = workers if rows > THREADED_HORIZONS and len(places) > 1 else Workers(1)
    keys = [(rival, at) for rival in models for at in places]
    judges = team.each(lambda key: _Judge(whole, models, key[0], key[1], options, names), keys)
    subject = np.unique(weights.outcome.subject, return_inverse=True)[1]

    def one_round(number: int) -> list[Array]:
        random = np.random.default_rng([options.seed, number])
        drawn = Observed(weights.reweighted(_resampled(weights.outcome.weight, subject, random)))
        return [judge.estimates(drawn) for judge in judges]

    team = workers if rows > THREADED_ROUNDS else dataclasses.replace(workers, jobs=1)
    rounds = team.each(one_round, range(options.bootstrap or 0), "Bootstrapping")
    ours = {}
    for number, judge in enumerate(judges):
        for figures, draws in judge.by_metric([each[number] for each in rounds]):
            yield from _estimated(figures, draws, figures[0].sample in REUSED)
            metric, time = METRICS[figures[0].metric], figures[0].time
            if judge.rival is None:
                ours[metric.name, time] = draws
            elif metric.rivals == "difference" and (metric.name, time) in ours:
                gaps = ours[metric.name, time] - draws
                reused = figures[0].sample in REUSED or models[None].sample in REUSED
                yield from _estimated([f._replace(difference=True) for f in figures], gaps, reused)


class _Judge:
    """Measures one model at one horizon: at once in the whole sample, and then in any round."""

    def __init__(
        self,
        whole: Observed,
        models: Models,
        rival: str | None,
        at: int | None,
        options: EvaluateOptions,
        names: Collection[str],
    ) -> None:
        predicted = models[rival]
        self.rival, self.judged = rival, Judged(whole, predicted, at, options)
        match = Match(self.judged, whole)
        # Means over different times cannot be compared.
        alike = np.array_equal(predicted.times, models[None].times)
        self.metrics = []  # each with its figures
        for metric in OVERALL if at is None else AT_HORIZON:
            note = match.why_no_comparison if metric.compares else None
            if (
                metric.name not in names
                or (metric.needs and getattr(predicted, metric.needs) is None)
                or (rival and metric.rivals == "none")
                or (metric.needs in ("curves", "periods") and not alike)
                or (metric.columns and note)
            ):
                continue
            values = np.atleast_1d(np.nan if note else metric.compute(match)).tolist()
            points = _points(metric.columns(match)) if metric.columns else [None]
            figures = [
                Figure(
                    metric.name, match.horizon, value, None, note, point, predicted.sample, rival
                )
                for value, point in zip(values, points, strict=True)
            ]
            self.metrics += [(metric, figures)] if figures else []

    def estimates(self, observed: Observed) -> Array:
        """The values of all its figures in a round, with NaN for any that the round cannot make."""
        match = Match(self.judged, observed)
        return np.hstack(
            [
                metric.compute(match)
                if metric.needs and not (metric.compares and match.why_no_comparison)
                else np.full(len(figures), np.nan)
                for metric, figures in self.metrics
            ]
        )

    def by_metric(self, rounds: list[Array]) -> Iterator[tuple[list[Figure], Array]]:
        """Each metric's figures, and their (1 + rounds, figures) of values, the sample's first."""
        start = 0
        for _, figures in self.metrics:
            own = slice(start, start := start + len(figures))
            yield figures, np.array([[f.value for f in figures], *(each[own] for each in rounds)])


def _points(columns: dict[str, Any]) -> list[dict[str, Any] | None]:
    count = max(len(column) for column in columns.values() if column is not None)
    lists = ([None] * count if own is None else np.array(own).tolist() for own in columns.values())
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*lists, strict=True)]


def _resampled(weight: Array, subject: Array, random: np.random.Generator) -> Array:
    """Subjects are drawn with replacement. The rows stay in place, and only weights change."""
    subjects = int(subject.max()) + 1
    drawn = weight * np.bincount(random.integers(subjects, size=subjects), None, subjects)[subject]
    return drawn if drawn.any() else weight


def _estimated(figures: list[Figure], draws: Array, widen: bool) -> Iterator[Figure]:
    """With the values of the first draw, and percentile intervals where most rounds made one."""
    metric, values, rounds = METRICS[figures[0].metric], draws[0], draws[1:]
    if not metric.needs:
        yield from figures
        return
    if widen and metric.of_model and not metric.columns:
        rounds = values + WIDENING * (rounds - values)
        rounds = rounds.clip(0, 1) if metric.share and not figures[0].difference else rounds
    defined = (2 * np.isnan(rounds).sum(0) < len(rounds)) & ~np.isnan(values)
    bounds = np.zeros((values.size, 2))
    if defined.any():
        bounds[defined] = np.nanquantile(rounds[:, defined], [0.025, 0.975], axis=0).T
    for at, figure in enumerate(figures):
        interval = tuple(bounds[at].tolist()) if defined[at] else None
        yield figure._replace(value=float(values[at]), interval=interval)
