"""Explanations, stability and selection, on simulated data. Usage: explaining.py [PART ...]"""

import itertools
import sys

import numpy as np
import pandas as pd
import simulate
from harness import HERE, Timing, ours, print_head, print_row, record, task
from speed import HORIZONS, in_scratch_folder, model, peer, save, table

from survforest_cli import SurvivalForest
from survforest_cli.errors import counted

sys.path[:0] = [str(HERE.parent / "tests"), str(HERE.parent / "tests" / "explain")]
AT = 10


def draw(name, rows, seed, columns=None):
    """A censored sample, and its true risks."""
    rng = np.random.default_rng(seed)
    x, rate, shape = simulate.RUGGED[name](rng, rows)
    failure, end = rng.exponential(size=rows) ** (1 / shape) / rate, rng.uniform(0, 50, rows)
    data = x.iloc[:, :columns].assign(time=np.minimum(failure, end), event=failure <= end)
    return data, -np.expm1(-((rate * AT) ** shape))


def shapley():
    from test_contributions import exact

    print_head("Against exact enumeration, 10 features", "Data", "Mean error / mean contribution")
    for name in ("B", "rules", "additive"):
        data = draw(name, 3000, 1, columns=10)[0]
        forest, x = SurvivalForest().fit(data), data.filter(like="x")
        forest.save("m.sforest")
        save("back", x[:12]), save("new", x[12:22])
        ours(f"explain m.sforest new.csv --at {AT} --background back.csv -o shares.csv", 1)
        truth = np.ravel([exact(forest, row, x[:12], AT) for row in x[12:22].to_numpy()])
        error = abs(pd.read_csv("shares.csv").contribution - truth).mean()
        print_row(name, f"{error / abs(truth).mean():.1%}")


def sampling_error():
    """Exact values are out of reach, so the measure is 64 rounds, with their 512 made-up rows."""
    heads = "Data", "Rounds", "Mean error / mean contribution", "The same leading reason"
    print_head("25 features, 10,000 training rows", *heads)
    for name in ("B", "rules", "C"):
        forest = SurvivalForest().fit(draw(name, 10_000, 1, columns=25)[0])
        new = draw(name, 200, 2, columns=25)[0]
        *found, best = (
            forest.explain(new, at=AT, rounds=rounds).contribution.to_numpy().reshape(len(new), -1)
            for rounds in (1, 16, 64)
        )
        for rounds, own in zip((1, 16), found, strict=True):
            agreed = np.mean(own.argmax(1) == best.argmax(1))
            print_row(
                name, rounds, f"{abs(own - best).mean() / abs(best).mean():.0%}", f"{agreed:.0%}"
            )


def stability():
    heads = "Data", "Rows", "Stated spread / real spread", "The range holds the true risk"
    print_head("30 replicates, against 12 independent training sets", *heads)
    for name, rows in itertools.product(("B", "rules"), (600, 3000, 10_000)):
        new, truth = draw(name, 500, 0)
        models = [
            SurvivalForest(replicates=30 if k < 3 else None).fit(draw(name, rows, k + 1)[0])
            for k in range(12)
        ]
        real = np.var([m.predict(new, at=AT).iloc[:, 0] for m in models], axis=0, ddof=1).mean()
        _, low, high = np.hstack([m.predict(new, at=AT, stability=True).T for m in models[:3]])
        stated, truth = np.square((high - low) / 3.92).mean(), np.tile(truth, 3)
        held = ((low <= truth) & (truth <= high)).mean()
        print_row(name, f"{rows:,}", np.sqrt(stated / real), f"{held:.0%}")


def five_of_a_hundred(seed, strength=0.4):
    rng = np.random.default_rng(seed)
    x = simulate.correlated_normals(rng, 2000, 100)
    failure = rng.exponential(10 * np.exp(-strength * x[:, 9::20].sum(1)))
    end = rng.uniform(0, 30, 2000)
    return simulate.as_frame(x, np.minimum(failure, end), failure <= end)


def selection():
    print_head("--select on 2,000 rows", "True features of 100", "--select", "Kept", "Reported C")
    for strength, asked in ((0.4, 5), (0.4, "auto"), (0, 5)):
        summary = SurvivalForest(select=asked).fit(five_of_a_hundred(1, strength)).summary()
        kept = " ".join(feature["name"] for feature in summary["features"])
        true = "x10 x30 x50 x70 x90" if strength else "none"
        print_row(true, asked, kept, summary["out_of_bag"]["harrell_c"])


def speed():
    """Rows of timings.csv. shap explains five rows, and its time is scaled to ours."""
    for rows in (10_000, 100_000):
        peers = {"without replicates": {"fit": ours(f"fit {table(rows)}")}}
        replicated = ours(f"fit {table(rows)} --replicates 30")
        record(f"fit {rows:,} rows, --replicates 30", replicated, peers)
    theirs = peer("shap", table(1000), task("explain", table(5), [5], "explain")).get("explain")
    for rows in (1, 10_000, 100_000):
        peers = {"shap": {"fit": Timing(theirs.seconds * rows / 5)}} if theirs else {}
        record(
            f"explain {counted(rows, 'row')}",
            ours(f"explain {model()} {table(rows)} {HORIZONS}"),
            peers,
        )
    data = save("hundred", five_of_a_hundred(1))
    peers = {"aorsf orsf_vs": peer("aorsf-vs", data, task("select", data, [5], "select"))}
    record(
        "--select 5 of 100 features, 2,000 rows", ours(f"fit {data} --select 5"), peers, "select"
    )


if __name__ == "__main__":
    parts = shapley, sampling_error, stability, selection, speed
    in_scratch_folder({part.__name__: part for part in parts})
