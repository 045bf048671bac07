"""The summary names the features that a model leans on, and its gist reaches a log."""

import numpy as np
import pandas as pd
import pytest
from helpers import FRAME, METHODS, censored, fit, small

from survforest_cli import SurvivalForest


def planted(rows, columns):
    """x17 matters most, and then x3, whose effect is U-shaped."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    life = rng.exponential(8 * np.exp(-1.2 * x[:, 17] - 0.5 * (x[:, 3] ** 2 - 1)))
    return pd.DataFrame(x).add_prefix("x").assign(**censored(rng, life, np.full(rows, 12), True))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_names_what_it_leans_on(method):
    shares = SurvivalForest(**small(method)).fit(planted(300, 20)).summary()["leans_on"]
    assert next(iter(shares)) == "x17" and shares["x17"] > 0.3
    assert len(shares) <= 5 and sum(shares.values()) <= 1.03


def test_a_bent_effect_is_named_among_many_columns():
    shares = SurvivalForest(method="boosted").fit(planted(1500, 60)).summary()["leans_on"]
    assert list(shares)[:2] == ["x17", "x3"]


def test_a_piped_summary_leaves_its_gist_in_the_log(sf):
    result = fit(sf, FRAME)
    shares = result.json["leans_on"]
    assert f"Harrell's C {result.json['out_of_bag']['harrell_c']:.3f}" in result.err
    assert f"Leans most on: age {shares['age']:.0%}" in result.err
    assert list(sf("inspect d.sforest --json").json["leans_on"].items()) == list(shares.items())
    assert not fit(sf, FRAME, "-q").err
