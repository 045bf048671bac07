"""Models of subjects who change are calibrated in the groups where a design could fail."""

import numpy as np
import pandas as pd
import pytest

from survforest_cli import SurvivalForest, load
from survforest_cli.methods.clocks.seasons import fit_seasons
from survforest_cli.methods.clocks.tenure import Cycle

FIRST, DAYS = pd.Timestamp("2022-01-01"), 1400
AS_OF = FIRST + pd.Timedelta(days=DAYS)
DATED = {"id": "id", "start": "joined", "end": "left", "as_of": str(AS_OF.date())}
VISITS = {"id": "id", "visit_time": "day", "method": "boosted"}


def first_failure(rng, hazard):
    """From (subjects, days from 1) of chances."""
    fails = rng.random(hazard.shape) < hazard
    return np.where(fails.any(1), 1 + fails.argmax(1), 10**5)


def noise_visits(rng, time, every=100):
    who = np.repeat(np.arange(time.size), np.ceil(time / every).astype(int))
    day = every * pd.Series(who).groupby(who).cumcount()
    return pd.DataFrame({"id": who, "day": day, "lab": rng.normal(size=who.size).round(2)})


@pytest.mark.parametrize("by_calendar", [False, True])
def test_every_renewal_has_its_risk_even_one_that_was_never_seen(by_calendar, tmp_path):
    rng, count = np.random.default_rng(0), 3000
    joined = FIRST + pd.to_timedelta(rng.integers(DAYS, size=count), "D")
    annual, hazard = rng.random(count) < 0.6, np.full((count, DAYS), 0.0005)
    for year in (1, 2, 3):
        due = (
            (joined + pd.DateOffset(years=year) - joined).days
            if by_calendar
            else [365 * year] * count
        )
        hazard[annual, np.array(due)[annual] - 1] = 0.3
    time = first_failure(rng, hazard)
    seen = (AS_OF - joined).days.to_numpy()
    left = (joined + pd.to_timedelta(np.minimum(time, seen), "D")).where(time <= seen)
    main = pd.DataFrame({"id": range(count), "joined": joined, "left": left, "annual": annual})
    visits = noise_visits(rng, np.minimum(time, seen))
    SurvivalForest(**DATED | VISITS).fit(main, visits=visits).save(tmp_path / "m.sforest")
    model = load(tmp_path / "m.sforest")
    assert [own["months"] for own in model.summary()["clocks"]["due_days"]] == [12 * by_calendar]
    new = pd.DataFrame({"joined": FIRST, "lab": 0, "now": [350, 720, 1080, 1450, 500]})
    asked = {"given": "now", "at": 30, "extrapolate": True}
    risk = model.predict(new.assign(annual=True), **asked).risk_30
    assert risk.tolist() == pytest.approx([0.31] * 4 + [0.015], rel=0.25)
    assert model.predict(new.assign(annual=False), **asked).risk_30.max() < 0.05
    # The jump is on its day, whatever other horizons are asked for.
    steps = model.predict(new.assign(annual=True)[:1], given="now", at=[14, 15, 30, 900])
    assert steps.risk_14[0] < 0.02 < 0.2 < steps.risk_15[0] and steps.risk_30[0] == risk[0]


def test_a_start_on_the_last_day_of_a_month_falls_due_on_the_last_of_a_shorter_one():
    origin = np.datetime64("2026-01-31").astype(float)
    counts = Cycle(30, 30, months=1).passed(np.array([27.0, 28, 58, 59]), np.array([origin]), 1)
    assert counts.tolist() == [0, 1, 1, 2]


def test_only_what_repeats_is_a_season():
    days = pd.date_range("2022-01-01", "2025-12-31")
    rate = 4 * np.where(days.month == 1, 2, 1) * np.where(days.strftime("%Y-%m") == "2024-07", 3, 1)
    observed = np.random.default_rng(0).poisson(rate).astype(float)
    factors = fit_seasons(days[0].toordinal() - 719_163, observed, np.full(days.size, rate.mean()))
    usual = np.median(factors[:12])
    assert factors[0] / usual == pytest.approx(2, rel=0.2)
    assert factors[6] / usual < 1.25 and abs(factors[12:] - 1).max() < 0.05


