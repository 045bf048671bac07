"""However a table lays out a subject's rows, the subject has one lifetime."""

import numpy as np
import pandas as pd
import pytest
from helpers import cohort, noise

from survforest_cli import SurvivalForest

PEOPLE = cohort(300).drop(columns="noise")


def fit(sf, frame, line="", **keywords):
    frame.to_csv("d.csv", index=False)
    return sf(f"fit d.csv --trees 60 --json {line}", **keywords)


def repeated(frame):
    return frame.loc[frame.index.repeat(1 + frame.index % 4)]


def periods(frame=PEOPLE):
    rows = frame.loc[frame.index.repeat(frame.time)]
    month = rows.groupby("id").cumcount() + 1
    return rows.assign(start=month - 1, time=month, event=rows.event * (month == rows.time))


@pytest.mark.parametrize(
    ("name", "key"),
    [("case_id", "K-{}".format), ("USUBJID", "01-{}".format), ("n", lambda n: n * 7919 % 1009)],
)
def test_a_subject_key_is_found_by_its_values(sf, name, key):
    frame = noise(300, 5).assign(**{name: [*map(key, range(300))]})
    rows = repeated(frame).sample(frac=1, random_state=0)
    assert f"  --id {name}\n" in fit(sf, rows, status=2).err
    assert fit(sf, rows, f"--exclude {name}").json["rows"] == len(rows)
    summary = fit(sf, rows, f"--id {name}").json
    assert (summary["rows"], summary["events"]) == (300, frame.event.sum())
    assert summary["out_of_bag"]["harrell_c"] == pytest.approx(0.5, abs=0.06)


def test_a_repeated_outcome_counts_once_by_its_first_row(sf):
    rows = repeated(PEOPLE)
    rows = rows.assign(age=rows.age + 9 * rows.groupby("id").cumcount())
    question = fit(sf, rows, "--id id", status=2).err
    assert "'age'" in question and "--visit-time" in question and "--first-row" in question
    result = fit(sf, rows, "--id id --first-row")
    assert sf("evaluate d.sforest d.csv --json").json["events"] == PEOPLE.event.sum()
    out_of_bag = sf("predict d.sforest d.csv --oob --at 5").table
    assert out_of_bag.risk_5.notna().all() and len(out_of_bag) == len(rows)
    assert result.json == fit(sf, PEOPLE, "--id id --first-row").json


def test_copies_with_no_key_all_count_but_do_not_flatter_the_model(sf):
    summary = fit(sf, repeated(noise(300, 5))).json
    assert (summary["rows"], summary["subjects"]) == (750, 300)
    assert summary["out_of_bag"]["harrell_c"] == pytest.approx(0.5, abs=0.06)
    assert sf("evaluate d.sforest d.csv --json").json["sample"] == "out-of-bag"


def test_separate_lifetimes_of_one_subject_all_count(sf):
    eyes = pd.concat([PEOPLE, cohort(300, seed=1).drop(columns="noise").assign(id=PEOPLE.id)])
    summary = fit(sf, eyes, "--id id").json
    assert (summary["rows"], summary["subjects"], summary["events"]) == (600, 300, eyes.event.sum())
    assert "repeats" in fit(sf, eyes).err


