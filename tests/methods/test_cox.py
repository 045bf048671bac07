"""The Cox baseline: splines, hazard ratios and the equation, against R's coxph and known truths."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, censored
from validation_study import STUDY

from survforest_cli import SurvivalForest

FIT = "fit d.csv --method cox --features age,size,stage --json"
CURVES = ["age", "age'", "age''", "size", "size'", "size''"]
COXPH = json.loads((ROOT / "tests/reference/cox.json").read_text())


def wider_study():
    """With the columns that reference/cox.R adds."""
    d = STUDY["data"]
    row = np.arange(len(d))
    return d.assign(
        site=[f"s{number}" for number in row % 40],
        patchy=d["size"].mask(row % 10 < 3),
        grade=pd.Series(np.where(d.age > 65, "high", "low")).mask(row % 7 == 0),
        family=row // 2,
    )


def ratios_of(summary):
    """Each with its interval, by the feature's name and the comparison."""
    return {
        f"{own['name']}: {own['comparison']}": [
            own["hazard_ratio"],
            *(own["hazard_ratio_ci"] or ()),
        ]
        for own in summary["hazard_ratios"]
    }


@pytest.fixture(autouse=True)
def table(sf):
    STUDY["data"].to_csv("d.csv", index=False)


def as_in_r(slopes):
    """R has no term for the first level."""
    levels = [slopes[f"stage = {level}"] - slopes["stage = I"] for level in ("II", "III")]
    return [slopes[name] for name in CURVES] + levels


@pytest.mark.parametrize(
    ("design", "line"), [("plain", ""), ("all", "--entry entry --weights weight")]
)
def test_splines_with_no_penalty_equal_coxph(sf, design, line):
    summary, expected = sf(f"{FIT} --knots 4 --penalty 0 {line}").json, STUDY["cox"][design]
    assert as_in_r(summary["coefficients"]) == pytest.approx(expected["coefficients"], abs=1e-6)
    risk = sf("predict d.sforest d.csv --at 10").table.risk_10[:5]
    assert risk.tolist() == pytest.approx(expected["risk"], abs=1e-5)
    last = summary["hazard_ratios"][-1]
    assert (last["comparison"], last["reference"]) == ("III vs I", "I")
    assert np.log(last["hazard_ratio"]) == pytest.approx(expected["coefficients"][-1], abs=1e-6)
    assert line or last["hazard_ratio_ci"] == pytest.approx(expected["stage_ci"])


@pytest.mark.parametrize(
    ("design", "line", "rows"),
    [
        ("sites", "--features stage,size,site", 600),
        ("missing", "--features stage,patchy,grade", 360),
        ("weights", "--features stage,size --entry entry --weights weight", 600),
    ],
)
def test_hazard_ratios_and_their_intervals_equal_coxph(sf, design, line, rows):
    wider_study().to_csv("d.csv", index=False)
    summary = sf(f"fit d.csv --method cox --penalty 0 --json {line}").json
    assert ratios_of(summary)["stage: III vs I"] == pytest.approx(COXPH[design], rel=1e-6)
    assert summary["hazard_ratio_rows"] == rows
    assert "missing" not in str([*ratios_of(summary)])


def test_a_subject_who_fails_twice_makes_the_interval_robust(sf):
    wider_study().to_csv("d.csv", index=False)
    summary = sf("fit d.csv --method cox --penalty 0 --json --features stage,size --id family").json
    assert ratios_of(summary)["stage: III vs I"] == pytest.approx(COXPH["clusters"], rel=1e-6)


def confounded(rows=5000):
    """The sicker, and those at worse sites, are treated more often. The true ratio is 0.7."""
    rng = np.random.default_rng(0)
    site, severity = rng.integers(40, size=rows), rng.normal(size=rows)
    frailty = severity + rng.normal(0, 0.7, 40)[site]
    treated = rng.random(rows) < 1 / (1 + np.exp(-1.5 * frailty))
    failure = rng.exponential(10 / np.exp(frailty) / 0.7**treated)
    features = {
        "treated": treated,
        "severity": severity,
        "site": np.char.add("s", site.astype(str)),
    }
    return pd.DataFrame(features | censored(rng, failure, rng.uniform(0, 20, rows)))


@pytest.mark.parametrize("blanks", [0, 0.3])
def test_a_confounded_treatment_gets_its_true_ratio(blanks):
    frame = confounded()
    frame.loc[frame.index < blanks * len(frame), "severity"] = np.nan
    summary = SurvivalForest(method="cox", penalty=0).fit(frame).summary()
    _, low, high = ratios_of(summary)["treated: yes vs no"]
    assert low < 0.7 < high < 1.3 * low


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("--features stage,size", "--penalty 0"),
        ("--features stage,size,age --penalty 0 --select 2", "--select"),
        ("--features stage,name --categorical name --penalty 0", "'name'"),
        ("--features stage,patchy,rest --penalty 0", "filled"),
    ],
)
def test_biased_coefficients_are_not_offered_as_ratios(sf, line, why):
    d = wider_study()
    d.assign(name=d.family, rest=d.age.where(d.patchy.isna())).to_csv("d.csv", index=False)
    summary = sf(f"fit d.csv --method cox --json {line}").json
    assert summary["hazard_ratios"] == [] and why in summary["hazard_ratios_unavailable"]
    assert summary["coefficients"]


