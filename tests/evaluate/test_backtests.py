"""Backtests over several dates, gains, causes, and what the reports say of rare events."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survforest_cli import SurvivalForest, evaluate_scored

DATES = ["2025-03-31", "2025-09-30"]
ROLES = {"id": "id", "start": "joined", "end": "left"}
FIT = "fit d.csv --id id --start joined --end left --method cox --penalty 0"


def accounts(rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    x, plan = rng.normal(size=rows).round(2), rng.choice(["basic", "plus"], rows)
    joined = np.datetime64("2023-01-01") + rng.integers(0, 1000, rows)
    left = joined + 1 + rng.exponential(500 * np.exp(-x)).astype(int)
    left = np.where(left <= np.datetime64("2025-12-31"), left.astype(str), None)
    return pd.DataFrame({"id": range(rows), "joined": joined, "left": left, "x": x, "plan": plan})


def test_each_date_is_judged_as_if_alone_and_all_are_pooled(sf):
    accounts().to_csv("d.csv", index=False)
    sf(f"{FIT} --as-of 2025-06-30")
    line = "evaluate d.sforest d.csv --as-of 2025-12-31 --at 60 --landmark"
    found = sf(f"{line} {','.join(DATES)} --by plan --json").json
    for date, part, sample in zip(DATES, found["landmarks"], ["out-of-bag", "test"], strict=True):
        assert part == {"landmark": date} | sf(f"{line} {date} --json").json
        assert part["sample"] == sample
    assert found["sample"] == "out-of-bag"
    for parts in (found["landmarks"], found["groups"]):
        assert found["rows"] == sum(part["rows"] for part in parts)
    each = [part["horizons"][0]["brier"] * part["rows"] for part in found["landmarks"]]
    assert found["horizons"][0]["brier"] == pytest.approx(sum(each) / found["rows"])
    table = sf(f"{line} {','.join(DATES)} --plot p.svg").table
    assert table.landmark.unique().tolist() == ["(all)", *DATES]
    assert "by landmark" in Path("p.svg").read_text()


def test_a_subject_at_several_dates_is_resampled_whole():
    model = SurvivalForest(**ROLES, as_of="2025-03-31", method="cox", penalty=0).fit(accounts())
    asked = {"as_of": "2025-12-31", "at": 200, "bootstrap": 30, "groups": 2, "json": True}
    found = model.evaluate(accounts(), landmark=["2025-04-01", "2025-04-02", "2025-04-03"], **asked)
    pooled, one = (np.ptp(part["harrell_c_ci"]) for part in (found, found["landmarks"][0]))
    assert pooled > 0.7 * one  # rows that were resampled apart would give 0.58


def test_a_refit_is_the_model_that_would_have_been_fitted_then(sf, refused):
    accounts().to_csv("d.csv", index=False)
    sf(f"{FIT} --as-of 2025-12-31")
    line = "d.csv --as-of 2025-12-31 --at 60 --landmark"
    found = sf(f"evaluate d.sforest {line} {','.join(DATES)} --refit --json").json
    for date, part in zip(DATES, found["landmarks"], strict=True):
        sf(f"{FIT} --as-of {date} -o then.sforest")
        alone = sf(f"evaluate then.sforest {line} {date} --json").json
        assert part["sample"] == "test" and part["horizons"] == alone["horizons"]
    sf(f"evaluate d.sforest {line} {DATES[0]} --refit --bootstrap 0 -o r.html")
    page = Path("r.html").read_text()
    assert f"as predicted on {DATES[0]}" in page and "fitted again" in page
    assert "linical" not in page and "treat" not in page
    refused(f"evaluate d.sforest {line} 100 --refit", "needs dates", "--folds")
    refused(f"evaluate d.sforest {line} {DATES[0]},20250331", "twice")
    refused(f"evaluate d.sforest {line} 2023-01-20 --refit", "Fitting as of 2023-01-20")
    refused("evaluate d.sforest d.csv --refit", "--landmark")


def test_gains_by_hand():
    # Of 100 rows, the riskiest, the fifth and two of the 50 that tie at the bottom have the event.
    time = np.where(np.isin(np.arange(100), [0, 4, 60, 70]), 1, 9)
    table = pd.DataFrame(
        {"time": time, "event": time == 1, "score": np.arange(100, 0, -1).clip(50)}
    )
    gains = evaluate_scored(table, at=5, table="gains").set_index("top")
    assert gains.captured[[0.01, 0.02, 0.05, 0.5, 0.6, 1]].tolist() == [
        0.25,
        0.25,
        0.5,
        0.5,
        0.6,
        1,
    ]
    assert gains.lift[0.01] == 25


def test_a_rare_event_keeps_its_digits_and_gets_thresholds_below_its_risk(sf):
    rng = np.random.default_rng(0)
    rate = 0.002 * np.exp(rng.normal(size=20_000))
    time = rng.exponential(1 / rate)
    table = pd.DataFrame({"time": time.clip(max=2), "event": time < 2, "risk_1": rate})
    table.to_csv("s.csv", index=False)
    (at,) = sf("evaluate s.csv --json").json["horizons"]
    thresholds = np.array([row["threshold"] for row in at["net_benefit"]])
    assert (thresholds < at["observed_risk"]).sum() >= 5
    assert set(np.arange(1, 100) / 100) <= set(thresholds)
    sf("evaluate s.csv --bootstrap 0 -o r.html")
    assert f"{at['brier']:.5f}<" in Path("r.html").read_text()


def test_any_cause_is_judged_as_the_event_would_be(sf, refused):
    for seed, name in enumerate(("d.csv", "new.csv")):
        rng = np.random.default_rng(seed)
        a, b = rng.normal(size=(2, 500))
        times = rng.exponential([np.full(500, 2), np.exp(-a), np.exp(-b), np.full(500, 4)])
        exits = np.array(["open", "default", "prepaid", "sold"])[times.argmin(0)]
        pd.DataFrame({"time": times.min(0), "exit": exits, "a": a, "b": b}).to_csv(
            name, index=False
        )
    roles = "--event exit --event-value default --competing prepaid,sold"
    other = "--event exit --event-value prepaid --competing default,sold"
    sf(f"fit d.csv {roles} --method cox --penalty 0")
    sf(f"fit d.csv {other} --method cox --penalty 0 -o other.sforest")
    asked = "new.csv --at 0.5 --cause prepaid"
    found = sf(f"evaluate d.sforest {asked} --against other.sforest --json").json
    alone = sf("evaluate other.sforest new.csv --at 0.5 --json").json
    sf(f"predict d.sforest {asked} --keep time,exit -o s.csv")
    scored = sf(f"evaluate s.csv {roles} --cause prepaid --json").json
    for metric in ("events", "auc", "brier", "ici"):
        ours, *others = (
            own["horizons"][0][metric]
            for own in (found, alone, scored, found["comparisons"][0]["theirs"])
        )
        assert others == pytest.approx([ours] * 3, abs=0.002)
    assert sf(f"importance d.sforest {asked}").table.feature[0] == "b"
    assert sf("importance d.sforest new.csv --at 0.5").table.feature[0] == "a"
    refused("evaluate d.sforest new.csv --cause open", "censoring")
    refused(f"evaluate s.csv {roles} --cause sold", "risk_sold_")


def test_the_moments_of_visits_are_reported_apart():
    """A third of the subjects leave within three days of an alarm, and few at any other time."""
    rng, ids = np.random.default_rng(0), np.arange(600)
    alarm, other = rng.integers(5, 200, 600), rng.integers(5, 400, 600)
    end = np.minimum(np.where(rng.random(600) < 1 / 3, alarm + rng.integers(1, 4, 600), 999), other)
    table = pd.DataFrame({"id": ids, "time": end, "event": (end < other) * 1, "x": rng.random(600)})
    days = {"login": np.repeat([0, 30, 60, 90], 600), "alarm": alarm}
    visits = pd.concat(
        pd.DataFrame({"id": np.resize(ids, day.size), "day": day, "kind": kind})
        for kind, day in days.items()
    )
    visits = visits[visits.day < end[visits.id]]
    model = SurvivalForest(id="id", visit_time="day", visit_kind="kind", method="boosted")
    model.fit(table, visits=visits)
    found = model.evaluate(table, visits=visits, at=5, json=True)
    risks = {own["moment"]: own["horizons"][0]["observed_risk"] for own in found["moments"]}
    assert risks["at alarm"] == pytest.approx(1 / 3, abs=0.06)
    assert risks["at login"] < risks["at a visit"] < risks["at alarm"]
    assert (model.evaluate(table, visits=visits, at=5).metric == "auc").sum() == 1
