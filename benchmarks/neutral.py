"""The default's rank in the neutral benchmark of Burk et al. (2024).

Usage: neutral.py CLONE [open | all]. CLONE is a clone of slds-lmu/paper_2023_survival_benchmark,
which has the data, the folds and the learners' scores. Reading those scores needs Rscript on PATH.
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

# The half of the study's tasks that may guide our choices. The rest only judge a finished release.
OPEN = (
    "CarpenterFdaData aids2 bladder0 check_times child colrec e1684 flchain gbsg kidtran metabric "
    "mgus nafld1 support tumor veteran whas"
)
LAST_SHARE, MOST_TIMES = 0.8, 400
FOLDS, FEW_ROWS = 3, 2000  # the study's first cross-validation is run, or on few rows its first two
RDS_TO_CSV = 'write.csv(readRDS(gzcon(file("stdin", "rb"))), row.names = FALSE)'


def content(clone, path):
    return subprocess.check_output(["git", "-C", clone, "show", f"HEAD:{path}"])


def read(clone, path):
    return pd.read_csv(io.BytesIO(content(clone, path)))


def published_gains(clone):
    """(tasks, learners) for those tuned on this score, and each task's number of folds."""
    stored = content(clone, "results/production/scores.rds")
    table = subprocess.check_output(["Rscript", "-e", RDS_TO_CSV], input=stored)
    scores = pd.read_csv(io.BytesIO(table)).query("tune_measure != 'harrell_c'")
    rows = {task: len(read(clone, f"datasets/{task}.csv")) for task in scores.task_id.unique()}
    folds = {task: FOLDS * (2 if count < FEW_ROWS else 1) for task, count in rows.items()}
    scores = scores[scores.iteration <= scores.task_id.map(folds)]
    means = scores.pivot_table("isbs", "task_id", "learner_id")
    return 100 * (1 - means.div(means.KM, axis=0)), folds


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


def gain(clone, task, last_fold):
    data = read(clone, f"datasets/{task}.csv").rename(columns={"status": "event"})
    folds, scores = read(clone, f"resamplings/repeated_cv/{task}.csv"), []
    forest = SurvivalForest(features=list(data.columns.drop(["time", "event"])))
    for _, fold in folds[folds.iteration <= last_fold].groupby("iteration"):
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


def main(clone, part="open"):
    gains, folds = published_gains(clone)
    gains = gains if part == "all" else gains.loc[OPEN.split()]
    print_head("Gain over Kaplan-Meier", "Task", "default", "The study's best")
    own = []
    for task, best in gains.max(axis=1).items():
        own.append(gain(clone, task, folds[task]))
        print_row(task, own[-1], best)
    gains = gains.assign(survforest=own)
    print_head(f"Among {gains.shape[1]} learners", "Learner", "Mean rank", "Mean gain")
    for learner, rank in gains.rank(axis=1, ascending=False).mean().nsmallest(5).items():
        print_row(learner, rank, gains[learner].mean())


if __name__ == "__main__":
    main(*sys.argv[1:])
