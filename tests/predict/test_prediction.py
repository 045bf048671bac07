"""Known curves, and what must hold for any model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ONE_CURVE, cohort, options, small

from survforest_cli import SurvivalForest


@pytest.fixture
def q(sf):
    """Predicts with a curve of 0.9, 0.8, 0.6 and 0.3 at times 1 to 4."""
    time, event = [1, 2, 3, 3, 4, 4, 4, 4, 4, 4], [1] * 7 + [0] * 3
    pd.DataFrame({"time": time, "event": event, "x": [0, 1] * 5}).to_csv("q.csv", index=False)
    sf(f"fit q.csv {options(ONE_CURVE)}")

    def predict(line, given=0):
        Path("row.csv").write_text(f"x,s\n1,{given}\n")
        return sf(f"predict q.sforest row.csv {line}")

    return predict


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "--type survival --at 0,0.5,1.2,1.7",
            "survival_0,survival_0.5,survival_1.2,survival_1.7\n1,1,0.9,0.9\n",
        ),
        ("--type survival --at 3,1.0", "survival_3,survival_1.0\n0.6,0.9\n"),
        ("--type median", "median\n4\n"),
        ("--type rmst --at 4,1.5", "rmst_4,rmst_1.5\n3.3,1.45\n"),
        ("--type cumhaz --at 1", "cumhaz_1\n0.1053605\n"),
        ("--at 3,1 --long", "row,time,risk\n1,3,0.4\n1,1,0.1\n"),
    ],
)
def test_a_known_curve(q, line, expected):
    assert q(line).out == expected


def test_given_the_time_survived(q):
    assert q("--given s --at 1", 2).out == "risk_1\n0.25\n"
    assert q("--given s --at 2 --type rmst", 2).out == "rmst_2\n1.75\n"
    assert q("--given s --type median", 2).out == "median\n2\n"
    past = q("--given s --at 1", 5)
    assert past.table.risk_1.isna().tolist() == [True] and "1 empty result" in past.err


def test_a_horizon_past_follow_up_states_the_range(q, refused):
    refused("predict q.sforest q.csv --at 5", "from 0 to 4")


def test_a_curve_above_a_half_has_no_median():
    frame = pd.DataFrame({"time": [1, 2, 3], "event": [1, 0, 0], "x": [1, 2, 3]})
    assert (
        SurvivalForest(**ONE_CURVE).fit(frame).predict(frame, type="median")["median"].isna().all()
    )


@pytest.mark.parametrize("method", METHODS)
def test_curves_are_monotone_and_depend_on_nothing_else_asked(method):
    model, new = SurvivalForest(**small(method)).fit(cohort(400)), cohort(300, seed=1)
    survival = model.predict(new, type="survival", at=range(25))
    assert ((survival >= 0) & (survival <= 1)).all(axis=None)
    assert (np.diff(survival) <= 0).all()
    assert model.predict(new, type="survival", at=7).survival_7.equals(survival.survival_7)
    for kind in ({"at": 7}, {"type": "score"}, {"type": "rmst", "at": 9}):
        assert model.predict(new[41:42], **kind).equals(model.predict(new, **kind)[41:42])
    conditional = model.predict(new.assign(s=3), given="s", at=4).risk_4
    assert conditional.tolist() == pytest.approx(
        (1 - survival.survival_7 / survival.survival_3).tolist(), abs=1e-4
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("rows", [0, 1, 2])
def test_few_rows_give_the_same_header(sf, data, rows, suffix):
    getattr(data[:rows], f"to_{suffix}")(f"few.{suffix}", index=False)
    lines = sf(f"predict m.sforest few.{suffix} --at 5").out.splitlines()
    assert lines[0] == "id,risk_5" and len(lines) == rows + 1
    assert len(sf(f"predict m.sforest few.{suffix} --json").json) == rows
    sf(f"predict m.sforest few.{suffix} -o out.parquet")
    assert len(pd.read_parquet("out.parquet")) == rows


def test_surprises_are_scored_counted_and_refused_when_strict(sf, data, refused):
    five = data.dropna()[:5].assign(age=[None, 60, 60, 60, 999], stage=["I", "IV", "I", "I", "I"])
    five.to_csv("five.csv", index=False)
    result = sf("predict m.sforest five.csv --at 5")
    assert result.table.risk_5.notna().sum() == 5
    for words in ("1 missing value filled", "1 unseen level", "1 value outside"):
        assert words in result.err
    Path("out.csv").write_text("old")
    refused(
        "predict m.sforest five.csv --strict --summary run.json -o out.csv", "--strict", "'stage'"
    )
    summary = json.loads(Path("run.json").read_text())
    assert [summary[key] for key in ("rows", "filled_values", "unseen_levels")] == [5, 1, 1]
    assert Path("out.csv").read_text() == "old"


def test_a_missing_value_is_filled_from_training():
    train = cohort(401)
    model = SurvivalForest(trees=30).fit(train)
    batch = train[:3].assign(age=[np.nan, 100, 100])
    assert (
        model.predict(batch).iloc[0]
        == model.predict(batch.fillna({"age": train.age.median()})).iloc[0]
    )


def test_an_absent_feature_is_named(sf, data, refused):
    data.rename(columns={"stage": "stages"}).to_csv("new.csv", index=False)
    refused("predict m.sforest new.csv", "no column 'stage'", "Did you mean 'stages'?")


def test_ids_are_untouched_and_formats_score_alike(sf):
    train = cohort(300).assign(country=["NA", "DE", "FR"] * 100, grade=["1", "1.0", "x"] * 100)
    train.to_csv("train.csv", index=False)
    sf("fit train.csv --id id --trees 20")
    ids = ["007", "12345678901234567891", "NA", "=1+1", 'a,"b"']
    new = train[:5].assign(id=ids, noise=None, grade=["1", "1.0", "1", "1", "1.0"])
    new.to_csv("new.csv", index=False)
    new.to_parquet("new.parquet")
    first, second = (
        sf(f"predict train.sforest new.{kind} --keep country -o {kind}.csv")
        for kind in ("csv", "parquet")
    )
    assert Path("csv.csv").read_text() == Path("parquet.csv").read_text()
    written = pd.read_csv("csv.csv", dtype=str, keep_default_na=False)
    assert written.id.tolist() == ids and written.country[0] == "NA"
    assert "unseen" not in first.err and "formula" in second.err


def test_out_of_bag_predictions_follow_their_rows(sf, data, refused):
    data.sample(frac=1, random_state=0).to_parquet("shuffled.parquet")
    own, shuffled = (
        sf(f"predict m.sforest {name} --oob --at 5").table
        for name in ("train.csv", "shuffled.parquet")
    )
    assert own.equals(shuffled.sort_values("id", ignore_index=True))
    assert not own.equals(sf("predict m.sforest train.csv --at 5").table)
    refused("predict m.sforest test.csv --oob", "training data")


def test_order_is_kept_over_many_pieces_and_any_jobs(sf, data):
    cohort(30_000, seed=2).to_csv("many.csv", index=False)
    one, three = (sf(f"predict m.sforest many.csv --jobs {jobs}") for jobs in (1, 3))
    assert (
        one.out == three.out and one.table.id.is_monotonic_increasing and len(one.table) == 30_000
    )


@pytest.mark.parametrize("name", ["o.parquet", "o.tsv", "o.csv.gz", "o.json"])
def test_every_output_format_holds_the_same_numbers(sf, data, name):
    sf(f"predict m.sforest test.csv --at 5 -o {name}")
    read = {
        "parquet": pd.read_parquet,
        "tsv": pd.read_table,
        "gz": pd.read_csv,
        "json": pd.read_json,
    }
    expected = sf("predict m.sforest test.csv --at 5").table.risk_5.tolist()
    assert read[name.split(".")[-1]](name).risk_5.tolist() == pytest.approx(expected, abs=1e-12)


def test_a_lost_column_is_a_warning_even_when_quiet(sf, data):
    data.assign(age=None).to_csv("new.csv", index=False)
    assert "'age'" in sf("predict m.sforest new.csv -q").err
    assert sf("predict m.sforest test.csv -q").err == ""
