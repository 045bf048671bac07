"""Time comparisons of two models. Usage: validation.py [PART ...]. Prints rows of timings.csv.

`bootstrap` needs Rscript with riskRegression on PATH. Both sides are given fixed predictions at
three horizons. Score gives AUC and Brier contrasts alone, and its time leaves out starting R and
reading the table. Ours is the whole command, with every metric.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SURVFOREST, Timing, ours, record
from speed import in_scratch_folder, model, table

HORIZONS = (2, 5, 8)
# Score's own split.method refits the models, so fixed predictions are resampled around it.
SCORE = """
suppressMessages({library(survival); library(prodlim); library(riskRegression)})
rounds <- as.integer(commandArgs(TRUE)[1]); at <- as.numeric(commandArgs(TRUE)[-1])
d <- read.csv("ours.csv"); columns <- paste0("risk_", at)
ours <- as.matrix(d[columns]); theirs <- as.matrix(read.csv("theirs.csv")[columns])
gaps <- function(rows) {
  s <- Score(list(theirs = theirs[rows, ], ours = ours[rows, ]), Hist(time, event) ~ 1,
             d[rows, c("time", "event")], times = at, null.model = FALSE, se.fit = FALSE)
  c(s$AUC$contrasts$delta.AUC, s$Brier$contrasts$delta.Brier)
}
whole <- gaps(seq_len(nrow(d))); set.seed(1)
seconds <- system.time(drawn <- replicate(rounds, gaps(sample(nrow(d), replace = TRUE))))[[3]]
cat(seconds, sprintf("%.10f", c(whole, diff(apply(drawn, 1, quantile, c(0.025, 0.975))))))
"""


def write_tables(rows):
    rng = np.random.default_rng(0)
    log_rate = rng.normal(size=rows) - 2.5
    failure, end = rng.exponential(np.exp(-log_rate)), rng.uniform(0, 20, rows)
    outcome = {"time": np.minimum(failure, end), "event": (failure <= end) * 1}
    for name, noise in (("ours", 0.3), ("theirs", 0.6)):
        rate = np.exp(log_rate + noise * rng.normal(size=rows))
        risks = {f"risk_{at}": -np.expm1(-rate * at) for at in HORIZONS}
        pd.DataFrame(outcome | risks).to_csv(f"{name}.csv", index=False)


def bootstrap(rows=10_000, rounds=500):
    """The two sides' differences and widths go to standard error."""
    write_tables(rows)
    line = f"evaluate ours.csv --against theirs.csv --json --bootstrap {rounds}"
    document = subprocess.check_output([SURVFOREST, *line.split(), "-q"])
    Path("score.R").write_text(SCORE)
    printed = subprocess.check_output(["Rscript", "score.R", *map(str, (rounds, *HORIZONS))])
    seconds, *figures = map(float, printed.split())
    peers = {"riskRegression": {"fit": Timing(seconds)}}
    record(f"{rounds} bootstrap rounds, two models, {rows:,} rows", ours(line), peers)
    horizons = json.loads(document)["comparisons"][0]["horizons"]
    found = [
        (m, at["time"], at[m], np.ptp(at[f"{m}_ci"])) for m in ("auc", "brier") for at in horizons
    ]
    both = pd.DataFrame(found, columns=["metric", "time", "difference", "width"])
    both["Score's difference"], both["Score's width"] = np.reshape(figures, (2, -1))
    print(both.round(6).to_string(index=False), file=sys.stderr)


def growth():
    line = f"evaluate {model()} {{}} --against {model('--method cox')}"
    for rows in (100_000, 1_000_000):
        record(f"evaluate --against, {rows:,} rows", ours(line.format(table(rows))))
    for rows in (5000, 50_000):
        page = ours(f"{line.format(table(rows))} -o report.html")
        record(f"evaluate --against -o report.html, {rows:,} rows", page)


if __name__ == "__main__":
    in_scratch_folder({"bootstrap": bootstrap, "growth": growth})
