"""Weights, late entry, time-varying features and competing risks."""

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ONE_CURVE, noise, small

from survforest_cli import InputError, SurvivalForest

COMPETING = {"event": "cause", "event_value": 1, "competing": 2}


def one_curve(frame, at, kind="survival", **params):
    frame = frame.assign(x=np.arange(len(frame)) % 2)
    model = SurvivalForest(features="x", **ONE_CURVE | params).fit(frame)
    return model.predict(frame[:1], type=kind, at=at).iloc[0].tolist()


@pytest.mark.parametrize("method", ["oblique", "cif"])
@pytest.mark.parametrize(
    ("design", "roles"),
    [("plain", {}), ("weights", {"weights": "weight"}), ("entry", {"entry": "entry"})],
)
def test_a_root_equals_survfit(r, design, roles, method):
    found = one_curve(r["data"], r["at"], method=method, **roles)
    assert found == pytest.approx(r["survival"][design], abs=1e-6)


def test_a_root_of_rsf_equals_nelson_aalen(r):
    assert one_curve(
        r["data"], r["at"], "cumhaz", method="rsf", aggregate="cumhaz"
    ) == pytest.approx(r["cumhaz"], abs=1e-6)


@pytest.mark.parametrize(
    ("design", "roles"), [("plain", {}), ("all", {"weights": "weight", "entry": "entry"})]
)
def test_a_root_equals_aalen_johansen(r, design, roles):
    found = one_curve(r["data"], r["at"], "risk", **COMPETING, **roles)
    assert found == pytest.approx(r["incidence"][design], abs=1e-6)


def test_cases_worked_by_hand():
    weighted = pd.DataFrame({"time": [1, 2, 3], "event": 1, "w": [2, 1, 1]})
    assert one_curve(weighted, 1, weights="w") == [0.5]
    late = pd.DataFrame({"entry": [0, 0, 2, 2], "time": [1, 3, 3, 4], "event": [1, 0, 0, 1]})
    assert one_curve(late, 1, entry="entry") == [0.5]
    causes = pd.DataFrame({"time": [1, 2, 3, 4], "cause": [2, 1, 2, 1]})
    assert one_curve(causes, 4, "risk", **COMPETING) == [0.5]


def test_a_lone_early_death_does_not_end_the_curve():
    frame = pd.DataFrame({"entry": [0] + [2] * 999, "time": [1] + [9] * 999, "event": 0})
    frame.loc[[0, 1], "event"] = 1
    assert one_curve(frame, 5, entry="entry")[0] >= 0.9


def test_only_the_relative_size_of_weights_matters():
    frame = noise(600, 4).assign(w=np.random.default_rng(5).lognormal(0, 1, 600).round(1) + 0.5)
    unit, survey = (
        SurvivalForest(weights="w", trees=30, tune=False).fit(frame.assign(w=frame.w * k))
        for k in (1, 4096)
    )
    assert unit.predict(frame).equals(survey.predict(frame))
    plain = SurvivalForest(trees=30, exclude="w", tune=False).fit(frame)
    assert (
        survey.model_.fitted.learner.trees.left.size
        < 1.3 * plain.model_.fitted.learner.trees.left.size
    )


