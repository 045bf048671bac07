"""The default forest's own ingredients, each against a slow NumPy oracle."""

import numpy as np
import pytest
from helpers import sample_of

from survforest_cli.kernels.growing import grow_trees
from survforest_cli.kernels.splits.oblique import cox_score
from survforest_cli.kernels.types import (
    COMPETING,
    EVENT,
    EVENT_TIMES,
    UNIT,
    Bagging,
    Rules,
)
from survforest_cli.kernels.workspace import new_workspace
from survforest_cli.methods.trees import empty_trees

RIDGE = 6  # as in docs/methods.md, with x in standard deviations
RULES = Rules(
    Bagging(seed=1, fraction=1.0, replace=False),  # every tree sees every row
    mtry=8,
    cuts=32,
    tries=1,
    min_statistic=0.0,
    min_leaf=20,
    min_leaf_events=0,
    min_split=2,
    min_split_events=1,
    max_depth=1,
    leaves=EVENT_TIMES,
)


def grow(sample, count=1, shrinkage=0.0, early_share=0.0, **changes):
    rules = RULES._replace(**changes)
    nodes = count * 2 ** (rules.max_depth + 1)
    sizes = {"trees": count, "nodes": nodes, "terms": nodes * sample.columns}
    trees = empty_trees(sizes | {"tallies": nodes * sample.steps}, sample.causes)
    search = cox_score(sample, rules.mtry, 1, shrinkage, early_share)
    work = new_workspace(sample, rules.cuts, rules.max_depth)
    assert grow_trees(search, sample, rules, work, 0, trees) == count
    return trees


def direction(trees, node, sample):
    """A split's coefficients, by column."""
    terms, coefficients = slice(*trees.term_start[node : node + 2]), np.zeros(sample.columns)
    coefficients[trees.column[terms]] = trees.coefficient[terms]
    return coefficients


def ranks(time):
    return time.argsort().argsort() + 1


def simulated(effects, rows=200):
    """Normal columns with these log hazard ratios. No times are tied, and a fifth are censored."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, len(effects))).clip(-3, 3)
    time = ranks(rng.exponential(np.exp(-x @ effects)))
    return sample_of(np.rint(UNIT * x), time, rng.random(rows) < 0.8)[0]


def slow_expected(step, observed):
    """The Nelson-Aalen cumulative hazard at each row's own time."""
    return sum((step >= time) / np.sum(step >= time) for time in step[observed])


def slow_slopes(sample, rows=slice(None), observed=None, root=0.0, shrinkage=0.0):
    """The formulas of docs/methods.md. `observed` marks the events that count."""
    observed = (sample.status == EVENT if observed is None else observed)[rows]
    expected = slow_expected(sample.step[rows], observed)
    x = sample.x[rows, : sample.columns] / UNIT
    x -= np.average(x, axis=0, weights=expected)
    score, information = (observed - expected) @ x, expected @ x**2
    slopes = (score + RIDGE * root) / (information + RIDGE)
    chi_square = slopes**2 * (information + RIDGE)
    return slopes * chi_square / (chi_square + shrinkage)


def agree(coefficients, slopes):
    """Whether these are the slopes, scaled and rounded to int8."""
    return np.abs(coefficients - 127 * slopes / np.abs(slopes).max()).max() < 0.6


@pytest.mark.parametrize("shrinkage", [1.0, 8.0])
def test_weak_slopes_are_shrunk_by_their_chi_square(shrinkage):
    sample = simulated([0.6, -0.3, 0.2, 0.1, 0, 0, 0, 0])
    found = direction(grow(sample, shrinkage=shrinkage), 0, sample)
    assert agree(found, slow_slopes(sample, shrinkage=shrinkage))
    assert not agree(found, slow_slopes(sample))


