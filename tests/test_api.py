"""The Python API gives the commands' results, and works in scikit-learn."""

import doctest
import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import cohort, noise
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from survforest_cli import InputError, SurvivalForest, evaluate_scored, load
from survforest_cli.api import estimator, results
from survforest_cli.cli.app import command_line
from survforest_cli.errors import log


def split(frame):
    y = np.array([*zip(frame.event, frame.time, strict=True)], [("died", "?"), ("days", "f8")])
    return frame.drop(columns=["id", "time", "event"]), y


def test_the_api_and_the_commands_share_results_and_files(sf, data):
    SurvivalForest(id="id", trees=40, tune=False).fit(data).save("api.sforest")
    assert sf("predict api.sforest test.csv").out == sf("predict m.sforest test.csv").out
    model, test = load("m.sforest"), pd.read_csv("test.csv")
    for frame, line in (
        (model.predict(test, at=[3, 8]), "predict --at 3,8"),
        (model.evaluate(test), "evaluate"),
        (model.importance(test), "importance"),
        (model.partial_dependence(test, "age"), "pdp --feature age"),
    ):
        pd.testing.assert_frame_equal(
            frame, sf(f"{line} m.sforest test.csv").table, check_dtype=False
        )


def test_every_form_of_outcome_gives_the_same_model():
    frame = cohort(200).set_index(np.arange(200)[::-1])
    x, y = split(frame)
    forms = [(frame.drop(columns="id"),), (x, y), (x, frame[["time", "event"]])]
    scores = [SurvivalForest(trees=10).fit(*form).predict(x) for form in forms]
    assert scores[0].equals(scores[1]) and scores[0].equals(scores[2])
    assert scores[0].index.equals(frame.index)


def test_pandas_types_are_taken_as_they_come():
    frame = cohort(200)
    typed = frame.astype(
        {"stage": "category", "noise": "Float64", "event": "boolean", "age": object}
    )
    assert (
        SurvivalForest(trees=10)
        .fit(typed)
        .predict(typed)
        .equals(SurvivalForest(trees=10).fit(frame).predict(frame))
    )


def test_scikit_learn_can_clone_validate_and_search():
    x, y = split(cohort(400))
    forest = SurvivalForest(trees=20, exclude=["noise"])
    assert clone(forest).get_params() == forest.get_params()
    assert cross_val_score(forest, x, y, cv=3).min() > 0.62
    search = GridSearchCV(forest, {"max_depth": [0, 5]}, cv=2).fit(x, y)
    assert search.best_params_ == {"max_depth": 5}
    pipeline = make_pipeline(StandardScaler(), SurvivalForest(trees=20)).fit(x[["age"]], y)
    assert pipeline.score(x[["age"]], y) > 0.6


def test_mistakes_are_explained():
    x, y = split(frame := cohort(50))
    for mistake, words in (
        (lambda: SurvivalForest(tres=5), "no parameter 'tres'"),
        (lambda: SurvivalForest(trees=2.5).fit(x, y), "^trees must"),
        (lambda: SurvivalForest(random_state=1), "Ours is seed"),
        (lambda: SurvivalForest().set_params(n_estimators=9), "Ours is trees"),
        (lambda: SurvivalForest().fit(x, y, sample_weight=1), "Ours is weights"),
        (lambda: SurvivalForest(method="cox", min_leaf=3).fit(x, y), "min_leaf .* method='cox'"),
        (lambda: SurvivalForest(method="cox", tune=False).fit(x, y), "tune=False does not"),
        (lambda: SurvivalForest().fit(x, frame.time), "add no_censoring=True"),
        (lambda: SurvivalForest().fit("train.csv"), "read the file"),
        (lambda: SurvivalForest().predict(x), "not fitted"),
        (lambda: SurvivalForest().fit(x, y[:9]), "numbers of rows"),
        (lambda: SurvivalForest().fit(x, frame[["time", "event", "id"]]), "no role"),
    ):
        with pytest.raises(InputError, match=words):
            mistake()


def test_arrays_may_be_sparse_but_must_have_the_right_width():
    frame = noise(100, 3)
    x, y = frame.filter(like="x").clip(0).to_numpy(), frame[["time", "event"]]
    model = SurvivalForest(trees=10).fit(x, y)
    from_sparse = SurvivalForest(trees=10).fit(sparse.csr_matrix(x), y)
    assert from_sparse.predict(sparse.csr_array(x)).equals(model.predict(x))
    with pytest.raises(InputError, match="4 features"):
        model.predict(np.c_[x, x[:, 0]])


def quick(**params):
    return SurvivalForest(trees=10, tune=False, **params)


def test_the_docstrings_examples_are_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test = (cohort(300, seed).drop(columns="id") for seed in (0, 1))
    names = {"train": train, "test": test, "forest": quick().fit(train)}
    for module in (estimator, results):
        done = doctest.testmod(module, extraglobs=names)
        assert done.attempted and not done.failed
    methods = inspect.getmembers(SurvivalForest, inspect.isfunction)
    assert [
        name for name, method in methods if name[0] != "_" and ">>>" not in method.__doc__
    ] == []


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("fit", SurvivalForest),
        ("predict", SurvivalForest.predict),
        ("export", SurvivalForest.export),
        ("evaluate", SurvivalForest.evaluate),
        ("importance", SurvivalForest.importance),
        ("pdp", SurvivalForest.partial_dependence),
        ("explain", SurvivalForest.explain),
        ("recalibrate", SurvivalForest.recalibrate),
    ],
)
def test_a_signature_has_its_commands_options(command, function):
    for_files = {"Input", "Output", "Running", "Monitoring"}
    flags = command_line([command]).commands[command].params
    wanted = {p.name for p in flags if p.param_type_name == "option"}
    wanted -= {p.name for p in flags if p.rich_help_panel in for_files} | {"visits"}
    assert wanted and wanted <= inspect.signature(function).parameters.keys()


