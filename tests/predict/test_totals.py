"""`predict --totals`: its sums, and whether its ranges hold what happens."""

import dataclasses
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ROOT, censored, cohort, small

from survforest_cli import SurvivalForest, load
from survforest_cli.predict import batches

BOOK = cohort(300, seed=1).assign(
    so_far=np.arange(300) % 28, fee=np.linspace(0, 90, 300), site=["b10", "b9", None] * 100
)


@pytest.mark.parametrize("method", METHODS)
def test_totals_add_up_the_rows(method):
    train, extrapolate = cohort(300).drop(columns="id"), METHODS.index(method) % 2 == 0
    train["event"] *= 1 + train.index % 3 // 2
    model = SurvivalForest(event_value="1", competing="2", **small(method)).fit(train)
    asked = {"at": [3, 8], "given": "so_far", "extrapolate": extrapolate}
    risks = model.predict(BOOK, cause="all", **asked)
    totals = model.predict(BOOK, totals=True, cause="2,1", by="site", value="fee", **asked)
    assert totals.site.unique().tolist() == ["b9", "b10", ""] and len(totals) == 3 * 2 * 2
    assert (totals.rows < 100).any() != extrapolate
    for line in totals.itertuples():
        own = risks[BOOK.site.fillna("") == line.site].filter(regex=f"_{line.time:g}$").dropna()
        risk = own[f"risk_{line.cause}_{line.time:g}"]
        assert (line.rows, line.events) == (len(own), pytest.approx(risk.sum()))
        assert line.remaining == pytest.approx(len(own) - own.sum().sum(), abs=1e-4)
        assert line.value_lost == pytest.approx((risk * BOOK.fee).sum())
        assert 0 <= line.events_low < line.events < line.events_high <= line.rows
        assert line.value_lost_low <= line.value_lost <= line.value_lost_high


def test_neither_batches_nor_order_nor_the_interface_matter(sf, data, monkeypatch):
    BOOK.to_csv("book.csv", index=False)
    line = "predict m.sforest book.csv --at 3,8 --totals"
    assert list(sf(line).table) == [
        "time",
        "rows",
        "events",
        "events_low",
        "events_high",
        "remaining",
    ]
    whole = sf(f"{line} --by stage --value fee --plot totals.png").table
    request = batches.TableScorer._request
    monkeypatch.setattr(
        batches.TableScorer, "_request", lambda self: dataclasses.replace(request(self), rows=7)
    )
    pieces = load("m.sforest").predict(BOOK[::-1], at=[3, 8], totals=True, by="stage", value="fee")
    pd.testing.assert_frame_equal(pieces, whole, check_dtype=False, rtol=1e-9)


def test_bad_requests_are_refused(sf, data, refused):
    BOOK.assign(rows=1, gap=BOOK.noise.abs()).to_csv("book.csv", index=False)
    line = "predict m.sforest book.csv"
    refused(f"{line} --by stage", "--totals")
    refused(f"{line} --totals --type median", "--type")
    refused(f"{line} --totals --value gap", "'gap'", "missing")
    refused(f"{line} --totals --by rows", "two columns")
    refused(f"{line} --totals --by id --at {','.join(str(t / 10) for t in range(99))}", "limit")
    BOOK[:0].to_csv("book.csv", index=False)
    assert sf(f"{line} --totals --at 3").table.values.tolist() == [[3, 0, 0, 0, 0, 0]]
    assert sf(f"{line} --totals --by stage").table.empty
    refused(f"{line} --totals --strict", "no rows")


def test_a_huge_book_is_as_uncertain_as_the_events_behind_each_group():
    rng, group = np.random.default_rng(0), np.repeat(["common", "rare"], [3600, 400])
    train = pd.DataFrame(censored(rng, rng.exponential(50, 4000), 10)).assign(group=group)
    model = SurvivalForest(method="cox", penalty=0).fit(train)
    book = pd.DataFrame({"group": ["common", "rare"] * 50_000})
    totals = model.predict(book, at=10, totals=True, by="group")
    error = (totals.events_high - totals.events_low) / (2 * 1.96)
    risk = totals.events / totals.rows
    binomial = totals.rows * np.sqrt(risk * (1 - risk) * (1 / totals.rows + [1 / 3600, 1 / 400]))
    assert error.tolist() == pytest.approx(binomial.tolist(), rel=0.1)


def test_an_old_model_gives_totals_with_a_warning(sf):
    saved = ROOT / "tests/model/saved/v2"
    run = sf("predict --totals --at 3", saved / "rsf.sforest", saved / "training.csv")
    (line,) = run.table.itertuples()
    assert line.events_low < line.events < line.events_high and "Fit it again" in run.err


def test_the_ranges_hold_what_happens_under_a_season():
    simulation = runpy.run_path(str(ROOT / "benchmarks/totals.py"))
    held = simulation["coverage"](["season"], "cox", studies=6, rows=3000)
    assert held[["events", "value"]].mean().between(0.9, 0.99).all()
    assert held[held.by != "region"].groupby("book").events.mean().min() > 0.85
