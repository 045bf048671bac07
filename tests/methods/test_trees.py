"""Growing, walking and aggregating, against slow and obvious versions."""

import numpy as np
import pytest
from helpers import METHODS, cohort, noise, sample_of, slow_leaves, small

from survforest_cli import SurvivalForest
from survforest_cli.features.cohort import NEW_SUBJECTS, Inputs
from survforest_cli.features.fingerprints import first_alike
from survforest_cli.features.values import read_values
from survforest_cli.io.frames import as_table
from survforest_cli.kernels.growing import draw_bag
from survforest_cli.kernels.runtime.jit import kernel
from survforest_cli.kernels.workspace import NONE_ALIKE
from survforest_cli.methods.discrete import Discrete
from survforest_cli.methods.forest.growing import TreeTask, grow_batch
from survforest_cli.methods.rsf import Rsf
from survforest_cli.methods.trees import join
from survforest_cli.parallel import Workers

ALL = np.array([2, 5, 9])  # some steps
BAGS = {"seed": 2019, "sampling": "bootstrap", "sample_fraction": 1.0}


def encoded(model, frame):
    return model.inputs(read_values(as_table(frame), model.encoding.features)[0]).x


def risks(hazards):
    """(rows, ALL)"""
    return 1 - np.exp(-hazards.at(ALL)[0])


def tallies(trees, leaf):
    part = slice(*trees.tally_start[leaf : leaf + 2])
    return trees.step[part], trees.at_risk[part], trees.events[part, 0]


@pytest.mark.parametrize("columns", [3, 40, 400])
@pytest.mark.parametrize("method", ["oblique", "orsf", "rsf", "cif"])
def test_training_rows_are_walked_to_the_leaves_that_counted_them(method, columns):
    frame = noise(150, columns)
    params = {"method": method, "trees": 2, "sampling": "subsample", "sample_fraction": 1}
    params |= {"significance": 1} if method == "cif" else {"min_statistic": 0.1}
    model = SurvivalForest(**params).fit(frame).model_
    trees, steps = model.fitted.learner.trees, model.grid.steps_at(frame.time)
    leaves = np.array([slow_leaves(trees, 1, row)[0] for row in encoded(model, frame)])
    assert np.unique(leaves).size > 1
    for leaf in np.unique(leaves):
        here = leaves == leaf
        assert here.sum() >= 5
        for step, at_risk, events in zip(*tallies(trees, leaf), strict=True):
            assert at_risk == (steps[here] >= step).sum()
            assert events == frame.event[here & (steps == step)].sum()


def slow_survival(model, row):
    size, aggregate = len(model.grid), model.fitted.learner.aggregate
    events, at_risk = np.zeros((2, model.asked.trees, size))
    for tree in range(model.asked.trees):
        for leaf in slow_leaves(model.fitted.learner.trees, tree, row):
            after = 0
            for step, risk, deaths in zip(*tallies(model.fitted.learner.trees, leaf), strict=True):
                at_risk[tree, after:step] += risk
                events[tree, after if model.grid.periods else step - 1 : step] += deaths
                after = step
    hazard = events / np.maximum(at_risk, 1e-30)
    if aggregate == "survival":
        return np.cumprod(1 - hazard, axis=1).mean(0)
    if aggregate == "cumhaz":
        return np.exp(-np.cumsum(hazard, axis=1).mean(0))
    if model.grid.periods:
        return np.cumprod(1 - hazard.mean(0))
    share = 1 / at_risk[:, :1] if aggregate == "weighted" else 1
    return np.cumprod(1 - (share * events).sum(0) / np.maximum((share * at_risk).sum(0), 1e-30))


@pytest.mark.parametrize("columns", [3, 40, 400])
@pytest.mark.parametrize("aggregate", ["survival", "cumhaz", "pooled", "weighted", None])
def test_curves_equal_the_formulas(aggregate, columns):
    params = {"aggregate": aggregate} if aggregate else {"method": "discrete", "min_split": 20}
    model = SurvivalForest(trees=7, tune=False, **params).fit(noise(200, columns)).model_
    x = encoded(model, noise(20, columns, seed=1))
    steps = model.grid.every_step()
    curves = model.fitted.predictor(steps, Workers(1)).hazards(Inputs(x)).curves()
    expected = [slow_survival(model, row) for row in x]
    assert curves.survival[:, 1:] == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize("columns", [3, 40])
