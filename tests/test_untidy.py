"""Columns, types and options that were once misread or ignored."""

import os
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cohort, noise
from scipy import sparse

from survforest_cli import InputError, SurvivalForest, load
from survforest_cli.analysis.predictions import ScoringRun
from survforest_cli.cli import output, tables
from survforest_cli.kernels.jit import kernel

FRAME = cohort(240)


def fit(sf, frame, line="", **keywords):
    frame.to_csv("d.csv", index=False)
    return sf(f"fit d.csv --trees 20 --json {line}", **keywords)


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
    assert [feature["levels"] for feature in features[-2:]] == [8, 3]


def test_arrays_may_be_sparse_but_must_have_the_right_width():
    frame = noise(100, 3)
    x, y = frame.filter(like="x").clip(0).to_numpy(), frame[["time", "event"]]
    model = SurvivalForest(trees=10).fit(x, y)
    from_sparse = SurvivalForest(trees=10).fit(sparse.csr_matrix(x), y)
    assert from_sparse.predict(sparse.csr_array(x)).equals(model.predict(x))
    with pytest.raises(InputError, match="4 columns"):
        model.predict(np.c_[x, x[:, 0]])


def test_rarer_parquet_types_are_read(sf):
    keys, exact = [uuid.UUID(int=n) for n in range(240)], pa.decimal128(38, 10)
    columns = {
        name: pa.array([Decimal(str(v)) for v in FRAME[name]], exact)
        for name in ("time", "event", "age")
    }
    columns["id"] = pa.array([key.bytes for key in keys], pa.uuid())
    columns["stage"] = pa.array(FRAME.stage.tolist(), pa.string_view())
    pq.write_table(pa.table(columns), "d.parquet")
    sf("fit d.parquet --id id --trees 20 -o typed.sforest")
    fit(sf, FRAME[["time", "event", "age", "stage"]].assign(id=keys), "--id id")
    for line in ("predict --long --keep stage", "pdp --feature stage"):
        assert sf(f"{line} typed.sforest d.parquet").out == sf(f"{line} d.sforest d.csv").out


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


def test_one_huge_weight_is_named(sf):
    result = fit(sf, cohort(5000).assign(w=[10_000] + [1] * 4999), "--weights w")
    assert result.json["effective_sample_size"] == 2.2 and "effective sample size" in result.err


def test_tuning_is_reported_only_if_it_ran(sf):
    spans = pd.concat([FRAME.assign(start=0, time=0.5, event=0), FRAME.assign(start=0.5)])
    assert fit(sf, spans, "--id id --entry start").json["tuned"] is None
    assert fit(sf, FRAME[:40]).json["tuned"] is None


def test_an_option_does_what_it_says_or_is_refused(sf, data, refused):
    for table, value in (("calibration", "observed"), ("net-benefit", "model")):
        rows = sf(f"evaluate m.sforest test.csv --at 8 --bootstrap 40 --table {table}").table
        assert rows[value].between(rows.lower, rows.upper).mean() > 0.9
        assert (rows.lower < rows.upper).any()
    refused("evaluate m.sforest test.csv -o r.html", "Cannot write")
    refused("predict m.sforest test.csv --type score --plot p.svg", "--plot")
    sf("fit train.csv --method discrete --trees 9")
    sf("predict train.sforest test.csv --type hazard --plot p.svg")
    assert "Predicted hazard" in Path("p.svg").read_text()


def test_a_file_that_grows_while_it_is_scored_is_an_error(sf, data, refused, monkeypatch):
    cohort(40_000).to_csv("many.csv", index=False)
    score = ScoringRun.score

    def score_and_append(*arguments):
        monkeypatch.setattr(ScoringRun, "score", score)
        with Path("many.csv").open("a") as file:
            file.write("9,1,1,60,I,0,no\n")
        return score(*arguments)

    monkeypatch.setattr(ScoringRun, "score", score_and_append)
    Path("out.csv").write_text("old")
    refused("predict m.sforest many.csv -o out.csv", "changed while")
    assert Path("out.csv").read_text() == "old"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_output_keeps_its_owner(sf, data):
    Path("out.csv").write_text("old")
    os.chown("out.csv", 1234, 5678)
    sf("predict m.sforest test.csv -o out.csv")
    assert (Path("out.csv").stat().st_uid, Path("out.csv").stat().st_gid) == (1234, 5678)


def test_json_is_written_a_part_at_a_time(sf, data, monkeypatch):
    line = "pdp m.sforest test.csv --feature stage --ice --json"
    whole = sf(line).out
    monkeypatch.setattr(output, "ROWS_AT_ONCE", 100)
    assert sf(line).out == whole


def test_text_stays_text_and_short(sf, data):
    for columns in ({"k": "-2+3"}, {"=1+1": "a"}):
        data.assign(**columns).to_csv("n.csv", index=False)
        assert "formula" in sf("predict m.sforest n.csv --keep", *columns).err
    data.assign(k=["-2.5e-3", "-"] * 200).to_csv("n.csv", index=False)
    assert "formula" not in sf("predict m.sforest n.csv --keep k").err
    assert len(tables.cell("a" * 5000)) == tables.LONGEST_CELL


def test_kernels_with_one_name_or_new_code_get_their_own_cache_files(tmp_path):
    def compiled(file, answer):
        (tmp_path / file).write_text(source := f"def same():\n    return {answer}\n")
        exec(compile(source, tmp_path / file, "exec"), space := {"__name__": __name__})
        return kernel(space["same"])()

    assert [compiled("a.py", 1), compiled("b.py", 2), compiled("a.py", 3)] == [1, 2, 3]
