"""An event column with value labels, and a table with none at all."""

import pyreadstat
import pytest
from helpers import cohort, fit

FRAME = cohort(100).drop(columns="id")
EVENTS = int(FRAME.event.sum())


def labelled(censored, event, labels):
    frame = FRAME.assign(event=FRAME.event.map({0: censored, 1: event}))
    pyreadstat.write_dta(frame, "d.dta", variable_value_labels={"event": labels})


@pytest.mark.parametrize(
    ("censored", "event", "labels", "line"),
    [
        (0, 1, {0: "alive", 1: "dead"}, ""),
        (0, 1, {1: "dead"}, ""),
        (1, 2, {1: "No", 2: "Yes", 9: "not known"}, ""),
        (2, 1, {1: "Yes", 2: "No"}, "--event-value 1"),
        (1, 2, {1: "No", 2: "Yes"}, "--event-value 2"),
        (1, 2, {1: "alive", 2: "dead"}, "--event-value 2"),
        (1, 2, {1: "alive", 2: "dead"}, "--event-value dead"),
    ],
)
def test_an_event_goes_by_its_code_or_its_label(sf, censored, event, labels, line):
    labelled(censored, event, labels)
    summary = sf(f"fit d.dta --trees 9 --no-tune --json {line}").json
    assert summary["events"] == EVENTS
    again = sf("evaluate d.sforest d.dta --json").json["harrell_c"]
    assert again == pytest.approx(summary["out_of_bag"]["harrell_c"], abs=1e-4)


def test_models_pass_between_labels_and_codes(sf):
    labelled(0, 1, {0: "alive", 1: "dead"})
    fit(sf, FRAME, "--no-tune -o codes.sforest")
    sf("fit d.dta --trees 30 --no-tune")
    assert sf("evaluate d.sforest d.csv").out == sf("evaluate codes.sforest d.dta").out


def test_a_1_that_is_labelled_alive_is_not_taken_for_the_event(refused):
    labelled(1, 0, {0: "dead", 1: "alive"})
    refused("fit d.dta", "'alive'", "--event-value")


def test_with_no_event_column_every_row_can_be_an_event(sf, refused):
    expected = fit(sf, FRAME.assign(event=1), "--no-tune").json["out_of_bag"]
    summary = fit(sf, FRAME.drop(columns="event"), "--no-tune --no-censoring").json
    assert (summary["events"], summary["out_of_bag"]) == (len(FRAME), expected)
    refused("fit d.csv", "named event or status", "--no-censoring")
    refused("fit d.csv --no-censoring --event smoker", "--event has no use")


def test_a_model_with_no_censoring_is_judged_on_either_kind_of_table(sf):
    fit(sf, FRAME.drop(columns="event"), "--no-tune --no-censoring")
    assert sf("evaluate d.sforest d.csv --json").json["events"] == len(FRAME)
    (new := cohort(100, seed=1)).to_csv("new.csv", index=False)
    assert sf("evaluate d.sforest new.csv --event event --json").json["events"] == new.event.sum()


def test_a_table_of_visits_keeps_its_labels(sf):
    (frame := cohort(100)).drop(columns="stage").to_csv("d.csv", index=False)
    visits = frame[["id"]].assign(seen=0, stage=frame.stage.str.len())
    labels = {"stage": {1: "I", 2: "II", 3: "III"}}
    pyreadstat.write_dta(visits, "v.dta", variable_value_labels=labels)
    line = "fit d.csv --id id --visits v.dta --visit-time seen --trees 9 --no-tune --json"
    assert {f["name"]: f["type"] for f in sf(line).json["features"]}["stage"] == "category"
