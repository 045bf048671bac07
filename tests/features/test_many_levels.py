"""Large categories interact, also as integer codes, and leak no outcome. All data is simulated."""

import numpy as np
import pandas as pd
import pytest

from survforest_cli import SurvivalForest, load
from survforest_cli.features import level_scores

TRAITS = np.random.default_rng(1).standard_normal((2, 2000))


def stores(rows, seed, levels=60, slope=0.7):
    """Each store has its own hazard, and its own slope on x0. `age` is a smooth whole number."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 4)).round(3)).add_prefix("x")
    store, age = rng.integers(levels, size=rows), rng.integers(20, 80, rows)
    rate = 0.05 * np.exp(
        0.5 * TRAITS[0, store] + slope * TRAITS[1, store] * table.x0 + age / 50 - 1
    )
    time, end = rng.exponential(1 / rate), rng.uniform(0, 40, rows)
    table = table.assign(store=3 * store, age=age, time=np.minimum(time, end), event=time <= end)
    return table, -np.expm1(-10 * rate.to_numpy())


@pytest.mark.parametrize("told", [{"categorical": "store"}, {}])
def test_each_level_has_its_own_slope(told, tmp_path):
    data, (new, truth) = stores(6000, 0)[0], stores(3000, 1)
    SurvivalForest(method="boosted", **told).fit(data).save(tmp_path / "m")
    model = load(tmp_path / "m")
    risk = model.predict(new, at=[10]).risk_10
    # A model that knew all but the slopes would explain under half.
    assert 1 - np.mean((risk - truth) ** 2) / truth.var() > 0.75
    own = model.summary()["out_of_bag"]["harrell_c"]
    assert own == pytest.approx(model.score(new), abs=0.02)
    assert model.evaluate(data[::-1]).set_index("metric").value["harrell_c"] == pytest.approx(own)
    unseen = [model.predict(new[:50].assign(store=code), at=[10]) for code in (1, 100, 999)]
    assert not told or (unseen[0].equals(unseen[1]) and unseen[0].equals(unseen[2]))
    assert list(model._model().encoding.column_names()).count("age") == 1


def test_rare_levels_neither_flatter_nor_harm():
    gaps, gains = [], []
    for seed in range(3):
        data, new = (stores(3000, own, levels=1000)[0] for own in (seed, 9))
        model = SurvivalForest(method="boosted", categorical="store").fit(data)
        blind = SurvivalForest(method="boosted", exclude="store").fit(data)
        gaps.append(model.summary()["out_of_bag"]["harrell_c"] - model.score(new))
        gains.append(model.score(new) - blind.score(new))
    assert np.mean(gaps) < 0.01 and np.mean(gains) > 0.01


def test_a_folds_slopes_are_those_of_the_other_rows():
    rng = np.random.default_rng(0)
    level, x, subject = (
        rng.integers(20, size=20_000),
        rng.standard_normal(20_000),
        np.arange(20_000),
    )
    levels, expected = level_scores.Levels.of(level, np.arange(20) - 0.5, subject), np.ones(20_000)
    observed = rng.poisson(np.exp(0.3 * TRAITS[0, level] * x)) * 1.0
    found = level_scores.slopes(levels, observed, expected, x)
    assert found.evidence > 10 and np.corrcoef(found.codes[:-1, 0], TRAITS[0, :20])[0, 1] > 0.98
    assert level_scores.slopes(levels, observed, expected, x[::-1]).evidence < level_scores.CLEAR

    observed[(level == 0) & (subject % level_scores.FOLDS == 3) & (x > 0)] += 3
    moved = abs(level_scores.slopes(levels, observed, expected, x).codes[0] - found.codes[0] * 1.0)
    assert moved[1 + 3] <= 2 and np.delete(moved, 1 + 3).min() > 5
