"""Periods, intervals and the discrete forest's own outputs."""

import numpy as np
import pandas as pd
import pytest
from helpers import ONE_CURVE, cohort

from survforest_cli import InputError, SurvivalForest

BY_PERIOD = ONE_CURVE | {"method": "discrete", "max_depth": 9, "min_split": 2, "mtry": 2}


def life_table(time, event, intervals, **asked):
    """Each row twice, with a feature that tells nothing: only the periods can be split."""
    frame = pd.DataFrame({"time": time * 2, "event": event * 2, "x": np.repeat([0, 1], len(time))})
    model = SurvivalForest(intervals=intervals, **BY_PERIOD).fit(frame)
    return model.predict(frame[:1], **asked).iloc[0].tolist()


def test_an_event_on_an_edge_belongs_to_the_interval_it_ends():
    risks = life_table([12, 20, 30, 30], [1, 1, 0, 0], "12,24", at=[12, 24])
    assert risks == [0.25, 0.5]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"at": [6, 18]}, [0.125, 0.5]),
        ({"type": "hazard", "at": [6, 12]}, [0.25, 0.25]),
        ({"type": "median"}, [18]),
        ({"type": "rmst", "at": 18}, [14.25]),
    ],
)
def test_between_edges_events_are_spread_evenly(asked, expected):
    assert life_table([12, 20, 20, 30], [1, 1, 1, 0], "12,24", **asked) == expected


def test_an_interval_ends_where_follow_up_does():
    assert life_table([5, 11, 12, 12], [1, 1, 0, 0], "10,20", at=12) == [0.5]


def test_cutting_follow_up_into_rows_changes_nothing():
    whole = cohort(300).assign(start=0)
    rows = whole.loc[whole.index.repeat(whole.time)]
    start = rows.groupby("id").cumcount()
    rows = rows.assign(start=start, time=start + 1, event=rows.event * (start + 1 == rows.time))
    params = ONE_CURVE | {"method": "discrete", "intervals": "8,16", "id": "id", "entry": "start"}
    one, many = (SurvivalForest(**params).fit(d).predict(whole, at=[8, 16]) for d in (whole, rows))
    assert one.equals(many)


@pytest.mark.parametrize(("censored_at", "hazard"), [(0.01, 0.2), (4.9, 0.2), (5, 0.1), (9.9, 0.1)])
def test_censoring_counts_for_an_interval_from_its_middle(censored_at, hazard):
    time, event = [censored_at] * 5 + [6] + [15] * 4, [0] * 5 + [1] + [0] * 4
    assert life_table(time, event, "10,", type="hazard", at=10) == [hazard]


def test_the_open_last_interval_only_counts_as_surviving():
    assert life_table([5, 50, 60, 70], [1, 1, 1, 1], "0,10", at=10) == [0.25]
    with pytest.raises(InputError, match="from 0 to 10"):
        life_table([5, 50, 60, 70], [1, 1, 1, 1], "0,10", at=50)


@pytest.mark.parametrize(
    ("intervals", "edges"),
    [("2", [2.5, 9.5]), ("width=5", [5, 10]), ("1.5,3,50,60", [1.5, 3, 9.5]), ([2, 4], [2, 4])],
)
def test_the_forms_of_intervals(intervals, edges):
    frame = pd.DataFrame({"time": [0.5, 2.5, 3.5, 9.5], "event": 1, "x": [1, 2, 3, 4]})
    model = SurvivalForest(method="discrete", trees=2, intervals=intervals).fit(frame)
    assert model.summary()["periods"] == edges


@pytest.mark.parametrize(
    "intervals", ["0", "width=0", "width=-1", "3,2", "monthly", "width=1e-9", "9999"]
)
def test_bad_intervals_are_refused(intervals):
    with pytest.raises(InputError, match="intervals"):
        SurvivalForest(method="discrete", intervals=intervals).fit(cohort(30))


@pytest.mark.parametrize("factor", [0.37, 500])
def test_times_that_are_not_periods_name_the_option(factor):
    with pytest.raises(InputError, match="with intervals"):
        SurvivalForest(method="discrete").fit(cohort(30).assign(time=lambda d: d.time * factor))


def test_survival_and_score_follow_from_the_hazards():
    model, new = SurvivalForest(method="discrete", trees=30).fit(cohort(500)), cohort(20, seed=1)
    hazard = model.predict(new, type="hazard").to_numpy()
    periods = np.arange(1, hazard.shape[1] + 1)
    survival = model.predict(new, type="survival", at=periods).to_numpy()
    assert survival == pytest.approx(np.cumprod(1 - hazard, axis=1), abs=1e-5)
    assert model.predict(new).to_numpy() == pytest.approx(
        hazard @ (periods[-1] - periods), abs=1e-4
    )
    metrics = model.evaluate(cohort(500, seed=2)).set_index("metric").value
    assert metrics["discrete_c"] > 0.68


def test_the_node_size_is_tuned_unless_given():
    tuned, given = (
        SurvivalForest(method="discrete", min_split=size).fit(cohort(2000)) for size in (None, 10)
    )
    assert tuned.summary()["settings"]["min_split"] >= 100 and given.summary()["tuned"] is None
    brier = [model.summary()["out_of_bag"]["horizons"][1]["brier"] for model in (tuned, given)]
    assert brier[0] < brier[1]


@pytest.mark.parametrize("method", ["oblique", "discrete"])
def test_recalibration_is_unbiased_when_periods_are_coarse(method):
    frame = cohort(3000).assign(time=lambda d: np.minimum(-(-d.time // 6), 4))
    frame["event"] |= frame.time == 4  # the last period ends everyone
    report = SurvivalForest(method=method, trees=150).fit(frame).evaluate(frame, at=[1, 2])
    assert report.value[report.metric == "observed_expected"].tolist() == pytest.approx(
        [1, 1], abs=0.05
    )
