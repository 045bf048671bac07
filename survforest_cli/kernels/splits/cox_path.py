"""`orsf` and `orsf-cv`: directions from an elastic-net Cox path (Jaeger et al. 2019)."""

import math
from typing import NamedTuple

import numpy as np

from survforest_cli.kernels.elastic_net import (
    Net,
    Problem,
    descend,
    held_out_likelihood,
    largest_penalty,
    new_net,
    restart,
)
from survforest_cli.kernels.risk_sets import open_node, sum_at_risk
from survforest_cli.kernels.runtime.jit import as_float, helper
from survforest_cli.kernels.runtime.lanes import padded
from survforest_cli.kernels.runtime.random import below, draw_next
from survforest_cli.kernels.splits.cuts import (
    Totals,
    best_cut,
    exact_logrank,
    keep_better,
    project_terms,
    quantise,
    random_cuts,
)
from survforest_cli.kernels.types import CENSORED, Array, Rules, Sample
from survforest_cli.kernels.workspace import Node, RiskSets, Split, Workspace, new_risk_sets

TOLERANCE = 1e-3  # slopes are rounded to 8 bits, so they need little precision
# The most lambdas on a path, and each one's ratio to the one before
PATH_LENGTH, PATH_RATIO = 30, 0.8
# Cross-validation follows a shorter, coarser path
FOLDS, VALIDATED_LENGTH, VALIDATED_RATIO = 5, 12, 0.5
EVENTS_TO_VALIDATE = 2 * FOLDS


class CoxPath(NamedTuple):
    """The settings and scratch memory of the elastic-net search. Columns are the drawn ones."""

    gamma: float  # the statistic is divided by 1 + gamma * df
    validates: bool  # whether cross-validation chooses lambda, as in `orsf-cv`
    net: Net
    sets: RiskSets  # a copy that the regression may change
    spread: Array  # by column; its standard deviation in the node
    candidates: Array  # (candidates, columns): slopes
    fold: Array  # by row
    likelihood: Array  # (lambdas, folds): the held-out log-likelihood


def cox_path(sample: Sample, mtry: int, alpha: float, gamma: float, validates: bool) -> CoxPath:
    """A new search, for one thread."""
    rows = sample.step.size
    return CoxPath(
        gamma,
        validates,
        new_net(np.zeros((mtry, padded(rows)), "f4"), alpha, TOLERANCE, efron=False),
        new_risk_sets(rows, sample.steps),
        np.zeros(mtry),
        np.zeros((PATH_LENGTH, mtry)),
        np.zeros(rows, "u1"),
        np.zeros((VALIDATED_LENGTH, FOLDS)),
    )


@helper
def find_split(
    path: CoxPath,
    sample: Sample,
    rules: Rules,
    work: Workspace,
    node: Node,
    cause: int,
    best: Split,
) -> Split:
    """The best log-rank split along any of the path's candidates, or `best` if none beats it."""
    size = node.rows.size
    times, events, failures = open_node(sample, rules, work, node.rows, cause, 1.0)
    if times == 0:
        return best
    totals = Totals(size, times, events, failures)
    varying = standardise_drawn_columns(path, sample, work, node.rows)
    validated = path.validates and failures >= EVENTS_TO_VALIDATE
    found = trace_path(path, work, totals, cause, sample.delayed, varying, validated)
    sparsest = 0
    for candidate in range(found):
        terms = quantise(path.candidates[candidate], work.columns, rules.mtry, work)
        sparsest = sparsest if sparsest else terms
        project_terms(sample, node.rows, terms, work)
        count = random_cuts(work, size, rules.cuts)
        exact_logrank(work, count, totals, sample.delayed)
        statistic, threshold = best_cut(work.cuts, count, rules, totals)
        if not validated:
            statistic /= 1 + path.gamma * max(terms - sparsest, 0)
        if statistic > rules.min_statistic:
            best = keep_better(work, size, best, Split(statistic, threshold, terms))
    return best


