"""Time survforest beside each peer that is installed, in one run.

Usage: speed.py [PART ...], with nothing else running. Prints rows of timings.csv. Ours is the whole
warm command; a peer's is its call alone. A peer that passes its time limit is stopped.
"""

import contextlib
import functools
import itertools
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import simulate
from harness import SURVFOREST, Timing, measure, ours, record, run_parts, run_peer, task

from survforest_cli import SurvivalForest

AT, HORIZONS = [2, 5, 10], "--at 2,5,10"


def save(name, data):
    pyarrow.csv.write_csv(pa.Table.from_pandas(data, preserve_index=False), f"{name}.csv")
    data.to_parquet(f"{name}.parquet", index=False)
    return f"{name}.csv"


@functools.cache
def table(rows):
    return save(str(rows), simulate.speed_data(rows, seed=rows))


@functools.cache
def model(options=""):
    """Of 10,000 rows."""
    path = f"m{options.replace(' ', '')}.sforest"
    ours(f"fit {table(10_000)} {options} -o {path}", 1)
    return path


def peer(name, train, *tasks, limit=300):
    return run_peer(name, [{"train": train, "tasks": tasks}], limit)


def forests():
    """With 500 trees on both sides, and then our default beside the same peers."""
    train, new = table(10_000), table(100_000)
    scoring = task("predict", new, AT)
    explaining = (
        task("importance", train, AT, "own_importance"),
        task("pdp", train, AT, "pdp", feature="x1"),
    )
    peers = {"aorsf": peer("aorsf", train, scoring, *explaining)}
    peers |= {name: peer(name, train, scoring) for name in ("rftvc", "grf")}
    for options, name in (("--no-tune", "500 plain trees"), ("", "default")):
        own = model(options)
        for job, line, call in (
            ("fit 10,000 rows", f"fit {train} {options}", "fit"),
            ("predict 100,000 rows", f"predict {own} {new} {HORIZONS}", "predict"),
            ("importance, 10,000 rows", f"importance {own} {train}", "importance"),
            ("pdp, 10,000 rows", f"pdp {own} {train} --feature x1 {HORIZONS}", "pdp"),
        ):
            record(f"{job}, {name}", ours(line), peers, call)
    del peers["aorsf"]
    record("fit 10,000 rows, rsf", ours(f"fit {train} --method rsf --min-leaf 15"), peers)


def boosting():
    for rows in (10_000, 100_000):
        peers = {"lightgbm": peer("lightgbm", table(rows), task("predict", table(100_000), AT))}
        record(f"fit {rows:,} rows, default", ours(f"fit {table(rows)} -o b.sforest"), peers)
        scoring = ours(f"predict b.sforest {table(100_000)} {HORIZONS}")
        record(f"predict 100,000 rows, default of {rows:,}", scoring, peers, "predict")
        record(f"fit {rows:,} rows, boosted", ours(f"fit {table(rows)} --method boosted"), peers)


def start_up():
    Path("bare.py").write_text("import numba\n@numba.njit(cache=True)\ndef f(x): return x\nf(1)\n")
    bare = {"a script with one cached function": {"fit": measure([sys.executable, "bare.py"], 9)}}
    record("predict 1 row", ours(f"predict {model()} {table(1)}", 9), bare)
    record("help", ours("fit --help", 9), bare)
    frame, fits = pd.read_csv(table(1000)), []
    for _ in range(5):
        began = time.perf_counter()
        SurvivalForest(tune=False).fit(frame)
        fits.append(Timing(time.perf_counter() - began))
    peers = {"aorsf": peer("aorsf", table(1000))}
    record("fit 1,000 rows in Python, 500 plain trees", min(fits), peers)


def wide():
    """Here a peer is charged for reading the file too, as that is most of the job."""
    data = save("wide", simulate.speed_data(300, columns=20_000))
    tasks = task("read", data, AT, "read"), task("predict", data, AT)
    peers = {}
    for name in ("rftvc", "grf"):
        calls = peer(name, data, *tasks)
        peers[f"reading, and {name}"] = {
            call: Timing(timing.seconds + calls["read"].seconds) for call, timing in calls.items()
        }
    record("fit 300 rows of 20,000 columns", ours(f"fit {data}"), peers)
    scoring = ours(f"predict wide.sforest {data} {HORIZONS}")
    record("predict 300 rows of 20,000 columns", scoring, peers, "predict")


