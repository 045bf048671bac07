"""Columns that give the outcome away are left out or asked about, and honest ones are let be."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import censored, fit, noise

from survforest_cli import InputError, SurvivalForest, load
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.study import read_study
from survforest_cli.io.frames import as_table
from survforest_cli.parallel import Workers
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import Tables

# Rows, the time's unit, and whether rows drop out or are all followed to one end.
STUDIES = [(400, 1, True), (3000, 30, True), (1000, 7, False)]


def honest(rows=400, unit=1, dropouts=True, seed=0):
    rng = np.random.default_rng(seed)
    x, fee = rng.normal(size=rows).round(2), rng.uniform(20, 90, rows).round(2)
    end = rng.uniform(5, 60, rows) if dropouts else np.full(rows, 40)
    outcome = censored(rng, unit * rng.exponential(30 * np.exp(-x / 2)), unit * end, True)
    return pd.DataFrame({**outcome, "x": x, "fee": fee, "year": rng.integers(1950, 2000, rows)})


def read(frame, choice=None, **roles):
    tables = Tables(as_table(frame), OutcomeRoles(**roles))
    return read_study(tables, FeatureRoles(**choice or {}), Workers(1))


def verdict(frame, **roles):
    """The columns that are left out, and those that are asked about. One answer must be enough."""
    try:
        return set(read(frame, **roles).left_out), set()
    except InputError as question:
        asked = tuple(re.search(r"--trust ([\w.,]*\w)", str(question))[1].split(","))
    trusting = read(frame, {"trust": asked}, **roles)
    assert not set(asked) & set(trusting.left_out)
    left_out = set(read(frame, {"exclude": asked}, **roles).left_out) - set(asked)
    return left_out, set(asked)


def sometimes(rng, share, wrong, right):
    return np.where(rng.random(len(right)) < share, wrong, right)


def other_time(d, rng):
    return np.ceil(rng.exponential(2 * d.time.mean(), len(d)))


def earlier_endpoint(d, rng, unit=1.0):
    own = other_time(d, rng)
    return {"a": (np.minimum(own, d.time) / unit).round(4), "b": (own < d.time) * 1}


def rounded_endpoint(d, rng):
    own, step = other_time(d, rng), d.time.max() / 20
    return {"a": np.ceil(np.minimum(own, d.time) / step), "b": (own < d.time) * 1}


def later_endpoint(d, rng):
    after = d.event * rng.integers(1, d.time.max(), len(d))
    died = d.event * (after < d.time.max() / 2)
    return {"a": d.time + after, "b": np.where(died, "dead", "alive")}


def waiting_time(d, rng, never=np.nan, unit=1):
    wait = np.ceil(other_time(d, rng) / 4)
    treated = wait < d.time
    wait[np.flatnonzero(treated)[0]] = 10 * d.time.max()  # a typing slip
    return {"a": np.where(treated, wait / unit, never), "b": treated}


def wider_endpoint(d, rng):
    other = (d.event == 0) & (rng.random(len(d)) < 0.25)
    either = (d.event == 1) | other
    kinds = np.char.add("kind ", rng.integers(0, 90, len(d)).astype(str))
    return {"a": either & (d.time <= d.time.quantile(0.6)), "b": np.where(either, kinds, "")}


COPIES = {
    "the event in words": lambda d, rng: {"a": np.where(d.event, "gone", "here")},
    "the time's logarithm": lambda d, rng: {"a": np.log(d.time).round(3)},
    "a near copy of the time": lambda d, rng: {"a": sometimes(rng, 0.01, d.time + 1, d.time)},
    "a finer copy of the time": lambda d, rng: {"a": 7 * d.time - rng.integers(0, 7, len(d))},
}
LEAKS = {
    "recoded as words": lambda d, rng: {
        "a": np.where(d.event, rng.choice(["worn", "cracked"], len(d)), "in service")
    },
    "recoded as numbers": lambda d, rng: {"a": d.event + 2 * rng.integers(0, 2, len(d))},
    "recoded with slips": lambda d, rng: {"a": np.where(d.index < 2, 1 - d.event, d.event)},
    "recoded as wide codes": lambda d, rng: {"a": 10 * d.event + 20 * rng.integers(0, 4, len(d))},
    "recoded with blanks": lambda d, rng: {"a": sometimes(rng, 0.1, np.nan, d.event)},
    "recorded twice": lambda d, rng: {"a": sometimes(rng, 0.04, 1 - d.event, d.event)},
    "blank after the end": lambda d, rng: {"a": d.year.where(d.time > d.time.quantile(0.3))},
    "a course completed": lambda d, rng: {"a": d.time > d.time.quantile(0.3)},
    "an amount only for events": lambda d, rng: {"a": d.event * rng.uniform(1, 99, len(d))},
    "a threshold": lambda d, rng: {"a": 30 * d.event + rng.uniform(0, 29, len(d))},
    "filled for events": lambda d, rng: {"a": d.fee.where(d.event == 1)},
    "filled for most events": lambda d, rng: {
        "a": sometimes(rng, 0.3, np.nan, d.year.where(d.event == 1))
    },
    "a flag on some events": lambda d, rng: {"a": (d.event == 1) & (d.index % 3 == 0)},
    "a flag on some others": lambda d, rng: {"a": (d.event == 0) & (d.index % 3 == 0)},
    "text for the censored": lambda d, rng: {
        "a": np.where(d.event, "", np.char.add(rng.integers(0, 60, len(d)).astype(str), "k!"))
    },
    "the time in bands": lambda d, rng: {"a": (5 * d.time // d.time.max()).map("band {}".format)},
    "the time with noise": lambda d, rng: {"a": 30 * d.time + rng.integers(-40, 41, len(d))},
    "an earlier endpoint": earlier_endpoint,
    "an endpoint in other units": lambda d, rng: earlier_endpoint(d, rng, 12),
    "a coarsely rounded endpoint": rounded_endpoint,
    "a later endpoint": later_endpoint,
    "a wider endpoint": wider_endpoint,
    "a waiting time": waiting_time,
    "a waiting time or zero": lambda d, rng: waiting_time(d, rng, 0),
    "a waiting time in longer units": lambda d, rng: waiting_time(d, rng, unit=365),
    "a waiting time in shorter units": lambda d, rng: waiting_time(d, rng, 0, unit=1 / 24),
    "a running total": lambda d, rng: {"a": d.fee * d.time * rng.lognormal(0, 0.1, len(d))},
    "a total that may be zero": lambda d, rng: {"a": d.time * rng.choice([0, 54, 60], len(d))},
    "a running count": lambda d, rng: {"a": rng.poisson(60 * d.time / d.time.mean())},
    "an average over the time": lambda d, rng: {"a": d.fee / d.time},
    "the year of the end": lambda d, rng: {"a": d.year + 8 * d.time // d.time.max()},
    "an unnamed entry time": lambda d, rng: {"a": (d.time * rng.random(len(d))).round(1)},
}
HONEST = {
    "blank for a few who left at once": lambda d, rng: {
        "time": d.time * (d.index >= 8),
        "a": d.fee.where(d.index >= 8),
    },
    "small levels with one outcome": lambda d, rng: {
        "a": np.where(
            d.index % 16 == 0, d.event.map("only {}".format), (d.index % 38).map("site {}".format)
        )
    },
    "a yes/no column named like an ID": lambda d, rng: {"PID": rng.choice(["yes", "no"], len(d))},
}


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize("kind", [*COPIES, *LEAKS, *HONEST])
def test_a_leak_is_found_and_nothing_else(kind, study):
    frame = honest(*study)
    added = (COPIES | LEAKS | HONEST)[kind](frame, np.random.default_rng(1))
    left_out, asked = verdict(frame.assign(**added))
    assert left_out | asked == (set() if kind in HONEST else set(added))
    assert not (kind in COPIES and asked)


def agreed_term(rng, rows):
    term, secured = 6 * rng.integers(1, 11, rows), rng.integers(0, 2, rows)
    outcome = censored(rng, rng.exponential(20 + 200 * secured), term, True)
    return {**outcome, "term": term, "secured": secured}


def minimum_contract(rng, rows):
    contract = rng.choice([1, 12, 24], rows)
    return {**censored(rng, contract + rng.exponential(12, rows), 36, True), "contract": contract}


def triage(rng, rows):
    critical = rng.random(rows) < 0.3
    event = sometimes(rng, 0.01, ~critical, critical)
    return {"time": rng.geometric(0.15 + 0.15 * event), "event": event, "critical": critical}


def stress_test(rng, rows):
    load = rng.choice([1, 2, 3, 4], rows)
    life = 1e4 / load**3
    outcome = censored(rng, life * rng.lognormal(0, 0.1, rows), life * rng.uniform(0.8, 1.3, rows))
    return {**outcome, "load": load}


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("design", [agreed_term, minimum_contract, triage, stress_test])
def test_an_honest_column_that_looks_like_a_leak_is_never_left_out(design, rows):
    rng = np.random.default_rng(0)
    left_out, asked = verdict(pd.DataFrame(design(rng, rows)).assign(x=rng.normal(size=rows)))
    assert not left_out and not asked & {"x", "secured"}


@pytest.mark.parametrize("seed", range(5))
def test_honest_features_raise_no_alarm(seed, rows=400):
    """A very strong one, a date of enrolment, a loan's term, a new product and a rare flag."""
    rng = np.random.default_rng(seed)
    x, enrolled, term = rng.normal(size=rows), rng.uniform(0, 50, rows), rng.choice([24, 48], rows)
    failure = 30 * np.exp(-x + rng.normal(0, 0.15, rows))
    frame = pd.DataFrame(censored(rng, failure, np.minimum(60 - enrolled, term), True))
    frame = frame.assign(x=x, enrolled=enrolled, term=term, new=enrolled > 49, rare=x > 2.2)
    assert verdict(frame) == (set(), set())


