"""evaluate, importance and pdp with a model, and their plots."""

import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, censored, cohort, noise, options, small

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


def test_negation_needs_coefficients(sf, data, refused):
    assert sf("importance m.sforest test.csv --kind negation").table.feature[0] == "age"
    sf("fit train.csv --method rsf --trees 5")
    refused("importance train.sforest test.csv --kind negation", "permutation")


def test_the_standard_error_covers_noise():
    frame = pd.concat([cohort(1500), noise(1500, 20, 7).filter(like="x")], axis=1)
    ranked = SurvivalForest(trees=100).fit(frame).importance(frame).set_index("feature")
    z = ranked.importance / ranked.se
    assert z[["age", "stage"]].min() > 4 and z.filter(like="x").abs().max() < 4


def test_partial_dependence_recovers_a_u_shape():
    rng, frame = np.random.default_rng(4), noise(5000, 3)
    frame = frame.assign(
        **censored(rng, rng.exponential(np.exp(-(frame.x0**2) / 2)), np.full(5000, 2.0))
    )
    curve = SurvivalForest(trees=100).fit(frame).partial_dependence(frame, "x0", at=0.5, rows=500)
    assert len(curve) == 20 and curve.value.abs().max() < 1.9
    assert curve["mean"].tolist() == pytest.approx(
        -np.expm1(-0.5 * np.exp(curve.value**2 / 2)), abs=0.07
    )


def test_partial_dependence_is_the_mean_of_altered_predictions(sf, data):
    line = "pdp m.sforest test.csv --feature age --values 50,70 --by stage --at 4,9"
    table, curves = sf(line).table, sf(f"{line} --ice").table
    assert table.columns.tolist() == [
        "feature",
        "value",
        "by",
        "by_value",
        "time",
        "mean",
        "p25",
        "p50",
        "p75",
    ]
    pd.read_csv("test.csv").assign(age=70, stage="II").to_csv("altered.csv", index=False)
    risk = sf("predict m.sforest altered.csv --at 9").table.risk_9
    cell = "value == 70 and by_value == 'II' and time == 9"
    assert curves.query(cell).risk.tolist() == risk.tolist()
    assert table.query(cell).iloc[0][["mean", "p50"]].tolist() == pytest.approx(
        [risk.mean(), risk.median()]
    )


def test_variable_dependence_uses_the_unaltered_rows(sf, data):
    table = sf("pdp m.sforest test.csv --feature smoker --observed --at 5").table
    scored = sf("predict m.sforest test.csv --at 5 --keep smoker").table
    assert dict(zip(table.value, table["mean"], strict=True)) == pytest.approx(
        scored.groupby("smoker").risk_5.mean().to_dict()
    )
    points = sf("pdp m.sforest test.csv --feature age --observed --ice --at 5").table
    assert points.risk.equals(scored.risk_5) and points.value.equals(pd.read_csv("test.csv").age)


def test_a_wrong_feature_or_level_is_explained(data, refused):
    refused("pdp m.sforest test.csv --feature agee", "Did you mean 'age'?")
    refused("pdp m.sforest test.csv --feature stage --values IV", "'III'")


@pytest.mark.parametrize(
    "line",
    [
        "predict",
        "evaluate --bootstrap 5",
        "importance",
        "pdp --feature $a_[b$ --feature =stage",
        "pdp --feature $a_[b$ --by noise",
        "pdp --feature $a_[b$ --by =stage",
        "pdp --feature =stage --feature noise --ice",
        "pdp --feature =stage --feature noise --ice --observed",
    ],
)
def test_plots_keep_awkward_names_as_text(sf, line):
    cohort(200).rename(columns={"age": "$a_[b$", "stage": "=stage"}).to_csv("d.csv", index=False)
    sf("fit d.csv --trees 20")
    result = sf(f"{line} d.sforest d.csv --plot figure.svg")
    figure = Path("figure.svg").read_text()
    assert "<svg" in figure and ("$a_[b$" in figure or "$" not in line)
    assert "\n=stage" not in result.out


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plot_formats(sf, data, suffix, magic):
    sf(f"importance m.sforest test.csv --plot figure.{suffix}")
    assert Path(f"figure.{suffix}").read_bytes().startswith(magic)


def test_without_matplotlib_the_advice_comes_before_any_work(refused, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    refused("evaluate absent.sforest absent.csv --plot a.png", "pip install matplotlib")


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
