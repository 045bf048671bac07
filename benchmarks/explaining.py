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
    """Exact values are out of reach, so the measure is eight further rounds."""
    heads = "Data", "Features", "Mean error", "The leading reason agrees", "Within 2 se"
    print_head("4,000 training rows", *heads)
    for name, rows in (("additive", 60), ("B", 60), ("rules", 60), ("C", 40), ("sparse", 20)):
        forest, new = SurvivalForest().fit(draw(name, 4000, 11)[0]), draw(name, rows, 12)[0]
        first, nine = (forest.explain(new, at=AT, rounds=rounds) for rounds in (1, 9))
        own, se, mean = (
            column.to_numpy().reshape(rows, -1)
            for column in (first.contribution, first.se, nine.contribution)
        )
        best = (9 * mean - own) / 8
        second, leading = np.sort(best)[:, -2:].T
        agreed = (own.argmax(1) == best.argmax(1))[leading > 1.25 * second]
        error = abs(own - best)
        shares = error.mean() / abs(best).mean(), np.mean(error <= 2 * se)
        agreement = f"{agreed.sum()} of {agreed.size}"
        print_row(name, own.shape[1], f"{shares[0]:.1%}", agreement, f"{shares[1]:.0%}")


def stability():
    heads = "Data", "Method", "Rows", "Holds another sample's risk", "Holds the true risk"
    print_head("Two models of 30 replicates, each against three other training sets", *heads)
    trials = itertools.product(("B", "rules"), ["oblique"], (600, 3000, 10_000))
    for name, method, rows in (*trials, ("rules", "cox", 3000)):
        new, truth = draw(name, 500, 0)
        models = [
            SurvivalForest(method=method, replicates=30 if k < 2 else None).fit(
                draw(name, rows, k + 21)[0]
            )
            for k in range(4)
        ]
        risks, held = np.hstack([forest.predict(new, at=AT) for forest in models]).T, []
        for k, forest in enumerate(models[:2]):
            _, low, high = forest.predict(new, at=AT, stability=True).to_numpy().T
            aims = np.delete(risks, k, 0), truth
            held.append([np.mean((low <= aim) & (aim <= high)) for aim in aims])
        print_row(name, method, f"{rows:,}", *(f"{share:.0%}" for share in np.mean(held, 0)))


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
