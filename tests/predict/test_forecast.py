"""One forecast for every cause: its outputs agree with each other, and with a known truth."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, censored, small

from survforest_cli import InputError, SurvivalForest

CAUSES = ["prepaid", "default", "matured"]
ROLES = {"event": "exit", "event_value": "prepaid", "competing": "default,matured"}
DEFAULT = 0.003  # a month


def prepayment(x):
    return 0.01 * np.exp(0.5 * x)


def loans(rows, seed=0):
    """Each ends in the month of its term, if nothing has happened by then."""
    rng = np.random.default_rng(seed)
    x, term = rng.normal(size=rows).round(2), rng.choice([36, 60], rows)
    ends = [*rng.exponential(1 / np.array([prepayment(x), DEFAULT + 0 * x])), term]
    ends = np.array([*ends, rng.integers(1, 150, rows) + 1e-6])
    time = np.ceil(ends.min(0) - 1e-3).clip(1).astype(int)
    exit = np.array([*CAUSES, "open"])[ends.argmin(0)]
    design = {
        "w": rng.integers(1, 4, rows),
        "entry": rng.integers(0, time) * (rng.random(rows) < 0.3),
    }
    return pd.DataFrame({"time": time, "exit": exit, "term": term, "x": x} | design)


DESIGNS = {"plain": {}, "weighted": {"weights": "w"}, "late": {"entry": "entry"}}
BOOK = loans(12, seed=1).assign(age=[0, 1, 5, 11.5, 20, 30, 34, 35, 35, 50, 59, 59])


@functools.cache
def fitted(method, design):
    special = {"default": {"trees": 90}, "intervals": small("discrete") | {"intervals": "width=6"}}
    params = special.get(method) or small(method)
    model = SurvivalForest(features="term,x", **ROLES, **params, **DESIGNS[design]).fit(loans(700))
    return model.recalibrate(loans(400, seed=2)) if design == "weighted" else model


# Every method meets one design, and the default and Cox meet them all.
MODELS = [
    *zip([*METHODS, "intervals"], itertools.cycle(DESIGNS)),
    *itertools.product(["default"], DESIGNS),
    ("cox", "plain"),
]
MOMENTS = [{}, {"given": "age"}, {"given": "age", "extrapolate": True}, {"extrapolate": True}]


@pytest.mark.parametrize(("method", "design"), MODELS)
def test_the_causes_and_survival_add_up_to_one(method, design):
    model = fitted(method, design)
    for moment, at in itertools.product(MOMENTS, [1, 2.5, 24, 60, 90]):
        if at > 60 and not moment.get("extrapolate"):
            continue
        risks = model.predict(BOOK, at=at, cause="all", **moment)
        assert list(risks) == [f"risk_{cause}_{at}" for cause in CAUSES]
        survival = model.predict(BOOK, at=at, type="survival", **moment).iloc[:, 0]
        known = survival.notna()
        assert known.any() and risks.notna().eq(known, axis=0).all(axis=None)
        assert (risks[known] >= 0).all(axis=None)
        np.testing.assert_allclose((risks.sum(axis=1) + survival)[known], 1, atol=1e-6)
        np.testing.assert_array_equal(
            risks.iloc[:, 0], model.predict(BOOK, at=at, **moment).iloc[:, 0]
        )


@pytest.mark.parametrize(("method", "design"), MODELS)
def test_no_result_depends_on_the_batch_or_the_other_horizons(method, design):
    model = fitted(method, design)
    for moment, asked in itertools.product(MOMENTS[::2], [{"cause": "all"}, {"type": "rmst"}]):
        together = model.predict(BOOK, at=[1, 7, 24], **moment, **asked)
        for row, at in ((3, 1), (7, 7), (10, 24)):
            alone = model.predict(BOOK[row : row + 1], at=at, **moment, **asked)
            pd.testing.assert_frame_equal(alone, together.loc[[row], list(alone)], check_exact=True)


@pytest.mark.parametrize(("method", "design"), MODELS)
def test_a_conditional_risk_agrees_with_the_models_own_curves(method, design):
    model, book = fitted(method, design), BOOK.assign(age=12)
    risks = model.predict(book, at=[12, 42], cause="all").to_numpy().reshape(-1, 3, 2)
    alive = model.predict(book, at=12, type="survival").to_numpy()
    ahead = model.predict(book, at=30, given="age", cause="all")
    np.testing.assert_allclose(ahead, np.diff(risks)[..., 0] / alive, atol=2e-4)


@pytest.mark.parametrize(("method", "design"), MODELS)
def test_quantiles_and_discounted_areas_agree_with_the_survival_curve(method, design):
    model, moment = fitted(method, design), {"given": "age", "extrapolate": True}
    book, times = BOOK.assign(age=12), np.arange(0.05, 70, 0.1).round(2)
    curve = model.predict(book, at=times, type="survival", **moment).to_numpy()
    area = model.predict(book, at=70, type="rmst", discount=0.03, **moment).iloc[:, 0]
    np.testing.assert_allclose(area, 0.1 * curve @ 1.03**-times, rtol=0.02)  # which is not smoothed
    found = model.predict(book, type="quantile", quantiles="0.3,0.5", **moment)
    assert found["quantile_0.5"].equals(model.predict(book, type="median", **moment)["median"])
    np.testing.assert_allclose(found["quantile_0.3"], times[(curve <= 0.7).argmax(1)], atol=0.1)


@pytest.mark.parametrize("method", ["oblique", "boosted"])
def test_the_jump_at_maturity_goes_to_its_own_cause(method):
    model = SurvivalForest(method=method, features="term,x", **ROLES).fit(loans(5000))
    book = loans(600, seed=1)
    for term, left in itertools.product([36, 60], [1, 3]):
        own = book.assign(term=term, age=term - left)
        found = model.predict(own, given="age", at=left, cause="all").mean().to_numpy()
        rate = prepayment(own.x)
        truth = (rate / (rate + DEFAULT) * -np.expm1(-left * (rate + DEFAULT))).mean()
        # In the last month itself, the two causes tie, and maturity takes a part of the other's.
        assert found[0] == pytest.approx(truth, abs=0.012) and found[2] > 0.85
    rising = model.predict(book.assign(term=36, age=32), given="age", at=range(1, 25))
    assert np.diff(rising).min() >= 0


def test_a_rare_event_beside_a_common_one_is_calibrated():
    def study(rows, seed):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(rows, 6))).add_prefix("x")
        own, other = 0.0012 * np.exp(0.5 * frame.x0), 0.05 * np.exp(0.8 * frame.x1)
        first = censored(rng, rng.exponential(1 / (own + other)), rng.uniform(0, 30, rows))
        first["event"] *= np.where(rng.random(rows) < own / (own + other), 1, 2)
        return frame.assign(**first), own / (own + other) * -np.expm1(-15 * (own + other))

    (new, truth), ratios = study(4000, 9), []
    for seed in range(3):
        model = SurvivalForest(event_value=1, competing=2, trees=150).fit(study(4000, seed)[0])
        risk = model.predict(new, at=15).risk_15
        tenth = pd.qcut(risk, 10, labels=False)
        ratios.append((truth.groupby(tenth).mean() / risk.groupby(tenth).mean())[[0, 9]])
    assert np.mean(ratios, axis=0) == pytest.approx([1, 1], abs=0.3)


@pytest.mark.parametrize("method", ["oblique", "cox"])
def test_the_tail_goes_on_from_the_hazard_at_the_end(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=4000)})
    cured = np.where(rng.random(4000) < 0.5, np.inf, rng.uniform(0, 50, 4000))
    plateau = frame.assign(**censored(rng, cured, rng.uniform(0, 120, 4000)))
    model = SurvivalForest(**small(method)).fit(plateau)
    assert model.predict(frame, at=500, extrapolate=True).mean().item() == pytest.approx(
        0.5, abs=0.03
    )

    rate = np.exp(0.5 * frame.x) / 40**2.5
    rising = frame.assign(**censored(rng, (rng.exponential(size=4000) / rate) ** 0.4, 40))
    model, left = SurvivalForest(**small(method)).fit(rising), rising.event == 0
    risk = model.predict(frame[left].assign(s=40), given="s", at=2, extrapolate=True).mean().item()
    assert risk == pytest.approx(-np.expm1(-2 * 2.5 * 40**1.5 * rate[left]).mean(), rel=0.15)


def test_each_replicate_has_its_own_knots():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.lognormal(size=500), "z": rng.normal(size=500)})
    failure = rng.exponential(10 / np.exp(np.sin(np.log(frame.x)) + frame.z**2 / 3))
    frame = frame.assign(**censored(rng, failure, rng.uniform(0, 30, 500)))
    model = SurvivalForest(method="cox", knots=5, replicates=8).fit(frame)
    for own in (model, model.recalibrate(frame.assign(time=frame.time * 1.1), new_data=True)):
        found = own.predict(frame, at=5, stability=True)
        assert 0.03 < (found.risk_5_high - found.risk_5_low).quantile(0.9) < 0.5


def test_options_that_do_not_go_together_are_refused():
    model = fitted("cox", "plain")
    for asked, words in (
        ({"cause": "open"}, "censoring"),
        ({"cause": "all", "type": "survival"}, "of any event"),
        ({"cause": "all", "reasons": 1}, "one cause"),
        ({"type": "quantile"}, "go together"),
        ({"type": "quantile", "quantiles": "0.5,1"}, "between 0 and 1"),
        ({"discount": 0.1}, "rmst"),
    ):
        with pytest.raises(InputError, match=words):
            model.predict(BOOK, **asked)
    long = model.predict(BOOK, at=[6, 12], cause="default,matured", long=True)
    wide = model.predict(BOOK, at=[6, 12], cause="matured")
    assert long.risk_matured.tolist() == wide.to_numpy().ravel().tolist()
