"""Drift is noticed without false alarms, and the oldest rows get answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import censored, cohort, noise

from survforest_cli import InputError, SurvivalForest

WATCH = "predict m.sforest new.csv --max-drift 0.25 --summary run.json -o scores.csv"


@pytest.fixture(scope="module")
def model():
    return SurvivalForest(id="id", trees=100).fit(cohort(3000))


def drift(sf, model, frame, status=0):
    model.save("m.sforest")
    frame.to_csv("new.csv", index=False)
    notes = sf(WATCH, status=status).err
    return json.loads(Path("run.json").read_text())["drift"], notes


@pytest.mark.parametrize("rows", [1, 12, 80, 5000])
def test_like_rows_raise_no_alarm(sf, model, rows):
    new = cohort(3 * rows + 9, seed=rows)
    for frame in (new[:rows], new.query("event == 0")[:rows], cohort(3000).query("event == 0")):
        found, _ = drift(sf, model, frame)
        assert max(found["risk"], *found["features"].values()) < 0.05


@pytest.mark.parametrize("change", [{"age": 0}, {"stage": "III"}, {"age": np.nan}])
def test_a_broken_column_is_named_and_the_old_output_kept(sf, model, change):
    Path("scores.csv").write_text("yesterday")
    found, notes = drift(sf, model, cohort(500, 1).assign(**change), status=2)
    assert [name for name, index in found["features"].items() if index > 0.25] == [*change]
    assert found["risk"] > 0.1 and f"'{next(iter(change))}'" in notes
    assert Path("scores.csv").read_text() == "yesterday"


def test_the_index_of_a_shift_is_near_the_textbooks(sf, model):
    old, new = cohort(3000), cohort(20_000, 1).assign(age=lambda d: d.age + 8)
    edges = old.age.quantile(np.arange(1, 10) / 10)
    a, b = (np.bincount(np.searchsorted(edges, d.age)) / len(d) for d in (old, new))
    expected = ((a - b) * np.log(a / b)).sum()
    assert drift(sf, model, new, status=2)[0]["features"]["age"] == pytest.approx(
        expected, rel=0.15
    )


@pytest.mark.parametrize("method", ["oblique", "discrete", "cox"])
@pytest.mark.parametrize("rival", [0, 0.02])
def test_a_constant_hazard_is_carried_on(method, rival):
    rng, frame = np.random.default_rng(0), noise(6000, 1).assign(x0=[0, 1] * 3000)
    rate = 0.02 + 0.02 * frame.x0
    own, other = rng.exponential(1 / rate), rng.exponential(1 / (rival or 1e-9), 6000)
    frame = frame.assign(**censored(rng, np.minimum(own, other), rng.integers(1, 41, 6000), True))
    roles = {"event_value": 1, "competing": 2} if rival else {}
    frame["event"] *= np.where(own < other, 1, 2)
    model = SurvivalForest(method=method, **roles).fit(frame)
    new = pd.DataFrame({"x0": [0, 1, 0, 1], "s": [30, 30, 90, 90]})
    rate = 0.02 + 0.02 * new.x0
    total = rate + rival

    def predicted(**asked):
        return model.predict(new, given="s", extrapolate=True, **asked).iloc[:, 0].tolist()

    assert predicted(at=25) == pytest.approx([*rate / total * -np.expm1(-25 * total)], rel=0.2)
    assert predicted(type="median") == pytest.approx([*np.log(2) / total], rel=0.2)
    assert predicted(type="rmst", at=999) == pytest.approx([*1 / total], rel=0.2)
    within = {"given": "s", "at": 5}
    assert model.predict(new[:2], **within).equals(
        model.predict(new[:2], extrapolate=True, **within)
    )


def test_extrapolated_cells_are_counted(sf, model):
    model.save("m.sforest")
    cohort(4).assign(s=[0, 25, 29, 99]).to_csv("new.csv", index=False)
    line = "predict m.sforest new.csv --given s --at 2,10 --summary run.json"
    empty = sf(line).table.isna().sum().sum()
    assert sf(f"{line} --extrapolate").table.notna().all().all()
    assert json.loads(Path("run.json").read_text())["extrapolated"] == empty == 5


def test_python_has_the_same_checks(model):
    new = cohort(500, 1)
    assert model.predict(new, at=5, max_drift=0.25).equals(model.predict(new, at=5))
    with pytest.raises(ValueError, match="drifted"):
        model.predict(new.assign(age=0), at=5, max_drift=0.25)
    with pytest.raises(ValueError, match="missing values filled"):
        model.predict(new, at=5, strict=True)


def test_a_lost_flag_and_a_minority_of_wrong_values_are_drift():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"time": rng.exponential(size=4000), "event": 1, "month": 1 + np.r_[:4000] % 12}
    )
    frame = frame.assign(
        flag=rng.random(4000) < 0.03, kg=rng.normal(75, 15, 4000), event=frame.time < 1
    )
    model, new = SurvivalForest(method="cox").fit(frame[:3000]), frame[3000:]
    model.predict(new, max_drift=0.25)
    for name, broken in (
        ("flag", False),
        ("kg", new.kg.mask(new.index % 5 == 0, 2.2 * new.kg)),
        ("kg", new.kg.mask(new.index % 10 == 0, 999)),
        ("month", 7),
    ):
        with pytest.raises(InputError, match=f"'{name}'"):
            model.predict(new.assign(**{name: broken}), max_drift=0.25)
    model.predict(new.assign(month=7), max_drift=0.25, drift_ignore="month")


def test_a_day_on_which_everyone_has_a_visit_is_no_drift():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-31", "2025-12-31", freq="ME")
    joined = days[0] + pd.to_timedelta(rng.integers(650, size=1500), "D")
    usage = rng.normal(size=1500)
    left = joined + pd.to_timedelta(np.ceil(rng.exponential(500 * np.exp(usage))), "D")
    main = pd.DataFrame({"id": range(1500), "joined": joined, "left": left.where(left <= days[-1])})
    visits = main.merge(pd.Series(days, name="seen"), "cross").query(
        "joined <= seen and ~(left < seen)"
    )
    visits = visits[["id", "seen"]].assign(usage=rng.normal(usage[visits.id], 0.5))
    roles = {"id": "id", "start": "joined", "end": "left", "visit_time": "seen"}
    model = SurvivalForest(**roles, as_of="2025-12-31", method="boosted").fit(main, visits=visits)
    for day in ("2025-12-31", "2025-12-15"):
        model.predict(main, visits=visits, as_of=day, at=30, extrapolate=True, max_drift=0.25)
