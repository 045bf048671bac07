"""The Cox baseline: splines and hazard ratios, against R's coxph."""

import numpy as np
import pytest
from validation_study import STUDY

FIT = "fit d.csv --method cox --features age,size,stage --json"
CURVES = ["age", "age'", "age''", "size", "size'", "size''"]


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
    # Weights would need a robust interval, so they get none.
    assert last["hazard_ratio_ci"] == (None if line else pytest.approx(expected["stage_ci"]))


def test_the_competing_cause_equals_coxph(sf):
    line = f"{FIT} --knots 4 --penalty 0 --event cause --event-value 1 --competing 2"
    slopes = sf(line).json["competing_coefficients"]
    assert as_in_r(slopes) == pytest.approx(STUDY["competing_cox"], abs=1e-6)


def test_penalised_splines_find_a_curve_that_a_line_misses(sf):
    straight, curved = (sf(f"{FIT} {line}").json["out_of_bag"] for line in ("", "--knots 4"))
    assert curved["harrell_c"] > straight["harrell_c"] + 0.05
    for kind in ("permutation", "negation"):
        assert sf(f"importance d.sforest d.csv --kind {kind}").table.feature[0] == "age"


def test_the_summary_says_what_was_shrunk_to_zero(sf):
    ratios = sf(f"{FIT} --alpha 1 --penalty 0.05").json["hazard_ratios"]
    zeros = {ratio["comparison"] for ratio in ratios if ratio["shrunk_to_zero"]}
    assert "II vs I" in zeros and "III vs I" not in zeros
    assert all((ratio["hazard_ratio"] == 1) == ratio["shrunk_to_zero"] for ratio in ratios)


def test_no_penalty_needs_enough_events(sf, refused):
    d = STUDY["data"]
    d.assign(event=d.event * (d.stage != "II")).to_csv("d.csv", index=False)
    assert "infinite" in sf(f"{FIT} --penalty 0").err
    d[:25].to_csv("d.csv", index=False)
    refused(f"{FIT} --knots 7 --penalty 0", "too many")
