"""A prediction uses what was known at its moment, and nothing later."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ROOT, small

from survforest_cli import InputError, SurvivalForest, evaluate_scored
from survforest_cli.io.frames import as_table
from survforest_cli.survival.calendar import Calendar
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.visits import read_visits

SIMULATE = runpy.run_path(ROOT / "examples" / "simulate.py")
DAY, LAST = "2026-06-30", "2026-12-31"
ROLES = {"id": "customer", "start": "joined", "end": "left", "visit_time": "seen", "as_of": DAY}
FIT = f"--id customer --start joined --end left --as-of {DAY} --visit-time seen --trees 30"


def export(rows=600, seed=0):
    customers, usage = SIMULATE["subscribers"](rows, seed)
    return customers, usage.drop(columns="level")


def test_the_index_agrees_with_a_search_of_each_subjects_visits():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"id": rng.integers(30, size=200), "day": rng.permutation(200) / 2})
    visits["lab"] = np.where(rng.random(200) < 0.4, np.nan, rng.normal(size=200))
    asked = pd.DataFrame({"id": rng.integers(35, size=500), "at": rng.integers(100, size=500)})
    index = read_visits(as_table(visits), OutcomeRoles(id="id", visit_time="day"), ("id", "at"))
    owner, moment = index.ids.owners(as_table(asked), "id"), asked["at"].to_numpy(float)
    known, since = index.known_at(as_table(asked), owner, moment, None)
    seen = [
        visits[(visits.id == i) & (visits.day <= t)].sort_values("day") for i, t in asked.values
    ]
    labs = [rows.lab.dropna().iloc[-1] if rows.lab.count() else np.nan for rows in seen]
    np.testing.assert_array_equal(known.column("lab"), labs)
    np.testing.assert_array_equal(since, moment - [rows.day.max() for rows in seen])


def test_nothing_after_as_of_changes_the_model_or_the_scores(sf):
    customers, usage = export()
    rng, later = np.random.default_rng(0), usage.seen > DAY
    other_usage = usage.assign(logins=usage.logins.mask(later, 999))[
        ~later | (usage.index % 2 == 0)
    ]
    soon = pd.Timestamp(DAY) + pd.to_timedelta(rng.integers(1, 9, len(customers)), "D")
    other = customers.assign(left=customers.left.where(customers.left <= DAY, soon))
    other = other.assign(plan=other.plan.mask(other.joined > DAY, "new"))
    results = []
    for main, visits in ((customers, usage), (other, other_usage.sample(frac=1, random_state=0))):
        main.to_csv("c.csv", index=False)
        visits.to_csv("u.csv", index=False)
        sf(f"fit c.csv --visits u.csv {FIT}")
        scores = sf(f"predict c.sforest c.csv --visits u.csv --as-of {DAY} --at 30 --extrapolate")
        results.append((Path("c.sforest").read_bytes(), scores.out))
    assert results[0] == results[1]


def test_visits_in_the_same_table_give_the_same_scores():
    customers, usage = export()
    joined = customers.merge(usage).sample(frac=1, random_state=0)
    asked = {"as_of": DAY, "at": 30, "extrapolate": True}
    apart = SurvivalForest(**ROLES, trees=20).fit(customers, visits=usage)
    together = SurvivalForest(**ROLES, trees=20).fit(joined).predict(joined, **asked)
    expected = apart.predict(customers, visits=usage, **asked)
    assert together.sort_values("customer").risk_30.tolist() == pytest.approx(
        expected.risk_30.tolist(), nan_ok=True
    )


def test_a_backtest_is_calibrated_and_near_the_truth():
    customers, whole = SIMULATE["subscribers"](9000, 1)
    usage, later = whole.drop(columns="level"), {"landmark": DAY, "as_of": LAST, "at": [30, 180]}
    model = SurvivalForest(**ROLES, trees=60).fit(customers, visits=usage)
    report = model.evaluate(customers, visits=usage, **later)
    truth = {f"risk_{h}": SIMULATE["true_risk"](customers, whole, DAY, h) for h in (30, 180)}
    best = evaluate_scored(customers.assign(**truth), start="joined", end="left", **later)
    found, best = (r.set_index("metric").value for r in (report, best))
    assert set(report["sample"]) == {"test"}
    assert (found["predicted_risk"] / best["predicted_risk"]).tolist() == pytest.approx(
        [1, 1], abs=0.1
    )
    assert (best["auc"] - found["auc"]).between(0, 0.04).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_command_works_for_every_method(method):
    customers, usage = export(300)
    periods = {"intervals": 10} if method == "discrete" else {}
    few = {"trees": 12} if method.startswith("orsf") else {}
    model = SurvivalForest(**ROLES, **small(method) | periods | few).fit(customers, visits=usage)
    for when in ({}, {"landmark": "2026-01-01", "as_of": LAST}, {"landmark": 90}):
        report = model.evaluate(customers, visits=usage, at=120, **when)
        assert set(report["sample"]) == {"out-of-bag"}
        assert report.set_index("metric").value["auc"] > 0.55
    assert model.importance(customers, visits=usage).feature[0] == "logins"
    risk = model.partial_dependence(customers, "logins", visits=usage, values=[1, 50], at=120)[
        "mean"
    ]
    assert risk[0] > risk[1]


def test_folds_and_out_of_bag_predictions():
    customers, usage = export()
    model = SurvivalForest(**ROLES, trees=30).fit(customers, visits=usage)
    report = model.evaluate(customers, visits=usage, at=120, folds=3, landmark=60)
    assert 0.6 < report.set_index("metric").value["auc"] < 0.85
    asked = {"visits": usage, "as_of": "2026-01-01", "at": 90}
    own, held = (model.predict(customers, oob=oob, **asked).risk_90 for oob in (False, True))
    assert own.corr(held) > 0.7 and not own.equals(held) and own.isna().equals(held.isna())


def test_before_the_first_visit_values_are_missing_and_strays_are_counted(caplog):
    customers, usage = export()
    usage = usage[usage.duplicated("customer")]
    usage = pd.concat([usage, usage[:7].assign(customer=-1)])
    with caplog.at_level("INFO", "survforest"):
        summary = SurvivalForest(**ROLES, trees=10).fit(customers, visits=usage).summary()
    assert (
        summary["events"] == (customers.left <= DAY).sum() and "visits of subjects" in caplog.text
    )
    assert {f["name"] for f in summary["features"] if f["missing"]} >= {"logins", "tickets"}


def test_a_column_that_was_filled_in_afterwards_is_asked_about():
    customers, usage = export()
    lived = (customers.left.clip(upper=DAY).fillna(pd.Timestamp(DAY)) - customers.joined).dt.days
    customers = customers.assign(
        paid=customers.fee * lived, email=customers.customer.map("{}@x".format)
    )
    with pytest.raises(InputError, match=r"trust='paid'$"):
        SurvivalForest(**ROLES).fit(customers, visits=usage)
    summary = (
        SurvivalForest(**ROLES, trees=10, exclude="paid").fit(customers, visits=usage).summary()
    )
    assert [column["name"] for column in summary["left_out"]] == ["paid", "email"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda usage: usage.assign(plan="x"), "a column of both tables"),
        (lambda usage: usage.assign(customer="C" + usage.customer.astype(str)), "no ID here"),
        (lambda usage: usage.assign(seen=usage.seen.mask(usage.index == 3)), "time is missing"),
        (lambda usage: None, "add visits"),
    ],
)
def test_tables_that_do_not_fit_together_are_refused(change, words):
    customers, usage = export(50)
    with pytest.raises(InputError, match=words):
        SurvivalForest(**ROLES).fit(customers, visits=change(usage))


@pytest.mark.parametrize("seen_on_joining", [True, False])
def test_a_feed_of_visits_that_has_stopped_is_drift(sf, refused, seen_on_joining):
    customers, usage = export()
    if not seen_on_joining:
        usage = usage[usage.seen > usage.customer.map(customers.set_index("customer").joined)]
    customers[customers.joined < "2026-01-01"].to_csv("c.csv", index=False)
    usage.to_csv("u.csv", index=False)
    usage[usage.seen < DAY].to_csv("stale.csv", index=False)
    sf(f"fit c.csv --visits u.csv {FIT}")
    line = f"predict c.sforest c.csv --as-of {LAST} --at 30 --extrapolate --max-drift 0.25"
    sf(f"{line} --visits u.csv")
    refused(f"{line} --visits stale.csv -o scores.csv", "(time since visit)")


def test_a_kind_that_has_stopped_is_drift_though_some_waits_were_always_long():
    rng, rows = np.random.default_rng(0), 400
    people = pd.DataFrame({"id": range(rows), "time": rng.integers(100, 400, rows)})
    people["event"] = rng.integers(2, size=rows)
    owner = np.repeat(people.id, np.where(people.id % 12, people.time // 3, 2))
    log = pd.DataFrame({"id": owner, "seen": rng.integers(people.time[owner]), "kind": "login"})
    roles = {"id": "id", "visit_time": "seen", "visit_kind": "kind"}
    forest = SurvivalForest(**roles, method="cox").fit(people, visits=log)
    whole, cut = (
        forest.monitor(people.assign(age=100), visits=own, given="age", at=30)["drift"]["features"]
        for own in (log, log[log.seen < 40])
    )
    assert whole["login (time since)"] < 0.05 and cut["login (time since)"] > 1


def test_recalibration_counts_an_event_once_however_many_landmarks_precede_it():
    customers, usage = export()
    forest = SurvivalForest(**ROLES, method="cox", visits=usage).fit(customers)
    summary = forest.recalibrate(customers).summary()
    assert summary["recalibrated_to"]["events"] == summary["events"]
    few = customers.drop(customers.index[customers.left <= DAY][9:])
    with pytest.raises(InputError, match="at least 10 events"):
        forest.recalibrate(few, new_data=True)


def known_values(visits, moment, **roles):
    index = read_visits(as_table(visits), OutcomeRoles(id="id", visit_time="seen", **roles))
    calendar = Calendar(np.full(len(visits), 20_454.0), 1.0)  # from the first day of 2026
    return (
        index.known_at(as_table(visits), index.owner, moment, calendar)[0].column("x").to_pylist()
    )


def test_many_subjects_at_many_times_keep_their_own_visits():
    visits = pd.DataFrame({"id": range(70_000), "seen": np.arange(70_000.0), "x": range(70_000)})
    assert known_values(visits, visits.seen.to_numpy()) == visits.x.tolist()


@pytest.mark.parametrize(
    "times", [("9:00", "14:00"), ("12:30 AM", "1:00 am"), ("11:00 AM", "1:00 PM")]
)
def test_the_later_visit_of_a_day_wins(times):
    visits = pd.DataFrame({"id": 1, "seen": [f"2026-01-01 {time}" for time in times], "x": [9, 2]})
    assert known_values(visits, np.zeros(2), start="a", end="b") == [2, 2]


def test_plain_visit_times_stay_times_beside_day_numbers():
    visits = pd.DataFrame({"id": 1, "seen": [0, 30, 90], "x": [1, 2, 3]})
    assert known_values(visits, np.zeros(3), start="a", end="b", date_format="excel") == [1, 1, 1]


@pytest.mark.parametrize("unit", ["days", "months"])
def test_dated_spans_are_joined_and_only_the_one_in_force_is_scored(unit):
    customers, usage = export(200)
    spans = customers.merge(usage).assign(until=lambda d: d.seen + pd.Timedelta("29D"))
    gone = spans.left <= spans.until
    spans = spans.assign(gone=gone, until=spans.until.mask(gone, spans.left)).drop(columns="left")
    spans = spans.query("seen < until")
    roles = {"id": "customer", "start": "joined", "entry": "seen", "end": "until", "event": "gone"}
    model = SurvivalForest(**roles, as_of=DAY, time_unit=unit, trees=10).fit(spans)
    assert model.model_.landmarking.reach > (600 if unit == "days" else 20)
    scored = model.predict(spans, as_of=DAY, at=1, extrapolate=True).dropna().index
    assert spans.seen[scored].max() <= pd.Timestamp(DAY) <= spans.until[scored].min()
