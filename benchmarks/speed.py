"""Time survforest beside each peer that is installed, in one run.

Usage: speed.py [PART ...], with nothing else running. Ours is the whole warm command; a peer's
is its call alone. A peer that passes its time limit is stopped, and its ratio is a lower bound.
"""

import contextlib
import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import simulate
from harness import (
    SURVFOREST,
    Timing,
    measure,
    ours,
    print_head,
    print_row,
    run_parts,
    run_peer,
    task,
)

from survforest_cli import SurvivalForest

AT, HORIZONS = [2, 5, 10], "--at 2,5,10"
COLUMNS = ("Job", "Seconds", "MB", "Peer", "Its seconds", "Ratio")


def save(name, data):
    pyarrow.csv.write_csv(pa.Table.from_pandas(data, preserve_index=False), f"{name}.csv")
    data.to_parquet(f"{name}.parquet", index=False)
    return f"{name}.csv"


@functools.cache
def table(rows):
    return save(str(rows), simulate.speed_data(rows, seed=rows))


@functools.cache
def model():
    ours(f"fit {table(10_000)} --no-tune -o m.sforest", repeats=2)
    return "m.sforest"


def peer(name, train, *tasks, limit=300):
    return run_peer(name, [{"train": train, "tasks": tasks}], limit)


def compare(job, own, peers, name="fit"):
    """One row for each peer that ran."""
    ran = {peer: timings[name] for peer, timings in peers.items() if name in timings}
    for number, (peer, theirs) in enumerate(ran.items() or [("-", Timing(np.nan))]):
        first = (job, own.seconds, f"{own.megabytes:.0f}") if number == 0 else ("", "", "")
        bound = "" if theirs.finished else "> "
        print_row(
            *first,
            peer,
            f"{bound}{theirs.seconds:.2f}",
            f"{bound}{theirs.seconds / own.seconds:.1f}",
        )


def main_job():
    print_head("The main job", *COLUMNS)
    train, new = table(10_000), table(100_000)
    scoring = task("predict", new, AT)
    explaining = (
        task("importance", train, AT, "own_importance"),
        task("pdp", train, AT, "pdp", feature="x1"),
    )
    peers = {"aorsf": peer("aorsf", train, scoring, *explaining)}
    peers |= {name: peer(name, train, scoring) for name in ("rftvc", "grf")}
    compare("fit 10,000 rows, --no-tune", ours(f"fit {train} --no-tune"), peers)
    compare("fit 10,000 rows, tuned", ours(f"fit {train}"), peers)
    compare("predict 100,000 rows", ours(f"predict {model()} {new} {HORIZONS}"), peers, "predict")
    compare("importance", ours(f"importance {model()} {train}"), peers, "importance")
    compare("pdp, 20 points", ours(f"pdp {model()} {train} --feature x1 {HORIZONS}"), peers, "pdp")
    del peers["aorsf"]
    compare(
        "fit 10,000 rows, rsf, leaves of 15", ours(f"fit {train} --method rsf --min-leaf 15"), peers
    )
    print(f"\nThe model takes {Path(model()).stat().st_size / 1e6:.1f} MB.")


def boosting():
    print_head("The default beside boosting", *COLUMNS)
    for rows in (10_000, 100_000):
        peers = {"lightgbm": peer("lightgbm", table(rows), task("predict", table(100_000), AT))}
        compare(f"fit {rows:,} rows", ours(f"fit {table(rows)} -o b.sforest"), peers)
        scoring = ours(f"predict b.sforest {table(100_000)} {HORIZONS}")
        compare("its predictions for 100,000 rows", scoring, peers, "predict")
        compare("fit, boosted", ours(f"fit {table(rows)} --method boosted"), peers)


def start_up():
    print_head("Start-up", "Job", "Seconds", "Against a script that runs one cached function")
    Path("bare.py").write_text("import numba\n@numba.njit(cache=True)\ndef f(x): return x\nf(1)\n")
    bare = measure([sys.executable, "bare.py"], 9).seconds
    for job, line in (
        ("fit 1,000 rows, --no-tune", f"fit {table(1000)} --no-tune"),
        ("predict one row", f"predict {model()} {table(1)}"),
        ("help", "fit --help"),
    ):
        print_row(job, seconds := ours(line, 9).seconds, seconds / bare)
    with tempfile.TemporaryDirectory() as cache:
        print_row(
            "first fit, compiling", ours(f"fit {table(1000)}", 1, env={"HOME": cache}).seconds, ""
        )
    print_head("The Python API", *COLUMNS)
    frame, fits = pd.read_csv(table(1000)), []
    for _ in range(5):
        began = time.perf_counter()
        SurvivalForest(tune=False).fit(frame)
        fits.append(Timing(time.perf_counter() - began))
    compare("fit 1,000 rows, untuned", min(fits), {"aorsf": peer("aorsf", table(1000))})


