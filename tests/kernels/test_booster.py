"""The booster's kernels against slow oracles on a person-period table, and against R."""

import numpy as np
import pytest

from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.boosting import histograms, multipliers, rounds
from survforest_cli.kernels.hazards import CUSHION, fill_ratios
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.methods.boosting.booster import FOLDS, Booster, TreeSums
from survforest_cli.methods.trees import empty_trees, first_trees
from survforest_cli.survival.hazards import Hazards

ROWS, TRAINED, COLUMNS, RATE, ROUNDS = 900, 700, 5, 0.3, 8
RIDGE = float(histograms.RIDGE)


def problem(periods):
    """Weighted rows with late entry, coarse last steps, and an effect that reverses."""
    rng = np.random.default_rng(periods)
    x = np.zeros((ROWS, 32), "i1")
    x[:, :COLUMNS] = rng.integers(-127, 128, (ROWS, COLUMNS))
    sign = np.where(np.arange(periods) < periods / 2, 1, -1)
    hazard = np.exp((x[:, [0]] > 20) * sign + x[:, [1]] / 150) / periods
    at_risk = np.arange(periods) >= rng.integers(periods // 3 + 1, size=(ROWS, 1))
    fails = at_risk & (rng.random(hazard.shape) < -np.expm1(-hazard))
    period = np.where(fails.any(1), fails.argmax(1), periods)
    weight, survived = rng.uniform(0.2, 2, ROWS), np.zeros((ROWS, padded(periods)), "f4")
    survived[:, :periods] = weight[:, None] * at_risk * (np.arange(periods) < period[:, None])
    fatal, events = np.full(ROWS, 1 / periods, "f4"), (weight * fails.any(1)).astype("f4")
    period = np.minimum(period, periods - 1).astype("u2")
    return x, multipliers.Exposure(survived / periods, fatal, period, events)


def leaf_of(trees, tree, codes):
    root = node = trees.node_start[tree]
    while trees.left[node]:
        right = codes[trees.column[trees.term_start[node]]] > trees.threshold[node]
        node = node + 1 if right else root + trees.left[node]
    return node


def leaf_logs(trees, leaf, periods):
    tallies = slice(*trees.tally_start[leaf : leaf + 2])
    return np.bincount(trees.step[tallies], trees.events[tallies, 0], periods).cumsum()


def person_periods(exposure, logs):
    """Observed and expected events in every cell, and each row's log likelihood."""
    rows, periods = np.arange(ROWS), logs.shape[1]
    expected, observed = exposure.survived[:, :periods] * np.exp(logs), np.zeros(logs.shape)
    fatal = exposure.fatal * np.exp(logs[rows, exposure.period])
    likelihood = exposure.events * np.log(-np.expm1(-fatal)) - expected.sum(1)
    observed[rows, exposure.period] = exposure.events
    expected[rows, exposure.period] += exposure.events * (1 - fatal / np.expm1(fatal))
    return observed, expected, likelihood


def newton_steps(observed, expected):
    """By dense algebra, the step under each stiffness that about ties for the most evidence."""
    periods, found = observed.size, []
    differences = np.diff(np.eye(periods), axis=0)
    for stiffness in periods * multipliers.STIFFNESS:
        prior = stiffness * differences.T @ differences + RIDGE / periods * np.eye(periods)
        posterior = prior + np.diag((observed + expected) / 2)
        step = np.linalg.solve(posterior, observed - expected)
        logs = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(posterior)[1]
        found.append((step @ (observed - expected) + logs, step))
    return [step for evidence, step in found if evidence > max(e for e, _ in found) - 0.02]


@pytest.mark.parametrize("periods", [1, 6, 40])
def test_leaves_and_gains_match_a_person_period_table(periods):
    x, exposure = problem(periods)
    working = multipliers.Exposure(*(part.copy() for part in exposure))
    booster = rounds.new_booster(x, np.zeros(COLUMNS), working, periods, TRAINED, 4, 1)
    sizes = dict.fromkeys(("nodes", "terms", "tallies"), ROUNDS * 128 * periods)
    trees, gains = (
        empty_trees(sizes | {"trees": ROUNDS}),
        np.zeros(ROUNDS + 1),
    )
    assert rounds.boost(booster, RATE, trees, gains) == ROUNDS
    logs, fitted = np.zeros((ROWS, periods)), np.arange(ROWS) < TRAINED
    start = person_periods(exposure, logs)[2][~fitted].sum()
    for tree in range(ROUNDS):
        observed, expected, _ = person_periods(exposure, logs)
        leaves = np.array([leaf_of(trees, tree, codes) for codes in x])
        for leaf in np.unique(leaves):
            rows, found = fitted & (leaves == leaf), leaf_logs(trees, leaf, periods)
            steps = newton_steps(observed[rows].sum(0), expected[rows].sum(0))
            rate = RATE + rounds.HASTE * tree
            assert min(abs(found - rate * step).max() for step in steps) < 2 * multipliers.QUANTUM
            logs[leaves == leaf] += found
        gain = person_periods(exposure, logs)[2][~fitted].sum() - start
        assert gains[tree + 1] == pytest.approx(gain, abs=0.02, rel=0.03)
    booster = Booster(first_trees(trees, ROUNDS), np.r_[0, [ROUNDS] * FOLDS], 0)
    walked = TreeSums(booster, periods).logs(Inputs(x))[0]
    np.testing.assert_allclose(FOLDS * walked, logs, atol=1e-6)
    assert gains[-1] > 0


def test_a_columns_merit_is_its_best_coarse_cut():
    x, exposure = problem(6)
    booster = rounds.new_booster(x, np.zeros(COLUMNS), exposure, 6, TRAINED, 2, 1)
    rounds.screen_columns(booster)
    searched = np.flatnonzero(booster.histograms.residual[:, 1])
    assert searched.max() < TRAINED
    observed, expected, _ = (
        cells[searched] for cells in person_periods(exposure, np.zeros((ROWS, 6)))
    )

    def fit(rows):
        events, hazard = observed[rows].sum(), expected[rows].sum()
        return (events - hazard) ** 2 / ((events + hazard) / 2 + RIDGE)

    for column, codes in enumerate(x[searched, :COLUMNS].T):
        best = max(fit(codes < cut) + fit(codes >= cut) for cut in range(-120, 128, 8))
        assert booster.merit[column] == pytest.approx(max(best - fit(slice(None)), 0), abs=0.01)


def test_boosting_one_flag_converges_to_the_cloglog_regression(r):
    """With one period, the model is glm(event ~ flag, binomial("cloglog")) on person-periods."""
    d, hazard = r["data"], np.exp(r["cloglog"][0])
    x, survived = np.zeros((len(d), 32), "i1"), np.zeros((len(d), 32), "f4")
    x[:, 0], survived[:, 0] = 64 * d.left, hazard * (d.time - d.event)
    fatal, period = np.full(len(d), hazard, "f4"), np.zeros(len(d), "u2")
    exposure = multipliers.Exposure(survived, fatal, period, d.event.to_numpy("f4"))
    sizes = {"trees": 10, "nodes": 99, "terms": 99, "tallies": 99}
    for seed in range(6):  # with no rows held out, each call stops after ten trees
        booster = rounds.new_booster(x, np.zeros(1), exposure, 1, len(d), 1, seed)
        rounds.boost(booster, 0.5, empty_trees(sizes), np.zeros(11))
    found = np.log([fatal[~d.left][0], fatal[d.left][0]])
    assert found == pytest.approx(np.cumsum(r["cloglog"]), abs=0.03)


@pytest.mark.parametrize("causes", [1, 3])
def test_ratios_and_curves_follow_their_formulas(causes):
    rng = np.random.default_rng(causes)
    own, whole = rng.exponential(0.1, (causes, 9, 5)), rng.exponential(0.1, (causes, 5))
    own[:, 0, 2] = 0  # a period in which no leaf has an event
    hazards, ratios = Hazards.of_periods(np.arange(6), own), np.empty(own.shape)
    fill_ratios(hazards.cumulative, whole, ratios)
    assert ratios == pytest.approx((own / whole[:, None] + CUSHION) / (1 + CUSHION))

    fill_ratios(np.nan * hazards.cumulative, whole, ratios)  # rows that are in every bag
    assert np.isnan(ratios).all()

    survival = np.exp(-np.insert(own.sum(0).cumsum(1), 0, 0, axis=1))
    rises = -np.diff(survival) * own / own.sum(0).clip(1e-300)
    curves = hazards.curves()
    assert curves.survival == pytest.approx(survival)
    assert np.diff(curves.risk) == pytest.approx(rises)
    assert Hazards.of_curves(hazards.knots, *curves).cumulative == pytest.approx(hazards.cumulative)
    with pytest.raises(LookupError):
        hazards._replace(knots=2 * hazards.knots).at(np.array([3]))
