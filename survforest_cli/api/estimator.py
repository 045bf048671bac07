"""`SurvivalForest`: one method for each command, and scikit-learn's protocol."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from survforest_cli.api import curves, results
from survforest_cli.api.keywords import Values, fields_of, gather, refuse_unknown, takes
from survforest_cli.api.results import figure_of, rivals_of, source_of, tables_of
from survforest_cli.errors import InputError
from survforest_cli.evaluate.evaluation import evaluate_model
from survforest_cli.evaluate.fit_and_measure import fit_and_measure
from survforest_cli.evaluate.options import EvaluateOptions, RecalibrateOptions
from survforest_cli.evaluate.recalibration import recalibrate_model
from survforest_cli.explain.dependence import dependence
from survforest_cli.explain.importance import rank_features
from survforest_cli.explain.options import DependenceOptions, ExplainOptions, ImportanceOptions
from survforest_cli.explain.reasons import ReasonScorer
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.study import read_study
from survforest_cli.io.atomic import replacing
from survforest_cli.io.frames import columns_of, has_names, index_of
from survforest_cli.io.options import Reading
from survforest_cli.kernels.types import Array
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import METHODS
from survforest_cli.model import storage
from survforest_cli.model.model import Model
from survforest_cli.options import split_list
from survforest_cli.parallel import Workers, available_cores, connect
from survforest_cli.predict.batches import TableScorer
from survforest_cli.predict.monitoring import limits_drift
from survforest_cli.predict.options import Checks, ForecastOptions, PredictOptions
from survforest_cli.predict.outputs import AT_HORIZONS
from survforest_cli.predict.totals import TotalsScorer
from survforest_cli.present.dependence import dependence_figure, dependence_table
from survforest_cli.present.importance import importance_figure, importance_table
from survforest_cli.present.summary import summary_document
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables

PARAMETERS = fields_of(Settings, OutcomeRoles, FeatureRoles, fields_of(Reading)["na"])
DEFAULTS = {name: field.default for name, field in PARAMETERS.items()}
DEFAULTS |= {"visits": None, "at": (), "jobs": None}


class SurvivalForest:
    """A survival model. Its parameters are the options of `survforest fit`.

    `X` is a pandas, polars or Arrow table, or an array. The outcome is in `X`, or is `y`: a table,
    or scikit-survival's structured array. `visits` is a second table, of measurements over time.
    With `plot=True`, a method returns a matplotlib Figure in place of its table. `scheduler` is
    the address of a Dask cluster to work on.

    >>> forest = SurvivalForest(time="time", event="event", trees=20).fit(train)
    """

    @takes(*PARAMETERS.values())
    def __init__(
        self, *, visits: Any = None, at: Values = (), jobs: int | None = None, **options: Any
    ) -> None:
        """Keep the parameters, which `fit` checks. `jobs` is threads; None is one a core.

        `visits` and `at` serve every method that is not given its own, since scikit-learn's tools
        pass only X and y.

        >>> rsf = SurvivalForest(method="rsf", trees=100, exclude=["noise"])
        """
        vars(self).update(DEFAULTS | options, visits=visits, at=at, jobs=jobs)

    @takes()
    def fit(
        self, X: Any, y: Any = None, visits: Any = None, *, scheduler: str | None = None
    ) -> Self:
        """Fit the model, as `survforest fit` does, and return it.

        >>> cox = SurvivalForest(method="cox").fit(train[["age"]], train[["time", "event"]])
        """
        params = self.get_params()
        names = list(columns_of(X))
        data = tables_of(X, y, self._visits(visits), gather(OutcomeRoles, params), training=True)
        data = data._replace(table=data.table.with_na(split_list(params["na"])))
        settings, choice = gather(Settings, params), gather(FeatureRoles, params)
        study = read_study(data, choice, self._workers(), METHODS[settings.method].linear)
        with self._cluster(scheduler) as workers:
            self.model_ = fit_and_measure(study, settings, workers)
        self._remember_columns(names, has_names(X))
        return self

    @takes(PredictOptions, Checks)
    def predict(self, X: Any, visits: Any = None, *, plot: bool = False, **options: Any) -> Any:
        """A DataFrame on X's index. With no options, a Series of scores, as scorers expect.

        If the forest has its own `at`, those are the risks by then. With `totals`, there is a row
        for each horizon. The plot has those, or the first rows' curves.

        >>> list(forest.predict(test, at=[3, 8]))
        ['risk_3', 'risk_8']
        """
        data = self._tables(X, None, visits, {})
        checks = gather(Checks, options)
        asked = options if options or plot or self._with_at({}) else {"type": "score"}
        scorer = self._scorer(data, asked, watch_drift=limits_drift(self._model(), checks))
        result = results.predictions(scorer, index_of(X, len(data.table)), plot)
        scorer.counts.enforce(scorer.model, checks)
        return result if options or plot else result[scorer.outputs.names].squeeze("columns")

    @takes(PredictOptions)
    def monitor(self, X: Any, visits: Any = None, **options: Any) -> dict[str, Any]:
        """What `survforest predict --summary` saves: counts of surprising values, and the drift.

        >>> forest.monitor(test)["unseen_levels"]
        0
        """
        scorer = self._scorer(self._tables(X, None, visits, {}), options, watch_drift=True)
        results.score_all(scorer)
        return scorer.counts.document(scorer.model)

    @takes(EvaluateOptions, OutcomeRoles)
    def evaluate(
        self,
        X: Any,
        y: Any = None,
        visits: Any = None,
        *,
        against: Mapping[str, Any] | None = None,
        plot: bool = False,
        json: bool = False,
        html: bool = False,
        **options: Any,
    ) -> Any:
        """The table of `survforest evaluate`, or its `json` or `html`; out of bag on training data.

        `against` has other forests, or tables of scores, by name.

        >>> cox = SurvivalForest(method="cox").fit(train)
        >>> metrics = forest.evaluate(test, at=5, against={"cox": cox})
        """
        data = self._tables(X, y, visits, options)
        asked = results.evaluate_options(self._with_at(options), html)
        model, rivals = self._model(), rivals_of(against)
        return results.report(
            lambda: evaluate_model(model, data, asked, self._workers(), rivals), plot, json, html
        )

    @takes(RecalibrateOptions, OutcomeRoles)
    def recalibrate(self, X: Any, y: Any = None, visits: Any = None, **options: Any) -> Any:
        """A new SurvivalForest, with its baseline and slope fitted to these rows.

        >>> local = forest.recalibrate(test)
        """
        data = self._tables(X, y, visits, options)
        asked = gather(RecalibrateOptions, options)
        change = recalibrate_model(self._model(), data, asked, self._workers())
        kept = {name: getattr(self, name) for name in DEFAULTS.keys() - PARAMETERS}
        return from_model(change.model).set_params(**kept)

    @takes(ExplainOptions)
    def explain(
        self,
        X: Any,
        visits: Any = None,
        *,
        background: Any = None,
        plot: bool = False,
        **options: Any,
    ) -> Any:
        """The table of `survforest explain`: each feature's share of each row's risk.

        >>> shares = forest.explain(test[:3], at=5)
        """
        data = self._tables(X, None, visits, {})
        asked = gather(ExplainOptions, self._with_at(options))
        return results.explanations(self._model(), data, asked, background, plot, self._workers())

    @takes(ImportanceOptions, OutcomeRoles)
    def importance(
        self,
        X: Any,
        y: Any = None,
        visits: Any = None,
        *,
        plot: bool = False,
        scheduler: str | None = None,
        **options: Any,
    ) -> Any:
        """The table of `survforest importance`; out of bag on the training data.

        >>> forest.importance(train).feature[0]
        'age'
        """
        data = self._tables(X, y, visits, options)
        asked = gather(ImportanceOptions, self._with_at(options))
        with self._cluster(scheduler) as workers:
            found = rank_features(self._model(), data, asked, workers)
        if plot:
            return figure_of(lambda: importance_figure(found))
        return importance_table(found).to_pandas()

    @takes(DependenceOptions)
    def partial_dependence(
        self,
        X: Any,
        feature: Any,
        visits: Any = None,
        *,
        plot: bool = False,
        scheduler: str | None = None,
        **options: Any,
    ) -> Any:
        """The table of `survforest pdp`, for one feature or a list of them.

        >>> figure = forest.partial_dependence(test, "age", at=5, plot=True)
        """
        options["feature"] = [feature] if isinstance(feature, str) else feature
        data = self._tables(X, None, visits, {})
        asked = gather(DependenceOptions, self._with_at(options))
        with self._cluster(scheduler) as workers:
            found = dependence(self._model(), data, asked, workers)
        if plot:
            return figure_of(lambda: dependence_figure(found, self._model().roles.time_unit))
        return dependence_table(found, asked.ice).to_pandas()

    def summary(self) -> dict[str, Any]:
        """What `survforest inspect --json` prints.

        >>> forest.summary()["method"]
        'oblique'
        """
        return summary_document(self._model())

    def save(self, path: str | Path) -> None:
        """Write the model file that the commands read.

        >>> forest.save("trial.sforest")
        """
        with replacing(path) as file:
            storage.save(self._model(), file, self._workers())

    @takes(ForecastOptions)
    def export(self, path: str | Path, **options: Any) -> None:
        """Write the ONNX file of `survforest export`.

        >>> forest.export("trial.onnx", at=[3, 8])
        """
        from survforest_cli.export.graph import to_onnx

        asked = gather(ForecastOptions, self._with_at(options))
        with replacing(path) as file:
            file.write(to_onnx(self._model(), asked, self._workers()))

    # scikit-survival's protocol

    def predict_survival_function(self, X: Any, return_array: bool = False) -> Array:
        """One step function for each row, or an array of their values at `unique_times_`.

        >>> survival_at_5 = [curve(5) for curve in forest.predict_survival_function(test)]
        """
        return curves.predict(self.predict, X, "survival", self._times(), return_array)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> Array:
        """As `predict_survival_function`, for the cumulative hazard.

        >>> hazards = forest.predict_cumulative_hazard_function(test, return_array=True)
        """
        return curves.predict(self.predict, X, "cumhaz", self._times(), return_array)

    # scikit-learn's protocol

    @takes()
    def score(self, X: Any, y: Any = None, visits: Any = None) -> float:
        """Harrell's C; out of bag on the training data.

        >>> forest.score(test) > 0.5
        True
        """
        metrics = self.evaluate(X, y, visits)
        return float(metrics.value[metrics.metric == "harrell_c"].iloc[0])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every parameter, by name.

        >>> SurvivalForest(trees=50).get_params()["trees"]
        50
        """
        return {name: getattr(self, name) for name in DEFAULTS}

    def set_params(self, **params: Any) -> Self:
        """Change parameters, for the next fit.

        >>> SurvivalForest().set_params(method="cox")
        SurvivalForest(method='cox')
        """
        refuse_unknown("SurvivalForest", params, DEFAULTS)
        vars(self).update(params)
        return self

    @property
    def feature_importances_(self) -> NoReturn:
        """Not available. RFE would hide the reason if this raised an AttributeError."""
        failure = NotImplementedError if hasattr(self, "model_") else AttributeError
        raise failure(
            "SurvivalForest measures importance on data, so it has no feature_importances_ for "
            "RFE. Call importance(X, y), or use SequentialFeatureSelector."
        )

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        # As a regressor of the score, it suits PartialDependenceDisplay.
        inputs = InputTags(allow_nan=True, categorical=True, string=True, sparse=True)
        target = TargetTags(required=False, positive_only=True)
        return Tags("regressor", target, regressor_tags=RegressorTags(), input_tags=inputs)

    def __repr__(self) -> str:
        changed = (f"{k}={v!r:.60}" for k, v in self.get_params().items() if v is not DEFAULTS[k])
        return f"SurvivalForest({', '.join(changed)})"

    def _remember_columns(self, names: list[str], named: bool) -> None:
        self.n_features_in_ = len(names)
        self.unique_times_ = self._times()
        vars(self).pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(names, object)

    def _visits(self, given: Any) -> Any:
        return self.get_params()["visits"] if given is None else given

    def _with_at(self, options: dict[str, Any]) -> dict[str, Any]:
        own = split_list(self.get_params()["at"])
        applies = own and options.get("type", "risk") in AT_HORIZONS
        return {"at": own} | options if applies else options

    def _times(self) -> Array:
        return curves.times_of(self._model().grid)

    def _workers(self) -> Workers:
        jobs = self.get_params()["jobs"]
        return Workers(jobs if jobs and jobs > 0 else available_cores())

    @contextlib.contextmanager
    def _cluster(self, scheduler: str | None) -> Iterator[Workers]:
        with connect(scheduler) if scheduler else contextlib.nullcontext() as client:
            yield Workers(self._workers().jobs, cluster=client)

    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise InputError("This SurvivalForest is not fitted yet. Call fit first.")
        return self.model_

    def _tables(self, X: Any, y: Any, visits: Any, options: dict[str, Any]) -> Tables:
        """New data for the model. The outcome's options that are not given are the model's."""
        own = self._model().roles
        # An array's columns are known only by their places, so it must have just as many.
        if not has_names(X) and (width := len(columns_of(X))) != self.n_features_in_:
            raise InputError(
                f"X has {width} features, but SurvivalForest is expecting {self.n_features_in_} "
                "features as input."
            )
        if y is not None:  # its columns are named as the model's were
            no_censoring = own.no_censoring and not has_names(y)
            options = {"time": own.time, "event": own.event, "no_censoring": no_censoring} | options
        return tables_of(X, y, self._visits(visits), gather(OutcomeRoles, options))

    def _scorer(
        self, data: Tables, options: dict[str, Any], watch_drift: bool = False
    ) -> TableScorer:
        source = source_of(data)
        asked = gather(PredictOptions, self._with_at(options))
        scorer = TotalsScorer if asked.totals else ReasonScorer if asked.reasons else TableScorer
        return scorer(self._model(), source, asked, self._workers(), data.visits, watch_drift)


def load(path: str | Path) -> SurvivalForest:
    """Open a model saved by `save` or by `survforest fit`.

    >>> forest.save("trial.sforest")
    >>> load("trial.sforest").predict(test).equals(forest.predict(test))
    True
    """
    return from_model(storage.load(path, Workers()))


def from_model(model: Model) -> SurvivalForest:
    """A fitted SurvivalForest round a model. Its input columns are the model's features."""
    schema = model.schema
    params: dict[str, Any] = vars(model.asked) | vars(schema.roles) | vars(schema.choice)
    params["na"] = schema.na
    changed = {name: value for name, value in params.items() if value != DEFAULTS[name]}
    forest = SurvivalForest(**changed)
    forest.model_ = model
    names = [feature.name for feature in model.encoding.features]
    places = [f"x{place}" for place in range(model.training.table_columns or len(names))]
    by_place = set(names) <= set(places)  # it was fitted to an array
    forest._remember_columns(places if by_place else names, not by_place)
    return forest
