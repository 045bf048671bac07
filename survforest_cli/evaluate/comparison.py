"""Judge our predictions beside any rivals', with bootstrap intervals that are paired."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli.evaluate.metrics import LABELS, Observed
from survforest_cli.evaluate.options import EvaluateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.report import CURVES, Figures, Judge, Report
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, slices
from survforest_cli.survival.outcome import Outcome

THREADED_BOOTSTRAP = 5000  # below this many rows, threads would only contend for Python
MOST_CELLS = 2_000_000  # risks that are judged at once; each needs some 200 bytes meanwhile
INTEGRATED = ("integrated_brier", "scaled_integrated_brier", "integrated_prediction_error")


class Rival(NamedTuple):
    """Another model's or tool's predictions, for our rows and horizons."""

    name: str
    sample: str  # how they were made, as in `Evaluation.sample`
    predicted: Predictions

    def take(self, rows: Array | slice) -> "Rival":
        return self._replace(predicted=self.predicted.take(rows))


class Comparison(NamedTuple):
    """A rival's own results, and ours minus those."""

    against: str
    sample: str
    theirs: Report
    difference: Report


class Results(NamedTuple):
    """All that is found for one set of rows."""

    report: Report
    comparisons: list[Comparison]


def compare(
    outcome: Outcome,
    predicted: Predictions,
    rivals: Sequence[Rival],
    options: EvaluateOptions,
    workers: Workers,
) -> Results:
    """Every model meets the same resamples, so a difference's interval is that of paired data."""
    size = max(MOST_CELLS // (len(outcome) * (1 + len(rivals))), 1)
    parts = slices(predicted.horizons.size, size)
    by_part = [_reports(outcome, predicted, rivals, options, workers, part) for part in parts]
    ours, *others = map(_joined, zip(*by_part, strict=True))
    theirs, differences = others[: len(rivals)], others[len(rivals) :]
    comparisons = [
        Comparison(rival.name, rival.sample, report, difference)
        for rival, report, difference in zip(rivals, theirs, differences, strict=True)
    ]
    return Results(ours, comparisons)


def _joined(parts: Sequence[Report]) -> Report:
    """One report with all their horizons. The first part has the metrics over all follow-up."""
    return parts[0]._replace(horizons=[at for part in parts for at in part.horizons])


def _reports(
    outcome: Outcome,
    predicted: Predictions,
    rivals: Sequence[Rival],
    options: EvaluateOptions,
    workers: Workers,
    part: slice,
) -> list[Report]:
    """For a part of the horizons: ours, then each rival's, then each difference."""
    everything = {*LABELS, *CURVES}
    judges = [Judge(outcome, predicted, everything, options.groups, options.cuts, part)]
    for rival in rivals:
        # Means over different times cannot be compared.
        alike = np.array_equal(rival.predicted.times, predicted.times)
        names = everything if alike else everything - {*INTEGRATED}
        judges.append(Judge(outcome, rival.predicted, names, part=part))

    def all_figures(observed: Observed, team: Workers) -> list[Figures]:
        ours, *others = (judge.figures(observed, team) for judge in judges)
        return [ours, *others, *(_difference(ours, theirs) for theirs in others)]

    observed = Observed(outcome)
    whole = all_figures(observed, workers)
    subject = np.unique(outcome.subject, return_inverse=True)[1]

    def one_round(number: int) -> list[Array]:
        drawn = _resampled(outcome, subject, np.random.default_rng([options.seed, number]))
        return [*map(_flattened, all_figures(Observed(drawn), Workers(1)), whole)]

    team = workers if len(outcome) > THREADED_BOOTSTRAP else dataclasses.replace(workers, jobs=1)
    rounds = team.each(one_round, range(options.bootstrap or 0), "Bootstrapping")
    reports = []
    # A difference is laid out by its rival's judge.
    for at, (judge, figures) in enumerate(zip(judges + judges[1:], whole, strict=True)):
        intervals = _intervals(figures, [each[at] for each in rounds])
        reports.append(judge.report(observed, figures, intervals))
    return reports


def _difference(ours: Figures, theirs: Figures) -> Figures:
    """Each smooth curve has its own points, so those have no difference."""
    return {
        (at, name): ours[at, name] - figure
        for (at, name), figure in theirs.items()
        if (at, name) in ours and name != "smooth_calibration"
    }


def _resampled(outcome: Outcome, subject: Array, random: np.random.Generator) -> Outcome:
    """Subjects are drawn with replacement. The rows stay in place, and only weights change."""
    subjects = int(subject.max()) + 1
    draws = np.bincount(random.integers(subjects, size=subjects), minlength=subjects)
    weight = outcome.weight * draws[subject]
    return dataclasses.replace(outcome, weight=weight) if weight.any() else outcome


def _flattened(found: Figures, whole: Figures) -> Array:
    """A round's figures in the whole sample's order, with NaN for any that it lacks."""
    return np.hstack([found[key] if key in found else like * np.nan for key, like in whole.items()])


def _intervals(figures: Figures, rounds: list[Array]) -> Figures:
    """95% percentile intervals, for the estimates that most rounds could make."""
    if not rounds:
        return {}
    values = np.array(rounds)
    defined = 2 * np.isnan(values).sum(0) < len(values)
    bounds = np.full((values.shape[1], 2), np.nan)
    bounds[defined] = np.nanquantile(values[:, defined], [0.025, 0.975], axis=0).T
    ends = np.cumsum([np.size(figure) for figure in figures.values()])
    return dict(zip(figures, np.split(bounds, ends[:-1]), strict=True))
