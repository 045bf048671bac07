"""Shapley values, reasons, stability, selection and interactions."""

import dataclasses
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ROOT, censored, cohort, noise, options, small

from survforest_cli import InputError, SurvivalForest, load
from survforest_cli.methods.boosting.booster import Booster
from survforest_cli.methods.trees import first_trees


def simulated(rows, columns, effect, seed=0):
    rng, frame = np.random.default_rng(seed + 1), noise(rows, columns, seed)
    failure = rng.exponential(10 * np.exp(-effect(frame)))
    return frame.assign(**censored(rng, failure, rng.uniform(0, 30, rows)))


def exact(model, row, background, at):
    """By enumeration of every set of features."""
    names = list(background)
    sets = list(itertools.product([False, True], repeat=len(names)))
    mixed = pd.DataFrame(np.vstack([np.where(own, row, background) for own in sets]), columns=names)
    worth = dict(
        zip(
            sets, model.predict(mixed, at=at).to_numpy().reshape(len(sets), -1).mean(1), strict=True
        )
    )
    return [
        sum(
            (worth[(*own[:j], True, *own[j + 1 :])] - worth[own])
            / math.comb(len(names) - 1, sum(own))
            for own in sets
            if not own[j]
        )
        / len(names)
        for j in range(len(names))
    ]


def test_contributions_are_near_the_exact_ones_and_know_their_error(sf):
    frame = simulated(1500, 7, lambda d: 0.7 * d.x0 - 0.5 * d.x1 + 0.6 * d.x2 * (d.x3 > 0))
    model, x = SurvivalForest(trees=150).fit(frame), frame.filter(like="x")
    model.save("m.sforest")
    x[:12].to_csv("back.csv", index=False)
    x[20:28].to_csv("new.csv", index=False)
    found = sf("explain m.sforest new.csv --at 5 --background back.csv").table
    truth = np.ravel([exact(model, row, x[:12], 5) for row in x[20:28].to_numpy()])
    error = found.contribution - truth
    assert error.abs().mean() < 0.05 * abs(truth).mean()
    assert np.square(error).mean() / np.square(found.se).mean() == pytest.approx(1.2, abs=0.8)


@pytest.mark.parametrize("competing", [{}, {"event_value": 1, "competing": 2}])
def test_with_many_features_the_error_is_under_a_tenth_and_se_covers_it(competing):
    frame = simulated(900, 20, lambda d: d.x0 + (d.x1 > 0.5) + 0.5 * d.x2 * d.x3)
    if competing:
        frame["event"] *= 1 + (frame.index % 4 == 0)
    model, new = SurvivalForest(trees=60, **competing).fit(frame), frame[20:32]
    assert model.summary()["boosting"]["trees"] > 0
    quick, slow = (model.explain(new, at=5, rounds=rounds) for rounds in (1, 16))
    totals = quick.groupby("row").contribution.sum() + quick.baseline[0]
    assert totals.tolist() == pytest.approx(model.predict(new, at=5).risk_5.tolist(), abs=2e-7)
    alone = model.explain(new[-1:], at=[2, 5]).contribution[20:]
    assert alone.tolist() == pytest.approx(quick.contribution[-20:].tolist(), abs=2e-12)
    error = (quick.contribution - slow.contribution).abs()
    assert error.mean() < 0.1 * slow.contribution.abs().mean()
    assert 0.5 < error.mean() / quick.se.mean() < 1.5 and slow.se.mean() < 0.3 * quick.se.mean()


@pytest.mark.parametrize("method", METHODS)
def test_contributions_add_up_to_the_risk_alone_or_in_a_batch(sf, method):
    frame = cohort(300).assign(event=lambda d: d.event * (1 + (d.index % 4 == 0)))
    frame.to_csv("d.csv", index=False)
    frame[:30].assign(s=range(30)).to_csv("new.csv", index=False)
    frame[2:3].assign(s=2).to_csv("one.csv", index=False)
    sf(f"fit d.csv --id id --event-value 1 --competing 2 {options(small(method))}")
    found, alone = (
        sf(f"explain d.sforest {name}.csv --at 3,8 --given s").table for name in ("new", "one")
    )
    totals = found.groupby(["id", "time"]).agg(
        {"contribution": "sum", "baseline": "max", "risk": "max"}
    )
    risks = sf("predict d.sforest new.csv --at 3,8 --given s --long").table.risk.dropna().tolist()
    assert totals.risk.tolist() == risks
    assert (totals.baseline + totals.contribution).tolist() == pytest.approx(risks, abs=1e-10)
    numbers = ["contribution", "se", "baseline"]
    assert np.array_equal(found[found.id == alone.id[0]][numbers], alone[numbers])
    assert set(alone.query("feature == 'stage'").value) == {frame.stage[2]}


