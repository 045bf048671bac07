"""Runs a Python peer's jobs for harness.py, as peers.R does for the R packages."""

import contextlib
import json
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

OUTCOME = ["time", "event", "id", "entry"]


class Rftvc:
    def __init__(self, threads):
        import rftvc

        self.package, self.threads = rftvc, threads

    def fit(self, x, data):
        # Its coarse grid is faster, but drops short spans, so small start-stop data is left exact.
        times = None if "entry" in data and len(data) < 5000 else 100
        self.model = self.package.SurvivalForestTV(ntime=times, n_jobs=self.threads, random_state=1)
        y = self.package.make_survival_y(data.time, data.event, data.get("entry"))
        self.model.fit(x, y, data.get("id"))

    def predict(self, x, at):
        return 1 - self.model.predict_survival_function(x, at)

    def evaluate(self, x, data, at):
        points = min(100, 50_000_000 // len(x))  # as ours
        risk = self.predict(x, np.linspace(0, at.max(), points + 1)[1:])
        y = self.package.make_survival_y(data.time, data.event)
        self.package.metrics.concordance_index_cp(y, risk[:, -1])


class Sksurv:
    """The path of an elastic-net Cox model, for five folds and for all rows, with no scoring."""

    def __init__(self, threads):
        import joblib
        from sksurv.linear_model import CoxnetSurvivalAnalysis

        self.joblib, self.estimator, self.threads = joblib, CoxnetSurvivalAnalysis, threads

    def fit(self, x, data):
        y = np.rec.fromarrays([data.event > 0, data.time])

        def path(fold):
            kept = np.arange(len(x)) % 5 != fold
            self.estimator(n_alphas=40, l1_ratio=0.1, normalize=True).fit(x[kept], y[kept])

        self.joblib.Parallel(self.threads, "threading")(map(self.joblib.delayed(path), range(6)))


@contextlib.contextmanager
def timed(name):
    print("begin", os.getpid(), name, flush=True)
    try:
        yield
    except Exception:
        print("failed", flush=True)
        raise
    print("end", re.search("VmHWM.*", Path("/proc/self/status").read_text())[0], flush=True)


def features(frame, train):
    """Categories as codes, which is faster than dummies."""
    x = frame.drop(columns=OUTCOME, errors="ignore")
    for name in x.select_dtypes(exclude="number"):
        x[name] = pd.Index(train[name].unique()).get_indexer(x[name])
    return x


def predict_with(peer, x, column, values, at):
    own, x[:, column] = x[:, column].copy(), values
    peer.predict(x, at)
    x[:, column] = own


def run(peer, task, train):
    data, at = pd.read_csv(task["data"]), np.array(task["at"])
    columns = features(data, data if task["call"] == "fit" else train)
    x = np.array(columns, float)
    with timed(task["name"]):
        match task["call"]:
            case "fit":
                peer.fit(x, data)
            case "predict":
                risk = peer.predict(x, at)
            case "evaluate":
                peer.evaluate(x, data, at)
            case "importance":
                for column in range(x.shape[1]):
                    predict_with(peer, x, column, np.random.permutation(x[:, column]), at)
            case "pdp":
                column, shares = (
                    columns.columns.get_loc(task["feature"]),
                    np.linspace(0.05, 0.95, 20),
                )
                for value in np.unique(np.quantile(x[:, column], shares, method="lower")):
                    predict_with(peer, x, column, value, at)
    if "out" in task:
        pd.DataFrame(risk).to_csv(task["out"], index=False)


def main(request):
    peer, train = {"rftvc": Rftvc, "sksurv": Sksurv}[request["peer"]](request["threads"]), None
    for job in request["jobs"]:
        if "train" in job:
            train = pd.read_csv(job["train"])
            x = features(train, train).to_numpy(float)
            with timed("fit"):
                peer.fit(x, train)
        for task in job["tasks"]:
            if "limit" in task:
                fork = multiprocessing.get_context("fork").Process(
                    None, run, args=(peer, task, train)
                )
                fork.start()
                fork.join()
            else:
                run(peer, task, train)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(json.loads(Path(sys.argv[1]).read_text()))