@pytest.mark.parametrize("rate", [1e-5, 2e-4])
def test_a_date_of_enrolment_is_no_leak_where_events_are_rare(rate, rows=4000):
    """It then nearly is the time. In a growing business, it also follows the events."""
    rng = np.random.default_rng(0)
    followed = rng.exponential(500, rows)
    frame = pd.DataFrame(censored(rng, rng.exponential(1 / rate, rows), followed, True))
    frame = frame.assign(x=rng.normal(size=rows), enrolled=9000 - followed.round())
    assert verdict(frame.assign(year=frame.enrolled // 365)) == (set(), set())


@pytest.mark.parametrize("seed", range(3))
def test_the_first_to_enrol_may_all_have_had_the_event(seed, rows=800):
    rng = np.random.default_rng(seed)
    enrolled = rng.uniform(0, 3000, rows)
    frame = pd.DataFrame(censored(rng, rng.exponential(600, rows), 3001 - enrolled, True))
    assert verdict(frame.assign(x=rng.normal(size=rows), year=enrolled // 365)) == (set(), set())


def test_what_sets_the_rate_of_a_total_is_not_its_flag():
    frame, rng = honest(2000), np.random.default_rng(1)
    dose = rng.choice([0, 10, 20, 40], 2000)
    given = dose * frame.time * rng.lognormal(0, 0.1, 2000)
    frame = frame.assign(dose=dose, given=given, dear=frame.fee > 70, paid=frame.fee * frame.time)
    assert verdict(frame) == (set(), {"given", "paid"})


def test_the_flag_of_another_endpoint_is_found_where_no_one_is_censored():
    frame = honest().assign(event=1)
    frame = frame.assign(**earlier_endpoint(frame, np.random.default_rng(1)))
    assert verdict(frame) == (set(), {"a", "b"})


def test_entry_times_that_follow_the_time_accuse_no_feature():
    frame = honest(unit=30).assign(start=lambda d: d.time // 3)
    assert verdict(frame, entry="start") == (set(), set())


def test_a_total_is_found_when_all_are_censored_at_about_one_time():
    rng = np.random.default_rng(0)
    frame = honest(600).assign(
        **censored(rng, rng.exponential(150, 600), rng.uniform(180, 200, 600))
    )
    total = frame.time * rng.choice([0, 54, 60], 600) * rng.lognormal(0, 0.1, 600)
    assert verdict(frame.assign(total=total)) == (set(), {"total"})


def test_a_copy_is_left_out_with_its_evidence_and_every_row_counts(sf):
    frame = honest()
    result = fit(
        sf, frame.assign(**COPIES["a near copy of the time"](frame, np.random.default_rng(1)))
    )
    assert result.json["left_out"] == [{"name": "a", "reason": "a copy of the time"}]
    assert "Left out 'a': a copy of the time" in result.err
    assert result.json["out_of_bag"] == fit(sf, frame).json["out_of_bag"]


def test_one_question_has_the_evidence_and_both_remedies_ready_to_paste(sf):
    frame = honest().assign(**{"paid, $": lambda d: d.fee * d.time, "it's": lambda d: d.event})
    frame.loc[:9, "it's"] = 1
    message = fit(sf, frame, status=2).err
    assert "follows the time" in message and "whether the event happened" in message
    exclude, trust = (shlex.split(line) for line in message.splitlines()[-2:])
    assert len(sf("fit d.csv --trees 5 --json", *exclude).json["features"]) == 3
    assert len(sf("fit d.csv --trees 5 --json", *trust).json["features"]) == 5
    assert len(load("d.sforest").fit(frame).summary()["features"]) == 5


def test_python_is_asked_in_its_own_words():
    frame = honest().assign(total=lambda d: d.fee * d.time, spent=lambda d: d.x * d.event)
    with pytest.raises(InputError, match=r"\n  trust='spent,total'$"):
        SurvivalForest().fit(frame)
    assert len(SurvivalForest(trees=5, trust="spent,total").fit(frame).summary()["features"]) == 5


@pytest.mark.parametrize("line", ["--features x,total,days", "--trust total,days"])
def test_a_leak_that_is_asked_for_is_kept_in_silence(sf, line):
    frame = honest().assign(total=lambda d: d.fee * d.time, days=lambda d: 30 * d.time)
    result = fit(sf, frame, line)
    assert not result.json["left_out"] and "warning" not in result.err


def test_a_leak_is_found_among_thousands_of_columns():
    frame = pd.concat([honest(), noise(400, 2000).filter(like="x").round(2)], axis=1)
    leaks = {
        "z1": frame.fee * frame.time,
        "z2": 2 * frame.event,
        "z3": frame.x.where(frame.event > 0),
    }
    assert verdict(frame.assign(**leaks)) == ({"z2", "z3"}, {"z1"})


def test_a_leak_is_found_in_start_stop_rows():
    frame = honest().assign(id=range(400), total=lambda d: d.fee * d.time, ever=lambda d: d.event)
    halves = frame.assign(start=0, time=frame.time / 2, event=0), frame.assign(start=frame.time / 2)
    assert verdict(pd.concat(halves), id="id", entry="start") == ({"ever"}, {"total"})


def test_the_flag_of_another_endpoint_is_told_by_its_values_and_not_its_place():
    frame, rng = honest(1000), np.random.default_rng(1)
    endpoint = earlier_endpoint(frame, rng)
    frame = frame.assign(relapse=endpoint["a"], treatment=rng.integers(0, 2, 1000), a=endpoint["b"])
    assert verdict(frame) == (set(), {"relapse", "a"})


def dated(frame):
    start = 20_000 + np.random.default_rng(2).integers(0, 1500, len(frame))
    return frame.assign(start=start, end=start + frame.time).drop(columns="time")


def test_a_later_date_that_is_stored_as_a_number_is_found():
    frame = dated(honest(unit=10)).assign(seen=lambda d: d.end - d.index % 9)
    roles = {"start": "start", "end": "end", "event": "event", "date_format": "sas"}
    assert verdict(frame, **roles) == (set(), {"seen"})


def test_nothing_after_as_of_changes_what_is_learned():
    frame = dated(honest(1000, 30)).assign(plan=lambda d: np.where(d.index % 2, "old", "new"))
    roles = {"start": "start", "end": "end", "event": "event", "date_format": "sas"}
    later = frame.end > 21_000  # on 2017-06-30
    closed = frame.assign(event=frame.event.mask(later, (frame.plan == "old") * 1))
    one, other = (read(own, **roles, as_of="2017-06-30") for own in (frame, closed))
    assert one.features == other.features and not other.left_out
    assert np.array_equal(one.cohort.hashes, other.cohort.hashes)
    # A status in the export is still caught by what it says of the events so far.
    status = frame.assign(status_now=frame.event)
    assert verdict(status, **roles, as_of="2017-06-30") == (set(), {"status_now"})