def methods():
    print_head("The papers' methods and study designs", *COLUMNS)
    small, train = table(1000), table(10_000)
    compare(
        "orsf, 1,000 rows",
        ours(f"fit {small} --method orsf"),
        {"aorsf net": peer("aorsf-net", small, limit=30)},
    )
    compare("orsf-cv, 1,000 rows", ours(f"fit {small} --method orsf-cv"), {})
    compare(
        "cif, 10,000 rows",
        ours(f"fit {train} --method cif"),
        {"cforest": peer("cforest", train, limit=35)},
    )
    periods = save("periods", simulate.in_periods(simulate.speed_data(10_000), 24))
    ranger = {"ranger": peer("ranger", periods, task("predict", periods, [24]))}
    published = "--min-split 10 --resample periods"
    compare("discrete, as published", ours(f"fit {periods} --method discrete {published}"), ranger)
    compare(
        "its predictions",
        ours(f"predict periods.sforest {periods} --type hazard"),
        ranger,
        "predict",
    )
    compare("discrete, default", ours(f"fit {periods} --method discrete"), ranger)
    compare(
        "its predictions",
        ours(f"predict periods.sforest {periods} --type hazard"),
        ranger,
        "predict",
    )
    rivals = save("rivals", simulate.with_design("competing", 10_000, 1)[0].drop(columns="truth"))
    compare(
        "competing risks, 10,000 rows",
        ours(f"fit {rivals} --event-value 1 --competing 2"),
        {"rfsrc": peer("rfsrc", rivals, limit=10)},
    )
    spans = save("spans", simulate.time_varying(2900, 1).drop(columns="truth"))
    rftvc, line = {"rftvc": peer("rftvc", spans)}, f"fit {spans} --id id --entry entry"
    compare("start-stop, 10,000 rows", ours(line), rftvc)
    compare("the same with --no-tune", ours(f"{line} --no-tune"), rftvc)
    many = save("many", simulate.in_periods(simulate.speed_data(200_000), 120))
    compare("discrete, 200,000 subjects, 120 periods", ours(f"fit {many} --method discrete"), {})


def hundred_thousand():
    print_head("100,000 rows", *COLUMNS)
    train = table(100_000)
    peers = {name: peer(name, train, limit=240) for name in ("aorsf-by-50", "rftvc")}
    # In turns, so that a slow spell of the machine falls on both.
    turns = [[ours(f"fit {train} --no-tune --jobs {n}", 1) for n in (2, 1)] for _ in range(5)]
    two, one = map(min, zip(*turns, strict=True))
    compare("fit, --no-tune, two jobs", two, peers | {"one job": {"fit": one}})
    compare("fit, tuned", ours(f"fit {train}"), {})


def large():
    print_head("A million rows", *COLUMNS)
    million = table(1_000_000)
    compare("fit 1,000,000 rows", ours(f"fit {million} -o large.sforest"), {})
    peers = {
        name: peer(name, table(10_000), task("predict", million, AT), limit=125)
        for name in ("aorsf", "rftvc")
    }
    compare(
        "predict 1,000,000 rows", ours(f"predict {model()} {million} {HORIZONS}"), peers, "predict"
    )
    rows = simulate.speed_data(1_500_000, columns=25)[["time", "event", "x1"]]
    risks = {f"risk_{at}": -np.expm1(-at / 20 * np.exp(-rows.x1 / 5)) for at in AT}
    compare(
        "evaluate 1,500,000 scored rows",
        ours(f"evaluate {save('scored', rows.assign(**risks))}"),
        {},
    )
    print(f"\nThe 1,000,000-row model takes {Path('large.sforest').stat().st_size / 1e6:.0f} MB.")


def streaming():
    """The piped runs use one tree, as the model adds the same memory to any run."""
    million, head = table(1_000_000), ("Input", "MB for 1 million rows", "MB for 10 million")
    rows = pd.read_parquet("1000000.parquet")
    with (
        Path("ten.csv").open("wb") as csv,
        pq.ParquetWriter("ten.parquet", pa.Table.from_pandas(rows).schema) as parquet,
    ):
        for copy in range(10):
            csv.write(Path(million).read_bytes().split(b"\n", copy > 0)[-1])
            parquet.write_table(pa.Table.from_pandas(rows))
    ours(f"fit {table(10_000)} --no-tune --trees 1 -o one.sforest", 1)
    print_head("Peak memory of predict", *head)
    for kind in ("csv", "parquet"):
        for way, line in (("file", "{} {}"), ("pipe", "cat {1} | {0}")):
            forest = model() if way == "file" else "one.sforest"
            command = f"{SURVFOREST} predict {forest} -q -o out.{kind}"
            peaks = (
                measure(["sh", "-c", line.format(command, f"{name}.{kind}")], 1)
                for name in ("1000000", "ten")
            )
            print_row(f"{kind}, {way}", *(f"{peak.megabytes:.0f}" for peak in peaks))


def reading():
    """A run with one tree is nearly all start-up, reading, encoding and writing."""
    table(1_000_000)
    ours(f"fit {table(10_000)} --no-tune --trees 1 -o one.sforest", 1)
    print_head(
        "Share of a run that is reading and writing",
        "Input",
        "One tree, seconds",
        "500 trees",
        "Share",
    )
    bare = ours(f"predict one.sforest {table(1)}").seconds
    for kind in ("csv", "parquet"):
        one, full = (
            ours(f"predict {m} 1000000.{kind} -o out.{kind}").seconds
            for m in ("one.sforest", model())
        )
        print_row(kind, one, full, f"{(one - bare) / full:.0%}")


def in_scratch_folder(parts):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_parts(parts)


if __name__ == "__main__":
    in_scratch_folder(
        {
            "main": main_job,
            "boosting": boosting,
            "start": start_up,
            "methods": methods,
            "large": large,
            "streaming": streaming,
            "reading": reading,
            "hundred-thousand": hundred_thousand,
        }
    )
