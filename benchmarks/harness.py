"""Run survforest and its peers, and print tables.

R peers need Rscript on PATH. Python peers run in PEER_PYTHON, or in this Python.
"""

import ast
import contextlib
import csv
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from survforest_cli import InputError, SurvivalForest, evaluate_scored
from survforest_cli.parallel import available_cores

HERE = Path(__file__).parent
SURVFOREST = str(Path(sys.executable).with_name("survforest"))
PYTHON_PEERS = ("rftvc", "sksurv", "shap", "lightgbm", "lightgbm-8", "hazardous")
PYTHON_PEERS += ("lightgbm-levels", "catboost")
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


class Trusting(SurvivalForest):
    """Answers a question about leaks by trusting the columns, since the peers see them all."""

    def fit(self, *data, **keywords):
        try:
            return super().fit(*data, **keywords)
        except InputError as question:
            if not (answer := str(question).partition("\n  trust=")[2]):
                raise
        self.set_params(trust=ast.literal_eval(answer))
        return super().fit(*data, **keywords)


def measure(command, repeats=3, **keywords):
    """The best of a few runs; a run of over five seconds is not repeated."""
    timings = []
    while len(timings) < repeats and not (timings and timings[-1].seconds > 5):
        output = subprocess.check_output(
            [sys.executable, "-S", "-c", MEASURE, *command], **keywords
        )
        timings.append(Timing(*map(float, output.split())))
    return min(timings)


def ours(line, repeats=3, program=SURVFOREST, **keywords):
    """A whole command: start, read, work, write."""
    return measure([program, *line.split(), "-q"], repeats, **keywords)


def record(job, own, peers=None, call="fit"):
    """Print a row of timings.csv for each peer that ran. `peers` has each one's timings by call."""
    ran = {peer: timings[call] for peer, timings in (peers or {}).items() if call in timings}
    for peer, theirs in ran.items() or [("", Timing(np.nan))]:
        figures = [f"{own.seconds:.2f}", f"{own.megabytes:.0f}", peer, f"{theirs.seconds:.2f}"]
        figures += [f"{theirs.megabytes:.0f}", "" if theirs.finished else "yes"]
        cells = ("" if figure == "nan" else figure for figure in figures)
        csv.writer(sys.stdout, lineterminator="\n").writerow([job, *cells])
    sys.stdout.flush()


def run_peer(peer, jobs, limit=np.inf):
    """The time of each call by itself. Empty if the peer is not installed or fails.

    A task with a limit of its own runs in a fork, so that stopping it leaves the others to run.
    """
    runner = ["Rscript", "--max-ppsize=500000", HERE / "peers.R"]
    if peer in PYTHON_PEERS:
        runner = [os.environ.get("PEER_PYTHON", sys.executable), HERE / "peers_python.py"]
    limits = {task["name"]: task.get("limit", limit) for job in jobs for task in job["tasks"]}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as request:
        json.dump({"peer": peer, "threads": available_cores(), "jobs": jobs}, request)
        request.flush()
        try:
            process = subprocess.Popen(
                [*runner, request.name], stdout=subprocess.PIPE, bufsize=0, preexec_fn=_cap_memory
            )
        except FileNotFoundError:
            return {}
        with process:
            return dict(_watch(process.stdout, limits | {"fit": limit}))


def _cap_memory():
    """A peer that asks for too much then fails by itself, and takes nothing else down."""
    most = int(0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _watch(output, limits):
    """A peer prints "begin PID TASK", and then "end" with its peak memory, or "failed"."""
    name, pid, began = None, 0, 0.0
    while True:
        left = began + limits[name] - time.perf_counter() if name else np.inf
        if not select.select([output], [], [], max(left, 0) if np.isfinite(left) else None)[0]:
            with contextlib.suppress(OSError):  # it may have crashed meanwhile
                stopped = Timing(time.perf_counter() - began, _peak(pid), False)
                os.kill(pid, signal.SIGKILL)
                yield name, stopped
            name = None
            continue
        if not (line := output.readline().decode()):
            return
        match line.split(maxsplit=2), time.perf_counter():
            case ["begin", number, label], now:
                name, pid, began = label.strip(), int(number), now
            case ["end", _, peak], now if name:
                yield name, Timing(now - began, int(peak.split()[0]) / 1024)
                name = None
            case ["failed"], _:
                name = None


def _peak(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if "VmHWM" in line), np.nan)


def task(name, data, at, call="predict", **more):
    """`more` may give a file to write `out`, a `limit` in seconds, and a pdp's `feature`."""
    return {"name": name, "call": call, "data": str(data), "at": [*map(float, at)], **more}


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
    report = evaluate_scored(
        pd.DataFrame({"time": test.time, "event": test.event} | columns), groups=2, **roles
    )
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
