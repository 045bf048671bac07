"""`evaluate` with a model: which rows are judged, and how."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FRAME, METHODS, cohort, fit, noise, options, small

from survforest_cli import SurvivalForest


@pytest.mark.parametrize("method", METHODS)
def test_training_data_is_recognised_in_any_form(sf, data, method):
    summary = sf(f"fit train.csv --id id --json {options(small(method))}").json
    shuffled = data.sample(frac=1, random_state=1)[data.columns[::-1]].rename(columns=str.upper)
    shuffled.astype({"AGE": "float32"}).to_parquet("shuffled.parquet")
    report = sf("evaluate train.sforest shuffled.parquet --json").json
    assert report["sample"] == "out-of-bag"
    assert report["harrell_c"] == pytest.approx(summary["out_of_bag"]["harrell_c"])
    fresh = sf("evaluate train.sforest test.csv --json").json
    assert fresh["sample"] == "test" and fresh["harrell_c"] > 0.66
    ranked = sf("importance train.sforest train.csv")
    again = sf("importance train.sforest shuffled.parquet").table
    assert ranked.table.importance.tolist() == pytest.approx(again.importance.tolist(), abs=1e-6)
    assert ranked.table.feature.tolist()[:2] == ["age", "stage"] and len(ranked.table) == 4


def test_part_of_the_training_data_is_not_a_test_set(data, refused):
    data[:150].to_csv("part.csv", index=False)
    refused("evaluate m.sforest part.csv", "used to train")
    refused("importance m.sforest part.csv", "used to train")


def test_piped_predictions_are_judged_alike(sf, data):
    sf("predict m.sforest test.csv --at 3,8 --keep time,event -o scored.csv")
    direct = sf("evaluate m.sforest test.csv --at 3,8 --json").json
    assert sf("evaluate scored.csv --json").json["horizons"] == direct["horizons"]


@pytest.mark.parametrize("method", ["oblique", "discrete", "cox"])
def test_cross_validation_is_honest(method):
    frame = pd.concat([noise(200, 5).assign(id=range(200))] * 3)
    report = SurvivalForest(id="id", **small(method)).fit(frame).evaluate(frame, folds=4)
    assert set(report["sample"]) == {"cross-validated"}
    assert report.set_index("metric").value["harrell_c"] == pytest.approx(0.5, abs=0.08)


def test_retouched_training_data_is_not_a_test_set(sf, data, refused):
    repeats = pd.concat([data, data[:20].assign(id=range(20))]).assign(time=lambda d: d.time / 7)
    repeats.to_csv("d.csv", index=False)
    sf("fit d.csv --trees 20")
    for changed in (repeats[1:], repeats.round(5), repeats.assign(time=repeats.time + 1)):
        changed.to_csv("changed.csv", index=False)
        refused("evaluate d.sforest changed.csv", "used to train")
    repeats.to_csv("short.csv", index=False, float_format="%.15g")
    assert sf("evaluate d.sforest short.csv --json").json["sample"] == "out-of-bag"


@pytest.mark.parametrize("features", ["stage", "stage,smoker,age"])
def test_new_rows_that_match_by_chance_are_new(features):
    train, test = (cohort(3000, seed).round({"age": 0}) for seed in (0, 1))
    assert set(SurvivalForest(trees=5, features=features).fit(train).evaluate(test)["sample"]) == {
        "test"
    }


def test_folds_take_levels_that_the_model_never_saw(sf):
    fit(sf, FRAME.assign(site=[f"s{n % 20}" for n in range(240)]))
    cohort(240, 1).assign(site=[f"s{n % 24}" for n in range(240)]).to_csv("n.csv", index=False)
    assert sf("evaluate d.sforest n.csv --folds 3 --json").json["harrell_c"] > 0.6


def test_folds_rank_on_one_scale_though_one_subject_outlasts_the_rest():
    frame = cohort(600)
    frame.loc[0, ["time", "event"]] = 300, 0
    model = SurvivalForest(method="discrete", trees=50).fit(frame)
    folds = model.evaluate(frame, folds=5).set_index("metric").value["harrell_c"]
    assert folds == pytest.approx(model.score(frame), abs=0.025)


def test_a_score_column_ranks_only_when_named_or_alone(sf):
    frame = FRAME.assign(risk_5=(FRAME.age / 200), score=-FRAME.age)
    frame.to_csv("both.csv", index=False)
    frame.drop(columns="risk_5").to_csv("alone.csv", index=False)
    lines = ("both.csv", "both.csv --score score", "alone.csv")
    by_risk, named, alone = (sf(f"evaluate {line} --json").json for line in lines)
    assert 0.6 < by_risk["harrell_c"] == pytest.approx(1 - named["harrell_c"])
    assert alone["harrell_c"] == named["harrell_c"]
    assert alone["horizons"][0]["auc"] < 0.4 and "brier" not in alone["horizons"][0]


@pytest.mark.parametrize("rows", [400, 250])
@pytest.mark.parametrize("column", ["x0", "x3", "time", "event"])
def test_training_rows_with_one_column_altered_are_recognised(sf, refused, column, rows):
    frame = noise(400, 5)
    fit(sf, frame)
    frame.assign(**{column: frame[column].to_numpy()[::-1]})[:rows].to_csv("a.csv", index=False)
    refused("evaluate d.sforest a.csv", "used to train", "--new-data")
    assert sf("evaluate d.sforest a.csv --new-data --json").json["sample"] == "test"


def test_evaluate_says_what_the_model_has_not_seen(sf, data):
    assert sf("evaluate m.sforest test.csv -q").err == ""
    new = cohort(200, 1)
    new.assign(age=new.age * 12, stage="IV", time=new.time * 365).to_csv("n.csv", index=False)
    notes = sf("evaluate m.sforest n.csv -q").err
    assert "200 unseen levels ('stage')" in notes and "'age'" in notes and "time scale" in notes


def test_an_option_does_what_it_says_or_is_refused(sf, data, refused):
    for table, value in (("calibration", "observed"), ("net-benefit", "model")):
        rows = sf(f"evaluate m.sforest test.csv --at 8 --bootstrap 40 --table {table}").table
        assert rows[value].between(rows.lower, rows.upper).mean() > 0.9
        assert (rows.lower < rows.upper).any()
    refused("evaluate m.sforest test.csv -o r.pdf", "Cannot write")
    refused("predict m.sforest test.csv --type score --plot p.svg", "--plot")
    sf("fit train.csv --method discrete --trees 9")
    sf("predict train.sforest test.csv --type hazard --plot p.svg")
    assert "Predicted hazard" in Path("p.svg").read_text()


@pytest.mark.parametrize("dependent", [False, True])
def test_entry_that_depends_on_the_risk_is_named(sf, dependent):
    rng = np.random.default_rng(0)
    rate = np.exp(rng.normal(size=3000)) / 10
    entry = rng.uniform(0, 2, 3000) + 2 * dependent * (rate > 0.1)
    table = pd.DataFrame({"time": rng.exponential(1 / rate), "event": 1, "entry": entry})
    table.assign(risk_5=-np.expm1(-5 * rate)).query("entry < time").to_csv("s.csv", index=False)
    assert ("little or no follow-up" in sf("evaluate s.csv --entry entry").err) == dependent


def test_new_rows_of_a_lone_feature_are_not_taken_for_training_rows(sf):
    frame = cohort(150)[["age", "time", "event"]]
    frame[frame.index % 3 > 0].to_csv("d.csv", index=False)
    frame[::3].to_csv("new.csv", index=False)
    sf("fit d.csv --trees 5")
    assert sf("evaluate d.sforest new.csv --json").json["sample"] == "test"
