"""Evaluate a model on a table, or any tool's predictions: what the `evaluate` command does."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, counted, listing, log, quoted
from survforest_cli.evaluate.cross_validation import subgroups
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.results import Part, Results, compare, weigh
from survforest_cli.evaluate.rivals import Against, scored_horizons
from survforest_cli.evaluate.scoring import Scored, pooled, score_model, score_table
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.outputs import horizons_for, label
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.reading import Tables
from survforest_cli.survival.strata import Covariate

PLOTTED_TIMES = 50
NOTABLE = 0.01  # a share of the rows; fewer that are not followed cannot move a figure much


class Evaluation(NamedTuple):
    """The table of results with its notes, and what it was measured on."""

    results: Results
    notes: tuple[str, ...]
    options: EvaluateOptions
    scored: Scored
    weights: StratifiedWeights
    time_unit: str | None
    name: str = "the model"
    model: Model | None = None

    @property
    def sample(self) -> str:
        """How our predictions were made."""
        return self.scored.models[None].sample

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.scored.models if name]

    @property
    def ours(self) -> Results:
        """Our own figures for the whole sample."""
        return self.results.where(rival=None, part=None)

    def over_time(self, rival: str | None) -> Results:
        """For a plot: a model's AUC and Brier score at many times."""
        predicted = self.scored.models[rival]
        if predicted.risk is None or predicted.curves is None:
            return Results([])
        count = int(np.searchsorted(predicted.times, predicted.horizons.max(), "right"))
        picks = np.arange(count - 1, -1, -max(count // PLOTTED_TIMES, 1))
        times = np.r_[predicted.times[picks], predicted.horizons.max()]
        times, first = np.unique(times, return_index=True)
        last = predicted.risk[:, predicted.horizons.argmax()]
        risk = np.c_[predicted.curves[:, picks], last][:, first]
        picked = Predictions(times, np.c_[predicted.ranking[:, 0], risk], risk)
        names = ("events", "auc", "brier", "observed_risk")
        return compare(self.weights, {None: picked}, EvaluateOptions(), Workers(1), names)


def evaluate_model(
    model: Model,
    data: Tables,
    options: EvaluateOptions,
    workers: Workers,
    against: Against | None = None,
) -> Evaluation:
    """On new data, out of bag, or by fitting it again."""
    model, against = model.about(options.cause), against or {}
    tables = [rival for rival in against.values() if isinstance(rival, Table)]
    if options.score and not tables:
        raise InputError("--score names a column of a scored table. A model has its own score.")
    # A rival's table has predictions at only its own horizons, so those are the default.
    at = options.at or next(filter(None, (scored_horizons(t, options.cause) for t in tables)), ())
    horizons = horizons_for(model.grid, at, bool(options.landmark or options.given)).times
    parts = [
        score_model(model, data, landmark, horizons, options, workers, against)
        for landmark in options.landmark or [None]
    ]
    unit = data.roles.time_unit or model.roles.time_unit
    del data  # its text takes as much memory as all the metrics
    pa.default_memory_pool().release_unused()
    result = _evaluate(parts, options, workers, unit)
    if result.sample == "recalibration":
        log.warning("The model was recalibrated to these rows. Use other data, or --folds.")
    return result._replace(model=model)


def evaluate_scored(
    data: Tables, options: EvaluateOptions, workers: Workers, against: Against | None = None
) -> Evaluation:
    """On a table that holds its own predictions."""
    if options.cross_validated or options.refit:
        asked = "--refit" if options.refit else "--folds"
        raise InputError(f"{asked} needs a model to refit: survforest evaluate MODEL DATA.")
    parts = list[Scored]()
    for landmark in options.landmark or [None]:
        parts.append(score_table(data, landmark, options, workers, against or {}))
        at = tuple(map(label, parts[0].models[None].horizons))  # later landmarks must share them
        options = dataclasses.replace(options, at=at)
    result = _evaluate(parts, options, workers, data.roles.time_unit)
    return result._replace(name=data.table.header.source)


def _evaluate(
    parts: Sequence[Scored], options: EvaluateOptions, workers: Workers, unit: str | None
) -> Evaluation:
    """Judge the whole sample, and then each group and landmark as if it were alone."""
    whole = pooled(parts)
    weights, columns = _weights(whole, options)
    horizons = whole.models[None].horizons
    figures = list(compare(weights, whole.models, options, workers))
    warnings = list(_unfollowed(weights, columns, horizons, ""))
    for part, scored in _subsamples(whole, parts, options):
        own, own_columns = _weights(scored, options)
        figures += [f._replace(part=part) for f in compare(own, scored.models, options, workers)]
        warnings += _unfollowed(own, own_columns, horizons, f" in {quoted(part[1])}")
    notes = []
    if columns:
        notes.append(
            f"The chance of being observed depends on {listing(c.name for c in columns)}, and "
            "the weights allow for that. --censoring marginal ignores it."
        )
        log.info(notes[0])
    for warning in warnings:
        log.warning(warning)
    return Evaluation(Results(figures), (*notes, *warnings), options, whole, weights, unit)


def _subsamples(
    whole: Scored, parts: Sequence[Scored], options: EvaluateOptions
) -> Iterator[tuple[Part, Scored]]:
    """Each set of rows that is also reported apart. A new key needs only a line here."""
    if by := options.grouped_by:
        column = whole.table.header.find(by, "--by")
        # Numbers that name folds or a feature's levels are not cut at their quartiles.
        named = any(feature.name == column and feature.levels for feature in whole.features)
        cut = not (named or by == options.folds_by)
        for name, rows in subgroups(whole.table, whole.outcome, column, cut).items():
            yield ("group", name), whole.take(rows)
    for name, flags in whole.moments.items():
        if whole.outcome.weight[flags].any():
            yield ("moment", name), whole.take(np.flatnonzero(flags))
    if len(parts) > 1:
        yield from ((("landmark", part.landmarks[0]), part) for part in parts)


def _weights(scored: Scored, options: EvaluateOptions) -> tuple[StratifiedWeights, list[Covariate]]:
    if options.censoring == "marginal":
        return StratifiedWeights.of(scored.outcome), []
    columns = scored.columns
    if scored.landmark is not None:  # a later one leaves less time to be followed
        columns.append(Covariate("landmark", scored.landmark, scored.landmarks))
    return weigh(scored.outcome, scored.models, columns)


def _unfollowed(
    weights: StratifiedWeights, columns: Sequence[Covariate], horizons: Array, where: str
) -> Iterator[str]:
    """Who cannot be judged for want of follow-up, at the first and last horizon with any."""
    if not columns:
        return
    shares, found = weights.shares(horizons), []
    for at in np.argsort(horizons):
        when = f"time {label(horizons[at])}{where}"
        faint = np.flatnonzero(shares[:-1, at] < weights.sizes / 2)
        rows = np.concatenate([np.empty(0, int), *(weights.own[number].rows for number in faint)])
        if shares[-1, at]:
            if weights.known_at(horizons[at]).complete:
                found.append(
                    f"Hardly any kind of row is observed all the way to {when}. So the weights "
                    "there ignore the features, and the figures may be biased."
                )
        elif rows.size >= NOTABLE * len(weights.outcome):
            _, kind = max(_description(column, rows) for column in columns)
            found.append(
                f"A group of {counted(rows.size, 'row')} has little or no follow-up to {when} "
                f"({kind}). The figures there describe the other rows."
            )
    yield from dict.fromkeys(found[:1] + found[-1:])


def _description(column: Covariate, rows: Array) -> tuple[float, str]:
    """How well a column's usual values among these rows single them out, and those in words."""
    values = np.nan_to_num(column.values, nan=np.inf)
    low, high = np.quantile(values[rows], [0.05, 0.95], method="nearest")
    if column.levels:
        kinds, counts = np.unique(values[rows], return_counts=True)
        low = high = kinds[counts.argmax()]
    within = (low <= values) & (values <= high)
    span = f"{low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
    if np.isinf(low) or column.levels:
        span = "missing" if np.isinf(low) else quoted(column.levels[int(low)])
    overlap = within[rows].sum() / (within.sum() + rows.size)
    return float(overlap), f"{quoted(column.name)} is mostly {span}"
