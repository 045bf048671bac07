"""`recalibrate`: a model carried to a population with another baseline and weaker effects."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, options, small


def population(rows, seed, rate=0.1, effect=1.0, competing=0.0, late=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows).round(3)
    event = rng.exponential(1 / (rate * np.exp(effect * x)))
    other = rng.exponential(1 / (competing or 1e-12), rows)
    times = np.array([rng.uniform(0, 25, rows), event, other])
    frame = pd.DataFrame({"x": x, "time": times.min(0), "event": times.argmin(0)})
    frame["entry"] = rng.uniform(0, 2, rows) * (rng.random(rows) < 0.5) * late
    return frame.query("entry < time").assign(weight=lambda d: 1 + d.index % 3)


def write(**tables):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize(
    ("method", "line", "design"),
    [
        ("oblique", "--no-tune --min-leaf 40", {}),
        ("discrete", "--intervals 10 --no-tune --min-leaf 300", {}),
        ("cox", "--entry entry --weights weight", {"late": True}),
        ("cox", "--event-value 1 --competing 2", {"competing": 0.05}),
    ],
)
def test_risks_come_right_on_rows_that_it_never_saw(sf, method, line, design):
    there = {"rate": 0.2, "effect": 0.5} | design
    write(here=population(800, 0, **design), there=population(1500, 1, **there))
    write(later=population(1500, 2, **there))
    sf(f"fit here.csv --features x {options(small(method))} {line}")
    sf("recalibrate here.sforest there.csv -o new.sforest")
    report = sf("evaluate new.sforest later.csv --at 4 --against here.sforest --json").json
    after, before = report["horizons"][0], report["comparisons"][0]["theirs"]["horizons"][0]
    assert report["sample"] == "test" and after["ici"] < before["ici"] / 3
    assert after["observed_expected"] == pytest.approx(1, abs=0.06)
    assert after["auc"] == pytest.approx(before["auc"], abs=0.005)


@pytest.fixture
def change(sf):
    write(here=population(500, 0), there=population(600, 1, 0.2, 0.5))
    sf("fit here.csv --features x --method cox --penalty 0")
    return sf("recalibrate here.sforest there.csv -o new.sforest --json").json


def test_the_slope_is_that_of_a_cox_model_of_the_linear_predictor(sf, change):
    old = sf("inspect here.sforest --json").json["coefficients"]["x"]
    new = sf("fit there.csv --features x --method cox --penalty 0 --json").json["coefficients"]["x"]
    assert change["slope"] == pytest.approx(new / old, abs=0.02)
    assert np.mean(change["baseline_ratios"]) == pytest.approx(2, abs=0.3)
    assert sf("inspect new.sforest --json").json["recalibrated_to"]["slope"] == change["slope"]


def test_its_own_rows_are_no_test_sample(sf, change):
    there = pd.read_csv("there.csv")
    write(shuffled=there[::-1], part=there[:300])
    samples = {
        "shuffled.csv": "recalibration",
        "part.csv": "recalibration",
        "here.csv": "out-of-bag",
        "there.csv --folds 3": "cross-validated",
    }
    reports = {line: sf(f"evaluate new.sforest {line} --at 4 --json").json for line in samples}
    assert {line: report["sample"] for line, report in reports.items()} == samples
    assert reports["there.csv --folds 3"]["horizons"][0]["ici"] < 0.05
    sf("predict new.sforest there.csv --max-drift 0.1")


def test_a_second_recalibration_replaces_the_first(sf, change):
    again = sf("recalibrate new.sforest there.csv -o again.sforest --json").json
    assert again["slope"] == change["slope"]
    ratios = [row for row in again["metrics"] if row["metric"] == "observed_expected"]
    assert ratios and all(row["before"] == row["after"] for row in ratios)


def test_what_cannot_be_recalibrated_is_refused(refused, change):
    write(few=population(8, 5), causes=population(100, 6, competing=0.1))
    refused("recalibrate here.sforest there.csv", "-o local.sforest")
    refused("recalibrate here.sforest there.csv -o here.sforest", "here.sforest")
    refused("recalibrate here.sforest few.csv -o n.sforest", "at least 10 events")
    line = "recalibrate here.sforest causes.csv --event-value 1 --competing 2 -o n.sforest"
    refused(line, "fitted with none")


@pytest.mark.parametrize("command", ["fit", "recalibrate here.sforest"])
def test_a_model_is_not_saved_under_a_results_name(refused, command):
    for name in ("scores.csv", "report.html"):
        refused(f"{command} there.csv -o {name}", name, "Use .sforest")


def test_what_happens_after_its_last_day_is_a_test_however_that_day_is_written(sf):
    customers = pd.read_csv(ROOT / "examples" / "subscribers.csv")
    write(here=customers[::2], there=customers[1::2])
    sf("fit here.csv --id customer --start joined --end left --as-of 2026-06-30 --method cox")
    sf("recalibrate here.sforest there.csv -o new.sforest")
    line = "evaluate new.sforest there.csv --as-of 2026-12-31 --at 30 --json --landmark"
    samples = [sf(line, day).json["sample"] for day in ("2026-06-30", "20260630", "20260301")]
    assert samples == ["test", "test", "recalibration"]


@pytest.mark.parametrize("competing", ["2,3", "3,2"])
def test_a_named_cause_that_training_lacked_is_refused(sf, refused, competing):
    here, there = (population(300, seed, competing=0.05) for seed in (0, 1))
    write(here=here, there=there.assign(event=there.event.where(there.index % 5 > 0, 3)))
    roles = f"--event-value 1 --competing {competing} --censor-value 0"
    sf(f"fit here.csv --features x --method cox {roles}")
    refused("recalibrate here.sforest there.csv -o new.sforest", "fitted with none")


def test_replicates_are_recalibrated_though_some_never_saw_a_cause(sf):
    here, there = (population(400, seed, competing=0.05) for seed in (0, 1))
    here.loc[7, "event"] = there.loc[::5, "event"] = 3
    write(here=here, there=there)
    sf("fit here.csv --features x --method cox --event-value 1 --competing 3,2 --replicates 4")
    sf("recalibrate here.sforest there.csv -o new.sforest")
    ranges = sf("predict new.sforest there.csv --at 4 --stability").table
    assert (ranges.risk_4_low < ranges.risk_4_high).all()
