"""Metrics against R, against slow oracles and against cases worked by hand."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import cohort, outcome
from hypothesis import given
from hypothesis import strategies as st

from survforest_cli import SurvivalForest, evaluate_scored
from survforest_cli.evaluate.concordance import Pairs, discrete_c, ranks
from survforest_cli.survival.censoring import StratifiedWeights
from survforest_cli.survival.time_grid import period_grid


def values(report, metric):
    return report.value[report.metric == metric].tolist()


def scored(r, **roles):
    risks = {f"risk_{time}": risk for time, risk in zip(r["at"], r["risk"].T, strict=True)}
    return evaluate_scored(
        r["data"].assign(score=r["data"].marker, **risks), score="score", **roles
    )


@pytest.mark.parametrize(
    ("design", "roles"),
    [("plain", {}), ("weights", {"weights": "weight"}), ("entry", {"entry": "entry"})],
)
def test_harrell_equals_concordance(r, design, roles):
    assert values(scored(r, **roles), "harrell_c") == pytest.approx(
        [r["harrell"][design]], abs=1e-6
    )


def test_uno_equals_concordance(r):
    assert values(scored(r), "uno_c") == pytest.approx([r["uno"]], abs=1e-6)


@pytest.mark.parametrize("metric", ["auc", "brier", "scaled_brier"])
@pytest.mark.parametrize("design", ["plain", "competing"])
def test_scores_equal_risk_regression(r, design, metric):
    roles = {"event": "cause", "event_value": 1, "competing": 2} if design == "competing" else {}
    assert values(scored(r, **roles), metric) == pytest.approx(r["score"][design][metric], abs=1e-6)


def test_concordance_and_integrated_brier_equal_pec(r):
    report, (reference, model) = scored(r), r["integrated_brier"]
    assert values(report, "concordance") == pytest.approx(r["concordance"], abs=1e-6)
    assert values(report, "integrated_brier") == pytest.approx([model], abs=1e-6)
    assert values(report, "scaled_integrated_brier") == pytest.approx(
        [1 - model / reference], abs=1e-6
    )


def test_discrete_c_equals_discsurv(r):
    d = r["data"]
    both = outcome(d.time, d.event)
    grid = period_grid(both, None)
    assert discrete_c(both, ranks(d.marker), grid) == pytest.approx(r["discrete_c"], abs=1e-6)


def test_the_integrated_prediction_error_equals_its_formula():
    train, test = cohort(300).query("time <= 15"), cohort(200, seed=1)
    model, periods = (
        SurvivalForest(method="discrete", trees=20).fit(train),
        range(1, train.time.max()),
    )
    survival, chances, scores = 1.0, [], []
    for period, risk in zip(periods, model.predict(test, at=periods).to_numpy().T, strict=True):
        hazard = train.event[train.time == period].sum() / (train.time >= period).sum()
        chances.append(survival * hazard)
        survival *= 1 - hazard
        # Rows are weighted by their chance of not yet being censored. Events go first at a tie.
        lost = [((test.time == t) & (test.event == 0)).sum() for t in range(period + 1)]
        left = [(test.time > t).sum() + lost[t] for t in range(period + 1)]
        followed = np.cumprod(1 - np.divide(lost, np.maximum(left, 1)))
        case, control = (test.time <= period) & (test.event == 1), test.time > period
        errors = ((1 - risk[case]) ** 2 / followed[test.time[case] - 1]).sum()
        scores.append((errors + (risk[control] ** 2).sum() / followed[period]) / len(test))
    assert test.time.max() > periods[-1]
    found = values(model.evaluate(test), "integrated_prediction_error")
    assert found == pytest.approx([np.average(scores, weights=chances)], abs=1e-8)


def test_whole_weights_equal_repeated_rows(r):
    repeated = r | {"data": r["data"].loc[r["data"].index.repeat(r["data"].weight)]}
    repeated["risk"] = np.repeat(r["risk"], r["data"].weight, axis=0)
    # Copies would pass for more evidence that censoring depends on a feature.
    weighted, plain = scored(r, weights="weight"), scored(repeated, censoring="marginal")
    # Efron's treatment of ties counts rows, so the smooth curve differs a little, as in R.
    same = ~weighted.metric.isin(["rows", "events", "at_risk", "ici", "e50", "e90"])
    assert weighted.value[same].tolist() == pytest.approx(plain.value[same].tolist(), abs=1e-6)


@given(st.integers(0, 10**6))
def test_harrell_equals_a_count_of_pairs(seed):
    rng = np.random.default_rng(seed)
    time, status, risk, weight = rng.integers([1, 0, 0, 1], [8, 3, 5, 4], (25, 4)).T
    entry, agree, total = rng.integers(0, time), 0.0, 0.0
    for i, j in itertools.permutations(range(25), 2):
        outlasts = time[j] > time[i] or (time[j] == time[i] and status[j] == 0)
        lost_to_rival = status[j] == 2 and time[j] <= time[i]
        if status[i] == 1 and ((outlasts and entry[j] < time[i]) or lost_to_rival):
            total += weight[i] * weight[j]
            agree += weight[i] * weight[j] * (np.sign(risk[i] - risk[j]) + 1) / 2
    found = Pairs(StratifiedWeights.of(outcome(time, status, weight, entry))).harrell_and_uno(
        ranks(risk)
    )[0]
    assert found == pytest.approx(agree / total if total else np.nan, nan_ok=True)


def evaluate(sf, line="", **columns):
    pd.DataFrame(columns).to_csv("scored.csv", index=False)
    return sf(f"evaluate scored.csv --json {line}").json


def test_harrell_with_ties(sf):
    risk = [0.9, 0.5, 0.7, 0.5, 0.2, 0.1]
    report = evaluate(sf, time=[1, 2, 2, 3, 4, 5], event=[1, 1, 0, 1, 0, 1], risk_3=risk)
    assert report["harrell_c"] == pytest.approx(9.5 / 11)


def test_a_study_that_ends_on_a_fixed_date(sf):
    survival = [0.2, 0.4, 0.5, 0.7, 0.8, 0.9]
    columns = {f"survival_{time}": survival for time in (0.5, 2, 3, 4)}
    early, second, last, late = evaluate(
        sf, time=[1, 2, 3, 3, 3, 3], event=[1, 1, 1, 0, 0, 0], **columns
    )["horizons"]
    assert (second["auc"], last["brier"]) == pytest.approx((1, 0.0983), abs=1e-4)
    assert early["auc"] is None and "no case" in early["reason"]
    assert late["auc"] is None and late["brier"] is None and "no control" in late["reason"]


def test_censoring_weights_come_from_the_evaluated_data(sf):
    columns = {"survival_2.5": [0.2, 0.4, 0.6, 0.8]}
    report = evaluate(sf, time=[1, 2, 3, 9], event=[1, 1, 0, 1], **columns)
    assert report["horizons"][0]["brier"] == pytest.approx(0.10)


def test_pair_counts_do_not_overflow():
    time = np.arange(1.0, 200_001)
    assert (
        Pairs(StratifiedWeights.of(outcome(time, np.ones(time.size)))).harrell_and_uno(
            ranks(-time)
        )[0]
        == 1
    )


def true_risks(rows, boldness=1.0):
    rng = np.random.default_rng(0)
    log_rate = rng.normal(size=rows)
    failure, end = rng.exponential(np.exp(-log_rate)), rng.uniform(0, 3, rows)
    risk = 1 - np.exp(-0.5 * np.exp(boldness * log_rate))
    return {"time": np.minimum(failure, end), "event": failure <= end, "risk_0.5": risk}


def test_true_risks_are_calibrated_and_bold_ones_are_not(sf):
    result = evaluate(sf, **true_risks(20_000))["horizons"][0]
    assert (result["observed_expected"], result["calibration_slope"]) == pytest.approx(
        (1, 1), abs=0.04
    )
    assert len(result["calibration"]) == 10
    assert (
        max(abs(group["observed"] - group["predicted"]) for group in result["calibration"]) < 0.03
    )
    bold = evaluate(sf, **true_risks(20_000, 2))["horizons"][0]
    assert bold["calibration_slope"] == pytest.approx(0.5, abs=0.05)


def test_net_benefit_by_hand(sf):
    evaluate(sf, time=[1, 2, 8, 9], event=[1, 1, 0, 0], risk_5=[0.9, 0.1, 0.5, 0.1])
    row = sf("evaluate scored.csv --table net-benefit").table.set_index("threshold").loc[0.2]
    assert (row.model, row.treat_all) == pytest.approx((1 / 4 - 1 / 16, 1 / 2 - 1 / 8))


def test_intervals_resample_subjects_not_rows(sf):
    def width(line, **columns):
        report = evaluate(sf, f"--bootstrap 100 {line}", **columns)
        low, high = report["harrell_c_ci"]
        assert low < report["harrell_c"] < high
        return high - low

    columns = true_risks(150) | {"id": np.arange(150)}
    copies = {name: np.repeat(column, 9) for name, column in columns.items()}
    assert width("--id id", **copies) == pytest.approx(width("", **columns))
    assert width("", **copies) < width("", **columns) / 2


def test_a_subgroup_is_evaluated_as_if_alone(sf):
    columns = true_risks(300) | {"arm": np.tile(["a", "b"], 150)}
    groups = evaluate(sf, "--by arm", **columns)["groups"]
    alone = evaluate(sf, **{name: column[1::2] for name, column in columns.items()})
    assert groups[1]["group"] == "b" and groups[1]["horizons"] == alone["horizons"]


def test_bad_predictions_are_refused(sf, refused):
    for risk, words in (([0.1, 37], "not a probability"), ([0.1, "high"], "not a number")):
        pd.DataFrame({"time": [1, 2], "event": 1, "risk_1": risk}).to_csv("s.csv", index=False)
        refused("evaluate s.csv", "row 3", "risk_1", words)
    assert evaluate(sf, time=[1, 2, 3], event=1, risk_1=[0.3, None, 0.1])["rows"] == 2