def test_the_risk_just_after_a_rare_visit_with_late_entry_weights_and_competing_causes():
    rng, count = np.random.default_rng(0), 3000
    visit, days = rng.integers(1, 1200, count), np.arange(1, 801)
    acute = (visit[:, None] < days) & (days <= visit[:, None] + 14)
    death = first_failure(rng, np.where(acute, 0.016, 0.0002))
    other = rng.geometric(0.0004, count)
    time = np.minimum(np.minimum(death, other), 800)
    main = pd.DataFrame({"id": range(count), "time": time, "entry": rng.integers(100, size=count)})
    main = main.assign(event=np.select([time == death, time == other], [1, 2]), w=1 + main.id % 3)
    visits = pd.DataFrame({"id": range(count), "day": visit})
    roles = {"entry": "entry", "weights": "w", "event_value": 1, "competing": 2}
    model = SurvivalForest(**VISITS, **roles).fit(main.query("entry < time"), visits=visits)
    due = visits.query("150 < day < 700")
    asked = {"visits": visits, "given": "now", "at": 14}
    risks = [model.predict(due[["id"]].assign(now=due.day + lag), **asked) for lag in (0, -30, 60)]
    assert risks[0].risk_14.mean() == pytest.approx(0.2, abs=0.035)
    assert max(risks[1].risk_14.mean(), risks[2].risk_14.mean()) < 0.012


def test_a_hazard_that_rises_after_entry_is_right_from_the_start():
    rng, count = np.random.default_rng(0), 1500
    time = np.ceil(900 * rng.weibull(2.5, count))
    end = rng.integers(300, 1500, count)
    main = pd.DataFrame({"id": range(count), "time": np.minimum(time, end), "event": time <= end})
    model = SurvivalForest(id="id", visit_time="day", trees=40)
    model.fit(main, visits=noise_visits(rng, main.time.to_numpy()))
    risk = model.predict(pd.DataFrame({"lab": np.linspace(-2, 2, 20)}), at=500).risk_500
    assert risk.mean() == pytest.approx(-np.expm1(-((5 / 9) ** 2.5)), rel=0.15)


def test_a_gap_is_no_leak_when_survivors_are_censored_at_their_last_visit(caplog):
    rng, count = np.random.default_rng(0), 2000
    days = np.c_[np.zeros(count), rng.exponential(150, (count, 60)).cumsum(1).round()]
    death, end = np.ceil(rng.exponential(365 / 0.06, count)), rng.integers(1500, 3000, count)
    seen = days < np.minimum(death, end)[:, None]
    time = np.where(death <= end, death, (days * seen).max(1))
    main = pd.DataFrame({"id": range(count), "time": time, "event": death <= end})
    visits = pd.DataFrame({"id": seen.nonzero()[0], "day": days[seen]})
    visits["lab"] = rng.normal(size=len(visits))
    model = SurvivalForest(**VISITS).fit(main, visits=visits)
    assert "censored at their last visit" in caplog.text
    unseen = model.predict(
        main.assign(now=800), visits=visits.query("day < 435"), given="now", at=365
    )
    assert unseen.risk_365.mean() == pytest.approx(0.06, abs=0.015)


@pytest.mark.parametrize("dated", [False, True])
def test_the_next_event_is_predicted_from_the_earlier_ones(dated):
    """After a first event the hazard is four times as high."""
    rng, count = np.random.default_rng(0), 800
    ends = np.ceil(rng.exponential([400] + [100] * 19, (count, 20))).cumsum(1)
    starts = np.c_[np.zeros(count), ends[:, :-1]]
    rows = starts < 600
    spans = pd.DataFrame({"id": rows.nonzero()[0], "start": starts[rows], "time": ends[rows]})
    spans = spans.assign(event=spans.time <= 600, time=spans.time.clip(upper=600), x=spans.id % 2)
    roles, asked = {"entry": "start"}, {}
    if dated:  # as spells, each of which has its own clock
        day = {name: FIRST + pd.to_timedelta(spans.pop(name), "D") for name in ("start", "time")}
        spans = spans.assign(start=day["start"], end=day["time"])
        roles = {"start": "start", "end": "end", "event": "event"}
    model = SurvivalForest(id="id", method="boosted", **roles).fit(spans)
    risk = model.predict(spans, at=50, extrapolate=True, **asked).risk_50
    found = risk.groupby(spans.id.duplicated()).mean().tolist()
    assert found == pytest.approx(-np.expm1([-50 / 400, -50 / 100]), rel=0.15)
