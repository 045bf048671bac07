"""Time a paired bootstrap of two models, against riskRegression::Score on the same resampling.

Usage: python validation.py [ROWS [ROUNDS]]   (needs Rscript with riskRegression on PATH)

Both are given fixed predictions at three horizons. Score gives AUC and Brier contrasts alone, and
its time leaves out starting R and reading the table. Ours is the whole command, with every metric.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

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


def write_tables(folder, rows):
    rng = np.random.default_rng(0)
    log_rate = rng.normal(size=rows) - 2.5
    failure, end = rng.exponential(np.exp(-log_rate)), rng.uniform(0, 20, rows)
    outcome = {"time": np.minimum(failure, end), "event": (failure <= end) * 1}
    for name, noise in (("ours", 0.3), ("theirs", 0.6)):
        rate = np.exp(log_rate + noise * rng.normal(size=rows))
        risks = {f"risk_{at}": -np.expm1(-rate * at) for at in HORIZONS}
        pd.DataFrame(outcome | risks).to_csv(folder / f"{name}.csv", index=False)


def main(rows=10_000, rounds=500):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder, rows)

        def run(*command):
            started = time.perf_counter()
            words = [*map(str, command)]
            done = subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
            return time.perf_counter() - started, done.stdout

        line = "-m survforest_cli evaluate ours.csv --against theirs.csv --json -q"
        ours = (sys.executable, *line.split())
        run(*ours)  # compiles any kernel that is not cached
        one_thread, _ = run(*ours, "--bootstrap", rounds, "--jobs", 1)
        all_cores, document = run(*ours, "--bootstrap", rounds)
        (folder / "score.R").write_text(SCORE)
        seconds, *figures = map(float, run("Rscript", "score.R", rounds, *HORIZONS)[1].split())
    print(f"{rounds} rounds on {rows:,} rows. Score: {seconds:.1f} s")
    for label, own in (("one thread", one_thread), ("all cores", all_cores)):
        print(f"survforest, {label}: {own:.1f} s, {seconds / own:.1f}x")
    horizons = json.loads(document)["comparisons"][0]["horizons"]
    found = [
        (m, at["time"], at[m], np.ptp(at[f"{m}_ci"])) for m in ("auc", "brier") for at in horizons
    ]
    table = pd.DataFrame(found, columns=["metric", "time", "difference", "width"])
    table["Score's difference"], table["Score's width"] = np.reshape(figures, (2, -1))
    print(table.round(6).to_string(index=False))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
