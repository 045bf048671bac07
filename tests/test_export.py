"""An exported model gives what `predict` gives."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import METHODS, ROOT, censored, cohort, small

from survforest_cli import SurvivalForest, load
from survforest_cli.export.graph import to_onnx
from survforest_cli.export.tensor import Graph
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import ForecastOptions

SAVED = sorted((ROOT / "tests/model/saved").glob("v*/*.sforest"))
SITES = list("abcdefghijklmnopqrst")
FEATURES = {"features": "age,stage,noise,smoker,site"}
CAUSES = {"event": "cause", "event_value": 1, "competing": "2,3"}


def table(rows, seed=0):
    rng, frame = np.random.default_rng(seed), cohort(rows, seed)
    frame = frame.assign(site=rng.choice(SITES, rows), w=rng.integers(1, 4, rows))
    frame = frame.assign(cause=frame.event * rng.integers(1, 4, rows), smoker=frame.smoker == "yes")
    return frame.assign(entry=rng.integers(0, frame.time) // 2)


TRAIN = table(400)
# More rows than a block, with missing values, unseen levels and times so far of every kind
NEW = table(70, 1).assign(so_far=np.r_[np.nan, 0, 500, np.linspace(0, 33.5, 68)[1:]])
NEW.loc[3:5, "age"], NEW.loc[5:8, "stage"], NEW.loc[8:10, "site"] = [np.nan, -1e6, 1e6], "", "new"


def run(file, rows):
    quick = onnxruntime.SessionOptions()
    quick.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, quick)
    kinds = {"tensor(string)": object, "tensor(double)": float}
    inputs = {x.name: rows[x.name].to_numpy(kinds[x.type]) for x in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, inputs), strict=True)), rows.index)


def exported(model, **options):
    return to_onnx(model.model_, ForecastOptions(**options), Workers(1))


def assert_same(found, expected):
    assert expected.nunique().max() > 1
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-6)


def agree(model, rows=NEW, **options):
    expected = model.predict(rows.drop(columns="id", errors="ignore"), **options)
    assert_same(run(exported(model, **options), rows), expected)


def agree_on_inputs(model, subjects, visits, as_of, **options):
    rows = model.predict(subjects, visits, as_of=as_of, inputs=True, **options)
    rows = rows.dropna(subset="(time so far)")
    found = run(exported(model, **options), rows)
    assert_same(found, rows[found.columns])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("design", [{}, CAUSES | {"entry": "entry", "weights": "w"}], ids=len)
def test_every_method_and_design(method, design):
    few = {"trees": 5} if "trees" in small(method) else {}
    model = SurvivalForest(method=method, **few, **FEATURES, **design).fit(TRAIN)
    agree(model, at=[0, 1, 9], cause="all")
    if design:
        agree(model, at=[1, 9], cause="all", given="so_far", extrapolate=True)


@pytest.mark.parametrize("aggregate", ["cumhaz", "pooled", "weighted"])
@pytest.mark.parametrize("design", [{}, CAUSES], ids=len)
def test_every_way_to_combine_trees(aggregate, design):
    model = SurvivalForest(method="rsf", trees=5, aggregate=aggregate, **FEATURES, **design)
    agree(model.fit(TRAIN), at=[2, 25])


@pytest.mark.parametrize(
    "params",
    [
        {"trees": 85, "tune": False},  # enough to be calibrated and boosted
        {"method": "discrete", "trees": 5, "intervals": "width=4"} | CAUSES,
        {"method": "cox", "knots": 4},
    ],
    ids=["default", "intervals", "splines"],
)
def test_every_type_of_a_recalibrated_model(params):
    model = SurvivalForest(**FEATURES, **params).fit(TRAIN).recalibrate(table(300, 2))
    types = [
        {"type": "survival", "at": [0, 2.5, 60]},
        {"type": "cumhaz", "at": 7},
        {"type": "rmst", "at": [7, 60], "discount": 0.05},
        {"type": "quantile", "quantiles": [0.1, 0.9]},
    ]
    for options in types + [{"type": "hazard", "at": [3, 60]}] * ("intervals" in params):
        if "method" not in params:
            agree(model, **options, extrapolate=True)
        agree(model, **options, extrapolate=True, given="so_far")
    agree(model, type="score")
    agree(model, type="median")
    agree(model, at=9, given="so_far")


@pytest.mark.parametrize("method", ["rsf", "cox"])
def test_short_horizons_are_smoothed_round_the_days_on_which_many_fail(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    due = np.where(rng.random(2000) < 0.5, rng.choice([2, 10, 10.5, 29], 2000), np.inf)
    failure = np.minimum(rng.exponential(40 * np.exp(-x)), due)
    frame = pd.DataFrame({"x": x, **censored(rng, failure, rng.uniform(20, 30, 2000))})
    model = SurvivalForest(**small(method)).fit(frame)
    assert model.model_.grid.smoother.most_jumps >= 2
    rows = pd.DataFrame({"x": x[:120], "so_far": np.arange(120) / 4})
    agree(model, rows, at=[0.01, 0.3, 1], given="so_far")
    agree(model, rows, at=[0.01, 0.3, 2])


def test_a_wide_table():
    extra = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 60))).add_prefix("x")
    frame = TRAIN[["time", "event", "age"]].join(extra)
    agree(SurvivalForest(trees=5, mtry=3).fit(frame), frame[:20], at=5)


@pytest.mark.parametrize("file", SAVED, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_models_of_earlier_formats(file):
    if file.stem != "dated":
        return agree(load(file), NEW, at=[3, 9])
    subjects, visits = (pd.read_csv(file.with_name(f"{own}.csv")) for own in ("training", "visits"))
    return agree_on_inputs(load(file), subjects, visits, "2020-01-25", at=[3, 9])


@pytest.mark.parametrize("method", ["oblique", "cox"])
def test_a_model_of_visits_takes_the_inputs_that_predict_derives(method):
    rng, day = np.random.default_rng(0), pd.Timedelta(days=1)
    joined = pd.DatetimeIndex(pd.Timestamp("2021-01-01") + rng.integers(0, 900, 700) * day)
    x, plan = rng.normal(size=700), rng.choice(["monthly", "yearly"], 700)
    left = joined + np.ceil(rng.exponential(300 * np.exp(-x / 2))) * day
    renewal = [own + pd.DateOffset(months=int(rng.geometric(0.3))) for own in joined]
    left = left.where(plan == "yearly", np.minimum(left, pd.DatetimeIndex(renewal)))
    subjects = pd.DataFrame({"id": range(700), "joined": joined, "left": left, "plan": plan})
    visits = pd.DataFrame({"id": subjects.id.repeat(3), "seen": joined.repeat(3)})
    visits["seen"] += np.tile([0, 20, 90], 700) * day
    visits["score"] = (x.repeat(3) + rng.normal(size=2100)).round(1)
    roles = {"start": "joined", "end": "left", "as_of": "2023-12-31", "visit_time": "seen"}
    model = SurvivalForest(id="id", trust="plan", **roles, **small(method)).fit(
        subjects, visits=visits
    )
    if method != "cox":
        learner = model.model_.fitted.learner
        assert learner.base.tenure.cycles[0].months == 1
        learner.base.seasons[:] = rng.uniform(0.5, 2, learner.base.seasons.shape)
    agree_on_inputs(model, subjects, visits, "2023-03-31", at=[7, 90, 700])
    agree_on_inputs(model, subjects, visits, "2023-03-31", at=700, type="rmst", extrapolate=True)


def test_levels_in_other_spellings():
    names = ["New York", "Évry", "7", "ok", "OK", "?"]
    frame = TRAIN[["time", "event"]].assign(city=np.array(names)[TRAIN.time.clip(1, 18) // 3 - 1])
    frame.loc[::3, "city"] = np.resize(names, 134)
    model = SurvivalForest(method="cox", penalty=0, na="?", trust="city").fit(frame)
    others = [
        " new YORK ",
        "ÉVRY",
        "évry",
        "E\u0301vry",
        "7.0",
        "Ok",
        " OK",
        "",
        " ",
        "Paris",
        "07",
    ]
    agree(model, pd.DataFrame({"city": names + others}), at=9)


def test_the_command_writes_a_standard_file_for_any_number_of_rows(sf, data):
    sf("export m.sforest --at 3,9 --given so_far -o m.onnx")
    load("m.sforest").export("api.onnx", at=[3, 9], given="so_far")
    assert Path("api.onnx").read_bytes() == Path("m.onnx").read_bytes()
    onnx.checker.check_model("m.onnx", full_check=True)
    NEW.assign(smoker=NEW.smoker * 1).to_csv("new.csv", index=False)
    expected = sf("predict m.sforest new.csv --at 3,9 --given so_far").table.drop(columns="id")
    for rows in (slice(None), slice(6, 7), slice(0), slice(64)):
        pd.testing.assert_frame_equal(run("m.onnx", NEW[rows]), expected[rows], rtol=0, atol=1e-6)


def test_refusals(sf, refused, data):
    refused("export m.sforest --at 3", "-o m.onnx")
    refused("export m.sforest --at 3 -o m.sforest", ".onnx")
    refused("export m.sforest --at 500 -o m.onnx", "--extrapolate")
    refused("export m.sforest --given stage -o m.onnx", "category")
    refused("export m.sforest --at 3 --given risk_3 -o m.onnx", "'risk_3'")


def test_code_that_depends_on_the_rows_cannot_be_translated_by_mistake():
    x = Graph().variable(float, [None], "x")
    for wrong in (len, bool, np.asarray, np.sort, np.sin, np.add.reduce, np.arange(3).__getitem__):
        with pytest.raises((TypeError, IndexError)):
            wrong(x)
