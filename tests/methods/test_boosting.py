"""What must hold for a corrected forest, and for the booster alone."""

import numpy as np
import pandas as pd
import pytest
import rugged_cases
from helpers import noise

from survforest_cli import SurvivalForest, load


def steps_and_bends(design, rows, seed=0):
    """With the true risk at time 10. Whole-number times, and in `competing` a second cause."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 12)).round(3)).add_prefix("x")
    rate = 0.03 * np.exp(1.5 * (table.x0 > 0.5) - (abs(table.x1) < 0.5)).to_numpy()
    rival = 0.03 * np.exp(1.5 * (table.x2 > 0.5)).to_numpy() * (design == "competing")
    time, end = np.ceil(rng.exponential(1 / (rate + rival))), rng.integers(1, 40, rows)
    cause = 1 + (rng.random(rows) * (rate + rival) > rate)
    table = table.assign(time=np.minimum(time, end), event=cause * (time <= end))
    table["truth"] = rate / (rate + rival) * -np.expm1(-10 * (rate + rival))
    if design == "late":
        table["start"] = rng.integers(0, 12, rows) * (rng.random(rows) < 0.7)
        return table[table.start < table.time]
    if design == "weighted":
        table["w"] = np.where(table.event, 1, 3)
        return table[rng.random(rows) < 1 / table.w]
    return table


ROLES = {
    "plain": {},
    "competing": {"competing": "2", "event_value": "1"},
    "late": {"entry": "start"},
}
ROLES["weighted"] = {"weights": "w"}


@pytest.mark.parametrize("method", ["oblique", "discrete", "boosted"])
@pytest.mark.parametrize("design", ROLES)
def test_corrected_curves(design, method, tmp_path):
    options = {"method": method} | ROLES[design] | ({} if method == "boosted" else {"trees": 100})
    data, new = (
        steps_and_bends(design, 6000, 2).drop(columns="truth"),
        steps_and_bends(design, 1000, 1),
    )
    model, at = SurvivalForest(jobs=1, **options).fit(data), [*map(str, range(1, 30))]
    assert model.summary()["boosting"]["trees"] > 0
    risk = model.predict(new, at=at).filter(like="risk_")
    free = model.predict(new, at=at, type="survival").filter(like="survival_").to_numpy()
    assert abs((risk.risk_10 - new.truth).mean()) < 0.02
    assert abs(risk.risk_10 - new.truth).mean() < 0.04
    assert (np.diff(risk) >= 0).all() and (np.diff(1 - free - risk) > -1e-6).all()
    assert model.predict(new[7:8], at=["10"]).risk_10.iloc[0] == risk.risk_10.iloc[7]
    assert set(model.importance(data).feature[: 2 + (design == "competing")]) >= {"x0", "x1"}
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").predict(new, at=at).filter(like="risk_").equals(risk)
    again = SurvivalForest(jobs=2, **options).fit(data)
    assert again.predict(new, at=at).filter(like="risk_").equals(risk)


def with_and_without(data, **options):
    data = data.drop(columns="truth", errors="ignore")
    return [SurvivalForest(tune=tune, **options).fit(data) for tune in (True, False)]


def test_sites_coded_as_integers():
    data, new = (rugged_cases.integer_sites(np.random.default_rng(seed)) for seed in (0, 1))
    corrected, forest = (model.score(new) for model in with_and_without(data))
    truth = with_and_without(data, categorical=["site"])[1].score(new)
    assert corrected - forest > 0.75 * (truth - forest)


@pytest.mark.parametrize(
    ("case", "group"),
    [(rugged_cases.far_tail, "amount > 997"), (rugged_cases.rare_flag, "flag == 1")],
)
def test_a_small_group_with_its_own_risk(case, group):
    data, new = case(np.random.default_rng(0)), case(np.random.default_rng(1)).query(group)
    models = with_and_without(data, trees=100)
    corrected, forest = (
        m.predict(new, at=["10"]).risk_10.mean() - new.truth.mean() for m in models
    )
    assert abs(corrected) < 0.25 * abs(forest)


def test_the_discrete_forest_finds_renewal_spikes():
    data = rugged_cases.renewals(np.random.default_rng(0))
    models, yearly = with_and_without(data, method="discrete", trees=60), data.query("yearly == 1")
    asked = {"type": "hazard", "at": rugged_cases.RENEWALS}
    corrected, forest = (
        m.predict(yearly[:500], **asked).mean() - rugged_cases.LAPSE for m in models
    )
    # The sample's own hazards stray from the truth by about 0.004.
    assert corrected.abs().max() < 0.01 and forest.abs().max() > 0.04


def test_an_effect_that_reverses_is_found():
    rng, data = np.random.default_rng(1), noise(6000, 10)
    shape = np.where(data.x0 > 0, 0.5, 2)
    data = data.assign(time=10 * rng.exponential(size=6000) ** (1 / shape), event=1)
    new = data[:400].assign(x0=[1, -1] * 200)
    risk = (
        SurvivalForest(method="boosted").fit(data).predict(new, at=[2, 18]).groupby(new.x0).mean()
    )
    truth = -np.expm1(-(np.array([0.2, 1.8]) ** np.array([[2], [0.5]])))
    assert risk.to_numpy() == pytest.approx(truth, abs=0.04)


@pytest.mark.parametrize("method", ["oblique", "boosted"])
def test_out_of_bag_accuracy_stays_honest(method):
    def both(train, test):
        model = SurvivalForest(method=method).fit(train)
        return model.summary()["out_of_bag"]["harrell_c"], model.score(test)

    tables = [steps_and_bends("plain", 1500, seed).drop(columns="truth") for seed in range(9)]
    own, held_out = np.mean([both(table, tables[0]) for table in tables[1:]], axis=0)
    assert own == pytest.approx(held_out, abs=0.02)
    on_noise = [both(noise(1000, 10, seed), noise(99, 10, 99))[0] for seed in range(8)]
    assert np.mean(on_noise) == pytest.approx(0.5, abs=0.015)


def test_the_summary_says_what_the_correction_added_and_pure_forests_have_none():
    data = steps_and_bends("plain", 3000).drop(columns="truth")
    (remark,) = SurvivalForest(trees=100).fit(data).summary()["remarks"]
    before, after = (float(word.rstrip(".")) for word in remark.split()[-3::2])
    assert "boosted correction" in remark and after > before + 0.01
    for pure in ({"tune": False}, {"method": "rsf"}, {"method": "discrete", "min_split": 10}):
        assert "boosting" not in SurvivalForest(trees=40, **pure).fit(data).summary()
