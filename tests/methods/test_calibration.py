"""Predicted risks are near the truth, for every method under every study design."""

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, censored, noise, small

from survforest_cli import InputError, SurvivalForest, evaluate_scored

HORIZON = 4
DESIGNS = ["plain", "case-control", "entry", "start-stop", "competing", "all at once"]


def population(rows, seed, competing):
    """Whole-number times, with each row's true risk."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    rate, rival = (
        0.02 * np.exp(0.7 * x[:, 0]),
        np.exp(0.4 * x[:, 1]) * (0.04 if competing else 1e-9),
    )
    failure, other = rng.exponential(1 / rate), rng.exponential(1 / rival)
    ended = censored(rng, np.minimum(failure, other), rng.integers(3, 13, rows), whole=True)
    frame = pd.DataFrame(x).add_prefix("x").assign(**ended)
    truth = rate / (rate + rival) * -np.expm1(-HORIZON * (rate + rival))
    return frame.assign(event=frame.event * np.where(failure < other, 1, 2), truth=truth), rng


def study(design, rows):
    """A sample of the population under a design, and the options that describe it."""
    competing = design in ("competing", "all at once")
    sampled = design in ("case-control", "all at once")
    frame, rng = population(rows * (4 if sampled else 1), 0, competing)
    roles = {"event_value": 1, "competing": 2} if competing else {}
    if design in ("entry", "all at once"):
        frame = frame.assign(start=rng.integers(-1, 4, len(frame)).clip(0)).query("start < time")
        roles["entry"] = "start"
    if sampled:
        frame = frame[(frame.event == 1) | (rng.random(len(frame)) < 0.05)]
        frame, roles["weights"] = frame.assign(w=np.where(frame.event == 1, 1, 20)), "w"
    if design == "start-stop":
        frame = frame.assign(id=range(rows), start=frame.time // 2)
        frame = pd.concat([frame.assign(start=0, time=frame.start, event=0), frame])
        frame, roles = frame.query("start < time"), {"id": "id", "entry": "start"}
    return frame, roles


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("method", METHODS)
def test_the_mean_risk_is_near_the_truth(method, design):
    frame, roles = study(design, 5000)
    enough = {"trees": 100} if method in ("oblique", "discrete") else {}  # to be recalibrated
    model = SurvivalForest(exclude="truth", **small(method) | enough, **roles).fit(frame)
    new = population(3000, 1, "competing" in roles)[0]
    risk = model.predict(new, at=HORIZON)[f"risk_{HORIZON}"]
    assert risk.mean() / new.truth.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_true_risks_are_judged_calibrated(design):
    frame, roles = study(design, 60_000)
    report = evaluate_scored(frame.rename(columns={"truth": f"risk_{HORIZON}"}), **roles)
    found = report.set_index("metric").value[["observed_expected", "calibration_slope"]]
    assert found.tolist() == pytest.approx([1, 1], abs=0.06)


def test_observed_and_expected_describe_one_population_under_late_entry():
    rng = np.random.default_rng(0)
    rate = np.exp(rng.normal(size=60_000)) / 4
    frame = pd.DataFrame({"time": rng.exponential(1 / rate), "event": 1})
    frame = frame.assign(start=rng.uniform(-1, 5, rate.size).clip(0), risk_3=-np.expm1(-3 * rate))
    report = evaluate_scored(frame.query("start < time"), entry="start").set_index("metric").value
    assert report["observed_expected"] == pytest.approx(1, abs=0.03)


def customers(rows, renewal=0.0):
    """Whole days at a constant hazard. Yearly plans may also lapse on day 365."""
    rng, frame = np.random.default_rng(0), noise(rows, 2)
    failure, yearly = rng.exponential(700, rows), frame.x0 > 0
    failure = np.where(yearly & (rng.random(rows) < renewal), np.minimum(failure, 365), failure)
    return frame.assign(**censored(rng, failure, rng.uniform(0, 3000, rows), whole=True)), rng


@pytest.mark.parametrize("entry", [None, "start"])
@pytest.mark.parametrize(
    ("method", "rows"), [("oblique", 1900), ("oblique", 60_000), ("cox", 1900)]
)
def test_short_horizons_are_neither_zero_nor_far_off(method, rows, entry):
    frame, rng = customers(rows)
    if entry:
        frame = frame.assign(start=rng.integers(-100, 600, rows).clip(0)).query("start < time")
    model = SurvivalForest(entry=entry, **small(method)).fit(frame)
    new = frame[:500].assign(s=rng.integers(0, 2500, 500))
    for asked in ({"given": "s"}, {}):
        risk = model.predict(new, at=[1, 7, 60, 400], **asked)
        assert (risk.risk_1 > 0).all() and (np.diff(risk) >= 0).all()
        assert (risk.risk_7 / -np.expm1(-7 / 700)).between(0.5, 2).mean() > 0.9


def test_a_renewal_day_stays_a_jump_for_those_who_have_it():
    model = SurvivalForest(trees=100).fit(customers(8000, renewal=0.3)[0])
    new = pd.DataFrame({"x0": [1.5] * 3 + [-1.5], "x1": 0, "s": [357, 360, 365, 360]})
    before, across, after, monthly = model.predict(new, given="s", at=7).risk_7
    assert across > 0.2 and 0 < min(before, after) <= max(before, after) < 0.03 and monthly < 0.08


def test_nothing_is_predicted_for_ages_before_anyone_entered(caplog):
    rng, frame = np.random.default_rng(0), noise(500, 2)
    start = rng.uniform(40, 70, 500)
    model = SurvivalForest(entry="start", trees=30).fit(
        frame.assign(start=start, time=start + frame.time)
    )
    risk = model.predict(frame[:3].assign(s=[25, 40, 50]), given="s", at=10).risk_10
    assert risk.isna().tolist() == [True, False, False] and "1 empty result" in caplog.text
    with pytest.raises(InputError, match="before anyone"):
        model.predict(frame, at=10)


def test_cox_is_not_shrunk_by_tied_periods():
    rng, frame = np.random.default_rng(1), noise(20_000, 2)
    rate = 0.15 * np.exp(0.7 * frame.x0)
    frame = frame.assign(**censored(rng, rng.exponential(1 / rate), np.full(20_000, 5), whole=True))
    model = SurvivalForest(method="cox").fit(frame)
    assert model.summary()["coefficients"]["x0"] == pytest.approx(0.7, abs=0.03)
    assert model.predict(frame, at=1).risk_1.mean() == pytest.approx(
        -np.expm1(-rate).mean(), abs=0.01
    )


def test_rare_missingness_is_used_when_it_tells():
    rng, frame = np.random.default_rng(0), noise(1900, 3)
    absent = frame.index < 36
    rate = 0.03 * np.where(absent, 12, 1)
    frame = frame.assign(**censored(rng, rng.exponential(1 / rate), rng.uniform(0, 30, 1900)))
    frame["x0"] = frame.x0.mask(absent)
    risk = SurvivalForest(trees=100).fit(frame).predict(frame[absent], at=5).risk_5
    assert risk.mean() == pytest.approx(-np.expm1(-5 * 0.36), abs=0.15)


@pytest.mark.parametrize("method", ["oblique", "cif", "cox"])
def test_out_of_bag_concordance_on_a_little_noise_is_a_half(method):
    models = (SurvivalForest(method=method, jobs=1).fit(noise(80, 2, seed)) for seed in range(60))
    found = [model.summary()["out_of_bag"]["harrell_c"] for model in models]
    assert np.mean(found) == pytest.approx(0.5, abs=0.03)


def test_out_of_bag_concordance_on_noise_with_few_events_is_a_half():
    found = []
    for seed in range(40):
        frame = noise(700, 5, seed).assign(event=np.arange(700) < 25)
        found.append(
            SurvivalForest(jobs=1, trees=200).fit(frame).summary()["out_of_bag"]["harrell_c"]
        )
    assert np.mean(found) == pytest.approx(0.5, abs=0.025)
