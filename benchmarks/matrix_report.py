"""Turn the output of matrix.py into tables, and check it. Usage: matrix_report.py RESULTS.csv"""

import sys

import pandas as pd
from harness import print_head, print_row
from matrix import FITTING_PEERS, JOBS
from matrix_data import CASES, SIZES

SLOW_PEER, LEAST_RATIO, MOST_GROWTH = 2, 2, 15


def cell(result):
    own = f"{result.seconds:.2f} ({result.mb})"
    if pd.isna(result.peer):
        return own
    bound = ">" * (result.peer_stopped == "yes")
    return f"{own}<br>{result.peer} {bound}{result.peer_seconds:.2f} ({result.peer_mb:.0f})"


def print_checks(results):
    slow = results[results.peer_seconds > SLOW_PEER]
    slow = slow.assign(ratio=slow.peer_seconds / slow.seconds)
    narrowest = slow[slow.peer_stopped == "no"].nsmallest(1, "ratio")
    by_size = results.pivot(index=["method", "job"], columns="data", values="seconds")
    by_size = by_size.reindex(columns=SIZES)
    growth = (by_size / by_size.shift(axis=1)).stack().dropna()
    print_head("Checks", "Cells", "Count", "Worst")
    print_row("in all", len(results), "")
    print_row("with no peer that ran", results.peer.isna().sum(), "")
    worst = (
        f"{r.ratio:.1f} times as fast: {r.method} {r.job}, {r.data}" for r in narrowest.itertuples()
    )
    print_row(f"whose fastest peer takes over {SLOW_PEER} s", len(slow), "".join(worst))
    missed = slow[slow.ratio < LEAST_RATIO]
    names = "; ".join(f"{r.method} {r.job}, {r.data}" for r in missed.itertuples())
    print_row(f"of those, under {LEAST_RATIO} times as fast as it", len(missed), names)
    print_row(
        f"that take over {MOST_GROWTH} times as long for 10 times the rows",
        (growth > MOST_GROWTH).sum(),
        "{:.1f} times: {} {}, {}".format(growth.max(), *growth.idxmax()),
    )


def print_tables(results):
    results = results.assign(cell=[cell(result) for result in results.itertuples()])
    for name in filter(set(results.data).__contains__, CASES):
        table = results[results.data == name].pivot(index="job", columns="method", values="cell")
        table = table.reindex(index=JOBS, columns=FITTING_PEERS).dropna(how="all")
        table = table.dropna(axis=1, how="all").fillna("")
        print_head(name, "Job", *table)
        for row in table.itertuples():
            print_row(*row)


if __name__ == "__main__":
    results = pd.read_csv(sys.argv[1])
    print_checks(results)
    print_tables(results)
