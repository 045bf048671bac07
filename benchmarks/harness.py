"""Run survforest and its peers, and print tables.

R peers need Rscript on PATH. rftvc runs in PEER_PYTHON, or in this Python.
"""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from survforest_cli import evaluate_scored
from survforest_cli.parallel import available_cores

HERE = Path(__file__).parent
SURVFOREST = str(Path(sys.executable).with_name("survforest"))
# A forked child inherits our peak memory, so a small process does the forking.
MEASURE = (
    "import os,subprocess,sys,time;t=time.perf_counter();"
    "p=subprocess.Popen(sys.argv[1:],stdout=subprocess.DEVNULL);_,s,u=os.wait4(p.pid,0);"
    "print(time.perf_counter()-t,u.ru_maxrss/1024);sys.exit(s>0)"
)


class Timing(NamedTuple):
    seconds: float
    megabytes: float = np.nan
    finished: bool = True  # if not, the time is a lower bound


def measure(command, repeats=3, **keywords):
    """The best of a few runs; a run of over five seconds is not repeated."""
    timings = []
    while len(timings) < repeats and not (timings and timings[-1].seconds > 5):
        output = subprocess.check_output(
            [sys.executable, "-S", "-c", MEASURE, *command], **keywords
        )
        timings.append(Timing(*map(float, output.split())))
    return min(timings)


def ours(line, repeats=3, **keywords):
    """A whole command: start, read, work, write."""
    return measure([SURVFOREST, *line.split(), "-q"], repeats, **keywords)


def run_peer(peer, jobs, limit=np.inf):
    """The time of each call by itself. Empty if the peer is not installed or fails."""
    runner = ["Rscript", "--max-ppsize=500000", HERE / "peers.R"]
    if peer == "rftvc":
        runner = [os.environ.get("PEER_PYTHON", sys.executable), HERE / "peers_python.py"]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as request:
        json.dump({"peer": peer, "threads": available_cores(), "jobs": jobs}, request)
        request.flush()
        try:
            process = subprocess.Popen([*runner, request.name], stdout=subprocess.PIPE, bufsize=0)
        except FileNotFoundError:
            return {}
        with process:
            return _watch(process, limit)


def _watch(process, limit):
    timings, task, began = {}, None, 0.0
    while True:
        patience = limit if task and np.isfinite(limit) else None
        if not select.select([process.stdout], [], [], patience)[0]:
            timings[task] = Timing(time.perf_counter() - began, _peak(process), False)
            process.kill()
            return timings
        line, now = process.stdout.readline().decode(), time.perf_counter()
        if not line:
            if task and process.wait() < 0:  # killed, most likely for want of memory
                timings[task] = Timing(now - began, finished=False)
            return timings
        if line.startswith("begin"):
            task, began = line[5:].strip(), now
        elif line.startswith("end"):
            timings[task], task = Timing(now - began, _peak(process)), None


def _peak(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if "VmHWM" in line), np.nan)


def task(name, data, at, call="predict", out=None):
    return {"name": name, "call": call, "data": str(data), "at": [*map(float, at)], "out": out}


def filled(frame, train):
    """Most peers take no missing values."""
    text = dict.fromkeys(train.select_dtypes(exclude="number"), "missing")
    return frame.fillna(train.median(numeric_only=True).to_dict() | text)


def peer_risks(peer, splits):
    """For each (train, test, horizons), the test rows' risks; None if the peer is unavailable."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for number, (train, test, at) in enumerate(splits):
            paths = [f"{folder}/{name}{number}.csv" for name in ("train", "test", "risk")]
            filled(train, train).to_csv(paths[0], index=False)
            filled(test, train).to_csv(paths[1], index=False)
            jobs.append({"train": paths[0], "tasks": [task("risk", paths[1], at, out=paths[2])]})
        run_peer(peer, jobs)
        results = [Path(job["tasks"][0]["out"]) for job in jobs]
        return (
            [pd.read_csv(r).to_numpy().clip(0, 1) for r in results]
            if results[-1].exists()
            else None
        )


def scores(risk, test, at, **roles):
    """Each metric by horizon, from the product's scorer, which the tests hold to R's."""
    columns = {f"risk_{horizon}": column for horizon, column in zip(at, risk.T, strict=True)}
    report = evaluate_scored(test[["time", "event"]].assign(**columns), groups=2, **roles)
    return report.fillna({"time": -1}).pivot(index="time", columns="metric", values="value")


def auc_and_ipa(risk, test, at, **roles):
    """The mean AUC, and the scaled Brier score of the horizons together, both times 100."""
    table = scores(risk, test, at, **roles).dropna(subset="auc")
    reference = table.brier / (1 - table.scaled_brier)
    return 100 * table.auc.mean(), 100 * (1 - table.brier.mean() / reference.mean())


def deciles(data):
    return np.unique(np.quantile(data.time[data.event == 1], np.arange(1, 10) / 10, method="lower"))


def halves(data, count, share=0.5):
    for seed in range(count):
        chosen = np.random.default_rng(seed).permutation(len(data)) < int(share * len(data))
        yield data[chosen], data[~chosen]


def print_row(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(text.replace("nan", "-") for text in texts) + " |", flush=True)


def print_head(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def run_parts(parts):
    """Run the parts named on the command line, or all of them."""
    names = sys.argv[1:] or list(parts)
    if unknown := set(names) - parts.keys():
        sys.exit(f"No part named {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    for name in names:
        parts[name]()
