"""Fit the level and spread of a model's hazards: to its own out-of-bag rows, or to new ones."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from survforest_cli.errors import InputError, log
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.boosting.multipliers import Exposure
from survforest_cli.kernels.types import EVENT, LARGEST_HAZARD, Array, Sample
from survforest_cli.methods.adjustment import Adjustment, Slope, levels, period_levels
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.poisson import Periods, Prior, choose_knots, fit_multiplier
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome

# The penalty keeps small samples near no change. A stretch of -1 would give all rows one risk.
OUT_OF_BAG = Prior(np.diag([1.0, 15.0]), np.array([-np.inf, -0.6]), np.array([np.inf, 1.5]))
DECILES = [tenth / 10 for tenth in range(1, 10)]  # of the events; the thin tail is left out
FEWEST_LEFT = 0.02  # survival; a step that ends nearly everyone has no usable hazard

EVENTS_PER_PERIOD, MOST_PERIODS = 50, 5  # for a new population's baseline
FEWEST_EVENTS = 10
LEAST_SLOPE = 0.05  # at 0 every row would get the same risk, and below it the order would turn
RIDGE = 0.05  # too weak to matter, except that a period with no event keeps a finite shift


def calibrate(fitted: Fitted, sample: Sample, workers: Workers) -> Fitted:
    """Correct a forest that is too timid or too bold, with one shift and stretch for each cause."""
    grid = fitted.grid
    last = np.count_nonzero(grid.life_table.survival > FEWEST_LEFT) - 1
    knots = np.unique(np.r_[0, grid.steps_reaching(DECILES)].clip(max=last))
    if knots.size < 2:
        return fitted
    inputs, lines = Inputs(sample.x, sample.subject), []
    for exposure, level in _exposures(fitted, inputs, sample, knots, knots[:1], True, workers):
        centre = np.average(level[:, 0], weights=exposure.survived[:, 0] + 1e-30)
        found = fit_multiplier(exposure, (level - centre)[None], OUT_OF_BAG, decimals=4)
        lines.append((found.shifts - found.slopes * centre, found.slopes[0]))
    shift, stretch = (np.array(part).round(4) for part in zip(*lines, strict=True))
    slope = Slope(stretch, np.zeros(grid.causes), of_risk=True)
    return fitted.adjusted(Adjustment(np.array([0, len(grid)]), shift, slope))


def fit_update(fitted: Fitted, inputs: Inputs, outcome: Outcome, workers: Workers) -> Adjustment:
    """Carry a model to a new population, with a new baseline and slope (van Houwelingen 2000).

    Follow-up past the model's own is not used.
    """
    grid = fitted.grid
    if not grid.has_seen(outcome.status).all():
        raise InputError(
            "These rows have competing events, and the model was fitted with none of that kind.\n"
            "Fit again on rows that have some, named in --competing, or count them as censored."
        )
    placed = grid.place(dataclasses.replace(outcome, weight=outcome.weight / outcome.weight.mean()))
    failed = placed.take((placed.status == EVENT) & (placed.weight > 0))
    steps, events = failed.time, failed.subjects  # a subject's landmarks all end in one event
    if events < FEWEST_EVENTS:
        raise InputError(
            f"Recalibrating needs at least {FEWEST_EVENTS} events within the model's follow-up, "
            f"and there are {events}."
        )
    periods = int(np.clip(events // EVENTS_PER_PERIOD, 1, MOST_PERIODS))
    cuts = np.quantile(steps, np.arange(1, periods) / periods, method="lower")
    starts = np.unique(np.r_[0, cuts[cuts < steps.max()]]).astype(np.int64)
    lowest = np.r_[np.full(starts.size, -np.inf), LEAST_SLOPE - 1]
    prior = Prior(RIDGE * np.eye(starts.size + 1), lowest)

    sample, knots, lines = grid.sample(inputs.x, placed), np.union1d(choose_knots(grid), starts), []
    # A monotone model keeps all of its periods, each with its own level. They share the shifts.
    kept = knots[:-1] if fitted.monotone else starts
    shift_of = np.searchsorted(starts, kept, "right") - 1
    for exposure, level in _exposures(fitted, inputs, sample, knots, kept, False, workers):
        centre = round(float(level.mean()), 6)
        if not exposure.events.any():
            log.warning("A competing cause has no events here, so its hazard is left as it was.")
            lines.append((np.zeros(kept.size), 0.0, centre))
            continue
        found = fit_multiplier(exposure, (level - centre)[None], prior, 6, shift_of=shift_of)
        lines.append((found.shifts[shift_of], found.slopes[0], centre))
    shift, stretch, centres = map(np.array, zip(*lines, strict=True))
    slope = Slope(stretch, centres, of_risk=False, by_period=fitted.monotone)
    return Adjustment(np.r_[kept, len(grid)], shift, slope)


def _exposures(
    fitted: Fitted,
    inputs: Inputs,
    sample: Sample,
    knots: Array,
    starts: Array,
    of_risk: bool,
    workers: Workers,
) -> Iterator[tuple[Exposure, Array]]:
    """For each cause: the model's exposure, and each row's level, in the periods after `starts`.

    The model is read at the `knots`, which include those starts. A row in every bag is left out.
    """
    grid, periods = fitted.grid, Periods(fitted.grid, knots)
    hazards = fitted.hazards(inputs, np.union1d(knots, grid.reference_steps), workers)
    if fitted.monotone:
        level = period_levels(hazards, periods)
    else:
        level = levels(hazards.at(grid.reference_steps), of_risk)[..., None].repeat(starts.size, 2)
    known, first = np.flatnonzero(np.isfinite(level[0, :, 0])), np.searchsorted(knots, starts)
    for cause, cumulative in enumerate(hazards.at(knots)):
        ratios = np.diff(cumulative[known].clip(max=LARGEST_HAZARD)) / periods.hazard[cause]
        fine = periods.exposure(sample.take(known), cause, ratios)
        survived = np.add.reduceat(fine.survived, first, axis=1, dtype=float)
        period = np.searchsorted(first, fine.period, "right") - 1
        yield fine._replace(survived=survived, period=period), level[cause, known]