@pytest.mark.parametrize("early_share", [0.0, 0.3, 1.0])
def test_a_share_of_nodes_ignore_the_events_after_a_cut_off(early_share):
    sample = simulated([0.3, -0.3, 0.2, 0.1, 0, 0, 0, 0])
    is_event = sample.status == EVENT
    times = sample.step[is_event]
    slopes = {}
    for percent in [*range(20, 90), 100]:
        cut_off = times[int(percent / 100 * times.size) - 1]
        slopes[percent] = slow_slopes(sample, observed=is_event & (sample.step <= cut_off))
    trees, used = grow(sample, 400, early_share=early_share), []
    for root in trees.node_start[:-1]:
        found = direction(trees, root, sample)
        matches = [percent for percent in slopes if agree(found, slopes[percent])]
        assert matches, "no cut-off gives this direction"
        used.append(matches[0])
    early = [percent for percent in used if percent < 100]
    assert len(early) / len(used) == pytest.approx(early_share, abs=0.06)
    if early_share:
        assert min(early) < 25 and max(early) > 85


def children_of_root(trees, sample):
    """Each child's node and rows."""
    right = sample.x[:, : sample.columns] @ direction(trees, 0, sample) > trees.threshold[0]
    return (1, right), (int(trees.left[0]), ~right)


def test_a_childs_slopes_are_pulled_toward_the_roots():
    sample = simulated([0.6, -0.3, 0.2, 0.1, 0, 0, 0, 0])
    trees = grow(sample, max_depth=2, min_leaf=40)
    for node, rows in children_of_root(trees, sample):
        found = direction(trees, node, sample)
        assert agree(found, slow_slopes(sample, rows, root=slow_slopes(sample)))
        assert not agree(found, slow_slopes(sample, rows))


def test_wide_data_has_no_pull_toward_the_root():
    sample = simulated([0.1] * 100)
    trees = grow(sample, max_depth=2, min_leaf=40)
    for node, rows in children_of_root(trees, sample):
        found = direction(trees, node, sample)
        assert agree(found, slow_slopes(sample, rows) * (found != 0))


@pytest.mark.parametrize("tries", [1, 2, 4])
def test_a_node_gives_up_only_after_all_its_tries(tries):
    # Each try draws one of four columns, and only the first can pass the threshold.
    sample = simulated([2.0, 0, 0, 0])
    trees = grow(sample, 2000, mtry=1, tries=tries, min_statistic=30.0)
    gave_up = np.diff(trees.node_start) == 1
    assert gave_up.mean() == pytest.approx((3 / 4) ** tries, abs=0.035)


def slow_best_split(sample, cause):
    """One cause's slopes, and the largest approximate log-rank statistic along them."""
    observed = sample.status == cause
    slopes, expected = slow_slopes(sample, observed=observed), slow_expected(sample.step, observed)
    projection, statistics = sample.x[:, : sample.columns] @ slopes, []
    for cut in np.unique(projection)[:-1]:
        left = projection <= cut
        variance = expected[left].sum() * expected[~left].sum() / expected.sum()
        statistics.append((observed - expected)[left].sum() ** 2 / variance)
    return slopes, max(statistics)


def test_a_split_on_the_competing_event_must_be_twice_as_strong():
    rng, ratios = np.random.default_rng(0), []
    for effect in np.linspace(0.8, 2.0, 40):
        # The first column drives the event, and the second drives the competing event.
        x = rng.integers(0, 2, (300, 2))
        times = rng.exponential(np.exp(-(x - 0.5) * [1.0, effect]))
        sample, _ = sample_of(2 * UNIT * x, ranks(times.min(1)), 1 + times.argmin(1))
        event_slopes, event_statistic = slow_best_split(sample, EVENT)
        competing_slopes, competing_statistic = slow_best_split(sample, COMPETING)
        ratios.append(competing_statistic / event_statistic)
        winner = competing_slopes if ratios[-1] > 2 else event_slopes
        assert agree(direction(grow(sample, mtry=2), 0, sample), winner)
    assert np.histogram(ratios, [1.6, 2, 2.4])[0].all(), "both sides of 2 must be tried"
