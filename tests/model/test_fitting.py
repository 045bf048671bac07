"""What `fit` accepts, refuses and leaves out, and whether its accuracy is honest."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FRAME, METHODS, censored, cohort, fit, noise, sample_of, shell, small

from survforest_cli import SurvivalForest
from survforest_cli.methods.forest.parameters import continuous_defaults
from survforest_cli.methods.settings import Settings


def out_of_bag_c(frame, **params):
    return SurvivalForest(**params).fit(frame).summary()["out_of_bag"]["harrell_c"]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("time", -1, "negative"),
        ("time", None, "missing"),
        ("event", None, "missing"),
        ("age", "12,5", "'12,5' is not a number"),
        ("age", "<5", "--categorical"),
        ("age", "inf", "infinite"),
    ],
)
def test_a_bad_cell_is_located(sf, column, value, words):
    frame = cohort(300).astype(object)
    frame.loc[40, column] = value
    message = fit(sf, frame, status=2).err
    assert f"d.csv, row 42, column '{column}'" in message and words in message


def test_nothing_to_fit(sf):
    assert "no events" in fit(sf, cohort(50).assign(event=0), status=2).err
    assert "no usable feature" in fit(sf, cohort(50)[["time", "event"]].assign(x=1), status=2).err


@pytest.mark.parametrize("method", METHODS)
def test_repeated_subjects_do_not_flatter_the_model(method):
    frame = noise(300, 5).assign(id=range(300))
    assert out_of_bag_c(pd.concat([frame] * 3), id="id", method=method) == pytest.approx(
        0.5, abs=0.07
    )


def test_many_levels_help_when_real_and_do_not_leak_when_not():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 400, 4000)
    frame = noise(4000, 2).assign(site=[f"site{number}" for number in level])
    assert out_of_bag_c(frame, trees=100) == pytest.approx(0.5, abs=0.025)
    rate = np.exp(rng.normal(size=400))[level]
    frame = frame.assign(**censored(rng, rng.exponential(1 / rate), rng.uniform(0, 3, 4000)))
    assert out_of_bag_c(frame, trees=100) > 0.66


def test_informative_missingness_is_used():
    rng, frame = np.random.default_rng(0), noise(1000, 3)
    absent = rng.random(1000) < 0.4
    outcome = censored(rng, rng.exponential(np.exp(-2.0 * absent)), rng.uniform(0, 3, 1000))
    assert out_of_bag_c(frame.assign(x0=frame.x0.mask(absent), **outcome), trees=50) > 0.66


def test_too_few_rows_to_split_gives_advice(sf):
    assert "--min-leaf" in fit(sf, cohort(8)).err


@pytest.mark.parametrize("line", ["--sample-fraction 1", "--method discrete --resample periods"])
def test_with_no_row_out_of_bag_accuracy_is_unavailable(sf, refused, line):
    summary = fit(sf, cohort(200), line).json
    assert summary["out_of_bag"] is None and summary["out_of_bag_unavailable"]
    refused("evaluate d.sforest d.csv", "training data", "--folds")


@pytest.mark.parametrize("method", METHODS)
def test_the_model_depends_on_neither_jobs_nor_format_nor_order(sf, method):
    frame = cohort(2500).assign(id=lambda d: "MARKER" + d.id)
    frame.to_csv("d.csv", index=False)
    frame.sample(frac=1, random_state=0).to_parquet("d.parquet", index=False)
    trees = f"--trees {400 if method == 'oblique' else 90}" if "trees" in small(method) else ""
    line = f"--id id --method {method} {trees}"
    sf(f"fit d.csv --jobs 1 -o one.sforest {line}")
    sf(f"fit d.parquet --jobs 2 -o two.sforest {line}")
    sf(f"fit d.csv --seed 5 -o other.sforest {line}")
    one, two, other = (Path(f"{name}.sforest").read_bytes() for name in ("one", "two", "other"))
    assert one == two != other
    assert b"MARKER" not in one + zipfile.ZipFile("one.sforest").read("manifest.json")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--alpha 0.3", "--alpha does not apply to --method oblique"),
        ("--method rsf --no-tune", "--no-tune does not apply"),
        ("--method cox --trees 5", "--trees does not apply"),
        ("--method forest", "must be one of"),
        ("--trees 1000000", "at most 10,000"),
        ("--trees many", "--trees"),
        ("--mtry 99", "encoded columns"),
        ("--exclude agee", "Did you mean 'age'?"),
        ("--features time,age", "another role"),
    ],
)
def test_wrong_options_are_explained(data, refused, line, words):
    refused(f"fit train.csv {line}", words)


def test_inspect_repeats_the_summary(sf, data):
    assert sf("fit train.csv --trees 9").out == sf("inspect train.sforest").out


def test_cox_reports_coefficients_in_the_users_units():
    summary = SurvivalForest(method="cox").fit(cohort(5000)).summary()
    slopes = summary["coefficients"]
    assert slopes["age"] == pytest.approx(1 / 12, rel=0.15)
    assert slopes["stage = III"] - slopes["stage = I"] == pytest.approx(1, abs=0.15)


def interactions(rows, seed):
    rng = np.random.default_rng(seed)
    frame = noise(rows, 24, seed)
    x = frame.to_numpy()
    rate = np.exp(1.5 * (x[:, :12].sum(1) > 0) - 1.5 * (x[:, 12:24].sum(1) > 0))
    return frame.assign(
        **censored(rng, np.random.default_rng(seed + 9).exponential(1 / rate), np.ones(rows))
    )


def test_tuning_helps_stays_honest_and_respects_the_user():
    train, test = interactions(4000, 0), interactions(8000, 1)
    tuned, fixed = (SurvivalForest(trees=200, tune=tune).fit(train) for tune in (True, False))

    def metric(model, frame, name):
        return model.evaluate(frame, at=0.5).set_index("metric").value[name]

    assert tuned.summary()["tuned"]["mtry"] == 24
    assert metric(tuned, test, "scaled_brier") > metric(fixed, test, "scaled_brier") + 0.02
    assert metric(tuned, train, "auc") == pytest.approx(metric(tuned, test, "auc"), abs=0.02)
    assert metric(tuned, test, "calibration_slope") == pytest.approx(1, abs=0.15)
    assert SurvivalForest(trees=20, mtry=3).fit(train).summary()["settings"]["mtry"] == 3


def test_a_table_is_not_replaced_by_a_model(data, refused):
    refused("fit train.csv -o test.csv", "looks like a table")


def test_a_forest_that_cannot_split_ranks_no_one():
    assert out_of_bag_c(cohort(300), max_depth=0) == 0.5


@pytest.mark.parametrize(
    ("rows", "events", "fraction"),
    [(100_000, 90_000, 0.632), (10**6, 10**4, 0.4), (10**6, 800_000, 0.2), (10**7, 10**5, 0.04)],
)
def test_a_trees_sample_is_bounded_in_rows_and_in_events(rows, events, fraction):
    one = sample_of([[0]], [1], [1])[0]
    sample = one._replace(step=np.ones(rows), weight=np.ones(rows), status=np.arange(rows) < events)
    defaults = continuous_defaults(Settings(), sample._replace(subject=np.arange(rows)))
    assert defaults["sample_fraction"] == fraction
    assert defaults["min_leaf"] == round(rows * fraction / 5000)


def test_one_huge_weight_is_named(sf):
    result = fit(sf, cohort(5000).assign(w=[10_000] + [1] * 4999), "--weights w")
    assert result.json["effective_sample_size"] == 2.2 and "effective sample size" in result.err


def test_tuning_is_reported_only_if_it_ran(sf):
    assert fit(sf, FRAME).json["tuned"] is not None
    assert fit(sf, FRAME[:40]).json["tuned"] is None


def test_the_model_does_not_depend_on_the_threads_of_a_matrix_product(sf):
    cohort(5000).to_csv("d.csv", index=False)
    sf("fit d.csv --method boosted")
    threaded = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert shell("fit d.csv --method boosted -o two.sforest", env=threaded).returncode == 0
    assert Path("two.sforest").read_bytes() == Path("d.sforest").read_bytes()
