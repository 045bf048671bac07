"""Accuracy at a horizon, and over a range of times."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from survforest_cli.analysis.concordance import Pairs
from survforest_cli.data.censoring import FollowUp, Known
from survforest_cli.data.life_table import LifeTable
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Array


def auc(known: Known, rank: Array) -> float:
    """Cumulative cases against dynamic controls, who include those lost to a competing event."""
    cases, controls = (np.bincount(rank, known.weight * side) for side in (known.case, ~known.case))
    below = np.cumsum(controls) - controls / 2
    return float((cases * below).sum() / (cases.sum() * controls.sum()))


def brier(known: Known, risk: Array | float) -> float:
    if not known.complete:
        return np.nan
    return float((known.weight * np.square(known.case - risk)).sum())


def null_brier(known: Known) -> float:
    """The score of the Kaplan-Meier or Aalen-Johansen estimate."""
    return known.risk * (1 - known.risk)


def scaled(score: float, reference: float) -> float:
    return 1 - score / reference if reference > 1e-12 else np.nan


def at_horizon(known: Known, risk: Array, rank: Array) -> dict[str, float]:
    """Without both cases and controls, only the Brier score has a meaning."""
    score = brier(known, risk)
    return {
        "auc": auc(known, rank) if known.informative else np.nan,
        "brier": score,
        "scaled_brier": scaled(score, null_brier(known)) if known.informative else np.nan,
    }


def integrated_brier(follow_up: FollowUp, times: Array, risk: Array) -> tuple[float, float]:
    """The mean from 0 to the last time, each score holding until the next; plain and scaled."""
    order = np.argsort(times)
    if times.size < 2:
        return np.nan, np.nan
    scores = _briers(follow_up, times, risk, order[:-1].tolist())
    plain, reference = np.diff(times[order]) @ scores / times.max()
    return float(plain), scaled(float(plain), float(reference))


def _briers(follow_up: FollowUp, times: Array, risk: Array, columns: Sequence[int]) -> Array:
    knowns = (follow_up.known_at(times[column]) for column in columns)
    pairs = zip(knowns, columns, strict=True)
    return np.array([(brier(known, risk[:, column]), null_brier(known)) for known, column in pairs])


def discrete_c(outcome: Outcome, rank: Array, timeline: Timeline) -> float:
    """Schmid et al. (2018): each period's AUC, weighted by the training data's P(T = t) S(t)."""
    placed = timeline.place(outcome)
    # Those in the open last interval outlast every closed one.
    period = placed.step + (outcome.time > timeline.times[-1])
    entry = None if outcome.entry is None else placed.entry
    follow_up = FollowUp(Outcome(period, placed.status, outcome.weight, outcome.subject, entry))
    aucs = Pairs(follow_up, ties_outlast=False).incident_auc(rank)
    table, known = _actuarial(timeline), ~np.isnan(aucs)
    weight = (np.diff(table.risk) * table.survival[1:])[follow_up.times[known] - 1]
    return float(aucs[known] @ weight / weight.sum()) if weight.any() else np.nan


def _actuarial(timeline: Timeline) -> LifeTable:
    """discSurv's life table, in which the censored count for half of their last period."""
    leaving = timeline.at_risk - np.r_[timeline.at_risk[1:], 0]
    censored = np.maximum(leaving - timeline.events - timeline.rivals, 0)
    return dataclasses.replace(timeline.life_table, at_risk=timeline.at_risk - censored / 2)


def prediction_error(follow_up: FollowUp, times: Array, risk: Array, timeline: Timeline) -> float:
    """The Brier score in each period but the last, weighted by the training data's P(T = t)."""
    closed = times if timeline.binned or times.size == 1 else times[times < timeline.times[-1]]
    scores = _briers(follow_up, times, risk, range(closed.size))[:, 0]
    chance = np.diff(timeline.life_table.risk[timeline.steps_at(closed)], prepend=0)
    weight = chance * ~np.isnan(scores)
    return float(np.nan_to_num(scores) @ weight / weight.sum()) if weight.any() else np.nan
