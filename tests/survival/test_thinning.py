"""A budget of rows is spent on the rare outcomes, and biases no risk. All data is simulated."""

import numpy as np
import pandas as pd
import pytest

from survforest_cli import SurvivalForest, load
from survforest_cli.survival import thinning


def rare_events(rows, seed=0):
    """About 2% have the event, and 40% a competing one. With the true risk at time 10."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 3)).round(3)).add_prefix("x")
    rates = np.array([0.001 * np.exp(table.x0), 0.03 * np.exp(0.5 * table.x1)])
    times = np.array([rng.uniform(0, 40, rows), *rng.exponential(1 / rates)])
    table = table.assign(time=times.min(0).round(3) + 0.001, event=times.argmin(0))
    return table, rates[0] / rates.sum(0) * -np.expm1(-10 * rates.sum(0))


def assert_calibrated(model):
    new, truth = rare_events(4000, 1)
    risk = model.predict(new, at=[10]).risk_10
    for group in (new.x0 > 0.5, new.x0 <= 0.5):
        assert risk[group].mean() == pytest.approx(truth[group].mean(), rel=0.2)


@pytest.mark.parametrize(
    ("counts", "kept"),
    [
        ([9000, 100, 900], [450, 100, 450]),
        ([7000, 3000], [700, 300]),
        ([9000, 1000], [500, 500]),
        ([5000, 0, 5000], [500, 0, 500]),
        ([600, 20], [600, 20]),
    ],
)
def test_rare_groups_are_kept_first(counts, kept):
    group = np.repeat(np.arange(len(counts)), counts)
    rows, share = thinning.choose_rows(group, np.array(counts) < 0.2 * group.size, 1000)
    assert np.bincount(group[rows]).tolist() == kept
    assert np.bincount(group[rows], 1 / share[group[rows]]) == pytest.approx(counts)


@pytest.mark.parametrize("options", [{"trees": 90}, {"method": "discrete", "intervals": "width=5"}])
def test_a_thinned_fit_is_calibrated(options, monkeypatch):
    monkeypatch.setattr(thinning, "ENOUGH_ROWS", 4000)
    model = SurvivalForest(event_value="1", competing="2", **{"trees": 30} | options)
    assert_calibrated(model.fit(rare_events(30_000)[0]))


def test_a_very_long_file_is_read_in_part(sf, refused, monkeypatch):
    monkeypatch.setattr(thinning, "LONGEST_FILE", 20_000)
    monkeypatch.setattr(thinning, "ROWS_READ", 2000)
    data = rare_events(30_000)[0].rename_axis("loan").reset_index()
    data.to_parquet("all.parquet")
    fit = "fit all.parquet --method boosted --event-value 1 --competing 2 --id loan --json"
    summary = sf(fit).json
    assert (summary["rows"], summary["events"]) == (2000, (data.event == 1).sum())
    assert "30,000 rows" in summary["remarks"][0]
    assert_calibrated(load("all.sforest"))

    assert "out-of-bag" in sf("evaluate all.sforest all.parquet --json").out
    data[:19_000].to_parquet("part.parquet")
    refused("evaluate all.sforest part.parquet", "used to train")
    data.assign(loan=data.loan // 2).to_parquet("all.parquet")
    assert sf(fit).json["rows"] == 30_000