def test_an_unused_column_among_many_gets_nothing():
    frame = simulated(500, 14, lambda d: 2 * d.x0)
    model = SurvivalForest(method="rsf", trees=128, max_depth=1, mtry=7).fit(frame)
    encoding, used = model.model_.encoding, model.model_.fitted.learner.trees.column
    names = {encoding.features[at].name for at in encoding.bins.source[used]}
    found = model.explain(frame[:20], at=5)
    assert 1 < len(names) < 14
    assert set(found.feature[found.contribution != 0]) <= names


def test_an_unused_column_gets_nothing_and_reasons_are_the_largest_shares(sf, tmp_path):
    cohort(600).to_csv("d.csv", index=False)
    sf("fit d.csv --id id --method rsf --trees 5 --max-depth 1 --mtry 7")
    found = sf("explain d.sforest d.csv --at 9 --plot all.png").table
    assert not found.query("feature == 'smoker'").contribution.any()
    reasons = sf("predict d.sforest d.csv --at 9,3 --reasons 2").table
    best = found.loc[found.groupby("id", sort=False).contribution.idxmax()].reset_index()
    raised = reasons.reason_1.notna()
    assert raised[best.contribution > 0.1].all() and not raised[best.contribution < 0.01].any()
    assert raised.any() and (tmp_path / "all.png").stat().st_size
    assert reasons.reason_1_effect[raised].tolist() == best.contribution[raised].round(7).tolist()
    assert reasons.reason_1[raised].tolist() == best.feature[raised].tolist()
    assert found.baseline[0] == pytest.approx(reasons.risk_9.mean(), abs=0.04)


@pytest.mark.parametrize("method", ["oblique", "discrete", "cox"])
def test_the_stable_range_narrows_with_more_rows(sf, refused, method):
    widths = []
    for rows in (150, 2400):
        cohort(rows).to_csv("d.csv", index=False)
        sf(f"fit d.csv --id id --replicates 6 {options(small(method))}")
        found = sf("predict d.sforest d.csv --at 8 --stability").table
        assert (found.risk_8_low <= found.risk_8).all() and (
            found.risk_8 <= found.risk_8_high
        ).all()
        widths.append((found.risk_8_high - found.risk_8_low).mean())
    assert 0.02 < widths[1] < widths[0]
    plain = SurvivalForest(id="id", **small(method)).fit(pd.read_csv("d.csv"))
    assert plain.predict(cohort(9), at=8).equals(load("d.sforest").predict(cohort(9), at=8))
    plain.save("d.sforest")
    refused("predict d.sforest d.csv --stability", "--replicates")


def test_the_stable_range_holds_other_samples_risks_with_a_large_category():
    def sample(seed):
        region = np.random.default_rng(seed).integers(60, size=1500)
        effect = np.random.default_rng(0).normal(0, 0.5, 60)[region]
        frame = simulated(1500, 3, lambda d: 0.5 * d.x0 + effect, seed)
        return frame.assign(region=[f"r{number}" for number in region])

    cox, new = {"method": "cox", "penalty": 0.001}, sample(1)[:300]
    others = np.hstack(
        [SurvivalForest(**cox).fit(sample(seed)).predict(new, at=5) for seed in range(10, 90, 10)]
    )
    model = SurvivalForest(replicates=30, **cox).fit(sample(100))
    _, low, high = np.hsplit(model.predict(new, at=5, stability=True).to_numpy(), 3)
    assert 0.91 < ((low <= others) & (others <= high)).mean() < 0.995


def test_replicates_select_for_themselves_and_survive_recalibration(sf, refused):
    frame = simulated(500, 6, lambda d: d.x0)
    frame.to_csv("d.csv", index=False)
    simulated(300, 6, lambda d: d.x0 - 1, seed=5).to_csv("new.csv", index=False)
    sf("fit d.csv --method cox --penalty 0 --select 2 --replicates 5")
    sf("recalibrate d.sforest new.csv -o new.sforest")
    model = load("new.sforest").model_
    assert len(model.replicates) == 6 and len(model.replicated_features) > 2
    before, after = (
        sf(f"predict {name}.sforest new.csv --at 5,{model.grid.follow_up} --stability --long").table
        for name in ("d", "new")
    )
    assert ((after.risk_low < after.risk) & (after.risk < after.risk_high)).mean() > 0.95
    assert after.risk_high.mean() < before.risk_high.mean() - 0.1
    frame[[own.name for own in model.encoding.features]].to_csv("few.csv", index=False)
    sf("predict d.sforest few.csv")
    refused("predict d.sforest few.csv --stability", "x")


