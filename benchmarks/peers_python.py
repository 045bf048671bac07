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


class Shap:
    """The permutation explainer as it comes, on a forest of 100 trees with leaves of 15."""

    def __init__(self, threads):
        import shap
        from sksurv.ensemble import RandomSurvivalForest

        self.package = shap
        self.model = RandomSurvivalForest(min_samples_leaf=15, n_jobs=threads)

    def fit(self, x, data):
        self.model.fit(x, np.rec.fromarrays([data.event > 0, data.time]))
        self.explainer = self.package.PermutationExplainer(self.model.predict, x[:100])
        self.explainer(x[:1], silent=True)  # which compiles its own kernels

    def explain(self, x, at):
        self.explainer(x, silent=True)


class Lightgbm:
    """A discrete hazard model on person-period rows, stopped early on a fifth of the subjects."""

    def __init__(self, threads, leaves=31, rate=0.05, levels=False):
        import lightgbm

        self.package, self.levels = lightgbm, levels
        self.params = {"objective": "binary", "num_leaves": leaves, "learning_rate": rate}
        self.params |= {"lambda_l2": 10, "num_threads": threads, "verbose": -1}

    def fit(self, x, data):
        time, event = data.time.to_numpy(), data.event.to_numpy() == 1
        columns = data.drop(columns=OUTCOME, errors="ignore")
        numbers = [name for name in columns.select_dtypes("number") if not name.endswith("_code")]
        self.categories = np.flatnonzero(~columns.columns.isin(numbers) & self.levels).tolist()
        self.ends = np.unique(np.quantile(time[event], np.arange(1, 21) / 20))
        last = np.searchsorted(self.ends, time)
        # A censored row counts in its last period if it got through half of it.
        middles = np.r_[(self.ends + np.r_[0, self.ends[:-1]]) / 2, np.inf]
        periods = last + (event | (time > middles[last]))
        row = np.repeat(np.arange(len(x)), periods)
        period = np.arange(row.size) - np.repeat(np.cumsum(periods) - periods, periods)
        rows, failed = np.c_[x[row], period].astype("f4"), event[row] & (period == last[row])
        self.train(rows, failed, row % 5 == 0)

    def train(self, rows, failed, held):
        lgb = self.package
        train = lgb.Dataset(rows[~held], failed[~held], categorical_feature=self.categories)
        judge, stop = (
            train.create_valid(rows[held], failed[held]),
            lgb.early_stopping(30, verbose=False),
        )
        self.model = lgb.train(self.params, train, 3000, [judge], callbacks=[stop])

    def hazard(self, rows):
        return self.model.predict(rows)

    def predict(self, x, at):
        needed = min(np.searchsorted(self.ends, at.max()) + 1, self.ends.size)
        hazards = [self.hazard(np.c_[x, np.full(len(x), k)]) for k in range(needed)]
        knots = np.r_[0, self.ends[:needed]]
        passed = np.clip((at[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
        return -np.expm1(passed @ np.log1p(-np.array(hazards))).T


class Catboost(Lightgbm):
    """The same model of person-periods, with CatBoost's ordered statistics for categories."""

    def __init__(self, threads):
        import catboost

        self.levels = True
        self.model = catboost.CatBoostClassifier(
            600, 0.15, thread_count=threads, verbose=0, allow_writing_files=False
        )

    def train(self, rows, failed, held):
        fitted, judge = ((self.frame(rows[own]), failed[own] * 1) for own in (~held, held))
        self.model.fit(*fitted, self.categories, eval_set=judge, early_stopping_rounds=30)

    def hazard(self, rows):
        return self.model.predict_proba(self.frame(rows))[:, 1]

    def frame(self, rows):
        return pd.DataFrame(rows).astype(dict.fromkeys(self.categories, int))


class SurvivalBoost:
    def __init__(self, threads):
        import hazardous

        self.model = hazardous.SurvivalBoost(show_progressbar=False, random_state=1)

    def fit(self, x, data):
        self.model.fit(x, pd.DataFrame({"event": data.event, "duration": data.time}))

    def predict(self, x, at):
        return 1 - self.model.predict_survival_function(x, at)


PEERS = {"rftvc": Rftvc, "sksurv": Sksurv, "lightgbm": Lightgbm, "hazardous": SurvivalBoost}
PEERS |= {"shap": Shap, "catboost": Catboost}
PEERS["lightgbm-levels"] = lambda threads: Lightgbm(threads, levels=True)
PEERS["lightgbm-8"] = lambda threads: Lightgbm(threads, leaves=8, rate=0.12)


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
    if task["call"] == "read":
        with timed(task["name"]):
            pd.read_csv(task["data"])
        return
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
            case "explain":
                peer.explain(x, at)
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
    peer, train = PEERS[request["peer"]](request["threads"]), None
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
