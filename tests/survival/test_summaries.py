"""Raw logs and long tables are summarised rightly, joined rightly, or asked about."""

import numpy as np
import pandas as pd
import pytest

from survforest_cli import InputError, SurvivalForest
from survforest_cli.io.frames import as_table
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables, read_history
from survforest_cli.survival.summaries import choose_series, summarise

ROLES = {"id": "id", "visit_time": "day", "method": "boosted"}


def labs(subjects=150, seed=0):
    """Two tests and an event with no value. Only a high alpha is dangerous."""
    rng = np.random.default_rng(seed)
    level = rng.normal(size=subjects)
    time = np.ceil(rng.exponential(300 * np.exp(-level))).clip(max=400)
    main = pd.DataFrame({"id": range(subjects), "time": time, "event": time < 400})
    who = rng.integers(subjects, size=20 * subjects)
    visits = pd.DataFrame({"id": who, "day": rng.integers(-20, 400, who.size) // 10 * 10})
    visits["test"] = rng.choice(["alpha", "beta", "call"], who.size)
    value = rng.normal(np.where(visits.test == "alpha", 2 * level[who], 50)).round(2)
    return main, visits.assign(value=np.where(visits.test == "call", np.nan, value))


def test_summaries_agree_with_a_slow_sum_over_each_subjects_past():
    main, visits = labs(200)
    visits.loc[::7, "value"] = np.nan
    roles = OutcomeRoles(id="id", visit_time="day", visit_kind="test")
    history = read_history(Tables(as_table(main), roles, as_table(visits)))
    series = choose_series(history, (), timed=True)
    assert [(own.name, own.column) for own in series if own.kind != "beta"] == [
        ("alpha", None),
        ("alpha", "value"),
        ("call", None),
    ]
    assert all(len(own.scales) > 1 for own in series)
    rng = np.random.default_rng(1)
    who = rng.integers(200, size=60)
    moments = np.floor(rng.random(60) * main.time.to_numpy()[who])
    found = pd.DataFrame(summarise(series, "", history.at(moments, who)))
    for row, (subject, moment) in enumerate(zip(who, moments, strict=True)):
        known = visits[(visits.id == subject) & (visits.day <= moment)]
        for own in series:
            past = known[known.test == own.kind].sort_values(["day", "value"])
            if own.column:
                past = past.dropna()
            weights = np.exp(np.outer(past.day - moment, 1 / np.array(own.scales)))
            expected = [*weights.sum(0), moment - past.day.max()]
            if own.column:
                means = (
                    past.value @ weights / weights.sum(0) if len(past) else weights.sum(0) * np.nan
                )
                expected = [*means, means[0] - means[-1]]
                np.testing.assert_equal(found[own.name][row], [np.nan, *past.value][-1])
            np.testing.assert_allclose(found.loc[row, own.names("")], expected, atol=1e-6)


def test_a_long_table_is_asked_about_and_then_reported_by_its_own_names():
    main, visits = labs()
    for log in (visits, visits.drop(columns="value")):
        with pytest.raises(InputError, match=r"visit_kind='test'"):
            SurvivalForest(**ROLES).fit(main, visits=log)
    model = SurvivalForest(**ROLES, visit_kind="test", exclude="beta").fit(main, visits=visits)
    ranked = model.importance(main, visits=visits, at=100).feature.tolist()
    assert ranked[0] == "alpha" and sorted(ranked) == ["(time so far)", "alpha", "call"]
    risk = model.partial_dependence(main, "alpha", visits=visits, values=[-3, 3], at=100)["mean"]
    assert risk[1] > 2 * risk[0]
    assert len(model.partial_dependence(main, "call", visits=visits, points=3, at=100)) == 3
    # A batch may lack a kind altogether, and no row depends on the others.
    asked = {"given": "now", "at": 50}
    some = visits[(visits.test != "call") | (visits.id != 0)]
    whole = model.predict(main.assign(now=100), visits=some, **asked)
    alone = model.predict(main.assign(now=100)[:1], visits=some[some.id == 0], **asked)
    assert alone.risk_50[0] == whole.risk_50[0]


@pytest.mark.parametrize("spelled", ["{:03d}", "{}.0"])
def test_ids_that_are_spelled_differently_are_joined_or_refused(spelled, caplog):
    main, visits = labs(60)
    main, visits = main.astype({"id": str}), visits[visits.test == "alpha"].drop(columns="test")
    other = visits.assign(id=visits.id.map(spelled.format))
    model = SurvivalForest(**ROLES).fit(main, visits=other)
    asked = {"given": "now", "at": 50}
    main["now"] = 100
    expected = model.predict(main, visits=visits, **asked)
    pd.testing.assert_frame_equal(model.predict(main, visits=other, **asked), expected)
    with caplog.at_level("INFO", "survforest"):
        model.predict(main[1:], visits=other, **asked)
    assert f"Ignored {(visits.id == 0).sum()} visits" in caplog.text
    twice = pd.concat([main, main[7:8].assign(id="0007")])
    mixed = pd.concat([other, other[:1].assign(id="0007")])
    for tables in ((twice, other), (main, mixed)):
        with pytest.raises(InputError, match="one subject or several"):
            model.predict(tables[0], visits=tables[1], **asked)


@pytest.mark.parametrize("stored", [lambda day: day + 46_023, lambda day: 86_400 * (day + 20_454)])
def test_dates_that_are_stored_as_numbers_are_asked_about(stored):
    main, visits = labs(60)
    start = pd.Timestamp("2026-01-01") - pd.Timedelta("500D")
    main = main.assign(start=start, end=start + pd.to_timedelta(main.pop("time"), "D"))
    roles = ROLES | {"start": "start", "end": "end", "event": "event", "visit_kind": "test"}
    numbers = visits.assign(day=stored(visits.day - 500))
    with pytest.raises(InputError, match="outside its subject's follow-up"):
        SurvivalForest(**roles).fit(main, visits=numbers)
    model = SurvivalForest(**roles).fit(main, visits=visits)
    with pytest.raises(InputError, match="date_format"):
        model.predict(main, visits=numbers, at=30)
