"""Runs rftvc's jobs for harness.py, as peers.R does for the R packages."""

import contextlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import rftvc

OUTCOME = ["time", "event", "id", "entry"]


@contextlib.contextmanager
def timed(task):
    print("begin", task, flush=True)
    yield
    print("end", task, flush=True)


def features(frame, train):
    """Categories as codes, which is faster than rftvc's own dummies."""
    x = frame.drop(columns=OUTCOME, errors="ignore")
    for name in x.select_dtypes(exclude="number"):
        x[name] = pd.Index(train[name].unique()).get_indexer(x[name])
    return x.to_numpy(float)


warnings.simplefilter("ignore")
request = json.loads(Path(sys.argv[1]).read_text())
for job in request["jobs"]:
    train = pd.read_csv(job["train"])
    # Its coarse grid is faster, but drops short spans, so small start-stop data is left exact.
    times = None if "entry" in train and len(train) < 5000 else 100
    forest = rftvc.SurvivalForestTV(ntime=times, n_jobs=request["threads"], random_state=1)
    x, y = (
        features(train, train),
        rftvc.make_survival_y(train.time, train.event, train.get("entry")),
    )
    with timed("fit"):
        forest.fit(x, y, train.get("id"))
    for task in job["tasks"]:
        x = features(pd.read_csv(task["data"]), train)
        with timed(task["name"]):
            risk = 1 - forest.predict_survival_function(x, np.array(task["at"], float))
        if task.get("out"):
            pd.DataFrame(risk).to_csv(task["out"], index=False)
