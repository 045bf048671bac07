"""SurvivalForest among the tools of scikit-learn and scikit-survival."""

import pickle

import numpy as np
import pytest
from helpers import cohort
from matplotlib.figure import Figure
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.utils.estimator_checks import check_estimator

from survforest_cli import InputError, SurvivalForest, load

NOT_APPLICABLE = {
    "check_estimators_unfitted": "NotFittedError would make scikit-learn a dependency",
    "check_estimators_empty_data_messages": "refused in our own words",
    "check_fit2d_1sample": "refused in our own words",
    "check_supervised_y_2d": "a y of columns needs their names",
    "check_regressors_train": "it sets alpha, and wants the time itself predicted",
    "check_pipeline_consistency": "its features give the outcome away, so they are left out",
    "check_estimators_pickle": "its features give the outcome away, so they are left out",
}


def xy(seed):
    frame = cohort(200, seed).fillna(0)
    y = np.array([*zip(frame.event, frame.time, strict=True)], [("e", "?"), ("t", "f8")])
    return frame[["age", "noise"]], y


def quick(**params):
    return SurvivalForest(trees=10, tune=False, **params)


@pytest.fixture(scope="module")
def forest():
    return quick().fit(*xy(0))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_pass():
    done = check_estimator(quick(no_censoring=True), expected_failed_checks=NOT_APPLICABLE)
    assert sum(check["status"] == "passed" for check in done) > 30


def test_a_forest_survives_pickling_and_saving(forest, tmp_path):
    x, y = xy(1)
    assert pickle.loads(pickle.dumps(forest)).predict(x).equals(forest.predict(x))
    padded = np.c_[x, np.ones(len(x))]
    quick().fit(padded, y).save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.n_features_in_ == 3 and not hasattr(loaded, "feature_names_in_")
    assert len(loaded.predict(padded)) == len(x)


def test_permutation_importance_needs_new_rows(forest):
    age, noise = permutation_importance(
        forest, *xy(1), n_repeats=2, random_state=0
    ).importances_mean
    assert age > noise + 0.05
    with pytest.raises(InputError, match="new rows only"):
        permutation_importance(forest, *xy(0), n_repeats=1, random_state=0)


@pytest.mark.filterwarnings("error::UserWarning")  # scikit-learn only warns if scoring fails
def test_rfe_points_to_a_selector_that_works():
    with pytest.raises(NotImplementedError, match="SequentialFeatureSelector"):
        RFE(quick(), n_features_to_select=1).fit(*xy(0))
    x, y = xy(0)
    selector = SequentialFeatureSelector(
        quick(), n_features_to_select=2, direction="backward", cv=2
    )
    selector.fit(x.assign(other=xy(1)[0].age), y)
    assert "age" in selector.get_feature_names_out()


def test_partial_dependence_is_of_the_score(forest):
    axes = Figure().add_subplot()
    shown = PartialDependenceDisplay.from_estimator(
        forest, xy(1)[0], ["age"], grid_resolution=3, ax=[axes]
    )
    young, middle, old = shown.pd_results[0].average[0]
    assert young < middle < old


def test_curves_are_step_functions_of_the_predictions(forest):
    x, _ = xy(1)
    curves, table = forest.predict_survival_function(x), forest.predict_survival_function(x, True)
    assert table.shape == (len(x), forest.unique_times_.size) and (curves[3].y == table[3]).all()
    expected = forest.predict(x, at=[5, 9], type="survival").to_numpy()
    assert np.array_equal([curve([5, 9.5]) for curve in curves], expected)
    hazard = forest.predict_cumulative_hazard_function(x)[0]
    assert hazard(0) == 0 and hazard(5) == pytest.approx(-np.log(expected[0, 0]), abs=1e-5)
    with pytest.raises(InputError, match="known only"):
        hazard(1000)


def test_scikit_survivals_scorers_take_a_forest():
    metrics = pytest.importorskip("sksurv.metrics")
    (x, y), (new_x, new_y) = xy(0), xy(1)
    followed = new_y["t"] < 20  # the scorers refuse times past the training follow-up
    new_x, new_y = new_x[followed], new_y[followed]
    for scorer, low, high in (
        (metrics.as_concordance_index_ipcw_scorer(quick(), tau=10), 0.6, 1),
        (metrics.as_cumulative_dynamic_auc_scorer(quick(), times=[4, 8]), 0.6, 1),
        (metrics.as_integrated_brier_score_scorer(quick(), times=[4, 6, 8]), -0.25, 0),
    ):
        assert low < scorer.fit(x, y).score(new_x, new_y) < high