LAYOUTS = {
    "periods": (lambda d: d.drop(columns="start"), "--id id"),
    "periods with no --id": (lambda d: d.drop(columns="start"), ""),
    "the final status on every period": (
        lambda d: d.drop(columns="start").assign(event=d.groupby("id").event.transform("max")),
        "--id id",
    ),
    "spans with no --id": (lambda d: d, "--entry start"),
    "spans that count both ends": (
        lambda d: d.assign(start=d.start + (d.start > 0)),
        "--id id --entry start",
    ),
    "spans with rounding noise": (
        lambda d: d.assign(start=d.start * (1 + 1e-9 * (-1) ** d.start)),
        "--id id --entry start",
    ),
    "visits": (
        lambda d: d.assign(**d.groupby("id")[["time", "event"]].transform("max"))[::-1],
        "--id id --visit-time start",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_results_of_start_stop_rows(sf, layout):
    def results(frame, line):
        accuracy = fit(sf, frame, line).json["out_of_bag"]
        report = sf("evaluate d.sforest d.csv --at 3,9").out
        return accuracy, report, sf("predict d.sforest people.csv --at 6").table.risk_6.mean()

    PEOPLE.to_csv("people.csv", index=False)
    change, line = LAYOUTS[layout]
    found = results(change(periods()), line)
    assert found == results(periods(), "--id id --entry start")
    whole = SurvivalForest(trees=60, id="id").fit(PEOPLE).predict(PEOPLE, at=6).risk_6.mean()
    assert found[2] == pytest.approx(whole, abs=0.02)


def test_uneven_spans_with_no_entry_name_the_option(sf):
    frame = periods().drop(columns="start").assign(time=lambda d: d.time**2 + 3)
    assert "--entry" in fit(sf, frame, "--id id", status=2).err


def test_real_gaps_are_counted_and_leave_no_false_brier_score(sf):
    frame = periods().assign(start=lambda d: d.start + 0.25 * (d.start > 0))
    assert "gaps between spans" in fit(sf, frame, "--id id --entry start").err
    assert sf("evaluate d.sforest d.csv --at 3,9 --json").json["integrated_brier"] > 0.1


def test_incomplete_rows_are_counted_and_can_be_dropped(sf):
    frame = PEOPLE.assign(time=PEOPLE.time.mask(PEOPLE.index < 3), event=PEOPLE.event.drop(9))
    message = fit(sf, frame, status=2).err
    assert "4 rows" in message and "--drop-incomplete" in message
    result = fit(sf, frame, "--drop-incomplete")
    assert result.json["rows"] == 296 and "4 rows" in result.err
    assert sf("evaluate d.sforest d.csv --json").json["rows"] == 296


@pytest.mark.parametrize("line", ["", "--drop-incomplete"])
def test_times_that_are_blank_for_the_censored_are_never_dropped(sf, line):
    failed = PEOPLE.event == 1
    frame = PEOPLE.assign(time=PEOPLE.time.where(failed), seen=PEOPLE.time.mask(failed))
    message = fit(sf, frame, line, status=2).err
    assert "'event' is '0'" in message and "'seen'" in message and "bias" in message


@pytest.mark.parametrize("name", ["CNSR", "is_censored"])
def test_a_censoring_flag_is_refused_until_its_meaning_is_given(sf, name):
    frame = PEOPLE.assign(event=1 - PEOPLE.event).rename(columns={"event": name})
    assert "--event-value 0" in fit(sf, frame, f"--event {name}", status=2).err
    assert fit(sf, frame, f"--event {name} --event-value 0").json["events"] == PEOPLE.event.sum()


def test_unmatched_letters_in_the_event_column_stay_apart(sf):
    frame = PEOPLE.assign(event=np.where(PEOPLE.event, "F", "N"))
    assert fit(sf, frame, "--event-value F").json["events"] == PEOPLE.event.sum()


def test_a_key_is_found_when_only_the_last_row_marks_the_event(sf):
    rows = repeated(PEOPLE).rename(columns={"id": "account"})
    rows = rows.assign(
        account=rows.index * 7919 % 1009, event=rows.event * ~rows.index.duplicated("last")
    )
    assert "--id account" in fit(sf, rows, status=2).err
    summary = fit(sf, rows, "--id account").json
    assert (summary["rows"], summary["events"]) == (300, PEOPLE.event.sum())


def test_repeats_are_refused_if_no_column_names_every_subject(sf, refused):
    rows = repeated(noise(300, 2).assign(key=[f"K-{n}" for n in range(300)]))
    rows = rows.assign(lab=np.random.default_rng(0).normal(size=len(rows)))
    rows.drop(columns="key").to_csv("unnamed.csv", index=False)
    refused("fit unnamed.csv", "repeat one subject", "--id")
    rows.assign(key=["", *rows.key[1:]]).to_csv("blank.csv", index=False)
    refused("fit blank.csv", "--id key")
    refused("fit blank.csv --id key", "'key'", "the ID is missing")


def test_periods_may_be_rounded(sf):
    rows = periods().drop(columns="start")
    summary = fit(sf, rows.assign(time=(rows.time / 12).round(2)), "--id id").json
    exact = fit(sf, rows, "--id id").json["out_of_bag"]["harrell_c"]
    assert summary["out_of_bag"]["harrell_c"] == pytest.approx(exact, abs=0.01)
