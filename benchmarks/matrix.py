"""Every method and command over sizes and shapes of data, each beside its fastest peer.

Usage: matrix.py [CASE ...], with nothing else running. Prints a row of CSV for each cell, which
matrix_report.py turns into tables. Ours is the whole command, and a peer's is its package's own
calls. Where a peer has no function for a job, its predictions stand in: a curve at 100 times for
the median, the restricted mean and --given, and one for each feature or point for importance and
pdp. Each call runs in a fork, which costs aorsf about 0.2 s.
"""

import csv
import functools
import sys
from typing import NamedTuple

import numpy as np
from harness import filled, ours, run_peer, task
from matrix_data import CASES, SIZES, in_periods
from speed import in_scratch_folder, save

# The packages that fit the same kind of model, fastest first. The default faces any forest.
FITTING_PEERS = {
    "oblique": ("rftvc", "grf", "aorsf"),
    "rsf": ("rftvc", "grf"),
    "cif": ("cforest",),
    "orsf": ("aorsf-net",),
    "orsf-cv": ("aorsf-net",),
    "discrete": ("ranger",),
    "cox": ("sksurv", "coxnet"),
}
SCORING_PEERS = FITTING_PEERS | {
    "orsf": ("aorsf",),
    "orsf-cv": ("aorsf",),
    "cox": ("riskRegression",),
}
# The 2019 methods fit a regression path in every node, which suits smaller data.
UNSUITED = {"orsf": {"100k", "1M"}, "orsf-cv": CASES.keys() - {"1k", "10k", "wide"}}
# These take minutes to fit 10,000 rows, so they score with a smaller and faster model than ours.
TRAINING_ROWS = {"cforest": 1000, "ranger": 1000, "aorsf": 5000}
SAMPLED_ROWS = {"importance": 50_000, "pdp": 10_000}  # as our commands do by default
LEAST_PATIENCE, PATIENCE = 2.2, 2.3  # seconds, and times our own, after which a peer is stopped
TRAINING_PATIENCE = 20


class Job(NamedTuple):
    line: str
    call: str  # the peer's, which neither reads nor writes
    for_every_shape: bool = False


JOBS = {
    "fit": Job("fit whole.csv --method {method} -o {fitted}", "fit", True),
    "fit, Parquet": Job("fit whole.parquet --method {method} -o {fitted}", "fit"),
    "risk": Job("predict m.sforest new.csv --at {at}", "predict", True),
    "risk, Parquet": Job("predict m.sforest new.parquet --at {at} -o out.parquet", "predict"),
    "survival": Job("predict m.sforest new.parquet --at {at} --type survival", "predict"),
    "cumhaz": Job("predict m.sforest new.parquet --at {at} --type cumhaz", "predict"),
    "hazard": Job("predict m.sforest new.parquet --at {at} --type hazard", "predict"),
    "score": Job("predict m.sforest new.parquet --type score", "predict"),
    "median": Job("predict m.sforest new.parquet --type median", "curves", True),
    "rmst": Job("predict m.sforest new.parquet --at {at} --type rmst", "curves"),
    "given": Job("predict m.sforest new.parquet --given time --at 2", "curves"),
    "100 horizons": Job("predict m.sforest new.parquet --at {grid} -o out.parquet", "curves"),
    "evaluate": Job("evaluate m.sforest new.csv --at {at}", "evaluate", True),
    "importance": Job("importance m.sforest new.csv --at {at}", "importance", True),
    "pdp": Job("pdp m.sforest new.csv --at {at} --feature {feature}", "pdp", True),
}


class Question(NamedTuple):
    at: np.ndarray
    grid: np.ndarray  # 100 horizons, which stand for a peer's whole curve
    feature: str


def question_for(case):
    events = case.train.time[case.train.event == 1]
    at = np.unique(np.quantile(events, [0.25, 0.5, 0.75], method="lower"))
    numbers = case.train.drop(columns=["time", "event"]).select_dtypes("number").iloc[:, :25]
    grid = np.linspace(0, events.max() * 0.99, 101)[1:].round(5)
    return Question(at, grid, numbers.nunique().idxmax())