def test_a_ratio_that_the_rows_do_not_determine_is_empty(sf):
    d = STUDY["data"]
    d = d.assign(
        event=d.event * (d.stage != "II"), months=12 * d.age, mark=np.where(d.weight > 2, "x", "")
    )
    d.to_csv("d.csv", index=False)
    summary = sf(f"{FIT} --features months,mark --penalty 0").json
    empty = {name for name, (ratio, *_) in ratios_of(summary).items() if ratio is None}
    assert empty == {"stage: II vs I", "age: per unit", "months: per unit"}
    assert summary["hazard_ratio_rows"] == len(d)  # a blank beside one value only means "no"


def term_by_hand(term, row):
    """As docs/methods.md says."""
    value, kind = row[term["feature"]], term["kind"]
    if pd.isna(value):
        return term["if_missing"]
    if kind == "curve":
        a, b, p, q = term["knots"]
        at_b, at_p, at_q = (max(value - knot, 0) ** 3 for knot in (b, p, q))
        return (at_b - at_p * (q - b) / (q - p) + at_q * (p - b) / (q - p)) / (q - a) ** 2
    if kind == "level":
        return term["levels"].get(value, 0)
    return {"number": value, "flag": value == "yes", "missing": 0}[kind]


def risk_by_hand(equation, row, horizon):
    hazards, terms = [], equation["terms"]
    for prefix in (key.removesuffix("baseline") for key in equation if key.endswith("baseline")):
        log = sum(t[f"{prefix}coefficient"] * (term_by_hand(t, row) - t["centre"]) for t in terms)
        passed = np.less_equal(equation["times"], horizon)
        hazards.append(np.r_[0, np.array(equation[f"{prefix}baseline"])[passed]] * np.exp(log))
    total = np.sum(hazards, axis=0)
    return np.diff(hazards[0]) / np.diff(total) @ -np.diff(np.exp(-total))


@pytest.mark.parametrize("recalibrated", [False, True])
@pytest.mark.parametrize("line", ["--penalty 0", "--event cause --event-value 1 --competing 2"])
def test_a_risk_can_be_worked_out_from_inspect_alone(sf, line, recalibrated):
    d = wider_study()
    d = d.assign(heavy=pd.Series(np.where(d.weight > 1, "yes", "no")).mask(d.index % 9 == 1))
    d.to_csv("d.csv", index=False)
    sf(f"fit d.csv --method cox --knots 4 --features age,patchy,stage,grade,site,heavy {line}")
    model = "d.sforest"
    if recalibrated:
        d.assign(time=0.6 * d.time, age=d.age + d.weight).to_csv("e.csv", index=False)
        sf(f"recalibrate d.sforest e.csv --new-data -o {(model := 'e.sforest')}")
    equation = sf(f"inspect {model} --json").json["equation"]
    assert equation["smoothed_before"] < 4
    predicted = sf(f"predict {model} d.csv --at 4,10").table[:25]
    by_hand = [[risk_by_hand(equation, row, at) for at in (4, 10)] for _, row in d[:25].iterrows()]
    np.testing.assert_allclose(predicted, by_hand, atol=2e-7)


def test_the_competing_cause_equals_coxph(sf):
    line = f"{FIT} --knots 4 --penalty 0 --event cause --event-value 1 --competing 2"
    slopes = sf(line).json["competing_coefficients"]
    assert as_in_r(slopes) == pytest.approx(STUDY["competing_cox"], abs=1e-6)


def test_penalised_splines_find_a_curve_that_a_line_misses(sf):
    straight, curved = (sf(f"{FIT} {line}").json["out_of_bag"] for line in ("", "--knots 4"))
    assert curved["harrell_c"] > straight["harrell_c"] + 0.05
    for kind in ("permutation", "negation"):
        assert sf(f"importance d.sforest d.csv --kind {kind}").table.feature[0] == "age"


def test_the_lasso_shrinks_weak_terms_to_zero(sf):
    slopes = sf(f"{FIT} --alpha 1 --penalty 0.05").json["coefficients"]
    assert slopes["stage = II"] == slopes["stage = I"] == 0 < slopes["stage = III"]


def test_no_penalty_needs_enough_events(sf, refused):
    d = STUDY["data"]
    d.assign(event=d.event * (d.stage != "II")).to_csv("d.csv", index=False)
    assert "infinite" in sf(f"{FIT} --penalty 0").err
    d[:25].to_csv("d.csv", index=False)
    refused(f"{FIT} --knots 7 --penalty 0", "too many")