def methods():
    small, train = table(1000), table(10_000)
    peers = {"aorsf net": peer("aorsf-net", small, limit=30)}
    record("fit 1,000 rows, orsf", ours(f"fit {small} --method orsf"), peers)
    record("fit 1,000 rows, orsf-cv", ours(f"fit {small} --method orsf-cv"))
    peers = {"cforest": peer("cforest", train, limit=35)}
    record("fit 10,000 rows, cif", ours(f"fit {train} --method cif"), peers)
    periods = save("periods", simulate.in_periods(simulate.speed_data(10_000), 24))
    peers = {"ranger": peer("ranger", periods, task("predict", periods, [24]))}
    for options, name in (("--min-split 10 --resample periods", "as published"), ("", "default")):
        job = f"10,000 rows of 24 periods, discrete, {name}"
        record(f"fit {job}", ours(f"fit {periods} --method discrete {options}"), peers)
        scoring = ours(f"predict periods.sforest {periods} --type hazard")
        record(f"predict {job}", scoring, peers, "predict")
    rivals = save("rivals", simulate.with_design("competing", 10_000, 1)[0].drop(columns="truth"))
    peers = {"rfsrc": peer("rfsrc", rivals, limit=20)}
    line = f"fit {rivals} --event-value 1 --competing 2"
    record("fit 10,000 rows with competing risks", ours(line), peers)
    spans = save("spans", simulate.time_varying(2900, 1).drop(columns="truth"))
    peers = {"rftvc": peer("rftvc", spans)}
    record("fit 10,000 start-stop rows", ours(f"fit {spans} --id id --entry entry"), peers)


def hundred_thousand():
    train = table(100_000)
    peers = {name: peer(name, train, limit=240) for name in ("aorsf-by-50", "rftvc")}
    # In turns, so that a slow spell of the machine falls on both.
    turns = [[ours(f"fit {train} --no-tune --jobs {n}", 1) for n in (2, 1)] for _ in range(2)]
    two, one = map(min, zip(*turns, strict=True))
    record("fit 100,000 rows, 500 plain trees", two, peers | {"--jobs 1": {"fit": one}})


def large():
    million = table(1_000_000)
    record("fit 1,000,000 rows, default", ours(f"fit {million} -o large.sforest"))
    peers = {
        name: peer(name, table(10_000), task("predict", million, AT), limit=200)
        for name in ("aorsf", "rftvc")
    }
    for options, name in (("--no-tune", "500 plain trees"), ("", "default")):
        scoring = ours(f"predict {model(options)} {million} {HORIZONS}")
        record(f"predict 1,000,000 rows, {name}", scoring, peers, "predict")


def streaming():
    """For the peak memory. The model has one tree, as it adds the same memory to any run."""
    million = table(1_000_000)
    rows = pd.read_parquet("1000000.parquet")
    with (
        Path("10000000.csv").open("wb") as csv,
        pq.ParquetWriter("10000000.parquet", pa.Table.from_pandas(rows).schema) as parquet,
    ):
        for copy in range(10):
            csv.write(Path(million).read_bytes().split(b"\n", copy > 0)[-1])
            parquet.write_table(pa.Table.from_pandas(rows))
    for kind, count in itertools.product(("csv", "parquet"), (1_000_000, 10_000_000)):
        command = f"{SURVFOREST} predict {model('--no-tune --trees 1')} -q -o out.{kind}"
        for way, line in (("file", "{} {}"), ("pipe", "cat {1} | {0}")):
            timing = measure(["sh", "-c", line.format(command, f"{count}.{kind}")], 1)
            record(f"predict {count:,} rows, one tree, {kind} {way}", timing)


def in_scratch_folder(parts):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_parts(parts)


if __name__ == "__main__":
    parts = forests, boosting, start_up, wide, methods, large, streaming, hundred_thousand
    in_scratch_folder({part.__name__: part for part in parts})
