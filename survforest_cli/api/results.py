"""Run a command's work on DataFrames or arrays, and give its result as a DataFrame or a figure."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from survforest_cli.api.keywords import gather, takes
from survforest_cli.errors import InputError, listing
from survforest_cli.evaluate import evaluation
from survforest_cli.evaluate.evaluation import Evaluation
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.explain.contributions import RowExplainer
from survforest_cli.explain.options import ExplainOptions
from survforest_cli.io.frames import as_table, outcome_columns, warn_if_unaligned
from survforest_cli.io.table import Source, Table
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.batches import Batch, TableScorer
from survforest_cli.predict.totals import TotalsScorer
from survforest_cli.present import plots
from survforest_cli.present.accuracy import accuracy_figure
from survforest_cli.present.contributions import contributions_figure
from survforest_cli.present.curves import curves_figure, totals_figure
from survforest_cli.present.evaluation import evaluation_document, evaluation_table
from survforest_cli.present.page import heard_warnings, validation_page
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables, locate


def tables_of(X: Any, y: Any, visits: Any, roles: OutcomeRoles, training: bool = False) -> Tables:
    """The user's data as the commands would have read it, with the columns of y joined to X."""
    second = None if visits is None else as_table(visits, source="the visits")
    if y is None:
        return Tables(as_table(X), roles, second)
    warn_if_unaligned(X, y)
    columns, time, event = outcome_columns(y, roles.time, roles.event, roles.no_censoring)
    roles = dataclasses.replace(roles, time=time, event=event)
    table = as_table(X, columns)
    # Any other column of y would otherwise become a feature.
    if training and (spare := columns.keys() - set(locate(table.header, roles).columns)):
        raise InputError(f"y has columns with no role in the outcome: {listing(sorted(spare))}.")
    return Tables(table, roles, second)


def source_of(data: Tables) -> Source:
    """The table as if it were an open file, to be scored in batches."""
    return Source(data.table.header, data.table.pieces)


def rivals_of(against: Mapping[str, Any] | None) -> dict[str, Model | Table]:
    """Each fitted forest's model, and each table of scores."""
    if not isinstance(against, Mapping | None):
        raise InputError("against takes a dict of forests or scored tables, by name.")
    return {
        name: rival.model_ if hasattr(rival, "model_") else as_table(rival, source=name)
        for name, rival in (against or {}).items()
    }


def figure_of(draw: Callable[[], Any]) -> Any:
    """A matplotlib Figure, in the style of the commands' plots."""
    plots.require_matplotlib("A plot")
    with plots.style():
        return draw()


def score_all(scorer: TableScorer) -> list[Batch]:
    """Score every row, and log the run's counts."""
    batches = [batch for batch, _ in scorer.batches(lambda _: None)]
    scorer.counts.announce(scorer.model, scorer.moments.conditional)
    return batches


def predictions(scorer: TableScorer, index: pd.Index, plot: bool) -> Any:
    """A DataFrame on the `index` of the rows that were scored, or the first rows' curves."""
    batches = score_all(scorer)
    if isinstance(scorer, TotalsScorer):
        table = scorer.table()
        return figure_of(lambda: totals_figure(table, scorer)) if plot else table.to_pandas()
    if plot:
        unit = scorer.model.roles.time_unit
        return figure_of(lambda: curves_figure(scorer.curves(batches[0].source), unit))
    frame = pa.concat_tables(batch.result for batch in batches).to_pandas()
    rows = np.concatenate([batch.source.positions for batch in batches]) - 1
    lines_per_row = len(frame) // max(rows.size, 1)  # several, in the long form
    frame.index = index[rows].repeat(lines_per_row)
    return frame


def explanations(
    model: Model, data: Tables, asked: ExplainOptions, background: Any, plot: bool, workers: Workers
) -> Any:
    """The contributions as a DataFrame, or their figure."""
    rows = None if background is None else as_table(background, source="the background")
    explainer = RowExplainer(model, source_of(data), asked, workers, data.visits, rows)
    table = pa.concat_tables(batch.result for batch in score_all(explainer))
    if plot:
        unit, after = model.roles.time_unit, explainer.moments.origin
        return figure_of(lambda: contributions_figure(table, unit, after))
    return table.to_pandas()


def evaluate_options(given: Mapping[str, Any], html: bool) -> EvaluateOptions:
    """A page has the defaults and needs that it has on the command line."""
    options = gather(EvaluateOptions, given)
    if not html:
        return options
    plots.require_matplotlib("A page")
    return options.for_page()


def report(evaluate: Callable[[], Evaluation], plot: bool, json: bool, html: bool) -> Any:
    """An evaluation as its figure, its page, its JSON document or its table."""
    if html:
        with heard_warnings() as warnings:
            return validation_page(evaluate(), warnings)
    result = evaluate()
    if plot:
        return figure_of(lambda: accuracy_figure(result))
    return evaluation_document(result) if json else evaluation_table(result).to_pandas()


@takes(EvaluateOptions, OutcomeRoles)
def evaluate_scored(
    scored: Any,
    *,
    against: Mapping[str, Any] | None = None,
    plot: bool = False,
    json: bool = False,
    html: bool = False,
    **options: Any,
) -> Any:
    """Judge a table with the outcome and risk_T or survival_T columns, from any tool.

    The result is as that of `SurvivalForest.evaluate`.

    >>> metrics = evaluate_scored(test.join(forest.predict(test, at=5)))
    """
    data = Tables(as_table(scored), gather(OutcomeRoles, options))
    asked = evaluate_options(options, html)
    rivals = rivals_of(against)
    return report(
        lambda: evaluation.evaluate_scored(data, asked, Workers(), rivals), plot, json, html
    )
