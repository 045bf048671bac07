"""`importance` and `pdp`."""

import numpy as np
import pandas as pd
import pytest
from helpers import censored, cohort, noise

from survforest_cli import SurvivalForest


def test_negation_needs_coefficients(sf, data, refused):
    assert sf("importance m.sforest test.csv --kind negation").table.feature[0] == "age"
    sf("fit train.csv --method rsf --trees 5")
    refused("importance train.sforest test.csv --kind negation", "permutation")


def test_the_standard_error_covers_noise():
    frame = pd.concat([cohort(1500), noise(1500, 20, 7).filter(like="x")], axis=1)
    ranked = SurvivalForest(trees=100).fit(frame).importance(frame).set_index("feature")
    z = ranked.importance / ranked.se
    assert z[["age", "stage"]].min() > 4 and z.filter(like="x").abs().max() < 4


def test_partial_dependence_recovers_a_u_shape():
    rng, frame = np.random.default_rng(4), noise(5000, 3)
    frame = frame.assign(
        **censored(rng, rng.exponential(np.exp(-(frame.x0**2) / 2)), np.full(5000, 2.0))
    )
    curve = SurvivalForest(trees=100).fit(frame).partial_dependence(frame, "x0", at=0.5, rows=500)
    assert len(curve) == 20 and curve.value.abs().max() < 1.9
    assert curve["mean"].tolist() == pytest.approx(
        -np.expm1(-0.5 * np.exp(curve.value**2 / 2)), abs=0.07
    )


def test_partial_dependence_is_the_mean_of_altered_predictions(sf, data):
    line = "pdp m.sforest test.csv --feature age --values 50,70 --by stage --at 4,9"
    table, curves = sf(line).table, sf(f"{line} --ice").table
    assert table.columns.tolist() == [
        "feature",
        "value",
        "by",
        "by_value",
        "time",
        "mean",
        "p25",
        "p50",
        "p75",
    ]
    pd.read_csv("test.csv").assign(age=70, stage="II").to_csv("altered.csv", index=False)
    risk = sf("predict m.sforest altered.csv --at 9").table.risk_9
    cell = "value == 70 and by_value == 'II' and time == 9"
    assert curves.query(cell).risk.tolist() == risk.tolist()
    assert table.query(cell).iloc[0][["mean", "p50"]].tolist() == pytest.approx(
        [risk.mean(), risk.median()]
    )


def test_variable_dependence_uses_the_unaltered_rows(sf, data):
    table = sf("pdp m.sforest test.csv --feature smoker --observed --at 5").table
    scored = sf("predict m.sforest test.csv --at 5 --keep smoker").table
    assert dict(zip(table.value, table["mean"], strict=True)) == pytest.approx(
        scored.groupby("smoker").risk_5.mean().to_dict()
    )
    points = sf("pdp m.sforest test.csv --feature age --observed --ice --at 5").table
    assert points.risk.equals(scored.risk_5) and points.value.equals(pd.read_csv("test.csv").age)


def test_a_wrong_feature_or_level_is_explained(data, refused):
    refused("pdp m.sforest test.csv --feature agee", "Did you mean 'age'?")
    refused("pdp m.sforest test.csv --feature stage --values IV", "'III'")
