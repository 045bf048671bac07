"""The default in the neutral benchmark of Burk et al. (2024). Usage: neutral.py CLONE [TASK ...]

CLONE is a git clone of slds-lmu/paper_2023_survival_benchmark, which has the data and the folds.
A score is the gain in the integrated Brier score over Kaplan-Meier, in percent. Every column is
named as a feature, as the study's learners had them all.
"""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
from harness import print_head, print_row

from survforest_cli import SurvivalForest

# The half of the study's tasks that may guide our choices, each with the folds that are run.
OPEN = {
    "CarpenterFdaData": 6,
    "aids2": 3,
    "bladder0": 6,
    "check_times": 3,
    "child": 3,
    "colrec": 3,
    "e1684": 6,
    "flchain": 3,
    "gbsg": 3,
    "kidtran": 6,
    "metabric": 6,
    "mgus": 6,
    "nafld1": 3,
    "support": 3,
    "tumor": 6,
    "veteran": 6,
    "whas": 6,
}
LAST_SHARE, MOST_TIMES = 0.8, 400


def read(clone, path):
    return pd.read_csv(
        io.BytesIO(subprocess.check_output(["git", "-C", clone, "show", f"HEAD:{path}"]))
    )


def product_limit(time, happened, at):
    times, step = np.unique(time, return_inverse=True)
    hazard = np.bincount(step, happened) / np.bincount(step)[::-1].cumsum()[::-1]
    return np.r_[1, np.cumprod(1 - hazard)][np.searchsorted(times, at, "right")]


def scored_times(test):
    """Up to the first by which four fifths of the rows have gone."""
    times, counts = np.unique(test.time, return_counts=True)
    gone = (counts.cumsum() - counts) / len(test)
    return times[: np.searchsorted(gone, LAST_SHARE, "right") + 1]


def integrated_brier(survival, train, test, at):
    """With the study's own censoring weights, which come from the training rows."""
    time, event = test[["time"]].to_numpy(), test[["event"]].to_numpy()
    followed = (product_limit(train.time, 1 - train.event, when) for when in (at, time))
    now, then = (np.where(chance > 0, chance, 0.001) for chance in followed)
    losses = np.where(time > at, (1 - survival) ** 2 / now, event * survival**2 / then)
    return np.trapezoid(losses.mean(0), at) / np.ptp(at)


def gain(clone, task, **params):
    data = read(clone, f"datasets/{task}.csv").rename(columns={"status": "event"})
    folds, scores = read(clone, f"resamplings/repeated_cv/{task}.csv"), []
    forest = SurvivalForest(features=list(data.columns.drop(["time", "event"])), **params)
    for _, fold in folds[folds.iteration <= OPEN.get(task, 3)].groupby("iteration"):
        train, test = (data.iloc[fold.row_id[fold.set == part] - 1] for part in ("train", "test"))
        at = scored_times(test)
        asked = np.quantile(at, np.linspace(0, 1, MOST_TIMES), method="lower")
        asked = np.unique(asked.clip(max=train.time.max()))
        survival = forest.fit(train).predict(test, at=asked, type="survival").to_numpy()
        own = survival[:, np.searchsorted(asked, at, "right") - 1]
        curves = own, product_limit(train.time, train.event, at)
        scores.append([integrated_brier(curve, train, test, at) for curve in curves])
    ours, reference = np.mean(scores, axis=0)
    return 100 * (1 - ours / reference)


if __name__ == "__main__":
    print_head("Gain over Kaplan-Meier", "Task", "default")
    gains = []
    for name in sys.argv[2:] or OPEN:
        gains.append(gain(sys.argv[1], name))
        print_row(name, gains[-1])
    print_row("Mean", np.mean(gains))
