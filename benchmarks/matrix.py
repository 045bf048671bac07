"""Every method and command over sizes and shapes of data. Usage: matrix.py [sizes | shapes]"""

import cohorts
import numpy as np
import simulate
from harness import filled, ours, print_head, print_row, task
from speed import in_scratch_folder, peer, save

SIZES = (1000, 10_000, 100_000, 1_000_000)
LARGEST = {"oblique": 4, "cox": 4, "discrete": 3, "rsf": 3, "cif": 3, "orsf": 2, "orsf-cv": 2}
HUNDRED = ",".join(f"{0.15 * k:.2f}" for k in range(1, 101))
COMMANDS = {
    "predict": "predict m.sforest d.csv",
    "from Parquet": "predict m.sforest d.parquet -o out.parquet",
    "median": "predict m.sforest d.parquet --type median",
    "rmst": "predict m.sforest d.parquet --type rmst",
    "given": "predict m.sforest d.parquet --given time --at 2",
    "100 horizons": f"predict m.sforest d.parquet --at {HUNDRED} -o out.parquet",
    "evaluate": "evaluate m.sforest d.parquet",
    "importance": "importance m.sforest d.parquet",
    "pdp": "pdp m.sforest d.parquet --feature x1",
}
PEER_LIMIT = 6  # seconds


def cell(timing):
    return f"{timing.seconds:.1f} ({timing.megabytes:.0f})"


def sizes():
    """Each model is fitted on the rows that it then scores, or on 10,000 if there are more."""
    print_head("Seconds (and peak MB) by size", "Method", "Rows", "fit", *COMMANDS)
    for method, count in LARGEST.items():
        for rows in SIZES[:count]:
            data = simulate.speed_data(rows, seed=rows)
            save("d", simulate.in_periods(data, 24) if method == "discrete" else data)
            model = "m.sforest" if rows <= 10_000 else "large.sforest"
            fit = ours(f"fit d.csv --method {method} -o {model}", 2 if rows == 1000 else 1)
            print_row(
                method, f"{rows:,}", cell(fit), *(cell(ours(line, 1)) for line in COMMANDS.values())
            )


def awkward_data():
    data, rng = simulate.speed_data(10_000), np.random.default_rng(0)
    yield "300 x 20,000", simulate.speed_data(300, columns=20_000)
    yield "1,000 levels", data.assign(site=[f"s{n}" for n in rng.integers(0, 1000, len(data))])
    end = np.quantile(data.time[data.event == 1], 0.02 / data.event.mean())
    yield (
        "2% events",
        data.assign(event=data.event * (data.time <= end), time=data.time.clip(upper=end)),
    )
    yield "heavy ties", simulate.in_periods(data, 6)
    yield from ((name, cohorts.survset(name)) for name in ("support2", "flchain", "hdfail"))
    yield "nafld1", cohorts.nafld1()


def shapes():
    print_head(
        "Seconds (and peak MB) by shape",
        "Data",
        "Job",
        "survforest",
        "Fastest peer",
        "Its seconds (MB)",
        "Ratio",
    )
    for name, data in awkward_data():
        train, at = (
            save("d", data),
            np.quantile(data.time[data.event == 1], [0.25, 0.5, 0.75]).round(4),
        )
        complete = save("complete", filled(data, data))
        scoring = task("predict", complete, at)
        peers = {p: peer(p, complete, scoring, limit=PEER_LIMIT) for p in ("rftvc", "grf", "aorsf")}
        horizons = ",".join(map(str, np.unique(at)))
        for job, line in (
            ("fit", f"fit {train}"),
            ("predict", f"predict d.sforest {train} --at {horizons}"),
        ):
            own = ours(line, 2)
            ran = sorted((timings[job], p) for p, timings in peers.items() if job in timings)
            theirs, fastest = ran[0] if ran else (own._replace(seconds=np.nan), "-")
            ratio = f"{'' if theirs.finished else '> '}{theirs.seconds / own.seconds:.1f}"
            print_row(name, job, cell(own), fastest, cell(theirs), ratio)
        print_row(name, "importance", cell(ours(f"importance d.sforest {train}", 1)), "", "", "")


if __name__ == "__main__":
    in_scratch_folder({"sizes": sizes, "shapes": shapes})
