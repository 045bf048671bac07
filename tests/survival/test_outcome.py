"""How the outcome's columns and values are understood."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cohort, fit


def test_every_spelling_of_events_gives_one_model(sf):
    frame, models = cohort(100), set()
    for no, yes in (("0", "1"), ("0.0", "1.0"), ("false", "TRUE"), ("no", "Yes")):
        fit(sf, frame.assign(event=np.where(frame.event, yes, no)))
        models.add(Path("d.sforest").read_bytes())
    assert len(models) == 1


def test_other_codings_need_to_be_explained(sf, refused):
    frame = cohort(90).assign(event=[1, 2, 2] * 30)
    assert "'1' (30), '2' (60)" in fit(sf, frame, status=2).err
    assert fit(sf, frame, "--event-value 2").json["events"] == 60
    fit(sf, frame.assign(event=[0, 1, 2] * 30), status=2)
    refused("fit d.csv --event-value 2", "--competing", "--censor-value")
    refused("fit d.csv --event-value 3", "no events with the value '3'")
    assert sf("fit d.csv --event-value 2 --censor-value 0,1 --json").json["competing_events"] == 0
    assert sf("fit d.csv --event-value 2 --competing 1 --json").json["competing_events"] == 30


def test_the_outcome_is_never_guessed(sf):
    frame = cohort(50)
    assert "--event" in fit(sf, frame.rename(columns={"event": "censored"}), status=2).err
    assert "'time', 'Duration'" in fit(sf, frame.assign(Duration=1), status=2).err
    assert (
        fit(sf, frame.assign(censored=1 - frame.event)).json["left_out"][-1]["name"] == "censored"
    )


@pytest.mark.parametrize("method", ["oblique", "discrete"])
def test_time_zero_is_accepted(sf, method):
    frame = cohort(80)
    fit(sf, frame.assign(time=frame.time - 1), f"--method {method}")
    assert sf("predict d.sforest d.csv --at 0").table.risk_0.mean() > 0


def test_start_stop_rows_without_entry_are_refused(sf):
    frame = pd.concat([cohort(50).assign(start=0, time=1, event=0), cohort(50).assign(start=0.5)])
    assert "--entry" in fit(sf, frame, "--id id", status=2).err


def test_blanks_that_belong_to_the_censored_are_never_dropped(sf, refused):
    frame = cohort(300)
    frame.assign(event=frame.event.where(frame.event == 1)).to_csv("events.csv", index=False)
    refused("fit events.csv --drop-incomplete", "If these rows are censored")
    blank = (frame.event == 0) & (frame.index % 2 == 0)
    frame.assign(time=frame.time.mask(blank)).to_csv("times.csv", index=False)
    refused("fit times.csv --drop-incomplete", "would bias")


def test_a_time_so_large_that_it_would_overflow_is_refused(sf):
    assert "too large (" in fit(sf, cohort(50).assign(time=1e300), status=2).err
