"""Save a small model of each kind, with its predictions, for a new format version.

Usage: python make.py FOLDER, with the tests' folder on PYTHONPATH. Never rerun it for a
version that has been released: those files are what later releases must open.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import METHODS, cohort

from survforest_cli import SurvivalForest

ROWS = 300
folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
frame = cohort(ROWS).assign(site=rng.choice(list("abcdefghijklmnopqrst"), ROWS))
frame = frame.assign(cause=frame.event * rng.integers(1, 3, ROWS), w=rng.integers(1, 4, ROWS))
frame = frame.assign(entry=rng.integers(0, frame.time) // 2)
joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 30, ROWS), "D")
left = (joined + pd.to_timedelta(frame.time.to_numpy(), "D")).where(frame.event == 1)
frame.assign(joined=joined, left=left).to_csv(folder / "training.csv", index=False)
visits = pd.DataFrame({"id": frame.id.repeat(2), "seen": joined.repeat(2)})
visits["seen"] += pd.to_timedelta(np.tile([0, 3], ROWS), "D")
visits.assign(score=rng.integers(0, 9, 2 * ROWS)).to_csv(folder / "visits.csv", index=False)
frame, visits = pd.read_csv(folder / "training.csv"), pd.read_csv(folder / "visits.csv")

FEW, AS_OF = {"trees": 6}, "2020-02-10"
kinds = {method: {"method": method} | FEW for method in METHODS}
kinds |= {
    "oblique": {"trees": 85, "max_depth": 2},  # enough to be recalibrated and corrected
    "boosted": {"method": "boosted"},
    "cox": {"method": "cox", "knots": 3},
    "designs": FEW | {"event": "cause", "event_value": 1, "competing": 2},
    "replicated": FEW | {"replicates": 4},
    "selected": FEW | {"select": 2},
    "updated": FEW,
    "dated": FEW | {"start": "joined", "end": "left", "as_of": AS_OF, "visit_time": "seen"},
}
kinds["designs"] |= {"weights": "w", "entry": "entry"}
parts, summaries = [], {}
for name, params in kinds.items():
    dated = name == "dated"
    features = "age,stage,noise,smoker,site" + ",score" * dated
    tables = {"visits": visits} if dated else {}
    model = SurvivalForest(id="id", features=features, **params).fit(frame, **tables)
    if name == "updated":
        model = model.recalibrate(cohort(ROWS, seed=1).assign(site="a"))
    model.save(folder / f"{name}.sforest")
    summaries[name] = model.summary()
    asked = {"as_of": "2020-01-25", "extrapolate": True} if dated else {}
    for oob in (False,) if name in ("selected", "updated", "dated") else (False, True):
        risks = model.predict(frame, at=[3, 9], oob=oob, **tables, **asked)
        parts.append(risks[:12].assign(model=name, oob=oob))
pd.concat(parts).to_csv(folder / "expected.csv", index=False)
(folder / "summaries.json").write_text(json.dumps(summaries) + "\n")
