"""Dates, however they are spelled, give the times that a person would work out."""

import numpy as np
import pandas as pd
import pytest
from helpers import cohort

from survforest_cli import InputError, SurvivalForest, evaluate_scored

AS_OF = pd.Timestamp("2026-06-30")
ROLES = "--id id --start joined --end left --as-of 2026-06-30"


def dated(rows=300, seed=0):
    """Censored rows were still there on the last day. All joined in the 600 days before."""
    frame = cohort(rows, seed)
    days = 20 * frame.pop("time")
    earlier = np.random.default_rng(0).integers(0, 601 - days)
    joined = AS_OF - pd.to_timedelta(days + earlier * frame.event, "D")
    left = (joined + pd.to_timedelta(days, "D")).where(frame.pop("event") == 1)
    return frame.assign(joined=joined, left=left)


def spelled(frame, spell):
    return frame.assign(**{c: frame[c].map(spell, na_action="ignore") for c in ("joined", "left")})


def fit(sf, frame, line=ROLES, **keywords):
    frame.to_csv("d.csv", index=False)
    return sf(f"fit d.csv --trees 20 --json {line}", **keywords)


@pytest.fixture(scope="module")
def by_hand():
    frame = cohort(300)
    return SurvivalForest(id="id", trees=20).fit(frame.assign(time=20 * frame.time)).summary()


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            "%Y-%m-%d",
            "%Y-%m-%dT23:30:00+09:00",
            "%Y/%m/%d 08:15",
            "%Y%m%d",
            "%d/%m/%Y",
            "%m/%d/%y",
        ),
        *("%m/%d/%Y 1:05 PM", "%d.%m.%Y", "%d-%b-%y", "%d%b%Y", "%d%b%Y:12:00:00", "%A, %B %d, %Y"),
    ],
)
def test_every_spelling_gives_the_model_of_the_times(sf, by_hand, pattern):
    summary = fit(sf, spelled(dated(), lambda day: day.strftime(pattern))).json
    assert summary["out_of_bag"] == by_hand["out_of_bag"]


@pytest.mark.parametrize(("form", "zero"), [("excel", "1899-12-30"), ("sas", "1960-01-01")])
def test_day_numbers_need_their_origin(sf, by_hand, form, zero):
    frame = spelled(dated(), lambda day: (day - pd.Timestamp(zero)).days)
    assert "--date-format excel" in fit(sf, frame, status=2).err
    assert (
        fit(sf, frame, f"{ROLES} --date-format {form}").json["out_of_bag"] == by_hand["out_of_bag"]
    )


@pytest.mark.parametrize(
    "typed", [lambda day: day.date(), lambda day: (day + pd.Timedelta("23h")).tz_localize("-08:00")]
)
def test_parquet_dates_and_timestamps(sf, by_hand, typed):
    spelled(dated(), typed).to_parquet("d.parquet")
    assert (
        sf(f"fit d.parquet --trees 20 --json {ROLES}").json["out_of_bag"] == by_hand["out_of_bag"]
    )


def test_two_readings_get_a_question_and_later_batches_follow_the_model(sf, refused):
    frame = dated()
    doubtful = frame[(frame.joined.dt.day <= 12) & frame.left.isna()]
    spelled(doubtful, lambda day: day.strftime("%d/%m/%Y")).to_csv("new.csv", index=False)
    refused(f"fit new.csv {ROLES}", "two readings", "--date-format dmy or mdy")
    fit(sf, spelled(frame, lambda day: day.strftime("%d/%m/%Y")))
    doubtful.to_csv("iso.csv", index=False)
    line = "predict d.sforest {} --as-of 2026-06-30 --at 30"
    assert sf(line.format("new.csv")).out == sf(line.format("iso.csv")).out


@pytest.mark.parametrize(
    ("column", "cell", "line", "words"),
    [
        ("left", "2001-01-01", ROLES, "before the start"),
        ("left", "2026-02-30", ROLES, "is not a date"),
        ("joined", "1900-01-01", ROLES, "unknown date"),
        ("joined", "", ROLES, "--drop-incomplete"),
        ("left", "", "--start joined --end left", "--as-of"),
        ("left", "9999-12-31", "--start joined --end left", "in the future"),
    ],
)
def test_a_wrong_date_is_named(sf, column, cell, line, words):
    frame = dated().dropna(subset="left").astype(str)
    frame.iloc[2, frame.columns.get_loc(column)] = cell
    message = fit(sf, frame, line, status=2).err
    assert words in message and f"row 4, column '{column}'" in message


