"""Simulated data, slow oracles and shortcuts that several test files share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from survforest_cli.kernels.types import Sample
from survforest_cli.methods import table
from survforest_cli.survival.outcome import Outcome

ROOT = Path(__file__).parent.parent
METHODS = list(table.METHODS)
COMMAND = [sys.executable, "-m", "survforest_cli"]


def cohort(rows, seed=0):
    """Whole-number times. age and stage matter; noise and smoker do not."""
    rng = np.random.default_rng(seed)
    age, stage = rng.normal(60, 10, rows).round(1), rng.choice(["I", "II", "III"], rows)
    rate = np.exp((age - 60) / 12 + (stage == "III")) / 15
    return pd.DataFrame(
        {
            "id": [f"{seed}{number:05d}" for number in range(rows)],
            **censored(rng, rng.exponential(1 / rate), rng.uniform(0, 30, rows), whole=True),
            "age": age,
            "stage": stage,
            "noise": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(2)),
            "smoker": rng.choice(["yes", "no"], rows),
        }
    )


def censored(rng, failure, end, whole=False):
    time = np.minimum(failure, end)
    return {"time": np.ceil(time).astype(int) if whole else time, "event": (failure <= end) * 1}


def noise(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return features.assign(
        **censored(rng, rng.exponential(10, rows), rng.uniform(0, 30, rows), True)
    )


FRAME = cohort(240)


def fit(sf, frame, line="", **keywords):
    """Fits a quick model of this table, as d.csv and d.sforest."""
    frame.to_csv("d.csv", index=False)
    return sf(f"fit d.csv --trees 30 --json {line}", **keywords)


def small(method):
    """Options for a quick model."""
    return {"method": method} | ({"trees": 30} if "trees" in table.METHODS[method].options else {})


def options(params):
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in params.items())


ONE_CURVE = {"max_depth": 0, "sampling": "subsample", "sample_fraction": 1, "trees": 1}


def outcome(time, status, weight=None, entry=None):
    weight = np.ones(len(time)) if weight is None else np.asarray(weight, float)
    entry = None if entry is None else np.asarray(entry, float)
    return Outcome(np.asarray(time, float), np.asarray(status), weight, np.arange(len(time)), entry)


def sample_of(x, time, status, weight=None, entry=None):
    """A kernel's Sample from int8 values and whole-number times, and the order of its rows."""
    x, time, status = np.asarray(x), np.asarray(time), np.asarray(status)
    order = np.lexsort((status == 0, time))
    padded = np.zeros((len(x), -(-x.shape[1] // 32) * 32), np.int8)
    padded[:, : x.shape[1]] = x
    weight = np.ones(len(x)) if weight is None else np.asarray(weight)
    entry = np.zeros(len(x)) if entry is None else np.asarray(entry)
    arrays = zip((padded, time, entry, status, weight), ("i1", "u2", "u2", "u1", "f4"), strict=True)
    sample = Sample(
        *(array[order].astype(kind) for array, kind in arrays),
        subject=np.arange(len(x), dtype="u4"),
        columns=x.shape[1],
        steps=int(time.max()),
        causes=int(status.max()),
        delayed=bool(entry.any()),
    )
    return sample, order


def slow_leaves(trees, tree, row, node=0):
    """The leaves that a row reaches, by recursion."""
    at = trees.node_start[tree] + node
    if trees.left[at] == 0:
        return [at]
    terms = slice(*trees.term_start[at : at + 2])
    right, left = node + 1, int(trees.left[at])
    if terms.start == terms.stop:
        return slow_leaves(trees, tree, row, right) + slow_leaves(trees, tree, row, left)
    projection = trees.coefficient[terms].astype(int) @ row[trees.column[terms]].astype(int)
    return slow_leaves(trees, tree, row, right if projection > trees.threshold[at] else left)


def shell(line, **keywords):
    """Runs survforest as its own process."""
    keywords = {"capture_output": True, "timeout": 120} | keywords
    return subprocess.run([*COMMAND, *line.split()], **keywords)
