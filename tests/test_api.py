"""The Python API gives the commands' results, and works in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from helpers import cohort, noise
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from survforest_cli import InputError, SurvivalForest, load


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
        (lambda: SurvivalForest(trees=2.5).fit(x, y), "--trees"),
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
    with pytest.raises(InputError, match="4 columns"):
        model.predict(np.c_[x, x[:, 0]])
