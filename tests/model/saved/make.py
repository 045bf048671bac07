"""Save one tiny model per method, with its predictions, for a new format version.

Usage: python make.py FOLDER, with the tests' folder on PYTHONPATH. Never rerun it for a
version that has been released: those files are what later releases must open.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import METHODS, cohort

from survforest_cli import SurvivalForest

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
frame = cohort(120).assign(site=rng.choice(list("abcdefghijklmnopqrst"), 120))
frame = frame.assign(cause=frame.event * rng.integers(1, 3, 120), w=rng.integers(1, 4, 120))
frame = frame.assign(entry=rng.integers(0, frame.time) // 2)
frame.to_csv(folder / "training.csv", index=False)
frame = pd.read_csv(folder / "training.csv")

kinds = {method: {"method": method} for method in METHODS}
kinds["designs"] = {
    "event": "cause",
    "event_value": 1,
    "competing": 2,
    "weights": "w",
    "entry": "entry",
}
parts = []
for name, params in kinds.items():
    trees = {} if name == "cox" else {"trees": 12}
    model = SurvivalForest(id="id", features="age,stage,noise,smoker,site", **params, **trees).fit(
        frame
    )
    model.save(folder / f"{name}.sforest")
    for oob in (False, True):
        parts.append(model.predict(frame, at=[3, 9], oob=oob)[:12].assign(model=name, oob=oob))
pd.concat(parts).to_csv(folder / "expected.csv", index=False)
