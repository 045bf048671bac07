"""Each statistical kernel against R and against a slow oracle."""

import math

import numpy as np
import pytest
from helpers import sample_of
from hypothesis import given
from hypothesis import strategies as st

from survforest_cli.kernels import aggregation, binning
from survforest_cli.kernels.risk_sets import open_node
from survforest_cli.kernels.runtime import random
from survforest_cli.kernels.runtime.jit import kernel
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.splits import cox_path, cuts, oblique, permutation
from survforest_cli.kernels.types import UNIT, Bagging, Rules
from survforest_cli.kernels.workspace import new_workspace
from survforest_cli.methods.cox import FOLDS, Path, Regression, follow_path

RULES = Rules(Bagging(1, 1.0, False), 1, 0, 1, 0.0, 1, 0, 2, 1, 9, 0)
COLUMNS = ["x1", "x2", "x3", "x4"]


@kernel
def scan(sample, rules, work, rows, exact, random):
    times, events, failures = open_node(sample, rules, work, rows, 1, 1.0)
    cuts.project_column(sample, rows, 0, work)
    count = cuts.random_cuts(work, rows.size, 40) if random else cuts.every_cut(work, rows.size)
    if exact:
        cuts.exact_logrank(
            work, count, cuts.Totals(rows.size, times, events, failures), sample.delayed
        )
    else:
        cuts.approximate_logrank(work.cuts, count, events)
    return count


@kernel
def take_step(step, sample, rules, work, rows):
    events = open_node(sample, rules, work, rows, 1, 1.0)[1]
    oblique.score_and_information(step, sample.x, rows, work.sets, events)
    oblique.choose_lanes(step, sample.columns, work)
    oblique.solve(step, sample.x, rows, work.sets.expected)


@kernel
def permutation_statistic(test, sample, work, rows, group):
    weight, variance = permutation.centre_scores(test.scores[0], work, rows)
    start, stop = test.group_start[group], test.group_start[group + 1]
    squares, freedom = permutation.explained_squares(sample, rows, work.sets, start, stop, weight)
    return squares / variance, permutation.log_chi_square_tail(squares / variance, freedom)


@kernel
def draws(bagging, out):
    for subject in range(out.size):
        key = random.derive(random.tree_key(bagging, 3), subject)
        out[subject] = random.times_drawn(bagging, random.chance_left_out(bagging), key)


def node_of(sample):
    work = new_workspace(sample, 64, 9)
    work.bag_weight[:] = sample.weight
    return work, np.arange(sample.step.size, dtype="u4")


def statistics(sample, exact=True, random=False):
    work, rows = node_of(sample)
    count = scan(sample, RULES, work, rows, exact, random)
    return work.cuts.value[:count], work.cuts.statistic[:count]


def slow_logrank(sample, left):
    excess = variance = 0.0
    for time in np.unique(sample.step[sample.status == 1]):
        at_risk = sample.weight * ((sample.entry < time) & (time <= sample.step))
        events = sample.weight * ((sample.step == time) & (sample.status == 1))
        share, total, deaths = at_risk[left].sum() / at_risk.sum(), at_risk.sum(), events.sum()
        excess += events[left].sum() - deaths * share
        variance += deaths * share * (1 - share) * (total - deaths) / max(total - 1, 1)
    return excess**2 / variance if variance > 1e-3 else 0.0


@pytest.mark.parametrize("design", ["plain", "weights"])
def test_logrank_equals_survdiff(r, design):
    d = r["data"]
    sample, _ = sample_of(d[["left"]], d.time, d.event, d.weight if design == "weights" else None)
    assert statistics(sample)[1] == pytest.approx([r["logrank"][design]], rel=1e-4)


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_logrank_equals_the_oracle_at_every_cut(seed, delayed, random):
    rng = np.random.default_rng(seed)
    rows = rng.integers(5, 80)
    time, status = rng.integers(1, 12, rows), np.r_[1, rng.integers(0, 3, rows - 1)]
    entry = rng.integers(0, time) * delayed
    sample, _ = sample_of(
        rng.integers(-40, 40, (rows, 1)), time, status, rng.integers(1, 4, rows), entry
    )
    values, found = statistics(sample, random=random)
    expected = [slow_logrank(sample, sample.x[:, 0] <= value) for value in values]
    assert found == pytest.approx(expected, rel=2e-3, abs=2e-3)
    assert random or len(values) == len(np.unique(sample.x[:, 0])) - 1


def test_the_approximate_logrank_is_close_to_the_exact():
    rng = np.random.default_rng(0)
    x = rng.integers(-5, 5, (600, 1))
    time = np.ceil(rng.exponential(100 * np.exp(x[:, 0] / 20))).astype(int)
    sample, _ = sample_of(x, time, rng.random(600) < 0.7)
    assert statistics(sample, exact=False)[1] == pytest.approx(statistics(sample)[1], rel=0.1)


def test_score_and_residuals_equal_coxph_at_zero(r):
    d = r["data"]
    sample, order = sample_of(d[COLUMNS], d.time, d.event, d.weight, d.entry)
    step, (work, rows) = oblique.cox_score(sample, 4, 1, 0.0, 0.0), node_of(sample)
    take_step(step, sample, RULES, work, rows)
    assert step.score[:4] == pytest.approx(r["cox_score"], rel=1e-4)
    residuals = (work.sets.observed - work.sets.expected) / sample.weight
    assert residuals == pytest.approx(np.array(r["martingale"])[order], abs=1e-5)


