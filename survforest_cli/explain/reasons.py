"""The features that raise each row's risk most, in words: what `predict --reasons` adds."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError
from survforest_cli.explain.shapley import Shapley, Shares
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import BYTE
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Source
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.batches import Scored, TableScorer
from survforest_cli.predict.moments import Now
from survforest_cli.predict.options import PredictOptions
from survforest_cli.predict.outputs import AT_HORIZONS, of_cause
from survforest_cli.survival.forecast import DECIMALS, row_sums
from survforest_cli.survival.landmarks import ADDED, DATE, SINCE, SO_FAR, YEAR
from survforest_cli.survival.summaries import VISITS, Series

EXPLAINED_ROWS = 256  # in a batch, since a row costs hundreds of predictions
STANDS_OUT = 3.0  # standard errors; at two, one of 20 columns of noise would pass in many rows
# A due day has many times the hazard of the days beside it. Such days must hold much of the risk.
DUE_RATIO, DUE_SHARE = 3.0, 1 / 3
CHANGED = 2.0  # the ratio of two rates of visits that is worth a mention


class ReasonScorer(TableScorer):
    """Adds each row's reasons, for its risk at the last horizon."""

    def __init__(self, model: Model, source: Source, options: PredictOptions, *rest: Any) -> None:
        if options.type not in AT_HORIZONS or options.oob:
            raise InputError("--reasons needs a --type that has horizons, and no --oob.")
        super().__init__(model, source, options, *rest)
        if len(self.outputs.causes) > 1:
            raise InputError("--reasons explains the risk of one cause. Name it in --cause.")
        (labels, times), self.cause = self.outputs.horizons, self.outputs.causes[0]
        last = dataclasses.replace(options, type="risk", discount=0, at=(labels[times.argmax()],))
        risks, conditional = self._outputs(last), self.moments.conditional
        self.shapley = Shapley(risks, conditional, None, options.rounds, self.workers)
        self.request = dataclasses.replace(self.request, rows=EXPLAINED_ROWS)
        self.ahead = None  # with clocks: for every step up to the horizon
        if any(feature.exact for feature in model.encoding.features):
            self.steps = model.grid.every_step()[: int(model.grid.steps_at(times.max())) + 2]
            self.ahead = model.fitted.predictor(self.steps, Workers(1))

    def reasons(self, scored: Scored) -> dict[str, pa.Array]:
        """If fewer features stand out than were asked for, the last cells are empty."""
        shares = self.shapley.explain(scored.inputs.x, scored.now.so_far)
        effects = shares.contribution[:, 0].round(DECIMALS)
        noise = np.hypot(shares.se[:, 0], self._noise_of_fit(scored.inputs.x, shares))
        effects = np.nan_to_num(effects) * (effects > STANDS_OUT * noise)
        ranked = np.argsort(-effects, axis=1, kind="stable")[:, : self.options.reasons]
        names, values = np.full((2, self.options.reasons, scored.counts.rows), None, object)
        sizes = np.full(names.shape, np.nan)
        named = np.take_along_axis(effects, ranked, 1) > 0
        for feature in np.unique(ranked[named]).tolist():
            rows, place = np.nonzero(named & (ranked == feature))
            at = place, scored.now.active[rows]
            names[at], values[at] = self._words(feature, scored, rows)
            sizes[at] = effects[rows, feature]
        columns = {}
        for number, (name, size, value) in enumerate(zip(names, sizes, values, strict=True), 1):
            columns[f"reason_{number}"] = pa.array(name, pa.string())
            columns[f"reason_{number}_effect"] = pa.array(size, mask=np.isnan(size))
            columns[f"reason_{number}_value"] = pa.array(value, pa.string())
        return columns

    def _noise_of_fit(self, x: Array, shares: Shares) -> Array:
        """(rows, features): how large a contribution chance would give a feature with no effect.

        A log hazard ratio fitted to E events has a variance of 1 / E for each standard deviation
        squared, so a rare level or an extreme value must show more. Trees add as much at any value.
        """
        encoding, grid = self.model.encoding, self.model.grid
        typical, by_cause = self.shapley.typical[:, : encoding.columns], grid.failures.sum(1)
        variance = np.maximum(typical.var(0), 1e-100)
        leverage = np.square(x[:, : encoding.columns] - typical.mean(0)) / variance
        leverage = leverage.clip(max=len(typical)) * (encoding.kind != BYTE)
        # The summaries of a series say much the same, so together they count as one feature.
        summaries = collections.Counter(feature.reported for feature in encoding.features)
        leverage /= np.array([*summaries.values()])[encoding.reported_source]
        by_feature = np.ones((len(encoding.reported), len(x)))
        np.add.at(by_feature, encoding.reported_source, leverage.T)
        events = self.model.training.events * of_cause(by_cause, self.cause) / by_cause[0]
        survival = (1 - (shares.risk + shares.baseline) / 2).clip(1e-12)
        return -survival * np.log(survival) * np.sqrt(by_feature.T / max(events, 1))

    def _words(self, feature: int, scored: Scored, rows: Array) -> tuple[Any, list[str]]:
        """What one feature is called as the reason for these rows, and its values."""
        plan, roles, now = self.model.landmarking, self.model.roles, scored.now
        name, unit = self.model.encoding.reported[feature], roles.time_unit or ""
        now = Now(rows, now.table.take(rows), None if now.so_far is None else now.so_far[rows])
        values = [value or "missing" for value in value_text(self.model, now, name).to_pylist()]
        if series := [own for own in (plan.series if plan else ()) if own.name == name]:
            phrases = zip(values, *(_changes(own, now, unit) for own in series), strict=True)
            values = [", ".join(filter(None, own)) for own in phrases]
        if name != SO_FAR:
            plain = name.strip("()") if name in (*ADDED, VISITS) else name
            return "time of year" if name == DATE else plain, values
        due = self._time_until_due(scored.inputs.take(rows))
        names = np.where(due > 0, "renewal due", f"{unit or 'time'} since {roles.start or 'start'}")
        pairs = zip(due.tolist(), values, strict=True)
        return names.tolist(), [f"in {t:g} {unit}".strip() if t else value for t, value in pairs]

    def _time_until_due(self, inputs: Inputs) -> Array:
        """By row, or 0 if its risk does not lie in a few due days."""
        if not self.ahead or self.steps.size < 3:
            return np.zeros(len(inputs.x))
        hazard = np.diff(of_cause(self.ahead.hazards(inputs).at(self.steps), self.cause))
        beside = np.pad(hazard, ((0, 0), (1, 1)))
        due = (hazard > DUE_RATIO * np.maximum(beside[:, :-2], beside[:, 2:]))[:, :-1]
        matters = row_sums(hazard[:, :-1] * due) > DUE_SHARE * row_sums(hazard[:, :-1])
        return self.model.grid.times[due.argmax(1)] * matters