def test_selection_keeps_a_u_shaped_effect_among_many_columns():
    frame = simulated(1200, 80, lambda d: 0.7 * (d.x3 - d.x11) + 0.2 * d.x50**2, seed=1)
    model = SurvivalForest(select=3, trees=60).fit(frame)
    assert [own["name"] for own in model.summary()["features"]] == ["x3", "x11", "x50"]


def test_selection_finds_the_true_features_and_needs_only_those():
    frame = simulated(800, 24, lambda d: 0.7 * (d.x3 - d.x11 + d.x20))
    model = SurvivalForest(select="auto", trees=40).fit(frame)
    summary = model.summary()
    assert [feature["name"] for feature in summary["features"]] == ["x3", "x11", "x20"]
    assert summary["harrell_c_by_features"]["3"] == summary["out_of_bag"]["harrell_c"] > 0.68
    assert model.predict(frame[["x3", "x11", "x20"]], at=5).notna().all().all()


def test_selection_on_noise_is_not_flattered(sf, refused):
    noise(200, 60).to_csv("d.csv", index=False)
    assert sf("fit d.csv --select 3 --trees 40 --json").json["out_of_bag"]["harrell_c"] < 0.56
    assert sf("evaluate d.sforest d.csv --folds 3 --json").json["harrell_c"] < 0.56
    refused("evaluate d.sforest d.csv", "selected on these rows", "--folds")


def test_a_planted_interaction_ranks_above_strong_additive_features():
    frame = simulated(2500, 8, lambda d: d.x0 - d.x1 + 0.6 * d.x4 * d.x5)
    pairs = SurvivalForest(trees=100).fit(frame).importance(frame, kind="interaction")
    assert list(pairs) == ["feature", "with", "importance"]
    assert {pairs.feature[0], pairs["with"][0]} == {"x4", "x5"}


def test_a_cox_model_has_no_interactions():
    frame = simulated(1000, 3, lambda d: 2 * d.x0 - d.x1)
    model = SurvivalForest(method="cox").fit(frame)
    assert model.importance(frame, kind="interaction").importance.max() < 0.005


def test_a_background_takes_the_visits_and_the_time_so_far_is_the_rows_own(sf):
    customers, usage = (ROOT / "examples" / f"{name}.csv" for name in ("subscribers", "usage"))
    roles = "--id customer --start joined --end left --visit-time seen --method cox -o m.sforest"
    sf(f"fit {customers} --visits {usage} --as-of 2026-06-30 {roles}")
    rows = pd.read_csv(customers).query("left.isna()").sort_values("joined")[:5]
    rows.to_csv("old.csv", index=False)
    line = f"m.sforest old.csv --visits {usage} --as-of 2026-12-31 --at 30 --extrapolate"
    found = sf(f"explain {line} --background old.csv").table
    assert found.baseline[0] == pytest.approx(sf(f"predict {line}").table.risk_30.mean())
    assert found.query("feature == '(time so far)'").value.astype(float).min() > 1000


def test_the_baseline_is_typical_when_many_flags_are_rare():
    rng = np.random.default_rng(0)
    flags = pd.DataFrame(rng.random((3000, 14)) < 0.035).add_prefix("flag")
    failure = rng.exponential(30 * np.exp(-1.5 * flags.sum(axis=1)))
    frame = flags.assign(**censored(rng, failure, rng.uniform(0, 30, 3000)))
    model = SurvivalForest(method="cox").fit(frame)
    typical = model.predict(frame, at=5).risk_5.mean()
    for rounds in (1, 2, 3):
        baseline = model.explain(frame[:1], at=5, rounds=rounds).baseline[0]
        assert baseline == pytest.approx(typical, abs=0.03)


def test_the_absence_of_a_rare_level_earns_its_credit():
    frame = noise(4000, 14).assign(flag=np.arange(4000) % 100 == 0)
    frame = frame.assign(**simulated(4000, 14, lambda d: 0.5 * d.x0 + 2 * frame.flag))
    model, new = SurvivalForest(method="cox").fit(frame), frame[1:21]
    found = model.explain(new, at=2).query("feature == 'flag'")
    effect = (model.predict(new.assign(flag=True), at=2) - model.predict(new, at=2)).mean().item()
    assert found.contribution.mean() == pytest.approx(-0.01 * effect, rel=0.25)


