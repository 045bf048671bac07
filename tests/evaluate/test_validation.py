"""A validation study: comparisons, smooth calibration, groups and folds, against R where it can."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cohort, outcome
from validation_study import STUDY

from survforest_cli.evaluate import calibration, results
from survforest_cli.evaluate.metrics import Observed
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.survival.censoring import StratifiedWeights

DESIGNS = {
    "plain": "",
    "weights": "--weights weight",
    "entry": "--entry entry",
    "competing": "--event cause --event-value 1 --competing 2",
    "competing_entry": "--event cause --event-value 1 --competing 2 --entry entry",
}


@pytest.fixture
def scored(sf):
    """ours.csv and theirs.csv, each with the outcome, an ID and two risks."""
    for name in ("ours", "theirs"):
        risks = pd.DataFrame(STUDY[name], columns=[f"risk_{time}" for time in STUDY["at"]])
        STUDY["data"].join(risks).to_csv(f"{name}.csv", index_label="id")


def column(report, name):
    return [at[name] for at in report["horizons"]]


@pytest.mark.parametrize("design", ["plain", "competing"])
def test_paired_differences_equal_scores_contrasts(sf, scored, design):
    line = f"evaluate ours.csv --against theirs.csv --json {DESIGNS[design]}"
    (found,) = sf(line).json["comparisons"]
    for metric, expected in STUDY["contrasts"][design].items():
        assert column(found, metric) == pytest.approx(expected["delta"], abs=1e-6)


def test_paired_intervals_are_as_wide_as_scores(sf, scored):
    line = "evaluate ours.csv --against theirs.csv --at 10 --bootstrap 200 --groups 2 --json"
    (found,) = sf(line).json["comparisons"]
    for metric, expected in STUDY["contrasts"]["plain"].items():
        width = np.ptp(column(found, f"{metric}_ci"))
        assert width == pytest.approx(expected["width"][-1], rel=0.15)


@pytest.mark.parametrize("design", DESIGNS)
def test_smooth_calibration_equals_r(sf, scored, design):
    report = sf(f"evaluate ours.csv --json {DESIGNS[design]}").json
    for metric, expected in STUDY["smooth"][design].items():
        # R's quantiles are of repeated rows, which weights can only approach.
        slack = 1e-3 if design == "weights" and metric != "ici" else 1e-6
        assert column(report, metric) == pytest.approx(expected, abs=slack)


def test_a_bootstrap_rounds_short_cuts_agree_with_exact_fits():
    d, risk = STUDY["data"], np.array(STUDY["ours"])[:, 1]
    whole = Observed(StratifiedWeights.of(outcome(d.time, d.cause)))
    drawn = Observed(whole.weights.reweighted(np.random.default_rng(0).poisson(1, len(d)) * 1.0))
    warm, cold = calibration.Risks(risk), calibration.Risks(risk)
    before = warm.slope(whole.at(10).known), warm.smooth(whole.at(10).risk_sets).ici
    rough, exact = (
        (risks.slope(drawn.at(10).known), risks.smooth(drawn.at(10).risk_sets).ici)
        for risks in (warm, cold)
    )
    assert rough == pytest.approx(exact, rel=2e-3) and before != pytest.approx(exact, rel=1e-2)


def test_horizons_taken_in_parts_give_the_same_report(sf, scored, monkeypatch):
    line = "evaluate ours.csv --against theirs.csv --bootstrap 3 --json"
    whole = sf(line).out
    monkeypatch.setattr(results, "MOST_CELLS", 1)
    assert sf(line).out == whole


def test_risk_groups_equal_aalen_johansen(sf, scored):
    line = f"evaluate ours.csv --at 10 --risk-groups 0.3,0.6 {DESIGNS['competing']}"
    table = sf(f"{line} --table risk-groups --bootstrap 20").table
    assert table.observed.tolist() == pytest.approx(STUDY["risk_groups"], abs=1e-6)
    assert table.risk_from.tolist() == [0, 0.3, 0.6] and table.rows.sum() == 600
    assert (table.lower < table.observed).all() and (table.observed < table.upper).all()


def test_a_scored_rival_is_matched_by_id_or_refused(sf, scored, refused):
    line = "evaluate ours.csv --against other.csv --json"
    expected = sf("evaluate ours.csv --against theirs.csv --json").json["comparisons"][0]
    theirs = pd.read_csv("theirs.csv")
    theirs[::-1].to_csv("other.csv", index=False)
    assert sf(f"{line} --id id").json["comparisons"][0]["horizons"] == expected["horizons"]
    refused(line, "--against other.csv", "same order")
    theirs[5:].to_csv("other.csv", index=False)
    refused(line, "595 rows")
    fewer = sf(f"{line} --id id")
    assert fewer.json["rows"] == 595 and "5 rows with no prediction from other.csv" in fewer.err
    theirs.drop(columns="risk_4").to_csv("other.csv", index=False)
    refused(line, "no prediction at '4'")
    theirs[["risk_10"]].set_axis(["score"], axis=1).to_csv("other.csv", index=False)
    ranked = sf(line).json["comparisons"][0]["horizons"][1]
    assert ranked["auc"] == expected["horizons"][1]["auc"] and "brier" not in ranked


@pytest.mark.parametrize(
    ("line", "sample"),
    [
        ("test.csv", "test"),
        ("train.csv", "out-of-bag"),
        ("train.csv --folds 3", "cross-validated"),
    ],
)
def test_a_rival_model_is_judged_as_it_would_be_alone(sf, data, line, sample):
    sf("fit train.csv --id id --method cox --features age -o cox.sforest")
    both = sf(f"evaluate m.sforest {line} --at 6 --against cox.sforest --json").json
    alone = sf(f"evaluate cox.sforest {line} --at 6 --json").json
    (found,) = both["comparisons"]
    assert (both["sample"], found["sample"]) == (sample, sample)
    for name in ("harrell_c", "integrated_brier"):
        assert found[name] == pytest.approx(both[name] - alone[name])
    assert column(found["theirs"], "ici") == pytest.approx(column(alone, "ici"))


def test_a_model_ties_with_its_own_scored_table(sf, data):
    sf("predict m.sforest test.csv --at 3,8 -o scored.csv")
    table = sf("evaluate m.sforest test.csv --against scored.csv --bootstrap 3").table
    gaps = table[table.against.notna() & table.metric.isin(["auc", "brier", "ici"])]
    assert set(gaps.time) == {3, 8} and not gaps[["value", "lower", "upper"]].any(axis=None)
    assert "integrated_brier" not in set(table.metric[table.against.notna()])


def test_folds_by_leaves_out_one_site_at_a_time(sf, refused):
    frame = cohort(300).assign(site=["b10", "b9", "a"] * 100)
    frame.to_csv("all.csv", index=False)
    frame.query("site != 'b9'").to_csv("rest.csv", index=False)
    frame.query("site == 'b9'").to_csv("site.csv", index=False)
    for name in ("all", "rest"):
        sf(f"fit {name}.csv --method cox --penalty 0 --features age,stage")
    groups = sf("evaluate all.sforest all.csv --at 6 --folds-by site --json").json["groups"]
    alone = sf("evaluate rest.sforest site.csv --at 6 --json").json
    assert [group["group"] for group in groups] == ["a", "b9", "b10"]
    assert column(groups[1], "brier") == pytest.approx(column(alone, "brier"), abs=1e-6)
    refused("evaluate all.sforest all.csv --folds-by age", "from 2 to 100 values")
    refused("evaluate all.sforest all.csv --folds-by site --id stage", "another value")


def test_by_cuts_a_number_at_its_quartiles(sf, scored):
    groups = sf("evaluate ours.csv --by id --groups 2 --json").json["groups"]
    names = ["0 to 149", "150 to 299", "300 to 449", "450 to 599"]
    assert [(group["group"], group["rows"]) for group in groups] == [(name, 150) for name in names]


@pytest.mark.parametrize(
    "levels",
    [
        ["<=20", "20-50", ">50", ""],
        ["under 5", "5 to 9", "10+"],
        ["-2", "-1", "0.5", "10"],
        ["I", "IIa", "IIb", "IV", "V", "IX"],
        ["Low", "Medium", "High"],
        ["(0,5]", "(5,10]", "(10,20]"],
        ["apple", "Pear", "site 2", "site 10"],
    ],
)
def test_levels_have_a_natural_order(levels):
    assert in_natural_order(levels[::-1]) == levels


def test_a_declared_order_is_kept(sf, data):
    stage = pd.Categorical(data.stage, ["III", "I", "II"], ordered=True)
    data.assign(stage=stage).to_parquet("d.parquet")
    values = sf("pdp m.sforest d.parquet --feature stage --at 5").table.value
    assert values.tolist() == ["III", "I", "II"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--risk-groups 10,30", "between 0 and 1"),
        ("--risk-groups 0.3,0.1", "rising"),
        ("--risk-groups low", "'low'"),
        ("--table risk-groups", "--risk-groups"),
        ("--folds 3 --folds-by site", "either"),
        ("--json -o r.html", "--json"),
    ],
)
def test_options_that_make_no_sense_are_refused(refused, line, words):
    refused(f"evaluate m.sforest test.csv {line}", words)


def test_a_model_with_visits_is_compared_with_one_without(sf):
    table, usage = (ROOT / "examples" / name for name in ("subscribers.csv", "usage.csv"))
    fit = f"fit {table} --id customer --start joined --end left --as-of 2026-06-30 --method cox"
    sf(f"{fit} --visits {usage} --visit-time seen --penalty 0.01 -o visits.sforest")
    sf(f"{fit} -o plain.sforest")
    backtest = f"{table} --landmark 2026-06-30 --as-of 2026-12-31 --at 30 --json"
    both = sf(f"evaluate visits.sforest {backtest} --visits {usage} --against plain.sforest").json
    alone, (found,) = sf(f"evaluate plain.sforest {backtest}").json, both["comparisons"]
    assert column(found["theirs"], "auc") == pytest.approx(column(alone, "auc"))
    assert column(found, "auc")[0] > 0.05


def test_a_discrete_model_meets_a_bare_ranking_in_every_period(sf):
    cohort(200).to_csv("d.csv", index=False)
    cohort(100, seed=1).eval("score = age").to_csv("new.csv", index=False)
    sf("fit d.csv --method discrete --intervals 3,6,9 --trees 10 --no-tune")
    (found,) = sf("evaluate d.sforest new.csv --at 3,6,9 --against new.csv --json").json[
        "comparisons"
    ]
    assert "harrell_c" in found and "integrated_prediction_error" not in found