@helper
def standardise_drawn_columns(path: CoxPath, sample: Sample, work: Workspace, rows: Array) -> int:
    """Draw the columns and fill z. Returns how many vary in the node."""
    z, varying = path.net.z, 0
    for drawn in range(path.spread.size):
        column = draw_next(work.stream, work.columns, drawn)
        weight = first = second = 0.0
        for i in range(rows.size):
            z[drawn, i] = sample.x[rows[i], column]
            weighted = as_float(work.sets.weight[i]) * z[drawn, i]
            weight, first = weight + work.sets.weight[i], first + weighted
            second += weighted * z[drawn, i]
        mean = first / weight
        variance = second / weight - mean * mean
        path.spread[drawn] = math.sqrt(variance) if variance > 1e-6 else np.inf
        varying += variance > 1e-6
        for i in range(rows.size):
            z[drawn, i] = (z[drawn, i] - mean) * (1 / path.spread[drawn])
    return varying


@helper
def trace_path(
    path: CoxPath,
    work: Workspace,
    totals: Totals,
    cause: int,
    delayed: bool,
    varying: int,
    validated: bool,
) -> int:
    """Fill `candidates` from the path, and return how many there are.

    If validated, they are the models at lambda_SE and lambda_CV; otherwise the first of each size.
    """
    net = path.net
    problem = leave_out(path, work.sets, totals, FOLDS, cause, delayed)
    top = largest_penalty(net, path.sets, problem)
    cautious = best = -1
    if validated:
        cautious, best = cross_validate(path, work, totals, cause, delayed, top)
        problem = leave_out(path, work.sets, totals, FOLDS, cause, delayed)
    found = largest = 0
    for position in range(best + 1 if validated else PATH_LENGTH):
        ratio = VALIDATED_RATIO if validated else PATH_RATIO
        descend(net, path.sets, problem, top * ratio ** (position + 1))
        size = 0
        for column in range(net.slope.size):
            size += net.slope[column] != 0
            path.candidates[found, column] = net.slope[column] / path.spread[column]
        found += position in (cautious, best) if validated else size > largest
        largest = max(largest, size)
        if largest == varying and not validated:
            break
    return found


@helper
def leave_out(
    path: CoxPath, node: RiskSets, totals: Totals, fold: int, cause: int, delayed: bool
) -> Problem:
    """Restart the regression without one fold, or with every row if `fold` is FOLDS."""
    sets = path.sets
    for i in range(totals.rows):
        sets.weight[i] = node.weight[i] * np.float32(path.fold[i] != fold)
        sets.status[i], sets.exit[i], sets.entry[i] = node.status[i], node.exit[i], node.entry[i]
    return restart(path.net, sets, totals.rows, totals.times, cause, delayed)


@helper
def cross_validate(
    path: CoxPath, work: Workspace, totals: Totals, cause: int, delayed: bool, top: float
) -> tuple[int, int]:
    """The positions of lambda_SE and lambda_CV on the path."""
    # Events and censored rows are dealt out separately, so every fold has events.
    event_turn, other_turn = below(work.stream, FOLDS), below(work.stream, FOLDS)
    for i in range(totals.rows):
        censored = work.sets.status[i] == CENSORED
        path.fold[i] = (other_turn if censored else event_turn) % FOLDS
        event_turn, other_turn = event_turn + (not censored), other_turn + censored
    for fold in range(FOLDS):
        problem = leave_out(path, work.sets, totals, fold, cause, delayed)
        for position in range(VALIDATED_LENGTH):
            descend(path.net, path.sets, problem, top * VALIDATED_RATIO ** (position + 1))
            path.likelihood[position, fold] = held_out_likelihood(
                path.net, path.sets, work.sets, problem
            )
    # The likelihoods used the node's risk sets, which the log-rank statistic needs back.
    sum_at_risk(work.sets, totals.rows, totals.times, work.sets.weight, delayed)
    return one_standard_error(path.likelihood)


@helper
def one_standard_error(likelihood: Array) -> tuple[int, int]:
    """The first row within a standard error of the best row's mean, and the best row."""
    best = 0
    for position in range(likelihood.shape[0]):
        if mean(likelihood[position]) > mean(likelihood[best]):
            best = position
    peak, squares = mean(likelihood[best]), 0.0
    for fold in range(FOLDS):
        squares += (likelihood[best, fold] - peak) ** 2
    cautious = 0
    while mean(likelihood[cautious]) < peak - math.sqrt(squares / FOLDS / (FOLDS - 1)):
        cautious += 1
    return cautious, best


@helper
def mean(values: Array) -> float:
    """The mean, summed in order."""
    running = 0.0
    for position in range(values.size):
        running += values[position]
    return running / values.size