@pytest.mark.parametrize("method", ["oblique", "boosted"])
def test_a_table_of_leaves_gives_what_one_row_at_a_time_does(method, columns):
    """Many rows use the table, and one does not. Eleven trees leave a part of it unfilled."""
    frame = noise(400, columns).assign(time=lambda d: d.time + 9 * (d.x0 > 0))
    params = {"trees": 11, "tune": False} if method == "oblique" else {}
    model = SurvivalForest(method=method, trust="x0", **params).fit(frame).model_
    x = encoded(model, noise(1100, columns, seed=1))
    predictor = model.fitted.predictor(ALL, Workers(1))
    for subject in (NEW_SUBJECTS, np.arange(len(x), dtype="u4")):
        inputs, rows = Inputs(x, subject), np.arange(0, len(x), 57)
        together = risks(predictor.hazards(inputs))[rows]
        alone = [risks(predictor.hazards(inputs.take([row])))[0] for row in rows]
        assert np.unique(together[:, -1]).size > 1
        np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_walking_again_equals_walking_from_the_root(method, wide):
    frame = noise(120, 150) if wide else cohort(300).drop(columns="id")
    model = SurvivalForest(**small(method)).fit(frame).model_
    x = encoded(model, frame)[:60]
    other, predictor = x[::-1].copy(), model.fitted.predictor(ALL, Workers(1))
    for subject in (NEW_SUBJECTS, np.arange(60, dtype="u4")):
        own, *altered = risks(predictor.altered(Inputs(x, subject), other)).reshape(-1, 60, 3)
        np.testing.assert_allclose(own, risks(predictor.hazards(Inputs(x, subject))))
        for feature in range(min(len(model.encoding.features), 12)):
            changed, columns = x.copy(), np.flatnonzero(model.encoding.bins.source == feature)
            changed[:, columns] = other[:, columns]
            np.testing.assert_allclose(
                altered[feature], risks(predictor.hazards(Inputs(changed, subject)))
            )


def test_columns_that_only_flip_a_split_together_are_noticed():
    frame = cohort(3000).drop(columns="id")
    frame["site"] = np.random.default_rng(0).choice(list("abcdef"), len(frame))
    model = SurvivalForest(trees=10, tune=False).fit(frame).model_
    x = encoded(model, frame)
    other, predictor = x[::-1].copy(), model.fitted.predictor(ALL, Workers(1))
    altered = risks(predictor.altered(Inputs(x), other)).reshape(-1, len(x), 3)[1:]
    for feature in range(len(model.encoding.features)):
        changed, columns = x.copy(), np.flatnonzero(model.encoding.bins.source == feature)
        changed[:, columns] = other[:, columns]
        assert np.array_equal(altered[feature], risks(predictor.hazards(Inputs(changed))))


@pytest.mark.parametrize("causes", [1, 2])
def test_joined_batches_equal_one_batch_however_they_grow(causes):
    rng = np.random.default_rng(0)
    x, time = rng.integers(-50, 50, (500, 3)), rng.integers(1, 20, 500)
    sample = sample_of(x, time, rng.integers(0, causes + 1, 500))[0]
    fixed = BAGS | {"mtry": 1, "min_leaf": 2, "min_split": 2, "aggregate": "survival"}
    batches = [
        TreeTask(Rsf(max_depth=depth, **fixed), slice(tree, tree + 1))
        for tree, depth in enumerate([0, 0, 1, 3, 30, 30, 2])
    ]
    parts = [grow_batch(sample, batch) for batch in batches]
    for name, array in join(parts, len(parts))._asdict().items():
        items = np.diff if name.endswith("_start") else np.asarray
        assert np.array_equal(
            items(array), np.concatenate([items(getattr(p, name)) for p in parts])
        )


@pytest.mark.parametrize("resample", ["subjects", "periods"])
def test_merging_alike_rows_changes_no_discrete_tree(resample):
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, [3, 2, 6, 3, 2], (150, 5))
    *x, time, status, late = rng.choice(kinds, 700).T
    sample = sample_of(np.transpose(x), time + 2, status, entry=late)[0]
    fixed = BAGS | {"mtry": 3, "min_split": 2, "max_depth": 9, "resample": resample}
    plain, merged = (
        grow_batch(sample, TreeTask(Discrete(first_alike=alike, **fixed), slice(0, 5)))
        for alike in (NONE_ALIKE, first_alike(sample))
    )
    assert np.unique(first_alike(sample)).size == len(np.unique([*x, time, status, late], axis=1).T)
    assert plain.left.size > 100
    assert all(map(np.array_equal, plain, merged))


