"""--increasing and --decreasing are a guarantee, on data that pulls the other way too."""

import numpy as np
import pandas as pd
import pytest

from survforest_cli import InputError, SurvivalForest, load

DIRECTIONS = {"increasing": "debt,late", "decreasing": "score"}
ROLES = {"plain": {}, "competing": {"event_value": "1", "competing": "2,3"}}


def loans(rows, seed, design="plain", strength=1.0, contrary=True):
    """Simulated. If `contrary`, no effect is truly monotone, and `debt` acts only early."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 4)).round(3), columns=["debt", "score", *"ab"])
    table["late"] = (rng.random(rows) < 0.015) * 1
    effect = 0.8 * np.tanh(2 * table.debt) - 0.5 * table.score * (table.a > 0) + 0.5 * table.b
    effect += np.sin(3 * table.score) - 3 * table.late if contrary else table.late
    shape = np.where(contrary & (table.debt > 0), 0.6, 1)
    times = [20 * (rng.exponential(size=rows) / np.exp(strength * effect)) ** (1 / shape)]
    if design == "competing":
        times += [
            rng.exponential(30 / np.exp(e))
            for e in (np.tanh(table.debt * table.a), table.score / 2)
        ]
    times = np.array([rng.uniform(0, 40, rows), *times])
    table.loc[rng.random(rows) < 0.1, "debt"] = np.nan
    return table.assign(time=times.min(0).round(3) + 0.001, event=times.argmin(0))


def assert_monotone(model):
    rng, rows = np.random.default_rng(0), loans(40, 9).drop(columns=["time", "event"])
    rows["age"] = rng.uniform(0, 45, len(rows))
    at = [0.01, 0.2, 1, 5, 20, 60]
    for name, values in (("debt", np.linspace(-3, 3, 30)), ("score", np.linspace(3, -3, 30))):
        for column, sweep in ((name, values), ("late", [0, 1])):
            swept = pd.concat([rows.assign(**{column: value}) for value in sweep])
            for given in ({}, {"given": "age"}):
                risk = model.predict(swept, at=at, extrapolate=True, **given).filter(like="risk_")
                rises = np.diff(risk.to_numpy().reshape(len(sweep), -1), axis=0)
                assert rises.min() >= 0
                assert column == "late" or rises.sum(0).mean() > 0.01


@pytest.mark.parametrize("design", ROLES)
def test_the_risk_goes_one_way_also_after_recalibrating(design, tmp_path):
    data = loans(6000, 0, design)
    with pytest.raises(AssertionError):
        assert_monotone(SurvivalForest(method="boosted", **ROLES[design]).fit(data))
    model = SurvivalForest(**DIRECTIONS, **ROLES[design]).fit(data)
    assert model.summary()["method"] == "boosted"
    assert "never rises with a rise in 'score'" in " ".join(model.summary()["remarks"])
    assert_monotone(model)

    model.save(tmp_path / "m")
    elsewhere = loans(4000, 1, design, strength=0.4)
    local = load(tmp_path / "m").recalibrate(elsewhere)
    assert local.summary()["recalibrated_to"]["slope"] < 0.8
    assert_monotone(local)
    report = local.evaluate(loans(4000, 2, design, strength=0.4), at=[10]).set_index("metric").value
    assert report["observed_expected"] == pytest.approx(1, abs=0.08)


def test_a_true_constraint_costs_no_accuracy():
    gains = []
    for seed in range(4):
        data, new = (loans(3000, own, contrary=False) for own in (seed, 9))
        models = SurvivalForest(method="boosted"), SurvivalForest(**DIRECTIONS)
        reports = (m.fit(data).evaluate(new, at=[10]).set_index("metric").value for m in models)
        gains.append(np.diff([report["scaled_brier"] for report in reports]))
    assert np.mean(gains) > 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"increasing": "debt", "method": "oblique"}, "only to boosted"),
        ({"increasing": "debt", "method": "cox"}, "only to boosted"),
        ({"increasing": "dept"}, "Did you mean 'debt'"),
        ({"increasing": "debt", "decreasing": "Debt"}, "both"),
        ({"increasing": "grade"}, "category"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        SurvivalForest(**options).fit(loans(300, 0).assign(grade=[*"ABC"] * 100))


def test_selection_and_folds_may_drop_a_constrained_feature():
    data = loans(400, 0, contrary=False)
    model = SurvivalForest(increasing="late,debt", exclude="late", select="2").fit(data)
    assert model.evaluate(data, folds=2).set_index("metric").value["harrell_c"] > 0.6
