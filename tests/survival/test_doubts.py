"""Dates with a second reading get a question, and its answer gives the true risk."""

import numpy as np
import pandas as pd
import pytest
from helpers import ONE_CURVE, options

from survforest_cli import InputError, SurvivalForest
from survforest_cli.io.frames import as_table
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables, read_history

EXPORT = pd.Timestamp("2025-12-31")
FIT = f"fit d.csv --start joined --end left {options(ONE_CURVE)} --no-tune"
AS_OF = "--as-of 2025-12-31"
RISK = 1 - np.exp(-1)  # by the mean life


def people(life=500, years=6, rows=8000):
    """Everyone's true end, and the day on which they would be lost sight of."""
    rng = np.random.default_rng(0)
    joined = EXPORT - pd.to_timedelta(rng.integers(1, 365 * years, rows), "D")
    left, lost = (joined + pd.to_timedelta(rng.geometric(1 / life, rows), "D") for _ in range(2))
    frame = pd.DataFrame({"joined": joined, "left": left, "x": rng.normal(size=rows)})
    return frame, pd.Series(lost).clip(upper=EXPORT)


def exported(frame):
    return frame.assign(left=frame.left.where(frame.left <= EXPORT))


def risk(sf, line, at=500):
    sf(line)
    assert sf("evaluate d.sforest d.csv --new-data", status=2).err.count("training data") == 1
    return sf(f"predict d.sforest d.csv --at {at}").table.iloc[:, -1].mean()


@pytest.mark.parametrize(
    ("name", "as_of"), [("status", AS_OF), ("Died", ""), ("how", ""), ("how", AS_OF)]
)
def test_a_column_that_says_which_ends_are_events(sf, refused, name, as_of):
    frame, lost = people()
    if name == "how":  # only its values give it away
        lost = lost.where(frame.index % 3 == 0, EXPORT)
    state = np.where(frame.left <= lost, "gone", "here")
    frame.assign(**{"left": frame.left.clip(upper=lost), name: state}).to_csv("d.csv", index=False)
    refused(f"{FIT} {as_of}", f"--event {name}", f"--exclude {name}", f"--trust {name}")
    line = f"{FIT} {as_of} --event {name} --event-value gone"
    assert risk(sf, line) == pytest.approx(RISK, abs=0.03)
    assert sf(f"{FIT} {as_of} --exclude {name} --json").json["events"] == len(frame)


def question(frame, **roles):
    """What is asked about the dates, if anything."""
    try:
        read_history(Tables(as_table(frame), OutcomeRoles(start="joined", end="left", **roles)))
    except InputError as asked:
        return str(asked)
    return ""


@pytest.mark.parametrize("name", ["OS_STATUS", "event_observed", "Relapsed", "exit reason"])
def test_a_status_is_known_by_its_name_where_every_row_has_an_end(name):
    frame, lost = people(rows=500)
    frame, lost = frame[lost < EXPORT], lost[lost < EXPORT]
    frame = frame.assign(**{name: frame.left <= lost, "left": frame.left.clip(upper=lost)})
    assert f"but '{name}' has" in question(frame)
    assert not question(frame.rename(columns={name: "license"}))


def test_open_rows_may_have_several_states_or_share_one_with_most_ends():
    frame, rng = exported(people(rows=1000)[0]), np.random.default_rng(1)
    going, draw = frame.left.isna(), rng.random(1000) < 0.3
    loans = np.where(going, np.where(draw, "late", "current"), np.where(draw, "bad", "paid"))
    for code in (loans, draw & ~going):
        assert "--event code" in question(frame.assign(code=code), as_of="2025-12-31")


def test_ends_that_pile_up_on_the_last_day_may_be_open_rows(sf, refused):
    frame = people()[0]
    frame.assign(left=frame.left.clip(upper=EXPORT)).to_csv("d.csv", index=False)
    refused(FIT, "--as-of 2025-12-30", "--no-censoring")
    assert risk(sf, f"{FIT} --as-of 2025-12-30") == pytest.approx(RISK, abs=0.03)
    assert sf(f"{FIT} --no-censoring --json").json["events"] == len(frame)


def test_a_last_contact_may_have_blanks_or_come_before_a_death():
    frame, lost = people(rows=2000)
    frame = frame.assign(left=frame.left.where(frame.left <= lost))
    before = (frame.left - pd.Timedelta(9, "D")).clip(lower=frame.joined).fillna(lost)
    for seen in (before, before.where(frame.index % 8 > 0)):
        assert "--last-seen last_seen" in question(frame.assign(last_seen=seen), as_of="2025-12-31")


def test_a_window_that_hides_a_tenth_of_the_ends_is_asked_about():
    """That already puts the early risks about a tenth too low."""
    frame = exported(people(life=2000, years=10, rows=3000)[0])
    early = frame.left < "2018-07-01"
    assert 0.05 < early.sum() / frame.left.count() < 0.12
    assert "--observed-from 2018-07-01" in question(frame[~early], as_of="2025-12-31")
    assert not question(frame, as_of="2025-12-31")