@kernel
def fill_bag(sample, rules, work):
    return draw_bag(sample, rules.bagging, 0, work)


def gain(criterion, y, weight, left):
    ones, zeros = weight * y, weight * (1 - y)
    if criterion == "gini":
        impurity = [2 * ones[s].sum() * zeros[s].sum() / weight[s].sum() for s in (left, ~left)]
        return 2 * ones.sum() * zeros.sum() / weight.sum() - sum(impurity)
    rates = [(ones[s].sum() / ones.sum(), zeros[s].sum() / zeros.sum()) for s in (left, ~left)]
    return sum((true**0.5 - false**0.5) ** 2 for true, false in rates)


@pytest.mark.parametrize("resample", ["subjects", "periods"])
@pytest.mark.parametrize("criterion", ["hellinger", "gini"])
def test_a_discrete_tree_is_the_one_grown_on_the_augmented_matrix(criterion, resample):
    rng = np.random.default_rng(3)
    time = rng.integers(1, 9, 150)
    entry = rng.integers(0, time) * (rng.random(150) < 0.3)
    sample, _ = sample_of(rng.integers(-6, 6, (150, 2)), time, rng.random(150) < 0.7, entry=entry)
    fixed = BAGS | {"mtry": 3, "min_split": 25, "first_alike": NONE_ALIKE}
    parameters = Discrete(split=criterion, resample=resample, **fixed)
    trees = grow_batch(sample, TreeTask(parameters, slice(0, 1)))
    fill_bag(sample, parameters.rules, work := parameters.workspace(sample))

    spans = enumerate(zip(sample.entry, sample.step, strict=True))
    row, period = np.array([(i, t) for i, (a, b) in spans for t in range(a + 1, b + 1)]).T
    matrix, y = np.c_[sample.x[row, :2], period], sample.status[row] * (period == sample.step[row])
    weight = work.bag_weight[row].astype(float)
    if resample == "periods":
        weight *= work.period_draws[row, period] - work.period_draws[row, period - 1]

    def check(node, here):
        x, ys, ws = matrix[here], y[here], weight[here]
        splittable = ws.sum() >= 25 and 0 < ys.sum() < ys.size
        cuts = [column <= cut for column in x.T for cut in np.unique(column)[:-1]] * int(splittable)
        best = max((gain(criterion, ys, ws, left) for left in cuts), default=0)
        if trees.left[node] == 0:
            _, periods, events = tallies(trees, node)
            assert best < 1e-5
            assert (periods[-1], events[-1]) == (ws.sum(), ws @ ys)
            return 1
        term = trees.term_start[node]
        if term < trees.term_start[node + 1]:
            left = matrix[:, trees.column[term]] <= trees.threshold[node]
        else:
            left = period <= last_period(trees, trees.left[node])
        assert gain(criterion, ys, ws, left[here]) == pytest.approx(best, rel=1e-4)
        return check(trees.left[node], here & left) + check(node + 1, here & ~left)

    assert check(0, weight > 0) > 15


def last_period(trees, node):
    """Going right always keeps a node's last period."""
    while trees.left[node]:
        node += 1
    return tallies(trees, node)[0][-1]


def test_cif_does_not_favour_features_with_many_values():
    chosen = np.zeros(4)
    for seed in range(300):
        frame, rng = noise(120, 1, seed), np.random.default_rng(seed + 1000)
        frame = frame.assign(binary=rng.integers(0, 2, 120), few=rng.integers(0, 4, 120))
        frame["levels"] = rng.choice(list("abcdefgh"), 120)
        params = {"trees": 1, "max_depth": 1, "mtry": 4, "significance": 1, "sample_fraction": 1}
        model = SurvivalForest(method="cif", jobs=1, **params).fit(frame).model_
        chosen[model.encoding.bins.source[model.fitted.learner.trees.column[0]]] += 1
    assert chosen / 300 == pytest.approx([0.25] * 4, abs=0.075)


def test_cif_stops_when_nothing_is_significant():
    model = SurvivalForest(method="cif", trees=20, significance=1e-6).fit(noise(200, 5)).model_
    assert not model.fitted.learner.trees.left.any()


def test_gamma_makes_orsf_splits_sparser():
    frame = noise(300, 25)
    forests = [SurvivalForest(method="orsf", trees=10, gamma=g).fit(frame) for g in (0, 5)]
    dense, sparse = (
        f.model_.fitted.learner.trees.column.size
        / np.count_nonzero(f.model_.fitted.learner.trees.left)
        for f in forests
    )
    assert dense > sparse + 1