@pytest.mark.parametrize("method", ["oblique", "cox"])
def test_reasons_are_seldom_noise_and_give_their_values(method):
    frame = simulated(1500, 25, lambda d: 0.6 * d.x0 - 0.5 * d.x1 + 0.4 * (d.x2 + d.x3 + d.x4))
    settings = {"penalty": 0} if method == "cox" else {"trees": 60}
    model, new = SurvivalForest(method=method, **settings).fit(frame), noise(60, 25, seed=9)
    found = model.predict(new, at=5, reasons=3)
    named = found[["reason_1", "reason_2", "reason_3"]]
    assert (named.notna() & ~named.isin([f"x{n}" for n in range(5)])).any(axis=1).mean() < 0.06
    risky = found[found.risk_5 > found.risk_5.median()]
    own = [new.loc[row, name] for row, name in risky.reason_1.items()]
    assert risky.reason_1_value.astype(float).tolist() == pytest.approx(own)
    finer = model.predict(new.loc[risky.index[:3]], at=5, reasons=1, rounds=2).reason_1_effect
    assert 0 < (finer - risky.reason_1_effect[:3]).abs().max() < 0.02
    with pytest.raises(InputError, match="applies to reasons"):
        model.predict(new, rounds=2)


def test_a_reason_is_a_renewal_that_is_due_or_logins_that_have_fallen():
    rng, days, rows = np.random.default_rng(0), np.arange(1, 251), 700
    bored = days > rng.exponential(300, (rows, 1))
    leaves = rng.random(bored.shape) < np.where(bored, 0.012, 0.001) + 0.35 * (days % 100 == 0)
    last = rng.integers(150, 251, rows)
    time = np.minimum(np.where(leaves.any(1), leaves.argmax(1) + 1, 999), last)
    accounts = pd.DataFrame({"id": range(rows), "time": time, "event": time < last})
    who, when = np.nonzero((rng.random(bored.shape) < 0.4 - 0.38 * bored) & (days < time[:, None]))
    visits = pd.DataFrame({"id": who, "day": when + 1, "kind": "login"})
    roles = {"id": "id", "visit_time": "day", "visit_kind": "kind"}
    model = SurvivalForest(method="boosted", replicates=4, **roles).fit(accounts, visits=visits)
    new = pd.DataFrame({"id": [0, 1], "now": [95, 150]})
    logins = pd.DataFrame({"id": [0] * 47 + [1] * 60, "day": np.r_[1:95:2, 2:121:2]})
    asked = {"given": "now", "at": 10, "reasons": 1, "stability": True}
    found = model.predict(new, visits=logins.assign(kind="login"), **asked)
    assert found.reason_1.tolist() == ["renewal due", "login"]
    assert found.reason_1_value.tolist() == ["in 5", "last 30 ago, less often than before"]
    assert found.risk_10_low[0] < 0.33 < found.risk_10_high[0] < 0.7


def test_a_splines_curved_terms_move_with_their_feature():
    frame = simulated(1000, 3, lambda d: 0.4 * d.x0**2 - 0.7 * abs(d.x1))
    model, x = SurvivalForest(method="cox", knots=4).fit(frame), frame.filter(like="x")
    found = model.explain(x[20:24], at=5, background=x[:12]).contribution
    truth = np.ravel([exact(model, row, x[:12], 5) for row in x[20:24].to_numpy()])
    assert (found - truth).abs().mean() < 0.05 * abs(truth).mean()
    held = model.partial_dependence(x, feature="x0", values=[1.5], at=5)["mean"][0]
    assert held == pytest.approx(model.predict(x.assign(x0=1.5), at=5).risk_5.mean(), abs=2e-7)
    assert model.importance(frame, kind="interaction").importance.max() < 0.005


def test_an_empty_background_or_a_kept_reason_is_refused(data, refused):
    with pytest.raises(InputError, match="no rows"):
        load("m.sforest").explain(data[:1], background=data[:0])
    data.assign(reason_1="age").to_csv("scored.csv", index=False)
    refused("predict m.sforest scored.csv --reasons 1 --keep reason_1", "two columns")


def test_a_booster_with_no_trees_explains_nothing():
    frame = noise(60, 14)
    model = SurvivalForest(method="boosted").fit(frame)
    fitted = model.model_.fitted
    (adjustment,) = fitted.adjustments
    trees, fold_start, seed = adjustment.booster
    bare = dataclasses.replace(
        adjustment, booster=Booster(first_trees(trees, 0), 0 * fold_start, seed)
    )
    fitted = dataclasses.replace(fitted, adjustments=(bare,))
    model.model_ = dataclasses.replace(model.model_, fitted=fitted)
    found = model.explain(frame[:2], at=[0, 5])
    assert len(found) == 2 * 2 * 14 and found.contribution.abs().max() < 1e-9
