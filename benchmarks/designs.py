"""Accuracy under weights, late entry, changing features and competing risks.

Usage: designs.py [truth | cohorts]
"""

import cohorts
import numpy as np
import pandas as pd
import simulate
from harness import (
    Trusting,
    auc_and_ipa,
    deciles,
    halves,
    peer_risks,
    print_head,
    print_row,
    run_parts,
)

ROWS, SPLITS = 40_000, 20


def truth():
    print_head(
        "Mean absolute error of risk, on 40,000 simulated rows",
        "Design",
        "With the design",
        "Ignoring it",
    )
    test_of = {
        design: simulate.with_design(design, 10_000, 2)[0]
        for design in ("weights", "entry", "competing")
    }
    for design, test in test_of.items():
        data, roles = simulate.with_design(design, 2 * ROWS, 1)
        train = data[:ROWS].drop(columns="truth")
        naive = train.drop(columns=["w", "entry"], errors="ignore").assign(event=train.event == 1)
        models = Trusting(**roles).fit(train), Trusting().fit(naive)
        print_row(
            design,
            *(f"{abs(m.predict(test, at=5).risk_5 - test.truth).mean():.3f}" for m in models),
        )
    train, test = (
        simulate.time_varying(11_700, 1).drop(columns="truth"),
        simulate.time_varying(3000, 2),
    )
    last = train.groupby("id").last()
    naive = (
        train.groupby("id").first().drop(columns="entry").assign(time=last.time, event=last.event)
    )
    models = Trusting(id="id", entry="entry").fit(train), Trusting().fit(naive)
    errors = (abs(m.predict(test, given="entry", at=2).risk_2 - test.truth).mean() for m in models)
    print_row("time-varying", *(f"{error:.3f}" for error in errors))


def competing(data):
    splits = [(*pair, deciles(data)) for pair in halves(data, SPLITS)]
    roles = {"event_value": 1, "competing": 2}
    own = [Trusting(**roles).fit(a).predict(b, at=at).to_numpy() for a, b, at in splits]
    for risks in (own, peer_risks("rfsrc", splits)):
        pairs = zip(risks or (), splits, strict=False)
        yield [auc_and_ipa(risk, test, at, **roles) for risk, (_, test, at) in pairs]


def landmarks(data):
    """The risk over the next two years, for those followed at years 0, 2, 4 and 6."""
    starts, ahead = 730.0 * np.arange(4), 730.0
    splits, times = [], np.r_[starts + ahead]
    for train, test in halves(data.drop_duplicates("id"), SPLITS):
        spans = data[data.id.isin(test.id)]
        ends = spans.groupby("id").last()
        rows = [spans[(spans.entry <= s) & (s < spans.time)].assign(entry=s) for s in starts]
        now = pd.concat(rows, ignore_index=True)
        now = now.assign(
            time=ends.time[now.id].to_numpy() - now.entry, event=ends.event[now.id].to_numpy()
        )
        splits.append((data[data.id.isin(train.id)], now, times))
    models = (Trusting(id="id", entry="entry").fit(train) for train, _, _ in splits)
    yield [
        auc_and_ipa(
            m.predict(now, given="entry", at=ahead)[["risk_730.0"]].to_numpy(), now, [ahead]
        )
        for m, (_, now, _) in zip(models, splits, strict=True)
    ]
    risks = peer_risks("rftvc", splits) or ()
    yield [_ahead(risk, now, ahead) for risk, (_, now, _) in zip(risks, splits, strict=False)]


def _ahead(risk, now, ahead):
    survival, position = np.insert(1 - risk, 0, 1, axis=1), (now.entry // ahead).astype(int)
    before, after = (survival[np.arange(len(now)), position + k] for k in (0, 1))
    return auc_and_ipa(1 - (after / np.maximum(before, 1e-9))[:, None].clip(0, 1), now, [ahead])


def public_cohorts():
    print_head(
        f"AUC / IPA over {SPLITS} held-out halves", "Cohort", "survforest", "Peer", "The peer's"
    )
    for name, peer, results in (
        ("mgus2", "randomForestSRC", competing(cohorts.mgus2())),
        ("pbc", "randomForestSRC", competing(cohorts.pbc())),
        ("pbcseq", "rftvc", landmarks(cohorts.pbcseq())),
    ):
        own, theirs = ("{:.2f} / {:.2f}".format(*np.mean(r, axis=0)) if r else "-" for r in results)
        print_row(name, own, peer, theirs)


if __name__ == "__main__":
    run_parts({"truth": truth, "cohorts": public_cohorts})
