"""A model reads new data as it read its own, and infers nothing from a batch."""

import numpy as np
import pandas as pd
import pytest
from helpers import FRAME, censored, small

from survforest_cli import InputError, SurvivalForest, load
from survforest_cli.predict import batches

DATES = "--id id --start joined --end left --as-of 2026-06-30 --method cox"
CAUSES = {"event": "exit", "event_value": "paid,sold", "competing": "Default,matured"}


def customers(rows=400):
    """Those who have not left have no reason. Everyone joined early in a month."""
    rng = np.random.default_rng(0)
    parts = {"year": 2025, "month": rng.integers(1, 13, rows), "day": rng.integers(1, 13, rows)}
    joined = pd.to_datetime(parts)
    left = joined + pd.to_timedelta(rng.geometric(1 / 400, rows), "D")
    left = left.where(left <= "2026-06-30")
    reason = pd.Series(rng.choice(["cancelled", "moved"], rows)).where(left.notna())
    columns = {"joined": joined, "left": left, "reason": reason, "x": rng.normal(size=rows)}
    return pd.DataFrame({"id": range(rows), **columns})


def test_any_batch_is_scored_by_the_models_event_values(sf, refused):
    frame = customers()
    frame.to_csv("d.csv", index=False)
    sf(f"fit d.csv {DATES} --event reason --event-value cancelled --competing moved")
    line = "predict d.sforest d.csv --as-of 2026-06-30 --at 30 --extrapolate"
    whole = sf(line).table
    assert whole.risk_30.notna().equals(frame.left.isna())
    for rows in (frame.left.isna(), frame.reason != "moved", frame.reason == "moved"):
        frame[rows].to_csv("d.csv", index=False)
        assert sf(line).table.equals(whole[rows].reset_index(drop=True))
    frame.replace({"reason": {"moved": "died"}}).to_csv("d.csv", index=False)
    refused(line, "'died' is not one of")


def test_a_file_has_one_order_of_dates_whatever_the_batch(sf, refused, monkeypatch):
    frame = customers().drop(columns="reason").sort_values("left", na_position="first")
    frame.to_csv("d.csv", index=False)
    sf(f"fit d.csv {DATES}")
    line = "predict d.sforest --as-of 2026-06-30 --at 30 --extrapolate"
    expected = sf(f"{line} d.csv").out
    monkeypatch.setattr(batches, "BLOCK_CELLS", 1)
    monkeypatch.setattr(batches, "FEWEST_ROWS", 16)  # so that the first batches have no end
    spelled = {name: frame[name].dt.strftime("%d/%m/%Y") for name in ("joined", "left")}
    frame.assign(**spelled).to_parquet("new.parquet", row_group_size=16)
    frame.assign(**spelled).to_csv("new.csv", index=False)
    assert sf(f"{line} new.csv").out == sf(f"{line} new.parquet").out == expected
    frame.assign(**spelled)[frame.left.isna()].to_csv("new.csv", index=False)
    refused(f"{line} new.csv", "two readings", "--date-format")


def test_a_loaded_model_is_fitted_again_with_the_same_choices(tmp_path):
    frame = FRAME.assign(site=FRAME.index % 3)
    for choice in ({"exclude": ["age"], "categorical": ["site"]}, {"features": ["stage", "site"]}):
        model = SurvivalForest(method="cox", id="id", **choice).fit(frame)
        model.save(tmp_path / "m.sforest")
        assert load(tmp_path / "m.sforest").fit(frame).summary() == model.summary()


def loans():
    exits = np.random.default_rng(0).choice(["paid", "sold", "default", "matured"], len(FRAME))
    return FRAME.assign(exit=np.where(FRAME.event, exits, "active")).drop(columns="event")


def test_each_competing_value_is_a_cause():
    schema = SurvivalForest(method="cox", **CAUSES).fit(loans()).model_.schema
    assert schema.causes == ("paid+sold", "Default", "matured")
    names = "paid+sold", "sold", "default", "matured"
    assert [*map(schema.cause_number, names)] == [1, 1, 2, 3]
    for name, words in (("active", "means censoring"), ("lost", "'Default', 'matured'")):
        with pytest.raises(InputError, match=words):
            schema.cause_number(name)
    with pytest.raises(InputError, match="limit of 100"):
        SurvivalForest(**CAUSES | {"competing": range(100)}).fit(loans())


def test_values_that_are_named_anew_keep_the_models_causes():
    model = SurvivalForest(trees=20, **CAUSES).fit(loans())
    expected = model.evaluate(loans(), at=5)
    assert "out-of-bag" in str(expected)
    renamed = loans().replace({"exit": {"default": "d", "matured": "m"}})
    assert str(model.evaluate(loans(), at=5, competing="matured,default")) == str(expected)
    assert str(model.evaluate(renamed, at=5, competing="d,m")) == str(expected)
    with pytest.raises(InputError, match="one value for each"):
        model.evaluate(renamed, competing="d,m,n")


@pytest.mark.parametrize("method", ["oblique", "cox"])
@pytest.mark.parametrize("bands", [["low", "high", "mid"], ["low", "high", ""]])
def test_an_unseen_level_is_scored_as_missing_and_not_as_the_commonest(method, bands):
    rng = np.random.default_rng(0)
    band = rng.choice([*bands, "low"], 1500)
    rate = np.select([band == "low", band == "high"], [0.02, 0.12], 0.05)
    outcome = censored(rng, rng.exponential(1 / rate), 20)
    frame = pd.DataFrame({"size": band, "x": rng.normal(size=band.size), **outcome})
    new = pd.DataFrame({"size": ["low", "60", "", "high"], "x": 0.0})
    model = SurvivalForest(**small(method)).fit(frame)
    low, unseen, missing, high = model.predict(new, at=5).risk_5
    assert low + 0.03 < unseen == missing < high - 0.03


def test_a_column_of_x_that_is_named_like_one_of_y_must_be_the_same():
    X, y = FRAME[["age", "time"]], FRAME[["time", "event"]]
    assert len(SurvivalForest(method="cox").fit(X.astype(float), y).summary()["features"]) == 1
    for name in ("time", "event"):
        with pytest.raises(InputError, match=f"both have a column '{name}'"):
            SurvivalForest(method="cox").fit(X.assign(**{name: FRAME.noise}), y)