def time_ourselves(method, case, jobs, question, repeats):
    fitted = "m.sforest" if case.whole.equals(case.train) else "whole.sforest"
    if fitted != "m.sforest":
        ours(f"fit train.csv --method {method} -o m.sforest", 1)
    words = {name: ",".join(map(str, getattr(question, name))) for name in ("at", "grid")}
    words |= {"method": method, "feature": question.feature, "fitted": fitted}
    return {
        name: ours(JOBS[name].line.format(**words), repeats)
        for name in jobs
        if name != "hazard" or method == "discrete"
    }


def peers_for(method, job, rows):
    """At a million rows, only the peer that is fastest on less data runs."""
    peers = (FITTING_PEERS if JOBS[job].call == "fit" else SCORING_PEERS)[method]
    return peers[: 1 if rows >= 1_000_000 else None]


def time_peer(peer, limits, case, question, files):
    """By call. Fitting comes first, so that it is timed even if no model can be had in time."""

    def task_for(call):
        data = files("whole" if call == "fit" else "new", SAMPLED_ROWS.get(call))
        at, kind = (question.grid, "predict") if call == "curves" else (question.at, call)
        return task(f"our {call}", data, at, kind, limit=limits[call], feature=question.feature)

    jobs = [{"tasks": [task_for(call) for call in limits if call == "fit"]}]
    if scoring := [task_for(call) for call in limits if call != "fit"]:
        jobs.append({"train": files("train", TRAINING_ROWS.get(peer)), "tasks": scoring})
    timings = run_peer(peer, jobs, TRAINING_PATIENCE)
    return {call: timings[f"our {call}"] for call in limits if f"our {call}" in timings}


def time_case(name, case, methods):
    """Yields a row for each cell."""
    rows, question = len(case.whole), question_for(case)
    for part, data in case._asdict().items():
        save(part, data)

    @functools.cache
    def files(part, most):
        data = getattr(case, part)
        data = data.sample(most, random_state=0) if most and most < len(data) else data
        return save(f"{part}-{most}", filled(data, case.train))

    jobs = [job for job in JOBS if name in SIZES or JOBS[job].for_every_shape]
    own = {
        (method, job): timing
        for method in methods
        if name not in UNSUITED.get(method, ())
        for job, timing in time_ourselves(method, case, jobs, question, 1 + (name == "1k")).items()
    }
    limits = {}
    for (method, job), timing in own.items():
        for peer in peers_for(method, job, rows):
            by_call, call = limits.setdefault(peer, {}), JOBS[job].call
            by_call[call] = max(by_call.get(call, LEAST_PATIENCE), PATIENCE * timing.seconds)
    theirs = {peer: time_peer(peer, limits[peer], case, question, files) for peer in limits}
    for (method, job), timing in own.items():
        peers, call = peers_for(method, job, rows), JOBS[job].call
        ran = {peer: theirs[peer][call] for peer in peers if call in theirs[peer]}
        failed = " ".join(peer for peer in peers if peer not in ran)
        yield [name, method, job, *figures(timing), *fastest_of(ran), failed]


def figures(timing):
    return f"{timing.seconds:.2f}", f"{timing.megabytes:.0f}"


def fastest_of(ran):
    """Peers that were stopped tie, and the first is named."""
    if not ran:
        return "", "", "", ""
    peer = min(ran, key=lambda peer: ran[peer].seconds if ran[peer].finished else np.inf)
    return peer, *figures(ran[peer]), "no" if ran[peer].finished else "yes"


def print_case(name):
    case, table = CASES[name](), csv.writer(sys.stdout, lineterminator="\n")
    continuous = [method for method in FITTING_PEERS if method != "discrete"]
    table.writerows(time_case(name, case, continuous))
    table.writerows(time_case(name, in_periods(case), ["discrete"]))
    sys.stdout.flush()


if __name__ == "__main__":
    print("data,method,job,seconds,mb,peer,peer_seconds,peer_mb,peer_stopped,peers_failed")
    in_scratch_folder({name: functools.partial(print_case, name) for name in CASES})