def test_one_row_may_be_a_dict(data):
    forest = load("m.sforest")
    row = {"age": 71, "stage": "III", "noise": None, "smoker": True}
    expected = forest.predict(pd.DataFrame([row | {"noise": np.nan, "smoker": "yes"}]), at=5)
    assert forest.predict(row, at=5).equals(expected) and expected.risk_5[0] > 0.4
    assert len(forest.predict(row | {"unused": 1})) == 1


def test_a_date_may_be_a_timestamp():
    frame = cohort(200)
    frame["joined"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(200) % 9, "D")
    frame["left"] = (frame.joined + pd.to_timedelta(frame.time, "D")).where(frame.event == 1)
    roles = {"start": "joined", "end": "left", "features": "age", "method": "cox"}
    forest = SurvivalForest(**roles, as_of=pd.Timestamp("2024-02-01")).fit(frame)
    assert forest.summary() == SurvivalForest(**roles, as_of="2024-02-01").fit(frame).summary()
    row = {"age": 70, "joined": pd.Timestamp("2024-01-05"), "left": None}
    found = forest.predict(row, at=3, as_of=pd.Timestamp("2024-01-09 14:30"))
    assert found.equals(forest.predict(row | {"days": 4}, at=3, given="days")) and found.risk_3[0]


def test_help_describes_the_keywords():
    assert "min_leaf: The fewest rows" in SurvivalForest.__init__.__doc__
    assert inspect.signature(SurvivalForest).parameters["seed"].default == 2019


def test_the_outcomes_options_and_json_are_the_commands(sf, data):
    test = cohort(200, seed=1).assign(w=[1, 3] * 100)
    test.to_csv("test.csv", index=False)
    found = load("m.sforest").evaluate(test, weights="w", json=True)["harrell_c"]
    assert found == sf("evaluate m.sforest test.csv --weights w --json").json["harrell_c"]
    assert found != load("m.sforest").score(test)


def test_every_plot_is_a_figure(data):
    forest = load("m.sforest")
    for figure in (
        forest.predict(data, plot=True),
        forest.evaluate(data, plot=True),
        forest.importance(data, plot=True),
        forest.partial_dependence(data, "age", plot=True),
        evaluate_scored(data.join(forest.predict(data, at=5).risk_5), plot=True),
    ):
        assert isinstance(figure, Figure) and figure.axes[0].has_data()


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas])
def test_arrow_and_polars_tables_give_the_same_model(convert):
    frame = cohort(150).drop(columns="id").astype({"stage": "category"})
    x, y = convert(frame.drop(columns=["time", "event"])), convert(frame[["time", "event"]])
    forest = quick().fit(x, y)
    assert forest.predict(x).equals(quick().fit(frame).predict(frame))
    assert list(forest.feature_names_in_) == ["age", "stage", "noise", "smoker"]


def test_indexes_that_differ_get_a_warning():
    frame = cohort(60)
    with pytest.warns(UserWarning, match="matched by position") as caught:
        quick().fit(frame[["age"]], frame[["time", "event"]][::-1])
    assert caught[0].filename == __file__


def test_notes_name_keywords(caplog, monkeypatch):
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    frame = cohort(100)
    quick().fit(frame.assign(copy=frame.time))
    assert "use trust" in caplog.text and "--" not in caplog.text


def test_a_page_has_intervals_as_the_commands_does():
    scored = cohort(60).rename(columns={"age": "score"})
    assert "95% intervals" in evaluate_scored(scored, at=5, html=True)
    assert "95% intervals" not in evaluate_scored(scored, at=5, html=True, bootstrap=0)


def test_the_time_unit_and_the_threads_are_not_forgotten():
    forest = quick(time_unit="months", jobs=1).fit(cohort(100))
    figure = forest.partial_dependence(cohort(50, seed=1), "age", at=5, plot=True)
    assert figure.axes[0].get_title("left") == "At 5 months"
    assert forest.recalibrate(cohort(100, seed=1)).jobs == 1


def test_cross_validation_takes_visits_and_gives_risks():
    frame = cohort(300)
    visits = pd.DataFrame({"id": frame.id, "day": 0, "age": frame.age})
    X = frame[["id", "time", "event", "noise"]]
    forest = SurvivalForest(method="cox", id="id", visit_time="day", visits=visits, at=5)
    assert cross_val_score(forest, X, cv=2, error_score="raise").min() > 0.6
    risks = cross_val_predict(forest, X, cv=2)
    first = clone(forest).set_params(at=(), visits=None).fit(X[150:], visits=visits)
    assert np.array_equal(risks[:150], first.predict(X[:150], visits, at=5).risk_5)
    forest.set_params(at=[5, 9]).fit(X)
    assert list(forest.predict(X)) == ["risk_5", "risk_9"] and len(repr(forest)) < 200
    assert list(forest.predict(X, type="rmst")) == ["id", "rmst_5", "rmst_9"]
    assert list(forest.predict(X, type="median")) == ["id", "median"]
