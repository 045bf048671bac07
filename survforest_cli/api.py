"""The Python API: the commands, with DataFrames in and out."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from survforest_cli.errors import InputError, listing
from survforest_cli.evaluate import evaluation
from survforest_cli.evaluate.fit_and_measure import fit_and_measure
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.explain.dependence import dependence
from survforest_cli.explain.importance import rank_features
from survforest_cli.explain.options import DependenceOptions, ImportanceOptions
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.study import read_study
from survforest_cli.io.atomic import replacing
from survforest_cli.io.frames import as_frame, as_table, outcome_columns
from survforest_cli.io.table import Source, Table
from survforest_cli.methods.settings import Settings
from survforest_cli.model import storage
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers, available_cores
from survforest_cli.predict.batches import TableScorer
from survforest_cli.predict.options import PredictOptions
from survforest_cli.present.dependence import dependence_table
from survforest_cli.present.evaluation import evaluation_table
from survforest_cli.present.importance import importance_table
from survforest_cli.present.summary import summary_document
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables, locate

__all__ = ["InputError", "SurvivalForest", "evaluate_scored", "load"]

DEFAULTS = vars(Settings()) | vars(OutcomeRoles()) | vars(FeatureRoles()) | {"jobs": None}


class SurvivalForest:
    """A survival model. Its parameters are the options of `survforest fit`, and `jobs`.

    Each method takes the matching command's options as keywords. The outcome is in `X`, or is
    given as `y`: a DataFrame, or scikit-survival's structured array.
    """

    def __init__(self, **params: Any) -> None:
        self.set_params(**DEFAULTS | params)

    def fit(self, X: Any, y: Any = None, visits: Any = None) -> Self:
        """Fit to a DataFrame or an array, as `survforest fit` does to a file."""
        data = Tables(*_with_outcome(X, y, self._group(OutcomeRoles)), _second(visits))
        study = read_study(data, self._group(FeatureRoles), self._workers())
        self.model_ = fit_and_measure(study, self._group(Settings), self._workers())
        return self

    def predict(self, X: Any, visits: Any = None, **options: Any) -> Any:
        """A DataFrame on X's index. With no options, a Series of scores, as scorers expect."""
        asked = PredictOptions(**options or {"type": "score"})
        table, model = as_table(self._frame(X)), self._model()
        scorer = TableScorer(
            model, Source(table.header, table.pieces), asked, self._workers(), _second(visits)
        )
        batches = [batch for batch, _ in scorer.batches(lambda _: None)]
        frame = pa.concat_tables(batch.result for batch in batches).to_pandas()
        scorer.counts.announce(model, scorer.moments.conditional)
        rows = np.concatenate([batch.source.positions for batch in batches]) - 1
        frame.index = as_frame(X).index[rows].repeat(len(frame) // max(rows.size, 1))
        return frame if options else frame["score"]

    def evaluate(self, X: Any, y: Any = None, **options: Any) -> pd.DataFrame:
        """The table of `survforest evaluate`; out of bag on the training data."""
        data, asked = self._tables(X, y, options), EvaluateOptions(**options)
        result = evaluation.evaluate_model(self._model(), data, asked, self._workers())
        return evaluation_table(result).to_pandas()

    def score(self, X: Any, y: Any = None) -> float:
        """Harrell's C; out of bag on the training data."""
        metrics = self.evaluate(X, y)
        return float(metrics.value[metrics.metric == "harrell_c"].iloc[0])

    def importance(self, X: Any, y: Any = None, **options: Any) -> pd.DataFrame:
        """The table of `survforest importance`; out of bag on the training data."""
        data, asked = self._tables(X, y, options), ImportanceOptions(**options)
        result = rank_features(self._model(), data, asked, self._workers())
        return importance_table(result).to_pandas()

    def partial_dependence(self, X: Any, feature: Any, **options: Any) -> pd.DataFrame:
        """The table of `survforest pdp`, for one feature or a list of them."""
        data = self._tables(X, None, options)
        asked = DependenceOptions([feature] if isinstance(feature, str) else feature, **options)  # type: ignore[arg-type]
        results = dependence(self._model(), data, asked, self._workers())
        return dependence_table(results, asked.ice).to_pandas()

    def summary(self) -> dict[str, Any]:
        """What `survforest inspect --json` prints."""
        return summary_document(self._model())

    def save(self, path: str | Path) -> None:
        """Write the model file that the commands read."""
        with replacing(path) as file:
            storage.save(self._model(), file, self._workers())

    # scikit-learn's protocol

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every parameter, by name."""
        return {name: getattr(self, name) for name in DEFAULTS}

    def set_params(self, **params: Any) -> Self:
        """Change parameters, for the next fit."""
        if unknown := params.keys() - DEFAULTS.keys():
            raise InputError(f"SurvivalForest has no parameter {listing(sorted(unknown))}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, categorical=True, string=True)
        return Tags(None, TargetTags(required=False), input_tags=inputs)

    def __repr__(self) -> str:
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v is not DEFAULTS[k])
        return f"SurvivalForest({', '.join(changed)})"

    def _group(self, group: Any) -> Any:
        return group(**{name: getattr(self, name) for name in group.__match_args__})

    def _workers(self) -> Workers:
        jobs = self.get_params()["jobs"]
        return Workers(jobs if jobs and jobs > 0 else available_cores())

    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise InputError("This SurvivalForest is not fitted yet. Call fit first.")
        return self.model_

    def _tables(self, X: Any, y: Any, options: dict[str, Any]) -> Tables:
        """Takes `visits` and the outcome's options out of `options`."""
        own = self._model().roles
        roles = _take_roles(options, **{} if y is None else {"time": own.time, "event": own.event})
        return Tables(
            *_with_outcome(self._frame(X), y, roles), _second(options.pop("visits", None))
        )

    def _frame(self, X: Any) -> pd.DataFrame:
        """An array's columns are known only by their places, so it must have just as many."""
        frame, expected = as_frame(X), self._model().training.table_columns
        by_place = all(name == f"x{place}" for place, name in enumerate(frame.columns))
        if by_place and frame is not X and expected not in (None, frame.shape[1]):
            raise InputError(f"X has {frame.shape[1]} columns, and the model has seen {expected}.")
        return frame


def _take_roles(options: dict[str, Any], **defaults: Any) -> OutcomeRoles:
    return OutcomeRoles(
        **defaults | {k: options.pop(k) for k in vars(OutcomeRoles()).keys() & options}
    )


def _second(visits: Any) -> Table | None:
    if visits is None:
        return None
    table = as_table(visits)
    return dataclasses.replace(table, header=dataclasses.replace(table.header, source="the visits"))


def _with_outcome(X: Any, y: Any, roles: OutcomeRoles) -> tuple[Table, OutcomeRoles]:
    if y is None:
        return as_table(X), roles
    columns, time, event = outcome_columns(y, roles.time, roles.event)
    roles = dataclasses.replace(roles, time=time, event=event)
    table = as_table(X, columns)
    # Any other column of y would otherwise become a feature.
    if spare := columns.keys() - set(locate(table.header, roles).columns):
        raise InputError(f"y has columns with no role in the outcome: {listing(sorted(spare))}.")
    return table, roles


def load(path: str | Path) -> SurvivalForest:
    """Open a model saved by `save` or by `survforest fit`."""
    model = storage.load(path, Workers())
    stated = {k: v for k, v in (vars(model.asked) | vars(model.roles)).items() if v != DEFAULTS[k]}
    forest = SurvivalForest(**stated)
    forest.model_ = model
    return forest


def evaluate_scored(scored: Any, **options: Any) -> pd.DataFrame:
    """Judge a DataFrame with the outcome and risk_T or survival_T columns, from any tool."""
    data = Tables(as_table(scored), _take_roles(options), _second(options.pop("visits", None)))
    given = data, EvaluateOptions(**options), Workers()
    result = evaluation.evaluate_scored(*given)
    return evaluation_table(result).to_pandas()