def test_a_far_future_end_and_later_starters_change_nothing(sf, by_hand):
    frame = dated()
    later = dated(20, 1).assign(joined=AS_OF + pd.Timedelta("1D"), left=pd.NaT)
    result = fit(sf, spelled(pd.concat([frame, later]), str).fillna({"left": "9999-12-31"}))
    assert result.json["out_of_bag"] == by_hand["out_of_bag"] and "20 rows" in result.err


def test_an_event_column_says_what_an_end_means(sf, by_hand):
    frame = dated()
    frame = frame.assign(status=frame.left.notna() * 1, left=frame.left.fillna(AS_OF))
    line = "--id id --start joined --end left"
    assert "--event" in fit(sf, frame, line, status=2).err
    assert fit(sf, frame, f"{line} --event status").json["out_of_bag"] == by_hand["out_of_bag"]


def test_units_and_censor_at(sf):
    frame = cohort(300)
    summary = fit(sf, dated(), f"{ROLES} --time-unit weeks --censor-at 30").json
    assert summary["follow_up"] == 30
    assert summary["events"] == (frame.event & (20 * frame.time <= 210)).sum()


def test_as_of_counts_from_each_rows_own_tenure(sf):
    frame, day = dated(), AS_OF - pd.Timedelta("100D")
    fit(sf, frame.assign(tenure=(day - frame.joined).dt.days.clip(0)), f"{ROLES} --exclude tenure")
    found = sf(f"predict d.sforest d.csv --as-of {day.date()} --at 30 --extrapolate").table.risk_30
    active = (frame.joined <= day) & ~(frame.left <= day)
    given = sf("predict d.sforest d.csv --given tenure --at 30 --extrapolate").table.risk_30
    assert found.equals(given.where(active))
    frame.fillna({"noise": 0}).to_csv("whole.csv", index=False)
    sf(f"predict d.sforest whole.csv --as-of {day.date()} --at 30 --extrapolate --strict")


def test_a_backtest_of_fixed_features_judges_the_risks_that_predict_gave():
    frame, day = dated(600), "2026-01-01"
    model = SurvivalForest(id="id", start="joined", end="left", as_of=day, trees=20).fit(frame)
    scored = frame.join(model.predict(frame, as_of=day, at=60).risk_60)
    later = {"landmark": day, "as_of": "2026-06-30", "at": 60}
    own, other = (
        model.evaluate(frame, **later),
        evaluate_scored(scored, start="joined", end="left", **later),
    )
    assert set(own["sample"]) == {"test"}
    assert own.query("time == 60").value.tolist() == other.query("time == 60").value.tolist()
    with pytest.raises(InputError, match="as_of"):
        model.evaluate(frame, landmark=day)


@pytest.mark.parametrize(
    ("pattern", "stated"),
    [(p, False) for p in ("%b-%Y", "%Y-%m", "%b. %Y", "%m/%Y", "%B %Y", "%Ym%m")]
    + [(p, True) for p in ("%b-%y", "%Y%m", "%d%m%Y", "%Y-%j", "%Y-%d-%m", "%y%m%d")],
)
def test_months_and_patterns(sf, pattern, stated):
    frame, line = (
        spelled(dated(), lambda day: day.replace(day=1)),
        f"{ROLES} --max-depth 1 --no-tune",
    )
    expected = fit(sf, frame, line).json
    frame = spelled(frame, lambda day: day.strftime(pattern).lstrip("0"))
    found = fit(sf, frame, line + f" --date-format {pattern}" * stated).json
    assert found["out_of_bag"] == expected["out_of_bag"]


def test_what_could_be_another_thing_is_not_read_as_a_month(sf):
    for cell in ("Jun-16", "2016.06", "2016-Q2"):
        assert "--date-format" in fit(sf, dated().assign(joined=cell), status=2).err
    assert "--date-format takes" in fit(sf, dated(), f"{ROLES} --date-format %Q", status=2).err


def test_rows_with_no_time_at_risk_can_be_dropped(sf):
    frame = dated()
    wrong = frame.left.dropna().index[:3]
    backwards = frame.assign(left=frame.left.mask(frame.index.isin(wrong), pd.Timestamp("2001")))
    late = cohort(300).assign(entry=0.5)
    late.loc[wrong, "entry"] = late.time[wrong] + [0, 1, np.nan]
    for table, line in ((backwards, ROLES), (late, "--entry entry")):
        assert "--drop-incomplete" in fit(sf, table, line, status=2).err
        result = fit(sf, table, f"{line} --drop-incomplete")
        assert "Left out" in result.err
        assert result.json == fit(sf, table.drop(wrong), f"{line} --drop-incomplete").json
