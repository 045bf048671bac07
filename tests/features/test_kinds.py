"""What kind of feature a column is, and what counts as missing in it."""

import numpy as np
import pandas as pd
import pytest
from helpers import FRAME, METHODS, cohort, fit, noise, options, small

from survforest_cli import SurvivalForest, load


def test_the_model_remembers_words_for_missing(sf):
    fit(sf, FRAME.fillna(999), "--na 999")
    FRAME.to_csv("blank.csv", index=False)
    for command in ("predict", "evaluate", "pdp --feature noise"):
        assert sf(f"{command} d.sforest d.csv").out == sf(f"{command} d.sforest blank.csv").out
    assert load("d.sforest").predict(FRAME.fillna(999)).equals(load("d.sforest").predict(FRAME))


@pytest.mark.parametrize(
    ("values", "kind", "levels"),
    [
        (["T", "N", "F"], "category", 3),
        (["F", "N"], "category", 2),
        (["T", "F"], "boolean", None),
        (["yes", "N"], "boolean", None),
        (["none", 1, 2, 3], "category", 4),
        (["None", 0, 1, 2], "number", None),
    ],
)
def test_the_kind_of_a_column(sf, values, kind, levels):
    feature = fit(sf, FRAME.assign(z=np.resize(values, 240))).json["features"][-1]
    assert (feature["name"], feature["type"], feature.get("levels")) == ("z", kind, levels)


def test_none_among_many_counts_is_a_question(sf):
    frame = FRAME.assign(z=np.resize(["none", *range(1, 30)], 240))
    assert "0 or missing" in fit(sf, frame, status=2).err
    assert fit(sf, frame, "--na none").json["features"][-1]["missing"] == 8


def test_a_declared_category_of_numbers_is_a_category(sf):
    frame = FRAME.assign(z=pd.Categorical(1 + FRAME.index % 8), band=pd.cut(FRAME.age, 3))
    frame.drop(columns="band").to_parquet("d.parquet")
    assert sf("fit d.parquet --trees 5 --json").json["features"][-1]["levels"] == 8
    features = SurvivalForest(trees=5).fit(frame).summary()["features"]
    assert [f["levels"] for f in features if f["name"] in ("band", "z")] == [3, 8]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("feature", ["smoker", "stage"])
def test_one_text_feature_is_enough(sf, feature, method):
    cohort(150)[["time", "event", feature]].assign(same=1, blank=None).to_csv("d.csv", index=False)
    summary = sf(f"fit d.csv --json {options(small(method))}").json
    assert [f["name"] for f in summary["features"]] == [feature]
    assert [item["reason"] for item in summary["left_out"]] == ["constant", "empty"]


@pytest.mark.parametrize("name", ["n", "", "label", "record"])
def test_an_index_of_a_sorted_file_is_not_a_feature(sf, name):
    frame = noise(400, 3).sort_values("time")
    index = {"label": [f"s{number}" for number in range(400)], "record": np.arange(400) * 3 + 1000}
    frame.insert(0, name, index.get(name, range(1, 401)))
    summary = fit(sf, frame).json
    assert len(summary["features"]) == 3 and summary["out_of_bag"]["harrell_c"] < 0.57


def test_features_can_be_chosen_and_retyped(sf, data):
    line = "fit train.csv --json --trees 5 --exclude stage --exclude noise,age --categorical smoker"
    assert [(f["name"], f["type"]) for f in sf(line).json["features"]] == [("smoker", "category")]


def test_copies_of_the_outcome_are_left_out_unless_named(sf):
    frame = cohort(200).assign(
        years=lambda d: (d.time / 7).round(2), alive=lambda d: np.where(d.event, "no", "yes")
    )
    assert [item["name"] for item in fit(sf, frame, "--id id").json["left_out"]] == [
        "years",
        "alive",
    ]
    assert not fit(sf, frame, "--features years,age").json["left_out"]


def test_spellings_of_a_level_are_merged_but_genotypes_are_not(sf):
    frame = cohort(120).assign(sex=["male", "MALE", "female"] * 40, gene=["AA", "Aa", "aa"] * 40)
    levels = {feature["name"]: feature.get("levels") for feature in fit(sf, frame).json["features"]}
    assert (levels["sex"], levels["gene"]) == (2, 3)


def test_a_name_may_hold_a_comma(sf):
    frame = cohort(60).rename(columns={"age": "age,years"})
    assert len(fit(sf, frame, "--exclude age,years,stage").json["features"]) == 2
