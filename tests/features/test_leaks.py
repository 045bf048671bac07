"""Columns that give the outcome away are found by their values, and honest ones are let be."""

import numpy as np
import pandas as pd
import pytest
from helpers import censored, noise

ROWS = 400


def honest(seed=0):
    rng = np.random.default_rng(seed)
    x, fee = rng.normal(size=ROWS).round(2), rng.uniform(20, 90, ROWS).round(2)
    outcome = censored(rng, rng.exponential(30 * np.exp(-x / 2)), rng.uniform(5, 60, ROWS), True)
    return pd.DataFrame({**outcome, "x": x, "fee": fee, "year": rng.integers(1950, 2000, ROWS)})


def fit(sf, frame, line=""):
    frame.to_csv("d.csv", index=False)
    result = sf(f"fit d.csv --trees 60 --json {line}")
    return result.json, result.err


def earlier_endpoint(d, rng, unit=1.0):
    own = np.ceil(rng.exponential(60, ROWS))
    return {"a": (np.minimum(own, d.time) / unit).round(4), "b": (own < d.time) * 1}


def later_endpoint(d, rng):
    after = d.event * rng.integers(1, 30, ROWS)
    return {"a": d.time + after, "b": d.event * (after < 20)}


LEAKS = {
    "recoded as words": lambda d, rng: {
        "a": np.where(d.event, rng.choice(["worn", "cracked"], ROWS), "in service")
    },
    "recoded as numbers": lambda d, rng: {"a": d.event + 2 * rng.integers(0, 2, ROWS)},
    "recoded with slips": lambda d, rng: {"a": np.where(d.index < 2, 1 - d.event, d.event)},
    "recoded as wide codes": lambda d, rng: {"a": 10 * d.event + 20 * rng.integers(0, 4, ROWS)},
    "recoded with blanks": lambda d, rng: {"a": d.event.where(rng.random(ROWS) < 0.9)},
    "recorded twice": lambda d, rng: {"a": np.where(d.index < 16, 1 - d.event, d.event)},
    "blank after the end": lambda d, rng: {"a": d.year.where(d.time > 10)},
    "an amount only for events": lambda d, rng: {"a": d.event * rng.uniform(1, 99, ROWS)},
    "a threshold": lambda d, rng: {"a": 30 * d.event + rng.uniform(0, 29, ROWS)},
    "filled for events": lambda d, rng: {"a": np.where(d.event, rng.normal(size=ROWS), np.nan)},
    "filled for most events": lambda d, rng: {
        "a": d.year.where((d.event == 1) & (rng.random(ROWS) < 0.7))
    },
    "text for the censored": lambda d, rng: {
        "a": np.where(d.event, "", rng.integers(0, 60, ROWS).astype(str) + np.full(ROWS, "k!"))
    },
    "the time's logarithm": lambda d, rng: {"a": np.log(d.time).round(3)},
    "the time in bands": lambda d, rng: {"a": (d.time // 12).map("band {}".format)},
    "an earlier endpoint": earlier_endpoint,
    "an endpoint in other units": lambda d, rng: earlier_endpoint(d, rng, 12),
    "a later endpoint": later_endpoint,
    "a running total": lambda d, rng: {"a": d.fee * d.time * rng.lognormal(0, 0.1, ROWS)},
    "a running count": lambda d, rng: {"a": rng.poisson(3 * d.time)},
    "an average over the time": lambda d, rng: {"a": d.fee / d.time},
    "the year of the end": lambda d, rng: {"a": d.year + d.time // 12},
    "an unnamed entry time": lambda d, rng: {"a": (d.time * rng.random(ROWS)).round(1)},
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_left_out_with_its_evidence(sf, kind):
    frame = honest()
    leak = LEAKS[kind](frame, np.random.default_rng(1))
    summary, notes = fit(sf, frame.assign(**leak))
    assert [item["name"] for item in summary["left_out"]] == list(leak)
    assert all(
        f"Left out '{item['name']}': {item['reason']}" in notes for item in summary["left_out"]
    )
    assert summary["out_of_bag"] == fit(sf, frame)[0]["out_of_bag"]


def test_a_leak_that_is_asked_for_is_kept_in_silence(sf):
    summary, notes = fit(sf, honest().assign(total=lambda d: d.fee * d.time), "--features x,total")
    assert len(summary["features"]) == 2 and "total" not in notes


def test_a_leak_is_found_among_thousands_of_columns(sf):
    frame = pd.concat([honest(), noise(ROWS, 2000).filter(like="x").round(2)], axis=1)
    summary, _ = fit(sf, frame.assign(total=frame.fee * frame.time, gone=2 * frame.event))
    assert [item["name"] for item in summary["left_out"]] == ["total", "gone"]


def test_a_leak_is_found_in_start_stop_rows(sf):
    frame = honest().assign(id=range(ROWS), total=lambda d: d.fee * d.time, ever=lambda d: d.event)
    halves = frame.assign(start=0, time=frame.time / 2, event=0), frame.assign(start=frame.time / 2)
    summary, _ = fit(sf, pd.concat(halves), "--id id --entry start")
    assert [item["name"] for item in summary["left_out"]] == ["total", "ever"]


@pytest.mark.parametrize("side", [0, 1])
def test_a_flag_on_one_side_is_kept_with_a_warning_and_both_remedies(sf, side):
    frame = honest()
    summary, notes = fit(sf, frame.assign(flag=(frame.event == side) & (frame.index % 3 == 0)))
    assert not summary["left_out"]
    assert all(words in notes for words in ("'flag'", "--exclude", "--features"))


@pytest.mark.parametrize("seed", range(5))
def test_honest_features_raise_no_alarm(sf, seed):
    """A very strong one, a date of enrolment, a loan's term, a new product and a rare flag."""
    rng = np.random.default_rng(seed)
    x, enrolled, term = rng.normal(size=ROWS), rng.uniform(0, 50, ROWS), rng.choice([24, 48], ROWS)
    failure = 30 * np.exp(-x + rng.normal(0, 0.15, ROWS))
    frame = pd.DataFrame(censored(rng, failure, np.minimum(60 - enrolled, term), True))
    frame = frame.assign(x=x, enrolled=enrolled, term=term, new=enrolled > 49, rare=x > 2.2)
    summary, notes = fit(sf, frame)
    assert not summary["left_out"] and "warning" not in notes


def test_a_yes_no_column_is_a_feature_whatever_its_name(sf):
    summary, notes = fit(sf, honest().assign(PID=["yes", "no"] * (ROWS // 2)))
    assert "PID" in [f["name"] for f in summary["features"]] and "warning" not in notes


@pytest.mark.parametrize("end", [40, np.inf])
def test_a_near_copy_of_the_time_is_found_with_no_dropouts(sf, end):
    rng = np.random.default_rng(2)
    frame = honest().assign(**censored(rng, rng.exponential(30, ROWS), np.full(ROWS, end)))
    summary, _ = fit(sf, frame.assign(days=30 * frame.time + rng.integers(-2, 3, ROWS)))
    assert [item["name"] for item in summary["left_out"]] == ["days"]