@pytest.mark.parametrize("with_status", [True, False])
def test_rows_with_no_end_are_censored_when_last_seen(sf, refused, with_status):
    frame, lost = people()
    died = frame.left <= lost
    frame = frame.assign(left=frame.left.where(died), **{"heard of": lost.where(~died)})
    frame.assign(**{"dead": 1 * died} if with_status else {}).to_csv("d.csv", index=False)
    line = FIT + " --event dead" * with_status
    for as_of in ("", AS_OF):
        refused(f"{line} {as_of}", "--last-seen 'heard of'")
    sf(f"{line} {AS_OF} --exclude", "heard of")
    sf(f"{line} --last-seen", "heard of")
    assert sf("predict d.sforest d.csv --at 500").table.risk_500[0] == pytest.approx(RISK, abs=0.03)
    earlier = sf(f"{line} --as-of 2024-01-01 --json --last-seen", "heard of").json
    assert earlier["events"] == (frame.left <= "2024-01-01").sum()


@pytest.mark.parametrize("strays", [0, 3])
def test_an_export_that_lacks_those_who_left_early(sf, refused, strays):
    frame = people(life=2000, years=25)[0]
    early = frame.left < "2020-01-01"
    exported(frame[~early | (early.cumsum() <= strays)]).to_csv("d.csv", index=False)
    refused(f"{FIT} {AS_OF}", "--observed-from 2020-01-01")
    line = f"{FIT} {AS_OF} --observed-from 2020-01-01"
    assert risk(sf, line, at=2000) == pytest.approx(RISK, abs=0.04)
    assert sf(f"{line} --json").json["rows"] == (~early).sum()
    assert risk(sf, f"{FIT} {AS_OF} --observed-from 1999-01-01", at=2000) < RISK - 0.2


def test_honest_tables_get_no_question(sf):
    frame, rng = people()[0], np.random.default_rng(1)
    days = pd.to_timedelta(rng.integers(0, 30, len(frame)), "D")
    tables = [
        frame.assign(left=frame.left + pd.offsets.YearEnd(0)),  # ends are recorded once a year
        frame.assign(left=frame.left + pd.Timedelta(730, "D")),  # after a minimum contract
        frame.assign(plan=np.where(frame.joined > "2024-01-01", "new", "old")),
        frame.assign(renews=EXPORT + days, login=frame.left.clip(upper=EXPORT) - days),
        frame.assign(joined=frame.joined + pd.Timedelta(9, "h")),
        frame.assign(marital_status=days.days % 3, first_contact=frame.joined),
    ]
    for table in tables:
        exported(table).to_csv("d.csv", index=False)
        sf(f"{FIT} {AS_OF} --features x")


def tickets(rows=1000):
    rng = np.random.default_rng(0)
    opened = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 10**5, rows), "min")
    minutes = 30 * rng.geometric(1 / 12, rows)
    closed = opened + pd.to_timedelta(minutes, "min")
    return pd.DataFrame({"joined": opened, "left": closed, "x": rng.normal(size=rows)}), minutes


@pytest.mark.parametrize(
    ("spell", "line"),
    [
        (lambda own, _: own, ""),
        (lambda own, _: own.dt.strftime("%m/%d/%Y %I:%M %p"), ""),
        (lambda own, zone: own.dt.tz_localize("UTC").dt.tz_convert(zone), ""),
        (lambda own, _: own.dt.strftime("%d%m%Y-%H%M"), "--date-format %d%m%Y-%H%M"),
        (
            lambda own, _: (own - pd.Timestamp("1899-12-30")) / pd.Timedelta(1, "D"),
            "--date-format excel",
        ),
    ],
)
def test_timestamps_keep_their_time_of_day(sf, refused, spell, line):
    frame, minutes = tickets()
    spelled = {"joined": spell(frame.joined, "-03:30"), "left": spell(frame.left, "+09:00")}
    frame.assign(**spelled).to_csv("d.csv", index=False)
    refused(f"{FIT} {line}", "--time-unit hours", "--time-unit days")
    sf(f"{FIT} {line} --time-unit days")
    for unit, at in (("hours", 6), ("minutes", 360)):
        found = risk(sf, f"{FIT} {line} --time-unit {unit}", at)
        assert found == pytest.approx((minutes <= 360).mean(), abs=0.02)


def test_as_of_may_have_a_time_of_day():
    frame, moment = tickets()[0], "2025-02-01 14:30"
    roles = {"start": "joined", "end": "left", "method": "cox"}
    with pytest.raises(InputError, match="time_unit"):
        SurvivalForest(**roles).fit(frame)
    with pytest.raises(InputError, match="not a time of day"):
        SurvivalForest(**roles, time_unit="hours", as_of="2025-02-01 14:70").fit(frame)
    model = SurvivalForest(**roles, time_unit="hours", as_of=moment).fit(frame)
    assert model.summary()["events"] == (frame.left <= moment).sum()
    scored = model.predict(frame, as_of=moment, at=1).risk_1
    assert scored.notna().equals((frame.joined <= moment) & (frame.left > moment))
    so_far = (pd.Timestamp(moment) - frame.joined)[scored.notna()] / pd.Timedelta(1, "h")
    given = model.predict(frame[scored.notna()].assign(age=so_far), given="age", at=1).risk_1
    assert len(given) and given.equals(scored.dropna())