@pytest.mark.parametrize("iterations", [1, 4])
def test_the_step_solves_the_damped_equations(r, iterations):
    d = r["data"]
    sample, _ = sample_of(d[COLUMNS], d.time, d.event)
    step, (work, rows) = oblique.cox_score(sample, 4, iterations, 0.0, 0.0), node_of(sample)
    take_step(step, sample, RULES, work, rows)
    expected = work.sets.expected.astype(float)
    x = sample.x[:, :4] - np.average(sample.x[:, :4], axis=0, weights=expected)
    information = x.T * expected @ x + oblique.RIDGE * np.eye(4)
    information = np.diag(np.diag(information)) if iterations == 1 else information
    solved = np.linalg.solve(information, x.T @ (work.sets.observed - expected))
    assert step.slope[:4] == pytest.approx(solved, rel=2e-3)


def slopes_on_path(r, design, efron, penalties):
    """The standardised slopes at each penalty, and the columns' standard deviations."""
    d = r["data"]
    weight = d.weight if design in ("weights", "all") else None
    entry = d.entry if design in ("entry", "all") else None
    sample, _ = sample_of(d[COLUMNS], d.time, d.event, weight, entry)
    x = sample.x[:, :4] - np.average(sample.x[:, :4], axis=0, weights=sample.weight)
    spread = np.sqrt(np.average(x**2, axis=0, weights=sample.weight))
    z = np.zeros((4, padded(len(d))), "f4")
    z[:, : len(d)] = (x / spread).T
    regression = Regression(sample, z, np.zeros(len(d)), 0.5, efron)
    return [slope for _, slope in follow_path(regression, Path(1, FOLDS, penalties))], spread


@pytest.mark.parametrize("design", ["plain", "weights", "entry"])
def test_the_path_equals_glmnet(r, design):
    slopes, spread = slopes_on_path(r, design, False, r["lambda"])
    assert slopes == pytest.approx(r["glmnet"][design] * spread, abs=1e-3)


@pytest.mark.parametrize("design", ["plain", "all"])
def test_with_no_penalty_efrons_slopes_equal_coxph(r, design):
    slopes, spread = slopes_on_path(r, design, True, [0.0])
    assert slopes[0] == pytest.approx(r["efron"][design] * spread, abs=1e-3)


def test_the_cautious_lambda_is_within_one_standard_error():
    likelihood = np.array([[-9.0], [-5.5], [-5.0], [-6.0]]) + np.array([-2, -1, 0, 1, 2])
    assert cox_path.one_standard_error(likelihood) == (1, 2)


@pytest.mark.parametrize("group", [0, 1])
def test_the_permutation_test_equals_coin(r, group):
    d = r["data"]
    sample, _ = sample_of(np.c_[d.x3, 64 * np.eye(3)[d.level]], d.time, d.event)
    test = permutation.permutation_test(sample, np.array([0, 1, 4]), 0.5)
    statistic, log_p = permutation_statistic(test, sample, *node_of(sample), group)
    assert statistic == pytest.approx(r["permutation"]["statistic"][group], rel=1e-4)
    assert math.exp(log_p) == pytest.approx(r["permutation"]["p"][group], rel=1e-4)


@pytest.mark.parametrize(
    ("statistic", "freedom"), [(3.8415, 1), (7.8147, 3), (18.307, 10), (24.9958, 15)]
)
def test_chi_square_tails_match_the_tables(statistic, freedom):
    assert math.exp(permutation.log_chi_square_tail(statistic, freedom)) == pytest.approx(
        0.05, 1e-3
    )


@pytest.mark.parametrize(("replace", "variance"), [(False, 0.24), (True, 0.6)])
def test_draws_have_the_right_distribution(replace, variance):
    draws(Bagging(7, 0.6, replace), counts := np.empty(200_000, int))
    assert (counts.mean(), counts.var()) == pytest.approx((0.6, variance), abs=0.01)


def bins_of(values):
    edge, code, start = np.empty((1, 255)), np.empty((1, 255), "i1"), np.zeros(2, int)
    ascending, present = np.sort(values)[None], np.array([values.size])
    binning.normal_score_bins(ascending, present, binning.BOUNDARIES, edge, code, start[1:])
    steps = binning.Bins(np.zeros(1, int), np.zeros(1, "i1"), start, edge[0], code[0])
    x = np.empty((values.size, 1), "i1")
    binning.encode(steps, values[None].copy(), x, np.empty(100, int))
    return x[:, 0]


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=255), st.integers(1, 3000))
def test_few_distinct_values_each_get_a_code_in_order(values, repeats):
    values = np.array(values + values[:1] * repeats)
    ranks = [np.unique(array, return_inverse=True)[1] for array in (values, bins_of(values))]
    assert np.array_equal(*ranks)


def test_codes_are_normal_scores_whatever_the_outliers():
    normal = np.random.default_rng(0).normal(size=20_000)
    assert np.abs(bins_of(np.exp(9 * normal)) / UNIT - normal).mean() < 0.02


@given(st.lists(st.integers(-300, 300), max_size=254, unique=True), st.integers(1, 700))
def test_a_value_gets_the_last_bin_that_starts_at_or_below_it(edges, rows):
    edges, values = np.sort(edges), np.random.default_rng(rows).integers(-310, 310, rows) * 1.0
    binning.find_bins(np.r_[np.nan, edges], values, found := np.empty(rows, int))
    assert np.array_equal(found, np.searchsorted(edges, values, "right"))


@given(st.floats(1e-300, 50) | st.floats(1e-3, 1e-2))
def test_the_series_for_small_hazards_is_exact(hazard):
    expected = -np.expm1(-hazard) / hazard
    assert aggregation.chance_per_hazard(hazard) == pytest.approx(expected, rel=1e-14, abs=0)
