"""Weights by each row's own chance of being observed, against known truths and against R."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, outcome

from survforest_cli import SurvivalForest, evaluate_scored
from survforest_cli.evaluate import brier
from survforest_cli.evaluate.concordance import Pairs, ranks
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.survival.censoring import StratifiedWeights

R = json.loads((ROOT / "tests" / "reference" / "censoring.json").read_text())
FOLLOW_UP = {
    "independent": lambda rng, d: rng.uniform(0, 2.5, len(d)),
    "irrelevant": lambda rng, d: rng.exponential(2 * np.exp(d.noise)),
    "new plan": lambda rng, d: rng.uniform(0, np.where(d.plan == "new", 1.25, 5)),
    "never": lambda rng, d: rng.uniform(0, np.where(d.plan == "new", 0.6, 5)),
    "both ends": lambda rng, d: rng.exponential(1 / (0.2 + 1.3 * (abs(d.x) > 1))),
    "older entrants": lambda rng, d: d.entry + rng.uniform(0.3, 2, len(d)),
}


def simulated(design, rows=12_000, seed=0):
    """The rows that are seen, with their true risks, and the whole population with no censoring."""
    rng = np.random.default_rng(seed)
    new, (x, noise) = rng.random(rows) < 0.4, rng.normal(size=(2, rows))
    rate = 0.3 * np.exp((x * x / 2 if design == "both ends" else 0.8 * x) + new)
    whole = pd.DataFrame({"plan": np.where(new, "new", "old"), "x": x, "noise": noise})
    whole = whole.assign(risk_1=-np.expm1(-rate), time=rng.exponential(1 / rate), event=1)
    seen = whole.assign(entry=0.0)
    if design == "older entrants":
        seen["entry"] = (1.1 * rng.beta(1 + new, 2 - new) - 0.2).clip(0) * (rng.random(rows) > 0.1)
    end = FOLLOW_UP[design](rng, seen)
    seen = seen.assign(event=(seen.time <= end) * 1, time=np.minimum(seen.time, end))
    return seen.query("entry < time"), whole


def report(table, **options):
    late = {"entry": "entry"} if "entry" in table and table.entry.any() else {}
    found = evaluate_scored(table, json=True, **late, **options)
    return json.loads(json.dumps(found | found["horizons"][0]), parse_constant=str)  # NaN is text


@pytest.mark.parametrize("design", ["new plan", "both ends", "older entrants"])
def test_true_risks_get_the_figures_that_full_follow_up_would_give(design):
    seen, whole = simulated(design)
    found, truth = report(seen), report(whole)
    for metric in ("auc", "scaled_brier", "concordance"):
        assert found[metric] == pytest.approx(truth[metric], abs=0.015)
    for metric in ("observed_expected", "calibration_slope"):
        assert found[metric] == pytest.approx(1, abs=0.07)
    assert found["ici"] < 0.015
    assert max(abs(g["observed"] - g["predicted"]) for g in found["calibration"]) < 0.06
    for table, name, slack in (("net_benefit", "model", 0.015), ("gains", "captured", 0.02)):
        ours, theirs = ([row[name] for row in own[table][:60]] for own in (found, truth))
        assert ours == pytest.approx(theirs, abs=slack)
    marginal = report(seen, censoring="marginal")
    assert abs(marginal["observed_risk"] - truth["observed_risk"]) > 0.01
    assert "notes" not in marginal


@pytest.mark.parametrize("design", ["independent", "irrelevant"])
def test_the_weights_are_marginal_where_nothing_else_is_needed(design):
    for seed in range(3):
        seen, _ = simulated(design, 1500, seed)
        assert report(seen) == report(seen, censoring="marginal")


@pytest.mark.parametrize("design", ["plain", "competing"])
def test_scores_agree_with_rs_cox_model_of_censoring(design):
    """The rows are those of reference/censoring.R."""
    u = {prime: np.arange(1, 4001) * np.sqrt(prime) % 1 for prime in (2, 3, 5, 7, 11)}
    new, x = (u[2] < 0.4) * 1, 3 * u[3] - 1.5
    rate = 0.3 * np.exp(0.7 * x + 0.9 * new)
    rates = 0.4 * np.exp(0.5 * x + new), rate, 0.2
    times = np.array([-np.log(u[p]) / own for p, own in zip((11, 5, 7), rates, strict=True)])
    share = rate / (rate + 0.2) if design == "competing" else 1
    risks = {f"risk_{t}": -np.expm1(-(rate + 0.2) * t) * share for t in (0.5, 1)}
    table = pd.DataFrame(
        {"time": times.min(0), "event": times.argmin(0), "new": new, "x": x} | risks
    )
    roles = {"event_value": 1, "competing": 2} if design == "competing" else {"event_value": [1, 2]}
    for censoring, name, slack in (
        ("conditional", "features", 0.005),
        ("marginal", "marginal", 1e-6),
    ):
        found = report(table, censoring=censoring, **roles)["horizons"]
        for metric, expected in R[design][name].items():
            assert [at[metric] for at in found] == pytest.approx(expected, abs=slack)


def test_a_rival_that_fits_the_censored_sample_does_not_win():
    seen, _ = simulated("new plan")
    # It gives the new plan the lower risk that marginal weights see in it.
    weights = StratifiedWeights.of(outcome(seen.time, seen.event)).known_at(1).weight
    new = (seen.plan == "new").to_numpy()
    odds = seen.risk_1 / (1 - seen.risk_1) * np.where(new, 2, 0.75)
    assert weights[new].sum() < 0.35
    against = {"wrong": seen[["time"]].assign(risk_1=odds / (1 + odds))}
    gaps = [
        report(seen, against=against, censoring=censoring)["comparisons"][0]["horizons"][0]["brier"]
        for censoring in ("conditional", "marginal")
    ]
    assert gaps[0] < 0 < gaps[1]


def test_a_group_with_no_follow_up_is_named_and_left_out():
    seen, whole = simulated("never", 6000)
    found, truth = report(seen), report(whole.query("plan == 'old'"))
    assert "'plan' is mostly 'new'" in found["notes"][-1]
    assert found["auc"] == pytest.approx(truth["auc"], abs=0.015)
    assert found["observed_expected"] == pytest.approx(1, abs=0.07)


def test_columns_that_were_recorded_later_or_cannot_be_read_change_nothing():
    seen, _ = simulated("new plan", 2000)
    later = seen.assign(
        days=365 * seen.time,
        state=np.where(seen.event, "left", "active"),
        paid=seen.time * np.exp(seen.noise / 4),
        remark=[f"no. {n}" for n in range(len(seen))],
        damaged=[*["1,5", "inf", "n.a."], *range(len(seen) - 3)],
    ).astype({"damaged": str})
    assert report(later) == report(seen)
    assert report(seen[::-1])["auc"] == pytest.approx(report(seen)["auc"], abs=1e-9)


def test_no_weight_passes_the_bound():
    time = np.r_[np.linspace(0.01, 1.005, 200), np.linspace(0.01, 9, 200)]
    weights = StratifiedWeights.of(outcome(time, np.arange(400) % 10 == 0), np.arange(400) // 200)
    known = weights.known_at(1)
    assert known.weight.sum() == pytest.approx(1) and known.weight[199] == known.weight.max() < 0.1


@pytest.mark.parametrize("late", [False, True])
def test_stratified_sums_equal_their_definitions(late):
    rng = np.random.default_rng(0)
    time, status, weight, stratum = rng.integers([1, 0, 1, 0], [9, 3, 3, 3], (300, 4)).T
    entry = rng.integers(0, time) * (rng.random(300) < 0.3) if late else None
    weights = StratifiedWeights.of(outcome(time, status, weight, entry), stratum)
    times, curves = np.arange(0.0, 9), rng.random((300, 9), np.float32)
    predicted = Predictions(times[-1:], curves[:, :2], curves[:, :1], times, curves)
    each = [brier.brier(weights.known_at(t), curves[:, int(t)].astype(float)) for t in times]
    assert brier.over_time(weights, predicted, 9)[:, 0] == pytest.approx(each)
    # Each event meets those who outlast it, and those who were lost to a competing event.
    failed, rank, sums = weights.failure_weight, ranks(curves[:, 0]), np.zeros(2)
    for i in np.flatnonzero((status == 1) & (time <= 4)):
        outlasts = ((time > time[i]) | ((time == time[i]) & (status == 0))) & (
            weights.outcome.start < time[i]
        )
        other = failed * (status == 2) * (time <= time[i])
        for (rows, own), size in zip(weights.own, weights.sizes, strict=True):
            other[rows] += size * own.control_weight(time[i : i + 1]) * (weight * outlasts)[rows]
        sums += failed[i] * np.array([other @ (rank < rank[i]), other.sum()])
    assert Pairs(weights).until(4, rank) == pytest.approx(sums[0] / sums[1])


def test_a_model_its_summary_and_its_importance_use_the_same_weights():
    seen, whole = simulated("new plan")
    columns = ["time", "event", "plan", "x", "noise"]
    model = SurvivalForest(method="cox", penalty=0).fit(seen[columns])
    summary = model.summary()["out_of_bag"]["horizons"][-1]
    found = model.evaluate(seen[columns], at=summary["time"], json=True)
    assert "'plan'" in found["notes"][0]
    assert found["horizons"][0]["auc"] == pytest.approx(summary["auc"], abs=0.002)
    truth, ours, marginal = (
        model.importance(table[columns], at=1, **asked).set_index("feature").importance["plan"]
        for table, asked in (
            (whole, {"new_data": True}),
            (seen, {}),
            (seen, {"censoring": "marginal"}),
        )
    )
    assert abs(ours - truth) < 0.03 < abs(marginal - truth)