def simulated(design, rows=6000):
    """Returns the data, its roles, and the true risk by time 4 when x is 0 and 1."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, rows)
    rate, rival = 0.1 * (1 + x), np.full(rows, 1e-9)
    if design == "competing":  # x acts on the competing event alone
        rate, rival = np.full(rows, 0.15), 0.02 + 0.5 * x
    failure, other, end = (
        rng.exponential(1 / rate),
        rng.exponential(1 / rival),
        rng.integers(3, 12, rows),
    )
    time = np.ceil(np.minimum(np.minimum(failure, other), end))
    cause = np.where(np.minimum(failure, other) > end, 0, np.where(failure < other, 1, 2))
    frame = pd.DataFrame({"time": time, "cause": cause, "x": x, "z": rng.normal(size=rows)})
    total = (rate + rival)[[np.argmin(x), np.argmax(x)]]
    truth = rate[[np.argmin(x), np.argmax(x)]] / total * -np.expm1(-4 * total)
    if design == "weights":  # all events are sampled, and a quarter of the rest
        frame = frame.assign(w=np.where(cause, 1, 4))[(cause > 0) | (rng.random(rows) < 0.25)]
        return frame, {"event": "cause", "weights": "w"}, truth
    if design == "entry":
        frame = frame.assign(entry=rng.integers(0, 4, rows)).query("entry < time")
        return frame, {"event": "cause", "entry": "entry"}, truth
    return frame, COMPETING, truth


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("design", ["weights", "entry", "competing"])
def test_every_method_recovers_the_truth_under_each_design(design, method):
    frame, roles, truth = simulated(design)
    model = SurvivalForest(**small(method), **roles).fit(frame)
    mean = model.partial_dependence(frame[frame.columns.intersection(["x", "z"])], "x", at=4)[
        "mean"
    ]
    assert mean.tolist() == pytest.approx(truth, abs=0.05)
    assert model.importance(frame, at=4).feature[0] == "x"
    metrics = model.evaluate(frame, at=4).set_index("metric").value
    assert metrics["observed_expected"] == pytest.approx(1, abs=0.1)


def test_competing_risk_given_the_time_survived():
    frame, roles, truth = simulated("competing")
    new = frame.assign(x=1, s=1)[:500]
    model = SurvivalForest(trees=60, **roles).fit(frame)
    assert model.predict(new, given="s", at=4).risk_4.mean() == pytest.approx(truth[1], abs=0.04)


def switching(subjects=4000):
    """Treatment starts at a random time and triples the hazard."""
    rng = np.random.default_rng(0)
    switch, before = rng.uniform(0, 8, subjects), rng.exponential(10, subjects)
    failure = np.where(before < switch, before, switch + rng.exponential(10 / 3, subjects))
    spans = [(0, np.minimum(switch, failure), 0), (switch, np.minimum(failure, 10), 1)]
    parts = [
        pd.DataFrame(
            {"id": range(subjects), "start": a, "time": b, "event": b == failure, "treated": x}
        )
        for a, b, x in spans
    ]
    return pd.concat(parts, ignore_index=True).query("start < time")


@pytest.mark.parametrize("method", ["oblique", "cox", "boosted"])
def test_start_stop_rows_give_the_real_risk_ahead(method):
    frame = switching()
    model = SurvivalForest(id="id", entry="start", **small(method)).fit(frame)
    ahead = model.predict(pd.DataFrame({"treated": [0, 1], "s": 2}), given="s", at=3).risk_3
    # The untreated would have a risk of 0.26 if they stayed so, but half of them will not.
    switch = np.linspace(0, 6, 1000).clip(max=3)
    truth = -np.expm1(-0.1 * switch - 0.3 * (3 - switch)).mean(), -np.expm1(-0.9)
    if method == "cox":  # the time-varying Cox model holds a row's values as they are
        truth = -np.expm1(-0.3), truth[1]
    assert ahead.tolist() == pytest.approx(truth, abs=0.04)
    at_start = model.evaluate(frame, at=3, landmark=0).set_index("metric").value
    # Everyone starts untreated, so only a look at later rows could lift the AUC.
    assert at_start["auc"] < 0.53
    if method == "cox":
        (ratio,) = model.set_params(penalty=0).fit(frame).summary()["hazard_ratios"]
        assert ratio["hazard_ratio"] == pytest.approx(3, rel=0.1)
        return
    assert at_start["observed_expected"] == pytest.approx(1, abs=0.12)
    importance = model.importance(frame, at=3).set_index("feature").importance
    assert importance["treated"] > 0.03


@pytest.mark.parametrize(
    ("start", "event", "words"),
    [
        ([0, 1], [0, 1], "overlaps"),
        ([0, 2], [1, 1], "after its event"),
        ([0, 5], [0, 1], "not before"),
    ],
)
def test_impossible_spans_are_refused(start, event, words):
    frame = pd.DataFrame({"id": 1, "start": start, "time": [2, 5], "event": event, "x": [1, 2]})
    with pytest.raises(InputError, match=words):
        SurvivalForest(id="id", entry="start").fit(frame)


def test_averaging_leaf_curves_is_refused_with_late_entry():
    with pytest.raises(InputError, match="no one at risk"):
        SurvivalForest(entry="start", aggregate="survival").fit(
            switching(100).query("treated == 1").assign(z=lambda d: d.id % 3)
        )


def test_case_control_weights_do_not_stop_the_splitting():
    rng, frame = np.random.default_rng(1), noise(30_000, 5)
    failure = rng.exponential(np.exp(-frame.x0) * 200)
    frame = frame.assign(time=np.minimum(failure, 1), event=failure < 1)
    sampled = frame[frame.event | (rng.random(30_000) < 1 / 30)].assign(
        w=lambda d: np.where(d.event, 1, 30)
    )
    risk = SurvivalForest(weights="w", trees=100).fit(sampled).predict(frame, at=0.9)["risk_0.9"]
    assert np.corrcoef(risk, np.exp(frame.x0))[0, 1] > 0.75


def test_a_gap_in_follow_up_is_not_time_at_risk():
    frame = switching(3000)
    unseen = (frame.id % 2 == 0) & (frame.treated == 1)
    frame = frame.assign(start=frame.start + 3 * unseen).query("start < time")
    model = SurvivalForest(id="id", entry="start", trees=20).fit(frame)
    at_start = model.evaluate(frame, at=3, landmark=0).query("metric == 'events'").value.iloc[0]
    assert at_start == (frame.event & ~((frame.id % 2 == 0) & (frame.treated == 1))).sum()


def test_the_summarys_sample_does_not_favour_subjects_with_many_rows(monkeypatch):
    frame = pd.DataFrame({"id": np.repeat(range(1000), [1, 19] * 500)})
    frame = frame.assign(**noise(len(frame), 2))
    monkeypatch.setattr("survforest_cli.evaluate.fit_and_measure.SCORED_ROWS", 2000)
    summary = SurvivalForest(id="id", trees=20).fit(frame).summary()
    assert summary["out_of_bag"]["rows"] == pytest.approx(2000, rel=0.3)