def value_text(model: Model, now: Now, name: str) -> pa.Array:
    """A feature's cells as they were typed. One that was never typed is put in words."""
    table, plan = now.table, model.landmarking
    series = [own for own in (plan.series if plan else ()) if own.name == name]
    if plan and name == SO_FAR and now.so_far is not None:
        table = table.with_column(name, pa.array(now.so_far.round(4)))
    elif plan and name == DATE:
        days = ((cells.numbers(table, DATE) - 1970) * YEAR).tolist()
        return pa.array([None if np.isnan(day) else dates.iso(day) for day in days], pa.string())
    elif plan and (name == VISITS or (series and not any(own.column for own in series))):
        since = cells.numbers(table, SINCE if name == VISITS else series[0].names(plan.unit)[-1])
        ago = [f"last {f'{round(time, 2):g} {plan.unit}'.strip()} ago" for time in since.tolist()]
        return pa.array(np.where(np.isnan(since), "none yet", ago).tolist(), pa.string())
    return cells.as_text(table, table.header.find(name, "a feature")).combine_chunks()


def _changes(series: Series, now: Now, unit: str) -> Iterator[str]:
    """By row: how a series has moved from its long-run level, if it has."""
    means = [cells.numbers(now.table, name) for name in series.means(unit)]
    if not means:
        yield from [""] * len(now.table)
    elif series.column:
        for last, usual in zip(cells.numbers(now.table, series.name), means[-1], strict=True):
            moved = f"{last:.2g}" != f"{usual:.2g}" and not np.isnan(last - usual)
            yield f"{'up' if last > usual else 'down'} from {float(f'{usual:.3g}'):g}" * moved
    else:  # a count, over as much of its scale as the subject has lived
        scales = np.c_[[*series.scales]]
        lived = np.inf if now.so_far is None else now.so_far.clip(1e-9)
        recent, usual = (means / (scales * -np.expm1(-lived / scales)))[[0, -1]]
        for more, less in zip(recent > CHANGED * usual, usual > CHANGED * recent, strict=True):
            yield f"{'more' if more else 'less'} often than before" * bool(more or less)
